"""The fitted state that all linear models share."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearfit.data import cells
from nearfit.errors import DataError
from nearfit.models.base import Fitted
from nearfit.models.regression.regressors import Regressors
from nearfit.numerics.arrays import Floats
from nearfit.numerics.least_squares import ColumnSpace
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.stats.inference import Quantity


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearFit(Fitted):
    """y = rho W y + X beta + offset + u, with u = lambda W u + e and Var(e_i) = sigma2 / w_i.

    X includes any lagged columns. ``rho`` and ``lam`` are None in a model without them.
    """

    regressors: Regressors
    beta: Floats
    sigma2: float
    rho: float | None = None
    lam: float | None = None
    case_weights: Floats | None = None

    @property
    @abstractmethod
    def covariance(self) -> Floats:
        """Of beta, followed by rho and lambda where the model has them."""

    @property
    def weights_column(self) -> str | None:
        return None

    @property
    def df(self) -> float | None:
        """Degrees of freedom for t intervals, or None for normal ones."""
        return None

    @property
    def at_bound(self) -> tuple[str, ...]:
        """The spatial parameters that lie at or past the edge of their range."""
        return tuple(
            name for name, value in self.spatial.items() if self.sample.system.at_bound(value)
        )

    @property
    def uses_graph(self) -> bool:
        return self.sample.has_neighbours

    @property
    def spatial(self) -> dict[str, float]:
        named = {"rho": self.rho, "lambda": self.lam}
        return {name: value for name, value in named.items() if value is not None}

    @property
    def spills_over(self) -> bool:
        return self.rho is not None or self.regressors.lags_a_slope

    @cached_property
    def X(self) -> Floats:
        return self.regressors.matrix(self.sample)

    @cached_property
    def trend(self) -> Floats:
        return self.X @ self.beta + self.sample.offset

    @cached_property
    def residuals(self) -> Floats:
        y = self.sample.y
        unlagged = y - self.rho * self.sample.graph.lag(y) if self.rho else y
        return self._unfilter(unlagged - self.trend)

    @cached_property
    def innovations(self) -> Floats:
        """The residuals, scaled to one variance."""
        return weigh(self.residuals, self.case_weights)

    @cached_property
    def space(self) -> ColumnSpace:
        """The regressors as they stand in the regression that has independent errors."""
        return ColumnSpace.of(self.whiten(self.X))

    @property
    def needs_locations(self) -> bool:
        if not (self.spatial or self.regressors.lagged):
            return False
        recipe = self.sample.graph.recipe
        return recipe is not None and recipe.kind not in ("file", "block")

    def parameters(self) -> dict[str, float]:
        return dict(zip(self.regressors.names, self.beta.tolist(), strict=True)) | self.spatial

    def case_weights_of(self, targets: Targets) -> Floats:
        """A new row that states no positive weight is taken to be as variable as the average."""
        if self.case_weights is None or self.weights_column is None:
            return np.ones(len(targets))
        typical = np.full(len(targets), 1 / np.mean(1 / self.case_weights))
        if self.weights_column not in targets.frame.columns:
            return typical
        stated = cells.as_numbers(targets.frame[self.weights_column])
        return np.where(np.isfinite(stated) & (stated > 0), stated, typical)

    def predict(self, targets: Targets, method: str = "best") -> Prediction:
        from nearfit.models.linear.predict import predict  # It is written in terms of this class.

        return predict(self, targets, method)

    def whiten(self, values: Floats) -> Floats:
        return weigh(self._unfilter(values), self.case_weights)

    def _unfilter(self, values: Floats) -> Floats:
        return values - self.lam * self.sample.graph.lag(values) if self.lam else values

    def combination(self, value: float, gradient: Floats) -> Quantity:
        """Inference for a function of the parameters, from its value and its gradient."""
        variance = max(float(gradient @ self.covariance @ gradient), 0.0)
        return Quantity.wald(value, np.sqrt(variance), self.df)

    @cached_property
    def estimates(self) -> tuple[dict[str, Quantity], dict[str, Quantity]]:
        """The coefficients and the spatial parameters, with their inference."""
        values = [*self.beta, *self.spatial.values()]
        errors = np.sqrt(np.maximum(np.diag(self.covariance), 0))
        found = [Quantity.wald(v, se, self.df) for v, se in zip(values, errors, strict=True)]
        k = len(self.beta)
        return (
            dict(zip(self.regressors.names, found[:k], strict=True)),
            dict(zip(self.spatial, found[k:], strict=True)),
        )


def weigh(values: Floats, case_weights: Floats | None) -> Floats:
    """Scale the rows by the roots of their case weights."""
    return values if case_weights is None else (values.T * np.sqrt(case_weights)).T


def read_case_weights(sample: Sample, column: str | None) -> Floats | None:
    if column is None:
        return None
    weights = sample.numbers(column)
    if (bad := np.flatnonzero(weights <= 0)).size:
        raise DataError(
            f"Case weights must be positive, but {column!r} is zero or negative in {bad.size} "
            f"rows (first: {sample.label(bad[0])}). Leave them out with --where '{column} > 0'."
        )
    return weights


def require_residual_variation(sample: Sample, squares: float, outcome: Floats) -> None:
    """Refuse a fit whose residual sum of ``squares`` is rounding error beside the outcome."""
    if squares <= max(1e-20 * len(outcome) * outcome.var(), 1e-28 * (outcome @ outcome)):
        raise DataError(
            f"{sample.design.encoder.outcome} is an exact function of "
            f"{', '.join(sample.names)}, so there is nothing to estimate. "
            "Remove the term that was computed from the outcome."
        )


def gaussian_loglik(squares: float, n: int, case_weights: Floats | None) -> float:
    """The log-likelihood of independent errors with this weighted sum of squares."""
    jacobian = 0.0 if case_weights is None else np.log(case_weights).sum() / 2
    return float(jacobian - n / 2 * (np.log(2 * np.pi * squares / n) + 1))


def information_criteria(loglik: float, parameters: float, n: int) -> dict[str, float]:
    return {
        "loglik": loglik,
        "aic": 2 * parameters - 2 * loglik,
        "bic": float(np.log(n) * parameters - 2 * loglik),
    }


def total_squares(fit: LinearFit) -> float:
    """The outcome's weighted sum of squares about its mean."""
    y = fit.sample.y - fit.sample.offset
    return float(np.sum(weigh(y - np.average(y, weights=fit.case_weights), fit.case_weights) ** 2))
