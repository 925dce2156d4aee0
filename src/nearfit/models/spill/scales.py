"""Neighbourhoods of several sizes, over which a term is averaged."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from nearfit.errors import DataError
from nearfit.models.spill.sources import by_period, with_unfitted
from nearfit.numerics.arrays import Floats, Ints
from nearfit.resampling.sample import Sample
from nearfit.space.links import from_pairs, origins_of, pattern, without_own
from nearfit.space.recipes import reaches_to_range

NEAREST = (4, 9, 18, 32, 56)
_RANK_STEPS = (1, 2, 3, 4, 6, 8, 10, 12, 15, 20, 25, 32, 42)
# A mean over more of the map than this is hard to tell from the intercept.
LARGEST_SHARE = 0.25
_MOST_STEPS, _MOST_LINKS, _MOST_MEASURED = 4, 20_000_000, 2000
_LENGTHS = 2**24  # that a row's links are rounded to, so that ties stay ties
_EMPTY = 1e-9  # a total weight that is only rounding
EDGE = 1 + 1e-9  # A neighbour at an edge, as on a lattice, lies inside it.


@dataclass(frozen=True, eq=False)
class Scale:
    """``weights`` are those of a ladder's steps, and ``size`` is the usual number of neighbours.

    A ``standing`` scale is in every fit; another enters only if it shows a spillover best.
    """

    name: str
    weights: Floats
    size: float
    standing: bool = True

    @property
    def prior(self) -> float:
        """The relative chance that a spillover has this scale. Near ones are likelier."""
        return float(max(self.size, 1) ** -0.5)


class Ladder(ABC):
    """Each fitted row's neighbours among the input's rows, in steps outwards, and some ``scales``
    that weigh the steps. If it is costly, it serves ``only`` one of the formula's columns."""

    scales: tuple[Scale, ...]
    only: int | None = None

    @abstractmethod
    def sums(self, table: Floats) -> Floats:
        """(input's rows, k) summed over each step, to (fitted rows, steps, k)."""

    @abstractmethod
    def shares(self, sample: Sample, edges: Floats) -> Floats:
        """(scales, edges): the share of each scale's weight in the ring that ends at each edge.
        The last ring takes any that lies beyond."""

    @property
    def weights(self) -> Floats:
        return np.column_stack([scale.weights for scale in self.scales])

    def means(self, centred: Floats) -> Floats:
        """(fitted rows, scales), over the neighbours whose value is not NaN.

        A row with none gets 0, the average of a ``centred`` column. The others' means are raised
        to make up for it, so that a coefficient is the average effect over all rows.
        """
        known = np.isfinite(centred)
        sums = self.sums(np.column_stack([np.where(known, centred, 0), known]))
        totals, counts = (np.ascontiguousarray(sums[..., at]) @ self.weights for at in (0, 1))
        found = counts > _EMPTY
        return np.divide(totals, counts * found.mean(axis=0), np.zeros_like(totals), where=found)


def per_row(counts: Floats, weights: Floats) -> Floats:
    """(rows, scales): one over the total weight of ``counts`` (rows, steps), or 0 for none."""
    totals = counts @ weights
    return np.divide(1, totals, np.zeros_like(totals), where=totals > _EMPTY)


def measured_rows(sample: Sample, most: int = _MOST_MEASURED) -> Ints:
    """Enough rows, from all over the map, to say how far off neighbours lie."""
    return sample.shuffled()[:most]


@dataclass(frozen=True, eq=False)
class Linked(Ladder):
    """Row i * steps + s of ``links`` weighs the neighbours of fitted row i at step s."""

    scales: tuple[Scale, ...]
    links: sparse.csr_array

    @classmethod
    def of(cls, name: str, links: sparse.csr_array) -> "Linked":
        """One scale, from weights (fitted rows, input's rows)."""
        return cls((Scale(name, np.ones(1), links.nnz / links.shape[0]),), links)

    def sums(self, table: Floats) -> Floats:
        return (self.links @ table).reshape(-1, len(self.weights), table.shape[1])

    def shares(self, sample: Sample, edges: Floats) -> Floats:
        assert sample.places is not None
        rows, steps, points = measured_rows(sample), len(self.weights), sample.places.points
        links = self.links[(rows[:, None] * steps + np.arange(steps)).ravel()]
        row, step = np.divmod(origins_of(links), steps)
        chords = np.linalg.norm(sample.locations.points[rows[row]] - points[links.indices], axis=1)
        ring = np.searchsorted(edges[:-1] * EDGE, sample.places.arc(chords))
        scaling = per_row(links.sum(axis=1).reshape(-1, steps), self.weights)
        weights = links.data * (self.weights[step] * scaling[row]).T
        found = np.array([np.bincount(ring, each, len(edges)) for each in weights])
        return found / np.maximum(found.sum(axis=1, keepdims=True), _EMPTY)


