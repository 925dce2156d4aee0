"""Which units have a policy from when, and how far the other rows are from one that has it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree

from nearfit.data import cells
from nearfit.data.dates import Times, parse_times
from nearfit.data.truth import as_truths, truth_of
from nearfit.errors import DataError
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.resampling.sample import Sample
from nearfit.space.locations import Locations

_SHORTEST_MONTH, _MEAN_MONTH = 28, 365.25 / 12


@dataclass(frozen=True, eq=False)
class Rollout:
    """Of every row of the source, since a unit with a blank outcome still reaches its neighbours.

    ``status`` is 1, 0 or NaN. ``unit`` is -1 and ``period`` NaN where they are blank. ``starts``
    holds each unit's first treated period, which may be infinite.
    """

    column: str
    status: Floats
    unit: Ints
    period: Floats
    starts: Floats
    places: Locations | None

    @classmethod
    def of(cls, sample: Sample, column: str) -> "Rollout":
        source, setting = sample.source, sample.setting
        column = cells.find_column(source, column)
        status, unit = _yes_or_no(source[column]), pd.factorize(source[setting.id])[0]
        period = _steps(parse_times(source[setting.time]))
        status = np.where((unit < 0) | np.isnan(period), np.nan, status)
        if not (on := status == 1).any():
            raise DataError(f"No row is treated: {column!r} is never yes or 1.")
        starts = np.full(unit.max() + 1, np.inf)
        np.minimum.at(starts, unit[on], period[on])
        if (off := np.flatnonzero((status == 0) & (period > starts[unit]))).size:
            who, when = (source[name].iloc[off[0]] for name in (setting.id, setting.time))
            raise DataError(
                f"Treatment switches off in {cells.counted(len(np.unique(unit[off])), 'unit')}: "
                f"{setting.id} {who} is untreated in {setting.time} {when}, after being treated. "
                f"Once {column!r} is yes it must stay so. Mark the later rows as treated, to "
                "estimate the effect of ever having been, or leave them out with `where=`."
            )
        return cls(column, status, unit, period, starts, sample.places)

    @cached_property
    def since(self) -> Floats:
        """Periods since the unit's first treated one; minus infinity if it has none."""
        return self.period - self.starts[self.unit]

    @cached_property
    def always(self) -> Bools:
        """Whether the row's unit is never seen untreated."""
        return np.bincount(self.unit[self.status == 0], minlength=len(self.starts))[self.unit] == 0

    @cached_property
    def distances(self) -> Floats:
        """From each untreated row to the nearest unit treated by then; otherwise infinite."""
        assert self.places is not None
        places, found = self.places, np.full(len(self.unit), np.inf)
        rows = np.flatnonzero(~np.isnan(self.status) & ~places.blank)
        rows = rows[np.argsort(self.period[rows], kind="stable")]
        # As in any panel, a unit stands where it was in its first period.
        units, first = np.unique(self.unit[rows], return_index=True)
        points = np.zeros((len(self.starts), places.points.shape[1]))
        points[units] = places.points[rows[first]]
        rows, starts = rows[self.status[rows] == 0], self.starts[units]
        waves = np.unique(starts[np.isfinite(starts)])
        spans = pairwise([*np.searchsorted(self.period[rows], waves), len(rows)])
        for wave, (begin, end) in zip(waves, spans, strict=True):
            asked, back = np.unique(self.unit[rows[begin:end]], return_inverse=True)
            chords = cKDTree(points[units[starts <= wave]]).query(points[asked])[0]
            # A unit on a ring's edge is inside it, whatever the rounding.
            found[rows[begin:end]] = places.arc(np.maximum(chords - places.resolution, 0))[back]
        return found

    def zones(self, edges: tuple[float, ...]) -> Ints:
        """0 for a treated row, j for one in the j-th ring, and -1 for a comparison row."""
        zones = np.where(self.status == 1, 0, -1)
        if edges:
            ring = np.searchsorted(edges, self.distances)
            zones = np.where(ring < len(edges), ring + 1, zones)
        return zones


def _yes_or_no(series: pd.Series) -> Floats:
    if cells.is_numeric(series):
        values = cells.as_numbers(series)
        odd = ~(np.isnan(values) | (values == 0) | (values == 1))
    elif (truths := as_truths(series)) is not None:
        return truths
    else:
        text = cells.as_text(series)
        blank = text.str.lower().isin(cells.BLANK_NUMBERS).to_numpy()
        read = {each: truth_of(each.removesuffix(".0")) for each in text.unique()}
        values = text.map(read).to_numpy(float, na_value=np.nan)
        odd = np.isnan(values) & ~blank
    if odd.any():
        raise DataError(
            f"{cells.cell_name(series, int(odd.argmax()))}, but `treated=` must be yes or no (1 or "
            "0) in each period. From a dose or a year of adoption, make such a column with "
            "`define='on=dose > 0'` or `define='on=year >= adopted'`."
        )
    return values


def _steps(times: Times) -> Floats:
    """Periods counted from the first. Regular ones keep their gaps, as of a missing year."""
    known = ~np.isnan(times.values)
    distinct, rank = np.unique(times.values[known], return_inverse=True)
    gaps = np.diff(distinct)
    if by_month := times.is_date and gaps.min(initial=np.inf) >= _SHORTEST_MONTH:
        gaps = np.rint(gaps / _MEAN_MONTH)
    steps = np.append(0, gaps.cumsum()) / gaps.min(initial=np.inf)
    regular = (by_month or not times.is_date) and np.allclose(steps, steps.round(), 0, 1e-6)
    found = np.full(len(known), np.nan)
    found[known] = steps.round()[rank] if regular else rank
    return found
