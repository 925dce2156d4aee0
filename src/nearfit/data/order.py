"""Where rows stood before ``where``, for weights that are matched to them by order.

The record lives in a frame's ``attrs``, which pandas copies at every step and writes as JSON, so
its arrays are packed into text.
"""

import zlib
from base64 import b64decode, b64encode
from typing import Any

import numpy as np
import pandas as pd

from nearfit.data.cells import find_column, recorded
from nearfit.numerics.arrays import Ints


def record_order(before: pd.DataFrame, kept: Ints, id: str | None) -> dict[str, Any]:
    """The record for the rows ``kept`` of ``before``, which may have lost rows already."""
    size, positions = rows_as_read(before)
    mask = np.zeros(size, bool)
    mask[positions[kept]] = True
    record = {"size": size, "kept": _text(np.packbits(mask)), "index": _digest(before.index[kept])}
    if id and (units := units_as_read(before, column := find_column(before, id))):
        count, ranks = units
        record["units"] = [str(column), count, _text(ranks[kept].astype("<i4"))]
    return record


def rows_as_read(frame: pd.DataFrame) -> tuple[int, Ints]:
    """How many rows were read, and the position among them of each of the frame's."""
    if (record := _current(frame)) is None:
        return len(frame), np.arange(len(frame))
    return record["size"], np.flatnonzero(np.unpackbits(_array(record["kept"], "u1")))


def units_as_read(frame: pd.DataFrame, id: Any) -> tuple[int, Ints] | None:
    """How many units were read, and each row's unit, numbered by first appearance among them.

    None when rows were left out before ``id`` was known to be the column of units.
    """
    if (record := _current(frame)) is None:
        codes, ids = pd.factorize(frame[id])
        return len(ids), codes
    column, count, ranks = record.get("units", (None, 0, ""))
    return (count, _array(ranks, "<i4").astype(np.intp)) if column == str(id) else None


def _current(frame: pd.DataFrame) -> dict[str, Any] | None:
    """The record, unless the frame has been sorted or cut since."""
    record = recorded(frame, "order")
    return record if record and record["index"] == _digest(frame.index) else None


def _digest(index: pd.Index) -> str:
    return f"{len(index)}:{zlib.crc32(pd.util.hash_pandas_object(index).to_numpy().tobytes())}"


def _text(values: np.ndarray) -> str:
    return b64encode(values.tobytes()).decode()


def _array(text: str, dtype: str) -> np.ndarray:
    return np.frombuffer(b64decode(text), dtype)
