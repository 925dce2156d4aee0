"""The columns that a spatial filter adds to a regression, at fitted rows and at new ones."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearfit.models.regression.filters.surfaces import Polynomial, TensorSpline
from nearfit.numerics.arrays import Floats, Ints
from nearfit.resampling.protocol import Targets
from nearfit.resampling.sample import Sample

MOST_DEGREE, MOST_KNOTS = 12, 30


@dataclass(frozen=True, eq=False)
class Background:
    """A filter's columns: those ``kept`` of a ``surface``, less their means, or ``vectors``.

    For eigenvectors, ``kept`` holds the ranks of those chosen, counted from 0.
    """

    kept: Ints = field(default_factory=lambda: np.empty(0, np.intp))
    surface: Polynomial | TensorSpline | None = None
    means: Floats | None = None
    vectors: Floats | None = None
    penalised: bool = False
    orthogonal: bool = False

    @property
    def kind(self) -> str:
        if self.surface is None:
            return "none" if self.vectors is None else "eigenvectors"
        return "polynomial" if isinstance(self.surface, Polynomial) else "spline"

    @property
    def penalties(self) -> Floats:
        """The diagonal of each penalty matrix, shape (0 or 2, columns)."""
        if self.penalised and isinstance(self.surface, TensorSpline):
            return self.surface.penalties[:, self.kept]
        return np.zeros((0, len(self.kept)))

    def columns(self, sample: Sample) -> Floats:
        if self.surface is not None:
            return self._at(sample.locations.flat)
        return np.empty((sample.n, 0)) if self.vectors is None else self.vectors

    def at_places(self, sample: Sample, targets: Targets) -> Floats | None:
        """The columns at new rows; None if they must come from the rows' neighbours."""
        if self.surface is None:
            return None if len(self.kept) else np.empty((len(targets), 0))
        return self._at(sample.locations.flatten(targets.locations))

    def _at(self, xy: Floats) -> Floats:
        assert self.surface is not None
        assert self.means is not None
        return self.surface.columns(xy)[:, self.kept] - self.means

    def fits(self, sample: Sample, coefficients: int) -> bool:
        """Whether the parts of a loaded model agree."""
        surface = self.surface
        if isinstance(surface, Polynomial) and surface.degree > MOST_DEGREE:
            return False
        if (
            isinstance(surface, TensorSpline)
            and max(surface.across.size, surface.up.size) > MOST_KNOTS
        ):
            return False
        return self.columns(sample).shape == (sample.n, coefficients)

    def details(self, effective: float) -> dict[str, Any]:
        found = {"kind": self.kind, "terms": len(self.kept), "enp": effective}
        chosen = {"chosen": (self.kept + 1).tolist()} if self.surface is None else {}
        return {} if self.kind == "none" else {"filter": found | chosen}

    @property
    def notes(self) -> list[str]:
        if self.surface is not None or not len(self.kept):
            return []
        return [
            "The eigenvectors were chosen to remove the residuals' pattern, so Moran's test shows "
            "only what they could not remove, and AIC and the intervals ignore that choice.",
            "Eigenvectors that are orthogonal to the regressors narrow the intervals without "
            "correcting the coefficients for geography. `orthogonal=false` corrects them.",
        ][: 1 + self.orthogonal]