def nested_scales(sample: Sample, most: float = np.inf) -> Iterator[Ladder]:
    """The sample's own weights, then wider neighbourhoods, of at ``most`` so many rows."""
    sources = with_unfitted(sample)
    linked = _under_own_weights(sample, sources)
    if linked.graph.links:
        yield Linked.of(linked.graph.label, _to_input(linked.graph.matrix, sample, linked))
    if sample.has_distances:
        yield from _nearest(sample, by_period(sources) if sample.follows_units else sources, most)
    else:
        yield from _along_graph(sample, linked)


def _under_own_weights(sample: Sample, sources: Sample) -> Sample:
    """Weights that rest on the outcome, or were made for the fitted rows, can link only those."""
    with suppress(DataError):
        if not reaches_to_range(sample.setting.weights) and sources.graph.links:
            return sources
    return sample


def _to_input(links: sparse.csr_array, sample: Sample, sources: Sample) -> sparse.csr_array:
    """Links among the ``sources``, as links from the fitted rows to the input's."""
    rows = sources.design.rows
    if sample.n == len(sample.source):
        return links
    own = links[np.searchsorted(rows, sample.design.rows)]
    shape = sample.n, len(sample.source)
    return sparse.csr_array((own.data, rows[own.indices], own.indptr), shape)


def _widest(sample: Sample) -> float:
    return min(LARGEST_SHARE * (int(sample.units.max()) + 1), NEAREST[-1], _MOST_LINKS / sample.n)


def _nearest(sample: Sample, sources: Sample, most: float) -> Iterator[Ladder]:
    """In the standing scales, weights fall with a neighbour's rank. Once errors are whitened, a
    mean with a sharp edge is judged by that edge, and so misses a spillover that ends elsewhere."""
    if not (sizes := [k for k in NEAREST if k <= min(_widest(sources), most)]):
        return
    setting = replace(
        sources.setting, weights=f"knn:{sizes[-1]}", weights_id=None, scaling="binary"
    )
    links = _to_input(replace(sources, setting=setting).graph.matrix, sample, sources)
    assert sample.places is not None
    ends = np.array([*(k for k in _RANK_STEPS if k < sizes[-1]), sizes[-1]])
    ranks = _ranks(links, sample.locations.points, sample.places.points)
    steps = origins_of(links) * len(ends) + np.searchsorted(ends[:-1], ranks, "right")
    middles = (ends + np.append(0, ends[:-1]) - 1) / 2
    fading = [Scale(f"nearest {k}, fading", np.maximum(1 - middles / k, 0), k) for k in sizes]
    sharp = [Scale(f"nearest {k}", 1.0 * (ends <= k), k, False) for k in ends[ends >= 4]]
    stepped = from_pairs(steps, links.indices, sample.n * len(ends), links.data, links.shape[1])
    yield Linked((*fading, *sharp), stepped)


def _ranks(links: sparse.csr_array, origins: Floats, ends: Floats) -> Ints:
    """For each link, how many of its row's links are shorter."""
    rows, longest = origins_of(links), np.full(len(origins), np.finfo(float).tiny)
    axes = zip(origins.T, ends.T, strict=True)
    squares = sum((start[rows] - end[links.indices]) ** 2 for start, end in axes)
    np.maximum.at(longest, rows, squares)
    keys = rows * np.int64(2 * _LENGTHS) + np.rint(squares / longest[rows] * _LENGTHS).astype(int)
    return np.searchsorted(np.sort(keys), keys) - links.indptr[rows]


def _along_graph(sample: Sample, sources: Sample) -> Iterator[Ladder]:
    within = step = pattern(sources.graph.matrix)
    for steps in range(2, _MOST_STEPS + 1):
        if step.nnz * within.nnz > 8 * NEAREST[-1] * sources.n**2:  # The product's work.
            return
        within = pattern(without_own(sparse.csr_array(within + within @ step)))
        if within.nnz > _widest(sources) * sources.n:
            return
        yield Linked.of(f"{steps} steps", _to_input(within, sample, sources))
