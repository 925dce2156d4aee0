"""Which of a model's own rows the rows of another table stand for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from nearfit.data import cells
from nearfit.data.dates import parse_times
from nearfit.errors import DataError
from nearfit.models.known_ids import as_in_training, id_keys
from nearfit.models.newdata import has
from nearfit.numerics.arrays import Ints
from nearfit.resampling.sample import Sample


def rows_named(sample: Sample, table: pd.DataFrame, indexed: bool) -> Ints:
    """Each row's position in ``sample.source``: by the id and time, or else by the index.

    A file is not ``indexed``, so without an id it must hold every row, in order.
    In a whole table, -1 marks the rows that never reached the fit.
    """
    setting, source = sample.setting, sample.source
    if not (setting.id and has(table, setting.id)):
        return _by_index(sample, table, indexed)
    names = [name for name in (setting.id, setting.time) if name and has(table, name)]
    given = [table[cells.find_column(table, name)] for name in names]
    own, theirs = [id_keys(source[setting.id])], [id_keys(as_in_training(sample, given[0]))]
    if len(names) > 1:
        own.append(pd.Index(parse_times(source[names[1]]).values))
        theirs.append(pd.Index(parse_times(given[1]).values))
    known, wanted = pd.MultiIndex.from_arrays(own), pd.MultiIndex.from_arrays(theirs)
    if source.index.is_unique and not known[sample.design.rows].is_unique:
        # Where ids repeat, as with resales, the index can still tell their rows apart.
        rows = source.index.get_indexer(table.index)
        is_own = len(table) == len(source) or not table.index.equals(pd.RangeIndex(len(table)))
        if is_own and table.index.is_unique and rows.min() >= 0 and known[rows].equals(wanted):
            return rows
    return _found(sample, known, wanted, pd.concat(given, axis=1))


def _by_index(sample: Sample, table: pd.DataFrame, indexed: bool) -> Ints:
    known, wanted, id_column = sample.source.index, table.index, sample.setting.id
    if known.name is not None and has(table, str(known.name)):
        wanted = pd.Index(table[cells.find_column(table, str(known.name))])
    elif len(table) == len(known) and (wanted.equals(known) or not indexed):
        return np.arange(len(known))
    elif not indexed:
        whole = known.dtype.kind == "i" and known.max() < len(table)
        if not (whole and cells.recorded(sample.source, "order") is not None):
            way_out = f"Add the column {id_column!r}" if id_column else "Fit with `id=COLUMN`"
            raise DataError(
                f"The file has {cells.counted(len(table))} and the model's data has "
                f"{len(known):,}, and nothing says which is which. {way_out}, or give every row."
            )
    labels = pd.DataFrame({"the index label": wanted.to_flat_index()})
    return _found(sample, known, wanted, labels)


def _found(sample: Sample, known: pd.Index, wanted: pd.Index, shown: pd.DataFrame) -> Ints:
    def refuse(rows: np.ndarray, fault: str, way_out: str) -> None:
        if rows.any():
            first = shown.iloc[[int(rows.argmax())]]
            name = ", ".join(f"{column} {first[column].iloc[0]}" for column in first)
            count = cells.counted(int(rows.sum()), "changed row")
            raise DataError(f"{count} (first: {name}) {fault}. {way_out}")

    fitted, setting = sample.design.rows, sample.setting
    order = np.r_[fitted, np.setdiff1d(np.arange(len(known)), fitted)]
    order = order[~known[order].duplicated()]
    rows = np.append(order, -1)[known[order].get_indexer(wanted)]
    shared = fitted[known[fitted].duplicated(keep=False)]
    way_out = "Give each row an id of its own, with `id=` or the index."
    if setting.time and setting.time not in shown.columns and setting.id:
        way_out = f"Give both {setting.id!r} and {setting.time!r}, with a row for each period."
    refuse(np.isin(rows, shared), "could be any of several fitted rows", way_out)
    is_fitted = np.isin(rows, fitted)
    refuse(wanted.duplicated() & is_fitted, "would change a row twice", "Give each row once.")
    # `where=` leaves rows out of the source, and a saved model forgets those that it dropped.
    chosen = cells.recorded(sample.source, "order") is not None
    if not (is_fitted.sum() == sample.n and (chosen or len(wanted) <= len(known))):
        refuse(rows < 0, "cannot be found in the model's data", "For new places, use predict.")
    return np.where(wanted.duplicated(), -1, rows)


def position_of(sample: Sample, place: Any) -> int:
    """Where the place with this id, or else this index label, stands among the fitted rows."""
    labels = _labels(sample)
    found = np.flatnonzero((labels == place) | (labels.astype(str) == str(place)))
    if len(found) != 1:
        raise DataError(
            f"{len(found)} fitted rows have {sample.setting.id or 'the index label'} {place!r}; "
            "choose a place that names exactly one."
        )
    return int(found[0])


def positions_of(sample: Sample, at: Any) -> Ints:
    """Of one place, of a list of them, or of those that a mask of the fitted rows marks."""
    labels = _labels(sample)
    is_one_label = isinstance(at, tuple) and isinstance(sample.frame.index, pd.MultiIndex)
    places: Sequence[Any] = list(at) if pd.api.types.is_list_like(at) and not is_one_label else [at]
    if pd.api.types.infer_dtype(places) == "boolean" and len(places) > 1:
        if len(places) != sample.n:
            raise DataError(f"A mask needs the {sample.n:,} fitted rows, not {len(places):,}.")
        found = np.flatnonzero(places)
    else:
        found = labels.get_indexer(places) if labels.is_unique else np.full(len(places), -1)
        for missed in np.flatnonzero(found < 0).tolist():
            found[missed] = position_of(sample, places[missed])
    if not len(found):
        raise DataError("at names no place. Give an id or index label, or a list of them.")
    return np.unique(found)


def _labels(sample: Sample) -> pd.Index:
    name = sample.setting.id
    return pd.Index(sample.column(name)) if name else sample.frame.index.to_flat_index()
