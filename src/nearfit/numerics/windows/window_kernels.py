"""Kernel-weighted sums over a tree of balls.

A node is a row of ``spans`` (start, stop, first child or 0) and of ``balls`` (x, y, z, radius).
"""

import math

import numpy as np

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.compiled import fast_kernel, kernel

_LEAF = 8
_DEEPEST = 8192  # Halving three axes through the whole range of a double takes fewer steps.
_BOUND_GRAIN = 0.15
_INFINITE_BITS, _ALL_BITS = 0x7FF << 52, 2**63 - 1
_LANES = 8


@kernel
def grow(points: Floats, order: Ints, spans: Ints, balls: Floats) -> int:
    """Halve boxes along their longest side, sorting ``points`` and ``order``; count the nodes."""
    spans[0, 0], spans[0, 1] = 0, len(points)
    node, count = 0, 1
    while node < count:
        start, stop = spans[node, 0], spans[node, 1]
        longest, cut, along = 0.0, 0.0, 0
        for axis in range(3):
            low, high, total = math.inf, -math.inf, 0.0
            for i in range(start, stop):
                value = points[i, axis]
                low, high, total = min(low, value), max(high, value), total + value
            balls[node, axis] = total / (stop - start) if high > low else low
            if high - low > longest:
                middle = (low + high) / 2
                longest, cut, along = high - low, middle if middle < high else low, axis
        farthest = 0.0
        for i in range(start, stop):
            farthest = max(farthest, _apart(points, i, balls, node))
        balls[node, 3], spans[node, 2] = math.sqrt(farthest), 0
        if stop - start > _LEAF and longest > 0:
            split = start
            for i in range(start, stop):
                if points[i, along] <= cut:
                    for axis in range(3):
                        points[i, axis], points[split, axis] = points[split, axis], points[i, axis]
                    order[i], order[split] = order[split], order[i]
                    split += 1
            spans[node, 2] = count
            spans[count, 0], spans[count, 1] = start, split
            spans[count + 1, 0], spans[count + 1, 1] = split, stop
            count += 2
        node += 1
    return count


@kernel
def _apart(a: Floats, i: int, b: Floats, j: int) -> float:
    x, y, z = a[i, 0] - b[j, 0], a[i, 1] - b[j, 1], a[i, 2] - b[j, 2]
    return x * x + y * y + z * z


@kernel
def add_up(spans: Ints, values: Floats, totals: Floats) -> None:
    """Add each node's ``values`` to its row of ``totals``."""
    for node in range(len(spans) - 1, -1, -1):
        child = spans[node, 2]
        if child:
            for c in range(values.shape[1]):
                totals[node, c] = totals[child, c] + totals[child + 1, c]
        else:
            for i in range(spans[node, 0], spans[node, 1]):
                for c in range(values.shape[1]):
                    totals[node, c] += values[i, c]


@kernel
def _gather(
    points: Floats, spans: Ints, balls: Floats, block: Floats, reach: float, scale: float,
    grain: float, stack: Ints, found: Ints,
) -> int:  # fmt: skip
    """List the rows (i) and whole cells (~node) within ``reach`` of the ball ``block[0]``."""
    stack[0], depth, count = 0, 1, 0
    limit = (reach + block[0, 3]) ** 2
    while depth:
        depth -= 1
        node = stack[depth]
        size = balls[node, 3]
        gap = math.sqrt(_apart(balls, node, block, 0)) - size - block[0, 3]
        if gap > reach:
            continue
        if size == 0 or (gap > 0 and size < grain * max(scale, gap)):
            found[count] = ~node
            count += 1
        elif spans[node, 2]:
            stack[depth], stack[depth + 1] = spans[node, 2] + 1, spans[node, 2]
            depth += 2
        else:
            for i in range(spans[node, 0], spans[node, 1]):
                found[count] = i
                count += _apart(points, i, block, 0) <= limit
    return count


