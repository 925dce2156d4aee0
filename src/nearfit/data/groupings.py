"""Absorbed effects: which group each row is in, for any number of groups.

Levels are matched as those of C() are. Whole numbers and tidy text, which need none of that
matching, never become Python objects unless their labels are asked for.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nearfit.data import cells, syntax
from nearfit.data.bases import Factor, are_times, learn_factor
from nearfit.data.cells import Labels
from nearfit.data.evaluate import Scope
from nearfit.data.formula import Term, Variable, name_of, parse_variable
from nearfit.data.truth import spelt_like
from nearfit.numerics.arrays import Bools, Ints

_TEXT = "string[pyarrow]"
_TIDY = "[!-~]+(?: [!-~]+)*"
_BLANK, _UNSEEN = -1, -2
_SPARSEST_TABLE = 4  # slots for each row, beyond which hashing is quicker


@dataclass(frozen=True, eq=False)
class Categories:
    """``codes`` (n,) index ``levels``, which are whole numbers or text, and are -1 where blank."""

    codes: Ints
    levels: pd.Index


@dataclass(frozen=True, eq=False)
class Grouping:
    """The groups of one absorbed effect: the combinations of its variables' levels that occur.

    ``members`` (size, variables) gives each group's position in each variable's ``levels``.
    """

    variables: Term
    columns: tuple[str, ...]
    levels: tuple[pd.Index, ...]
    members: Ints

    @property
    def name(self) -> str:
        """The term, such as ``state:year``."""
        return name_of(self.variables)

    @property
    def size(self) -> int:
        """The number of groups."""
        return len(self.members)

    def labels(self, codes: Ints | Sequence[int]) -> list[str]:
        """The names of some groups, such as ``Ohio:1994``."""
        members = self.members[np.asarray(codes, np.intp)].T
        named = [levels[own].tolist() for levels, own in zip(self.levels, members, strict=True)]
        return [":".join(map(str, group)) for group in zip(*named, strict=True)]

    def find(self, values: Mapping[Variable, Categories]) -> tuple[Ints, Bools]:
        """New rows' groups, -1 where there is none, and which rows have an unseen level."""
        found = [self._positions(i, values[variable]) for i, variable in enumerate(self.variables)]
        positions = [each for each, _ in found]
        if len(positions) == 1:
            codes = np.maximum(positions[0], -1)
        else:
            codes = self._index.get_indexer(pd.MultiIndex.from_arrays(positions))
        blank = np.any([each == _BLANK for each in positions], axis=0)
        return codes, np.any([unseen for _, unseen in found], axis=0) | ((codes < 0) & ~blank)

    @cached_property
    def _index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays(list(self.members.T))

    @cached_property
    def _factors(self) -> dict[int, Factor]:
        return {}

    def _factor(self, i: int) -> Factor:
        if i not in self._factors:
            names = _names(self.levels[i])
            self._factors[i] = Factor(names, (), are_times(self.variables[i], names))
        return self._factors[i]

    def _positions(self, i: int, new: Categories) -> tuple[Ints, Bools]:
        known = self.levels[i]
        found, unseen = np.full(len(new.levels) + 1, _BLANK), np.zeros(len(new.levels) + 1, bool)
        if known.dtype == new.levels.dtype:
            found[:-1] = known.get_indexer(new.levels)
        if (missed := np.flatnonzero(found[:-1] < 0)).size:
            factor, labels = (
                self._factor(i),
                Labels(np.arange(missed.size), _names(new.levels[missed])),
            )
            found[missed], unseen[missed] = factor.positions(spelt_like(labels, factor.levels))
        return found[new.codes], unseen[new.codes]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grouping) and self.to_state() == other.to_state()

    def __hash__(self) -> int:
        return hash((self.variables, self.size))

    def to_state(self) -> dict[str, Any]:
        """Plain JSON. A single variable's groups are its levels, so it lists no members."""
        return {
            "variables": [variable.text for variable in self.variables],
            "levels": [levels.tolist() for levels in self.levels],
            "members": self.members.T.tolist() if len(self.variables) > 1 else None,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any], spellings: Mapping[str, str]) -> "Grouping":
        """The grouping that ``to_state`` described; a ValueError if its parts disagree."""
        variables = tuple(parse_variable(text) for text in state["variables"])
        levels = tuple(
            pd.Index(own, dtype=np.int64 if isinstance(own[0], int) else _TEXT)
            for own in state["levels"]
        )
        listed = state["members"] if len(levels) > 1 else [np.arange(len(levels[0]))]
        members = np.array(listed, np.intp).T
        grouping = cls(variables, _columns(variables, spellings), levels, members)
        if not (
            members.shape[1:] == (len(variables),) == (len(levels),)
            and ((members >= 0) & (members < [len(own) for own in levels])).all()
            and all(own.is_unique for own in levels)
            and (len(levels) == 1 or grouping._index.is_unique)
        ):
            raise ValueError("not a grouping")
        return grouping


