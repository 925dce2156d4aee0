"""The parts of a formula's text: `outcome ~ terms | effects | endogenous ~ instruments`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nearfit.errors import DataError

_SIGN = re.compile(
    r"""'[^']*'|"[^"]*"|`[^`]+`|(?P<call>(?<=\w)\s*\(|\[)|(?P<open>\()|(?P<close>[)\]])"""
    r"|(?P<sign>[~|^]|(?<![\w.])\.(?![\w.]))"
)
_PARTS_BY_SEPARATORS = {
    "~": ("outcome", "terms"),
    "~|": ("outcome", "terms", "effects"),
    "~|~": ("outcome", "terms", "endogenous", "instruments"),
    "~||~": ("outcome", "terms", "effects", "endogenous", "instruments"),
}


@dataclass(frozen=True)
class Parts:
    """Each part as it was typed; one that is absent is empty."""

    outcome: str
    terms: str
    effects: str = ""
    endogenous: str = ""
    instruments: str = ""

    def joined(self) -> str:
        """The formula's text."""
        instrumented = self.endogenous and f"{self.endogenous} ~ {self.instruments}"
        right = " | ".join(filter(None, (self.terms, self.effects, instrumented)))
        return f"{self.outcome} ~ {right}"


def signs(text: str) -> Iterator[tuple[int, str, bool]]:
    """Each ``~``, ``|``, ``^`` and lone dot outside quotes and functions' arguments.

    It comes after its position, and before whether it stands in brackets.
    """
    opened: list[bool] = []
    calls = 0
    for found in _SIGN.finditer(text):
        if found["call"] or found["open"]:
            opened.append(bool(found["call"]))
            calls += opened[-1]
        elif found["close"] and opened:
            calls -= opened.pop()
        elif found["sign"] and not calls:
            yield found.start(), found["sign"], bool(opened)


def with_sign_replaced(text: str, old: str, new: str) -> str:
    """The text with ``new`` for each of its :func:`signs` that is ``old``."""
    characters = list(text)
    for position, sign, _ in signs(text):
        if sign == old:
            characters[position] = new
    return "".join(characters)


def split(text: str) -> Parts:
    """Cut a formula at each ``~`` and ``|`` that is outside brackets and quotes."""
    found = [each for each in signs(text) if each[1] in "~|"]
    bracketed = {sign for _, sign, in_brackets in found if in_brackets}
    if bracketed == {"|"}:
        raise DataError(
            "A | in brackets, as in the random intercept (1 | g), is not supported. To absorb "
            "the effects of g write 'y ~ x | g'. A condition goes inside I(...)."
        )
    cuts = [position for position, _, _ in found]
    pieces = [text[a + 1 : b].strip() for a, b in zip([-1, *cuts], [*cuts, len(text)], strict=True)]
    names = _PARTS_BY_SEPARATORS.get("".join(sign for _, sign, _ in found))
    if names is None or bracketed or not all(pieces):
        shape = (
            "'outcome ~ x | effects | endogenous ~ instruments', in that order and with no "
            "brackets around a part. The effects or the instruments may be left out, and 1 "
            "stands for no x"
            if any(sign == "|" for _, sign, _ in found)
            else "'outcome ~ x1 + x2', with one ~"
        )
        raise DataError(f"A formula reads {shape}. Got {text[:200]!r}.")
    return Parts(**dict(zip(names, pieces, strict=True)))


def with_terms(formula: str, terms: Iterable[str]) -> str:
    """The formula with more ordinary terms, and its other parts as they were."""
    parts = vars(split(formula))
    return Parts(**parts | {"terms": " + ".join([parts["terms"], *terms])}).joined()
