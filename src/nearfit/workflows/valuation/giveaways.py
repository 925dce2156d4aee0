"""Columns that hold a sale's price or date, which publishing would then give away."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from nearfit.data import cells
from nearfit.errors import DataError
from nearfit.models.newdata import numerators
from nearfit.numerics.arrays import Floats, Ints
from nearfit.resampling.sample import Sample
from nearfit.workflows.valuation.sales import periods_of, restates

# No honest appraisal has a median error, in logs, under this. The IAAO doubts a COD under 5.
_TOO_CLOSE = 0.015
# Nor is it one multiple of the price, to within this width, in such a share of the sales.
_SAME_MULTIPLE, _SHARE_COPIED = 0.002, 0.2
_FEWEST, _MOST_SALES = 10, 5_000
_FEWEST_IN_BAND, _SHARE_UNLIKE, _SHARE_APART = 5, 0.2, 0.7


def refuse_giveaways(sample: Sample, labels: tuple[str, ...], assessed: str | None) -> None:
    """``labels`` are the model's columns beyond the formula, which are written out as they are."""
    encoder, source = sample.design.encoder, sample.source
    for term in sample.neighbour_rules.terms if sample.neighbour_rules else ():
        if not (term.of and term.kind == "ring_count"):
            raise DataError(
                f"{term.text} can rest on a single sale, which `publish=` would then give away. "
                "Leave it out; a ring may only count the rows of another table."
            )
    origins = cells.recorded(source, "defined_from", {})
    price, time = encoder.outcome_columns[0], sample.setting.time
    # Any part of cpi * price may be the price. In price / area, the area stays public.
    secret = {*numerators(source, price), time, *origins.get(time, ())}
    places = cells.recorded(source, "coords") or ()
    regions = [cells.find_column(source, name) for name in labels]
    for given in filter(None, (*encoder.columns, *regions, *places, sample.setting.id)):
        name = cells.find_column(source, given)
        if (
            secret & {name, *origins.get(name, ())}
            or (name in (*encoder.columns, *regions) and _follows_the_sale(sample, name))
            or (name in (*regions, sample.setting.id) and _spells_the_sale(sample, name))
            or (name in regions and _sorts_the_sales(sample, name))
        ):
            raise DataError(
                f"{name!r} comes from the sale's price or date, which `publish=` would then give "
                "away. Leave it out; the price index already accounts for time."
            )
    offsets = [encoder.spellings[name] for offset in encoder.offsets for name in offset.columns]
    names = [*encoder.columns, *offsets, *regions, *filter(None, [assessed])]
    if found := _giving_the_price(sample, [cells.find_column(source, name) for name in names]):
        raise DataError(
            f"{' with '.join(map(repr, found))} all but gives each sale's price, more closely than "
            "any appraisal could, and `publish=` would then give it away. Leave out the column "
            "that was made from the price, or reset to it."
        )


def _follows_the_sale(sample: Sample, name: str) -> bool:
    """Whether the column only ever steps one way with the date or price, as a sale's year does."""
    codes = pd.factorize(sample.frame[name], sort=cells.is_numeric(sample.frame[name]))[0]
    known = codes >= 0
    distinct = len(np.unique(codes[known]))
    for key in (sample.times.values[known], sample.y[known]):
        steps = np.diff(codes[known][np.argsort(key, kind="stable")])
        if 1 < distinct <= len(np.unique(key)) and np.count_nonzero(steps) == distinct - 1:
            one_way = (steps >= 0).all() or (steps <= 0).all()
            if one_way or 2 * distinct < known.sum():
                return True
    return False


def _some_rows(sample: Sample) -> Ints:
    return sample.shuffled()[:_MOST_SALES]


def _spells_the_sale(sample: Sample, name: str) -> bool:
    """Whether most labels have the digits of their sale's price, or of its day, in them."""
    rows = _some_rows(sample)
    labels = [re.sub(r"\D", "", str(cell)) for cell in sample.frame[name].iloc[rows]]
    secrets = [[f"{price:.0f}" for price in np.exp(sample.y[rows])]]
    if sample.times.is_date:
        days = pd.to_datetime(sample.times.values[rows], unit="D")
        secrets += [list(days.strftime(form)) for form in ("%Y%m%d", "%d%m%Y", "%m%d%Y")]
    return any(
        np.mean([len(one) > 2 and one in label for one, label in zip(own, labels, strict=True)])
        > 0.5
        for own in secrets
    )


