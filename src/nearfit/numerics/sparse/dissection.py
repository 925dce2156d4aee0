"""Nested dissection (George 1973): an order of rows that keeps factors sparse and caches warm."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.sparse import dissection_kernels as kernels

_LEAF_SIZE = 40
_UNCUT = 63


@dataclass(frozen=True)
class Links:
    """A CSR matrix with unsigned indices, which spare the kernels a test for negative ones."""

    starts: Ints
    columns: Ints
    weights: Floats

    @property
    def n(self) -> int:
        return len(self.starts) - 1

    @classmethod
    def of(cls, W: sparse.csr_array) -> "Links":
        return cls(W.indptr.astype(np.uint32), W.indices.astype(np.uint32), W.data.astype(float))

    @cached_property
    def rows(self) -> Ints:
        return np.repeat(np.arange(self.n, dtype=np.uint32), np.diff(self.starts))

    @cached_property
    def matrix(self) -> sparse.csr_array:
        parts = self.weights, self.columns, self.starts
        # A copy, because SciPy sorts the entries of a row in place when it sees fit.
        return sparse.csr_array(parts, shape=(self.n, self.n), copy=True)

    @cached_property
    def transposed(self) -> "Links":
        return Links.of(self.matrix.T.tocsr())


@dataclass(frozen=True)
class Dissection:
    """A graph renumbered along a tree of cells, in which no link joins two branches."""

    order: Ints  # the original number of each row
    links: Links
    home: Ints  # the cell of each row; cells are numbered children first
    depth: Ints  # of each cell


def dissect(links: Links, coords: Floats) -> Dissection:
    """Halve the points again and again, and move rows that tie two halves into their parent."""
    n = links.n
    points = np.zeros((n, 4))
    axes = coords.reshape(n, -1)[:, :3]
    points[:, : axes.shape[1]], points[:, 3] = axes, np.arange(n)
    cells, home = np.empty((2 * n, 2), np.int32), np.empty(n, np.uint32)
    path = np.empty(n, np.int64)
    count = kernels.bisect(points, _LEAF_SIZE, np.zeros((66, 4), np.int64), cells, home, path)
    order = points[:, 3].astype(np.intp)
    links = _renumbered(links, order)
    ends, starts = _cut_links(links, path)
    kernels.separate(ends, starts, cells, home, np.zeros(n, np.uint32), np.zeros(n, np.uint8))
    return Dissection(order, links, count - 1 - home, cells[:count, 1][::-1].copy())


def _renumbered(links: Links, order: Ints) -> Links:
    rank = np.empty(links.n, np.uint32)
    rank[order] = np.arange(links.n)
    starts = np.zeros_like(links.starts)
    np.cumsum(np.diff(links.starts)[order], out=starts[1:])
    columns, weights = np.empty_like(links.columns), np.empty_like(links.weights)
    kernels.renumber(links.starts, links.columns, links.weights, rank, starts, columns, weights)
    return Links(starts, columns, weights)


def _cut_links(links: Links, path: Ints) -> tuple[Ints, Ints]:
    depths = np.empty(len(links.columns), np.uint8)
    kernels.cut_depths(links.starts, links.columns, path, depths)
    cut = np.flatnonzero(depths < _UNCUT)
    cut = cut[np.argsort(depths[cut], kind="stable")]
    i, j = links.rows[cut], links.columns[cut]
    starts = np.searchsorted(depths[cut], np.arange(_UNCUT + 1, dtype=np.uint8))
    return np.stack([np.minimum(i, j), np.maximum(i, j)]), starts


def graph_coordinates(W: sparse.csr_array) -> Floats:
    """Coordinates (n, 3) from the links alone: the component, and steps to far-apart landmarks."""
    pattern = sparse.csr_array(W + W.T)
    _, component = csgraph.connected_components(pattern, directed=False)
    last_of_component = np.cumsum(np.bincount(component)) - 1

    def steps_from_highest(score: Floats) -> Floats:
        landmarks = np.lexsort((score, component))[last_of_component]
        return csgraph.dijkstra(pattern, indices=landmarks, unweighted=True, min_only=True)

    west = steps_from_highest(steps_from_highest(np.zeros(len(component))))
    east = steps_from_highest(west)
    north = steps_from_highest(np.minimum(west, east))
    south = steps_from_highest(north + np.minimum(west, east))
    return np.column_stack([component * float(len(component)), west - east, north - south])
