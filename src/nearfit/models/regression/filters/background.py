"""The columns that a spatial filter adds to a regression, at fitted rows and at new ones."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
from scipy import sparse

from nearfit.errors import DataError
from nearfit.models.base import Model
from nearfit.models.linear.predict import join_targets
from nearfit.models.regression.filters.surfaces import Polynomial, TensorSpline
from nearfit.models.regression.regressors import Regressors, choose_regressors
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.numerics.least_squares import new_directions
from nearfit.resampling.graphs import prediction_graph
from nearfit.resampling.protocol import Targets
from nearfit.resampling.sample import Sample

_OWNERS = {
    "degree": "polynomial",
    "knots": "spline",
    "penalised": "spline",
    "vectors": "eigenvectors",
    "orthogonal": "eigenvectors",
    "tolerance": "eigenvectors",
}
_RANGES = {"degree": (1, 12), "knots": (3, 30), "vectors": (1, 1000), "tolerance": (0, 10)}
_DEGREE, _MOST_KNOTS, _VECTORS, _TOLERANCE = 2, 12, 200, 0.1
_MOST_CELLS = 250_000_000


@dataclass(frozen=True, eq=False)
class Background:
    """A filter's columns: those ``kept`` of a ``surface``, less their means, or ``vectors``.

    For eigenvectors, ``kept`` holds the ranks of those chosen, counted from 0.
    """

    kept: Ints
    surface: Polynomial | TensorSpline | None = None
    means: Floats | None = None
    vectors: Floats | None = None
    penalised: bool = False

    @property
    def penalties(self) -> Floats:
        """The diagonal of each penalty matrix, shape (0 or 2, columns)."""
        if self.penalised and isinstance(self.surface, TensorSpline):
            return self.surface.penalties[:, self.kept]
        return np.zeros((0, len(self.kept)))

    def columns(self, sample: Sample) -> Floats:
        if self.surface is not None:
            return self.at(sample.locations.flat)
        return np.empty((sample.n, 0)) if self.vectors is None else self.vectors

    def at(self, xy: Floats) -> Floats:
        assert self.surface is not None
        assert self.means is not None
        return self.surface.columns(xy)[:, self.kept] - self.means

    def fits(self, sample: Sample, coefficients: int) -> bool:
        """Whether the parts of a loaded model agree."""
        if isinstance(self.surface, Polynomial) and self.surface.degree > _RANGES["degree"][1]:
            return False
        if isinstance(self.surface, TensorSpline) and _RANGES["knots"][1] < max(
            self.surface.across.size, self.surface.up.size
        ):
            return False
        return self.columns(sample).shape == (sample.n, coefficients)


@dataclass(frozen=True, kw_only=True)
class Filtered(Model):
    """The fields of a model that takes lagged regressors and a spatial ``filter``.

    A ``polynomial`` has a ``degree``. A ``spline`` has ``knots`` a side, and is smoothed unless
    ``penalised`` is false. ``eigenvectors`` are chosen from the first ``vectors`` until Moran's z
    is below ``tolerance``; ``orthogonal`` makes them unrelated to the regressors, as R does.
    """

    uses_weights: ClassVar[bool] = True

    filter: Literal["none", "polynomial", "spline", "eigenvectors"] = "none"
    degree: int | None = None
    knots: int | None = None
    penalised: bool | None = None
    vectors: int | None = None
    orthogonal: bool | None = None
    tolerance: float | None = None
    lagged: tuple[str, ...] | None = None
    lag_intercept: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, owner in _OWNERS.items():
            if (value := getattr(self, name)) is None:
                continue
            if self.filter != owner:
                raise DataError(f"{name} goes only with filter={owner}.")
            low, high = _RANGES.get(name, (0, 1))
            if not low <= value <= high:
                raise DataError(f"{name} must be from {low} to {high}, not {value}.")

    def regressors(self, sample: Sample) -> Regressors:
        return choose_regressors(
            sample, self.lagged or (), self.lag_intercept and bool(self.lagged)
        )

    def surface_background(self, sample: Sample, X: Floats) -> Background:
        """A polynomial or spline, less any unpenalised part that X or the places determine."""
        if self.filter == "none":
            return Background(np.empty(0, np.intp))
        xy = sample.locations.flat
        surface: Polynomial | TensorSpline
        if self.filter == "polynomial":
            surface = Polynomial.over(xy, self.degree or _DEGREE)
        else:
            usual = int(np.clip(round(sample.n ** (1 / 3)), 3, _MOST_KNOTS))
            surface = TensorSpline.over(xy, self.knots or usual)
        count = surface.columns(xy[:1]).shape[1]
        self._require_room(sample, count)
        columns = surface.columns(xy)
        means = columns.mean(axis=0)
        whole = Background(np.arange(count), surface, penalised=self.penalised is not False)
        free = np.flatnonzero(~whole.penalties.any(axis=0))
        if sample.n < 2 * len(free) + X.shape[1]:
            raise DataError(
                f"{sample.n} rows are too few for a {self.filter} with {len(free)} free terms. "
                "Use a lower degree, fewer knots, or no filter."
            )
        aliased = np.delete(free, new_directions(X, columns[:, free] - means[free]))
        kept = np.delete(whole.kept, aliased)
        return replace(whole, kept=kept, means=means[kept])

    def eigenvector_background(
        self, sample: Sample, X: Floats, roots: Floats, residuals: Floats
    ) -> Background:
        """For the fit without a filter, whose ``residuals`` are of rows multiplied by ``roots``."""
        from nearfit.models.regression.filters import eigenvectors

        most = self.vectors or _VECTORS
        self._require_room(sample, 4 * most)
        S = eigenvectors.symmetric_weights(sample)
        removed = X if self.orthogonal else np.ones((sample.n, 1))
        found = eigenvectors.moran_vectors(sample, S, removed, most)
        tolerance = _TOLERANCE if self.tolerance is None else self.tolerance
        scale = roots[:, None]
        chosen = eigenvectors.choose_vectors(
            S, scale * X, residuals, scale * found, tolerance, bool(self.orthogonal)
        )
        return Background(np.array(chosen, np.intp), vectors=np.sqrt(sample.n) * found[:, chosen])

    def _require_room(self, sample: Sample, columns: int) -> None:
        if sample.n * columns > _MOST_CELLS:
            size = next(name for name, owner in _OWNERS.items() if owner == self.filter)
            raise DataError(
                f"filter={self.filter} at this size needs too much memory for {sample.n:,} rows. "
                f"Lower it with --set {size}=N."
            )

    def filter_details(self, background: Background, effective: float) -> dict[str, Any]:
        if self.filter == "none":
            return {}
        found = {"kind": self.filter, "terms": len(background.kept), "enp": effective}
        chosen = {"chosen": (background.kept + 1).tolist()} if background.surface is None else {}
        return {"filter": found | chosen}

    def filter_notes(self, background: Background) -> list[str]:
        if self.filter != "eigenvectors" or not len(background.kept):
            return []
        notes = [
            "The eigenvectors were chosen to remove the residuals' pattern, so Moran's test shows "
            "only what they could not remove, and AIC and the intervals ignore that choice."
        ]
        if self.orthogonal:
            notes.append(
                "Eigenvectors that are orthogonal to the regressors narrow the intervals without "
                "correcting the coefficients for geography. orthogonal=false corrects them."
            )
        return notes


def needs_locations(sample: Sample, regressors: Regressors, background: Background) -> bool:
    if background.surface is not None:
        return True
    if not (regressors.lagged or len(background.kept)):
        return False
    return sample.graph.recipe is not None and sample.graph.recipe.kind not in ("file", "block")


def target_columns(
    sample: Sample, regressors: Regressors, background: Background, targets: Targets
) -> tuple[Floats, dict[str, Bools]]:
    """The filter's columns and then the regressors at new rows, with flags.

    An eigenvector is extended by its mean over a new row's neighbours. A row that has none is
    given average ones.
    """
    X, flags = targets.encode(sample).X, {}
    own = np.empty((len(targets), 0))
    if regressors.lagged or (background.surface is None and len(background.kept)):
        links = _links(sample, targets)
        lone = np.diff(links.indptr) == 0
        flags = {"no neighbours": lone} if lone.any() else {}
        if background.vectors is not None:
            fitted = links[:, : sample.n]
            totals = fitted.sum(axis=1)
            own = fitted @ background.vectors / np.where(totals > 0, totals, 1)[:, None]
        if lagged := list(regressors.lagged):
            lags = links @ np.vstack([sample.X, X])[: links.shape[1], lagged]
            lags[lone] = sample.graph.lag(sample.X[:, lagged])[sample.graph.counts > 0].mean(axis=0)
            X = np.hstack([X, lags])
    if background.surface is not None:
        own = background.at(sample.locations.flatten(targets.locations))
    return np.hstack([own, X]), flags


def _links(sample: Sample, targets: Targets) -> sparse.csr_array:
    """The targets' weights on the fitted rows, and then on each other if the weights were given."""
    graph = prediction_graph(sample, targets)
    if graph.n > sample.n:
        return graph.matrix[sample.n :]
    return join_targets(sample, graph, targets).out
