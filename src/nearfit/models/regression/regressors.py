"""The columns of a regression: the formula's own, then any that are lagged."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nearfit.data.cells import counted
from nearfit.errors import DataError, suggestion
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.least_squares import new_directions
from nearfit.resampling.sample import Sample
from nearfit.space.graph import Graph

INTERCEPT = "Intercept"
_MOST_SCREENED_LEVELS = 50


@dataclass(frozen=True)
class Regressors:
    """``own`` names the formula's columns; ``lagged`` holds the positions of those also in WX.

    With several weights ``matrices``, ``through`` says which one lags each.
    """

    own: tuple[str, ...]
    lagged: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    matrices: tuple[str, ...] = ()
    through: tuple[int, ...] = ()

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The matrix and the formula's column of each lagged column."""
        return list(zip(self.through or [0] * len(self.lagged), self.lagged, strict=True))

    @property
    def names(self) -> tuple[str, ...]:
        prefixes = [f"lag.{name}." for name in self.matrices] or ["lag."]
        return (*self.own, *(prefixes[at] + self.own[j] for at, j in self.pairs))

    @property
    def lags_a_slope(self) -> bool:
        return any(self.own[j] != INTERCEPT for j in self.lagged)

    def lags(self, X: Floats, matrices: Sequence[sparse.csr_array]) -> Floats:
        chosen = ([j for through, j in self.pairs if through == at] for at in range(len(matrices)))
        return np.hstack([W @ X[: W.shape[1], js] for W, js in zip(matrices, chosen, strict=True)])

    def widen(self, X: Floats, *matrices: sparse.csr_array) -> Floats:
        return np.hstack([X, self.lags(X, matrices)]) if self.lagged else X

    def reached(self, views: Sequence[Sample]) -> Sample:
        """The rows that the lags read: the fitted ones, and then any bystanders."""
        wide = [view.surrounded for view in views] if self.lags_a_slope else views
        return max(wide, key=lambda view: view.n)

    def lags_among(self, views: Sequence[Sample], has_rho: bool, X: Floats | None = None) -> Floats:
        """The fitted rows' lags of X, which has a row for each of those `reached`."""
        n, rows = views[0].n, self.reached(views)
        X = rows.X if X is None else X
        if rows.n == n:
            return self.lags(X, [view.graph.matrix for view in views])
        lags = self.lags(X, [view.surrounded.graph.matrix[:n] for view in views])
        for at, (through, j) in enumerate(self.pairs):
            if has_rho and self.own[j] == INTERCEPT:  # It goes with Wy, which has no bystanders.
                lags[:, at] = views[through].graph.lag(X[:n, j])
        return lags

    def split(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """beta (k,), and theta (matrices, k), which is 0 where a column is not lagged."""
        k = len(self.own)
        theta = np.zeros((len(self.matrices) or 1, k))
        for value, pair in zip(coefficients[k:], self.pairs, strict=False):
            theta[pair] = value
        return coefficients[:k], theta


def slope_columns(names: Sequence[str]) -> list[int]:
    return [j for j, name in enumerate(names) if name != INTERCEPT]


def screened_columns(sample: Sample) -> list[int]:
    """The slopes that checks look at one by one: not the dummies of a term with many levels."""
    terms = sample.design.encoder.term_of
    widths = Counter(terms)
    return [j for j in slope_columns(sample.names) if widths[terms[j]] <= _MOST_SCREENED_LEVELS]


def row_sums_vary(graph: Graph) -> bool:
    return bool(np.ptp(graph.row_sums) > 1e-9 * np.max(graph.row_sums))


def linked_graph(sample: Sample) -> Graph:
    """The sample's graph, for a model that cannot do without neighbours."""
    if not sample.graph.links:
        raise DataError(
            f"The weights {sample.graph.label!r} link no rows, so there is no spatial model to "
            "fit. Choose others, such as `weights=knn:6`."
        )
    return sample.graph


def choose_regressors(
    sample: Sample,
    lagged: Sequence[str] | None = (),
    lag_intercept: bool = False,
    views: Mapping[str, Sample] | None = None,
    independent: Callable[[Floats, Floats], Ints] | None = new_directions,
    has_rho: bool = False,
    unlagged: Sequence[str] = (),
) -> Regressors:
    """The formula's columns, and the lags of the terms in ``lagged`` (None: all) but ``unlagged``.

    ``views`` are the rows under each of several weights. ``independent`` says which lags add to
    the other columns; a penalised model needs none to.
    """
    names, matrices = sample.names, tuple(views or ())
    if tuple(lagged or ()) == ("all",) and "all" not in sample.design.encoder.columns:
        lagged = None
    slopes = slope_columns(names) if lagged is None else columns_of(sample, lagged, "lagged")
    slopes = [j for j in slopes if names[j] not in unlagged]
    under, pairs = list(views.values()) if views else [sample], []
    for at, view in enumerate(under):
        linked = view.surrounded if slopes and not has_rho else view
        level = lag_intercept and INTERCEPT in names and row_sums_vary(linked.graph)
        pairs += [(at, j) for j in ([names.index(INTERCEPT)] if level else []) + slopes]

    def of(pairs: list[tuple[int, int]], *notes: str) -> Regressors:
        through = tuple(at for at, _ in pairs) if matrices else ()
        return Regressors(names, tuple(j for _, j in pairs), notes, matrices, through)

    wanted, kept = of(pairs), pairs
    if pairs and independent:
        for view in under:
            linked_graph(view.surrounded if slopes else view)
        lags = wanted.lags_among(under, has_rho)
        if sample.n <= len(wanted.names):
            raise DataError(
                f"{sample.n} rows are too few for {len(names)} terms and {len(pairs)} lags of "
                "them. Use fewer terms, or choose which to lag with `lagged=A,B`."
            )
        kept = [pairs[at] for at in independent(sample.X, lags)]
    notes, left = [], set(of(kept).names)
    if aliased := [name for name in wanted.names if name not in left and INTERCEPT not in name]:
        notes.append(f"Left out {', '.join(aliased)}: the other terms already determine them.")
    if any(names[j] == INTERCEPT for _, j in kept):
        notes.append(
            "The weights' row sums vary (islands, or weights that are not row-standardised), so "
            "the term lag.Intercept was added: without it the answer would depend on where the "
            "outcome's zero lies. `lag_intercept=false` leaves it out, as R does."
        )
    if extra := of(kept).reached(under).n - sample.n:
        notes.append(
            f"The lagged terms also average over {counted(extra)} left out of the fit, whose "
            "terms are known."
        )
    return of(kept, *notes)


def columns_of(sample: Sample, wanted: Sequence[str], option: str) -> list[int]:
    """The matrix columns that belong to the named columns, terms or variables."""
    if not wanted:
        return []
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
