"""The sales as a sample: a log price on the left, and nothing on the right that is only a date."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from nearfit.data import cells, parts
from nearfit.data.dates import Times, calendar_years
from nearfit.data.formula import Term, parse_formula, parse_outcome, text_of
from nearfit.errors import DataError, UndefinedError
from nearfit.models.base import Model
from nearfit.models.catalogue import as_model, specify
from nearfit.models.newdata import with_sources
from nearfit.models.process.probit.model import LagProbit
from nearfit.models.value.model import Valuer
from nearfit.numerics.arrays import Floats, Ints
from nearfit.resampling.sample import Sample
from nearfit.workflows.request import READ_OPTIONS, SETTING_OPTIONS, prepare

# A column restates the date if sales of one period differ in it by this share of what chance
# would give, where chance would give at least so many differences.
_STRAY_SHARE, _ENOUGH_BY_CHANCE = 0.05, 16
_IN_STEP = 0.999
_MOST_SALES = 50_000


def prepare_sales(
    formula: str, sales: Any, model: str | Model, region: str | None, options: dict[str, Any]
) -> tuple[Valuer, Sample]:
    """The model of log prices and its sample. Settings among ``options`` go to the learner."""
    shared = {key: options[key] for key in (*READ_OPTIONS, *SETTING_OPTIONS) if key in options}
    settings = {key: value for key, value in options.items() if key not in shared}
    timing = settings.pop("timing", "index")
    if isinstance(model, str) and model.strip().casefold() == "baseline":
        model, timing = "ols", "quarters"
    chosen = as_model(model)
    valuer = chosen if isinstance(chosen, Valuer) else Valuer(chosen, timing)
    (learner,) = specify([valuer.learner], settings)
    _refuse_counts(learner)
    valuer = replace(valuer, learner=learner, region=region or valuer.region)
    formula = _of_log_price(formula)
    try:
        sample = prepare(formula, sales, [valuer], shared)[1]
    except UndefinedError as error:
        if error.call != parse_outcome(formula).text:
            raise
        # A price has no alternative to its log.
        raise UndefinedError(error.problem, error.call) from None
    notes = _unit_notes(sample)
    undated, years, dropped = _without_the_date(sample)
    if dropped:
        notes.append(
            f"Left {cells.listed(dropped)} out of the formula, as it only restates the sale's "
            f"date. Time comes from {sample.setting.time}, so that values can move to any date."
        )
    source = sample.source.copy(deep=False)
    said = [*cells.recorded(source, "notes", ()), *notes]
    facts = source.attrs.get("nearfit", {}) | {"sale_years": years, "notes": said}
    source.attrs = {**source.attrs, "nearfit": facts}
    if not dropped:
        return valuer, replace(sample, source=source)
    setting = {key: value for key, value in shared.items() if key in SETTING_OPTIONS}
    return valuer, prepare(undated, source, [valuer], setting)[1]


def _refuse_counts(model: Any) -> None:
    if isinstance(model, list | tuple):
        for part in model:
            _refuse_counts(part)
    elif isinstance(model, Model):
        family = getattr(model, "family", "gaussian")
        if isinstance(model, LagProbit) or family != "gaussian":
            raise DataError(
                f"This {model.name} model is for counts or yes/no outcomes, and a valuation "
                "learns log prices. Leave out `model=` and `family=`, or choose ols or a tree "
                "preset."
            )
        _refuse_counts([getattr(model, field.name) for field in fields(model)])


def _of_log_price(formula: str) -> str:
    left = parse_outcome(formula)
    if "log" in left.text and "(" in left.text:
        return formula
    return replace(parts.split(formula), outcome=f"log({left.text})").joined()


def _unit_notes(sample: Sample) -> list[str]:
    encoder = sample.design.encoder
    if encoder.log_outcome is None:
        raise DataError("Put the price, or log(price), on the left of the formula.")
    price, *others = encoder.outcome_columns
    if others:
        raise DataError(
            f"Values are whole prices, which {encoder.log_outcome} is not. Put the price alone on "
            f"the left. For a model of {price} per {others[0]}, add + offset(log({others[0]}))."
        )
    if encoder.log_outcome == price and price not in cells.recorded(
        sample.source, "defined_from", {}
    ):
        return []
    made_from = cells.listed(with_sources(sample.source, [price])[1:] or [price])
    return [f"Values are in the unit of {encoder.log_outcome}, which is made from {made_from}."]


def _without_the_date(sample: Sample) -> tuple[str, list[str], list[str]]:
    """The formula without terms of the date alone, its columns of sale years, and those terms.

    Such a term would take the trend from the index, and hold each parcel at its own sale's date.
    """
    encoder, source, time = sample.design.encoder, sample.source, sample.setting.time
    rows = sample.shuffled()[:_MOST_SALES]
    times = replace(sample.times, values=sample.times.values[rows])
    parsed, periods = parse_formula(encoder.formula), list(periods_of(times))
    dated = {
        name
        for name in with_sources(source, encoder.columns)
        if name == time
        or (name in source.columns and restates(sample.frame[name].iloc[rows], times, periods))
    }

    def columns(term: Term) -> set[str]:
        return {encoder.spellings[name] for variable in term for name in variable.columns}

    terms = [*parsed.exogenous, *((offset,) for offset in parsed.offsets), *parsed.effects]
    gone = [term for term in terms if term and columns(term) <= dated]
    kept = [term for term in (*terms, *parsed.endogenous) if term not in gone]
    mixed = with_sources(source, sorted({name for term in kept for name in columns(term)}))
    years, defined = [], cells.recorded(source, "defined_from", {})
    for name in (name for name in mixed if name in dated):
        numeric = cells.is_numeric(source[name])
        if name == time and not (numeric and sample.times.is_date):
            continue
        same = numeric and np.mean(sample.numbers(name) == calendar_years(sample.times))
        if same >= 1 - _STRAY_SHARE:
            years.append(name)
        elif name == time or not dated.intersection(defined.get(name, ())):
            raise DataError(
                f"{name!r} restates the sale's date, and cannot be moved to the date of a value. "
                "Leave out the terms that combine it with other columns, or use the sale's year."
            )
    undated = replace(
        parsed,
        terms=tuple(term for term in parsed.terms if term not in gone) or ((),),
        offsets=tuple(offset for offset in parsed.offsets if (offset,) not in gone),
        effects=tuple(term for term in parsed.effects if term not in gone),
    )
    return undated.spelt(), years, list(map(text_of, gone))


def periods_of(times: Times) -> Iterator[Ints]:
    """Each sale's period, for every length of period that most sales share with another."""
    cuts: list[Floats] = [times.values, calendar_years(times)]
    if times.is_date:
        days = np.floor(times.values)
        cuts += [days, days.astype("datetime64[D]").astype("datetime64[M]").astype(float)]
    else:
        cuts += [times.values * 4 // 1, times.values * 12 // 1]
    for cut in cuts:
        period, distinct = pd.factorize(cut)
        if 2 * len(distinct) <= len(period):
            yield period


def restates(column: pd.Series, times: Times, periods: list[Ints]) -> bool:
    """Whether the date all but fixes the column, as it does a year, a season or a day count."""
    codes, distinct = pd.factorize(column)
    known = codes >= 0
    if len(distinct) < 2:
        return False
    codes, n = codes[known], int(known.sum())
    unlike = 1 - np.sum((np.bincount(codes) / n) ** 2)
    for period in (period[known] for period in periods):
        sizes = np.bincount(period)
        cell, pairs = pd.factorize(period * len(distinct) + codes)
        differences = n - np.sum(np.bincount(cell) ** 2 / sizes[pairs // len(distinct)])
        by_chance = (n - np.count_nonzero(sizes)) * unlike
        if by_chance >= _ENOUGH_BY_CHANCE and differences <= _STRAY_SHARE * by_chance:
            return True
    if not cells.is_numeric(column) or n < _ENOUGH_BY_CHANCE or not np.ptp(times.values[known]):
        return False
    with np.errstate(invalid="ignore"):
        together = np.corrcoef(cells.as_numbers(column)[known], times.values[known])[0, 1]
    return bool(abs(together) > _IN_STEP)
