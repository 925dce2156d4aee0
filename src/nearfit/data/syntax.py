"""The allow-list for expressions. They are parsed into a tree, and never run as Python."""

import ast
import re
import warnings
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from nearfit.data.cells import counted
from nearfit.errors import DataError, suggestion

MAX_CHARACTERS = 20_000
MAX_DEPTH = 100

FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "I": np.positive,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "arcsinh": np.arcsinh,
    "asinh": np.arcsinh,
    "abs": np.abs,
    "floor": np.floor,
    "sin": np.sin,
    "cos": np.cos,
    "minimum": np.minimum,
    "maximum": np.maximum,
}
ARITHMETIC: dict[type, Callable[..., np.ndarray]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
COMPARISONS: dict[type, Callable[..., np.ndarray]] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_CALLABLE = (*FUNCTIONS, "center", "scale", "blank")
WHOLE_TERMS = ("C", "bs", "cr", "poly", "offset")
_OF_OTHER_ROWS = ("W", "ring", "ring_sum", "ring_count", "L")

_PIECE = re.compile(
    r"""(?P<text>'[^']*'|"[^"]*")|`(?P<quoted>[^`]+)`"""
    r"|(?P<number>(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
    r"|(?P<name>[^\W\d][\w.]*)(?P<after>\s*(?:\(|=(?!=)))?|(?P<logic>&+|\|+)|(?P<comment>#)"
)
_WORDS = frozenset({"and", "or", "not", "in", "True", "False"})
_MASK = "_column_"


def mask(text: str) -> str:
    """Spell each column's name as a plain identifier, whatever characters it has."""
    if len(text) > MAX_CHARACTERS:
        raise DataError(f"A formula or expression may have {MAX_CHARACTERS:,} characters at most.")

    def replace(piece: re.Match[str]) -> str:
        if piece["comment"]:
            raise DataError(f"Cannot read '#' in {text!r}. Put unusual names in `backticks`.")
        if piece["logic"]:
            # As words they bind more loosely than comparisons, which is what `a > 1 & b > 1` means.
            return " and " if piece[0][0] == "&" else " or "
        name = piece["quoted"] or (not piece["after"] and piece["name"])
        if not name or piece["name"] in _WORDS:
            return piece[0]
        return _MASK + name.encode(errors="replace").hex()

    return _PIECE.sub(replace, text).replace("\n", " ").strip()


def unmask(text: str) -> str:
    """Undo ``mask``, with backticks around the names that need them."""

    def replace(found: re.Match[str]) -> str:
        name = bytes.fromhex(found[1]).decode(errors="replace")
        return name if re.fullmatch(r"[^\W\d][\w.]*", name) and name not in _WORDS else f"`{name}`"

    return re.sub(_MASK + "((?:[0-9a-f]{2})+)", replace, text)


def column_of(node: ast.AST) -> str | None:
    """The column's name when the node is nothing but a column."""
    if isinstance(node, ast.Name) and re.fullmatch(_MASK + "([0-9a-f]{2})+", node.id):
        return bytes.fromhex(node.id.removeprefix(_MASK)).decode(errors="replace")
    return None


def column_node(name: str) -> ast.Name:
    """The node that reads a column."""
    return ast.Name(_MASK + name.encode(errors="replace").hex(), ast.Load())


def columns_in(node: ast.AST) -> tuple[str, ...]:
    """The columns that an expression reads."""
    return tuple(dict.fromkeys(name for part in ast.walk(node) if (name := column_of(part))))


def columns_named(text: str) -> tuple[str, ...]:
    """The columns that the terms of a formula name, found without parsing them."""
    masked = re.sub(r",\s*(?:contr\.\w+|Sum|Treatment)\s*\)", ")", text)
    names = re.findall(_MASK + "((?:[0-9a-f]{2})+)", mask(masked))
    return tuple(bytes.fromhex(name).decode(errors="replace") for name in names)


def function_of(node: ast.AST) -> str | None:
    """The function's name when the node is a call."""
    if not isinstance(node, ast.Call):
        return None
    return re.sub(r"^(np|numpy)\.", "", ast.unparse(node.func))


def spelt(node: ast.AST) -> str:
    """The expression in standard spelling, which parses back to the same tree."""
    return unmask(ast.unparse(node))


def parse_tree(text: str) -> ast.expr:
    """The syntax tree of an expression, not yet checked against the allow-list."""
    masked = mask(text)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(masked, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise DataError(
            f"Cannot read {text.strip()[:200]!r}. Check its brackets, compare with == rather "
            "than =, and put names with spaces or signs in `backticks`."
        ) from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise DataError(f"An expression may nest {MAX_DEPTH} operations at most.")
    return tree


@lru_cache(maxsize=1024)
def parse_expression(text: str) -> ast.expr:
    """The syntax tree of an expression that keeps to the allow-list."""
    return allowed(parse_tree(text))


def literal(node: ast.expr) -> object:
    """The number, text, truth value or list of them that a node spells."""
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise DataError(f"{spelt(node)} must be a number, quoted text or a list.") from None


def allowed(node: ast.expr) -> ast.expr:
    """The node, once it and everything under it is found on the allow-list."""
    for child in _operands(node):
        allowed(child)
    return node


def _operands(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Name() if column_of(node):
            return []
        case ast.Constant(value=str()):
            return []
        case ast.Constant(value=int() | float() as number) if abs(number) < 1e308:
            return []
        case ast.BinOp(op=ast.BitXor()):
            raise DataError(f"Write powers with **: {spelt(node).replace('^', '**')}.")
        case ast.BinOp() if type(node.op) in ARITHMETIC:
            return [node.left, node.right]
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() | ast.Not() | ast.Invert()):
            return [node.operand]
        case ast.BoolOp():
            return node.values
        case ast.Compare(
            ops=[ast.In() | ast.NotIn()], comparators=[ast.List(items) | ast.Tuple(items)]
        ) if items:
            return [node.left, *items]
        case ast.Compare() if all(type(op) in COMPARISONS for op in node.ops):
            return [node.left, *node.comparators]
        case ast.Call():
            return _arguments(node)
    raise DataError(
        f"{spelt(node)} is not allowed. Expressions take columns, numbers, arithmetic, "
        f"comparisons and the functions {', '.join(_CALLABLE)}."
    )


def _arguments(call: ast.Call) -> list[ast.expr]:
    name = str(function_of(call))
    if name in (*WHOLE_TERMS, *_OF_OTHER_ROWS):
        raise DataError(f"{spelt(call)} is not allowed here: it must be a term of a formula.")
    if name not in _CALLABLE:
        known = (*_CALLABLE, *WHOLE_TERMS, *_OF_OTHER_ROWS)
        raise DataError(
            f"The function {unmask(name)!r} is not allowed.{suggestion(name, known)} "
            f"The functions are {', '.join(known)}."
        )
    count = 2 if name in ("minimum", "maximum") else 1
    if len(call.args) != count or call.keywords:
        raise DataError(f"In {spelt(call)}, {name} takes {counted(count, 'argument')}.")
    return call.args
