"""The search for the Matern covariance of greatest restricted likelihood.

It moves in the logarithms of the reach (range * sqrt(8 smoothness), where the correlation is near
0.13 whatever the smoothness), the smoothness, and the nugget over the partial sill. The partial
sill itself has a closed form. Steps are Fisher scoring's, in a trust region, with a secant
correction for the ridges along which small samples leave the information a poor guide.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from scipy.optimize import lsq_linear

from nearfit.errors import DataError
from nearfit.models.process.gp.covariance import LEAST_SHARE, Covariance
from nearfit.models.process.gp.likelihood import GLS, Likelihood
from nearfit.models.process.gp.sites import Sites
from nearfit.numerics.arrays import Floats, Ints

_SMOOTHNESS_BOUNDS = (0.1, 5.0)
_LONGEST_REACH = 30  # times the data's extent
_NOISE_BOUNDS = (LEAST_SHARE, 1e4)
# Starting pairs of smoothness and noise. Rival peaks are mostly a trouble of small samples.
_SHAPES = tuple(product((0.5, 2.5), (0.4, 0.03, 4.0)))
_FEW_SITES = 200
_DIFFERENCE = 1e-4
_WIDEST_STEP = 2.0
_MOST_STEPS = 60
SINGULAR = (
    "The covariance is singular at these places: some are too close for so smooth a field. "
    "Give a larger nugget, or a shorter range."
)


@dataclass(frozen=True, eq=False)
class SearchPoint:
    position: Floats
    covariance: Covariance
    regression: GLS
    loglik: float


@dataclass(frozen=True, eq=False)
class CovarianceSearch:
    """Each parameter that is not None is held at its value."""

    sites: Sites
    range: float | None
    smoothness: float | None
    partial_sill: float | None
    nugget: float | None

    @cached_property
    def free(self) -> Ints:
        held = self.nugget == 0 or None not in (self.nugget, self.partial_sill)
        return np.flatnonzero([self.range is None, self.smoothness is None, not held])

    @cached_property
    def bounds(self) -> Floats:
        # A field that dies out between neighbours cannot be told from a nugget.
        reaches = np.median(self.sites.gaps) / 2, _LONGEST_REACH * self.sites.extent
        return np.log([reaches, _SMOOTHNESS_BOUNDS, _NOISE_BOUNDS]).T

    def trial(self, likelihood: Likelihood, position: Floats) -> SearchPoint | None:
        reach, smoothness, noise = np.exp(position).tolist()
        smoothness = self.smoothness or smoothness
        range_ = self.range or reach / (8 * smoothness) ** 0.5
        if self.nugget == 0:
            noise = _NOISE_BOUNDS[0]
        elif self.nugget and self.partial_sill:
            noise = max(self.nugget / self.partial_sill, LEAST_SHARE)
        if (fit := likelihood.at(range_, smoothness, noise)) is None:
            return None
        sill = self.partial_sill or (self.nugget / noise if self.nugget else fit.squares / fit.df)
        found = Covariance("matern", range_, smoothness, sill, self.nugget or noise * sill)
        return SearchPoint(position, found, fit, fit.loglik(sill, restricted=True))

    def start(self, likelihood: Likelihood) -> SearchPoint:
        """The best of a coarse grid, since the likelihood may have several peaks."""
        reaches = np.geomspace(2 * np.median(self.sites.gaps), self.sites.extent, 4)
        shapes = _SHAPES if len(self.sites) <= _FEW_SITES else _SHAPES[:1]
        grid = product(reaches if self.range is None else [1.0], shapes)
        trials = [t for r, shape in grid if (t := self.trial(likelihood, np.log([r, *shape])))]
        if not trials:
            raise DataError(SINGULAR)
        return max(trials, key=lambda trial: trial.loglik)

    def climb(
        self, likelihood: Likelihood, here: SearchPoint, tolerance: float, steps: int = _MOST_STEPS
    ) -> SearchPoint:
        """Step uphill until less than ``tolerance`` of log-likelihood is in prospect."""
        free, radius = self.free, _WIDEST_STEP
        low, high = self.bounds[:, free]
        before: tuple[Floats, Floats] | None = None
        for _ in range(steps if len(free) else 0):
            if (slopes := self._slopes(likelihood, here)) is None:
                break
            gradient, curvature = slopes
            if before is not None:
                curvature = _with_secant(curvature, before[0], before[1] - gradient)
            while True:
                at = here.position[free]
                box = np.maximum(low - at, -radius), np.minimum(high - at, radius)
                step = _best_step(gradient, curvature, *box)
                promised = gradient @ step - step @ curvature @ step / 2
                if promised < tolerance * min(radius, 1) or radius < 1e-3:
                    return here
                position = here.position.copy()
                position[free] += step
                there = self.trial(likelihood, position)
                kept = (there.loglik - here.loglik) / promised if there else -1.0
                radius = np.abs(step).max() / 3 if kept < 0.2 else min(2 * radius, _WIDEST_STEP)
                if there and kept > 0:
                    before, here = (step, gradient), there
                    break
        return here

    def _slopes(self, likelihood: Likelihood, here: SearchPoint) -> tuple[Floats, Floats] | None:
        """The gradient and the information, by differences.

        A normal conditional of mean m and deviation s has information (dm dm' + 2 ds ds') / s^2.
        """
        fit, known, root = here.regression, here.covariance, np.sqrt(likelihood.weights)
        rises, changes = [], []
        for axis in self.free:
            there = self.trial(likelihood, here.position + _DIFFERENCE * np.eye(3)[axis])
            if there is None:
                return None
            moved, other = there.regression, there.covariance
            mean = (moved.innovations - fit.innovations) / (fit.sd * known.scale**0.5)
            spread = np.log(moved.sd / fit.sd) + np.log(other.scale / known.scale) / 2
            within = np.log(other.nugget / known.nugget) * (likelihood.repeats / 2) ** 0.5
            changes.append(np.concatenate([root * mean, root * 2**0.5 * spread, [within]]))
            rises.append(there.loglik - here.loglik)
        jacobian = np.array(changes) / _DIFFERENCE
        return np.array(rises) / _DIFFERENCE, jacobian @ jacobian.T


def _with_secant(curvature: Floats, step: Floats, fall: Floats) -> Floats:
    """Powell's damped BFGS update, for a gradient that fell by ``fall`` over a short ``step``."""
    expected = curvature @ step
    along = step @ expected
    if np.abs(step).max() > 1 or along <= 1e-12:
        return curvature
    if step @ fall < 0.2 * along:
        share = 0.8 * along / (along - step @ fall)
        fall = share * fall + (1 - share) * expected
    return curvature - np.outer(expected, expected) / along + np.outer(fall, fall) / (step @ fall)


def _best_step(gradient: Floats, curvature: Floats, low: Floats, high: Floats) -> Floats:
    """The top of the quadratic within a box."""
    sizes, axes = np.linalg.eigh(curvature)
    roots = np.sqrt(np.maximum(sizes, 1e-12 * sizes[-1] + 1e-12))
    target = axes.T @ gradient / roots
    step = axes @ (target / roots)
    if ((low <= step) & (step <= high)).all():
        return step
    return lsq_linear(roots[:, None] * axes.T, target, (low, high), method="bvls").x
