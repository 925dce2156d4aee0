"""The cells of an input as they came, so that what was not computed is written back unchanged.

A reader calls ``keep`` last, once the frame has its final rows, names and ``attrs``:

- Text and sheets: ``keep(frame, raw)``. ``raw`` holds each cell's text (null or "" for an empty
  one) in the frame's rows and columns, matched by position. Arrow strings take the least memory.
- A format's own row id (a GeoPackage's ``fid``, an ``OBJECTID``, GeoJSON feature ids) becomes an
  ordinary column, so that it follows its row everywhere, and is named with
  ``keep(frame, feature_id="fid")``. It has the format's name for it; GeoJSON's is ``id``, with
  ``_`` added while a property has that name. Writers make it the row id again.
- A property that holds lists or objects becomes a column of JSON text (``json.dumps`` of every
  value that is not null), named with ``keep(frame, json_columns=[...])``. One that mixes numbers
  and text keeps each value's type, and is written as text where a column can have only one.
- Whole numbers with blanks among them are pandas' ``Int64``, never floats. They need no record.

The record stands in ``attrs`` beside, not among, the facts that a saved model holds. It is never
copied, and pickle and JSON see only a short token. A column is restored only while it still holds
what was read under the same row labels, so a frame may be cut, sorted or changed freely.
"""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

KEY = "nearfit_as_read"

# Before pandas 3, a change in place reaches shallow copies too.
_DEEP = int(pd.__version__.partition(".")[0]) < 3

# A column's name, and how many columns before it have the same.
_Name = tuple[Hashable, int]


@dataclass(frozen=True)
class _Column:
    held: pd.Series
    """What the frame holds unless somebody has changed it."""
    values: pd.Series
    """The same before any code was blanked."""
    text: pd.Series | None = None


@dataclass(frozen=True)
class Record:
    columns: Mapping[_Name, _Column] = field(default_factory=dict)
    feature_id: str | None = None
    json_columns: tuple[Hashable, ...] = ()


class _Token(str):
    """Text to whatever stores or compares ``attrs``, and the owner of a record."""

    record: Record

    def __deepcopy__(self, memo: Any) -> "_Token":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def keep(
    frame: pd.DataFrame,
    raw: pd.DataFrame | None = None,
    *,
    feature_id: str | None = None,
    json_columns: Iterable[str] = (),
) -> pd.DataFrame:
    """Record on ``frame``, which is also returned, how its cells came. See the module's text."""
    columns = {}
    if raw is not None:
        if raw.shape != frame.shape:
            raise ValueError(f"The cells have the shape {raw.shape}, the frame {frame.shape}.")
        for name, (_, typed), (_, cells) in zip(
            _names(frame), frame.items(), raw.items(), strict=True
        ):
            text = cells.astype("string[pyarrow]").set_axis(frame.index)
            if not _spells(typed, text):
                held = typed.copy(deep=_DEEP)
                columns[name] = _Column(held, held, text)
    _attach(frame, Record(columns, feature_id, tuple(json_columns)))
    return frame


def record_of(frame: pd.DataFrame) -> Record:
    return getattr(frame.attrs.get(KEY), "record", Record())


def attrs_of(frame: pd.DataFrame) -> dict[str, str]:
    """What another frame's ``attrs`` need in order to share this one's record."""
    return {KEY: frame.attrs[KEY]} if KEY in frame.attrs else {}


def keep_before_blanking(frame: pd.DataFrame, position: int, blanked: pd.Series) -> None:
    """Remember the codes of a column that is about to be replaced by ``blanked``."""
    record, name = record_of(frame), _names(frame)[position]
    values, text = _as_it_came(record.columns.get(name), frame.iloc[:, position])
    changed = _Column(blanked.copy(deep=_DEEP), values.copy(deep=_DEEP), text)
    _attach(frame, replace(record, columns={**record.columns, name: changed}))


def keep_joined(
    joined: pd.DataFrame, other: pd.DataFrame, rows: np.ndarray, names: Mapping[Any, Any]
) -> None:
    """Add ``other``'s record to that of ``joined``, which has its ``rows`` (-1 for none) and
    its columns under new ``names``."""
    record, theirs = record_of(joined), record_of(other)
    columns = dict(record.columns)

    def moved(series: pd.Series) -> pd.Series:
        return series.reset_index(drop=True).reindex(rows).set_axis(joined.index)

    for (name, repeat), (_, series) in zip(_names(other), other.items(), strict=True):
        if name not in names:
            continue
        values, text = _as_it_came(theirs.columns.get((name, repeat)), series)
        if values.dtype.kind in "iu" and (rows < 0).any():
            values = values.convert_dtypes()
        elif values is series:
            continue
        held = joined.iloc[:, _names(joined).index((names[name], repeat))].copy(deep=_DEEP)
        columns[names[name], repeat] = _Column(
            held, moved(values), None if text is None else moved(text)
        )
    as_json = [names[name] for name in theirs.json_columns if name in names]
    _attach(joined, replace(record, columns=columns, json_columns=(*record.json_columns, *as_json)))


