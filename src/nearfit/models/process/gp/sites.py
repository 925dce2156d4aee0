"""Rows gathered by place.

Rows at one place share the field, so their mean carries all they say of it, with the nugget over
their number as its noise. Their departures from that mean are pure nugget. Nothing is lost.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import cKDTree

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.fields.vecchia import earlier_neighbours
from nearfit.resampling.sample import Sample

_FEWEST_SITES = 3


@dataclass(frozen=True, eq=False)
class Sites:
    """The distinct ``points``, in an order that does not depend on the rows', and each row's."""

    points: Floats
    of_row: Ints
    seed: int

    @classmethod
    def of(cls, sample: Sample) -> "Sites":
        places = sample.locations
        order = np.lexsort(places.xy.T[::-1])
        points = places.points[order]
        new = np.r_[True, np.abs(np.diff(points, axis=0)).max(axis=1) > places.resolution]
        if new.sum() < _FEWEST_SITES:
            raise DataError(
                f"The rows lie at only {new.sum()} distinct places, too few to show a spatial "
                "pattern. Check the coordinates, or use ols."
            )
        of_row = np.empty(len(order), dtype=np.intp)
        of_row[order] = np.cumsum(new) - 1
        return cls(points[new], of_row, sample.setting.seed)

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.of_row)

    @cached_property
    def tree(self) -> cKDTree:
        return cKDTree(self.points, balanced_tree=False, compact_nodes=False)

    @cached_property
    def extent(self) -> float:
        """No two sites are further apart."""
        return 2 * float(np.linalg.norm(self.points - self.points.mean(axis=0), axis=1).max())

    @cached_property
    def gaps(self) -> Floats:
        """From each site to the nearest other."""
        return self.tree.query(self.points, 2)[0][:, 1]

    @cached_property
    def order(self) -> Ints:
        """The order of Vecchia's conditionals. A random one is far better than a sweep."""
        return np.random.default_rng([self.seed, 5]).permutation(len(self))

    def earlier(self, count: int) -> Ints:
        known = vars(self).setdefault("_earlier", {})
        if count not in known:
            known[count] = earlier_neighbours(self.points, self.order, count)
        return known[count]

    def means(self, values: Floats) -> Floats:
        """From shape (rows, k) to (sites, k)."""
        return sums_by(self.of_row, values) / self.counts[:, None]

    def departures(self, values: Floats) -> Floats:
        return values - self.means(values)[self.of_row]


def sums_by(groups: Ints, values: Floats) -> Floats:
    return np.column_stack([np.bincount(groups, column) for column in values.T])
