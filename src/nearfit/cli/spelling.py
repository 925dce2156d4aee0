"""The library names options as Python keywords. This respells them as a shell user types them.

`coords=X,Y` becomes --coords X,Y, `time=` --time, and a model's `errors=robust` --set
errors=robust. A call says whose keyword it is, where that is in doubt: `compare(split=forward)`
is the command's, and `CAR(draws=2000)` the model's.
"""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields
from functools import cache
from inspect import signature

from nearfit.cli.options import Fitting

# A quoted value may hold backticks of its own, around a column's name.
_KEYWORD = r"""(?P<key>[a-z][\w.]*)=(?P<value>'.*?'|".*?"|[^`\n]*?)"""
_MENTION = re.compile(rf"`(?:(?P<call>[\w.]+)\()?(?:{_KEYWORD})?(?(call)\))`")
_SHARED = {"model", *(field.name for field in fields(Fitting))}
_NO_KEYWORD = {
    "`result.save(path)`": "nearfit fit --save",
    "`result.to_frame()`": "-o",
    "`result.rows()`": "-o",
    "`result.forecasts`": "-o",
}

Command = Callable[..., None]


@dataclass(frozen=True)
class Spelling:
    """Respells text for the ``running`` command, of which ``typed`` are the arguments."""

    commands: Collection[Command]
    running: Command
    typed: Sequence[str] = ()

    def __call__(self, text: str) -> str:
        if "`" not in text:
            return text
        for python, shell in _NO_KEYWORD.items():
            text = text.replace(python, shell)
        return _MENTION.sub(self._respelt, text)

    def _respelt(self, mention: re.Match[str]) -> str:
        # Formulas put odd names in backticks too. Those were typed, or stand alone as a label.
        if mention[0] == mention.string or any(mention[0] in token for token in self.typed):
            return mention[0]
        call, key, value = mention.group("call", "key", "value")
        if call in {command.__name__ for command in self.commands}:
            return f"nearfit {call} {_flag(key, value)}" if key else f"nearfit {call}"
        if not key or (call and not call[0].isupper()):
            return mention[0]
        if not call and (key in _SHARED or _has_flag(self.running, key)):
            return _flag(key, value)
        if _is_setting(key.partition(".")[0]):
            value = value.lower() if value in ("True", "False") else value
            return f"--set {key}={value}" if value else f"--set {key}"
        if not call and any(_has_flag(command, key) for command in self.commands):
            return _flag(key, value)
        return mention[0]


def _flag(key: str, value: str) -> str:
    flag = "--" + key.replace("_", "-")
    if value in ("", "True"):
        return flag
    return f"{flag}={value}" if value.startswith("-") else f"{flag} {value}"


def _has_flag(command: Command, key: str) -> bool:
    return key in signature(command).parameters


@cache
def _is_setting(key: str) -> bool:
    from nearfit.models.catalogue import as_model
    from nearfit.models.registry import MODELS
    from nearfit.models.settings import field_types

    return any(key in field_types(type(as_model(name))) for name in MODELS)
