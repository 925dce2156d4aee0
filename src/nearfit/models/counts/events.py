"""Effects as numbers of events, summed over all places, when a variable changes in every place."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from nearfit.data import cells
from nearfit.data.slopes import encode_at, plain_factors, variable_slopes
from nearfit.errors import DataError
from nearfit.models.linear.fitted import LinearFit
from nearfit.models.regression.counts.families import Distribution
from nearfit.models.regression.counts.response import positive_column
from nearfit.models.regression.regressors import Regressors
from nearfit.numerics.arrays import Floats
from nearfit.resampling.sample import Sample
from nearfit.stats.inference import Quantity


@dataclass(frozen=True, eq=False)
class _Change:
    """How the regressors, shape (n, k), change with a variable.

    ``size`` is a derivative, or else a jump that begins ``start`` away from the observed values.
    """

    name: str
    size: Floats
    start: Floats | None = None


def _changes(sample: Sample, regressors: Regressors, sizes: Iterable[str]) -> Iterator[_Change]:
    """Columns that give the population at risk, as ``sizes`` or in an offset, are held fixed."""
    encoder, frame = sample.design.encoder, sample.frame
    fixed = {cells.find_column(frame, column) for column in sizes}
    fixed |= {encoder.spellings[column] for term in encoder.offsets for column in term.columns}

    def widened(X: Floats) -> Floats:
        return regressors.widen(X, sample.graph.matrix) if regressors.lagged else X

    firsts = {
        f"{column}[{level}]": (column, levels[0])
        for column, levels in plain_factors(encoder).items()
        for level in levels[1:]
    }
    for name, columns, slopes in variable_slopes(encoder, frame):
        if name in fixed:
            continue
        size, start = np.zeros_like(sample.X), None
        size[:, columns] = slopes
        if name in firsts:
            start = encode_at(encoder, frame, *firsts[name])
        elif set(np.unique(cells.as_numbers(frame[name]))) == {0, 1}:
            start, end = (encode_at(encoder, frame, name, np.full(sample.n, v)) for v in (0.0, 1.0))
            size = end - start
        yield _Change(name, widened(size), None if start is None else widened(start - sample.X))


def count_events(
    sample: Sample,
    regressors: Regressors,
    sizes: Iterable[str],
    at: Distribution,
    Z: Floats,
    beta: Floats,
) -> Iterator[tuple[str, float, Floats]]:
    """Each variable's name, added events, and their gradient in the coefficients of Z.

    The last columns of Z are the regressors, whose coefficients are ``beta``.
    """
    for change in _changes(sample, regressors, sizes):
        shift = change.size @ beta
        if change.start is None:
            value, gradient = float(at.slope @ shift), (at.slope * at.bend * shift) @ Z
            gradient[-len(beta) :] += at.slope @ change.size
        else:
            low = replace(at, eta=at.eta + change.start @ beta)
            high = replace(at, eta=low.eta + shift)
            value, gained = float(np.sum(high.mean - low.mean)), high.slope - low.slope
            gradient = gained @ Z
            gradient[-len(beta) :] += gained @ change.start + high.slope @ change.size
        yield change.name, value, gradient


def rate_population(sample: Sample, column: str) -> Floats:
    if sample.design.encoder.log_outcome:
        raise DataError(
            f"population needs a rate as the outcome, not {sample.design.encoder.outcome}. For "
            f"effects in proportion, fit the count with --model poisson --set exposure={column}."
        )
    return positive_column(sample, column, "population")


def rate_events(fit: LinearFit, column: str, per: float) -> dict[str, Quantity]:
    """For a linear model of the events ``per`` so many of the population in ``column``."""
    people = rate_population(fit.sample, column) / per
    gradients = {c.name: people @ c.size for c in _changes(fit.sample, fit.regressors, [column])}
    return {name: fit.combination(float(g @ fit.beta), g) for name, g in gradients.items()}