def learn_grouping(
    term: Term, values: Mapping[Variable, Categories], spellings: Mapping[str, str]
) -> tuple[Grouping, Ints]:
    """The groups among rows that have no blanks, and each row's group."""
    codes, members = values[term[0]].codes, np.arange(len(values[term[0]].levels))[:, None]
    for variable in term[1:]:
        count = len(values[variable].levels)
        codes, pairs = _numbered(codes * count + values[variable].codes)
        members = np.column_stack([members[pairs // count], pairs % count])
    levels = tuple(values[variable].levels for variable in term)
    return Grouping(term, _columns(term, spellings), levels, members), codes


def in_rows(value: Categories, rows: Ints) -> Categories:
    """Some rows that have no blanks, with only the levels that occur in them."""
    codes, kept = _numbered(value.codes[rows])
    return Categories(codes, value.levels[kept])


def categorise(variable: Variable, scope: Scope) -> Categories:
    """A variable's values as categories, whatever their type, in an order that no row decides."""
    name = syntax.column_of(variable.expression)
    if name is None:
        return _merged(variable, scope.labels(variable.expression))
    series = scope.series(name)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind == "i" and len(series):
        codes, numbers = _numbered(series.to_numpy(np.int64))
        return Categories(codes, pd.Index(numbers))
    codes, distinct = cells.factorised(series)
    if (levels := _needing_no_matching(distinct)) is None:
        labels = cells.as_labels(pd.Series(distinct, name=series.name))
        found = _merged(variable, Labels(np.append(labels.codes, _BLANK)[codes], labels.levels))
    else:
        order = levels.argsort()
        rank = np.full(len(order) + 1, _BLANK)
        rank[order] = np.arange(len(order))
        found = Categories(rank[codes], levels[order])
    scope.note_blanks(name, found.codes < 0)
    return found


def _needing_no_matching(distinct: pd.Index) -> pd.Index | None:
    """The distinct values as levels, if each is sure to be a category of its own as it stands."""
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.categories[distinct.codes]
    if distinct.dtype.kind in "iuf":
        numbers = distinct.to_numpy(np.float64)
        whole = (np.abs(numbers) < 2**53).all() and not (numbers % 1).any()
        return pd.Index(numbers.astype(np.int64)) if whole else None
    if distinct.inferred_type != "string":
        return None
    text = distinct.astype(_TEXT)
    lower = text.str.lower()
    untidy = not text.str.fullmatch(_TIDY).all() or text.str.endswith(" 00:00:00").any()
    if untidy or lower.isin(cells.BLANK_LABELS).any():
        return None
    return text if len(lower.str.rstrip(".").unique()) == len(text) else None


def _merged(variable: Variable, labels: Labels) -> Categories:
    factor = learn_factor(variable, labels, lenient=True)
    return Categories(factor.positions(labels)[0], pd.Index(factor.levels, dtype=_TEXT))


def _numbered(numbers: Ints) -> tuple[Ints, Ints]:
    """Each number's rank among the distinct ones, and those in rising order."""
    low, high = int(numbers.min()), int(numbers.max())
    if high - low > _SPARSEST_TABLE * len(numbers):
        return pd.factorize(numbers, sort=True)
    slots = numbers - low
    taken = np.zeros(high - low + 1, bool)
    taken[slots] = True
    ranks = slots if taken.all() else (np.cumsum(taken) - 1)[slots]
    return ranks, np.flatnonzero(taken) + low


def _names(levels: pd.Index) -> tuple[str, ...]:
    return tuple(map(str, levels.tolist()))


def _columns(term: Term, spellings: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(spellings[name] for variable in term for name in variable.columns))
