"""From the text of a formula to its outcome, terms, offsets, effects and instruments."""

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser

from nearfit.data import parts, syntax
from nearfit.data.neighbour_terms import NeighbourTerm, as_columns, innermost_first, inputs_of
from nearfit.errors import DataError

MAX_TERMS = 1_000
MAX_ORDER = 6

_OPTIONS = {
    "C": ("ref",),
    "bs": ("df", "knots", "degree"),
    "cr": ("df", "knots"),
    "poly": ("degree", "raw"),
    "offset": (),
}
_TREATMENT = ("contr.treatment", "Treatment")
_SUM = ("contr.sum", "Sum")
_DOT = "_dot_"


@dataclass(frozen=True)
class Variable:
    """One factor of a term: an expression, perhaps inside C, bs, cr, poly or offset.

    The expression reads each of its ``neighbour_terms`` as one of its ``columns``.
    """

    text: str
    name: str = field(compare=False)
    wrapper: str | None = field(compare=False)
    expression: ast.expr = field(compare=False)
    options: dict[str, Any] = field(compare=False)
    columns: tuple[str, ...] = field(compare=False)
    neighbour_terms: tuple[NeighbourTerm, ...] = field(default=(), compare=False)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that the data itself must have."""
        return inputs_of(self.columns, self.neighbour_terms)


Term = tuple[Variable, ...]
"""A product of variables; the empty one is the intercept."""


Nesting = tuple[Term, str, str]
"""The variables on the left of a slash, and the text on its two sides."""


def name_of(term: Term) -> str:
    """How reports call a term."""
    return ":".join(variable.name for variable in term) or "Intercept"


def text_of(term: Term) -> str:
    """How a formula spells a term."""
    return ":".join(variable.text for variable in term) or "1"


def variables_in(terms: Iterable[Term]) -> tuple[Variable, ...]:
    """Each variable of some terms, once."""
    return tuple(dict.fromkeys(variable for term in terms for variable in term))


@dataclass(frozen=True)
class Formula:
    """A parsed formula. ``terms`` are in the order written, and end with the ``endogenous``."""

    outcome: Variable
    terms: tuple[Term, ...]
    offsets: tuple[Variable, ...]
    effects: tuple[Term, ...] = ()
    endogenous: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()
    nestings: tuple[Nesting, ...] = field(default=(), compare=False)
    random: tuple[Term, ...] = ()  # the groups of each random intercept

    @property
    def exogenous(self) -> tuple[Term, ...]:
        """The terms that are not endogenous."""
        return self.terms[: len(self.terms) - len(self.endogenous)]

    @property
    def variables(self) -> tuple[Variable, ...]:
        """Every variable of every part, once."""
        terms = ((self.outcome,), *self.terms, self.offsets, *self.effects, *self.instruments)
        return variables_in((*terms, *self.random))

    @property
    def neighbour_terms(self) -> tuple[NeighbourTerm, ...]:
        """Those of every part, innermost first."""
        return innermost_first(term for v in self.variables for term in v.neighbour_terms)

    def spelt(self) -> str:
        """A text that parses to this formula, and names each term."""
        named = [*map(text_of, filter(None, self.exogenous)), *(v.text for v in self.offsets)]
        terms = " + ".join(named or ["1"] if () in self.terms else ["0", *named])
        terms += "".join(f" + (1 | {text_of(term)})" for term in self.random)
        rest = (self.effects, self.endogenous, self.instruments)
        sums = (" + ".join(map(text_of, part)) for part in rest)
        return parts.Parts(self.outcome.text, terms, *sums).joined()


@dataclass(frozen=True)
class Dot:
    """The columns that ``.`` stands for, and those that it leaves out without being told to."""

    columns: Sequence[str]
    left_out: Sequence[str]


@lru_cache(maxsize=4096)
def parse_variable(text: str) -> Variable:
    """A variable from its text, checked against the allow-list."""
    tree = syntax.parse_tree(text)
    wrapper = syntax.function_of(tree)
    if isinstance(tree, ast.Call) and wrapper in _OPTIONS and tree.args:
        inner, options = tree.args[0], _options(tree, _OPTIONS[wrapper])
    else:
        inner, options, wrapper = tree, {}, None
    inner, nearby = as_columns(inner)
    columns = syntax.columns_in(syntax.allowed(inner))
    text = syntax.spelt(tree)
    if not columns:
        raise DataError(f"{text} uses no column. A column's name goes in `backticks`, not quotes.")
    return Variable(text, syntax.column_of(tree) or text, wrapper, inner, options, columns, nearby)


def _options(call: ast.Call, names: tuple[str, ...]) -> dict[str, Any]:
    given = dict(zip(names, call.args[1:], strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    if len(given) < len(call.args) - 1 + len(call.keywords) or not set(given) <= set(names):
        takes = f"the options {', '.join(names)}" if names else "no options"
        raise DataError(f"In {syntax.spelt(call)}, {syntax.function_of(call)} takes {takes}.")
    reference = given.get("ref")
    if isinstance(reference, ast.Name | ast.Call) and not getattr(reference, "keywords", ()):
        coding = syntax.spelt(reference).removesuffix("()")
        if coding in (*_SUM, *_TREATMENT):
            return {"sum": True} if coding in _SUM else {}
        if coding.startswith(("contr.", "Sum(")) and not coding.startswith(_TREATMENT):
            raise DataError(
                f"In {syntax.spelt(call)}, the coding is contr.treatment(level) or contr.sum."
            )
    if isinstance(reference, ast.Call) and syntax.function_of(reference) in _TREATMENT:
        inside = reference.args + [keyword.value for keyword in reference.keywords]
        given = {"ref": inside[0]} if inside else {}
    return {name: syntax.literal(node) for name, node in given.items()}


def parse_outcome(formula: str) -> Variable:
    """The left side of a formula."""
    outcome = parse_variable(parts.split(formula).outcome)
    if outcome.wrapper:
        raise DataError(f"The outcome must be one column of numbers, which {outcome.text} is not.")
    if not isinstance(outcome.expression, ast.Name | ast.Call):
        raise DataError(f"A formula has one outcome. For arithmetic write I({outcome.text}).")
    return outcome


@lru_cache(maxsize=256)
def parse_formula(text: str) -> Formula:
    """Parse `outcome ~ terms | effects | endogenous ~ instruments`. Nothing in the text is run."""
    return read_formula(text, None)


def read_formula(text: str, dot: Dot | None) -> Formula:
    """Parse a formula in whose terms a ``.`` stands for ``dot``."""
    syntax.mask(text)  # for its limit on the whole length
    split, outcome = parts.split(text), parse_outcome(text)
    main, rest = _Expander(dot), _Expander(None)
    fixed, groups = parts.random_intercepts(split.terms)
    terms = main.read(fixed)
    random = {frozenset(term): term for each in groups for term in _effects(each, "random effects")}
    offsets = [term for term in terms if any(part.wrapper == "offset" for part in term)]
    if any(len(term) > 1 for term in offsets):
        raise DataError("An offset(...) cannot be part of an interaction. Add it with +.")
    effects = _effects(split.effects)
    endogenous = _listed(rest, split.endogenous, "endogenous terms")
    instruments = _listed(rest, split.instruments, "instruments")
    kept = [term for term in terms if term and term not in offsets]
    kept = [()] * (() in terms or bool(effects)) + kept + list(endogenous)
    if not kept:
        raise DataError(f"The formula has no terms. For a mean alone write '{outcome.text} ~ 1'.")
    nestings = (*main.nestings, *rest.nestings)
    offset = tuple(term[0] for term in offsets)
    others = effects, endogenous, instruments, nestings, tuple(random.values())
    return Formula(outcome, tuple(kept), offset, *others)


def _listed(expander: "_Expander", text: str, what: str) -> tuple[Term, ...]:
    """The terms of a part that has neither intercept nor offset."""
    terms = tuple(filter(None, expander.read(text))) if text else ()
    if text and not terms:
        raise DataError(f"The formula's {what}, {text!r}, name no column.")
    if any(variable.wrapper == "offset" for variable in variables_in(terms)):
        raise DataError(f"An offset(...) cannot be among the {what}. Put it before the first |.")
    return terms


def _effects(text: str, what: str = "absorbed effects") -> tuple[Term, ...]:
    if slopes := re.search(r"\w+\[+\w[^]]*\]+", re.sub(r"`[^`]*`", "_", text)):
        raise DataError(
            f"Varying slopes such as {slopes[0]} cannot be absorbed. Write C(g):x before the |."
        )
    expander = _Expander(None)
    text = "" if text in ("0", "1") else parts.with_sign_replaced(text, "^", ":")
    terms = _listed(expander, text, what)
    for variable in variables_in(terms):
        if variable.wrapper not in (None, "C"):
            raise DataError(f"{variable.text} has no categories to absorb. Put it before the |.")
    return terms


def _operator_tree(text: str) -> Any:
    """formulaic's tree of operators. Its own expansion has no limit on size, so ours follows."""
    masked = parts.with_sign_replaced(syntax.mask(text), ".", _DOT)
    try:
        return DefaultFormulaParser().get_ast(masked)
    except (FormulaicError, SyntaxError, ValueError):
        raise DataError(
            f"Cannot read the right side of the formula, {text[:200]!r}. "
            "Join terms with +, check the brackets, put arithmetic inside I(...), and put names "
            "with spaces or signs in `backticks`."
        ) from None


