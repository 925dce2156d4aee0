"""Single values as JSON. Those that JSON lacks become an object with one key."""

import math
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from nearfit.errors import DataError

_READERS: dict[str, Callable[[str], Any]] = {
    "float": float,
    "decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": lambda text: pd.Timestamp(datetime.fromisoformat(text)),
    "blank": {"NA": pd.NA, "NaT": pd.NaT}.__getitem__,
}


def unsaveable(thing: object) -> DataError:
    return DataError(
        f"It holds a {type(thing).__name__}, which could be stored only as code. "
        "Use one of nearfit's named models, and columns of numbers, text, dates or categories."
    )


def write_scalar(value: Any) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": str(value)}
    if value is None or type(value) in (bool, int, str):
        return value
    if value is pd.NA or value is pd.NaT:
        return {"blank": "NA" if value is pd.NA else "NaT"}
    if isinstance(value, date):
        return {"datetime" if isinstance(value, datetime) else "date": value.isoformat()}
    if isinstance(value, Decimal):
        return {"decimal": str(value)}
    raise unsaveable(value)


def read_scalar(node: Any) -> Any:
    if not isinstance(node, dict | list):
        return node
    ((kind, text),) = dict(node).items()
    return _READERS[kind](text)
