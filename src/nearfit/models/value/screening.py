"""Finding the sales that say little about the market, and the index from those that remain."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nearfit.data import cells
from nearfit.models.learners.auto.traits import Ridge, leaf_rows
from nearfit.models.learners.regressor import features
from nearfit.models.learners.trees.boosting import boost_standardised
from nearfit.models.value.index import PriceIndex
from nearfit.numerics.arrays import Bools, Floats
from nearfit.numerics.threads import each
from nearfit.resampling.sample import Sample

TYPO, TRAIT_TYPO = "price may be a typo", "a trait may be a typo"
RESALE, OFF_MARKET = "quick resale at a large gain", "not at market price"
_FOLDS, _MOST_ROWS = 4, 60_000
_FAR_SPREADS, _FAR_RATIO = 5.0, 2.0
_NEAR_A_POWER_OF_TEN = np.log(1.6)
_QUICK_YEARS, _LARGE_GAIN = 1.0, np.log(1.3)
_LONE_TRAIT = 2.5


@dataclass(frozen=True, eq=False)
class Screened:
    """``y`` is the log price, with each far one drawn in to the edge of the plausible."""

    index: PriceIndex
    flags: dict[str, Bools]
    y: Floats


def screen(sample: Sample, years: Floats, regions: np.ndarray | None) -> Screened:
    """Judge each sale against a quick model that has not seen its parcel."""
    y, seasonal = sample.y - sample.offset, sample.times.is_date
    X = features(sample)
    linear = y - Ridge.fit(X, np.clip(y, *np.quantile(y, [0.01, 0.99]))).predict(X)
    rough = PriceIndex.fit(years, _drawn_in(linear, 2.0), None, seasonal).at(years)
    gaps = y - rough - _cross_fitted(sample, X, y - rough)
    gaps -= np.median(gaps)
    limit = max(_FAR_SPREADS * _spread(gaps), np.log(_FAR_RATIO))
    far, tens = np.abs(gaps) > limit, np.round(gaps / np.log(10))
    slipped = far & (tens != 0) & (np.abs(gaps - tens * np.log(10)) < _NEAR_A_POWER_OF_TEN)
    slipped &= np.abs(tens) <= 3  # Beyond that it is a token price, such as one dollar.
    flags = {
        TYPO: slipped,
        OFF_MARKET: far & ~slipped,
        RESALE: _quick_resales(sample, years, y - rough),
        TRAIT_TYPO: _lone_traits(sample),
    }
    sound = ~np.any(list(flags.values()), axis=0)
    sound |= not sound.any()
    index = PriceIndex.fit(
        years[sound],
        (rough + _drawn_in(gaps, 2.5))[sound],
        None if regions is None else regions[sound],
        seasonal,
    )
    plausible = y - gaps + np.clip(gaps, -limit, limit)
    return Screened(index, {why: rows for why, rows in flags.items() if rows.any()}, plausible)


def _spread(values: Floats) -> float:
    return float(1.4826 * np.median(np.abs(values - np.median(values))))


def _drawn_in(values: Floats, spreads: float) -> Floats:
    centre, reach = np.median(values), spreads * (_spread(values) or values.std())
    return np.clip(values, centre - reach, centre + reach)


def _cross_fitted(sample: Sample, X: Floats, y: Floats) -> Floats:
    if not X.shape[1] or sample.units.max() < 2 * _FOLDS:
        return np.full(len(y), np.median(y))
    seed, order, fold = sample.setting.seed, sample.order, sample.random_folds(_FOLDS)
    settings = {
        "objective": "huber",
        "alpha": round(0.5 / (y.std() or 1.0), 3),  # Half a unit of log price, once standardised.
        "learning_rate": 0.15,
        "num_leaves": int(np.clip(np.sqrt(len(y)) / 3, 4, 63)),
        "min_data_in_leaf": leaf_rows(len(y)),
    }
    rounds = int(np.clip(2 * np.sqrt(len(y)), 40, 300))

    def held_out(index: int) -> Floats:
        rest = order[fold[order] != index]
        if len(rest) > _MOST_ROWS:  # So few trees learn little more from more.
            rest = rest[np.sort(np.random.default_rng(seed).permutation(len(rest))[:_MOST_ROWS])]
        trees = boost_standardised(X[rest], y[rest], settings, rounds, seed)
        return trees.predict(X[fold == index])

    predicted = np.empty(len(y))
    for index, values in enumerate(each(held_out, range(_FOLDS))):
        predicted[fold == index] = values
    return predicted


def _quick_resales(sample: Sample, years: Floats, real_prices: Floats) -> Bools:
    order = np.lexsort((real_prices, years, sample.units))
    again = np.diff(sample.units[order]) == 0
    quick = np.diff(years[order]) < _QUICK_YEARS
    flagged = np.zeros(sample.n, dtype=bool)
    flagged[order[1:]] = again & quick & (np.diff(real_prices[order]) > _LARGE_GAIN)
    return flagged


def _lone_traits(sample: Sample) -> Bools:
    """The row whose value of a trait is several times that of every other, such as 33 bedrooms."""
    flagged = np.zeros(sample.n, dtype=bool)
    for name in sample.design.encoder.numeric_columns:
        values = pd.Series(cells.as_numbers(sample.frame[name]))
        top = values.nlargest(2)
        if values.count() >= 100 and top.iloc[0] > _LONE_TRAIT * top.iloc[1] > 0 <= values.min():
            flagged[top.index[0]] = True
    return flagged
