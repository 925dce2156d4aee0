"""Weighted sums of products over all pairs of points that are close in space and time.

The points are sorted into a k-d tree. Each leaf gathers its partners from the leaves after it, so
that a pair is met once, and weighs them in a vectorised loop. Under the uniform kernel, a node
wholly within reach of the leaf is added at once.
"""

from dataclasses import dataclass

import numpy as np

from nearfit.numerics.arrays import Floats
from nearfit.numerics.threads import in_chunks

MOST_AXES = 3
_LEAVES_AT_ONCE = 128


@dataclass(frozen=True)
class PairKernel:
    """A pair's weight falls in a straight line to zero at ``cutoff``, unless it is ``uniform``.

    It falls likewise to zero at ``span`` in time. Distance is the arc on a sphere of this
    ``diameter``, which is infinite for a plane, and ``reach`` is the chord of the cutoff.
    """

    cutoff: float
    reach: float
    diameter: float
    span: float
    uniform: bool


def half_of_pair_sum(values: Floats, points: Floats, times: Floats, window: PairKernel) -> Floats:
    """A matrix H, (k, k), for which H + H' is the sum over all i and j of w_ij v_i v_j'."""
    from nearfit.numerics.windows.pair_sums_kernels import COLUMNS, grow_tree, sum_later

    n, k = values.shape
    events = np.zeros((n, MOST_AXES + 1))
    events[:, : points.shape[1]], events[:, -1] = points, times
    order, nodes, boxes = grow_tree(events, window.reach, window.span)
    leaves = np.flatnonzero(nodes[:, 2] == np.arange(1, len(nodes) + 1))
    values = values.take(order, axis=0)
    numbers = window.cutoff, window.reach, window.span, 1 / window.diameter

    def products_with(columns: Floats) -> Floats:
        width = columns.shape[1]
        padded, sums, running = (np.zeros((rows, COLUMNS)) for rows in (n, n, n + 1))
        padded[:, :width] = columns
        if window.uniform:
            np.cumsum(padded, axis=0, out=running[1:])

        def add(start: int, stop: int) -> Floats:
            some = leaves[start:stop]
            sum_later(some, nodes, boxes, events, padded, running, numbers, window.uniform, sums)
            rows = slice(nodes[some[0], 0], nodes[some[-1], 1])
            return values[rows].T @ sums[rows, :width]

        return np.sum(in_chunks(add, len(leaves), _LEAVES_AT_ONCE), axis=0)

    return np.hstack([products_with(values[:, c : c + COLUMNS]) for c in range(0, k, COLUMNS)])
