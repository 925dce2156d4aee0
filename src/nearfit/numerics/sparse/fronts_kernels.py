"""Kernels of the multifrontal elimination. Dense matrices are stored as rows of 8 x 8 tiles."""

import math

from numba import uint64

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.compiled import fast_kernel, kernel
from nearfit.numerics.vector_kernels import subtract_tiles


@kernel
def group_links(rows: Ints, columns: Ints, home: Ints, starts: Ints, grouped: Ints) -> None:
    """Counting sort of the links by the first front that holds one of their ends."""
    for e in range(len(rows)):
        starts[min(home[rows[e]], home[columns[e]]) + 2] += 1
    for front in range(1, len(starts)):
        starts[front] += starts[front - 1]
    for e in range(len(rows)):
        slot = min(home[rows[e]], home[columns[e]]) + 1
        grouped[starts[slot]] = e
        starts[slot] += 1


@kernel
def analyse(
    children: Ints,
    pivot_starts: Ints,
    pivots: Ints,
    link_starts: Ints,
    ends: Ints,
    border_starts: Ints,
    borders: Ints,
    seen: Ints,
    local: Ints,
) -> bool:
    """Find each front's border: the later rows that its pivots touch, directly or through fill.

    On return the ``ends`` (2 x links, in pairs) count rows within their front, and ``borders``
    within the parent front. False means that ``borders`` is too short.
    """
    for front in range(len(children)):
        used = border_starts[front]
        if used + len(seen) > len(borders):
            return False
        size = 0
        for k in range(pivot_starts[front], pivot_starts[front + 1]):
            seen[pivots[k]], local[pivots[k]] = front, size
            size += 1
        for part in range(3 if children[front, 0] >= 0 else 1):
            rows = ends[2 * link_starts[front] : 2 * link_starts[front + 1]]
            if part:
                child = children[front, part - 1]
                rows = borders[border_starts[child] : border_starts[child + 1]]
            for k in range(len(rows)):
                row = rows[k]
                if seen[row] != front:
                    seen[row], local[row], borders[used] = front, size, row
                    size += 1
                    used += 1
                rows[k] = local[row]
        border_starts[front + 1] = used
    return True


@fast_kernel
def _invert_tile(work: Floats, at: int) -> float:
    """Replace a tile by minus its inverse (Gauss-Jordan sweeps); return log |determinant|."""
    determinant = 1.0
    for k in range(8):
        row = at + 8 * k
        pivot = work[uint64(row + k)]
        determinant *= pivot
        work[uint64(row + k)] = -1.0
        for j in range(8):
            work[uint64(row + j)] /= pivot
        for i in range(8):
            if i != k:
                factor = work[uint64(at + 8 * i + k)]
                work[uint64(at + 8 * i + k)] = 0.0
                for j in range(8):
                    work[uint64(at + 8 * i + j)] -= factor * work[uint64(row + j)]
    return math.log(abs(determinant))


@kernel
def _factorise(work: Floats, at: int, tiles: int, pivot_tiles: int, out: int) -> float:
    """Block LU of the front's leading tiles; its Schur complement is written at ``out``."""
    logdet = 0.0
    stride = 64 * tiles
    # Several rows of tiles go together, so that a column is fetched from memory once for them all.
    for band in range(0, tiles, 8):
        for j in range(tiles):
            for i in range(band, min(band + 8, tiles)):
                row = at + i * stride
                tile = target = row + 64 * j
                done = min(i, j, pivot_tiles)
                if done == pivot_tiles:
                    target = out + 64 * ((i - done) * (tiles - done) + j - done)
                subtract_tiles(work, target, tile, row, at + 64 * j, stride, done)
                if i < pivot_tiles and j == i:
                    logdet += _invert_tile(work, tile)
                elif i < pivot_tiles and j > i:
                    subtract_tiles(work, tile, 0, row + 64 * i, tile, 0, 1)
    return logdet


@kernel
def eliminate(
    first: int,
    last: int,
    children: Ints,
    pivot_counts: Ints,
    border_starts: Ints,
    borders: Ints,
    link_starts: Ints,
    ends: Ints,
    weights: Floats,
    width: int,
    terms: Floats,
    work: Floats,
    at: int,
    top: int,
    offsets: Ints,
    logdets: Floats,
) -> int:
    """Eliminate fronts first..last-1, writing each one's share of log |det| to ``logdets``.

    With ``terms`` = (a, b, t) the matrix is I - a W for ``width`` 1, and for ``width`` 2 it is
    [[I - a W, t W], [t W', I - b W']] with the two halves interleaved. ``work`` holds a tile of
    zeros, a stack of Schur complements up to ``top``, and the front from ``at``. Returns ``top``.
    """
    down, across, child_down, child_across = offsets[0], offsets[1], offsets[2], offsets[3]
    a, b, t = terms[0], terms[1], terms[2]
    for front in range(first, last):
        pivots = width * pivot_counts[front]
        border = width * (border_starts[front + 1] - border_starts[front])
        pivot_tiles, border_tiles = (pivots + 7) >> 3, (border + 7) >> 3
        tiles = pivot_tiles + border_tiles
        for k in range(64 * tiles * tiles):
            work[uint64(at + k)] = 0.0
        for k in range(8 * pivot_tiles):
            work[at + 64 * (k >> 3) * (tiles + 1) + 9 * (k & 7)] = 1.0
        for k in range(pivots + border):
            place = k if k < pivots else k - pivots + 8 * pivot_tiles
            down[k] = at + 64 * (place >> 3) * tiles + 8 * (place & 7)
            across[k] = 64 * (place >> 3) + (place & 7)
        for e in range(link_starts[front], link_starts[front + 1]):
            i, j = uint64(width * ends[uint64(2 * e)]), uint64(width * ends[uint64(2 * e + 1)])
            weight = weights[uint64(e)]
            work[down[i] + across[j]] -= a * weight
            if width == 2:
                twin_i, twin_j = i + uint64(1), j + uint64(1)
                work[down[twin_j] + across[twin_i]] -= b * weight
                work[down[i] + across[twin_j]] += t * weight
                work[down[twin_j] + across[i]] += t * weight
        for side in range(2):
            child = children[front, side]
            if child < 0:
                break
            size = 0
            for k in range(border_starts[child], border_starts[child + 1]):
                for twin in range(width):
                    place = uint64(width * borders[k] + twin)
                    child_down[size], child_across[size] = down[place], across[place]
                    size += 1
            # The padding of a Schur complement is zero, so it may be added anywhere.
            child_tiles = (size + 7) >> 3
            for k in range(size, 8 * child_tiles):
                child_across[k] = 0
            top -= 64 * child_tiles * child_tiles
            for k in range(size):
                source, target = top + 64 * (k >> 3) * child_tiles + 8 * (k & 7), child_down[k]
                for tile in range(child_tiles):
                    for lane in range(8):
                        value = work[uint64(source + 64 * tile + lane)]
                        work[target + child_across[uint64(8 * tile + lane)]] += value
        logdets[front] = _factorise(work, at, tiles, pivot_tiles, top)
        top += 64 * border_tiles * border_tiles
    return top
