"""What the residuals' cell means say about their covariance, as weights on a grid of fields.

A candidate is s K + (1 - s) I times a variance: a field K of some shape and range, and a nugget.
Each is weighted by its prior and its restricted likelihood.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from nearfit.numerics.arrays import Floats
from nearfit.numerics.memo import Memo, digest

_SHAPES: dict[str, Callable[[Floats], Floats]] = {
    "rough": lambda d: np.exp(-d),
    "smooth": lambda d: (1 + 2.24 * d + 5 / 3 * d**2) * np.exp(-2.24 * d),
    "with a common shock": lambda d: 0.7 + 0.3 * np.exp(-d),
}
# Ranges as shares of the map's side.
FIELDS = (
    *(("rough", r) for r in (0.02, 0.05, 0.1, 0.2, 0.4, 0.8)),
    *(("smooth", r) for r in (0.07, 0.14, 0.28, 0.56)),
    ("with a common shock", 0.15),
    ("with a common shock", 1e3),
)
_SHOCKS = np.array([False, *(shape == "with a common shock" for shape, _ in FIELDS)])
SHARES = np.array([0.1, 0.25, 0.4, 0.55, 0.7, 0.82, 0.91, 0.97, 0.995, 0.9998])
_MOST_LOST, _BINS_A_DOUBLING = 24, 4


@dataclass(frozen=True, eq=False)
class Fields:
    """The candidates among some free directions of the cells. The first has no field.

    ``axes`` (fields, directions, cells) are their eigenvectors, and ``spectra`` (fields, shares,
    directions) their eigenvalues.
    """

    axes: Floats
    spectra: Floats

    @classmethod
    def of(cls, distances: Floats, loadings: Floats, free: Floats, left: Floats) -> "Fields":
        """``distances`` are in sides of the map. A field moves each cell by its ``loadings``.
        Absorbed effects have ``left`` such a share of each of the ``free`` directions."""

        def compute() -> Fields:
            loaded = free * np.outer(loadings / np.sqrt(np.mean(loadings**2)), np.sqrt(left))
            kernels = np.array([_SHAPES[shape](distances / reach) for shape, reach in FIELDS])
            sizes, vectors = np.linalg.eigh(loaded.T @ kernels @ loaded)
            sizes = np.maximum(np.vstack([np.ones(sizes.shape[1]), sizes]), 0)[:, None]
            axes = (free / np.sqrt(left)).T
            axes = np.concatenate([axes[None], vectors.mT @ axes])
            return cls(axes, 1 + SHARES[:, None] * (sizes - 1))

        # The models of one table mostly share them.
        return _known.get(digest(distances, loadings, free, left), compute)

    def without_shocks(self) -> "Fields":
        """For values that have lost their mean, and so say nothing of a shock common to all."""
        return Fields(self.axes[~_SHOCKS], self.spectra[~_SHOCKS])


_known: Memo[Fields] = Memo(4)


@dataclass(frozen=True, eq=False)
class Weighted:
    """``bands`` are runs of frequencies in time. They share a field, and each has its own share of
    it and variance.

    ``weights`` (fields, shares) are those of the first band, in which the others stand at their
    means given the field. ``variances`` holds for each band (fields, shares or 1, directions).
    """

    fields: Fields
    bands: Sequence[slice]
    weights: Floats
    variances: list[Floats]
    df: int

    @classmethod
    def of(
        cls, fields: Fields, bands: Sequence[slice], residuals: Floats, fitted: Floats, none: float
    ) -> "Weighted":
        """``residuals`` (cells, frequencies) have lost the span of ``fitted`` (the same, k).

        ``none`` is the prior chance that there is no field.
        """
        count = len(fields.axes) - 1
        evidence = np.log([none, *[(1 - none) / count] * count])
        chances, variances, total = [], [], 0
        for band in bands:
            logs, scale, df = _restricted(fields, residuals[:, band], fitted[:, band])
            evidence = evidence + special.logsumexp(logs, axis=1)
            chances.append(special.softmax(logs, axis=1))
            variances.append(scale[..., None] * fields.spectra)
            total += df
        later = zip(chances[1:], variances[1:], strict=True)
        variances[1:] = [chance[:, None] @ variance for chance, variance in later]
        return cls(fields, bands, special.softmax(evidence)[:, None] * chances[0], variances, total)

    @property
    def patternless(self) -> float:
        """The chance that the residuals have no field, or a faint one, or only a common shock."""
        return float(self.weights[[0, -1]].sum() + self.weights[1:-1, 0].sum())

    def _turned(self, columns: Floats, shocked: Floats | None) -> Floats:
        """On each field's axes: shape (fields, directions, frequencies, r)."""
        axes = self.fields.axes
        turned = axes @ columns.reshape(len(columns), -1)
        if shocked is not None:
            turned[_SHOCKS] = axes[_SHOCKS] @ shocked.reshape(len(columns), -1)
        return turned.reshape(*turned.shape[:2], *columns.shape[1:])

    def spreads(self, columns: Floats, shocked: Floats | None = None) -> Floats:
        """Under each candidate, the summed variance of ``columns``' (cells, frequencies, r) times
        the errors. Those with a common shock take ``shocked`` in their place."""
        squares = np.sum(self._turned(columns, shocked) ** 2, axis=-1)
        parts = zip(self.bands, self.variances, strict=True)
        found = [each @ squares[..., band].sum(-1, keepdims=True) for band, each in parts]
        return np.sum(np.broadcast_arrays(*found), axis=0)[..., 0]

    def mean(self, columns: Floats, shocked: Floats) -> Floats:
        """The covariance of those products, shape (r, r), averaged over the candidates."""
        total = np.zeros((columns.shape[-1],) * 2)
        for band, variances in zip(self.bands, self.variances, strict=True):
            spectra = np.sum(self.weights[..., None] * variances, axis=1)
            for among, own in ((~_SHOCKS, columns[:, band]), (_SHOCKS, shocked[:, band])):
                axes = self.fields.axes[among]
                covariance = np.sum((axes.mT * spectra[among, None]) @ axes, axis=0)
                total += np.tensordot(own, np.tensordot(covariance, own, 1), ([0, 1], [0, 1]))
        return total


