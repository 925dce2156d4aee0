"""The compiled loops of :mod:`nearfit.numerics.windows.pair_sums`."""

import math

import numpy as np

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.compiled import fast_kernel, kernel

COLUMNS = 6  # as many running sums as stay in registers beside the distances
_LEAF = 48
_LANES = 32  # a whole number of steps of the vectorised loop, on any processor
_PARTNERS = 17 * _LANES  # fills the first cache; a power of two would make its rows collide
# asin(x) / x as a series in x^2, which is exact to rounding while x^2 is below _SERIES_LIMIT.
_A1, _A2, _A3, _A4, _A5, _A6, _A7 = (math.comb(2 * i, i) / 4**i / (2 * i + 1) for i in range(1, 8))
_SERIES_LIMIT = 0.025


@kernel
def grow_tree(events: Floats, reach: float, span: float) -> tuple[Ints, Ints, Floats]:
    """Sort ``events`` (x, y, z, time) in place into a k-d tree, whose nodes are in preorder.

    Returns the order; each node's start, stop and the first node after its descendants; and each
    node's box, as four lows and four highs.
    """
    n = len(events)
    order, waiting = np.arange(n), [(0, n)]
    nodes, boxes, count = np.empty((2 * n, 3), np.int64), np.empty((2 * n, 8)), 0
    while waiting:
        start, stop = waiting.pop()
        _bound(events[start:stop], boxes[count])
        axis, widest = 0, 0.0
        for a in range(4):
            width = (boxes[count, 4 + a] - boxes[count, a]) / (span if a == 3 else reach)
            if width > widest:
                axis, widest = a, width
        is_leaf = stop - start <= _LEAF or widest == 0
        if not is_leaf:
            low, high = boxes[count, axis], boxes[count, 4 + axis]
            middle = low / 2 + high / 2
            middle = middle if low <= middle < high else low
            cut = start + _partition(events[start:stop], order[start:stop], axis, middle)
            waiting.append((cut, stop))
            waiting.append((start, cut))
        nodes[count, 0], nodes[count, 1], nodes[count, 2] = start, stop, count + 1 if is_leaf else 0
        count += 1
    for node in range(count - 1, -1, -1):
        if nodes[node, 2] == 0:
            nodes[node, 2] = nodes[nodes[node + 1, 2], 2]
    return order, nodes[:count], boxes[:count]


@kernel
def _bound(events: Floats, box: Floats) -> None:
    x0 = y0 = z0 = t0 = np.inf
    x1 = y1 = z1 = t1 = -np.inf
    for i in range(len(events)):
        x, y, z, t = events[i, 0], events[i, 1], events[i, 2], events[i, 3]
        x0, y0, z0, t0 = min(x0, x), min(y0, y), min(z0, z), min(t0, t)
        x1, y1, z1, t1 = max(x1, x), max(y1, y), max(z1, z), max(t1, t)
    box[0], box[1], box[2], box[3], box[4], box[5], box[6], box[7] = x0, y0, z0, t0, x1, y1, z1, t1


@kernel
def _partition(events: Floats, order: Ints, axis: int, middle: float) -> int:
    """Swaps at every step, which costs less than a branch that cannot be foreseen."""
    cut = 0
    for i in range(len(events)):
        below = events[i, axis] <= middle
        for a in range(4):
            events[i, a], events[cut, a] = events[cut, a], events[i, a]
        order[i], order[cut] = order[cut], order[i]
        cut += 1 if below else 0
    return cut


