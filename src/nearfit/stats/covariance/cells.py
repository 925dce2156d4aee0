"""The covariance exp(-c d) among any number of rows, through a few hundred cells."""

import heapq
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.spatial.distance import cdist

from nearfit.errors import DataError
from nearfit.numerics.absorb import group_sums
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.memo import Memo, digest
from nearfit.space.locations import Locations

MOST_CELLS = 512
FEWEST_PLACES = 3


@dataclass(frozen=True, eq=False)
class Cells:
    """Each row's cell, and the root mean square ``distances`` between the rows of two cells.

    While the places are few enough each is a cell, and nothing is approximate. The kernel
    of these distances is positive definite, being a mixture of rescaled Gaussian kernels.
    """

    of_row: Ints
    distances: Floats

    @classmethod
    def of(cls, locations: Locations, most: int = MOST_CELLS, sizes: Ints | None = None) -> "Cells":
        """Cells are finer where the rows' ``sizes`` are greater."""
        order = np.lexsort(locations.xy.T[::-1])
        points = locations.points[order]
        new = np.r_[True, np.abs(np.diff(points, axis=0)).max(axis=1) > locations.resolution]
        if new.sum() < FEWEST_PLACES:
            raise DataError(
                f"The rows lie at only {new.sum()} distinct places, too few for errors that allow "
                "for spatial correlation. Check the coordinates."
            )
        place, places = np.cumsum(new) - 1, points[new] - points[0]
        fullness = np.bincount(place, None if sizes is None else sizes[order])
        cell = _halve(places, fullness, most)[place]
        counts = np.bincount(cell)
        centres = group_sums(places[place], cell) / counts[:, None]
        squares = cdist(centres, centres, "sqeuclidean")
        if len(counts) < len(places):
            spread = np.bincount(cell, ((places[place] - centres[cell]) ** 2).sum(axis=1)) / counts
            squares += spread + spread[:, None]
        of_row = np.empty_like(cell)
        of_row[order] = cell
        return cls(of_row, locations.arc(np.sqrt(squares)))

    @classmethod
    def remembered(cls, locations: Locations, most: int) -> "Cells":
        key = digest(locations.points), locations.metric, most
        return _known.get(key, lambda: cls.of(locations, most))

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.of_row)

    @cached_property
    def members(self) -> list[Ints]:
        return np.split(np.argsort(self.of_row, kind="stable"), np.cumsum(self.counts)[:-1])

    def decay(self, average: float) -> float:
        """The c at which rows in different places have this average correlation."""
        pairs = np.outer(self.counts, self.counts) - np.diag(self.counts)
        apart = np.triu(self.distances > 1e-12 * self.distances.max())
        shares, distances = (pairs * (2 - np.eye(len(pairs))))[apart], self.distances[apart]
        shares /= shares.sum()

        def excess(log_c: float) -> float:
            return float(shares @ np.exp(-np.exp(log_c) * distances)) - average

        ends = np.log(-np.log(average) / np.array([2 * distances.max(), distances.min() / 2]))
        return float(np.exp(brentq(excess, *ends, xtol=1e-10)))

    def covariances(self, kernels: Floats, weights: Floats) -> Floats:
        """weights' Sigma weights for each of the cells' ``kernels``, and last for independent rows.

        The shapes are (c, cells, cells) and (n, q), and the result's is (c + 1, q, q).
        """
        sums = group_sums(weights, self.of_row)
        found = sums.T @ (kernels @ sums)
        if self.distances.trace() > 0:
            # A row is more like itself than like the others of its cell.
            grams = np.array([weights[rows].T @ weights[rows] for rows in self.members])
            found += np.tensordot(1 - kernels.diagonal(axis1=1, axis2=2), grams, 1)
        return np.concatenate([found, [weights.T @ weights]])


_known: Memo[Cells] = Memo(2)


def _halve(places: Floats, counts: Ints, most: int) -> Ints:
    """Each place's cell, found by cutting the fullest cell across its longest side."""
    if len(places) <= most:
        return np.arange(len(places))
    cell = np.zeros(len(places), dtype=np.intp)
    waiting = [(0, 0, np.arange(len(places)))]
    for label in range(1, most):
        _, old, members = heapq.heappop(waiting)
        here = places[members]
        # The slight tilt settles ties, as on a square grid, in the same way in any unit.
        sides = np.ptp(here, axis=0) * (1 + 1e-6 * np.arange(here.shape[1]))
        low, high = np.array_split(members[np.argsort(here[:, sides.argmax()], kind="stable")], 2)
        cell[high] = label
        for name, half in ((old, low), (label, high)):
            heapq.heappush(waiting, (-int(counts[half].sum()) * (len(half) > 1), name, half))
    return cell
