"""Passing the words of a document or record through a function, before any medium escapes them."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from typing import Any

Reword = Callable[[str], str]

# These hold the user's own words and nothing else.
_VERBATIM = ("formula", "subtitle")


def reworded(value: Any, reword: Reword) -> Any:
    """A copy with each text reworded. A record's keys stay as they are."""

    def part(name: str, item: Any) -> Any:
        return item if name in _VERBATIM else reworded(item, reword)

    if isinstance(value, str):
        return reword(value)
    if isinstance(value, dict):
        return {key: part(key, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [reworded(item, reword) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        parts = {
            field.name: part(field.name, getattr(value, field.name)) for field in fields(value)
        }
        return replace(value, **parts)
    return value
