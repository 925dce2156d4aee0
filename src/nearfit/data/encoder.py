"""Turn any rows into the columns that a model was fitted on."""

import ast
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nearfit.data import syntax
from nearfit.data.bases import MAX_BASIS, MAX_DEGREE, Basis, Factor, Polynomial, Spline
from nearfit.data.cells import Labels
from nearfit.data.evaluate import Scope
from nearfit.data.formula import MAX_ORDER, Variable, parse_variable
from nearfit.data.truth import spelt_like
from nearfit.errors import DataError
from nearfit.numerics.arrays import Bools, Floats

MAX_COLUMNS = 2_000
STATE_VERSION = 1
_ROWS_IN_CACHE = 8_192

Values = dict[Variable, Floats | Labels]


@dataclass(frozen=True)
class Encoded:
    """``X`` (n, k) and ``offset`` (n,) for every row given; ``flags`` marks rows by reason."""

    X: Floats
    offset: Floats | None
    flags: dict[str, Bools]


@dataclass(frozen=True)
class Column:
    """A column of the matrix: the product of one numbered column from each of some variables."""

    name: str
    term: str
    parts: tuple[tuple[Variable, int], ...]


@dataclass(frozen=True)
class Encoder:
    """A formula with all that it learnt from the training rows.

    ``spellings`` maps the formula's column names to the training data's, which may differ in case.
    """

    formula: str
    left: Variable
    bases: Mapping[Variable, Basis]
    matrix: tuple[Column, ...]
    offsets: tuple[Variable, ...]
    moments: Mapping[str, tuple[float, float]]
    dates: frozenset[str]
    spellings: Mapping[str, str]

    def _scope(self, frame: pd.DataFrame) -> Scope:
        return Scope(frame, dict(self.moments), set(self.dates), fitted=True)

    def _columns_of(self, *variables: Variable) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.spellings[c] for v in variables for c in v.columns))

    @property
    def outcome(self) -> str:
        """The left side's name, such as ``log(price)``."""
        return self.left.name

    @property
    def outcome_columns(self) -> tuple[str, ...]:
        """The data columns that the left side uses."""
        return self._columns_of(self.left)

    @property
    def log_outcome(self) -> str | None:
        """The name of what the left side is the natural log of, if it is one."""
        call = self.left.expression
        while isinstance(call, ast.Call) and syntax.function_of(call) == "I":
            call = call.args[0]
        if isinstance(call, ast.Call) and syntax.function_of(call) == "log":
            return syntax.column_of(call.args[0]) or syntax.spelt(call.args[0])
        return None

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that the right side uses."""
        return self._columns_of(*self.bases, *self.offsets)

    @property
    def numeric_columns(self) -> tuple[str, ...]:
        """The columns that the right side's terms use in arithmetic, and never as text or dates."""
        used = [v for v, basis in self.bases.items() if not isinstance(basis, Factor)]
        categories = set(self._columns_of(*(self.bases.keys() - used)))
        categories |= {self.spellings[name] for name in self.dates}
        for node in (node for variable in used for node in ast.walk(variable.expression)):
            if isinstance(node, ast.Compare) and any(
                isinstance(part, ast.Constant) and isinstance(part.value, str)
                for part in ast.walk(node)
            ):
                categories |= {self.spellings[name] for name in syntax.columns_in(node)}
        return tuple(name for name in self._columns_of(*used) if name not in categories)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each column of the matrix."""
        return tuple(column.name for column in self.matrix)

    @cached_property
    def term_of(self) -> tuple[str, ...]:
        """For each column of the matrix, the formula's term that it belongs to."""
        return tuple(column.term for column in self.matrix)

    @cached_property
    def variables_of(self) -> tuple[tuple[str, ...], ...]:
        """For each column of the matrix, the data columns that it depends on."""
        return tuple(self._columns_of(*(v for v, _ in column.parts)) for column in self.matrix)

    def encode(self, frame: pd.DataFrame) -> Encoded:
        """Encode every row, each on its own. A value that cannot be had is NaN, and flagged."""
        scope = self._scope(frame)
        values: Values = {
            v: (scope.labels if isinstance(self.bases.get(v), Factor) else scope.numbers)(
                v.expression
            )
            for v in (*self.bases, *self.offsets)
        }
        flags = gaps(scope, values)
        encoded = self.assemble(values, len(frame))
        return Encoded(encoded.X, encoded.offset, flags | encoded.flags)

    def assemble(self, values: Values, n: int) -> Encoded:
        """The matrix of ``n`` rows from each variable's values."""
        flags: dict[str, Bools] = {}
        blocks: dict[Variable, np.ndarray] = {}
        for variable in (*self.bases, *self.offsets):
            basis, value = self.bases.get(variable), values[variable]
            if isinstance(value, Labels):
                assert isinstance(basis, Factor)
                value = spelt_like(value, basis.levels)
                blocks[variable], flags[f"unseen level of {variable.name}"] = basis.positions(value)
            elif isinstance(basis, Spline | Polynomial):
                reason = f"outside the fitted range of {variable.name}"
                blocks[variable], flags[reason] = basis.columns(finite(value))
            else:
                blocks[variable] = finite(value)[:, None]
        X = np.empty((n, len(self.matrix)))
        for start in range(0, n, _ROWS_IN_CACHE):
            chunk = slice(start, start + _ROWS_IN_CACHE)
            X[chunk] = self._products(blocks, chunk, len(X[chunk])).T
        offset = np.sum([blocks[v][:, 0] for v in self.offsets], axis=0) if self.offsets else None
        raised = {reason: rows for reason, rows in flags.items() if rows.any()}
        return Encoded(X, offset, raised)

    def _products(self, blocks: dict[Variable, np.ndarray], rows: slice, count: int) -> Floats:
        products = np.ones((len(self.matrix), count))
        for product, column in zip(products, self.matrix, strict=True):
            for variable, i in column.parts:
                basis, block = self.bases[variable], blocks[variable][rows]
                product *= basis.dummy(block, i) if isinstance(basis, Factor) else block[:, i]
        return products

    def to_state(self) -> dict[str, Any]:
        """Plain JSON that ``from_state`` of this and later releases reads."""
        return {
            "version": STATE_VERSION,
            "formula": self.formula,
            "outcome": self.left.text,
            "variables": {v.text: _basis_state(basis) for v, basis in self.bases.items()},
            "columns": [
                {"name": c.name, "term": c.term, "parts": [[v.text, i] for v, i in c.parts]}
                for c in self.matrix
            ],
            "offsets": [variable.text for variable in self.offsets],
            "moments": {call: list(pair) for call, pair in self.moments.items()},
            "dates": sorted(self.dates),
            "spellings": dict(self.spellings),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Encoder":
        """Rebuild an encoder. Every expression passes the allow-list again, and none is run."""
        try:
            if state["version"] != STATE_VERSION:
                raise DataError("The saved formula comes from a newer nearfit. Upgrade to open it.")
            encoder = cls(
                str(state["formula"]),
                parse_variable(state["outcome"]),
                {parse_variable(text): _basis(b) for text, b in state["variables"].items()},
                tuple(_column(column) for column in state["columns"]),
                tuple(parse_variable(text) for text in state["offsets"]),
                {call: (float(a), float(b)) for call, (a, b) in state["moments"].items()},
                frozenset(map(str, state["dates"])),
                {name: str(spelling) for name, spelling in state["spellings"].items()},
            )
            if encoder._is_consistent():
                return encoder
        except DataError:
            raise
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
            pass
        raise DataError("The saved formula is damaged. Fit and save the model again.")

    def _is_consistent(self) -> bool:
        variables = (self.left, *self.bases, *self.offsets)
        nodes = [node for variable in variables for node in ast.walk(variable.expression)]
        learning = {syntax.spelt(n) for n in nodes if syntax.function_of(n) in ("center", "scale")}
        return (
            len(self.matrix) <= MAX_COLUMNS
            and self.dates <= self.spellings.keys()
            and learning <= self.moments.keys()
            and all(name in self.spellings for v in variables for name in v.columns)
            and all(len(column.parts) <= MAX_ORDER for column in self.matrix)
            and all(0 <= i < width(self.bases[v]) for c in self.matrix for v, i in c.parts)
        )


def width(basis: Basis) -> int:
    """How many columns a variable can give."""
    if basis is None:
        return 1
    return len(basis.levels) if isinstance(basis, Factor) else basis.width


def finite(values: Floats) -> Floats:
    """The values with NaN in place of infinities."""
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values


def gaps(scope: Scope, values: Values) -> dict[str, Bools]:
    """The rows where some variable has no value, by reason."""
    found: dict[str, Bools] = {}
    for variable, value in values.items():
        lacking = value.codes < 0 if isinstance(value, Labels) else ~np.isfinite(value)
        if not lacking.any():
            continue
        causes = {
            f"blank or infinite {scope.series(name).name}": scope.blanks[name]
            for name in variable.columns
            if name in scope.blanks
        }
        blank = np.any([*causes.values(), np.zeros_like(lacking)], axis=0)
        causes[f"undefined {variable.name}"] = ~blank
        for reason, rows in causes.items():
            if (rows & lacking).any():
                found[reason] = found.get(reason, False) | (rows & lacking)
    return found


def _basis_state(basis: Basis) -> dict[str, Any]:
    if basis is None:
        return {"kind": "number"}
    kind = {Factor: "factor", Spline: "spline", Polynomial: "polynomial"}[type(basis)]
    fields = {key: list(v) if isinstance(v, tuple) else v for key, v in asdict(basis).items()}
    return {"kind": kind, **fields}


def _basis(state: Mapping[str, Any]) -> Basis:
    def floats(key: str) -> tuple[float, ...]:
        return tuple(np.asarray_chkfinite(state[key], np.float64).ravel().tolist())

    match state["kind"]:
        case "number":
            return None
        case "factor" if len(state["levels"]) == len(floats("shares")):
            levels = tuple(map(str, state["levels"]))
            return Factor(levels, floats("shares"), bool(state["is_time"]))
        case "spline" if 1 <= state["degree"] <= MAX_DEGREE:
            knots = floats("knots")
            if 2 <= len(knots) <= MAX_BASIS + 2 and (np.diff(knots) > 0).all():
                return Spline(knots, int(state["degree"]), bool(state["natural"]))
        case "polynomial" if 1 <= len(floats("centres")) <= MAX_DEGREE:
            centres, norms = floats("centres"), floats("norms")
            if len(norms) in (0, len(centres) + 1) and all(norms):
                return Polynomial(centres, norms, float(state["low"]), float(state["high"]))
    raise ValueError("not a basis")


def _column(state: Mapping[str, Any]) -> Column:
    parts = tuple((parse_variable(text), int(index)) for text, index in state["parts"])
    return Column(str(state["name"]), str(state["term"]), parts)
