"""Plain shapes along the coordinates: a straight trend, or regimes between breaks."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from nearfit.errors import DataError
from nearfit.models.base import Fitted, Model
from nearfit.models.process.temporal.breaks import find_breaks, regime_columns
from nearfit.models.process.temporal.over import Over, Segmented
from nearfit.models.summary import Summary
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.blas import one_blas_thread
from nearfit.numerics.least_squares import ColumnSpace, new_directions
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.space.locations import Locations


@dataclass(frozen=True)
class Trend(Model):
    """y = X beta + a slope along each coordinate; along time, for data that has no locations.

    Examples
    --------
    >>> fit = nf.fit("PRICE ~ SQFT", "example:baltimore", nf.Trend())
    """

    name: ClassVar[str] = "trend"
    title: ClassVar[str] = "Linear trend"

    @one_blas_thread()
    def fit(self, sample: Sample) -> Fitted:
        if sample.places is None and sample.setting.time:
            return Over(self, distance="time").fit(sample)
        return ShapeFit.of(sample.of_full_rank(), None, lines=True)


@dataclass(frozen=True, kw_only=True)
class Regimes(Model):
    """y = X beta + a level between the breaks in the residuals' path.

    The path runs along time, unless the rows' places have a single coordinate.

    Parameters
    ----------
    lines : whether each regime has a slope too.

    Examples
    --------
    >>> model = nf.Regimes(lines=True)
    """

    name: ClassVar[str] = "regimes"
    title: ClassVar[str] = "Regimes between breaks"

    lines: bool = False

    @one_blas_thread()
    def fit(self, sample: Sample) -> Fitted:
        if sample.places is None or sample.locations.xy.shape[1] > 1:
            if not sample.setting.time:
                raise DataError(
                    "Regimes follow one another along a line. Name the dates or periods with "
                    "`time=COLUMN`, or use one centre or one column as the distance."
                )
            return Over(self, distance="time").fit(sample)
        sample = sample.of_full_rank()
        left = ColumnSpace.of(sample.X).residuals(sample.y - sample.offset)
        breaks = find_breaks(sample.locations.xy[:, 0], left, self.lines)
        return ShapeFit.of(sample, breaks, self.lines)


def _coordinates(sample: Sample, places: Locations) -> Floats:
    known = sample.locations
    return places.to_crs(known.crs).xy if known.metric == "planar" else known.flatten(places)


def _columns(sample: Sample, places: Locations, breaks: Floats | None, lines: bool) -> Floats:
    edges = np.empty(0) if breaks is None else breaks
    return regime_columns(_coordinates(sample, places), edges, lines)


@dataclass(frozen=True, eq=False)
class ShapeFit(Segmented):
    """``weights`` go with `regime_columns`. ``breaks`` is None where none were looked for."""

    breaks: Floats | None
    lines: bool
    beta: Floats
    weights: Floats

    @classmethod
    def of(cls, sample: Sample, breaks: Floats | None, lines: bool) -> "ShapeFit":
        columns, k = _columns(sample, sample.locations, breaks, lines), len(sample.names)
        # The first regime's level is the intercept.
        kept: Ints = np.empty(0, np.intp)
        if columns.shape[1] > 1:
            kept = (1 + new_directions(sample.X, columns[:, 1:])).astype(np.intp)
        space = ColumnSpace.of(np.hstack([sample.X, columns[:, kept]]))
        found, weights = space.coefficients(sample.y - sample.offset), np.zeros(columns.shape[1])
        weights[kept] = found[k:]
        return cls(sample, breaks, lines, found[:k], weights)

    def check(self) -> None:
        if self.residuals.shape != (self.sample.n,):
            raise ValueError("its coefficients do not fit its rows")

    @cached_property
    def shape(self) -> Floats:
        """What the trend or regime adds to each row."""
        return self._at(self.sample.locations)

    @property
    def residuals(self) -> Floats:
        return self.sample.y - self.sample.offset - self.sample.X @ self.beta - self.shape

    def local_terms(self) -> dict[str, Floats]:
        return {"trend" if self.breaks is None else "regime": self.shape}

    def regimes(self) -> list[dict[str, float]]:
        """Each regime's ends and size, its mean above that of all rows, and any slope."""
        if self.breaks is None:
            return []
        at, count = self.sample.locations.xy[:, 0], len(self.breaks) + 1
        regime, found = np.searchsorted(self.breaks, at, side="right"), []
        for i in range(count):
            rows = regime == i
            found.append(
                {
                    "first": float(at[rows].min()),
                    "last": float(at[rows].max()),
                    "rows": int(rows.sum()),
                    "level": float(self.shape[rows].mean() - self.shape.mean()),
                    **({"slope": float(self.weights[count + i])} if self.lines else {}),
                }
            )
        return found

    def parameters(self) -> dict[str, float]:
        found = dict(zip(self.sample.names, self.beta.tolist(), strict=True))
        if self.breaks is not None:
            return found | {"breaks": len(self.breaks)}
        return found | {f"slope.axis_{i}": float(w) for i, w in enumerate(self.weights) if i}

    def predict(self, targets: Targets) -> Prediction:
        trend = targets.encode(self.sample).X @ self.beta + targets.offset(self.sample)
        return Prediction(trend + self._at(targets.locations))

    def summarise(self) -> Summary:
        return self._without_inference(
            "Near rows share shocks, so there are no p-values. As the second stage of "
            "drift-diffusion, a slope on time is tested."
        )

    def _at(self, places: Locations) -> Floats:
        return _columns(self.sample, places, self.breaks, self.lines) @ self.weights
