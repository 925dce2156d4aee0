"""Compiled loops of the permutation tests."""

import numpy as np

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.compiled import fast_kernel, kernel

_STEP = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _below(state: np.uint64, bound: int) -> int:
    """A random integer in [0, bound) from a counter, by SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(((bits >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))  # type: ignore[return-value]


@fast_kernel
def rotated_forms(
    indptr: Ints,
    ends: Ints,
    weights: Floats,
    diagonal: Floats,
    seats: Ints,
    ring: Floats,
    count: int,
) -> Floats:
    """z'(W + diag(diagonal))z where z[i] = ring[seats[i] + turn], for each turn below ``count``.

    ``ends`` holds the seat of each link's far end. Successive turns read successive values, so
    the inner loops vectorise and nothing is shuffled.
    """
    forms, lags = np.zeros(count), np.empty(count)
    for i in range(len(seats)):
        own, link, last = ring[seats[i] :], indptr[i], indptr[i + 1]
        for turn in range(count):
            lags[turn] = diagonal[i] * own[turn]
        while link + 3 <= last:  # Three links at once save most of the loads and stores of lags.
            a, b, c = ring[ends[link] :], ring[ends[link + 1] :], ring[ends[link + 2] :]
            u, v, w = weights[link], weights[link + 1], weights[link + 2]
            for turn in range(count):
                lags[turn] += u * a[turn] + v * b[turn] + w * c[turn]
            link += 3
        for rest in range(link, last):
            a, u = ring[ends[rest] :], weights[rest]
            for turn in range(count):
                lags[turn] += u * a[turn]
        for turn in range(count):
            forms[turn] += own[turn] * lags[turn]
    return forms


@kernel
def _count_below(values: Floats, low: int, high: int, limit: float) -> int:
    """The position of the first of the sorted ``values[low:high]`` that is not below ``limit``."""
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < limit:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def count_tails(
    pool: Floats,
    lags: Floats,
    bounds: Ints,
    weights: Floats,
    spans: Ints,
    draws: Ints,
    state: np.uint64,
    slack: float,
    steps: Ints,
) -> None:
    """Count conditional permutations whose lag is at least, and at most, each row's own.

    Rows ``bounds[g]:bounds[g + 1]`` of ``lags`` are sorted, have the weights
    ``weights[spans[g, 0]:spans[g, 1]]``, and share ``draws[g]`` samples of neighbours. A row that
    is drawn as its own neighbour is replaced, for that row alone, by one spare value.

    ``pool`` (n, 2) holds each value and its row in ``lags``, or -1; it is shuffled in place.
    ``steps`` (rows + 1, 2) gains the differences between successive rows' two counts.
    """
    n = len(pool)
    for group in range(len(draws)):
        low, high = bounds[group], bounds[group + 1]
        first, k = spans[group, 0], spans[group, 1] - spans[group, 0]
        for _ in range(draws[group]):
            lag = 0.0
            for i in range(min(k + 1, n)):  # A row that weighs itself too may leave no spare.
                state += _STEP
                j = np.uint64(i + _below(state, n - i))
                value, row = pool[j, 0], pool[j, 1]
                pool[j, 0], pool[j, 1] = pool[i, 0], pool[i, 1]
                pool[i, 0], pool[i, 1] = value, row
                if i < k:
                    lag += weights[first + i] * value
            above = _count_below(lags, low, high, lag + slack)
            below = above
            if above > low and lags[above - 1] >= lag - slack:
                below = _count_below(lags, low, above, lag - slack)
            steps[low, 0] += 1
            steps[above, 0] -= 1
            steps[below, 1] += 1
            steps[high, 1] -= 1
            for i in range(k):
                own = int(pool[i, 1])
                if low <= own < high:
                    swapped = lag + weights[first + i] * (pool[k, 0] - pool[i, 0])
                    more = int(lags[own] < swapped + slack) - int(own < above)
                    less = int(lags[own] >= swapped - slack) - int(own >= below)
                    steps[own, 0] += more
                    steps[own + 1, 0] -= more
                    steps[own, 1] += less
                    steps[own + 1, 1] -= less
