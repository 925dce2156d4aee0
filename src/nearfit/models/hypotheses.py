"""Restrictions on a model's parameters, written as text: ``a = b, c = 0``."""

import ast
import operator
import re
from collections.abc import Mapping

import numpy as np

from nearfit.errors import DataError, suggestion
from nearfit.stats.covariance.laws import Uncertainty
from nearfit.stats.inference import Test

_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_LONGEST = 20_000
_STEP = 1e-30  # An imaginary step gives derivatives without cancellation.


def wald_test(text: str, uncertainty: Uncertainty, terms: Mapping[str, list[str]]) -> Test:
    """``terms`` lists each term's columns: a term alone says that all of them are zero."""
    if len(text) > _LONGEST:
        raise DataError(f"A hypothesis has at most {_LONGEST:,} characters.")
    known = {name: [at] for name, at in uncertainty.names.items()}
    for term, columns in terms.items():
        known.setdefault(term, [uncertainty.names[name] for name in columns if name in known])
    places, masked = _masked(text, {name: at for name, at in known.items() if at})
    gaps, jacobian = [], []
    for restriction in masked.split(","):
        first, *others = re.split("==?", restriction)
        for other in others or ["0"]:
            for gap, gradient in _gaps(f"({first}) - ({other})", places, uncertainty, text):
                gaps.append(gap)
                jacobian.append(gradient)
    if not (np.isfinite(gaps).all() and np.isfinite(jacobian).all()):
        raise DataError(f"{text!r} divides by zero.")
    if _contradictory(np.array(gaps), np.array(jacobian)):
        raise DataError(f"The restrictions in {text!r} cannot all hold.")
    if (found := uncertainty.test(np.array(gaps), np.array(jacobian), text.strip())) is None:
        raise DataError(f"{text!r} restricts nothing that has a standard error.")
    return found


def _contradictory(gaps: np.ndarray, jacobian: np.ndarray) -> bool:
    """Whether no move of the parameters closes all the gaps, as in ``a = 0, a = 1``."""
    scaled = jacobian / np.where(jacobian.any(axis=0), abs(jacobian).max(axis=0), 1)
    left = gaps - scaled @ np.linalg.lstsq(scaled, gaps, rcond=None)[0]
    return bool(abs(left).max() > 1e-6 * abs(gaps).max())


def _masked(text: str, known: dict[str, list[int]]) -> tuple[list[list[int]], str]:
    """The text with each name replaced by _N, and the positions that each N stands for."""
    squeezed = {"".join(name.replace("`", "").split()): at for name, at in known.items()}
    names = "|".join(map(re.escape, sorted(squeezed, key=len, reverse=True)))
    places: list[list[int]] = []

    def mask(match: re.Match[str]) -> str:
        places.append(squeezed[match[0]])
        return f"_{len(places) - 1}"

    masked = re.sub(
        rf"(?<![\w.])(?:{names})(?![\w.(\[])", mask, "".join(text.replace("`", "").split())
    )
    if stray := re.search(r"(?<![\w.])(?!_\d+\b)[^\W\d][\w.]*(\(.*?\))?(\[.*?\])?", masked):
        name = re.sub(r"\b_\d+\b", "...", stray[0])
        raise DataError(
            f"{name!r} is not a term of the model.{suggestion(name, known)} "
            f"Its terms are {', '.join(list(known)[:30])}."
        )
    return places, masked


def _gaps(
    expression: str, places: list[list[int]], uncertainty: Uncertainty, text: str
) -> list[tuple[float, np.ndarray]]:
    def value(node: ast.expr, values: np.ndarray) -> np.ndarray:
        match node:
            case ast.Name(id=name):
                return values[places[int(name[1:])]]
            case ast.Constant(value=int() | float() as number):
                return np.array([number], complex)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=inner):
                return value(inner, values) * (-1 if isinstance(sign, ast.USub) else 1)
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left, values), value(right, values))
        raise ValueError(node)

    centre = uncertainty.values.astype(complex)
    try:
        with np.errstate(all="ignore"):
            gaps = value(tree := ast.parse(expression, mode="eval").body, centre).real
            jacobian = np.zeros((len(gaps), len(centre)))
            for at in {at for each in places for at in each}:
                moved = centre + 1j * _STEP * (np.arange(len(centre)) == at)
                jacobian[:, at] = value(tree, moved).imag / _STEP
    except (SyntaxError, ValueError, IndexError, OverflowError, RecursionError):
        raise DataError(
            f"Cannot read the hypothesis {text[:200]!r}. Write terms and numbers with + - * /, "
            "such as 'a = b, 2*c = 1'."
        ) from None
    return list(zip(gaps.tolist(), jacobian, strict=True))