@fast_kernel
def sum_later(
    leaves: Ints,
    nodes: Ints,
    boxes: Floats,
    events: Floats,
    values: Floats,
    running: Floats,
    window: tuple[float, float, float, float],
    uniform: bool,
    sums: Floats,
) -> None:
    """Add to the rows of ``leaves`` the weighted values of later leaves, and half their own leaf's.

    ``window`` is the cutoff, its chord, the span in time and 1 / the sphere's diameter. ``running``
    holds the sums of the values before each row, and only the uniform kernel reads it.
    """
    reach2, span = window[1] * window[1], window[2]
    partners, shared = np.zeros((4 + COLUMNS, _PARTNERS)), np.empty(COLUMNS)
    for leaf in leaves:
        first, last = nodes[leaf, 0], nodes[leaf, 1]
        x0, y0, z0, t0, x1, y1, z1, t1 = boxes[leaf]
        # A partner within reach of the whole leaf then has the same weight for all its rows.
        level = uniform and t0 == t1
        shared[:] = 0
        node = count = 0
        while node < len(nodes):
            start, stop, after = nodes[node, 0], nodes[node, 1], nodes[node, 2]
            near = far = 0.0
            for a in range(3):
                below = boxes[leaf, a] - boxes[node, 4 + a]
                above = boxes[node, a] - boxes[leaf, 4 + a]
                near += max(below, above, 0.0) ** 2
                far += min(below, above) ** 2
            early, late = boxes[node, 3], boxes[node, 7]
            if stop <= first or near > reach2 or max(t0 - late, early - t1) >= span:
                node = after
                continue
            if level and far <= reach2 and early == late and start >= last:
                for c in range(COLUMNS):
                    shared[c] += (1 - abs(early - t0) / span) * (
                        running[stop, c] - running[start, c]
                    )
                node = after
                continue
            share = 0.5 if node == leaf else 1.0
            node += 1
            if after != node:
                continue
            for j in range(start, stop):
                x, y, z, t = events[j, 0], events[j, 1], events[j, 2], events[j, 3]
                if (
                    level
                    and _farthest(x, x0, x1) + _farthest(y, y0, y1) + _farthest(z, z0, z1) <= reach2
                ):
                    for c in range(COLUMNS):
                        shared[c] += share * max(1 - abs(t - t0) / span, 0.0) * values[j, c]
                    continue
                for a in range(4):
                    partners[a, count] = events[j, a]
                for c in range(COLUMNS):
                    partners[4 + c, count] = share * values[j, c]
                near = _nearest(x, x0, x1) + _nearest(y, y0, y1) + _nearest(z, z0, z1)
                count += 1 if near <= reach2 else 0
                if count == _PARTNERS:
                    _add(events[first:last], partners, count, window, uniform, sums[first:last])
                    count = 0
        padded = -(-count // _LANES) * _LANES
        partners[4:, count:padded] = 0
        _add(events[first:last], partners, padded, window, uniform, sums[first:last])
        for i in range(first, last):
            for c in range(COLUMNS):
                sums[i, c] += shared[c]


@fast_kernel
def _nearest(x: float, low: float, high: float) -> float:
    return max(low - x, x - high, 0.0) ** 2


@fast_kernel
def _farthest(x: float, low: float, high: float) -> float:
    return max(x - low, high - x) ** 2


@fast_kernel
def _add(
    events: Floats,
    partners: Floats,
    count: int,
    window: tuple[float, float, float, float],
    uniform: bool,
    sums: Floats,
) -> None:
    cutoff, reach, span, curvature = window
    reach2, per_length, per_period = reach * reach, 1 / cutoff, 1 / span
    by_series = (reach * curvature) ** 2 <= _SERIES_LIMIT
    weights = np.empty(count)
    for i in range(len(events)):
        x, y, z, t = events[i, 0], events[i, 1], events[i, 2], events[i, 3]
        if uniform:
            for j in range(count):
                weights[j] = 1.0 if _squared(partners, j, x, y, z) <= reach2 else 0.0
        elif by_series:
            for j in range(count):
                chord2 = _squared(partners, j, x, y, z)
                q = chord2 * (curvature * curvature)
                tail = _A4 + q * (_A5 + q * (_A6 + q * _A7))
                stretch = 1 + q * (_A1 + q * (_A2 + q * (_A3 + q * tail)))
                weights[j] = max(1 - math.sqrt(chord2) * stretch * per_length, 0.0)
        else:
            for j in range(count):
                sine = min(math.sqrt(_squared(partners, j, x, y, z)) * curvature, 1.0)
                weights[j] = max(1 - math.asin(sine) / curvature * per_length, 0.0)
        s0 = s1 = s2 = s3 = s4 = s5 = 0.0
        for j in range(count):
            weight = weights[j] * max(1 - abs(partners[3, j] - t) * per_period, 0.0)
            s0 += weight * partners[4, j]
            s1 += weight * partners[5, j]
            s2 += weight * partners[6, j]
            s3 += weight * partners[7, j]
            s4 += weight * partners[8, j]
            s5 += weight * partners[9, j]
        for c, total in enumerate((s0, s1, s2, s3, s4, s5)):
            sums[i, c] += total


@fast_kernel
def _squared(partners: Floats, j: int, x: float, y: float, z: float) -> float:
    return (partners[0, j] - x) ** 2 + (partners[1, j] - y) ** 2 + (partners[2, j] - z) ** 2
