"""Jumps in a path, by penalised optimal partition.

Dynamic programming gives the least-squares partition for each number of breaks. The number is then
chosen by a penalised likelihood in which the noise may persist, since a slow wander looks like a
staircase to any rule that takes the noise as independent.
"""

from collections.abc import Iterator

import numpy as np

from nearfit.models.process.temporal.path import TimePath, stretches
from nearfit.numerics.arrays import Floats, Ints

_MOST_CUTS = 1_000
_SHORTEST = 3
_MOST_BREAKS = 20
_PERIODS_A_PARAMETER = 4
# With the log terms, this holds the chance of any break in noise to a few per cent.
_PENALTY = 8.0


def regime_columns(points: Floats, breaks: Floats, lines: bool) -> Floats:
    """A level for each regime and, with ``lines``, its slope along each axis of ``points``."""
    regime = np.searchsorted(breaks, points[:, 0], side="right")
    levels = (regime[:, None] == np.arange(len(breaks) + 1)).astype(float)
    return np.hstack([levels, *(levels * axis[:, None] for axis in points.T if lines)])


def find_breaks(times: Floats, values: Floats, lines: bool) -> Floats:
    """The first time of every regime but the first."""
    path, codes = TimePath(times), stretches(times, _MOST_CUTS)
    most = min(_MOST_BREAKS, len(path) // (_PERIODS_A_PARAMETER * (1 + lines)) - 1)
    if most < 1 or not np.ptp(values) > 0:
        return np.empty(0)
    starts = np.full(codes.max() + 1, np.inf)
    np.minimum.at(starts, codes, times)
    scaled, values = (times - times.mean()) / times.std(), values - values.mean()
    penalty = (2 + lines) * np.log(len(path)) + _PENALTY * (1 + lines / 2)

    def score(cuts: Ints) -> float:
        design = regime_columns((starts[codes])[:, None], starts[cuts], False)
        design = np.hstack([design, design * scaled[:, None]]) if lines else design
        # The correction of small samples, as in AICc.
        room = len(path) / (len(path) - design.shape[1] - 1)
        return path.deviance(design, values) + penalty * len(cuts) * room

    # No regime is shorter than the stretches that the likelihood sees.
    shortest = max(_SHORTEST + lines, 2 * len(starts) // len(path))
    costs = segment_costs(codes, scaled, values, lines, shortest)
    return starts[min(optimal_partitions(costs, most), key=score)]


def segment_costs(codes: Ints, x: Floats, y: Floats, lines: bool, shortest: int) -> Floats:
    """The sum of squares about the level or line of the periods from i up to j, at [i, j]."""

    def between(values: Floats) -> Floats:
        running = np.append(0, np.bincount(codes, values).cumsum())
        return running - running[:, None]

    edges = np.arange(codes.max() + 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        n, sum_y = between(np.ones(len(y))), between(y)
        costs = between(y * y) - sum_y**2 / n
        if lines:
            sum_x = between(x)
            costs -= (between(x * y) - sum_x * sum_y / n) ** 2 / (between(x * x) - sum_x**2 / n)
    return np.where((edges - edges[:, None] >= shortest) & np.isfinite(costs), costs, np.inf)


def optimal_partitions(costs: Floats, most: int) -> Iterator[Ints]:
    """The cheapest cuts, for each number of them from 0 to ``most`` that there is room for."""
    best, previous = costs[0], list[Ints]()
    yield np.empty(0, np.intp)
    for _ in range(most):
        totals = best[:, None] + costs
        best = totals.min(axis=0)
        if not np.isfinite(best[-1]):
            return
        previous.append(totals.argmin(axis=0))
        cuts = [len(best) - 1]
        for step in reversed(previous):
            cuts.append(int(step[cuts[-1]]))
        yield np.array(cuts[:0:-1])
