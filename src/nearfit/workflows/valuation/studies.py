"""Ratio studies of a set of values: overall, by decile and by region."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nearfit.data import cells
from nearfit.models.learners.trees.parcels import parcel_codes
from nearfit.models.value.model import ValuerFit
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.stats.ratio_study import FEWEST_PARCELS, Ratios, ratio_study, value_proxy
from nearfit.stats.scores import compact_groups
from nearfit.workflows.valuation.blurring import blurred_study

ALL, SOUND, CARRIED = "all sales", "without suspect sales", "prices at the valuation date"
_SMALL_REGIONS = "(smaller regions)"
_AREAS, _FEWEST_IN_AREA = 6, 50
_COMPASS = (
    "east",
    "north-east",
    "north",
    "north-west",
    "west",
    "south-west",
    "south",
    "south-east",
)


@dataclass(frozen=True)
class Group:
    name: str
    mean_price: float | None  # None when publishing: sums of prices can be differenced
    ratios: Ratios


@dataclass(frozen=True)
class Study:
    """``basis`` says which values were studied; ``left_out`` sales had none above zero."""

    basis: str
    left_out: int
    overall: list[Group]
    by_price_decile: list[Group]
    by_value_decile: list[Group]
    by_region: list[Group]

    @property
    def judged(self) -> Group:
        """The IAAO's ranges are for market sales, so suspect ones are set aside."""
        return next((group for group in self.overall if group.name == SOUND), self.overall[0])


@dataclass(frozen=True, eq=False)
class Sales:
    """A group of fewer than ``floor`` parcels, or than a study needs, is never shown.

    A ``floor`` above 1 is for publishing, and blurs the statistics.
    """

    prices: Floats
    parcels: Ints
    suspect: Bools
    regions: np.ndarray | None
    floor: int

    @classmethod
    def of(cls, state: ValuerFit, floor: int) -> "Sales":
        sample, regions = state.sample, None
        if state.model.region is not None:
            labels = cells.as_labels(sample.column(state.model.region))
            regions = np.array([*labels.levels, ""], dtype=object)[labels.codes]
        elif sample.places is not None and sample.n >= 2 * _FEWEST_IN_AREA:
            regions = _areas(sample.locations.flat)
        suspect = np.any([np.zeros(sample.n, bool), *state.flags.values()], axis=0)
        return cls(np.exp(sample.y), parcel_codes(sample), suspect, regions, floor)

    def study(self, basis: str, values: Floats, carried: Floats | None = None) -> Study | None:
        """``carried`` takes each price to the valuation date. None if too few have values."""
        rows = np.flatnonzero(np.isfinite(values) & (values > 0))

        shown: list[Ints] = []

        def groups(members: dict[str, Ints], prices: Floats = self.prices) -> list[Group]:
            members = {name: own for name, own in members.items() if len(own)}
            found = {name: self._group(name, own, values, prices) for name, own in members.items()}
            if self.floor > 1:
                # A row that is left out is the whole less the other rows, and two rows that differ
                # by a few sales give those away.
                hidden = [members[name] for name, group in found.items() if group is None]
                if (hidden and not self._enough(np.concatenate(hidden))) or any(
                    self._nearly_alike(own, other) for own in members.values() for other in shown
                ):
                    return []
                shown.extend(members.values())
            return [group for group in found.values() if group is not None]

        if not (overall := groups({ALL: rows})):
            return None
        if self.suspect[rows].any():
            overall += groups({SOUND: rows[~self.suspect[rows]]})
        if carried is not None:
            overall += groups({CARRIED: rows}, self.prices * carried)
        by_region = groups(self._by_region(rows))
        by_value = groups(_deciles(rows, value_proxy(values[rows], self.prices[rows])))
        by_price = groups(_deciles(rows, self.prices[rows]))
        return Study(basis, len(values) - len(rows), overall, by_price, by_value, by_region)

    def _group(self, name: str, rows: Ints, values: Floats, prices: Floats) -> Group | None:
        if not self._enough(rows):
            return None
        sales = values[rows], prices[rows], self.parcels[rows]
        if self.floor == 1:
            return Group(name, float(f"{prices[rows].mean():.3g}"), ratio_study(*sales))
        ratios = blurred_study(*sales, self.floor)
        return None if ratios is None else Group(name, None, ratios)

    def _nearly_alike(self, one: Ints, other: Ints) -> bool:
        # Most pairs differ too much in size to need comparing.
        if abs(len(one) - len(other)) > self.floor * self._most_sales:
            return False
        return 0 < len(np.unique(self.parcels[np.setxor1d(one, other, True)])) < self.floor

    @cached_property
    def _most_sales(self) -> int:
        return int(np.bincount(self.parcels).max())

    def _enough(self, rows: Ints) -> bool:
        return len(np.unique(self.parcels[rows])) >= max(self.floor, FEWEST_PARCELS)

    def _by_region(self, rows: Ints) -> dict[str, Ints]:
        """Small regions are pooled, with the next smallest too if they are still too few."""
        if self.regions is None:
            return {}
        found = pd.Series(rows).groupby(self.regions[rows]).indices
        members, pooled = {str(name): rows[at] for name, at in found.items()}, rows[:0]
        for name in sorted(members, key=lambda name: len(np.unique(self.parcels[members[name]]))):
            if not self._enough(members[name]) or (len(pooled) and not self._enough(pooled)):
                pooled = np.append(pooled, members.pop(name))
        return members | {_SMALL_REGIONS: pooled}


def _deciles(rows: Ints, key: Floats) -> dict[str, Ints]:
    decile = np.searchsorted(np.quantile(key, np.arange(1, 10) / 10), key)
    return {str(at + 1): rows[decile == at] for at in range(10)}


def _areas(xy: Floats) -> np.ndarray:
    """Compact areas of equal numbers of sales, each named for where it lies from the middle."""
    area = compact_groups(xy, min(_AREAS, len(xy) // _FEWEST_IN_AREA))
    east, north = (np.bincount(area, axis - axis.mean()) for axis in xy.T)
    eighths = np.round(np.arctan2(north, east) / (np.pi / 4)).astype(int)
    names = [f"area {at + 1}, {_COMPASS[eighth % 8]}" for at, eighth in enumerate(eighths)]
    return np.array(names, dtype=object)[area]
