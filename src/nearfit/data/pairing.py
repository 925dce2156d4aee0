"""Pairing a Series with the rows of something else, by its index."""

from typing import Any

import pandas as pd

from nearfit.errors import DataError


def holds(index: pd.Index, keys: pd.Index) -> bool:
    """Whether ``index`` names one row for each of ``keys``."""
    return index.equals(keys) or (index.is_unique and bool(keys.isin(index).all()))


def by_index(values: Any, keys: pd.Index, what: str, other: str) -> Any:
    """The rows of a Series or DataFrame for ``keys``, which are the index of ``other``."""
    if values.index.equals(keys):
        return values
    if holds(values.index, keys):
        return values.loc[keys]
    absent = keys[~keys.isin(values.index)].tolist()
    fault = f"lacks {absent[0]!r}" if absent else "repeats labels"
    raise DataError(
        f"The index of {what} does not match that of {other}: it {fault}. Give both the same "
        "index, or pass .to_numpy() to pair them by order."
    )


def paired(**given: Any) -> list[Any]:
    """The arguments, with every Series in the order of the first. Others go by position."""
    series = {name: one for name, one in given.items() if isinstance(one, pd.Series)}
    first = next(iter(series), "")
    for name, one in series.items():
        by_index(series[first], one.index, f"the {first}", f"the {name}")
        given[name] = by_index(one, series[first].index, f"the {name}", f"the {first}")
    if len(series) < len(given) and any(given[name] is not series[name] for name in series):
        plain = [name for name, one in given.items() if name not in series and one is not None]
        if plain:
            raise DataError(
                f"The Series are in different orders, so the {plain[0]} could follow either. "
                "Give them all as Series."
            )
    return list(given.values())
