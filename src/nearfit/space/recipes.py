"""Recipes for weights: rules that can be applied again to any set of rows."""

import math
import re
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Any

from nearfit.errors import DataError, suggestion
from nearfit.space.distance import KERNELS
from nearfit.space.files import SUFFIXES
from nearfit.space.lengths import check_length

SCALINGS = ("row", "binary", "spectral", "none")
ISLAND_RULES = ("keep", "attach", "drop")
FORMS = {
    "queen": "queen, queen:ORDER or queen:ORDER:only",
    "rook": "rook, rook:ORDER or rook:ORDER:only",
    "knn": "knn:K, such as knn:6",
    "band": "band or band:DISTANCE, such as band:500 or band:2km",
    "inverse": "inverse:DISTANCE or inverse:DISTANCE:POWER, such as inverse:500:2",
    "kernel": "kernel:NAME:DISTANCE or kernel:NAME:knn:K, such as kernel:bisquare:500",
    "block": "block:COLUMN",
    "file": "file:PATH, for a GAL, GWT, KWT or SWM file",
}
_TO_RANGE = re.compile(r"\s*(inverse|band):range(:.*?)?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Recipe:
    """How to link rows and weigh the links. Make one with :meth:`parse`.

    Parameters
    ----------
    kind : ``queen``, ``rook``, ``knn``, ``band``, ``inverse``, ``kernel``, ``block`` or ``file``.
    k : a number of nearest neighbours.
    distance : text such as ``2km``, or a number in the unit of the CRS (metres for degrees).
    power, kernel : how weight falls with distance, for ``inverse`` and ``kernel``.
    order, lower : the order of contiguity, and whether those below it are kept.
    source : the column of ``block`` or the path of ``file``.
    scaling, islands : as for :func:`weights`.

    Examples
    --------
    >>> graph = nf.weights("example:columbus", nf.Recipe.parse("queen:2"))
    """

    kind: str
    k: int | None = None
    distance: float | str | None = None
    power: float = 1.0
    kernel: str | None = None
    order: int = 1
    lower: bool = True
    source: str | None = None
    scaling: str = "row"
    islands: str = "keep"

    def __post_init__(self) -> None:
        check_choice("`weights=`", self.kind, tuple(FORMS))
        check_choice("`scaling=`", self.scaling, SCALINGS)
        check_choice("`islands=`", self.islands, ISLAND_RULES)
        if self.kind == "kernel":
            check_choice("The kernel", str(self.kernel), tuple(KERNELS))
        if isinstance(self.distance, str):
            object.__setattr__(self, "distance", check_length(self.distance, "`distance`"))
        needed = {"knn": self.k, "inverse": self.distance, "kernel": self.k or self.distance}
        needed_here = (needed | {"block": self.source, "file": self.source}).get(self.kind, True)
        sizes = self.k, self.distance, self.power, self.order
        numbers = [n for n in sizes if n is not None and not isinstance(n, str)]
        if not needed_here or not all(0 < number < math.inf for number in numbers):
            raise _misread(self.kind, str(self))

    @classmethod
    def parse(cls, text: str, scaling: str = "row", islands: str = "keep") -> "Recipe":
        """Read text such as ``queen``, ``knn:6`` or ``kernel:bisquare:500``."""
        head, _, rest = text.strip().partition(":")
        kind = head.lower()
        if kind not in FORMS and text.lower().endswith(SUFFIXES):
            kind, rest = "file", text
        check_choice("`weights=`", kind, tuple(FORMS))
        try:
            fields = _fields(kind, rest)
        except ValueError:
            raise _misread(kind, text) from None
        return cls(kind, scaling=scaling, islands=islands, **fields)

    def __str__(self) -> str:
        """The text that :meth:`parse` reads; scaling and islands are given beside it."""
        parts = [
            self.kind,
            self.source,
            self.kernel,
            "knn" if self.kind == "kernel" and self.k is not None else None,
            self.k,
            None if self.distance is None else _number(self.distance),
            None if self.power == 1 else _number(self.power),
            None if self.order == 1 and self.lower else self.order,
            None if self.lower else "only",
        ]
        return ":".join(str(part) for part in parts if part is not None)


def reaches_to_range(weights: Any) -> bool:
    """Whether these are ``inverse:range``, ``inverse:range:POWER`` or ``band:range``."""
    return isinstance(weights, str) and bool(_TO_RANGE.fullmatch(weights))


def as_recipe(weights: Any) -> Recipe | None:
    """None for weights that are built already, and for those that await a model's residuals."""
    if isinstance(weights, PathLike):
        return Recipe.parse(f"file:{fspath(weights)}")
    if isinstance(weights, str) and not reaches_to_range(weights):
        return Recipe.parse(weights)
    return weights if isinstance(weights, Recipe) else None


def check_choice(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise DataError(
            f"{option} cannot be {value!r}. Choose from {', '.join(choices)}."
            + suggestion(str(value), choices)
        )


def _fields(kind: str, rest: str) -> dict[str, Any]:
    if kind in ("block", "file"):
        return {"source": rest}
    match [kind, *(rest.lower().split(":") if rest else [])]:
        case ["queen" | "rook" | "band"]:
            return {}
        case ["queen" | "rook", order]:
            return {"order": int(order)}
        case ["queen" | "rook", order, "only"]:
            return {"order": int(order), "lower": False}
        case ["knn", k]:
            return {"k": int(k)}
        case ["band" | "inverse", distance]:
            return {"distance": check_length(distance, "`distance`")}
        case ["inverse", distance, power]:
            return {"distance": check_length(distance, "`distance`"), "power": float(power)}
        case ["kernel", name, distance]:
            return {"kernel": name, "distance": check_length(distance, "`distance`")}
        case ["kernel", name, "knn", k]:
            return {"kernel": name, "k": int(k)}
    raise ValueError(rest)


def _misread(kind: str, text: str) -> DataError:
    return DataError(f"Cannot use `weights={text!r}`. Write {FORMS[kind]}; numbers are above zero.")


def _number(value: float | str) -> str:
    return value if isinstance(value, str) else repr(float(value)).removesuffix(".0")
