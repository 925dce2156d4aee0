"""A formula's columns, repeated for each regime.

They are those of ``g + g:(terms)``, and live in the sample's encoder. So whatever encodes rows
(predictions, effects, counterfactuals, saving) knows the regimes without being told.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from nearfit.data import cells, syntax
from nearfit.data.bases import Factor, learn_factor
from nearfit.data.encoder import MAX_COLUMNS, Encoder, MatrixColumn
from nearfit.data.formula import MAX_ORDER, Variable, parse_formula, parse_variable, variables_in
from nearfit.data.layout import MAX_CELLS, lay_out
from nearfit.data.slopes import encode_at
from nearfit.data.truth import spelt_like
from nearfit.errors import DataError
from nearfit.models.regression.regressors import INTERCEPT
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.numerics.least_squares import new_directions
from nearfit.resampling.sample import Sample

MOST_REGIMES = 100
_ROUNDING = 1e-6


def _variable(column: str) -> Variable:
    return parse_variable(syntax.spelt(syntax.column_node(column)))


def split_by(sample: Sample, by: str, spare: int) -> Sample:
    """With each regime's own columns. A regime needs ``spare`` more rows than coefficients.

    One that a fold has left too thin is left out, and then predicted as an unseen one.
    """
    column, encoder = str(cells.find_column(sample.source, by)), sample.design.encoder
    variable, terms = _variable(column), parse_formula(encoder.formula).terms
    if any(encoder.spellings[name] == column for v in variables_in(terms) for name in v.columns):
        raise DataError(
            f"by={column} already gives each {column} its own intercept and slopes. "
            "Take it out of the formula."
        )
    if variable in encoder.bases:
        return sample
    sample = sample.of_full_rank()
    sample = sample.without(cells.as_labels(sample.column(column)).codes < 0, f"blank {column}")
    labels = cells.as_labels(sample.column(column))
    factor = learn_factor(variable, labels, lenient=True)
    _require_workable(sample, column, factor)
    codes = factor.positions(labels)[0]
    kept = [_estimable(sample.X[codes == at]) for at in range(len(factor.levels))]
    for at, level in enumerate(factor.levels):
        y = sample.y[codes == at]
        if len(y) >= len(kept[at]) + spare and np.ptp(y):
            continue
        if sample.is_fold:
            return split_by(sample.without(codes == at, "thin regime"), by, spare)
        fault = f"has only {cells.counted(len(y))} for {cells.counted(len(sample.names), 'term')}"
        if len(y) >= len(kept[at]) + spare:
            fault = f"has the same {encoder.outcome} ({y[0]:g}) in all its rows"
        raise DataError(
            f"The regime {column} = {level} {fault}, so it cannot have coefficients and a variance "
            "of its own. Merge it with another, or leave it out with `where=`."
        )
    return _widened(sample, variable, factor, codes, kept)


def _require_workable(sample: Sample, column: str, factor: Factor) -> None:
    count = len(factor.levels)
    if count < 2 and not sample.is_fold:
        raise DataError(f"by={column} needs several regimes, but all rows are {factor.levels[0]}.")
    width = count * len(sample.names)
    if count > MOST_REGIMES or width > MAX_COLUMNS or width * sample.n > MAX_CELLS:
        raise DataError(
            f"by={column} gives {count:,} regimes and {width:,} coefficients. The limits are "
            f"{MOST_REGIMES} regimes, {MAX_COLUMNS:,} coefficients, and {MAX_CELLS:,} for those "
            "times the rows. Group its values; for slopes that vary smoothly, use `model=gwr`."
        )
    if any(len(each.parts) >= MAX_ORDER for each in sample.design.encoder.matrix):
        raise DataError(f"Under `by=`, a term can be a product of {MAX_ORDER - 1} variables only.")


def _estimable(X: Floats) -> list[int]:
    """The columns that add to those before them."""
    if not (filled := np.flatnonzero(X.any(axis=0))).size:
        return []
    first, rest = filled[:1], filled[1:]
    return [*first, *(rest[new_directions(X[:, first], X[:, rest])] if rest.size else ())]


def _widened(
    sample: Sample, variable: Variable, factor: Factor, codes: Ints, kept: list[list[int]]
) -> Sample:
    """The intercept stays the first column, as every estimator expects, and the first regime's."""
    encoder, column = sample.design.encoder, variable.name
    matrix, X = list[MatrixColumn](), np.zeros((sample.n, sum(map(len, kept))))
    for at, level in enumerate(factor.levels):
        rows = np.flatnonzero(codes == at)
        X[rows, len(matrix) : len(matrix) + len(kept[at])] = sample.X[rows][:, kept[at]]
        for plain in (encoder.matrix[j] for j in kept[at]):
            parts = ((variable, at), *plain.parts)
            if plain.parts:
                matrix.append(MatrixColumn(f"{column}[{level}]:{plain.name}", plain.term, parts))
            else:
                matrix.append(MatrixColumn(f"{column}[T.{level}]", column, parts) if at else plain)
    if not matrix[0].parts:
        X[:, 0] = 1
    encoder = replace(
        encoder,
        bases={**encoder.bases, variable: factor},
        matrix=tuple(matrix),
        spellings={**encoder.spellings, column: column},
    )
    return replace(sample, design=replace(sample.design, X=X, names=encoder.names, encoder=encoder))


