"""The course of a hot spot over time, from the periods in which it was found."""

import numpy as np

from nearfit.numerics.arrays import Bools, Ints

PATTERNS = ("persistent", "new", "fading", "sporadic", "never hot", "not tested")


def patterns(hot: Bools, tested: Bools) -> Ints:
    """Each place's position in ``PATTERNS``. Both arrays have the shape (places, periods).

    Only the periods in which a place was tested count. A test can miss, so a spell may have gaps
    in under a third of its periods, and may stop short of the ends by under a fifth of them all.
    """
    turn = tested.cumsum(axis=1, dtype=np.int32)
    periods, count = turn[:, -1], hot.sum(axis=1)
    first = np.where(hot, turn, hot.shape[1]).min(axis=1)
    last = np.where(hot, turn, 0).max(axis=1)
    early, recent = 5 * (first - 1) < periods, 5 * (periods - last) < periods
    span = np.where(recent, periods, last) - np.where(early, 1, first) + 1
    steady = 3 * count > 2 * span
    rules = {
        "not tested": periods < 2,
        "never hot": count == 0,
        "persistent": steady & early & recent,
        "new": steady & recent,
        "fading": steady & early,
    }
    codes = [PATTERNS.index(name) for name in rules]
    return np.select(list(rules.values()), codes, PATTERNS.index("sporadic"))
