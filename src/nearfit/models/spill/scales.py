"""Neighbourhoods of several sizes, over which a term is averaged."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from nearfit.numerics.arrays import Floats, Ints
from nearfit.resampling.sample import Sample
from nearfit.space.links import keep_links, origins_of, pattern, with_values, without_own

NEAREST = (4, 9, 18, 32, 56)
# A mean over more of the map than this is hard to tell from the intercept.
_LARGEST_SHARE = 0.25
_MOST_STEPS, _MOST_LINKS = 4, 20_000_000
_LENGTHS = 2**24  # that a row's links are rounded to, so that ties stay ties


@dataclass(frozen=True, eq=False)
class Scale:
    """``links`` (n, n) weigh each row's neighbours, and never the row itself."""

    name: str
    links: sparse.csr_array

    @property
    def prior(self) -> float:
        """The relative chance that a spillover has this scale. Near ones are likelier."""
        return float(self.links.shape[0] / max(self.links.nnz, 1)) ** 0.5

    def means(self, centred: Floats) -> Floats:
        """A row with no neighbours gets 0, the average of a ``centred`` column."""
        sums = self.links @ np.ones(len(centred))
        return self.links @ centred / np.where(sums > 0, sums, 1)[:, None]


def by_period(sample: Sample) -> Sample:
    """The rows as a panel if they are one, whatever the model made of them."""
    return sample.as_panel() if sample.follows_units else sample


def nested_scales(sample: Sample) -> Iterator[Scale]:
    """The sample's own weights, then ever wider neighbourhoods. Each is built when asked for."""
    if sample.graph.links:
        yield Scale(sample.graph.label, sample.graph.matrix)
    yield from _nearest(by_period(sample)) if sample.has_distances else _along_graph(sample)


def _widest(sample: Sample) -> float:
    return min(_LARGEST_SHARE * (int(sample.units.max()) + 1), NEAREST[-1], _MOST_LINKS / sample.n)


def _nearest(sample: Sample) -> Iterator[Scale]:
    """Weights fall with a neighbour's rank. Once errors are whitened, a mean with a sharp edge is
    judged by that edge, and so misses a spillover that ends elsewhere."""
    if not (sizes := [k for k in NEAREST if k <= _widest(sample)]):
        return
    setting = replace(sample.setting, weights=f"knn:{sizes[-1]}", weights_id=None, scaling="binary")
    links = replace(sample, setting=setting).graph.matrix
    ranks = _ranks(links, sample.locations.points)
    for k in sizes:
        tapered = with_values(links, links.data * (1 - ranks / k))
        yield Scale(f"nearest {k}", keep_links(tapered, ranks < k))


def _ranks(links: sparse.csr_array, points: Floats) -> Ints:
    """For each link, how many of its row's links are shorter."""
    rows, longest = origins_of(links), np.full(len(points), np.finfo(float).tiny)
    squares = sum((axis[rows] - axis[links.indices]) ** 2 for axis in points.T)
    np.maximum.at(longest, rows, squares)
    keys = rows * np.int64(2 * _LENGTHS) + np.rint(squares / longest[rows] * _LENGTHS).astype(int)
    return np.searchsorted(np.sort(keys), keys) - links.indptr[rows]


def _along_graph(sample: Sample) -> Iterator[Scale]:
    within = step = pattern(sample.graph.matrix)
    for steps in range(2, _MOST_STEPS + 1):
        if step.nnz * within.nnz > 8 * NEAREST[-1] * sample.n**2:  # The product's work.
            return
        within = pattern(without_own(sparse.csr_array(within + within @ step)))
        if within.nnz > _widest(sample) * sample.n:
            return
        yield Scale(f"{steps} steps", within)
