"""What the training rows held of each number, and the new cells that are nothing like it."""

import numpy as np
import pandas as pd

from nearfit.data import cells
from nearfit.data.checks import LOW_CODES, far_codes, may_hide_codes
from nearfit.data.truth import as_truths
from nearfit.models.newdata import has, with_sources
from nearfit.numerics.arrays import Bools, Floats
from nearfit.resampling.sample import Sample

Spans = dict[str, dict[str, Floats]]
"""By column: its ``range``, the ``codes`` far from it, and those that count if they ``recur``."""


def spans_of(sample: Sample) -> Spans:
    """For the numeric predictors and offsets, and the columns that they were defined from."""
    encoder, spans = sample.design.encoder, {}
    offsets = [encoder.spellings[name] for offset in encoder.offsets for name in offset.columns]
    for name in with_sources(sample.source, [*encoder.numeric_columns, *offsets]):
        if name not in sample.source.columns:
            continue
        if name not in encoder.numeric_columns and not cells.is_numeric(sample.source[name]):
            continue
        values = _numbers(sample.column(name), may_be_words=True)
        if (values := values[np.isfinite(values)]).size:
            checked = name not in cells.recorded(sample.source, "free_of_codes", ())
            spans[name] = {
                "range": np.array([values.min(), values.max()]),
                "codes": np.array(far_codes(values) if checked else [], float),
                "recur": np.array(sorted(LOW_CODES) if checked and may_hide_codes(values) else []),
            }
    return spans


def _numbers(series: pd.Series, may_be_words: bool | np.bool_) -> Floats:
    """Yes and no are numbers only in a column that held nothing but 1 and 0."""
    truths = as_truths(series) if may_be_words else None
    return cells.as_numbers(series) if truths is None else truths


def screened(
    sample: Sample, spans: Spans, frame: pd.DataFrame
) -> tuple[pd.DataFrame, dict[str, Bools]]:
    """The frame with suppression codes blanked, and flags for those and for far values."""
    columns = {name: cells.find_column(frame, name) for name in spans if has(frame, name)}
    numbers = {
        name: _numbers(frame[column], may_be_words=np.isin(spans[name]["range"], (0, 1)).all())
        for name, column in columns.items()
        if name in sample.design.encoder.columns or cells.is_numeric(frame[column])
    }
    doubtful = {name: np.isin(values, spans[name]["recur"]) for name, values in numbers.items()}
    sources = cells.recorded(sample.source, "defined_from", {})
    coded = {}
    for name, values in numbers.items():
        coded[name] = np.isin(values, spans[name]["codes"])
        for other in numbers.keys() - {name} - sources.keys() if doubtful[name].any() else ():
            coded[name] |= doubtful[name] & doubtful[other] & (values == numbers[other])
    flags = {f"missing-value code in {name}": rows for name, rows in coded.items()}
    for name in sample.design.encoder.columns:
        blank = np.zeros(len(frame), bool)
        for source in coded.keys() & {name, *sources.get(name, ())}:
            blank |= coded[source]
        if blank.any():
            column, frame = cells.find_column(frame, name), frame.copy(deep=False)
            frame[column] = frame[column].mask(blank)
        if name in numbers and name != sample.setting.time:
            (low, high), values = spans[name]["range"], numbers[name]
            far = np.isfinite(values) & (np.abs(values - (low + high) / 2) > 1.5 * (high - low))
            flags[f"{name} far outside its fitted range"] = (far | doubtful[name]) & ~blank
    return frame, {reason: rows for reason, rows in flags.items() if rows.any()}