@kernel
def _kth(values: Floats, counts: Ints, k: float, guess: float) -> float:
    """The least of the non-negative ``values`` with a count of ``k`` at or below it.

    Counts grow about linearly in squared distance, so a few secant steps find it. Non-negative
    doubles sort as their bits do, and minima of integers vectorise.
    """
    bits = values.view(np.int64)
    low, high, below, within = 0.0, math.inf, 0, 0
    while True:
        limit = np.float64(guess).view(np.int64)
        count, under, over = 0, 0, _INFINITE_BITS
        for j in range(len(bits)):
            value, inside = bits[j], -np.int64(bits[j] <= limit)
            count += counts[j] & inside
            under = max(under, value & inside)
            over = min(over, value | (inside & _ALL_BITS))
        if count >= k:
            high, within = np.int64(under).view(np.float64), count
            if count == k or high <= low:
                return high
        else:
            low, below = np.int64(over).view(np.float64), count
            if count + 1 >= k or high <= low:
                return low
        if within == 0:
            guess = low * k / (count + 1)
        elif below == 0:
            guess = high * min(k / count, 0.999)
        else:
            guess = low + (high - low) * min(max((k - below - 0.5) / (within - below), 0.1), 0.9)
        guess = guess if low <= guess < high else low


@kernel
def _radius_bound(
    points: Floats, spans: Ints, balls: Floats, block: Floats, k: float, stack: Ints, found: Ints
) -> float:
    """A distance from the middle of ``block`` within which at least ``k`` rows lie."""
    node = np.int64(0)
    while spans[node, 2]:
        child = spans[node, 2]
        child += _apart(balls, child + 1, block, 0) < _apart(balls, child, block, 0)
        if spans[child, 1] - spans[child, 0] < k:
            break
        node = child
    loose = (math.sqrt(_apart(balls, node, block, 0)) + balls[node, 3]) * (1 + 1e-9)
    size, block[0, 3] = block[0, 3], 0.0
    m = _gather(points, spans, balls, block, loose, 0.0, _BOUND_GRAIN, stack, found)
    block[0, 3] = size
    far, counts = np.empty(m), np.empty(m, np.int64)
    for j in range(m):
        i = found[j]
        if i >= 0:
            far[j], counts[j] = _apart(points, i, block, 0), 1
        else:
            far[j] = (math.sqrt(_apart(balls, ~i, block, 0)) + balls[~i, 3]) ** 2
            counts[j] = spans[~i, 1] - spans[~i, 0]
    return math.sqrt(_kth(far, counts, k, loose * loose / 4))


@fast_kernel
def _arc_squared(chord2: float, curvature: float) -> float:
    s = chord2 * curvature
    if s < 1e-3:
        return chord2 * (1 + s * (1 / 3 + s * (8 / 45 + s * 4 / 35)))
    return math.asin(min(math.sqrt(s), 1.0)) ** 2 / curvature


@fast_kernel
def _weigh(row: Floats, radius2: float, shape: int, cutoff: float, curvature: float) -> None:
    """Turn squared chords into weights; ``shape`` is 0 bisquare, 1 Gaussian, 2 exponential."""
    if curvature:
        for j in range(len(row)):
            row[j] = _arc_squared(row[j], curvature)
    scale = 1 / radius2
    if shape == 0:
        for j in range(len(row)):
            left = 1 - row[j] * scale
            row[j] = left * left if left > 0 else 0.0
    else:
        for j in range(len(row)):
            u2 = row[j] * scale
            power = u2 / 2 if shape == 1 else math.sqrt(u2)
            row[j] = math.exp(-power) if u2 < cutoff * cutoff else 0.0


