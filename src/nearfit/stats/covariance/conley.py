"""Conley's (1999) spatial HAC covariance, and Kelejian and Prucha's (2007) adaptive form."""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats
from nearfit.numerics.threads import in_chunks
from nearfit.space.locations import Locations
from nearfit.space.neighbours import nearest
from nearfit.space.recipes import check_choice

KERNELS: dict[str, Callable[[Floats], Floats]] = {
    "triangular": lambda u: np.maximum(1 - u, 0),
    "uniform": lambda u: (u <= 1).astype(float),
    "epanechnikov": lambda u: np.maximum(1 - u**2, 0),
    "bisquare": lambda u: np.maximum(1 - u**2, 0) ** 2,
}
MOST_PAIRS = 2e10
_ROWS_AT_ONCE = 128
_PARTNERS_AT_ONCE = 1024
_ROWS_COUNTED = 200
# An adaptive window reaches just past its last neighbour, as in PySAL.
_MARGIN = 1.0000001


def spatial_meat(
    scores: Floats,
    locations: Locations,
    cutoff: float | None = None,
    neighbours: int | None = None,
    kernel: str = "triangular",
) -> Floats:
    """The symmetric part of the sum over all i and j of K(d_ij / h_i) s_i s_j', shape (k, k).

    ``scores`` has shape (n, k). h_i is ``cutoff``, or else the distance from row i to its
    ``neighbours``-th nearest other row. In two dimensions the result need not be positive definite.
    """
    check_choice("The kernel", kernel, tuple(KERNELS))
    widths = _widths(locations, cutoff, neighbours)
    tree, points, reach = locations.tree, locations.points, locations.chord(widths)
    _refuse_too_many_pairs(locations, reach)

    def block(start: int, stop: int) -> Floats:
        rows = tree.indices[start:stop]  # neighbours in the tree's order lie close together
        here = points[rows]
        middle = (here.min(axis=0) + here.max(axis=0)) / 2
        radius = np.max(np.linalg.norm(here - middle, axis=1) + reach[rows]) * _MARGIN
        near = np.array(tree.query_ball_point(middle, radius + locations.resolution), dtype=np.intp)
        smoothed = np.zeros((len(rows), scores.shape[1]))
        for part in np.array_split(near, 1 + len(near) // _PARTNERS_AT_ONCE):
            distances = locations.arc(cdist(here, points[part]))
            smoothed += KERNELS[kernel](distances / widths[rows, None]) @ scores[part]
        return scores[rows].T @ smoothed

    meat = np.sum(in_chunks(block, len(points), _ROWS_AT_ONCE), axis=0)
    return (meat + meat.T) / 2


def check_cutoff(cutoff: float) -> None:
    if not 0 < cutoff < np.inf:
        raise DataError(f"The cutoff must be a distance above zero, not {cutoff:g}.")


def _widths(locations: Locations, cutoff: float | None, neighbours: int | None) -> Floats:
    if neighbours is not None and cutoff is None:
        farthest = nearest(locations, neighbours)[0][:, -1]
        # A row whose neighbours all share its place still has that place in its window.
        return np.maximum(farthest * _MARGIN, locations.resolution or 1.0)
    if cutoff is None or neighbours is not None:
        raise DataError("Spatial HAC errors need a cutoff or a number of neighbours, not both.")
    check_cutoff(cutoff)
    return np.full(len(locations), float(cutoff))


def _refuse_too_many_pairs(locations: Locations, reach: Floats) -> None:
    n, tree = len(locations), locations.tree
    if n**2 <= MOST_PAIRS:
        return
    rows = tree.indices[:: n // _ROWS_COUNTED]
    counts = tree.query_ball_point(locations.points[rows], reach[rows], return_length=True)
    if (pairs := n * counts.mean()) > MOST_PAIRS:
        raise DataError(
            f"About {pairs:.1g} pairs of rows lie within the cutoff, and the limit is "
            f"{MOST_PAIRS:.0g}. Give a shorter cutoff, or use errors=scpc, which needs none."
        )
