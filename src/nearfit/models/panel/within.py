"""The regression that is left once the fixed effects are absorbed."""

from dataclasses import dataclass

import numpy as np

from nearfit.data.checks import require_full_rank
from nearfit.errors import DataError
from nearfit.models.panel.effects import WORDS, Effects, Kind
from nearfit.models.regression.regressors import (
    INTERCEPT,
    Regressors,
    columns_of,
    linked_graph,
    row_sums_vary,
    slope_columns,
)
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.least_squares import new_directions
from nearfit.resampling.sample import Sample

# A column is absorbed when the effects leave less than this share of its spread.
_ABSORBED = 1e-7


@dataclass(frozen=True, eq=False)
class Within:
    """``sample`` has lost the terms that the effects absorb, but for the intercept.

    ``X`` holds what the effects leave of the other regressors, the lagged ones included.
    """

    sample: Sample
    regressors: Regressors
    X: Floats
    effects: Effects

    def with_intercept(self, slopes: Floats) -> Floats:
        """A coefficient for every regressor; the intercept's is 0, as the effects hold it."""
        beta = np.zeros(len(self.regressors.names))
        beta[slope_columns(self.regressors.names)] = slopes
        return beta


def within(sample: Sample, kind: Kind, lagged: tuple[str, ...], lag_intercept: bool) -> Within:
    sample = sample.as_panel()
    effects, own = Effects(sample.layout, kind), slope_columns(sample.names)
    wanted = own if lagged == ("all",) else columns_of(sample, lagged, "lagged")
    if sample.layout.periods < 2 or sample.layout.units < 2 or sample.n - effects.rank < 3:
        raise DataError(
            f"The {WORDS[kind]} leave too little of {sample.n:,} rows ({sample.layout.units:,} "
            f"units, {sample.layout.periods:,} periods). A panel needs several units, each seen "
            "in several periods: check --id and --time."
        )
    X, kept = _new_columns(effects, np.empty((sample.n, 0)), sample.X[:, own])
    names, notes = [sample.names[own[j]] for j in kept], []
    if lost := [sample.names[j] for j in own if sample.names[j] not in names]:
        if not sample.is_fold:
            _refuse_collinear(sample, effects, own)
        notes.append(
            f"Left out {', '.join(lost)}: absorbed by the {WORDS[kind]}, alone or with the other "
            "terms, so no coefficient can be estimated."
        )
    to_lag = [sample.names[j] for j in wanted if sample.names[j] in names]
    sample = sample.with_columns([j for j, name in enumerate(sample.names) if name not in lost])
    if lag_intercept and row_sums_vary(linked_graph(sample)):
        X, kept = _new_columns(effects, X, sample.graph.row_sums[:, None])
        lags = [_intercept(sample, notes)] if kept else []
    else:
        lags = []
    if to_lag:
        columns = [sample.names.index(name) for name in to_lag]
        X, kept = _new_columns(effects, X, linked_graph(sample).lag(sample.X[:, columns]))
        lags += [columns[j] for j in kept]
        if aliased := [f"lag.{name}" for j, name in enumerate(to_lag) if j not in kept]:
            notes.append(f"Left out {', '.join(aliased)}: the other terms already determine them.")
    if sample.n - effects.rank - X.shape[1] < 3:
        raise DataError(
            f"{sample.n:,} rows are too few for {X.shape[1]} terms and {effects.rank:,} fixed "
            "effects. Use fewer terms or more periods."
        )
    regressors = Regressors(sample.names, tuple(lags), tuple(notes))
    return Within(sample, regressors, X, effects)


def _intercept(sample: Sample, notes: list[str]) -> int:
    if INTERCEPT not in sample.names:
        raise DataError(
            "These weights' row sums vary, so the model needs the intercept's lag. Remove the "
            "'0 +' or '- 1' from the formula."
        )
    notes.append(
        "The weights' row sums vary in a way that the effects do not absorb, so the term "
        "lag.Intercept was added: without it the answer would depend on where the outcome's "
        "zero lies. lag_intercept=false leaves it out."
    )
    return sample.names.index(INTERCEPT)


def _refuse_collinear(sample: Sample, effects: Effects, own: list[int]) -> None:
    """Terms that determine each other without the effects' help are a fault of the formula."""
    varying = [own[j] for j in _unabsorbed(effects, sample.X[:, own])[1]]
    X = np.column_stack([np.ones(sample.n), sample.X[:, varying]])
    require_full_rank(X, [INTERCEPT, *(sample.names[j] for j in varying)])


def _unabsorbed(effects: Effects, columns: Floats) -> tuple[Floats, Ints]:
    """What the effects leave of the columns, and of which ones they leave anything."""
    centred = columns - columns.mean(axis=0)
    left = effects.remove(centred)
    size, spread, level = (np.linalg.norm(v, axis=0) for v in (left, centred, columns))
    return left, np.flatnonzero(size > _ABSORBED * spread + 1e-13 * level)


def _new_columns(effects: Effects, X: Floats, candidates: Floats) -> tuple[Floats, list[int]]:
    """X, followed by the candidates that add to it and to the effects; and which those are."""
    left, varying = _unabsorbed(effects, candidates)
    if len(varying):
        varying = varying[new_directions(np.column_stack([np.ones(len(X)), X]), left[:, varying])]
    return np.hstack([X, left[:, varying]]), varying.tolist()
