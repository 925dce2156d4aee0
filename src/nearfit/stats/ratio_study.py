"""The statistics of a sales ratio study (IAAO 2013, Standard on Ratio Studies).

With r = value / price and m its median: COD = 100 mean|r - m| / m; PRD = mean(r) over the
price-weighted mean; PRB is the slope of (r - m) / m on log2 of the value proxy.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nearfit.data.pairing import paired
from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats, Ints
from nearfit.stats.inference import LEVEL, Quantity

# The COD's range is the one for older or mixed housing; other kinds of property have their own.
IAAO_RANGES = {
    "median_ratio": (0.90, 1.10),
    "cod": (5.0, 15.0),
    "prd": (0.98, 1.03),
    "prb": (-0.05, 0.05),
}
FEWEST_PARCELS = 5


@dataclass(frozen=True)
class Ratios:
    n: int
    median_ratio: Quantity
    cod: Quantity
    prd: Quantity
    prb: Quantity

    def standing(self, name: str) -> str:
        """``within`` the IAAO's range, ``outside`` it with its whole interval, or ``unclear``."""
        (least, most), found = IAAO_RANGES[name], getattr(self, name)
        if least <= found.estimate <= most:
            return "within"
        clear = found.low is not None and (found.low > most or found.high < least)
        return "outside" if clear else "unclear"


def value_proxy(values: Floats, prices: Floats) -> Floats:
    """Halfway between the price and the value at market level, so neither one's error leads."""
    return (prices + values / np.median(values / prices)) / 2


def cod(ratios: Floats) -> float:
    median = np.median(ratios)
    return float(100 * np.abs(ratios - median).mean() / median)


def ratio_study(values: Floats, prices: Floats, parcels: Ints | None = None) -> Ratios:
    """The four statistics with 95% intervals, in which a parcel's sales count as one draw.

    The median's interval inverts that of the share of ratios below it. The others are from each
    statistic's influence function, the COD's on the log scale.

    Parameters
    ----------
    values, prices : each sale's assessed value and its price. Series are paired by their index.
    parcels : each sale's parcel, if some sold more than once.

    Examples
    --------
    >>> cod = nf.ratio_study([95, 210, 140, 330, 180] * 8, [100, 200, 150, 300, 190] * 8).cod
    """
    values, prices, parcels = paired(values=values, prices=prices, parcels=parcels)
    values, prices = np.asarray(values, dtype=float), np.asarray(prices, dtype=float)
    if values.shape != prices.shape or not all(
        (np.isfinite(side) & (side > 0)).all() for side in (values, prices)
    ):
        raise DataError("A ratio study needs a value and a price above zero for every sale.")
    n = len(prices)
    groups = np.arange(n) if parcels is None else np.unique(parcels, return_inverse=True)[1]
    if (count := int(groups.max(initial=-1)) + 1) < FEWEST_PARCELS:
        raise DataError(f"A ratio study needs at least {FEWEST_PARCELS} parcels, not {count}.")
    critical = float(special.stdtrit(count - 1, (1 + LEVEL) / 2))

    def error(influence: Floats) -> float:
        sums = np.bincount(groups, influence - influence.mean())
        return float(np.sqrt(sums @ sums * count / (count - 1)) / n)

    def around(estimate: float, se: float) -> Quantity:
        return Quantity(
            float(estimate), se, None, estimate - critical * se, estimate + critical * se
        )

    ratios = values / prices
    median = float(np.median(ratios))
    side = np.sign(ratios - median) / 2
    reach = min(critical * error(side), 0.5)
    low, high = np.quantile(ratios, [0.5 - reach, 0.5 + reach], method="hazen").tolist()
    moves_median = side * (high - low) / (2 * reach or 1)

    gaps, spread = np.abs(ratios - median), cod(ratios)
    relative = error(gaps / (gaps.mean() or 1) - moves_median / median)
    stretch = float(np.exp(critical * relative))

    prd = float(ratios.mean() * prices.mean() / values.mean())
    moves_prd = prd * (ratios / ratios.mean() + prices / prices.mean() - values / values.mean())

    x, y = np.log2(value_proxy(values, prices)), ratios / median - 1
    prb = Quantity(np.nan)
    if np.ptp(x) > 0:
        x, y = x - x.mean(), y - y.mean()
        slope = float(x @ y / (x @ x))
        left_out = (y - slope * x) / np.maximum(1 - 1 / n - x**2 / (x @ x), 1e-6)
        prb = around(slope, error(x * left_out / np.mean(x**2) - slope * moves_median / median))
    return Ratios(
        n,
        Quantity(median, (high - low) / (2 * critical), None, low, high),
        Quantity(spread, spread * relative, None, spread / stretch, spread * stretch),
        around(prd, error(moves_prd)),
        prb,
    )
