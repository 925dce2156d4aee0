"""The two moment conditions that identify lambda: E[e'Ae] = 0, with e = (I - lambda W) u.

The matrices are c (W'W - D) and (W + W') / 2. With D the diagonal of W'W and c = 1 the conditions
hold under any heteroskedasticity (Kelejian and Prucha 2010). With D = tI, t = tr(W'W) / n and
c = (1 + t^2)^-1/2 they are the three of Kelejian and Prucha (1999), with sigma2 concentrated out.
"""

from itertools import pairwise

import numpy as np
from numpy.polynomial import Polynomial
from scipy import linalg, sparse

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats
from nearfit.numerics.sparse.search import EDGE
from nearfit.resampling.sample import Sample

_PRODUCTS_AT_ONCE, _MOST_PRODUCTS = 4_000_000, 5_000_000_000


class Conditions:
    def __init__(self, sample: Sample, robust: bool, roots: Floats | None = None) -> None:
        """With the ``roots`` of case weights, the conditions are on the weighted errors."""
        self._sample, self.W = sample, sample.graph.matrix
        if roots is not None:
            self.W = sparse.diags_array(roots) @ self.W @ sparse.diags_array(1 / roots)
        if (work := float(np.sum(sample.graph.counts.astype(float) ** 2))) > _MOST_PRODUCTS:
            raise DataError(
                f"These weights give rows too many neighbours for the moment estimators: W'W takes "
                f"{work:.2g} products, and the limit is {_MOST_PRODUCTS:.0g}. Use sparser weights."
            )
        self._transposed = sparse.csr_array(self.W.T)
        self._squares = self.W.multiply(self.W).sum(axis=0)
        self._removed = self._squares if robust else np.full(sample.n, self._squares.mean())
        self._scale = 1.0 if robust else 1 / np.hypot(1, self._squares.mean())

    def times(self, v: Floats) -> Floats:
        """Both matrices times v: shape (2, n)."""
        lag = self.W @ v
        first = self._scale * (self._transposed @ lag - self._removed * v)
        return np.array([first, (lag + self._transposed @ v) / 2])

    def polynomials(self, u: Floats) -> Floats:
        """The coefficients of 1, lambda and lambda^2 in both conditions: shape (2, 3)."""
        lag = self.W @ u
        moved = self.times(lag)
        return np.column_stack([self.times(u) @ u, -2 * moved @ u, moved @ lag])

    def solve(self, u: Floats, variance: Floats | None = None) -> float:
        """The lambda that brings the conditions closest to zero, weighted by their ``variance``.

        The distance is a quartic, so its minima are found exactly. Its second one usually lies out
        of range; if both do, the answer is the edge.
        """
        weight = np.eye(2) if variance is None else linalg.pinvh(variance)
        terms = self.polynomials(u)
        gram = terms.T @ weight @ terms
        distance = Polynomial([np.trace(gram[::-1], power - 2) for power in range(5)])
        roots = distance.deriv().roots().astype(complex).tolist()
        minima = [r.real for r in roots if not r.imag and distance.deriv(2)(r.real) > 0]
        system = self._sample.system
        for lam in sorted(minima, key=distance):
            if not system.at_bound(lam):
                return float(lam)
        return float(min(system.bounds, key=distance)) * (1 - EDGE)

    def variance(self, spread: Floats, excess: float = 0.0) -> Floats:
        """That of both e'Ae, for errors with variances ``spread``; ``excess`` is Var(e_i^2).

        W'W is formed a few rows at a time.
        """
        W, transposed = self.W, self._transposed
        work = np.cumsum((transposed > 0) @ np.diff(W.indptr).astype(float))
        edges = np.flatnonzero(np.diff(work // _PRODUCTS_AT_ONCE)) + 1
        sums = np.zeros((2, 2))
        for start, stop in pairwise([0, *edges, len(spread)]):
            rows = slice(start, stop)
            parts = self._scale * (transposed[rows] @ W), (W[rows] + transposed[rows]) / 2
            for r, s in ((0, 0), (0, 1), (1, 1)):
                product = parts[r].power(2) if r == s else parts[r].multiply(parts[s])
                sums[r, s] += 2 * spread[rows] @ (product @ spread)
        sums[1, 0] = sums[0, 1]
        diagonal = excess * (self._squares - self._removed) ** 2 - 2 * (self._squares * spread) ** 2
        sums[0, 0] += self._scale**2 * diagonal.sum()
        return sums
