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
    every = [each for each in signs(text) if each[1] in "~|"]
    found = [each for each in every if not each[2]]
    cuts = [position for position, _, _ in found]
    pieces = [text[a + 1 : b].strip() for a, b in zip([-1, *cuts], [*cuts, len(text)], strict=True)]
    names = _PARTS_BY_SEPARATORS.get("".join(sign for _, sign, _ in found))
    start, end = [*cuts, len(text), len(text)][:2]  # Of the terms, which may hold (1 | g).
    stray = any(inside and not (sign == "|" and start < at < end) for at, sign, inside in every)
    if names is None or stray or not all(pieces):
        shape = (
            "'outcome ~ x | effects | endogenous ~ instruments', in that order and with no "
            "brackets around a part. The effects or the instruments may be left out, and 1 "
            "stands for no x"
            if any(sign == "|" for _, sign, _ in every)
            else "'outcome ~ x1 + x2', with one ~"
        )
        raise DataError(f"A formula reads {shape}. Got {text[:200]!r}.")
    return Parts(**dict(zip(names, pieces, strict=True)))


def random_intercepts(terms: str) -> tuple[str, list[str]]:
    """The terms without any ``+ (1 | groups)``, and the text of each one's groups."""
    groups = []
    while bar := next((at for at, sign, _ in signs(terms) if sign == "|"), None):
        depths = list(_depths(terms))
        end = next((at for at, depth in depths if at > bar and not depth), None)
        opening = re.search(r"(^|\+)\s*\(\s*1\s*$", terms[:bar])
        if not (
            opening
            and end
            and [depth for at, depth in depths if at <= bar][-1] == 1
            and re.match(r"\s*($|[+-])", terms[end:])
            and terms[bar + 1 : end - 1].strip() not in ("", "0", "1")
            and all(sign != "|" for _, sign, _ in signs(terms[bar + 1 : end - 1]))
        ):
            raise DataError(
                "A | in brackets is a random intercept, added as in 'y ~ x + (1 | g)'. Random "
                "slopes are not supported, and a condition goes inside I(...)."
            )
        groups.append(terms[bar + 1 : end - 1].strip())
        terms = (terms[: opening.start()] or "1") + terms[end:]
    return terms, groups


def _depths(text: str) -> Iterator[tuple[int, int]]:
    """The position after each bracket outside quotes, and how many are open there."""
    depth = 0
    for found in _SIGN.finditer(text):
        if step := bool(found["call"] or found["open"]) - bool(found["close"]):
            yield found.end(), (depth := depth + step)


def with_terms(formula: str, terms: Iterable[str]) -> str:
    """The formula with more ordinary terms, and its other parts as they were."""
    parts = vars(split(formula))
    return Parts(**parts | {"terms": " + ".join([parts["terms"], *terms])}).joined()
