"""Kriging from small sets of neighbours, many targets abreast so that the loops vectorise."""

import numpy as np

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.compiled import fast_kernel

_LANES = 32


@fast_kernel
def _correlate(at: Floats, live: Floats, table: Floats, first: int, shift: int, A: Floats) -> None:
    """Fill the part of A (m, m, lanes) below its diagonal from the points ``at`` (m, d, lanes)."""
    size, axes, lanes = at.shape
    squared = np.empty(lanes)
    bits, last = squared.view(np.int64), len(table) - 1
    mask, unit = (1 << shift) - 1, 1.0 / (1 << shift)
    for i in range(size):
        for j in range(i):
            for lane in range(lanes):
                squared[lane] = 0.0
            for axis in range(axes):
                for lane in range(lanes):
                    gap = at[i, axis, lane] - at[j, axis, lane]
                    squared[lane] += gap * gap
            for lane in range(lanes):
                p = np.uint64(min(max((bits[lane] >> shift) - first, 0), last))
                t = (bits[lane] & mask) * unit
                value = table[p, 0] + t * (table[p, 1] + t * (table[p, 2] + t * table[p, 3]))
                A[i, j, lane] = value * live[i, lane] * live[j, lane]


@fast_kernel
def _eliminate(A: Floats, weights: Floats, variance: Floats) -> None:
    """Regress the last variable on the others, by Cholesky. Pivots are kept as reciprocals."""
    size, _, lanes = A.shape
    total, last = np.empty(lanes), size - 1
    for i in range(size):
        for j in range(i + 1):
            for lane in range(lanes):
                total[lane] = A[i, j, lane]
            for k in range(j):
                for lane in range(lanes):
                    total[lane] -= A[i, k, lane] * A[j, k, lane]
            if j < i:
                for lane in range(lanes):
                    A[i, j, lane] = total[lane] * A[j, j, lane]
            else:
                for lane in range(lanes):
                    A[i, i, lane] = 1.0 / np.sqrt(total[lane])
    for lane in range(lanes):
        variance[lane] = total[lane]
    for j in range(last - 1, -1, -1):
        for lane in range(lanes):
            total[lane] = A[last, j, lane]
        for k in range(j + 1, last):
            for lane in range(lanes):
                total[lane] -= A[k, j, lane] * weights[k, lane]
        for lane in range(lanes):
            weights[j, lane] = total[lane] * A[j, j, lane]


@fast_kernel
def krige(
    points: Floats,
    noise: Floats,
    values: Floats,
    targets: Floats,
    neighbours: Ints,
    table: Floats,
    first: int,
    shift: int,
    means: Floats,
    variances: Floats,
) -> None:
    """Add each target's kriged ``values`` to ``means``, and set the field's variance there."""
    n, m = neighbours.shape
    axes = points.shape[1]
    at, live = np.empty((m + 1, axes, _LANES)), np.empty((m + 1, _LANES))
    A, weights, variance = np.empty((m + 1, m + 1, _LANES)), np.empty((m, _LANES)), np.empty(_LANES)
    for start in range(0, n, _LANES):
        for lane in range(_LANES):
            row = min(start + lane, n - 1)
            for j in range(m):
                site = max(neighbours[row, j], 0)
                live[j, lane] = 1.0 if neighbours[row, j] >= 0 else 0.0
                A[j, j, lane] = 1.0 + noise[site]
                for axis in range(axes):
                    at[j, axis, lane] = points[site, axis]
            live[m, lane] = A[m, m, lane] = 1.0
            for axis in range(axes):
                at[m, axis, lane] = targets[row, axis]
        _correlate(at, live, table, first, shift, A)
        _eliminate(A, weights, variance)
        for lane in range(min(_LANES, n - start)):
            row = start + lane
            variances[row] = variance[lane]
            for j in range(m):
                site, weight = max(neighbours[row, j], 0), weights[j, lane]
                for column in range(values.shape[1]):
                    means[row, column] += weight * values[site, column]
