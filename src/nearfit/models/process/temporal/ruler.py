"""What "distance" means: a ruler gives every row coordinates, in which any model can work."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from nearfit.data import cells
from nearfit.data.dates import parse_times
from nearfit.errors import DataError
from nearfit.models.base import Model
from nearfit.numerics.arrays import Floats
from nearfit.resampling.protocol import Targets
from nearfit.resampling.sample import Sample
from nearfit.space.locations import Locations

DAYS_A_YEAR = 365.25


@dataclass(frozen=True, kw_only=True)
class Measuring(Model):
    """A model that is told what ``distance`` is.

    ``centres`` are ids or coordinate pairs, and ``embedding`` names numeric columns; either one
    implies its kind of distance, or stands for space in ``space-time``. ``pace`` is the distance
    that one period, or for dates one year, counts as there; it is learned unless given.
    """

    distance: Literal["space", "time", "centres", "embedding", "space-time"] = "space"
    centres: tuple[str | tuple[float, ...], ...] = ()
    embedding: tuple[str, ...] = ()
    pace: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [kind for kind in ("centres", "embedding") if getattr(self, kind)]
        if len(given) > 1:
            raise DataError("centres and embedding each say what distance is. Give only one.")
        if given and self.distance == "space":
            object.__setattr__(self, "distance", given[0])
        if given and self.distance not in (given[0], "space-time"):
            raise DataError(f"{given[0]} has no part in distance={self.distance}. Remove one.")
        if self.distance in ("centres", "embedding") and not given:
            raise DataError(
                f"distance={self.distance} needs `{self.distance}=A,B`, where A and B are "
                f"{'ids or pairs like 930 560' if self.distance == 'centres' else 'columns'}."
            )
        if self.pace is not None and (self.pace <= 0 or self.distance != "space-time"):
            raise DataError("pace must be above zero, and needs distance=space-time.")


@dataclass(frozen=True, eq=False)
class Ruler:
    """The axes are those of place, if any, and then the time elapsed since ``start``, if any.

    Place is the ``columns``, or the distances to ``centres`` (c, d), or else the map itself.
    ``scales`` multiplies the axes.
    """

    on_map: bool
    centres: Floats | None
    columns: tuple[str, ...]
    start: float | None
    is_date: bool
    scales: Floats

    @classmethod
    def of(cls, choice: Measuring, sample: Sample) -> "Ruler":
        """A space-time ruler comes with a pace of 1."""
        timed = choice.distance in ("time", "space-time")
        ruler = cls(
            on_map=choice.distance != "time" and not choice.embedding,
            centres=np.array([_centre(c, sample) for c in choice.centres])
            if choice.centres
            else None,
            columns=choice.embedding,
            start=float(sample.times.values.min()) if timed else None,
            is_date=timed and sample.times.is_date,
            scales=np.ones(1),
        )
        axes = ruler.fitted_axes(sample)
        scales, count = np.ones(axes.shape[1]), len(ruler.columns)
        if count > 1:  # Columns have units of their own.
            spread = axes[:, :count].std(axis=0)
            scales[:count] = 1 / np.where(spread > 0, spread, 1)
        return replace(ruler, scales=scales)

    @property
    def timed(self) -> bool:
        return self.start is not None

    @property
    def labels(self) -> list[str]:
        time = ["years" if self.is_date else "periods"] if self.timed else []
        kind = "axis" if self.centres is None else "centre"
        numbered = [f"{kind}_{i + 1}" for i in range(len(self.scales) - len(time))]
        return [*(self.columns or numbered), *time]

    def at_pace(self, pace: float) -> "Ruler":
        return replace(self, scales=np.append(self.scales[:-1], pace))

    def fitted_axes(self, sample: Sample) -> Floats:
        """The sample's coordinates before scaling, shape (n, d)."""
        rows = Targets.held_out(sample, np.arange(sample.n))
        return self._axes(sample, rows, sample.times.values if self.timed else None)

    def new_axes(self, sample: Sample, targets: Targets) -> Floats:
        """The same for targets; NaN where a value is blank."""
        if not self.timed:
            return self._axes(sample, targets, None)
        name = str(sample.setting.time)
        times = parse_times(targets.source[cells.find_column(targets.source, name)])
        if times.is_date != self.is_date and not np.isnan(times.values).all():
            kind = "dates" if self.is_date else "numbered periods"
            raise DataError(f"The model was fitted to {kind} in {name}. Give {kind} here too.")
        return self._axes(sample, targets, times.values[targets.rows])

    def relocated(self, sample: Sample) -> Sample:
        """The sample with these coordinates as its places."""
        return replace(sample, places=self.places(self.fitted_axes(sample), sample))

    def places(self, axes: Floats, rows: Sample | Targets) -> Locations:
        """Places for the whole source of ``rows``, which are blank but for those rows."""
        whole = np.full((len(rows.source), axes.shape[1]), np.nan)
        whole[rows.design.rows if isinstance(rows, Sample) else rows.rows] = axes * self.scales
        return Locations(whole)

    def time_at(self, elapsed: float) -> float | str:
        """An elapsed time as the user knows it: a period's number, or a date."""
        assert self.start is not None
        if not self.is_date:
            return round(self.start + elapsed, 9)
        moment = pd.Timestamp(round((self.start + elapsed * DAYS_A_YEAR) * 86_400), unit="s")
        return str(moment).removesuffix(" 00:00:00")

    def _axes(self, sample: Sample, rows: Targets, times: Floats | None) -> Floats:
        frame = rows.frame
        parts = [cells.as_numbers(frame[cells.find_column(frame, c)]) for c in self.columns]
        if self.on_map:
            known = sample.locations
            points = rows.locations.to_crs(known.crs).points
            parts.append(points if self.centres is None else known.arc(cdist(points, self.centres)))
        if times is not None and self.start is not None:
            parts.append((times - self.start) / (DAYS_A_YEAR if self.is_date else 1))
        return np.column_stack(parts)


def _centre(given: str | tuple[float, ...], sample: Sample) -> Floats:
    known, column = sample.locations, sample.setting.id
    if column and isinstance(given, str) and sample.places is not None:
        # The whole input is searched, since a fold may have held the centre out.
        named = (sample.source[column].map(cells.label_of) == given).to_numpy()
        if (found := named & ~sample.places.blank).any():
            return sample.places.take(found).points.mean(axis=0)
    try:
        pair = np.array(given.split() if isinstance(given, str) else given, dtype=float)
    except ValueError:
        pair = np.empty(0)
    if pair.shape != known.xy.shape[1:] or not np.isfinite(pair).all():
        raise DataError(
            f"The centre {given!r} is neither a value of `id=` nor a pair of coordinates. Write a "
            "pair with a space, and commas between centres: 'centres=930 560,900 540'."
        )
    return Locations(pair[None], known.metric, crs=known.crs).points[0]
