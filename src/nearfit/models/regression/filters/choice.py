"""The settings of a spatial filter, and choosing its columns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from nearfit.errors import DataError
from nearfit.models.regression.filters.background import MOST_DEGREE, MOST_KNOTS, Background
from nearfit.models.regression.filters.surfaces import Polynomial, TensorSpline
from nearfit.models.regression.problem import Problem
from nearfit.models.regression.settings import Regression
from nearfit.numerics.absorb import Effects
from nearfit.numerics.arrays import Floats

# Each setting's filter, and its range.
_OWNERS = {
    "degree": ("polynomial", 1, MOST_DEGREE),
    "knots": ("spline", 3, MOST_KNOTS),
    "penalised": ("spline", 0, 1),
    "vectors": ("eigenvectors", 1, 1000),
    "orthogonal": ("eigenvectors", 0, 1),
    "tolerance": ("eigenvectors", 0, 10),
}
_DEGREE, _MOST_USUAL_KNOTS, _VECTORS, _TOLERANCE = 2, 12, 200, 0.1
_MOST_CELLS = 250_000_000

# The roots of the rows' weights, and the weighted residuals, of the fit without a filter.
Unfiltered = Callable[[], tuple[Floats | None, Floats]]


@dataclass(frozen=True, kw_only=True)
class Filtered(Regression):
    """The fields of a model that takes lagged regressors and a spatial ``filter``.

    Parameters
    ----------
    degree : that of a ``polynomial``.
    knots, penalised : a ``spline`` has so many a side, and is smoothed unless told not to be.
    vectors, tolerance, orthogonal : ``eigenvectors`` are chosen from the first so many until
        Moran's z is below the tolerance; ``orthogonal`` makes them unrelated to the regressors,
        as R does.
    """

    filter: Literal["none", "polynomial", "spline", "eigenvectors"] = "none"
    degree: int | None = None
    knots: int | None = None
    penalised: bool | None = None
    vectors: int | None = None
    orthogonal: bool | None = None
    tolerance: float | None = None
    lagged: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, (owner, low, high) in _OWNERS.items():
            if (value := getattr(self, name)) is None:
                continue
            if self.filter != owner:
                raise DataError(f"{name} goes only with filter={owner}.")
            if not low <= value <= high:
                raise DataError(f"{name} must be from {low} to {high}, not {value}.")

    def background(self, problem: Problem, unfiltered: Unfiltered) -> Background:
        if self.filter == "none":
            return Background()
        if self.filter == "eigenvectors":
            return self._eigenvectors(problem, *unfiltered())
        return self._surface(problem)

    def _surface(self, problem: Problem) -> Background:
        """A polynomial or spline, less any unpenalised part that X or the places determine."""
        sample, xy = problem.sample, problem.sample.locations.flat
        surface: Polynomial | TensorSpline
        if self.filter == "polynomial":
            surface = Polynomial.over(xy, self.degree or _DEGREE)
        else:
            usual = int(np.clip(round(sample.n ** (1 / 3)), 3, _MOST_USUAL_KNOTS))
            surface = TensorSpline.over(xy, self.knots or usual)
        count = surface.columns(xy[:1]).shape[1]
        self._require_room(sample.n, count)
        columns = surface.columns(xy)
        means = columns.mean(axis=0)
        whole = Background(np.arange(count), surface, penalised=self.penalised is not False)
        free = np.flatnonzero(~whole.penalties.any(axis=0))
        if sample.n < 2 * len(free) + problem.X.shape[1]:
            raise DataError(
                f"{sample.n} rows are too few for a {self.filter} with {len(free)} free terms. "
                "Use a lower degree, fewer knots, or no filter."
            )
        aliased = np.delete(free, problem.independent(problem.X, columns[:, free] - means[free]))
        kept = np.delete(whole.kept, aliased)
        return replace(whole, kept=kept, means=means[kept])

    def _eigenvectors(self, problem: Problem, roots: Floats | None, e: Floats) -> Background:
        from nearfit.models.regression.filters import eigenvectors

        sample, most, orthogonal = problem.sample, self.vectors or _VECTORS, bool(self.orthogonal)
        self._require_room(sample.n, 4 * most)
        S = eigenvectors.symmetric_weights(sample)
        removed = problem.X if orthogonal else np.ones((sample.n, 1))
        found = eigenvectors.moran_vectors(sample, S, removed, most)
        tolerance = _TOLERANCE if self.tolerance is None else self.tolerance
        scale = 1.0 if roots is None else roots[:, None]
        effects, X = Effects(problem.effects.groups, roots), problem.X[:, problem.estimated]
        X, candidates = effects.remove(scale * X), effects.remove(scale * found)
        chosen = eigenvectors.choose_vectors(S, X, e, candidates, tolerance, orthogonal)
        vectors = np.sqrt(sample.n) * found[:, chosen]
        return Background(np.array(chosen, np.intp), vectors=vectors, orthogonal=orthogonal)

    def _require_room(self, rows: int, columns: int) -> None:
        if rows * columns > _MOST_CELLS:
            size = next(name for name, (owner, *_) in _OWNERS.items() if owner == self.filter)
            raise DataError(
                f"filter={self.filter} at this size needs too much memory for {rows:,} rows. "
                f"Lower it with `{size}=N`."
            )
