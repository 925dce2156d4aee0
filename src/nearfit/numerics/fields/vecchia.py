"""Conditioning on near neighbours alone: Vecchia's (1988) likelihood, and local kriging."""

import numpy as np
from scipy.spatial import cKDTree

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.fields.matern_table import SHIFT, Pieces
from nearfit.numerics.threads import each, in_chunks

_GROWTH = 1.25
_ROWS_AT_ONCE = 1024


def earlier_neighbours(points: Floats, order: Ints, count: int) -> Ints:
    """Each point's nearest among those before it in ``order``: (n, count), padded with -1.

    One tree serves each run of the order, and a few more candidates than ``count`` are looked at,
    so a point may get a few less. Any set of earlier points gives a valid likelihood.
    """
    n, width = len(points), int(_GROWTH * count) + 4
    ordered, found = points[order], np.full((n, count), -1)
    stops = [0, min(width, n)]
    while stops[-1] < n:
        stops.append(min(int(stops[-1] * _GROWTH) + 1, n))

    def search(run: int) -> None:
        start, stop = stops[run - 1 : run + 1]
        tree = cKDTree(ordered[:stop], balanced_tree=False, compact_nodes=False)
        rows = tree.indices[tree.indices >= start]
        near = tree.query(ordered[rows], min(width, stop))[1].reshape(len(rows), -1)
        kept = first_allowed(order[near], near < rows[:, None], count)
        found[order[rows], : kept.shape[1]] = kept

    list(each(search, range(len(stops) - 1, 0, -1)))
    return found


def first_allowed(candidates: Ints, allowed: np.ndarray, count: int) -> Ints:
    """The first ``count`` allowed candidates of each row, padded with -1."""
    places = np.argsort(~allowed, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(np.where(allowed, candidates, -1), places, axis=1)


def conditionals(
    points: Floats,
    noise: Floats,
    values: Floats,
    targets: Floats,
    neighbours: Ints,
    pieces: Pieces,
    table: Floats,
) -> tuple[Floats, Floats]:
    """Simple kriging of a unit-variance field, seen at ``points`` with ``noise`` variances.

    Returns each column of ``values`` (n, k) kriged to each target from its ``neighbours``, shape
    (targets, k), and the variance of the field there; NaN where the equations are singular.
    """
    from nearfit.numerics.fields.vecchia_kernels import krige

    means, variances = np.zeros((len(targets), values.shape[1])), np.empty(len(targets))
    points, values, targets = map(np.ascontiguousarray, (points, values, targets))
    neighbours = np.ascontiguousarray(neighbours, np.int64)

    def work(start: int, stop: int) -> None:
        rows = slice(start, stop)
        given = points, noise, values, targets[rows], neighbours[rows], table, pieces.first, SHIFT
        krige(*given, means[rows], variances[rows])

    in_chunks(work, len(targets), _ROWS_AT_ONCE)
    return means, variances
