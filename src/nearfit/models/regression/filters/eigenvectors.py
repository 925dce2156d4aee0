"""Moran eigenvectors, and their choice (Tiefelsdorf and Griffith 2007).

They are the eigenvectors of M S M, where S = (W + W') / 2 and M removes some columns. Each
eigenvalue, times n / S0, is its vector's Moran's I.
"""

import numpy as np
from scipy import linalg, sparse

from nearfit.errors import NoLocationsError
from nearfit.models.regression.regressors import linked_graph
from nearfit.numerics.arrays import Floats
from nearfit.numerics.least_squares import ColumnSpace, compress
from nearfit.resampling.sample import Sample
from nearfit.resampling.validation import areas
from nearfit.space.locations import Locations
from nearfit.space.neighbours import nearest

DENSE_ROWS = 2000
_LEAST_MORAN = 1e-4
_OVERLAP = 6
_FEWEST_BUMPS = 30


def symmetric_weights(sample: Sample) -> sparse.csr_array:
    """S, scaled so that e'Se / e'e is Moran's I."""
    W = linked_graph(sample).matrix
    return sparse.csr_array((W + W.T) * (sample.n / W.sum() / 2))


def moran_vectors(sample: Sample, S: sparse.csr_array, removed: Floats, most: int) -> Floats:
    """Up to ``most`` orthonormal patterns of positive autocorrelation, the strongest first.

    On a large graph the leading eigenvectors are slow to find, and on irregular ones each covers
    only a few rows. There the problem is solved within a space of broad, sparse bumps (the
    Rayleigh-Ritz method).
    """
    Q = ColumnSpace.of(removed).Q
    exact = sample.n <= DENSE_ROWS
    P = sparse.eye_array(sample.n, format="csr") if exact else _bumps(sample, most)
    SQ, PQ = S @ Q, P.T @ Q
    cross = (P.T @ SQ - PQ @ (Q.T @ SQ) / 2) @ PQ.T
    inner = (P.T @ S @ P).toarray() - cross - cross.T
    if exact:
        wanted = (max(sample.n - most, 0), sample.n - 1)
        moran, weights = linalg.eigh(inner, subset_by_index=wanted)
    else:
        sizes, axes = linalg.eigh((P.T @ P).toarray() - PQ @ PQ.T)
        real = sizes > 1e-9 * sizes[-1]
        axes = axes[:, real] / np.sqrt(sizes[real])
        moran, turned = linalg.eigh(axes.T @ inner @ axes)
        weights = axes @ turned
    weights = weights[:, moran > _LEAST_MORAN][:, ::-1][:, :most]
    return P @ weights - Q @ (PQ.T @ weights)


def _bumps(sample: Sample, count: int) -> sparse.csr_array:
    """Overlapping bumps, shape (n, about count), about the centres of patches of the map."""
    if sample.places is None:
        raise NoLocationsError(
            f"Eigenvectors of more than {DENSE_ROWS:,} rows need locations: give `coords=X,Y`."
        )
    xy = sample.locations.flat
    patch = np.unique(areas(sample, max(count, _FEWEST_BUMPS)), return_inverse=True)[1]
    centres = np.column_stack([np.bincount(patch, axis) / np.bincount(patch) for axis in xy.T])
    distance, found = nearest(Locations(centres), min(_OVERLAP + 1, len(centres)), Locations(xy))
    height = (1 - (distance / (1.001 * distance[:, -1:] + 1e-300)) ** 2) ** 2
    height /= height.sum(axis=1, keepdims=True)
    starts = np.arange(sample.n + 1) * found.shape[1]
    return sparse.csr_array((height.ravel(), found.ravel(), starts), (sample.n, len(centres)))


def choose_vectors(
    S: sparse.csr_array,
    X: Floats,
    residuals: Floats,
    candidates: Floats,
    tolerance: float,
    by_moran: bool,
) -> list[int]:
    """Add candidates one by one until the z of the residuals' Moran's I is below ``tolerance``.

    All rows are scaled to equal variance, and the moments of I are exact at every step. Each step
    takes the candidate that improves the fit most, and goes on while that gain is beyond chance.
    With ``by_moran`` it takes the one that lowers z most, as Tiefelsdorf and Griffith do; a biased
    coefficient can lower z too, so that suits only candidates which are orthogonal to X.
    """
    space = ColumnSpace.of(X)
    SQ = S @ space.Q
    inner, df = space.Q.T @ SQ, space.residual_df
    trace, square = -np.trace(inner), S.data @ S.data - 2 * np.sum(SQ**2) + np.sum(inner**2)
    # The residuals are column 0. Only inner products matter, so the rows can be compressed.
    V = space.residuals(np.column_stack([residuals, candidates]))
    V, SV = compress(V, space.residuals(S @ V))
    floor = 1e-6 * np.einsum("ij,ij->j", candidates, candidates)
    z = _z(V[:, 0] @ SV[:, 0] / (V[:, 0] @ V[:, 0]), trace, square, df)
    chosen: list[int] = []
    while len(chosen) < space.residual_df // 2:
        sizes = np.sum(V[:, 1:] ** 2, axis=0)
        if not (left := np.flatnonzero(sizes > floor)).size:
            break
        e, Se = V[:, 0], SV[:, 0]
        U, SU = (part[:, 1 + left] / np.sqrt(sizes[left]) for part in (V, SV))
        slope, moran = e @ U, np.sum(U * SU, axis=0)
        traces, squares = trace - moran, square - 2 * np.sum(SU**2, axis=0) + moran**2
        after = (e @ Se - 2 * slope * (Se @ U) + slope**2 * moran) / (e @ e - slope**2)
        scores = _z(after, traces, squares, df - 1)
        if by_moran:
            # Of those that would end the search, the first has the broadest pattern.
            best = int(np.argmin(np.maximum(np.abs(scores), tolerance)))
            wanted = z >= tolerance and abs(scores[best]) < z
        else:
            best = int(np.argmax(slope**2))
            t_squared = (df - 1) * slope[best] ** 2 / (e @ e - slope[best] ** 2)
            wanted = z >= tolerance or t_squared > 2 * np.log(len(sizes) + 1)
        if not wanted:
            break
        u, shares = U[:, best], U[:, best] @ V
        V, SV = V - np.outer(u, shares), SV - np.outer(SU[:, best], shares)
        SV -= np.outer(u, u @ SV)
        z, trace, square, df = scores[best], traces[best], squares[best], df - 1
        chosen.append(int(left[best]))
    return chosen


def _z(moran: Floats, trace: Floats, square: Floats, df: int) -> Floats:
    variance = 2 * (df * square - trace**2) / (df**2 * (df + 2))
    return (moran - trace / df) / np.sqrt(np.maximum(variance, 1e-12))
