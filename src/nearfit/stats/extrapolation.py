"""Where a short series goes next, averaged over ways in which it may wander, drift and recur."""

from itertools import product

import numpy as np

from nearfit.numerics.arrays import Floats

_MOST_PERIODS = 120
# Variances beside that of one step's noise and wandering together.
_WANDERING, _DRIFTS, _SEASONS = (0.0, 0.03, 0.2, 0.6, 1.0), (0.0, 0.01, 0.3), (0.5, 5.0, 50.0)
_CYCLES = (4, 7, 12, 52)  # quarters, days, months, weeks
_CYCLES_SEEN = 1.25


def extrapolate(times: Floats, values: Floats, later: Floats) -> tuple[Floats, Floats]:
    """The mean and variance at ``later`` times of a series seen at rising ``times``.

    It is a random walk plus noise, perhaps with a trend and a season. Each mix of those on a grid
    counts by its restricted likelihood, and half the prior is on having no season.
    """
    times, values = times[-_MOST_PERIODS:], values[-_MOST_PERIODS:]
    n, changes = len(times) - 1, values[:-1] - values[-1]
    if not changes.any():
        return np.full(len(later), values[-1]), np.zeros(len(later))
    gaps = np.diff(times)
    clock = np.append(0, np.maximum(np.rint(gaps / np.median(gaps)), 1).cumsum())
    ahead = np.maximum(np.rint((later - times[-1]) * clock[-1] / np.ptp(times)), 1)
    steps, which = np.unique(ahead, return_inverse=True)
    # Differences from the last value, at time 0, are free of the series' level.
    t = np.append(clock[:-1] - clock[-1], steps)
    a, b = np.append(t[:n], 0.0)[:, None], t[None, :]

    def of_differences(by_lag: Floats, from_last: Floats) -> Floats:
        """Of a stationary part of unit variance: (n + 1, n + steps), the variances last."""
        found = by_lag - from_last - np.append(from_last[:n], 1.0)[:, None] + 1
        found[-1] = 2 - 2 * from_last
        return found

    def recurring(lags: Floats, cycle: int) -> Floats:
        return 0.9 * np.exp(-2 * np.sin(np.pi * lags / cycle) ** 2) + 0.1 * (lags % cycle == 0)

    noise = of_differences(1.0 * (a == b), np.zeros(len(t)))
    walk, trend = (np.abs(a) + np.abs(b) - np.abs(a - b)) / 2, a * b
    walk[-1], trend[-1] = np.abs(t), t**2
    seasons = [
        size * of_differences(recurring(a - b, cycle), recurring(t, cycle))
        for cycle, size in product(_CYCLES, _SEASONS)
        if clock[-1] >= _CYCLES_SEEN * cycle
    ]
    priors = [1.0, *(1 / len(seasons) for _ in seasons)]
    found = []
    for share, drift, (season, prior) in product(
        _WANDERING, _DRIFTS, zip([0 * noise, *seasons], priors, strict=True)
    ):
        covariance = share * walk + (1 - share) * noise + drift * trend + season
        past, cross = covariance[:n, :n], covariance[:n, n:]
        solved = np.linalg.solve(past, np.column_stack([changes, cross]))
        squares = changes @ solved[:, 0]
        evidence = np.log(prior) - (np.linalg.slogdet(past)[1] + n * np.log(squares)) / 2
        left = covariance[-1, n:] - (cross * solved[:, 1:]).sum(axis=0)
        found.append((evidence, solved[:, 0] @ cross, left * squares / max(n - 2, 1)))
    evidences, means, variances = map(np.array, zip(*found, strict=True))
    weights = np.exp(evidences - evidences.max())
    mean = np.average(means, 0, weights)
    return values[-1] + mean[which], np.average(variances + (means - mean) ** 2, 0, weights)[which]
