"""Values and places that stand so far from the rest that they are probably mistakes."""

import numpy as np

from nearfit.numerics.arrays import Bools, Floats

_MOST_SHARE, _MOST_IN_FEW = 0.02, 3
_LEAST_JUMP, _SURE_JUMP = np.log(3), np.log(30)
_TAIL, _SHORTEST_TAIL = 20, 4
# A Pareto tail of 20 jumps by this many times its index in 1 sample of 800; lighter tails, less.
_JUMP_IN_TAILS = 8
_TOO_EARLY, _TOO_LATE = 600, 300  # years beyond the first and last deciles


def are_years(values: Floats) -> bool:
    """Whether the bulk of some finite values are calendar years."""
    low, middle, high = np.quantile(values, [0.1, 0.5, 0.9])
    return bool(low >= 1700 and middle >= 1850 and high <= 2040 and not (values % 1).any())


def gross_outliers(values: Floats) -> Bools:
    """The few rows beyond a gap that the column's own tail, however long, does not explain."""
    known = np.isfinite(values)
    found, filled = np.zeros(len(values), bool), values[known]
    if not filled.size:
        return found
    low, high = np.quantile(filled, [0.1, 0.9])
    far = _beyond_a_jump(filled - low) | _beyond_a_jump(high - filled)
    if low > 0:  # A price of 1 is near the others by subtraction, and far by division.
        far |= _beyond_a_jump(high / np.where(filled > 0, filled, np.inf), sure=np.inf)
    if (years := filled[filled != 0]).size >= 10 and are_years(years):  # 0 may mean never
        low, high = np.quantile(years, [0.1, 0.9])
        far |= (filled != 0) & ((filled < low - _TOO_EARLY) | (filled > high + _TOO_LATE))
    found[known] = far
    return found


def stray_places(xy: Floats, points: Floats) -> Bools:
    """The rows far from all others. ``points`` (n, d) are ``xy`` as distances are measured."""
    stray = (xy == 0).all(axis=1)
    if stray.all():
        return ~stray
    if stray.any():
        # 0,0 is what a failed geocoder writes, but it is also the corner of a grid.
        low, high = xy[~stray].min(axis=0), xy[~stray].max(axis=0)
        stray &= np.maximum(low, -high).max() > 0.25 * (high - low).max()
    centre = np.median(points[~stray], axis=0)
    stray[~stray] = _beyond_a_jump(np.linalg.norm(points[~stray] - centre, axis=1))
    return stray


def _beyond_a_jump(distances: Floats, sure: float = _SURE_JUMP) -> Bools:
    """The rows past the innermost large jump in the logs of the positive ``distances``.

    Each jump is weighed against Hill's (1975) index of the tail just inside it, unless it is
    greater than ``sure``.
    """
    distinct, counts = (a[::-1] for a in np.unique(distances[distances > 0], return_counts=True))
    logs = np.log(distinct)
    few = np.cumsum(counts)[:-1] <= max(_MOST_IN_FEW, _MOST_SHARE * len(distances))
    jumps = -np.diff(logs)
    for last in np.flatnonzero(few & (jumps > _LEAST_JUMP))[::-1]:
        inside = logs[last + 1 :]
        tail = inside[: min(_TAIL, len(inside) // 2) + 1]
        if counts[last + 1 :].sum() < 10:
            continue
        index = (tail[:-1] - tail[-1]).mean() if len(tail) > _SHORTEST_TAIL else np.inf
        if jumps[last] > min(_JUMP_IN_TAILS * index, sure):
            return distances >= distinct[last]
    return np.zeros(len(distances), bool)
