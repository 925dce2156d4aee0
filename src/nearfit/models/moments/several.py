"""Several lag matrices at once: y = sum_j rho_j W_j y + X beta + sum_j W_j X theta_j + e."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearfit.errors import DataError
from nearfit.models.base import Fitted
from nearfit.models.linear.fitted import LinearFit
from nearfit.models.linear.predict import join_targets, targets_at_once
from nearfit.models.moments.equation import Equation, anselin_kelejian
from nearfit.models.moments.fitted import OUT_OF_RANGE, stand_in
from nearfit.models.moments.instruments import cautions, checked, error_notes, moment_figures
from nearfit.models.moments.lag import LagIV, residual_variance
from nearfit.models.moments.multiplier import Multiplier
from nearfit.models.regression.regressors import (
    INTERCEPT,
    choose_regressors,
    linked_graph,
    slope_columns,
)
from nearfit.models.summary import Diagnostics, Impact, Summary
from nearfit.numerics.arrays import Bools, Floats
from nearfit.numerics.least_squares import new_directions
from nearfit.numerics.threads import in_chunks
from nearfit.resampling.graphs import prediction_graph
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.stats import residual_tests
from nearfit.stats.inference import Quantity

# A lagged column: the positions of its matrix and of the formula's column.
Pair = tuple[int, int]


def fit_several(model: LagIV, sample: Sample) -> "SeveralLagsFit":
    views = tuple(lag.view(sample) for lag in model.lags)
    for view in views:
        linked_graph(view)
    pairs = [
        (j, column)
        for j, view in enumerate(views)
        for column in choose_regressors(view, model.lagged, model.lag_intercept).lagged
    ]
    kept = new_directions(sample.X, _lagged_columns(sample, views, pairs))
    lagged = tuple(pairs[at] for at in kept)
    equation = checked(sample, _equation(model, sample, views, lagged))
    return SeveralLagsFit(sample, model, views, lagged, equation.delta, residual_variance(equation))


def _lagged_columns(sample: Sample, views: Sequence[Sample], pairs: Sequence[Pair]) -> Floats:
    columns = [views[j].graph.lag(sample.X[:, column]) for j, column in pairs]
    return np.reshape(columns, (len(pairs), sample.n)).T


def _term_names(model: LagIV, sample: Sample, pairs: Sequence[Pair]) -> list[str]:
    lagged = (f"lag.{model.lags[j].name}.{sample.names[column]}" for j, column in pairs)
    return [*sample.names, *lagged]


def _equation(
    model: LagIV, sample: Sample, views: Sequence[Sample], pairs: Sequence[Pair]
) -> Equation:
    X = np.hstack([sample.X, _lagged_columns(sample, views, pairs)])
    sources = [*range(len(sample.names)), *(column for _, column in pairs)]
    lags = {f"Wy.{lag.name}": v.graph.matrix for lag, v in zip(model.lags, views, strict=True)}
    return model.equation(sample, X, _term_names(model, sample, pairs), sources, lags)


@dataclass(frozen=True, eq=False)
class SeveralLagsFit(Fitted):
    """``views`` are the rows under each matrix. ``delta`` holds beta, the thetas and the rhos."""

    model: LagIV
    views: tuple[Sample, ...]
    lagged: tuple[Pair, ...]
    delta: Floats
    sigma2: float

    def check(self) -> None:
        count, k = len(self.model.lags), len(self.sample.names)
        if not (
            count > 0
            and [view.n for view in self.views] == [self.sample.n] * count
            and self.delta.shape == (k + len(self.lagged) + count,)
            and all(0 <= j < count and 0 <= column < k for j, column in self.lagged)
        ):
            raise ValueError("its lag matrices and coefficients do not fit together")

    @property
    def rhos(self) -> Floats:
        return self.delta[-len(self.views) :]

    @property
    def equation(self) -> Equation:
        return _equation(self.model, self.sample, self.views, self.lagged)

    @cached_property
    def covariance(self) -> Floats:
        return self.model.covariance(self.sample, self.equation)

    @cached_property
    def multiplier(self) -> Multiplier:
        return Multiplier([view.graph.matrix for view in self.views], self.rhos)

    @cached_property
    def _spilling(self) -> Floats:
        """What each row passes to its neighbours under each matrix: shape (J, n)."""
        spilling, k = np.outer(self.rhos, self.sample.y), len(self.sample.names)
        for theta, (j, column) in zip(self.delta[k:], self.lagged, strict=False):
            spilling[j] += theta * self.sample.X[:, column]
        return spilling

    @cached_property
    def residuals(self) -> Floats:
        sample = self.sample
        received = sum(v.graph.lag(s) for v, s in zip(self.views, self._spilling, strict=True))
        return sample.y - sample.offset - sample.X @ self.delta[: len(sample.names)] - received

    @property
    def needs_locations(self) -> bool:
        recipes = (view.graph.recipe for view in self.views)
        return any(recipe and recipe.kind not in ("file", "block") for recipe in recipes)

    @property
    def impacts_refusal(self) -> str:
        if not self.multiplier.is_stable:
            return "The lags together lie at or past the edge of their range: there are no impacts."
        return "With several lags there are only the impacts of each term, from impacts()."

    def parameters(self) -> dict[str, float]:
        names = _term_names(self.model, self.sample, self.lagged)
        names += [f"rho.{lag.name}" for lag in self.model.lags]
        return dict(zip(names, self.delta.tolist(), strict=True))

    @cached_property
    def _stand_in(self) -> LinearFit:
        return stand_in(self.model, self.views[0], has_rho=True)

    def predict(self, targets: Targets) -> Prediction:
        """X beta plus what the observed neighbours pass on. The intervals are conformal."""
        if targets.weights is not None:
            raise DataError("A model with several lags predicts with its own: leave out --weights.")
        if not self.multiplier.is_stable:
            found = self._stand_in.predict(targets)
            return Prediction(found.mean, flags={OUT_OF_RANGE: np.ones(len(targets), bool)})
        beta = self.delta[: len(self.sample.names)]
        mean, flags = targets.encode(self.sample).X @ beta + targets.offset(self.sample), {}
        for lag, view, spilling in zip(self.model.lags, self.views, self._spilling, strict=True):
            received, lone = _received(view, spilling, targets)
            mean = mean + received
            if lone.any():
                flags[f"no neighbours in {lag.name}"] = lone
        return Prediction(mean, flags=flags)

    def summarise(self) -> Summary:
        errors = np.sqrt(np.maximum(np.diag(self.covariance), 0))
        found = [
            (name, Quantity.wald(value, se))
            for (name, value), se in zip(self.parameters().items(), errors, strict=True)
        ]
        count = len(self.views)
        graphs = {lag.name: v.graph for lag, v in zip(self.model.lags, self.views, strict=True)}
        notes = [f"{name}: {note}" for name, graph in graphs.items() for note in graph.notes]
        if any(self.sample.names[column] == INTERCEPT for _, column in self.lagged):
            notes.append(
                "Where a matrix's row sums vary, its lag of the intercept was added: without it "
                "the answer would depend on where the outcome's zero lies."
            )
        if not (stable := self.multiplier.is_stable):
            notes.append(
                f"{self.impacts_refusal} Predictions come from the maximum likelihood fit with "
                "the first matrix instead. Look for a trend that the formula lacks."
            )
        return Summary(
            coefficients=dict(found[:-count]),
            spatial=dict(found[-count:]),
            fit=moment_figures(self.sample, self.residuals, self.sigma2),
            impacts=self._impacts() if stable else {},
            details={
                "errors": self.model.error_kind,
                "lags": {name: graph.label for name, graph in graphs.items()},
            },
            notes=(*notes, *error_notes(self.model, self.model.error_kind)),
        )

    def _impacts(self) -> dict[str, Impact]:
        """Means of (I - M)^-1 (beta I + sum_j theta_j W_j), with delta-method intervals."""
        names = self.sample.names
        lags = sorted({j for j, column in self.lagged if names[column] != INTERCEPT})
        direct, total = self.multiplier.reach(lags, self.residuals)

        def linearised(term: int, reach: Floats) -> Quantity:
            own = [(at, j) for at, (j, c) in enumerate(self.lagged, len(names)) if c == term]
            positions = [term, *(at for at, _ in own)]
            reach = reach[[0, *(1 + lags.index(j) for _, j in own)]]
            value, *slopes = self.delta[positions] @ reach
            gradient = np.zeros(len(self.delta))
            gradient[positions], gradient[-len(slopes) :] = reach[:, 0], slopes
            variance = float(gradient @ self.covariance @ gradient)
            return Quantity.wald(value, max(variance, 0.0) ** 0.5)

        return {
            names[term]: Impact(*(linearised(term, r) for r in (direct, total - direct, total)))
            for term in slope_columns(names)
        }

    def diagnose(self) -> Diagnostics:
        equation = self.equation
        tests = equation.tests(self.model.meat(self.sample))
        for lag, view in zip(self.model.lags, self.views, strict=True):
            leftover = anselin_kelejian(equation, view.graph.matrix, self.covariance)
            tests[f"anselin_kelejian.{lag.name}"] = leftover
        tests |= residual_tests.variance_tests(self.sample.X, self.residuals)
        return Diagnostics(tests=tests, notes=cautions(self.model, self.model.error_kind, tests))


def _received(view: Sample, values: Floats, targets: Targets) -> tuple[Floats, Bools]:
    """Each target's lag of the training rows' ``values``, and whether it has no neighbours.

    A neighbour that was not observed counts as average; so do the surroundings of an island.
    """
    graph, n = prediction_graph(view, targets), view.n
    if graph.n > n:
        known = np.append(values, np.full(len(targets), values.mean()))
        received, lone = graph.lag(known)[n:], graph.counts[n:] == 0
    else:

        def chunk(start: int, stop: int) -> tuple[Floats, Bools]:
            out = join_targets(view, graph, targets.take(slice(start, stop))).out
            return out @ values, np.diff(out.indptr) == 0

        parts = in_chunks(chunk, len(targets), targets_at_once(graph))
        received, lone = map(np.concatenate, zip(*parts, strict=True))
    typical = view.graph.lag(values)[view.graph.counts > 0].mean()
    return np.where(lone, typical, received), lone
