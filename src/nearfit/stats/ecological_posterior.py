"""King's model: areas' rates (b, w) come from one normal distribution, cut to the unit square.

On an area's line, (b, w) = (t + (1 - x) s, t - x s). The gap s = b - w is a truncated normal, so
the integral along the line has a closed form. That leaves five parameters, a row of ``theta``:
two means, two log standard deviations and the correlation's inverse tanh.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special

from nearfit.numerics.arrays import Floats
from nearfit.progress import announce
from nearfit.stats.ecological import AreaShares
from nearfit.stats.inference import LEVEL

ENOUGH_DRAWS = 400
_DRAWS, _MOST_ROUNDS, _TAIL_DF = 1000, 20, 4
_VALUES_AT_ONCE = 200_000
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(48)
# A line through a corner has no length and so no likelihood; it is moved this far inside.
_CORNER = 1e-4


@dataclass(frozen=True, eq=False)
class RatePosterior:
    """Each area's ``mean``, ``low`` and ``high``, (2, n), and draws of the ``overall`` rates."""

    mean: Floats
    low: Floats
    high: Floats
    overall: Floats
    effective_draws: float


def posterior(margins: AreaShares, seed: int) -> RatePosterior:
    random = np.random.default_rng(seed)
    theta, effective = _parameter_draws(margins, random)
    n, weights = len(margins.x), margins.weights
    summary, overall = np.empty((3, 2, n)), np.zeros((2, len(theta)))
    step = _VALUES_AT_ONCE // len(theta)
    for start in range(0, n, step):
        announce("Estimating each area's rates", start, n)
        rows = slice(start, start + step)
        x, t = margins.x[rows], margins.t[rows]
        _, centre, sd = _along_lines(theta, x, t)
        low, high = _gap_bounds(x, t)
        gap = centre + sd * _truncated_normal((low - centre) / sd, (high - centre) / sd, random)
        gap = gap.clip(low, high)
        rates = np.array([t + (1 - x) * gap, t - x * gap])
        summary[0, :, rows] = rates.mean(axis=1)
        summary[1:, :, rows] = np.quantile(rates, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=1)
        overall += (rates * weights[:, None, rows]).sum(axis=2)
    mean, low, high = summary.clip(*margins.bounds())
    return RatePosterior(mean, low, high, overall, effective)


def prior(margins: AreaShares) -> tuple[Floats, Floats]:
    """The means and standard deviations of the five parameters' normal priors.

    They shrink to the scale of a rate that the bounds confine near 0 or 1.
    """
    low, high = map(margins.overall, margins.bounds())
    unit = (4 * np.minimum(high, 1 - low)).clip(1e-9, 1)
    centre = np.where(high < 1 - low, unit / 2, 1 - unit / 2)
    return np.r_[centre, np.log(0.15 * unit), 0], np.r_[unit / 2, 1, 1, 0.5]


