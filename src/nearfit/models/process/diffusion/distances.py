"""Sparse regression on the distances to landmarks."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.spatial.distance import cdist

from nearfit.errors import DataError
from nearfit.models.base import Fitted, Model
from nearfit.models.process.diffusion.path import least_angle_path
from nearfit.models.process.gp.fitted import columns_of
from nearfit.models.process.gp.likelihood import Columns
from nearfit.models.summary import Summary
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.blas import one_blas_thread
from nearfit.numerics.threads import in_chunks
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.resampling.splits import RandomSplit

_MOST_LANDMARKS = 1_000
_SITES_A_LANDMARK = 5
_PENALTIES = np.geomspace(1, 1e-5, 51)  # as shares of the least that selects nothing
_ROWS_AT_ONCE = 4_096


@dataclass(frozen=True, kw_only=True)
class DistanceLasso(Model):
    """y = X beta + the sum of b_j * distance to landmark j, with a lasso penalty on b alone.

    Five random folds, which keep a unit's rows together, choose the penalty.

    Parameters
    ----------
    landmarks : the most to draw from the data's places, by the seed; never over one in five.

    Examples
    --------
    >>> fit = nf.fit("CRIME ~ INC", "example:columbus", nf.DistanceLasso(landmarks=8))
    """

    name: ClassVar[str] = "distance-lasso"
    title: ClassVar[str] = "Lasso on distances"
    lasso: ClassVar[bool] = True

    landmarks: int = 200

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.landmarks <= _MOST_LANDMARKS:
            raise DataError(f"landmarks must be from 1 to {_MOST_LANDMARKS:,}.")

    @one_blas_thread()
    def fit(self, sample: Sample) -> "DistanceFit":
        sample = sample.of_full_rank()
        columns, k = columns_of(sample), len(sample.names)
        sites = columns.sites
        count = min(self.landmarks, len(sites) // _SITES_A_LANDMARK + 1)
        landmarks = sites.points[sites.order[:count]]
        folds = [_gram(columns, landmarks, fold.test) for fold in RandomSplit(5).folds(sample)]
        whole = np.sum(folds, axis=0)
        largest = np.abs(_partialled(whole, k)[0][:-1, -1]).max() / sample.n
        penalties = largest * _PENALTIES
        errors = np.zeros(len(penalties))
        for fold in folds:
            path = self._path(whole - fold, k, penalties * sample.n * (1 - 1 / len(folds)))
            errors += np.einsum("pi,pi->p", path @ fold, path)
        best = int(errors.argmin())
        chosen = self._path(whole, k, penalties[: best + 1] * sample.n)[-1]
        beta = columns.ols + columns.space.root_inverse @ chosen[:k]
        slopes = chosen[k:-1]
        kept = slopes != 0
        return DistanceFit(sample, beta, landmarks[kept], slopes[kept], float(penalties[best]))

    def _path(self, gram: Floats, k: int, penalties: Floats) -> Floats:
        """For each penalty, the combination of [X distances y] that is minus the residual."""
        rest, on_terms = _partialled(gram, k)
        slopes = least_angle_path(rest[:-1, :-1], rest[:-1, -1], penalties, self.lasso)
        others = np.column_stack([slopes, -np.ones(len(penalties))])
        return np.hstack([-others @ on_terms.T, others])


@dataclass(frozen=True, kw_only=True)
class DistanceLars(DistanceLasso):
    """:class:`DistanceLasso` by least-angle regression, in which a landmark once chosen stays.

    Parameters
    ----------
    landmarks : as there.

    Examples
    --------
    >>> fit = nf.fit("CRIME ~ INC", "example:columbus", nf.DistanceLars(landmarks=8))
    """

    name: ClassVar[str] = "distance-lars"
    title: ClassVar[str] = "Least-angle regression on distances"
    lasso: ClassVar[bool] = False


def _gram(columns: Columns, landmarks: Floats, rows: Ints) -> Floats:
    """The cross-products of [X distances y] over some rows."""
    total = np.zeros((len(landmarks) + columns.rows.shape[1],) * 2)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = rows[start : start + _ROWS_AT_ONCE]
        distances = cdist(columns.sites.points[columns.sites.of_row[part]], landmarks)
        block = np.hstack([columns.rows[part, :-1], distances, columns.rows[part, -1:]])
        total += block.T @ block
    return total


def _partialled(gram: Floats, k: int) -> tuple[Floats, Floats]:
    """The other columns' cross-products net of the first ``k``, and their slopes on those."""
    slopes = np.asarray(np.linalg.lstsq(gram[:k, :k], gram[:k, k:], rcond=1e-10)[0], float)
    return gram[k:, k:] - gram[k:, :k] @ slopes, slopes


@dataclass(frozen=True, eq=False)
class DistanceFit(Fitted):
    """``landmarks`` are the chosen ones, as points of the sample's locations."""

    beta: Floats
    landmarks: Floats
    slopes: Floats
    penalty: float

    def check(self) -> None:
        shape = len(self.slopes), self.sample.locations.points.shape[1]
        if self.landmarks.shape != shape or self.beta.shape != (len(self.sample.names),):
            raise ValueError("its landmarks and slopes do not fit together")

    @cached_property
    def residuals(self) -> Floats:
        sample = self.sample
        trend = sample.X @ self.beta + sample.offset
        return sample.y - trend - self._surface(sample.locations.points)

    def parameters(self) -> dict[str, float]:
        coefficients = dict(zip(self.sample.names, self.beta.tolist(), strict=True))
        return coefficients | {"landmarks": len(self.slopes), "penalty": self.penalty}

    def predict(self, targets: Targets) -> Prediction:
        encoded, places = targets.encode(self.sample), self.sample.locations
        mean = encoded.X @ self.beta + self._surface(targets.locations.to_crs(places.crs).points)
        return Prediction(mean + targets.offset(self.sample))

    def summarise(self) -> Summary:
        return self._without_inference(
            "The landmarks were selected on these rows, so there are no p-values, and r2 "
            "flatters the fit. Use compare to score it on held-out rows."
        )

    def _surface(self, points: Floats) -> Floats:
        def part(start: int, stop: int) -> Floats:
            return cdist(points[start:stop], self.landmarks) @ self.slopes

        return np.concatenate(in_chunks(part, len(points), _ROWS_AT_ONCE))