def _restricted(fields: Fields, residuals: Floats, fitted: Floats) -> tuple[Floats, Floats, int]:
    """Each candidate's log-likelihood and variance, shape (fields, shares), and their df."""
    count, frequencies = fields.axes.shape[1], residuals.shape[1]
    # Only the directions that the fit has taken a real part of are given up.
    free = np.tensordot(fields.axes[0], fitted, 1).reshape(count * frequencies, -1)
    _, sizes, right = np.linalg.svd(free, full_matrices=False)
    k = min(int(np.sum(sizes**2 > 0.05)), len(free) // 2, _MOST_LOST)
    lost = fitted @ (right[:k].T / sizes[:k])
    table = np.concatenate([lost, residuals[..., None]], axis=-1)
    turned = (fields.axes @ table.reshape(len(table), -1)).reshape(-1, count, frequencies, k + 1)
    grams = (turned.mT @ turned).reshape(len(turned), count, -1)
    grams = (1 / fields.spectra @ grams).reshape(*fields.spectra.shape[:2], k + 1, k + 1)
    grams[..., k, k] = grams[..., k, k] * (1 + 1e-9) + 1e-200
    pivots, df = np.linalg.cholesky(grams).diagonal(axis1=-2, axis2=-1) ** 2, len(free) - k
    determinants = frequencies * np.log(fields.spectra).sum(-1) + np.log(pivots[..., :k]).sum(-1)
    return -(determinants + df * np.log(pivots[..., k])) / 2, pivots[..., k] / df, df


@dataclass(frozen=True, eq=False)
class Mixture:
    """An estimate's error is t on ``df``, times the root of one of ``variances``."""

    weights: Floats
    variances: Floats
    df: float

    def tail(self, wald: float, restrictions: int) -> float:
        # The score of lambda has no linear part, and so no variance in a drift.
        statistics = wald / restrictions / np.maximum(self.variances, 1e-100)
        return float(self.weights @ special.fdtrc(restrictions, self.df, statistics))


def binned(weights: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The same distribution on a few values, so that sums of several stay cheap."""
    floor = 1e-4 * (weights @ values) + np.finfo(float).tiny
    # A value is shared between two bins, so that the result has no jumps for rounding to find.
    places = _BINS_A_DOUBLING * np.log2(np.maximum(values, floor) / floor)
    below, above = places.astype(np.intp), places % 1
    bins, shares = np.r_[below, below + 1], np.r_[weights * (1 - above), weights * above]
    merged: Floats = np.bincount(bins, shares).astype(float)
    kept = merged > 1e-14
    return merged[kept], np.bincount(bins, shares * np.tile(values, 2))[kept] / merged[kept]
