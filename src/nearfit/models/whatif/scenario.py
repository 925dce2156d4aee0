"""A change to the fitted rows, in the terms of the formula, and how a model reacts to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nearfit.data import cells
from nearfit.data.formula import parse_formula
from nearfit.data.layout import lay_out
from nearfit.data.slopes import variable_slopes
from nearfit.errors import DataError, suggestion
from nearfit.models.whatif.edits import Edits, inputs_of_terms
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.resampling.nearby import predicting_terms, recomputed
from nearfit.resampling.sample import Sample

_NUDGE = 1e-7


@dataclass(frozen=True, eq=False)
class Scenario:
    """The matrix moves by ``wide_step``, in the rows of ``sample.surrounded``, and the offsets by
    ``offset`` (n,).

    ``changed`` (n,) marks the rows whose own ``columns`` were changed. ``after`` is the sample with
    its source so changed; it is None for a rise in a term, which no table can show.
    """

    sample: Sample
    wide_step: Floats
    offset: Floats
    changed: Bools
    columns: tuple[str, ...]
    after: Sample | None = None
    notes: tuple[str, ...] = ()

    @property
    def step(self) -> Floats:
        """In the fitted rows: shape (n, k)."""
        return self.wide_step[: self.sample.n]

    @classmethod
    def of_rows(cls, sample: Sample, changed_rows: Any, more: Sequence[str] = ()) -> "Scenario":
        """``more`` are the columns that the model reads beyond the formula's."""
        edits, rows = Edits.of(sample, changed_rows, more), sample.design.rows
        after, notes = replace(sample, source=recomputed(sample, edits.source)), edits.notes
        touched = np.any([np.zeros(len(sample.source), bool), *edits.cells.values()], axis=0)
        step, offset = _difference(sample, sample.source, after.source)
        _refuse_absorbed(sample, after)
        if left_out := int(touched.sum() - touched[rows].sum()):
            notes.append(
                f"{cells.counted(left_out, 'changed row')} had been left out of the fit. Such a "
                "row has no change of its own here, and counts only where it is a neighbour."
            )
        if not touched.any():
            notes.append("No value that the model uses differs from the data, so nothing changes.")
        notes += _beyond_the_data(sample, after, [*edits.cells])
        return cls(sample, step, offset, touched[rows], tuple(edits.cells), after, tuple(notes))

    @classmethod
    def of_rise(cls, sample: Sample, name: str, positions: Ints, size: float) -> "Scenario":
        """A term rises by ``size`` in some rows; or a variable does, at its present slopes."""
        rows, encoder = sample.frame.iloc[positions], sample.design.encoder
        rises = {term: ([j], np.ones(1)) for j, term in enumerate(sample.names)}
        rises.pop("Intercept", None)
        rises |= {variable: (js, slopes) for variable, js, slopes in variable_slopes(encoder, rows)}
        read_nearby = {column for term in predicting_terms(sample) for column in term.inputs()}
        nearby = [
            c for c in inputs_of_terms(sample) if cells.folded(c) in map(cells.folded, read_nearby)
        ]
        changed = np.isin(np.arange(sample.n), positions)
        if name in nearby and cells.is_numeric(sample.frame[name]):
            values = sample.numbers(name)
            nudge = _NUDGE * (np.nanstd(values) or 1.0)
            nudged = _with_values(sample, sample.source, name, values + nudge * changed)
            step = size / nudge * _difference(sample, sample.source, nudged)[0]
        elif name in rises:
            step = np.zeros_like(sample.surrounded.X)
            step[positions[:, None], rises[name][0]] = size * rises[name][1]
        else:
            near = suggestion(name, [*rises, *nearby])
            raise DataError(f"{name!r} is not a term or variable of the model.{near}")
        return cls(sample, step, np.zeros(sample.n), changed, (name,))

    def with_values(self, column: str, values: Floats) -> "Scenario":
        """This change, and then one of a column to other ``values`` (n,)."""
        start = (self.after or self.sample).source
        end = _with_values(self.sample, start, column, values)
        step, offset = _difference(self.sample, start, end)
        after = self.after and replace(self.after, source=end)
        return replace(
            self, wide_step=self.wide_step + step, offset=self.offset + offset, after=after
        )

    def sizes(self, column: str | None) -> tuple[Floats, Floats]:
        """An exposure or a number of trials, before and after; ones if there is no ``column``."""
        if column is None:
            return np.ones(self.sample.n), np.ones(self.sample.n)
        then, now = (each.numbers(column) for each in (self.sample, self.after or self.sample))
        if (bad := np.flatnonzero(~(np.isfinite(now) & (now > 0)))).size:
            raise DataError(f"{column} must stay above zero, as at {self.sample.label(bad[0])}.")
        return then, now


