"""A test of a spillover that tries each scale alone, and allows for having tried them all.

When a term is rough, its wide means hardly vary. A fit that leaves room for them all is then unsure
of their sum, though one of them is plainly at work.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.optimize import brentq
from scipy.sparse.csgraph import minimum_spanning_tree

from nearfit.numerics.arrays import Floats, Ints
from nearfit.stats.inference import LEVEL, Quantity

_LEAST_LEFT = 1e-8  # of a mean's sum of squares, once the other terms are taken out
_RIVALS, _LEAST_CHANCE = 4, 0.1


@dataclass(frozen=True)
class Scan:
    """The neighbours' effect is at least as far from zero as ``bound``, if it has one sign at
    every distance. The bound is 0 unless ``p`` is below 0.05."""

    p: float
    bound: float


@dataclass(frozen=True, eq=False)
class Best:
    """The means at ``scales`` fit best, in that order, and have such ``chances`` of being right.
    The first one's coefficient is ``column`` times the outcome.

    No scale moves that coefficient by more than ``overlap`` times its own. ``links`` are the
    correlations along a tree that joins the scales' statistics.
    """

    scales: Ints
    chances: Floats
    column: Floats
    overlap: float
    links: Floats

    @classmethod
    def among(cls, means: Floats, others: Floats, y: Floats, sigma: float) -> "Best | None":
        """``others`` is an orthonormal basis of the terms held fixed; ``sigma`` the errors' sd."""
        left = means - others @ (others.T @ means)
        gram = left.T @ left
        squares = np.einsum("ij,ij->j", means, means)
        floor = _LEAST_LEFT * np.maximum(squares, _LEAST_LEFT * (len(y) + squares.max()))
        if not (kept := np.flatnonzero(gram.diagonal() > floor)).size:
            return None
        gram = gram[np.ix_(kept, kept)]
        sizes = np.sqrt(gram.diagonal())
        t, alike = np.abs(y @ left)[kept] / sizes / sigma, np.abs(gram / sizes / sizes[:, None])
        distinct = np.flatnonzero(~np.tril(alike > 1 - 1e-9, -1).any(axis=1))
        rivals = distinct[np.argsort(-t[distinct])[:_RIVALS]]
        best, tree = rivals[0], minimum_spanning_tree(np.triu(2 - alike, 1))
        # The root of the likelihood, since none of the scales is exactly right.
        chances = np.maximum(np.exp((t[rivals] ** 2 - t[best] ** 2) / 4), _LEAST_CHANCE)
        own = gram[best, best]
        column, links = left[:, kept[best]] / own, np.minimum(2 - tree.data, 1)
        return cls(kept[rivals], chances, column, float(gram[best].max() / own), links)

    def tail(self, z: float) -> float:
        """Hunter's bound on the chance that any of the statistics lies beyond ``z``."""
        crossings = special.owens_t(z, np.sqrt((1 - self.links) / (1 + self.links)))
        return float(min(2 * special.ndtr(-z) + 4 * crossings.sum(), 1))

    def scan(self, coefficients: Sequence[Quantity]) -> Scan:
        """From the coefficient by each kind of errors, of which the least sure counts."""
        z = min(
            min(abs(q.estimate) / q.se, -special.ndtri(q.p / 2)) if q.se and q.p is not None else 0
            for q in coefficients
        )
        if (p := self.tail(z)) >= 1 - LEVEL:
            return Scan(p, 0.0)
        critical = brentq(lambda at: self.tail(at) - (1 - LEVEL), 0, 10)
        return Scan(p, coefficients[0].estimate * (1 - critical / z) / self.overlap)
