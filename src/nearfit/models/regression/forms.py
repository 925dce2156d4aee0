"""The quadratic forms in the scores of rho and lambda.

M removes the effects, and G = W (I - a W)^-1.
"""

from dataclasses import dataclass

import numpy as np

from nearfit.models.regression.point import Point
from nearfit.numerics.arrays import Floats


@dataclass(frozen=True)
class Spread:
    """G on the innovations' scale, or W itself if ``a`` is None."""

    fit: Point
    a: float | None

    def forward(self, V: Floats) -> Floats:
        sample, root = self.fit.sample, self._root(V)
        if self.a is None:
            return sample.graph.matrix @ V
        return root * (sample.graph.matrix @ sample.system.solve(self.a, V / root))

    def backward(self, V: Floats) -> Floats:
        sample, root = self.fit.sample, self._root(V)
        if self.a is None:
            return sample.graph.matrix.T @ V
        return sample.system.solve(self.a, sample.graph.matrix.T @ (root * V), True) / root

    def symmetric(self, V: Floats) -> Floats:
        return (self.forward(V) + self.backward(V)) / 2

    def _root(self, V: Floats) -> float | Floats:
        roots = self.fit.problem.roots
        return 1.0 if roots is None else roots.reshape(-1, *[1] * (V.ndim - 1))

    @property
    def mean(self) -> float:
        """The mean of the diagonal of MGM, over the contrasts."""
        contrasts, a = self.fit.problem.contrasts, self.a or 0.0
        trace = self.fit.sample.system.trace(a) if a else 0.0
        return (contrasts.share * trace - contrasts.periods * contrasts.gain(a)) / contrasts.size

    def square_trace(self, other: "Spread") -> float:
        """Of the product of two forms' matrices, MGM - mean I."""
        sample, contrasts = self.fit.sample, self.fit.problem.contrasts
        a, b, W = self.a or 0.0, other.a or 0.0, sample.graph.matrix
        whole = sample.system.trace_product(a, b) if a or b else W.multiply(W.T).sum()
        lost = contrasts.periods * contrasts.gain(a) * contrasts.gain(b)
        return contrasts.share * whole - lost - contrasts.size * self.mean * other.mean

    def cross_trace(self, other: "Spread") -> float:
        """The same, with one of them transposed."""
        sample, contrasts = self.fit.sample, self.fit.problem.contrasts
        a, b, lost = self.a or 0.0, other.a or 0.0, 0.0
        whole = sample.system.trace_cross(a, b, self.fit.problem.roots)
        if contrasts.periods:
            sums = sample.graph.matrix.T @ np.ones(sample.n)
            received = {each: sample.system.solve(each, sums, True) for each in {a, b}}
            lost = contrasts.periods * float(np.mean(received[a] * received[b]))
        return contrasts.share * whole - lost - contrasts.size * self.mean * other.mean


@dataclass(frozen=True, eq=False)
class Form:
    """The quadratic form e'(MGM - mean I)e / sigma2, whose expectation is 0.

    Each pair of rows is shared equally between the ``parts`` of both.
    """

    forward: Floats  # (MGM - mean I) e / sigma
    both: Floats  # the same, plus its transpose's
    parts: Floats

    @classmethod
    def of(cls, spread: Spread) -> "Form":
        fit = spread.fit
        e = fit.innovations / np.sqrt(fit.sigma2)
        forward, backward = (
            fit.absorb(side(e)) - spread.mean * e for side in (spread.forward, spread.backward)
        )
        return cls(forward, forward + backward, e * (forward + backward) / 2)