@fast_kernel
def _multiply(weights: Floats, near: Floats, out: Floats) -> None:
    """out = weights near', for four rows of weights. At this size BLAS mostly repacks its input."""
    last = len(near) - 1
    for c in range(0, len(near), 3):
        d, e = min(c + 1, last), min(c + 2, last)
        c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = e0 = e1 = e2 = e3 = 0.0
        for j in range(near.shape[1]):
            w0, w1, w2, w3 = weights[0, j], weights[1, j], weights[2, j], weights[3, j]
            u, v, t = near[c, j], near[d, j], near[e, j]
            c0, c1, c2, c3 = c0 + w0 * u, c1 + w1 * u, c2 + w2 * u, c3 + w3 * u
            d0, d1, d2, d3 = d0 + w0 * v, d1 + w1 * v, d2 + w2 * v, d3 + w3 * v
            e0, e1, e2, e3 = e0 + w0 * t, e1 + w1 * t, e2 + w2 * t, e3 + w3 * t
        for i in range(len(out)):
            out[i, c], out[i, d] = (c0, c1, c2, c3)[i], (d0, d1, d2, d3)[i]
            out[i, e] = (e0, e1, e2, e3)[i]


@fast_kernel
def window_sums(
    points: Floats, spans: Ints, balls: Floats, values: Floats, totals: Floats, sites: Floats,
    edges: Ints, bandwidth: float, adaptive: bool, shape: int, cutoff: float, stretch: float,
    least: float, curvature: float, grain: float, sums: Floats, radii2: Floats,
) -> None:  # fmt: skip
    """``sums[p, i]`` = sum_j w_ij^(p + 1) values[j], for ``sites`` in blocks between ``edges``.

    The sites of a block lie close together, so they share one list of rows and one matrix product.
    """
    stack, found = np.empty(_DEEPEST, np.int64), np.empty(len(points) + 1, np.int64)
    block, width = np.empty((1, 4)), values.shape[1]
    for b in range(len(edges) - 1):
        start, stop = edges[b], edges[b + 1]
        for axis in range(3):
            total = 0.0
            for i in range(start, stop):
                total += sites[i, axis]
            block[0, axis] = total / (stop - start)
        size = 0.0
        for i in range(start, stop):
            size = max(size, math.sqrt(_apart(sites, i, block, 0)))
        block[0, 3] = size
        scale = widest = bandwidth
        if adaptive:
            bound = _radius_bound(points, spans, balls, block, bandwidth, stack, found)
            scale = bound - size
            widest = math.sqrt(_arc_squared((bound + size) ** 2, curvature)) * stretch + least
        m = _gather(points, spans, balls, block, widest * cutoff, scale, grain, stack, found)
        # Padding with weightless copies of the last row spares every loop below its scalar tail.
        padded = -(-m // _LANES) * _LANES
        x, y, z = np.empty(padded), np.empty(padded), np.empty(padded)
        counts, near = np.empty(padded, np.int64), np.empty((width, padded))
        for j in range(padded):
            i = found[min(j, m - 1)]
            if i >= 0:
                x[j], y[j], z[j], counts[j] = points[i, 0], points[i, 1], points[i, 2], 1
                for c in range(width):
                    near[c, j] = values[i, c]
            else:
                i = ~i
                x[j], y[j], z[j] = balls[i, 0], balls[i, 1], balls[i, 2]
                counts[j] = spans[i, 1] - spans[i, 0]
                for c in range(width):
                    near[c, j] = totals[i, c]
        for j in range(m, padded):
            counts[j] = 0
            for c in range(width):
                near[c, j] = 0.0
        weights, chord2 = np.zeros((4, padded)), (scale + size) ** 2
        for first in range(start, stop, 4):
            last = min(first + 4, stop)
            for i in range(first, last):
                row, east, north, up = weights[i - first], sites[i, 0], sites[i, 1], sites[i, 2]
                for j in range(padded):
                    dx, dy, dz = x[j] - east, y[j] - north, z[j] - up
                    row[j] = dx * dx + dy * dy + dz * dz
                radii2[i] = bandwidth * bandwidth
                if adaptive:
                    chord2 = _kth(row, counts, bandwidth, chord2)
                    radii2[i] = max(_arc_squared(chord2, curvature) * stretch**2, least * least)
                _weigh(row, radii2[i], shape, cutoff, curvature)
            for power in range(len(sums)):
                if power:
                    for i in range(last - first):
                        for j in range(padded):
                            weights[i, j] *= weights[i, j]
                _multiply(weights, near, sums[power, first:last])
