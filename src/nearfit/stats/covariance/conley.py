"""Conley's (1999) spatial HAC covariance, and Kelejian and Prucha's (2007) adaptive form."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.blas import one_blas_thread
from nearfit.numerics.threads import in_chunks
from nearfit.numerics.windows.pair_sums import MOST_AXES, PairKernel, half_of_pair_sum
from nearfit.space.knn import TIE
from nearfit.space.locations import EARTH_RADIUS, Locations
from nearfit.space.neighbours import nearest
from nearfit.space.recipes import check_choice

KERNELS: dict[str, Callable[[Floats], Floats]] = {
    "triangular": lambda u: np.maximum(1 - u, 0),
    "uniform": lambda u: (u <= 1).astype(float),
}
MOST_PAIRS = 2e11
# Within both of these, NumPy is done in less time than it takes to load the compiler.
_FEW_ROWS, _FEW_PAIRS = 50_000, 5_000**2
_ROWS_AT_ONCE = 128
_PARTNERS_AT_ONCE = 1024
_ROWS_COUNTED = 1_000
# An adaptive window reaches just past its last neighbour, as in PySAL.
_MARGIN = 1.0000001


@one_blas_thread()
def spatial_meat(
    scores: Floats,
    locations: Locations,
    cutoff: float | None = None,
    neighbours: int | None = None,
    kernel: str = "triangular",
    periods: Ints | None = None,
    time_lags: int | None = None,
) -> Floats:
    """The symmetric part of the sum over all i and j of K(d_ij / h_i) s_i s_j', shape (k, k).

    ``scores`` has shape (n, k). h_i is ``cutoff``, or else the distance from row i to its
    ``neighbours``-th nearest other row. With ``time_lags``, a pair is also weighted by
    max(0, 1 - |t_i - t_j| / (time_lags + 1)), where t is ``periods``; without, time has no part.
    In two dimensions the result need not be positive definite.
    """
    check_choice("The kernel", kernel, tuple(KERNELS))
    if blank := locations.blank.sum():
        raise DataError(f"{blank:,} rows have a blank location. Drop them first.")
    widths = window_widths(locations, cutoff, neighbours)
    if kernel == "uniform":  # A pair at the cutoff counts, however its distance is rounded.
        widths = widths * (1 + TIE) + locations.resolution
    times, span = _times(len(locations), periods, time_lags)
    if (merged := _merged(scores, [*locations.xy.T, times])) is not None:
        scores, rows = merged
        locations, widths, times = locations.take(rows), widths[rows], times[rows]
    n, axes = locations.points.shape
    if n**2 > MOST_PAIRS and (pairs := _pairs(locations, widths, times, span)) > MOST_PAIRS:
        raise DataError(
            f"About {pairs:.1g} pairs of places lie within the cutoff, and the limit is "
            f"{MOST_PAIRS:.0g}. Give a shorter cutoff, or use `errors=scpc`, which needs none."
        )
    # The blocks meet every pair that is close in space, however far apart in time.
    small = n**2 <= _FEW_PAIRS or (
        n <= _FEW_ROWS and _pairs(locations, widths, times, np.inf) <= _FEW_PAIRS
    )
    if small or cutoff is None or axes > MOST_AXES:
        half = _by_blocks(scores, locations, widths, kernel, times, span) / 2
    else:
        width = float(widths[0])
        reach = float(locations.chord(width) + locations.resolution)
        diameter = 2 * EARTH_RADIUS if locations.metric == "great-circle" else np.inf
        window = PairKernel(width, reach, diameter, span, kernel == "uniform")
        half = half_of_pair_sum(np.asarray(scores, dtype=float), locations.points, times, window)
    return half + half.T


def check_cutoff(cutoff: float) -> None:
    if not 0 < cutoff < np.inf:
        raise DataError(f"The cutoff must be a distance above zero, not {cutoff:g}.")


def window_widths(locations: Locations, cutoff: float | None, neighbours: int | None) -> Floats:
    if neighbours is not None and cutoff is None:
        farthest = nearest(locations, neighbours)[0][:, -1]
        # A row whose neighbours all share its place still has that place in its window.
        return np.maximum(farthest * _MARGIN, locations.resolution or 1.0)
    if cutoff is None or neighbours is not None:
        raise DataError("Spatial HAC errors need a cutoff or a number of neighbours, not both.")
    check_cutoff(cutoff)
    return np.full(len(locations), float(cutoff))


def _times(n: int, periods: Ints | None, time_lags: int | None) -> tuple[Floats, float]:
    """Each row's time, and the gap in time at which a pair's weight reaches zero."""
    if time_lags is None:
        return np.zeros(n), 1.0
    if time_lags < 0:
        raise DataError(f"`time_lags` must be zero or more, not {time_lags}.")
    if periods is None:
        raise DataError("`time_lags` needs each row's period. Name their column with `time=`.")
    return np.asarray(periods, dtype=float), time_lags + 1.0


def _merged(scores: Floats, keys: list[Floats]) -> tuple[Floats, Ints] | None:
    """The summed scores of rows that agree in every key, and a row of each sum; None if none do."""
    n = len(scores)
    if np.diff(np.sort(keys[0])).all():
        return None
    codes = np.zeros(n, dtype=np.int64)
    for key in filter(np.ptp, keys):
        codes = pd.factorize(codes * n + pd.factorize(key)[0])[0]
    rows = np.empty(codes.max() + 1, dtype=np.intp)
    if len(rows) == n:
        return None
    rows[codes] = np.arange(n)
    return np.column_stack([np.bincount(codes, column) for column in scores.T]), rows


def _by_blocks(
    scores: Floats, locations: Locations, widths: Floats, kernel: str, times: Floats, span: float
) -> Floats:
    """The sum over all ordered pairs, by dense blocks of close rows and their partners."""
    tree, points, reach = locations.tree, locations.points, locations.chord(widths)
    timed = np.ptp(times) > 0

    def block(start: int, stop: int) -> Floats:
        rows = tree.indices[start:stop]  # neighbours in the tree's order lie close together
        here = points[rows]
        middle = (here.min(axis=0) + here.max(axis=0)) / 2
        radius = np.max(np.linalg.norm(here - middle, axis=1) + reach[rows]) * _MARGIN
        near = np.array(tree.query_ball_point(middle, radius + locations.resolution), dtype=np.intp)
        smoothed = np.zeros((len(rows), scores.shape[1]))
        for part in np.array_split(near, 1 + len(near) // _PARTNERS_AT_ONCE):
            weights = KERNELS[kernel](locations.arc(cdist(here, points[part])) / widths[rows, None])
            if timed:
                weights *= KERNELS["triangular"](np.abs(times[rows, None] - times[part]) / span)
            smoothed += weights @ scores[part]
        return scores[rows].T @ smoothed

    return np.sum(in_chunks(block, len(points), _ROWS_AT_ONCE), axis=0)


def _pairs(locations: Locations, widths: Floats, times: Floats, span: float) -> float:
    """About how many ordered pairs of rows lie within each other's window."""
    n, points = len(locations), locations.points
    drawn = np.random.default_rng(0).choice(n, 2 * min(_ROWS_COUNTED, n // 2), replace=False)
    rows, others = drawn.reshape(2, -1)
    close = cdist(points[rows], points[others]) <= locations.chord(widths[rows, None])
    close &= np.abs(times[rows, None] - times[others]) < span
    return n**2 * float(close.mean())
