"""Statistics for publishing: each rests on many parcels, and is too coarse to be solved.

A median is one sale's ratio. A mean is as good as one sale's when that sale outweighs the rest.
And a few exact statistics of a small group are equations that its round prices solve.
"""

import numpy as np

from nearfit.numerics.arrays import Floats, Ints
from nearfit.stats.inference import Quantity
from nearfit.stats.ratio_study import Ratios, ratio_study

RATIO_DECIMALS, COD_DECIMALS = 2, 0
_FENCE, _MIDDLE = 3.0, 0.2
_LEAST_REACH = 0.2  # or many flats at one price would make every other error look small
_MOST_INFLUENCE, _SMALL_SHARE = 0.5, 0.05
# Ratios that scatter less than this, in per cent, are all as good as the published one.
_LEAST_COD = 2.0


def drawn_in(errors: Floats) -> Floats:
    """Log ratios, held within three interquartile ranges of the quartiles."""
    if not np.isfinite(errors).any():
        return errors
    low, high = np.quantile(errors[np.isfinite(errors)], [0.25, 0.75])
    reach = max(_FENCE * (high - low), _LEAST_REACH)
    return np.clip(errors, low - reach, high + reach)


def dominated(weights: Floats, parcels: Ints) -> bool:
    """Whether one parcel makes most of the variance of a sum with these weights."""
    squares = np.bincount(np.unique(parcels, return_inverse=True)[1], weights) ** 2
    return bool(squares.max() > _MOST_INFLUENCE * squares.sum())


def middle_ratio(errors: Floats, parcels: Ints, floor: int) -> Quantity:
    """In place of the median: the geometric mean of the middle fifth of the parcels' ratios, and
    of ``floor`` at least. The interval is Tukey and McLaughlin's, from the winsorised variance.
    """
    codes = np.unique(parcels, return_inverse=True)[1]
    logs = np.sort(np.bincount(codes, errors) / np.bincount(codes))
    n = len(logs)
    cut = max(int((n - max(floor, 5, _MIDDLE * n)) // 2), 0)
    middle = logs[cut : n - cut]
    # A narrow middle spans one gap fewer than it has ratios; the whole sample needs no such care.
    se = np.clip(logs, middle[0], middle[-1]).std(ddof=1) * np.sqrt(n) / (len(middle) - 2 * cut / n)
    found = Quantity.wald(middle.mean(), se, len(middle) - 1)
    centre, low, high = (
        float(np.exp(found.estimate if end is None else end))
        for end in (found.estimate, found.low, found.high)
    )
    return Quantity(centre, None, None, low, high)


def rounded(found: Quantity, decimals: int) -> Quantity:
    """Without the standard error, and with the interval rounded outwards."""
    estimate, scale = round(found.estimate, decimals) + 0.0, 10.0**decimals  # + 0.0 unsigns a zero
    if found.low is None or found.high is None:
        return Quantity(estimate)
    low, high = np.floor(found.low * scale) / scale, np.ceil(found.high * scale) / scale
    return Quantity(estimate, None, None, float(low), float(high) + 0.0)


def blurred_study(values: Floats, prices: Floats, parcels: Ints, floor: int) -> Ratios | None:
    """None if the ratios are so alike that their middle would give every price."""
    errors = drawn_in(np.log(values / prices))
    exact = ratio_study(values, values / np.exp(errors), parcels)
    if exact.cod.estimate < _LEAST_COD:
        return None
    # The PRD weighs a ratio by its price and the PRB by its log, so one mansion can make either.
    # The values judge that, since they are public and a blank then tells nothing.
    logs, blank = np.log(values), Quantity(np.nan)
    heavy = np.bincount(parcels - parcels.min(), values).max() > _SMALL_SHARE * values.sum()
    no_prd = heavy and dominated(values - values.mean(), parcels)
    return Ratios(
        exact.n,
        rounded(middle_ratio(errors, parcels, floor), RATIO_DECIMALS),
        rounded(exact.cod, COD_DECIMALS),
        blank if no_prd else rounded(exact.prd, RATIO_DECIMALS),
        blank if dominated(logs - logs.mean(), parcels) else rounded(exact.prb, RATIO_DECIMALS),
    )