def matched(table: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """The rows at the positions ``rows``, blank at -1."""
    table = table.reset_index(drop=True)
    if (rows < 0).any():
        for position, (_, series) in enumerate(list(table.items())):
            table.isetitem(position, able_to_be_blank(series))
    return table.reindex(rows)


def able_to_be_blank(series: pd.Series) -> pd.Series:
    """A blank makes floats of NumPy's whole numbers, which would round the long ones."""
    long = series.dtype.kind in "iu" and ((series > 2**53) | (series < -(2**53))).any()
    return series.convert_dtypes() if long else series


def restored(frame: pd.DataFrame, as_text: bool) -> pd.DataFrame:
    """The frame with its input's cells as they came: their text, or for a format with types
    their values."""
    columns, table = record_of(frame).columns, frame.copy(deep=False)
    for position, (name, (_, series)) in enumerate(zip(_names(frame), frame.items(), strict=True)):
        values, text = _as_it_came(columns.get(name), series)
        if as_text and text is not None:
            table.isetitem(position, _with_decimal_points(values, text))
        elif values is not series:
            table.isetitem(position, _whole_if_written_so(values, text))
    return table


def _as_it_came(column: _Column | None, series: pd.Series) -> tuple[pd.Series, pd.Series | None]:
    """The values and text behind a series; the series itself if there is no record of it."""
    if column is None or (rows := _rows(column, series)) is None:
        return series, None
    text = None if column.text is None else column.text.iloc[rows].set_axis(series.index)
    return column.values.iloc[rows].set_axis(series.index), text


def _with_decimal_points(values: pd.Series, text: pd.Series) -> pd.Series:
    """Computed numbers have decimal points, and a file with both marks would be misread."""
    if values.dtype.kind not in "iuf":
        return text
    numbers = values.notna().to_numpy() & text.str.contains(r"[.,]\d").fillna(False).to_numpy(bool)
    if not numbers.any():
        return text
    # A column has one decimal mark, which any of its numbers but zero shows.
    at = int(np.where(numbers, np.abs(values.to_numpy(float, na_value=0)), -1).argmax())
    whole, _, decimals = re.sub(r"[^\d,]", "", text.iloc[at]).partition(",")
    as_commas = "," in text.iloc[at] or values.iloc[at] != 0
    if not as_commas or "," in decimals or float(f"{whole}.{decimals}0") != abs(values.iloc[at]):
        return text
    return text.mask(numbers, text.str.replace(".", "", regex=False).str.replace(",", "."))


def _whole_if_written_so(values: pd.Series, text: pd.Series | None) -> pd.Series:
    """A blank among whole numbers makes floats of them, which they were not."""
    if text is None or values.dtype.kind != "f":
        return values
    filled = text[values.notna().to_numpy()]
    whole = len(filled) and filled.str.fullmatch(r"-?\d{1,15}").all()
    return values.convert_dtypes() if whole else values


def _attach(frame: pd.DataFrame, record: Record) -> None:
    token = _Token(uuid4().hex)
    token.record = record
    frame.attrs = {**frame.attrs, KEY: token}


def _names(frame: pd.DataFrame) -> list[_Name]:
    seen: dict[Hashable, int] = {}
    names = []
    for name in frame.columns:
        seen[name] = seen.get(name, -1) + 1
        names.append((name, seen[name]))
    return names


def _spells(typed: pd.Series, text: pd.Series) -> bool:
    """Whether writing the column gives its text again, so that nothing need be kept."""
    if typed.dtype.kind in "iu":
        typed = typed.astype(f"{typed.dtype.name.lower().removesuffix('[pyarrow]')}[pyarrow]")
    elif pd.api.types.infer_dtype(typed) != "string":
        return False
    return bool((typed.astype("string[pyarrow]").fillna("") == text.fillna("")).all())


def _rows(column: _Column, series: pd.Series) -> np.ndarray | slice | None:
    """Where the series' cells stand in the record, or None if any has changed since."""
    labels = column.held.index
    rows: np.ndarray | slice
    if labels.equals(series.index):
        rows = slice(None)
    elif not labels.is_unique or ((rows := labels.get_indexer(series.index)) < 0).any():
        return None
    return rows if column.held.iloc[rows].set_axis(series.index).equals(series) else None