@dataclass(frozen=True, eq=False, kw_only=True)
class Reaction:
    """Each row's change in expected outcome, with its ``gradients`` (n, p) in the parameters.

    The gradients may stop short of the last parameters, and are None without a covariance.
    The change is far from linear in the parameters at the positions ``curved``, so ``moved``
    gives it after a step in all of them, or None if that leaves their range. ``row_noise`` (n,) is
    the variance that comes from levels which are no parameters, and ``noise`` gives that of a
    weighted sum. ``people`` turns a change in a rate into events.
    """

    values: Floats
    gradients: Floats | None = None
    curved: Sequence[int] = ()
    moved: Callable[[Floats], Floats | None] = lambda _: None
    row_noise: Floats | float = 0.0
    noise: Callable[[Floats], float] = lambda _: 0.0
    people: Floats | None = None
    in_events: bool = False
    notes: tuple[str, ...] = ()


def _with_values(sample: Sample, source: pd.DataFrame, name: str, values: Floats) -> pd.DataFrame:
    column, source = cells.as_numbers(source[name]).copy(), source.copy(deep=False)
    column[sample.design.rows] = values
    source[name] = column
    return recomputed(sample, source)


def _difference(sample: Sample, start: pd.DataFrame, end: pd.DataFrame) -> tuple[Floats, Floats]:
    """The `Scenario`'s step and offset from one form of the source to another."""
    encoder = replace(sample.design.encoder, effects=())
    rows, n = sample.surrounded.design.rows, sample.n
    then, now = encoder.encode(start.iloc[rows]), encoder.encode(end.iloc[rows])
    for reason, flagged in now.flags.items():
        new = np.flatnonzero(flagged & ~then.flags.get(reason, np.False_))
        if new.size and not reason.startswith("outside"):
            first = sample.surrounded.label(new[0])
            raise DataError(
                f"The model cannot take the change in {cells.counted(new.size)} (first: {first}): "
                f"{reason}."
            )
    offset = (
        np.zeros(n) if now.offset is None or then.offset is None else (now.offset - then.offset)[:n]
    )
    return np.nan_to_num(now.X - then.X), offset


def _refuse_absorbed(sample: Sample, after: Sample) -> None:
    """What absorbed effects hide has no estimate, and must not pass for an effect of zero."""
    encoder = sample.design.encoder
    if encoder.effects:
        groups = zip(encoder.groups(sample.frame), encoder.groups(after.frame), strict=True)
        for effect, (then, now) in zip(encoder.effects, groups, strict=True):
            if (moved := np.flatnonzero(then != now)).size:
                raise DataError(
                    f"The change moves {sample.label(moved[0])} to another {effect.name}, whose "
                    "effects are absorbed and have no errors. Make it a term, with C()."
                )
    if not (encoder.effects or sample.setting.panel):
        return
    whole = lay_out(parse_formula(encoder.formula).terms, encoder.bases, sample.n)
    if lost := tuple(column for column in whole if column.name not in encoder.names):
        hidden = replace(encoder, matrix=lost, effects=())
        differs = (hidden.encode(sample.frame).X != hidden.encode(after.frame).X).any(axis=0)
        if names := [name for name, moves in zip(hidden.names, differs, strict=True) if moves]:
            raise DataError(
                f"The change moves {cells.listed(names)}, which the fixed effects absorb, so this "
                "model cannot say what it does. Fit one with coarser effects."
            )


def _beyond_the_data(sample: Sample, after: Sample, columns: Sequence[str]) -> list[str]:
    notes = []
    for name in (name for name in columns if name in sample.design.encoder.numeric_columns):
        then, now = pd.Series(sample.numbers(name)), after.numbers(name)
        if count := int(np.sum((now < then.min()) | (now > then.max()))):
            notes.append(
                f"In {cells.counted(count)}, {name} goes beyond the fitted {then.min():,.6g} to "
                f"{then.max():,.6g}. There the answer rests on the model's form alone."
            )
    return notes
