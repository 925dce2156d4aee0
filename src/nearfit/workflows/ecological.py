"""Ecological inference: two groups' rates, from shares that are known only by area."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nearfit.data.cells import cell_name, counted, find_column, recorded
from nearfit.data.read import read
from nearfit.data.write import with_columns
from nearfit.errors import DataError
from nearfit.models.display import Displayable
from nearfit.numerics.blas import one_blas_thread
from nearfit.stats.ecological import AreaShares, bias_tests, goodman, shows_bias
from nearfit.stats.ecological_posterior import ENOUGH_DRAWS, RatePosterior, posterior
from nearfit.stats.inference import Quantity, Test
from nearfit.workflows.amounts import amounts

SIDES = ("group", "rest")
_FEWEST_AREAS = 5


@dataclass(frozen=True)
class Rate:
    """One group's rate over all areas. ``neighbourhood`` gives everyone their own area's rate."""

    minimum: float
    maximum: float
    hierarchical: Quantity
    goodman: Quantity
    neighbourhood: float


@dataclass(frozen=True, eq=False, repr=False)
class Ecological(Displayable):
    """``rates`` holds the ``group``'s and the ``rest``'s; ``areas`` has each input row's."""

    group: str
    outcome: str
    rates: dict[str, Rate]
    difference: Quantity
    tests: dict[str, Test]
    areas: pd.DataFrame
    source: pd.DataFrame
    margins: AreaShares
    posterior: RatePosterior
    notes: tuple[str, ...]

    @property
    def aggregation_bias(self) -> bool:
        """Whether the margins show it. False does not rule it out."""
        return shows_bias(self.tests)

    def rows(self, prefix: str = "") -> pd.DataFrame:
        """The input with ``areas`` beside it."""
        return with_columns(self.source, self.areas, prefix)


def ecological(
    data: Any,
    *,
    group: str,
    outcome: str,
    total: str,
    counts: bool = False,
    seed: int = 0,
    **reading: Any,
) -> Ecological:
    """Estimate the outcome's rate in a group and in the rest, by area and overall.

    Parameters
    ----------
    data, reading : as for :func:`read`.
    group, outcome, total : columns with two shares, from 0 to 1, of each area's ``total`` people.
    counts : whether ``group`` and ``outcome`` are numbers of people instead.
    seed : for the posterior's draws.

    Examples
    --------
    >>> columns = {"group": "NWBIR74", "outcome": "SID74", "total": "BIR74"}
    >>> rates = nf.ecological("example:sids", **columns, counts=True).rates
    """
    if seed < 0:
        raise DataError(f"`seed=` must be 0 or more, not {seed}.")
    frame = read(data, **reading)
    people = amounts(frame, total, signed=False)
    shares = []
    for name in (group, outcome):
        values, most = amounts(frame, name, signed=False), people if counts else 1.0
        if (over := values > most * (1 + 1e-9)).any():
            advice = (
                f"more than {total!r}. Both must count the same people."
                if counts
                else "but a share is from 0 to 1. Say `counts=True` for numbers of people, or "
                "divide per cents by 100 with `define=`."
            )
            cell = cell_name(frame[find_column(frame, name)], int(over.argmax()))
            raise DataError(f"{cell}, {advice}")
        shares.append((values / np.where(people > 0, most, np.nan)).clip(0, 1))
    used = np.isfinite(shares).all(axis=0)
    margins = AreaShares(shares[0][used], shares[1][used], people[used])
    if used.sum() < _FEWEST_AREAS:
        raise DataError(
            f"Only {counted(int(used.sum()), 'area')} can be used. Give at least {_FEWEST_AREAS} "
            "with people and no blanks."
        )
    for name, values in ((group, margins.x), (outcome, margins.t)):
        if np.ptp(values) < 1e-9:
            raise DataError(f"The share of {name!r} is the same in every area. It has to vary.")
    with one_blas_thread():
        found, lines, tests = posterior(margins, seed), goodman(margins), bias_tests(margins)
    bounds = margins.bounds()
    low, high, alike = (margins.overall(each).tolist() for each in (*bounds, margins.t))
    rates, columns = {}, {}
    for at, side in enumerate(SIDES):
        estimates = Quantity.of_draws(found.overall[at]), lines[at]
        hierarchical, line = (replace(each, p=None) for each in estimates)
        rates[side] = Rate(low[at], high[at], hierarchical, line, alike[at])
        parts = found.mean, found.low, found.high, *bounds
        for label, part in zip(("rate", "low", "high", "min", "max"), parts, strict=True):
            column = columns[f"{side}_{label}"] = np.full(len(frame), np.nan)
            column[used] = np.where(margins.shares[at] > 0, part[at], np.nan)
    notes = list(recorded(frame, "notes", ()))
    if dropped := int((~used).sum()):
        notes.append(f"Dropped {counted(dropped)}: a blank, or no people.")
    if not low[0] - 1e-9 <= lines[0].estimate <= high[0] + 1e-9:
        notes.append("Goodman's rates lie outside the bounds, so they cannot be the true ones.")
    if found.effective_draws < ENOUGH_DRAWS / 2:
        notes.append(
            f"The hierarchical estimate rests on only {found.effective_draws:.0f} effective "
            "draws, so it is rough. Compare another `seed=`, and rely on the bounds."
        )
    difference = replace(Quantity.of_draws(found.overall[0] - found.overall[1]), p=None)
    areas = pd.DataFrame(columns, frame.index)
    return Ecological(
        group, outcome, rates, difference, tests, areas, frame, margins, found, tuple(notes)
    )