@dataclass(frozen=True, eq=False)
class Aliased:
    """Within a regime, the formula's columns ``lost`` are those ``kept`` times ``mix``."""

    kept: list[int]
    lost: list[int]
    mix: Floats


@dataclass(frozen=True, eq=False)
class RegimeColumns:
    """The regimes of a sample that `split_by` has made."""

    sample: Sample
    by: str

    @cached_property
    def column(self) -> str:
        return str(cells.find_column(self.sample.source, self.by))

    @cached_property
    def factor(self) -> Factor:
        factor = self.sample.design.encoder.bases[_variable(self.column)]
        assert isinstance(factor, Factor)
        return factor

    @property
    def names(self) -> tuple[str, ...]:
        return self.factor.levels

    def codes_of(self, frame: pd.DataFrame) -> Ints:
        """Each row's regime, or a negative number where it is blank or unseen."""
        labels = cells.as_labels(frame[cells.find_column(frame, self.column)])
        return self.factor.positions(spelt_like(labels, self.names))[0]

    @cached_property
    def codes(self) -> Ints:
        return self.codes_of(self.sample.frame)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.codes, minlength=len(self.names))

    @cached_property
    def positions(self) -> list[dict[str, int]]:
        """For each regime, where the formula's columns stand in the matrix."""
        found: list[dict[str, int]] = [{} for _ in self.names]
        for j, each in enumerate(self.sample.design.encoder.matrix):
            at = each.parts[0][1] if each.parts else 0
            plain = each.name.removeprefix(f"{self.column}[{self.names[at]}]:")
            found[at][plain if len(each.parts) > 1 else INTERCEPT] = j
        return found

    @cached_property
    def residual_df(self) -> Ints:
        return self.sizes - np.array([len(own) for own in self.positions], np.intp)

    @property
    def shifts(self) -> list[int]:
        """The columns whose coefficient is a regime's intercept less the first regime's."""
        return [own[INTERCEPT] for own in self.positions[1:] if INTERCEPT in own]

    def squares(self, residuals: Floats) -> Floats:
        return np.bincount(self.codes, residuals**2, len(self.names)).astype(float)

    def gradient(self, at: int, name: str, size: int) -> Floats:
        """Of one regime's coefficient, in ``size`` parameters."""
        found = np.zeros(size)
        found[0] = name == INTERCEPT
        found[self.positions[at][name]] = 1
        return found

    def alone(self, at: int) -> Sample:
        """One regime's rows and columns."""
        own = [0 if name == INTERCEPT else j for name, j in self.positions[at].items()]
        return self.sample.without(self.codes != at, "another regime").with_columns(own)

    def joined(self, coefficients: list[Floats]) -> Floats:
        """The whole matrix's coefficients, from those of each regime `alone`."""
        beta = np.concatenate(coefficients)
        beta[self.shifts] -= beta[0]
        return beta

    def within_one(self, jacobian: Floats) -> tuple[int, Floats] | None:
        """The regime that alone decides some functions, and their Jacobian in its coefficients."""
        own = jacobian.copy()
        own[:, 0] -= own[:, self.shifts].sum(axis=1)
        blocks = [own[:, list(each.values())] for each in self.positions]
        used = [at for at, block in enumerate(blocks) if block.any()]
        return (used[0], blocks[used[0]]) if len(used) == 1 else None

    @cached_property
    def plain(self) -> Encoder:
        """Of the formula without regimes."""
        encoder = self.sample.design.encoder
        terms = parse_formula(encoder.formula).terms
        return replace(encoder, matrix=lay_out(terms, encoder.bases, self.sample.n))

    @cached_property
    def _plain_X(self) -> Floats:
        return self.plain.encode(self.sample.frame).X

    @cached_property
    def aliased(self) -> dict[int, Aliased]:
        """Of the regimes that lack some columns, as when a category does not occur in them."""
        found, names = {}, self.plain.names
        for at, own in enumerate(self.positions):
            if lost := [j for j, name in enumerate(names) if name not in own]:
                X, kept = self._plain_X[self.codes == at], [names.index(name) for name in own]
                lengths = np.linalg.norm(X[:, kept], axis=0)
                mix = np.linalg.lstsq(X[:, kept] / lengths, X[:, lost], rcond=None)[0]
                mix[abs(mix) <= _ROUNDING * np.linalg.norm(X[:, lost], axis=0)] = 0
                found[at] = Aliased(kept, lost, mix / lengths[:, None])
        return found

    def confounded(self, at: int) -> list[str]:
        """The coefficients that also hold the effect of a column which the regime lacks."""
        if (own := self.aliased.get(at)) is None:
            return []
        return [self.plain.names[j] for j, mix in zip(own.kept, own.mix, strict=True) if mix.any()]

    def unlike_their_regime(self, frame: pd.DataFrame, codes: Ints) -> Bools:
        """Which new rows would need a coefficient that their regime lacks."""
        found = np.zeros(len(frame), bool)
        X = self.plain.encode(frame).X if self.aliased else np.empty(0)
        for at, own in self.aliased.items():
            rows, floors = X[codes == at], _ROUNDING * abs(self._plain_X[:, own.lost]).max(axis=0)
            gaps = rows[:, own.lost] - rows[:, own.kept] @ own.mix
            found[codes == at] = (abs(gaps) > floors).any(axis=1)
        return found

    def disagreement(self, frame: pd.DataFrame, codes: Ints, beta: Floats) -> Floats:
        """For new rows of no known regime, the variance of X beta over the regimes."""
        found, encoder = np.zeros(len(frame)), self.sample.design.encoder
        if (unseen := codes < 0).any():
            rows, slopes, shares = frame[unseen], beta[: len(encoder.names)], self.factor.shares
            column = cells.find_column(rows, self.column)
            trends = np.array([encode_at(encoder, rows, column, g) @ slopes for g in self.names])
            found[unseen] = np.array(shares) @ (trends - np.array(shares) @ trends) ** 2
        return found

    def notes(self) -> list[str]:
        notes = []
        for at, own in self.aliased.items():
            lost, mixed = ", ".join(self.plain.names[j] for j in own.lost), self.confounded(at)
            notes.append(
                f"Left out {lost} where {self.column} is {self.names[at]}: absent or constant "
                "there, or determined by the other terms."
                + f" That is then part of {', '.join(mixed)}, which the Chow tests pass over there."
                * bool(mixed)
            )
        return notes