def log_likelihood(theta: Floats, x: Floats, t: Floats) -> Floats:
    """The log density of t given x, summed over areas, for each row of ``theta``."""
    # The move must stay small beside the shares of a rare outcome.
    inset = np.minimum(t, 1 - t)[(t > 0) & (t < 1)].min(initial=2 * _CORNER) / 2
    t = t.clip(inset, 1 - inset)
    low, high = _gap_bounds(x, t)
    sums = []
    for block in np.array_split(theta, min(len(theta), len(theta) * len(x) // _VALUES_AT_ONCE + 1)):
        density, centre, sd = _along_lines(block, x, t)
        sums.append((density + _log_between((low - centre) / sd, (high - centre) / sd)).sum(axis=1))
    return np.concatenate(sums) - len(x) * _log_mass_in_square(theta)


def _unpacked(theta: Floats) -> tuple[Floats, ...]:
    columns = theta.T[:, :, None]
    return *columns[:2], *np.exp(columns[2:4]), np.tanh(columns[4])


def _gap_bounds(x: Floats, t: Floats) -> tuple[Floats, Floats]:
    low, high = AreaShares(x, t, np.ones_like(x)).bounds()
    return low[0] - high[1], high[0] - low[1]


def _along_lines(theta: Floats, x: Floats, t: Floats) -> tuple[Floats, Floats, Floats]:
    """Before truncation: the log density of t, and the mean and sd of the gap given t."""
    mean_b, mean_w, sd_b, sd_w, rho = _unpacked(theta)
    with_b = x * sd_b**2 + (1 - x) * (rho * sd_b * sd_w)
    with_w = (1 - x) * sd_w**2 + x * (rho * sd_b * sd_w)
    variance = x * with_b + (1 - x) * with_w
    error = t - mean_w - x * (mean_b - mean_w)
    density = -(np.log(2 * np.pi * variance) + error**2 / variance) / 2
    centre = mean_b - mean_w + (with_b - with_w) * error / variance
    return density, centre, sd_b * sd_w * np.sqrt((1 - rho**2) / variance)


def _log_between(low: Floats, high: Floats) -> Floats:
    """log P(low < Z < high), from the lower tail, where it keeps its digits."""
    top = special.log_ndtr(np.minimum(high, -low))
    bottom = special.log_ndtr(np.minimum(low, -high))
    return top + np.log(np.maximum(-np.expm1(bottom - top), 1e-300))


def _truncated_normal(low: Floats, high: Floats, random: np.random.Generator) -> Floats:
    below = special.log_ndtr(np.minimum(low, -high))
    within = _log_between(low, high) - random.exponential(size=low.shape)
    return np.where(high > -low, -1, 1) * special.ndtri_exp(np.logaddexp(below, within).clip(max=0))


def _log_mass_in_square(theta: Floats) -> Floats:
    """By quadrature over b, around the densest point of the square, which may be far in a tail."""
    mean_b, mean_w, sd_b, sd_w, rho = _unpacked(theta)
    b_ends, w_ends = (-mean_b / sd_b, (1 - mean_b) / sd_b), (-mean_w / sd_w, (1 - mean_w) / sd_w)
    peak = (rho * np.clip(0, *w_ends)).clip(*b_ends)
    rest = np.sqrt(1 - rho**2)
    # Beyond this many standard deviations the density is under exp(-24) of the peak's.
    reach = np.sqrt(peak**2 + (((rho * peak).clip(*w_ends) - rho * peak) / rest) ** 2 + 49)
    # Under a strong correlation, only a narrow range of b keeps w inside the square.
    with np.errstate(divide="ignore"):
        ends = np.sort([(w_ends[0] - reach * rest) / rho, (w_ends[1] + reach * rest) / rho], axis=0)
    low = np.max([b_ends[0], peak - 7, -reach, ends[0]], axis=0)
    high = np.min([b_ends[1], peak + 7, reach, ends[1]], axis=0)
    z = (low + high) / 2 + (high - low) / 2 * _NODES
    inside = _log_between((w_ends[0] - rho * z) / rest, (w_ends[1] - rho * z) / rest)
    logs = inside - z**2 / 2 + np.log(_NODE_WEIGHTS * (high - low) / np.sqrt(8 * np.pi))
    return np.logaddexp.reduce(logs, axis=1)


def _parameter_draws(margins: AreaShares, random: np.random.Generator) -> tuple[Floats, float]:
    """Importance sampling from Student distributions, each fitted to the draws before it."""
    prior_mean, prior_sd = prior(margins)

    def log_posterior(z: Floats) -> Floats:
        """Of parameters in prior standard deviations; beyond 12 there is no mass to speak of."""
        theta = prior_mean + prior_sd * z.clip(-12, 12)
        return log_likelihood(theta, margins.x, margins.t) - (z**2).sum(axis=1) / 2

    centre, spread = _mode(log_posterior)
    proposals: list[tuple[Floats, Any]] = []
    z, logs = np.empty((0, 5)), np.empty(0)
    for done in range(_MOST_ROUNDS):
        announce("Sampling the distribution of rates", done, _MOST_ROUNDS)
        proposals.append((centre, np.linalg.cholesky(spread)))
        scale = np.sqrt(_TAIL_DF / random.chisquare(_TAIL_DF, (_DRAWS, 1)))
        new = centre + scale * random.normal(size=(_DRAWS, 5)) @ proposals[-1][1].T
        z, logs = np.vstack([z, new]), np.append(logs, log_posterior(new))
        mixture = np.logaddexp.reduce([_log_student(z, *each) for each in proposals])
        weights = special.softmax(logs - mixture)
        if (effective := 1 / (weights**2).sum()) >= ENOUGH_DRAWS:
            break
        # A few heavy draws move the proposal only part of the way.
        trust = effective / (effective + 10)
        spread = (1 - trust) * spread + trust * np.cov(z.T, aweights=weights, ddof=0)
        centre = (1 - trust) * centre + trust * weights @ z
    chosen = np.searchsorted(np.cumsum(weights), (np.arange(_DRAWS) + 0.5) / _DRAWS)
    return prior_mean + prior_sd * z[chosen].clip(-12, 12), float(effective)


def _mode(log_posterior: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
    """The mode, and the covariance that its curvature implies, no wider than the prior's."""

    def descent(z: Floats) -> tuple[float, Floats]:
        values = -log_posterior(z + 1e-5 * np.vstack([np.zeros(5), np.eye(5), -np.eye(5)]))
        return values[0], (values[1:6] - values[6:]) / 2e-5

    found = optimize.minimize(
        descent, np.zeros(5), jac=True, method="L-BFGS-B", bounds=[(-10, 10)] * 5
    )
    hessian = np.array([descent(found.x + h)[1] - descent(found.x - h)[1] for h in np.eye(5) / 1e3])
    values, vectors = np.linalg.eigh((hessian + hessian.T) * 1e3 / 4)
    return found.x, vectors / values.clip(1, 1e12) @ vectors.T


def _log_student(z: Floats, centre: Floats, root: Floats) -> Floats:
    distance = (((z - centre) @ np.linalg.inv(root).T) ** 2).sum(axis=1)
    return -np.log(np.diag(root)).sum() - (_TAIL_DF + 5) / 2 * np.log1p(distance / _TAIL_DF)
