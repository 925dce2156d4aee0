"""The columns of a linear model: the formula's own, then any that are lagged."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nearfit.errors import DataError, suggestion
from nearfit.numerics.arrays import Floats
from nearfit.numerics.least_squares import new_directions
from nearfit.resampling.sample import Sample
from nearfit.space.graph import Graph

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Regressors:
    """``own`` names the formula's columns; ``lagged`` holds the positions of those also in WX."""

    own: tuple[str, ...]
    lagged: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.own, *(f"lag.{self.own[j]}" for j in self.lagged))

    @property
    def lags_a_slope(self) -> bool:
        return any(self.own[j] != INTERCEPT for j in self.lagged)

    def matrix(self, sample: Sample) -> Floats:
        return self.widen(sample.X, sample.graph.matrix) if self.lagged else sample.X

    def widen(self, X: Floats, W: sparse.csr_array) -> Floats:
        return np.hstack([X, W @ X[:, self.lagged]])

    def split(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """(beta, theta), both as long as ``own``; theta is 0 where a column is not lagged."""
        k = len(self.own)
        theta = np.zeros_like(coefficients[:k])
        theta[list(self.lagged)] = coefficients[k:]
        return coefficients[:k], theta


def slope_columns(names: Sequence[str]) -> list[int]:
    return [j for j, name in enumerate(names) if name != INTERCEPT]


def row_sums_vary(graph: Graph) -> bool:
    return bool(np.ptp(graph.row_sums) > 1e-9 * np.max(graph.row_sums))


def linked_graph(sample: Sample) -> Graph:
    """The sample's graph, for a model that cannot do without neighbours."""
    if not sample.graph.links:
        raise DataError(
            f"The weights {sample.graph.label!r} link no rows, so there is no spatial model to "
            "fit. Choose others, such as --weights knn:6."
        )
    return sample.graph


def choose_regressors(
    sample: Sample,
    lagged: Sequence[str] | None = (),
    lag_intercept: bool = False,
    keep_aliased: bool = False,
) -> Regressors:
    """The formula's columns, and the lags of the terms in ``lagged`` (None: all).

    ``keep_aliased`` is for a penalised model, which can take lags that other terms determine.
    """
    names = sample.names
    if tuple(lagged or ()) == ("all",) and "all" not in sample.design.encoder.columns:
        lagged = None
    wanted = slope_columns(names) if lagged is None else columns_of(sample, lagged, "lagged")
    if lag_intercept and INTERCEPT in names and row_sums_vary(sample.graph):
        wanted.insert(0, names.index(INTERCEPT))
    if not wanted:
        return Regressors(names)
    lags = linked_graph(sample).matrix @ sample.X[:, wanted]
    if not keep_aliased and sample.n <= len(names) + len(wanted):
        raise DataError(
            f"{sample.n} rows are too few for {len(names)} terms and {len(wanted)} lags of them. "
            "Use fewer terms, or choose which to lag with --set lagged=A,B."
        )
    kept = wanted if keep_aliased else [wanted[j] for j in new_directions(sample.X, lags)]
    notes = []
    if aliased := [f"lag.{names[j]}" for j in wanted if j not in kept and names[j] != INTERCEPT]:
        notes.append(f"Left out {', '.join(aliased)}: the other terms already determine them.")
    if any(names[j] == INTERCEPT for j in kept):
        notes.append(
            "The weights' row sums vary (islands, or weights that are not row-standardised), so "
            "the term lag.Intercept was added: without it the answer would depend on where the "
            "outcome's zero lies. lag_intercept=false leaves it out, as R does."
        )
    return Regressors(names, tuple(kept), tuple(notes))


def columns_of(sample: Sample, wanted: Sequence[str], option: str) -> list[int]:
    """The matrix columns that belong to the named columns, terms or variables."""
    encoder = sample.design.encoder
    known: dict[str, set[int]] = {}
    for j in slope_columns(sample.names):
        for name in (sample.names[j], encoder.term_of[j], *encoder.variables_of[j]):
            known.setdefault(_compact(name), set()).add(j)
    # A variable that is constant in a fold has no column there, but is still in the formula.
    for name in (*encoder.columns, *(variable.name for variable in encoder.bases)):
        known.setdefault(_compact(name), set())
    for name in wanted:
        if _compact(name) not in known:
            raise DataError(
                f"{option}={name!r} is not a term or variable of the formula."
                + suggestion(name, encoder.term_of)
            )
    return sorted(set().union(*(known[_compact(name)] for name in wanted)))


def _compact(text: str) -> str:
    return "".join(text.replace("`", "").split())
