"""The calls in a formula that read other rows: W, ring, ring_sum, ring_count and L.

Each is worked out once, as a column named by its text, and the formula then reads that column.
"""

import ast
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from nearfit.data import syntax
from nearfit.errors import DataError

# For each call: its arguments in order, how many of them it must have, and an example.
_CALLS = {
    "W": (("x", "weights", "empty"), 1, "W(x) or W(x, 'knn:20')"),
    "ring": (("x", "inner", "outer", "of", "empty"), 3, "ring(x, '1km', '5km')"),
    "ring_sum": (("x", "inner", "outer", "of"), 3, "ring_sum(x, 0, '5km')"),
    "ring_count": (("inner", "outer", "of"), 2, "ring_count(0, '5km', of='shops')"),
    "L": (("x", "periods"), 1, "L(x) or L(x, 2), with a whole number of periods from 1"),
}
_MOST_PERIODS = 100_000


@dataclass(frozen=True)
class NeighbourTerm:
    """``expression`` is what is read from the other rows, and names the ``nested`` as columns."""

    text: str
    kind: str = field(compare=False)
    expression: ast.expr | None = field(compare=False)
    nested: tuple["NeighbourTerm", ...] = field(compare=False)
    options: dict[str, Any] = field(compare=False)

    @property
    def of(self) -> str | None:
        """The name of the second table whose rows it reads, if it does not read the data's."""
        return self.options.get("of")

    @property
    def columns(self) -> tuple[str, ...]:
        return () if self.expression is None else syntax.columns_in(self.expression)

    def inputs(self, same_period: bool = False) -> tuple[str, ...]:
        """The data's own columns that it rests on, perhaps only in a row's own period."""
        if self.of or (same_period and self.kind == "L"):
            return ()
        return inputs_of(self.columns, self.nested, same_period)


def inputs_of(
    columns: Iterable[str], terms: Iterable[NeighbourTerm], same_period: bool = False
) -> tuple[str, ...]:
    """The columns, with each of ``terms`` replaced by its inputs."""
    made = {term.text: term.inputs(same_period) for term in terms}
    return tuple(dict.fromkeys(name for column in columns for name in made.get(column, [column])))


def innermost_first(terms: Iterable[NeighbourTerm]) -> tuple[NeighbourTerm, ...]:
    """The terms and all those nested in them, in an order in which they can be worked out."""
    return tuple(dict.fromkeys(t for term in terms for t in (*innermost_first(term.nested), term)))


def as_columns(node: ast.expr) -> tuple[ast.expr, tuple[NeighbourTerm, ...]]:
    """The expression with a column in the place of each outermost such call, and those calls."""
    found: list[NeighbourTerm] = []

    class Replacer(ast.NodeTransformer):
        def visit_Call(self, call: ast.Call) -> ast.AST:
            if syntax.function_of(call) not in _CALLS:
                return self.generic_visit(call)
            found.append(_term(call))
            return syntax.column_node(found[-1].text)

    if not any(syntax.function_of(part) in _CALLS for part in ast.walk(node)):
        return node, ()
    return Replacer().visit(deepcopy(node)), tuple(dict.fromkeys(found))


def _term(call: ast.Call) -> NeighbourTerm:
    kind, text = str(syntax.function_of(call)), syntax.spelt(call)
    names, needed, example = _CALLS[kind]
    misread = DataError(f"Cannot read {text}. Write {example}.")
    given = dict(zip(names, call.args, strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    if len(given) < len(call.args) + len(call.keywords):
        raise misread
    if not set(names[:needed]) <= set(given) <= set(names):
        raise misread
    expression, nested = as_columns(given.pop("x")) if "x" in given else (None, ())
    if not all(isinstance(node, ast.Constant) for node in given.values()):
        raise misread
    options: dict[str, Any] = {name: syntax.literal(node) for name, node in given.items()}
    periods, empty = options.get("periods", 1), options.get("empty", 0)
    if not (type(periods) is int and 1 <= periods <= _MOST_PERIODS):
        raise misread
    if not all(isinstance(options.get(name, ""), str) for name in ("weights", "of")):
        raise misread
    if not (empty == "drop" or (type(empty) in (int, float) and abs(empty) < 1e308)):
        raise DataError(f"In {text}, empty is a number or 'drop'.")
    if expression is not None:
        _check_argument(text, syntax.allowed(expression))
    if nested and "of" in options:
        raise DataError(f"In {text}, the rows of another table have no {nested[0].text}.")
    return NeighbourTerm(text, kind, expression, nested, options)


def _check_argument(text: str, expression: ast.expr) -> None:
    if not syntax.columns_in(expression):
        raise DataError(f"{text} uses no column. To count rows, write ring_count(0, '5km').")
    for name in map(syntax.function_of, ast.walk(expression)):
        if name in ("center", "scale"):
            raise DataError(f"In {text}, put {name} outside, as in {name}(W(x)).")
