"""The estimates at one strength, and along a path of strengths."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from nearfit.models.regression.penalised.problem import Grams, Products
from nearfit.models.regression.penalised.settings import Penalisable
from nearfit.numerics.arrays import Floats, Ints

_STRENGTHS = 40
_STEP = 0.08
_LAST_NODE = 60  # tanh(60 * 0.08) is 0.9999


@dataclass(frozen=True, eq=False)
class Shrunk:
    """``a`` is rho or lambda; ``relaxed`` says whether it was estimated without shrinkage."""

    a: float
    beta: Floats
    standardised: Floats
    relaxed: bool


class PeakSearch(ABC):
    """A way to find the spatial parameter."""

    def __init__(self, problem: Grams) -> None:
        self.problem, self.error = problem, 0.0
        self._unshrunk: dict[bytes, float] = {}

    @abstractmethod
    def peak(self, variance: Callable[[Products], float]) -> float:
        """Where the likelihood is highest, given the error variance at each value."""

    def unshrunk(self, kept: Ints) -> float:
        """The unpenalised estimate on some columns, which many strengths keep alike."""
        if (key := kept.tobytes()) not in self._unshrunk:
            self._unshrunk[key] = self.peak(lambda filtered: filtered.unshrunk(kept)[1])
        return self._unshrunk[key]


class Exact(PeakSearch):
    """Finds the global peak of the likelihood, for the estimates that are reported."""

    def peak(self, variance: Callable[[Products], float]) -> float:
        problem = self.problem
        peak = problem.sample.system.maximise(lambda a: problem.profile(variance(problem.at(a))))
        self.error = peak.error
        return peak.values[0]


class Lattice(PeakSearch):
    """Follows the peak along a path, on nodes whose exact log-determinants all strengths share.

    It climbs from the last peak to the highest node, and takes the top of a cubic there.
    """

    def __init__(self, problem: Grams, start: float) -> None:
        super().__init__(problem)
        system = problem.sample.system
        low, high = system.around(start)
        self._middle, self._half = (high + low) / 2, (high - low) / 2
        self._node = round(
            np.arctanh(np.clip((start - self._middle) / self._half, -0.999, 0.999)) / _STEP
        )
        self._logdet = cache(lambda node: system.logdet(self._value(node)))
        self._filtered = lru_cache(16)(lambda node: problem.at(self._value(node)))

    def _value(self, node: float) -> float:
        return float(self._middle + self._half * np.tanh(_STEP * node))

    def peak(self, variance: Callable[[Products], float]) -> float:
        @cache
        def height(node: int) -> float:
            return self.problem.profile(variance(self._filtered(node))) + self._logdet(node)

        while (best := max((self._node + i for i in (0, -1, 1)), key=height)) != self._node:
            if abs(best) > _LAST_NODE:
                return self._value(best)
            self._node = best
        below, at, above = (height(best + i) for i in (-1, 0, 1))
        side, bend = (1 if above > below else -1), (2 * at - above - below) or 1.0
        third = side * (
            height(best + 2 * side) - 3 * height(best + side) + 3 * at - height(best - side)
        )
        slope = (above - below) / 2 - third / 6
        offset = (slope + third / 2 * (slope / bend) ** 2) / bend
        return self._value(best + np.clip(offset, -1, 1))


def solve(
    model: Penalisable, search: PeakSearch, strength: float, start: Floats | None = None
) -> Shrunk:
    """Maximise the penalised likelihood, and then relax what the model says to."""
    problem = search.problem
    b = np.zeros(problem.penalised.sum()) if start is None else start

    def shrink(filtered: Products) -> float:
        nonlocal b
        b, variance = filtered.shrunk(strength, model.lasso_share, b)
        return variance

    a = search.peak(shrink) if model.hold is None else model.hold
    shrink(filtered := problem.at(a))
    kept = np.flatnonzero(b)
    # With more terms than this, least squares would fit the noise that identifies a.
    relaxed = model.relax != "none" and 2 * len(kept) <= problem.sample.n
    if relaxed and model.hold is None:
        a = search.unshrunk(kept)
        shrink(filtered := problem.at(a))
    if relaxed and model.relax == "all":
        b = filtered.unshrunk(kept)[0]
    return Shrunk(a, problem.coefficients(filtered, b), b, relaxed)


def _without_terms(model: Penalisable, problem: Grams) -> float:
    """The spatial parameter where a path starts."""
    if model.hold is not None:
        return model.hold
    return Exact(problem).peak(lambda filtered: filtered.variance)


def strengths_for(model: Penalisable, problem: Grams) -> Floats:
    """Evenly spaced in logs, down from a strength that leaves nothing, or for ridge 1%."""
    filtered = problem.at(_without_terms(model, problem))
    spread = filtered.variance**0.5
    pull = max(np.abs(filtered.products).max(), 1e-6 * spread)
    top = 1.001 * pull / max(model.lasso_share, 0.01 * pull / spread)
    wide = 2 * len(filtered.products) > problem.sample.n
    return np.geomspace(top, pull * (1e-2 if wide else 1e-4), _STRENGTHS)


def follow(model: Penalisable, problem: Grams, strengths: Floats) -> list[Shrunk]:
    """The solution at each of the descending ``strengths``, each started from the last."""
    held = model.hold is not None
    search = Exact(problem) if held else Lattice(problem, _without_terms(model, problem))
    path: list[Shrunk] = []
    for strength in strengths.tolist():
        path.append(solve(model, search, strength, path[-1].standardised if path else None))
    return path