def _symbol(node: Any) -> str | None:
    return node.operator.symbol if hasattr(node, "operator") else None


def _shown(node: Any) -> str:
    if _symbol(node) is None:
        return "." if node.token == _DOT else syntax.unmask(node.token)
    return str(_symbol(node)).join(map(_bracketed, node.args))


def _bracketed(node: Any) -> str:
    return f"({_shown(node)})" if _symbol(node) else _shown(node)


@dataclass
class _Expander:
    """Multiplies a part of a formula out into terms, and records the ``nestings`` that it meets."""

    dot: Dot | None
    nestings: list[Nesting] = field(default_factory=list)

    def read(self, text: str) -> list[Term]:
        try:
            return self._terms(_operator_tree(text))
        except RecursionError:
            raise DataError("The formula's brackets are nested too deeply.") from None

    def _terms(self, node: Any) -> list[Term]:
        symbol = _symbol(node)
        if symbol is None and node.token == _DOT:
            return self._every_column()
        if symbol is None:
            return [()] if node.token == "1" else [(parse_variable(syntax.unmask(node.token)),)]
        if symbol in ("+", "-") and len(node.args) == 2:
            return self._sum(node)
        if symbol in ("+", "-"):
            return self._terms(node.args[0]) if symbol == "+" else []
        if symbol in (":", "*"):
            left, right = map(self._terms, node.args)
            return _crossed(left, right, with_main=symbol == "*")
        if symbol in ("**", "^"):
            return _power(self._terms(node.args[0]), node)
        if symbol == "/":
            return self._nested(node)
        raise DataError(f"{symbol!r} is not allowed in a formula. Name each term, joined with +.")

    def _every_column(self) -> list[Term]:
        if self.dot is None:
            raise DataError("A . stands for the other columns only before the first |. Name them.")
        _within_limits(len(self.dot.columns))
        return [(parse_variable(f"`{name}`"),) for name in self.dot.columns]

    def _nested(self, node: Any) -> list[Term]:
        top, bottom = map(_bracketed, node.args)
        if any(_symbol(side) is None and side.token[0] in "0123456789." for side in node.args):
            raise DataError(
                f"In a formula {top}/{bottom} would not divide. Write I({top}/{bottom})."
            )
        outer, inner = map(self._terms, node.args)
        self.nestings.append((variables_in(outer), top, bottom))
        within = _crossed([variables_in(outer)], inner, with_main=False)
        return list({frozenset(term): term for term in outer + within}.values())

    def _sum(self, node: Any) -> list[Term]:
        # A long sum is a deep tree, so it is walked without recursion.
        steps = []
        while _symbol(node) in ("+", "-") and len(node.args) == 2:
            steps.append((_symbol(node), node.args[1]))
            node = node.args[0]
        terms = {frozenset(term): term for term in self._terms(node)}
        may_be_absent = self.dot.left_out if self.dot else ()
        for sign, operand in reversed(steps):
            for term in self._terms(operand):
                if sign == "+":
                    terms.setdefault(frozenset(term), term)
                elif terms.pop(frozenset(term), None) is None and term:
                    if name_of(term) in may_be_absent:
                        continue
                    raise DataError(
                        f"'- {text_of(term)}' removes a term that the formula does not have. To "
                        f"subtract write I(... - {text_of(term)}); a name with a hyphen goes in "
                        "`backticks`."
                    )
            _within_limits(len(terms))
        return list(terms.values())


def _crossed(left: list[Term], right: list[Term], with_main: bool) -> list[Term]:
    _within_limits(len(left) * len(right) // 4)
    products = [tuple(dict.fromkeys(one + other)) for one in left for other in right]
    terms: dict[frozenset[Variable], Term] = {}
    for term in left + right + products if with_main else products:
        terms.setdefault(frozenset(term), term)
    _within_limits(len(terms), max(map(len, terms), default=0))
    return list(terms.values())


def _power(base: list[Term], node: Any) -> list[Term]:
    shown, exponent = _bracketed(node.args[0]), _shown(node.args[1])
    if len(base) < 2 or not re.fullmatch("[1-9]", exponent):
        raise DataError(
            f"In a formula {_shown(node)} is not a power. Write I({shown}**{exponent})."
        )
    terms = base
    for _ in range(int(exponent) - 1):
        terms = _crossed(terms, base, with_main=True)
    return terms


def _within_limits(terms: int, order: int = 0) -> None:
    if terms > MAX_TERMS or order > MAX_ORDER:
        raise DataError(
            f"The formula is too large: the limit is {MAX_TERMS:,} terms, each a product of at "
            f"most {MAX_ORDER} variables. Use fewer interactions."
        )
