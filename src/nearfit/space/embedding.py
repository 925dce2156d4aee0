"""Coordinates for rows that have only neighbours, such that distance follows the graph."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.canonical import inverse

_AXES = 3


def along_graph(links: sparse.csr_array, order: Ints) -> Floats:
    """FastMap (Faloutsos and Lin 1995) on the number of steps between rows: shape (n, 3).

    Each axis runs between two rows that the earlier axes leave far apart. Separate parts of the
    graph are set side by side. Ties go by ``order``, so the rows' own order does not matter.
    """
    links = links[order][:, order]
    links = sparse.csr_array(abs(links) + abs(links.T))
    part = csgraph.connected_components(links, directed=False)[1]
    rows, found = np.arange(len(part)), np.zeros((len(part), _AXES))

    def farthest(squares: Floats) -> Ints:
        most, first = np.zeros(part.max() + 1), np.full(part.max() + 1, len(part))
        np.maximum.at(most, part, squares)
        reached = squares >= most[part] - 1e-6
        np.minimum.at(first, part[reached], rows[reached])
        return first

    def unexplained(starts: Ints) -> Floats:
        steps = csgraph.dijkstra(links, indices=starts, unweighted=True, min_only=True)
        return np.maximum(steps**2 - ((found - found[starts[part]]) ** 2).sum(axis=1), 0)

    squares = unexplained(farthest(np.zeros(len(part))))
    for axis in range(_AXES):
        near = unexplained(farthest(squares))
        far = unexplained(ends := farthest(near))
        length = np.sqrt(np.maximum(near[ends], 1))[part]
        found[:, axis] = (near - far) / (2 * length)
        squares = np.maximum(near - (found[:, axis] + length / 2) ** 2, 0)
    widths = 2 * np.sqrt(np.bincount(part, (found**2).sum(axis=1)) / np.bincount(part)) + 1
    found[:, 0] += (2 * np.cumsum(widths) - widths)[part]
    return found[inverse(order)]
