"""Random intercepts with normal errors: (I - lambda W)(y - rho W y - X beta) = Z b + e.

Without rho or lambda the variances are those of REML, and with one, of maximum likelihood. The
effects pass through lambda as the errors do (Kapoor, Kelejian and Prucha 2007).
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import linalg

from nearfit.errors import DataError
from nearfit.models.regression.checks import counts, within
from nearfit.models.regression.estimators.likelihood import LikelihoodFit
from nearfit.models.regression.gaussian import (
    information_criteria,
    require_residual_variation,
    weigh,
)
from nearfit.models.regression.mixed.criterion import Doubt, Profiled, VarianceCriterion
from nearfit.models.regression.mixed.fitted import MixedFit
from nearfit.models.regression.mixed.sets import RandomSets
from nearfit.models.regression.prediction.bystanders import wide_lags
from nearfit.models.regression.prediction.panel import PanelPositions
from nearfit.models.regression.prediction.predict import NewRows
from nearfit.models.regression.problem import Problem
from nearfit.models.whatif.scenario import Reaction, Scenario
from nearfit.numerics.arrays import Floats
from nearfit.numerics.intercepts import Shrinkage, WeighedGroups
from nearfit.numerics.least_squares import ColumnSpace
from nearfit.numerics.sparse.search import Peak
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.stats.covariance.estimate import Estimate
from nearfit.stats.inference import Test

# Where a group's mean has this many times the variance of its errors' mean, rounding takes over.
_MOST_GAIN = 1e9
_MOST_TURNS, _SETTLED = 60, 1e-5


@dataclass(eq=False)
class LinearCriterion(VarianceCriterion):
    """X, y and their lags are Q R, and ``sums`` are Q's by group, so no evaluation reads the rows.

    ``a`` is rho or lambda, whose own log-determinant the deviance leaves out.
    """

    problem: Problem
    groups: WeighedGroups
    R: Floats
    sums: Floats
    units: Floats
    most: Floats
    a: float = 0.0
    restricted: bool = False

    @classmethod
    def of(cls, sets: RandomSets) -> "LinearCriterion":
        problem, sample, model = sets.problem, sets.problem.sample, sets.problem.model
        columns = np.column_stack([problem.X, sample.net])
        if model.has_rho or model.has_lambda:
            lags = sample.graph.matrix @ (columns if model.has_lambda else sample.y)
            columns = np.column_stack([columns, lags])
        space = ColumnSpace.of(weigh(columns, problem.weights))
        weights = np.ones(sample.n) if problem.weights is None else problem.weights
        sums = sets.members.transposed @ weigh(space.Q, problem.weights)
        units = weights.sum() / np.array(sets.members.sizes)
        groups = WeighedGroups(sets.members, weights)
        return cls(problem, groups, space.R, sums, units, _MOST_GAIN / units)

    def _whitened(self, ratios: Floats) -> tuple[Floats, float]:
        shrinkage = Shrinkage(self.groups, ratios)
        gram = np.eye(len(self.R)) - self.sums.T @ shrinkage.solve(self.sums)
        return np.linalg.cholesky(gram).T @ self.R, shrinkage.logdet

    def _triangle(self, whitened: Floats, a: float) -> Floats:
        """The triangular factor of [X, y], with the lags taken off its last columns."""
        width = self.problem.X.shape[1] + 1
        own, lags = whitened[:, :width].copy(), whitened[:, width:]
        own[:, width - lags.shape[1] :] -= a * lags
        return np.triu(linalg.lapack.dgeqrf(own)[0][:width])

    @cached_property
    def _log_weights(self) -> float:
        return float(np.log(self.groups.weights).sum())

    def at(self, ratios: Floats) -> Profiled:
        whitened, logdet = self._whitened(ratios)
        R = self._triangle(whitened, self.a)
        df = self.problem.sample.n - self.restricted * (len(R) - 1)
        sigma2, inverse = float(R[-1, -1] ** 2 / df), linalg.lapack.dtrtri(R[:-1, :-1])[0]
        deviance = df * (np.log(2 * np.pi * sigma2) + 1) + logdet - self._log_weights
        deviance += self.restricted * 2 * np.log(np.abs(R.diagonal()[:-1])).sum()
        return Profiled(deviance, sigma2, inverse @ R[:-1, -1], sigma2 * inverse @ inverse.T)

    def _height(self, whitened: Floats, a: float) -> float:
        left = abs(self._triangle(whitened, a)[-1, -1]) + np.finfo(float).tiny
        return -self.problem.sample.n * float(np.log(left))

    def spatial_peak(self, ratios: Floats) -> tuple[Peak, Floats]:
        """The ratios and rho or lambda in turn, with secant steps to where they agree."""
        a, rate, earlier = 0.0, 0.0, None
        for _ in range(_MOST_TURNS):
            height = partial(self._height, self._whitened(ratios)[0])
            peak = self.problem.sample.system.maximise(height)
            if abs(gap := peak.values[0] - a) <= max(_SETTLED, peak.error):
                return peak, replace(self, a=peak.values[0]).best(ratios)
            if earlier:
                rate = float(np.clip(1 + (gap - earlier[1]) / (a - earlier[0]), 0, 0.8))
            earlier, a = (a, gap), a + gap / (1 - rate)
            ratios = replace(self, a=a).best(ratios)
        raise DataError("The random effects did not converge. Absorb them, with `effects=unit`.")


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedLinearFit(MixedFit, LikelihoodFit):
    """``loglik`` is always the full likelihood's peak, which compares between sets of terms.
    ``null_loglik`` is the same without rho or lambda."""

    @classmethod
    def with_groups(cls, problem: Problem) -> "MixedLinearFit":
        model, sample, sets = problem.model, problem.sample, RandomSets.of(problem).checked()
        left = problem.space.residuals(y := problem.transformed[1])
        require_residual_variation(sample, left @ left, y)
        whole = full = LinearCriterion.of(sets)
        ratios = full.best(np.full(len(sets.names), 1 / full.groups.weights.mean()))
        loglik = null = -full.at(ratios).deviance / 2
        if model.has_rho or model.has_lambda:
            peak, ratios = full.spatial_peak(ratios)
            full = replace(full, a=peak.values[0])
            loglik, error = peak.logdet - full.at(ratios).deviance / 2, peak.error
        else:
            full, error = replace(full, restricted=True), 0.0
            ratios = full.best(ratios)
        for at in np.flatnonzero(ratios > 0.99 * whole.most):
            raise DataError(
                f"Given the terms, {sample.design.encoder.outcome} is all but constant within each "
                f"{sets.names[at]}. Keep one row for each, and leave out the random effect."
            )
        found, shrinkage = full.at(ratios), Shrinkage(full.groups, ratios)
        rest = sample.net - problem.X @ found.beta
        if full.a:
            rest = rest - full.a * sample.graph.lag(rest if model.has_lambda else sample.y)
        fit = cls.at(
            problem,
            found.beta,
            sigma2=found.sigma2,
            rhos=(full.a,) if model.has_rho else (),
            lam=full.a if model.has_lambda else None,
            ratios=ratios,
            modes=shrinkage.effects_on(rest),
            loglik=float(loglik),
            null_loglik=float(null),
            approximation=error,
        )
        return fit.knowing(sets=sets, shrinkage=shrinkage, criterion=full)

    @cached_property
    def criterion(self) -> LinearCriterion:
        a = sum(self.spatial.values())
        return replace(LinearCriterion.of(self.sets), a=a, restricted=not self.spatial)

    @cached_property
    def doubt(self) -> Doubt:
        return self.criterion.doubt(self.ratios)

    @property
    def gain(self) -> float:
        if self.spatial:
            pooled = LikelihoodFit.of(self.problem, self.model.has_rho, self.model.has_lambda)
            return self.loglik - pooled.loglik
        none, best = (self.criterion.at(each * self.ratios).deviance for each in (0, 1))
        return (none - best) / 2

    @cached_property
    def trend(self) -> Floats:
        own = self.row_effects
        return self.explained + (self.sample.system.solve(self.lam, own) if self.lam else own)

    @cached_property
    def residuals(self) -> Floats:
        rest = self.sample.y - self.explained
        if self.spatial:
            lag = self.sample.graph.lag(self.sample.y if self.rhos else rest)
            rest = rest - sum(self.spatial.values()) * lag
        return rest - self.row_effects

    @cached_property
    def space(self) -> ColumnSpace:
        return ColumnSpace.of(self.whiten(self.X))

    @cached_property
    def lag_signal(self) -> Floats:
        """The effects are errors here, and so no part of the mean."""
        if not self.rhos:
            return np.zeros(self.sample.n)
        return self.whiten(self.sample.graph.lag(self.multiplier.solve(self.explained)))

    def _estimate(self, sandwiched: bool) -> Estimate:
        """In a balanced panel the whitening commutes with W, so rho and lambda have the scores of
        a pooled model. Otherwise that is an approximation."""
        if self.spatial:
            return super()._estimate(sandwiched)
        return Estimate(
            parameters=self.values,
            bread=self.space.root_inverse,
            columns=self.space.Q,
            residuals=self.innovations,
            information=self.sigma2 * np.eye(len(self.beta)),
            size=self.size,
            df=self.sample.n - self.size,
            space=self.space,
        )

    def predict_by(self, targets: Targets, method: str) -> Prediction:
        if method != "best" or targets.weights is not None:
            raise DataError("This model predicts by one method, with the weights of its fit.")
        own = NewRows.of(self, targets)
        rows = own.linked()
        new, df = self.new_groups(targets, rows.X), self.sample.n - self.size
        variance = self.sigma2 / rows.weights + new.variance + new.unseen
        if not self.spatial:
            return Prediction(
                rows.trend + new.effects, np.sqrt(variance), df, rows.flags | new.flags
            )
        sample, panel = self.sample, PanelPositions.of(self, targets)
        unit, passed = sample.layout.unit, self.trend - self.explained - self.row_effects
        mean = own.trend + new.effects
        mean += np.append(np.bincount(unit, passed) / np.bincount(unit), 0)[panel.unit]
        mean += panel.received(own.X, mean, wide_lags(self, targets, own.X))
        # In a new period no neighbour's error is known; a new unit has no known neighbours at all.
        e = self.residuals
        spread = sample.system.solve(sum(self.spatial.values()), e)
        variance[panel.steps > 0] *= max(float(spread @ spread / (e @ e)), 1.0)
        alone = np.var(sample.net - sample.X @ self.beta[: len(sample.names)])
        variance = np.where(panel.unit < 0, np.maximum(variance, alone), variance)
        return Prediction(mean, np.sqrt(variance), df, own.flags | new.flags)

    def react(self, scenario: Scenario) -> Reaction:
        self.refuse_moves(scenario)
        return super().react(scenario)

    def figures(self) -> dict[str, float]:
        size = self.size + len(self.spatial) + len(self.ratios) + 1
        found = super().figures() | information_criteria(self.loglik, size, self.sample.n)
        if self.spatial:
            return found
        unexplained = self.precision @ self.residuals**2 / self.total_squares(within=False)
        reml = -self.criterion.at(self.ratios).deviance / 2
        return found | {"r2": float(1 - unexplained), "reml": float(reml)}

    def details(self) -> dict[str, Any]:
        return super().details() | {"variances_by": "likelihood" if self.spatial else "reml"}

    def tests(self) -> dict[str, Test]:
        tests = self.group_tests()
        if not self.spatial:
            return tests | (counts.pearson_moran(self) if self.has_links else {})
        ratio = max(2 * (self.loglik - self.null_loglik), 0.0)
        tests["lr"] = Test.chi_squared(ratio, 1, f"{next(iter(self.spatial))} is 0")
        return tests | ({} if self.at_bound else within.moran(self))
