"""Checking a specification's fields against their annotations, and reading them from text."""

import numbers
import re
import types
from dataclasses import fields
from functools import cache
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from nearfit.errors import DataError

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# A comma separates items only outside brackets, so that bs(x, df=4) stays one term.
_ITEM_SEPARATOR = re.compile(r",(?![^()\[\]]*[)\]])")


@cache
def field_types(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind)}


def check_fields(specification: Any) -> None:
    """Bring every field of a frozen dataclass to its annotated type, or say why it cannot be."""
    kind: type = type(specification)
    for name, hint in field_types(kind).items():
        value = getattr(specification, name)
        try:
            object.__setattr__(specification, name, _convert(value, hint))
        except (ValueError, TypeError, KeyError) as error:
            if isinstance(error, DataError):
                raise
            raise DataError(f"{name} must be {_describe(hint)}, not {value!r}.") from None


def items_of(value: Any) -> Any:
    """A list's items, which text gives with commas between."""
    return [s.strip() for s in _ITEM_SEPARATOR.split(value)] if isinstance(value, str) else value


def _convert(value: Any, hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    text = value.strip().casefold() if isinstance(value, str) else None
    if origin in (Union, types.UnionType):
        if value is None and type(None) in arguments:
            return None
        if text == "none" and type(None) in arguments and str not in arguments:
            return None
        for option in arguments[:-1]:
            try:
                return _convert(value, option)
            except DataError:
                raise
            except (ValueError, TypeError, KeyError):
                continue
        return _convert(value, arguments[-1])
    if origin is Literal:
        return {option: option for option in arguments}[value if text is None else text]
    if origin is tuple:
        return tuple(_convert(item, arguments[0]) for item in items_of(value))
    if hasattr(hint, "from_option"):
        return hint.from_option(value)
    if hint is bool:
        return _TRUTH[str(value).strip().casefold()]
    if hint in (int, float) and not isinstance(value, bool):
        number = float(value) if text is not None or isinstance(value, numbers.Real) else np.nan
        if np.isfinite(number) and hint(number) == number:
            return hint(number)
    elif hint is Any or (isinstance(value, hint) and hint not in (int, float)):
        return value
    raise ValueError(value)


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        return " or ".join(_describe(option) for option in arguments if option is not type(None))
    if origin is Literal:
        return f"one of {', '.join(map(str, arguments))}"
    if origin is tuple:
        return f"a list, each item {_describe(arguments[0])}"
    words = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
    return words.get(hint, f"a {getattr(hint, '__name__', hint)}")
