"""Regimes in linear models. A regime's variance acts as a case weight on its rows."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from nearfit.errors import DataError
from nearfit.models.regression.estimators.least_squares import LeastSquaresFit
from nearfit.models.regression.estimators.likelihood import LikelihoodFit
from nearfit.models.regression.fitted import RegressionFit
from nearfit.models.regression.gaussian import (
    gaussian_loglik,
    information_criteria,
    read_case_weights,
    weigh,
)
from nearfit.models.regression.problem import Problem
from nearfit.models.regression.regimes.columns import RegimeColumns
from nearfit.models.regression.regimes.fitted import (
    RegimeFit,
    SeparableFit,
    fit_apart,
    with_average,
)
from nearfit.models.regression.settings import Regression
from nearfit.numerics.arrays import Floats
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.stats.covariance.laws import Law

_MOST_ROUNDS, _SETTLED = 200, 1e-9
# Below this share of the mean variance, a regime's is on its way to zero.
_COLLAPSED = 1e-16


@dataclass(frozen=True, eq=False, kw_only=True)
class RegimeProblem(Problem):
    """``variances`` are the regimes', over their mean."""

    regimes: RegimeColumns
    variances: Floats

    @cached_property
    def weights(self) -> Floats:
        given = read_case_weights(self.sample, self.model.case_weights)
        return (1.0 if given is None else given) / self.variances[self.regimes.codes]

    def weights_of(self, frame: pd.DataFrame) -> Floats:
        given = Problem(self.model, self.sample, self.regressors).weights_of(frame)
        codes = self.regimes.codes_of(frame)
        return given / with_average(self.variances, self.regimes.factor.shares, codes)


def _weighted(problem: Problem, regimes: RegimeColumns, variances: Floats) -> RegimeProblem:
    relative = variances / np.dot(regimes.factor.shares, variances)
    given = problem.model, problem.sample, problem.regressors
    return RegimeProblem(*given, regimes=regimes, variances=relative)


@dataclass(frozen=True, eq=False, kw_only=True)
class RegimePrediction(Prediction):
    """Each row's t has the degrees of freedom of its own regime, ``dfs``."""

    dfs: Floats

    def interval(self, level: float) -> tuple[Floats, Floats]:
        assert self.sd is not None
        distinct, which = np.unique(self.dfs, return_inverse=True)
        margin = special.stdtrit(distinct, (1 + level) / 2)[which] * self.sd
        return self.mean - margin, self.mean + margin


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearRegimeFit(RegimeFit):
    """Var(e_i) = sigma2 v / w_i, where v is its regime's one of ``variances``."""

    variances: Floats

    @classmethod
    def _promoted(cls, fit: RegressionFit, **changes: Any) -> Self:
        problem = fit.problem
        assert isinstance(problem, RegimeProblem)
        own = {field.name: getattr(fit, field.name) for field in fields(fit)} | changes
        found = cls(**own, variances=problem.variances)
        return found.knowing(problem=problem, regimes=problem.regimes)

    def check(self) -> None:
        super().check()
        if self.variances.shape != (len(self.regimes.names),) or not (self.variances > 0).all():
            raise ValueError("its variances do not fit its regimes")

    @cached_property
    def problem(self) -> Problem:
        given = self.model, self.sample, self.regressors
        return RegimeProblem(*given, regimes=self.regimes, variances=self.variances)

    def predict_by(self, targets: Targets, method: str) -> Prediction:
        found, regimes = super().predict_by(targets, method), self.regimes
        codes, disagreement, flags = self._new_regimes(targets)
        assert found.sd is not None
        unbiased = regimes.squares(self.innovations) / regimes.residual_df / self.sigma2
        variance = with_average(unbiased, regimes.factor.shares, codes) * found.sd**2
        return RegimePrediction(
            found.mean,
            np.sqrt(variance + disagreement),
            float(regimes.residual_df.min()),
            found.flags | flags,
            dfs=with_average(regimes.residual_df, regimes.factor.shares, codes),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class LeastSquaresByRegime(SeparableFit, LinearRegimeFit, LeastSquaresFit):
    @classmethod
    def across(cls, model: Regression, regimes: RegimeColumns) -> Self:
        apart, problem = fit_apart(model, regimes), Problem.of(model, regimes.sample)
        problem = _weighted(problem, regimes, np.array([fit.sigma2 for fit in apart]))
        return cls._promoted(LeastSquaresFit.of(problem)).knowing(apart=apart)

    def _law(self, jacobian: Floats, variance: Floats) -> Law:
        if self.model.errors == "classical":
            return self._welch(self.estimate, jacobian, variance) or super()._law(
                jacobian, variance
            )
        return super()._law(jacobian, variance)

    def figures(self) -> dict[str, float]:
        n, given = self.sample.n, read_case_weights(self.sample, self.model.case_weights)
        centred = self.sample.net - np.average(self.sample.net, weights=given)
        left, whole = (float(np.sum(weigh(v, given) ** 2)) for v in (self.residuals, centred))
        return information_criteria(self._summed("loglik"), self.size + len(self.apart), n) | {
            "sigma2": self.sigma2,
            "r2": 1 - left / whole,
            "adj_r2": 1 - left / whole * (n - 1) / (n - self.size),
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class LikelihoodByRegime(LinearRegimeFit, LikelihoodFit):
    """One rho or lambda links all rows, across the regimes' borders too (Anselin 1990)."""

    @classmethod
    def across(cls, model: Regression, regimes: RegimeColumns) -> Self:
        def plain(problem: Problem) -> tuple[RegressionFit, float]:
            e = (fit := LeastSquaresFit.of(problem)).innovations
            return fit, gaussian_loglik(float(e @ e), len(e), problem.weights)

        def spatial(problem: Problem) -> tuple[RegressionFit, float]:
            fit = LikelihoodFit.of(problem, model.has_rho, model.has_lambda)
            return fit, fit.loglik

        problem = Problem.of(model, regimes.sample)
        null, null_loglik = _climb(_weighted(problem, regimes, np.ones(len(regimes.names))), plain)
        assert isinstance(null.problem, RegimeProblem)
        return cls._promoted(_climb(null.problem, spatial)[0], null_loglik=null_loglik)

    def regime_figures(self, at: int) -> dict[str, Any]:
        return {"fit": {"sigma2": float(self.sigma2 * self.variances[at])}}

    def figures(self) -> dict[str, float]:
        count = self.size + len(self.spatial) + len(self.variances)
        return super().figures() | information_criteria(self.loglik, count, self.sample.n)


def _climb(
    problem: RegimeProblem, solve: Callable[[Problem], tuple[RegressionFit, float]]
) -> tuple[RegressionFit, float]:
    """Maximise over the variances and over the rest in turn. Neither lowers the likelihood."""
    regimes, before = problem.regimes, -np.inf
    for _ in range(_MOST_ROUNDS):
        fit, loglik = solve(problem)
        if loglik - before < _SETTLED:
            return fit, loglik
        variances = problem.variances * regimes.squares(fit.innovations) / regimes.sizes
        if variances.min() <= _COLLAPSED * variances.mean():
            raise DataError(
                f"Where {regimes.column} is {regimes.names[int(variances.argmin())]}, the terms "
                "fit the outcome exactly, so it has no variance. Merge it, or leave it out."
            )
        problem, before = _weighted(problem, regimes, variances), loglik
    raise DataError(
        f"The variances by {regimes.column} did not settle in {_MOST_ROUNDS} rounds. "
        "Merge the smallest regimes."
    )
