"""What absorbing effects does to a likelihood, and the quadratic forms in its scores.

M removes the effects, and G = W (I - a W)^-1.
"""

from dataclasses import dataclass

import numpy as np

from nearfit.models.regression.point import Point
from nearfit.models.regression.problem import Problem
from nearfit.models.regression.regressors import row_sums_vary
from nearfit.numerics.arrays import Floats
from nearfit.numerics.sparse.signs import probe_blocks

_PROBE_ENTRIES, _FEWEST_PROBES = 400_000, 8


@dataclass(frozen=True)
class Contrasts:
    """Lee and Yu (2010): the likelihood of the ``size`` contrasts that are free of the effects.

    Its determinant is ``share`` times that of all rows, less ``periods`` times log(1 - a s), where
    s is the ``row_sum``. That is exact in a balanced panel whose row sums are equal (or which has
    only unit effects). For other effects ``periods`` is set so that the slope at a = 0 is right.
    """

    size: int
    share: float = 1.0
    periods: float = 0
    row_sum: float = 0.0

    @classmethod
    def of(cls, problem: Problem) -> "Contrasts":
        if "contrasts" not in (known := vars(problem)):
            known["contrasts"] = cls._of(problem)
        return known["contrasts"]

    @classmethod
    def _of(cls, problem: Problem) -> "Contrasts":
        sample, rank = problem.sample, problem.absorbed
        if not (rank and problem.model.lee_yu):
            return cls(sample.n)
        W, row_sum = sample.graph.matrix, float(sample.graph.row_sums.mean())
        if sample.design.groups:
            count = max(_PROBE_ENTRIES // sample.n, _FEWEST_PROBES)
            probes = probe_blocks(np.argsort(sample.order).astype(float), count)
            parts = (block - problem.effects.remove(block) for block in probes)
            periods = max(sum(float(np.vdot(part, W @ part)) for part in parts) / row_sum, 0)
        else:
            periods = rank - sample.layout.units * (problem.model.effects != "time")
        if periods and row_sums_vary(sample.graph) and sample.graph.scaling != "row":
            row_sum = min(row_sum, 1 / sample.system.bounds[1])
        return cls(sample.n - rank, 1 - (rank - periods) / sample.n, periods, row_sum)

    def lost(self, a: float | Floats) -> float | Floats:
        return self.periods * np.log(np.abs(1 - a * self.row_sum)) if self.periods else 0.0

    def gain(self, a: float) -> float:
        """The eigenvalue of G that the period effects take away."""
        return self.row_sum / (1 - a * self.row_sum) if self.periods else 0.0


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
        contrasts, a = Contrasts.of(self.fit.problem), self.a or 0.0
        trace = self.fit.sample.system.trace(a) if a else 0.0
        return (contrasts.share * trace - contrasts.periods * contrasts.gain(a)) / contrasts.size

    def square_trace(self, other: "Spread") -> float:
        """Of the product of two forms' matrices, MGM - mean I."""
        sample, contrasts = self.fit.sample, Contrasts.of(self.fit.problem)
        a, b, W = self.a or 0.0, other.a or 0.0, sample.graph.matrix
        whole = sample.system.trace_product(a, b) if a or b else W.multiply(W.T).sum()
        lost = contrasts.periods * contrasts.gain(a) * contrasts.gain(b)
        return contrasts.share * whole - lost - contrasts.size * self.mean * other.mean

    def cross_trace(self, other: "Spread") -> float:
        """The same, with one of them transposed."""
        sample, contrasts = self.fit.sample, Contrasts.of(self.fit.problem)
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


def lag_signal(fit: Point) -> Floats:
    """The mean of the whitened Wy, net of the effects."""
    if "lag_signal" not in (known := vars(fit)):
        mean = fit.sample.graph.lag(fit.multiplier.solve(fit.trend)) if fit.rhos else 0 * fit.trend
        known["lag_signal"] = fit.absorb(fit.whiten(mean))
    return known["lag_signal"]
