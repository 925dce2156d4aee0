"""The search for variance ratios, and how well they are known, for any likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats

_STEP, _SETTLED, _LONGEST_MOVE = 1e-3, 1e-4, 2.0
_MOST_MOVES, _MOST_HALVINGS = 100, 12


@dataclass(frozen=True, eq=False)
class Profiled:
    """At some ratios: minus twice the log-likelihood, and the best of the other parameters."""

    deviance: float
    sigma2: float
    beta: Floats
    covariance: Floats


@dataclass(frozen=True, eq=False)
class Doubt:
    """The ``covariance`` of the free ratios' coordinates, and the slopes in those of beta's
    covariance (free, k, k) and of the log of each variance (free, ratios)."""

    covariance: Floats
    of_beta: Floats
    of_variances: Floats


class VarianceCriterion(ABC):
    """The search is in log(1 + ratio * units), where the deviance is nearly a parabola and still
    has a slope at zero. ``units`` are a typical group's weight, and ``most`` bounds the ratios."""

    units: Floats
    most: Floats

    @abstractmethod
    def at(self, ratios: Floats) -> Profiled: ...

    def _at(self, x: Floats) -> Profiled:
        return self.at(np.expm1(x) / self.units)

    def best(self, start: Floats) -> Floats:
        """By Newton's method, with any ratio that presses on a bound held there."""

        def deviance(x: Floats) -> float:
            return self._at(x).deviance

        x, top = np.log1p(start * self.units), np.log1p(self.most * self.units)
        value = deviance(x)
        for _ in range(_MOST_MOVES):
            centre = np.maximum(x, _STEP)
            slope, bend = _derivatives(deviance, centre, value if (centre == x).all() else None)
            slope += bend @ (x - centre)
            if not (free := ~((x <= 0) & (slope > 0) | (x >= top) & (slope < 0))).any():
                break
            sizes, axes = np.linalg.eigh(bend[np.ix_(free, free)])
            move = np.zeros(len(x))
            move[free] = -axes @ (slope[free] @ axes / np.maximum(abs(sizes), 1e-3))
            move /= max(np.abs(move).max() / _LONGEST_MOVE, 1)
            for halvings in range(_MOST_HALVINGS):
                tried = np.clip(x + move / 2**halvings, 0, top)
                if (reached := deviance(tried)) <= value:
                    break
            else:
                break  # Rounding hides any further gain.
            moved, x, value = np.abs(tried - x).max(), tried, reached
            if moved < _SETTLED:
                break
        else:
            raise DataError("The variances of the random effects did not converge. Use fewer sets.")
        return np.expm1(x) / self.units

    def doubt(self, ratios: Floats) -> Doubt:
        """From the curvature at the best ``ratios``. One that is zero is held there."""
        x = np.log1p(ratios * self.units)
        axes = np.eye(len(x))[x > _STEP]
        sides = [(self._at(x + _STEP * axis), self._at(x - _STEP * axis)) for axis in axes]
        bend = _derivatives(lambda z: self._at(x + z @ axes).deviance, np.zeros(len(axes)))[1]
        sizes, turn = np.linalg.eigh(bend)
        of_sigma2 = np.array([np.log(up.sigma2 / down.sigma2) for up, down in sides]) / (2 * _STEP)
        return Doubt(
            2 * (turn / np.maximum(sizes, 1e-3)) @ turn.T,
            np.array([up.covariance - down.covariance for up, down in sides]) / (2 * _STEP),
            axes / -np.expm1(-np.maximum(x, _STEP)) + of_sigma2[:, None],
        )


def plausible_ratios(ratio: float, units: float, df: int, count: int = 5) -> Floats:
    """Equally likely ratios, given an estimate from equal groups and a flat prior on their sd."""
    x, spread = np.log1p(ratio * units), np.sqrt(2 / df)
    edges = np.linspace(max(x - 5 * spread, 0), x + 8 * spread, 201)
    gaps = (edges[1:] + edges[:-1]) / 2 - x
    chances = np.diff(np.sqrt(np.expm1(edges))) * np.exp(-df / 2 * (gaps + np.expm1(-gaps)))
    below = np.append(0, np.cumsum(chances)) / chances.sum()
    return np.expm1(np.interp((np.arange(count) + 0.5) / count, below, edges)) / units


def _derivatives(
    function: Callable[[Floats], float], x: Floats, value: float | None = None
) -> tuple[Floats, Floats]:
    value, steps = function(x) if value is None else value, _STEP * np.eye(len(x))
    up, down = (np.array([function(x + sign * step) for step in steps]) for sign in (1, -1))
    bend = np.diag(up + down - 2 * value)
    for i, j in combinations(range(len(x)), 2):
        both = function(x + steps[i] + steps[j]) + function(x - steps[i] - steps[j]) - 2 * value
        bend[i, j] = bend[j, i] = (both - bend[i, i] - bend[j, j]) / 2
    return (up - down) / (2 * _STEP), bend / _STEP**2