def _sorts_the_sales(sample: Sample, name: str) -> bool:
    """Whether a region is a season, or a band of prices or dates, perhaps within each town.

    Neighbours seldom lie in different regions, and real regions' prices and dates overlap.
    """
    column = sample.frame[name]
    if restates(column, sample.times, list(periods_of(sample.times))):
        return True
    codes, rows = pd.factorize(column)[0], _some_rows(sample)
    others = np.roll(rows, 1)
    if sample.places is not None:
        xy = sample.locations.flat
        near = KDTree(xy).query(xy[rows], 2)[1]
        others = np.where(near[:, 0] == rows, near[:, 1], near[:, 0])
    one, other = codes[rows], codes[others]
    unlike = (one != other) & (np.bincount(codes)[[one, other]] >= _FEWEST_IN_BAND).all(axis=0)
    if unlike.sum() < max(_FEWEST, _SHARE_UNLIKE * len(rows)):
        return False
    for key in (sample.y, sample.times.values):
        low, high = (pd.Series(key).groupby(codes).quantile(q).to_numpy() for q in (0.05, 0.95))
        if ((high[one] < low[other]) | (high[other] < low[one]))[unlike].mean() > _SHARE_APART:
            return True
    return False


def _giving_the_price(sample: Sample, names: list[str]) -> list[str]:
    """The columns that predict the price implausibly well, alone or with others."""
    # One sale at each price: that identical flats fetch a list price says nothing of a column.
    rows = _some_rows(sample)
    rows = rows[np.sort(np.unique(sample.y[rows], return_index=True)[1])]
    if len(rows) < _FEWEST:
        return []
    y, numbers, columns = sample.y[rows], dict[str, Floats](), dict[str, Floats]()
    for name in names:
        cell = sample.frame[name].iloc[rows]
        if cells.is_numeric(cell) or name in sample.design.encoder.numeric_columns:
            values = cells.as_numbers(cell)
            columns[name] = numbers[name] = np.where(np.isfinite(values), values, np.nan)
        else:
            codes = pd.factorize(cell)[0]
            columns[name] = np.where(codes < 0, np.nan, codes)
    logs = {name: np.log(np.where(own > 0, own, np.nan)) for name, own in numbers.items()}
    # The price itself, and then the price for a unit of each other column.
    for per, target in [([], y), *(([name], y - own) for name, own in logs.items())]:
        for name in (name for name in columns if name not in per):
            copied = name in logs and _copied(target - logs[name])
            if copied or _interpolation_error(columns[name], target) < _TOO_CLOSE:
                return [name, *per]
    times = sample.times.values[rows]

    def close(without: str | None = None) -> bool:
        kept = [name for name in numbers if name != without]
        sides = [[own[name] for name in kept] for own in (numbers, logs)]
        return any(error < _TOO_CLOSE for error in _regression_errors(y, times, *sides))

    if not close():
        return []
    return [name for name in numbers if not close(name)] or list(numbers)


def _copied(gaps: Floats) -> bool:
    """Whether many of the log ratios are one and the same."""
    gaps = np.sort(gaps[np.isfinite(gaps)])
    alike = np.searchsorted(gaps, gaps + _SAME_MULTIPLE) - np.arange(len(gaps))
    return bool(alike.max(initial=0) >= max(_FEWEST, _SHARE_COPIED * len(gaps)))


def _interpolation_error(x: Floats, y: Floats) -> float:
    """The median error when each y is read off the line between the rows beside it in x."""
    known = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(known) < _FEWEST:
        return np.inf
    order = known[np.argsort(x[known], kind="stable")]
    x, y = x[order], y[order]
    span = x[2:] - x[:-2]
    along = np.divide(x[1:-1] - x[:-2], span, out=np.full(len(span), 0.5), where=span > 0)
    return float(np.median(np.abs(y[:-2] + along * (y[2:] - y[:-2]) - y[1:-1])))


def _regression_errors(
    y: Floats, times: Floats, numbers: list[Floats], logs: list[Floats]
) -> Iterator[float]:
    """Held-out median errors of the price as a product of the columns, and as a sum of them."""
    when = (times - times.mean()) / (times.std() or 1)
    ones, prices = np.ones(len(y)), np.exp(y)
    # Each row of the sum is divided by its price, so that its error is a share too.
    for terms, scale, target in (
        ([*logs, *numbers, when, when**2, when**3], ones, y),
        (logs, ones, y),
        (numbers, prices, ones),
    ):
        terms = [np.nan_to_num(t, nan=np.nanmedian(t)) for t in terms if np.isfinite(t).any()]
        X = np.column_stack([ones, *terms]) / scale[:, None]
        X /= np.maximum(np.abs(X).max(axis=0), 1e-300)
        errors, first = [], np.arange(len(y)) % 2 == 0
        for half in (first, ~first):
            kept = half
            for _ in range(4):  # The worst fifth is left out, so that typos hide nothing.
                gaps = np.abs(target - X @ np.linalg.lstsq(X[kept], target[kept])[0])
                kept = half & (gaps <= np.quantile(gaps[half], 0.8))
            errors.append(gaps[~half])
        yield float(np.median(np.concatenate(errors)))
