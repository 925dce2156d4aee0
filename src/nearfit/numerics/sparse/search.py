"""Global search for the peak of a profile likelihood plus one log-determinant a parameter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nearfit.numerics.arrays import Floats

# The search stops this far, relatively, from a bound, where the log-determinant is infinite.
EDGE = 1e-6

Interval = tuple[float, float]
Curve = Callable[[float], float]


@dataclass(frozen=True)
class Peak:
    """A maximum. ``error`` bounds the parameters' approximation error, and is 0 when exact."""

    values: tuple[float, ...]
    logdet: float
    error: float


class ProfileLikelihood(Protocol):
    """The part of a concentrated log-likelihood that is not a log-determinant."""

    def __call__(self, point: Floats) -> float: ...

    def starts(self, logdet: Curve, interval: Interval) -> list[Floats]:
        """A point near each local maximum."""


@dataclass(frozen=True)
class OneParameter:
    profile: Curve

    def __call__(self, point: Floats) -> float:
        return self.profile(float(point[0]))

    def starts(self, logdet: Curve, interval: Interval) -> list[Floats]:
        grid = _grid(interval, 12)
        heights = np.array([self.profile(a) + logdet(a) for a in grid.tolist()])
        return [grid[[i]] for i in _summits(heights)]


@dataclass(frozen=True)
class TwoParameters:
    """Points are (rho, lambda); ``profile`` takes lambda and an array of rho."""

    profile: Callable[[float, Floats], Floats]

    def __call__(self, point: Floats) -> float:
        return float(self.profile(float(point[1]), point[:1])[0])

    def starts(self, logdet: Curve, interval: Interval) -> list[Floats]:
        # The peaks lie on a ridge much narrower than any grid, so follow its crest along lambda.
        rhos, lambdas = _grid(interval, 100), _grid(interval, 25).tolist()
        logdets = np.array([logdet(rho) for rho in rhos.tolist()])
        crest = [_vertex(rhos, self.profile(lam, rhos) + logdets + logdet(lam)) for lam in lambdas]
        heights = np.array([height for _, height in crest])
        return [np.array([crest[i][0], lambdas[i]]) for i in _summits(heights)]


def _grid(interval: Interval, steps: int) -> Floats:
    """Points on both sides of zero that crowd towards the ends, where curves bend most."""
    shares = np.sin(np.linspace(0, np.pi / 2, steps + 1))
    return np.concatenate([interval[0] * shares[:0:-1], interval[1] * shares])


def _summits(heights: Floats) -> list[int]:
    padded = np.concatenate([[-np.inf], np.nan_to_num(heights, nan=-np.inf), [-np.inf]])
    return np.flatnonzero((padded[1:-1] > padded[:-2]) & (padded[1:-1] >= padded[2:])).tolist()


def _vertex(grid: Floats, heights: Floats) -> tuple[float, float]:
    """The top of the parabola through the highest point and its two neighbours."""
    i = int(heights.argmax())
    if i in (0, len(grid) - 1):
        return grid[i], heights[i]
    left, right = grid[i - 1] - grid[i], grid[i + 1] - grid[i]
    rise, fall = (heights[i - 1] - heights[i]) / left, (heights[i + 1] - heights[i]) / right
    bend = (fall - rise) / (right - left)
    slope = rise - bend * left
    return grid[i] - slope / (2 * bend), heights[i] - slope**2 / (4 * bend)


@dataclass(frozen=True)
class Surface:
    """A profile plus a log-determinant curve for each parameter, smooth within ``bounds``."""

    profile: ProfileLikelihood
    curves: Sequence[Curve]
    bounds: Sequence[Interval]

    def __call__(self, point: Floats) -> float:
        return self.profile(point) + self.logdet(point)

    def logdet(self, point: Floats) -> float:
        return sum(curve(a) for curve, a in zip(self.curves, point.tolist(), strict=True))

    def room(self, point: Floats) -> Floats:
        return np.array([min(a - b[0], b[1] - a) for a, b in zip(point, self.bounds, strict=True)])

    def slopes(self, point: Floats, height: float) -> tuple[Floats, Floats]:
        """Gradient and Hessian by central differences."""
        sizes = 5e-5 * self.room(point)
        up = np.array([self(point + step) for step in np.diag(sizes)]) - height
        down = np.array([self(point - step) for step in np.diag(sizes)]) - height
        hessian = np.diag((up + down) / sizes**2)
        if len(point) == 2:
            both = self(point + sizes) + self(point - sizes) - 2 * height
            hessian[0, 1] = hessian[1, 0] = (both - up.sum() - down.sum()) / (2 * sizes.prod())
        return (up - down) / (2 * sizes), hessian

    def climb(self, point: Floats, low: Floats | float, high: Floats | float) -> Floats:
        """Newton's method, kept uphill and inside the box from ``low`` to ``high``."""
        height = self(point)
        for _ in range(100):
            gradient, hessian = self.slopes(point, height)
            free = np.where(gradient > 0, point < high, point > low)
            if not (free.any() and np.isfinite(hessian).all()):
                break
            bends, axes = np.linalg.eigh(hessian[free][:, free])
            step, room = np.zeros(len(point)), self.room(point)
            step[free] = axes @ (gradient[free] @ axes / (np.abs(bends) + 1e-12))
            step /= max(1.0, np.abs(step / room).max() / 0.9)
            while True:
                trial = np.clip(point + step, low, high)
                reached, size = self(trial), np.abs(step / room).max()
                # Rounding hides the gain of a very short step, which needs no test anyway.
                if reached >= height or size < 1e-5:
                    break
                step /= 2
            point, height = trial, reached
            if size < 1e-6:
                break
        return point


def local_peaks(
    profile: ProfileLikelihood, logdet: Curve, bounds: Interval, edge: float = EDGE
) -> list[tuple[float, Floats]]:
    """Height and place of every distinct local maximum, highest first."""
    low, high = (bound * (1 - edge) for bound in bounds)
    peaks: list[tuple[float, Floats]] = []
    for start in profile.starts(logdet, (low, high)):
        surface = Surface(profile, [logdet] * len(start), [bounds] * len(start))
        point = surface.climb(start, low, high)
        if all(np.abs(point - other).max() > 1e-4 * high for _, other in peaks):
            peaks.append((surface(point), point))
    return sorted(peaks, key=lambda peak: -peak[0])
