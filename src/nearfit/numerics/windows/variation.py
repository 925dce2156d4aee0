"""A test of whether each coefficient varies over the map at all."""

import numpy as np

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.windows.regressions import LocalRegression, Units, invert
from nearfit.numerics.windows.sums import Windows, weights_of

DRAWS = 499
MOST_ROWS = 10_000
_SITES = 200
_STEP = 3
_REFITS = 3
_BISQUARE_ENP = 2.8  # Bisquare windows of k rows on a plane fit about 2.8 n / k parameters a term.


def variation_test(
    windows: Windows,
    Z: Floats,
    e: Floats,
    b: Floats,
    enp: float,
    noise: Floats,
    units: Ints | None,
    seed: int,
) -> tuple[Floats, Floats]:
    """A statistic and a p-value for each term, by the wild bootstrap.

    The statistic is the largest standardised spread of the term's local coefficients over a
    ladder of windows. The ladder ignores the outcome: at a bandwidth chosen to fit it, chance
    patterns would look real. Each draw holds this term constant, refits the others from their
    departures ``b`` (n, p), and flips the signs of ``noise``, a unit at a time. ``enp`` is the most
    effective parameters that any term has.
    """
    rows = windows.spread_out(MOST_ROWS)
    Z, e, parts, points = Z[rows], e[rows], (Z * b)[rows], windows.points[rows]
    n, p = Z.shape
    owner = np.arange(n) if units is None else _by_first_appearance(units[rows])
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], (owner.max() + 1, DRAWS))
    nulls = _without_each(points, Z, e, parts, enp)
    outcomes = np.column_stack([e, nulls, signs[owner] * noise[rows, None]])
    apart = windows.distances2(points[:: -(-n // _SITES)], points)
    ranked, largest = np.sort(apart), np.full((p, DRAWS + 1), -np.inf)
    k = n
    while k == n or k >= max(8 * p, n / _SITES):
        weights = weights_of("bisquare", apart / (ranked[:, [k - 1]] + windows.least**2))
        gram = np.array([(weights @ (Z * Z[:, [j]])).T for j in range(p)])
        inverse, ridge = invert(gram, weights.sum(axis=1))
        for j in range(p):
            operator = (inverse[j].T @ Z.T) * weights
            precision = (ridge[j] == 0) / np.maximum((operator**2).sum(axis=1), 1e-300)
            found = operator @ outcomes
            draws = np.column_stack([found[:, 0], found[:, [1 + j]] + found[:, 1 + p :]])
            largest[j] = np.maximum(largest[j], _standardised_spread(draws, precision))
        k //= _STEP
    return largest[:, 0], (largest >= largest[:, :1]).mean(axis=1)


def _without_each(points: Floats, Z: Floats, e: Floats, parts: Floats, enp: float) -> Floats:
    """Column j is the fitted departure when term j is constant and the others vary.

    Smoothing flattens the other surfaces, and what it misses would be charged to term j, so
    their residuals are smoothed again a few times, in windows of ``enp`` parameters a term.
    """
    (n, p), windows = Z.shape, Windows(points, e, "bisquare", adaptive=True)
    k, units = min(max(round(_BISQUARE_ENP * n / enp), 6 * p), n), Units(windows, None)
    Z, e = Z[windows.order], e[windows.order]
    nulls = (parts.sum(axis=1)[:, None] - parts)[windows.order]
    for j in range(p if p > 1 else 0):
        others = np.delete(Z, j, axis=1)
        for _ in range(_REFITS):
            departures = LocalRegression(units, others, e - nulls[:, j]).departures(k)[0]
            nulls[:, j] += (others * departures).sum(axis=1)
    return windows.restored(nulls)


def _standardised_spread(draws: Floats, precision: Floats) -> Floats:
    """The cube root of each column's weighted variance, which is about normal, as a z-score."""
    share = precision / (precision.sum() or 1.0)
    spread = np.cbrt(share @ (draws - share @ draws) ** 2)
    return (spread - spread[1:].mean()) / (spread[1:].std() or 1.0)


def _by_first_appearance(codes: Ints) -> Ints:
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]
