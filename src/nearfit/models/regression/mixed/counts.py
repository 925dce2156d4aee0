"""Random intercepts in a Poisson, negative binomial or logistic model, by Laplace's method."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from nearfit.errors import DataError
from nearfit.models.regression.checks import counts
from nearfit.models.regression.counts.families import Distribution
from nearfit.models.regression.counts.fitting import maximise, response_of, scaled_columns
from nearfit.models.regression.counts.response import CountPrediction, Response, target_response
from nearfit.models.regression.estimators.generalised import GeneralisedFit
from nearfit.models.regression.filters.background import Background
from nearfit.models.regression.gaussian import information_criteria, weigh
from nearfit.models.regression.margins import Margins
from nearfit.models.regression.mixed.criterion import Doubt, Profiled, VarianceCriterion
from nearfit.models.regression.mixed.fitted import MixedFit
from nearfit.models.regression.mixed.sets import RandomSets
from nearfit.models.regression.prediction.predict import NewRows
from nearfit.models.regression.problem import Problem
from nearfit.models.regression.reactions import count_reaction
from nearfit.models.whatif.scenario import Reaction, Scenario
from nearfit.numerics.arrays import Floats
from nearfit.numerics.intercepts import Shrinkage, WeighedGroups
from nearfit.resampling.protocol import Targets
from nearfit.stats.inference import Test

_MOST_STEPS, _MOST_HALVINGS, _SETTLED = 200, 30, 1e-9
_FIRST_VARIANCE, _MOST_VARIANCE = 0.3, 100.0
_FEW_TRIALS = 10


class LaplaceCriterion(VarianceCriterion):
    """For a negative binomial the last ratio is 1 / theta. Each evaluation starts from the last."""

    def __init__(self, sets: RandomSets, response: Response) -> None:
        problem, self._members, self._response = sets.problem, sets.members, response
        self.plain, self._scaling = maximise(problem, response, Background())
        self._X, self._family = scaled_columns(problem, Background())[0], problem.model.family
        self._beta, self.modes = self.plain.coefficients, np.zeros(sum(sets.members.sizes))
        self.units = self.plain.distribution.information.sum() / np.array(sets.members.sizes)
        self.start, self.settled = np.full(len(self.units), _FIRST_VARIANCE), False
        if self._family == "negbin":
            self.units = np.append(self.units, response.y.mean())
            self.start = np.append(self.start, 0.5 / (self.plain.distribution.theta or np.inf))
        self.most = np.full(len(self.units), _MOST_VARIANCE)

    def theta(self, ratios: Floats) -> float | None:
        return float(1 / ratios[-1]) if self._family == "negbin" and ratios[-1] else None

    def at(self, ratios: Floats) -> Profiled:
        """Newton's method in the effects and beta together. The log-determinant moves with beta
        through the rows' weights, and its slope tilts each step."""
        members, X, ridge, theta = self._members, self._X, self.plain.penalty, self.theta(ratios)
        ratios = ratios[: len(members.sizes)]
        prior = np.repeat(ratios, members.sizes)
        stiffness = np.divide(1, prior, out=np.zeros(len(prior)), where=prior > 0)

        def distribution(beta: Floats, b: Floats) -> Distribution:
            eta = self._response.offset + X @ beta + members.Z @ b
            return Distribution(self._response, eta, self._family == "binomial", theta)

        beta, b = self._beta, self.modes * (prior > 0)
        at = distribution(beta, b)
        for _ in range(_MOST_STEPS):
            weights, score = at.curvature, at.score
            shrinkage = Shrinkage(WeighedGroups(members, weights), ratios)
            pulls = shrinkage.effects_on(X)
            gaps = X - members.Z @ pulls
            information = (X.T * weights) @ gaps + np.diag(ridge)
            growth = at.bend if theta is None else (theta - at.mean) / (theta + at.mean)
            tilt = (shrinkage.variances(members) * weights * growth) @ gaps / 2
            wanted = members.transposed @ score - stiffness * b
            step = np.linalg.solve(information, score @ X - ridge * beta - tilt - wanted @ pulls)
            move = shrinkage.solve(wanted) - pulls @ step
            self.settled = (size := max(np.abs(step).max(), np.abs(move).max())) < _SETTLED
            if self.settled:
                break
            # A short step cannot overshoot, and what it gains may be lost in rounding.
            before = np.inf if size < 0.01 else at.deviance + stiffness @ b**2 + ridge @ beta**2
            for _ in range(_MOST_HALVINGS):
                at = distribution(beta + step, b + move)
                penalty = stiffness @ (b + move) ** 2 + ridge @ (beta + step) ** 2 + 2 * tilt @ step
                if before == np.inf or at.deviance + penalty <= before:
                    break
                step, move = step / 2, move / 2
            beta, b = beta + step, b + move
        self._beta, self.modes = beta, b
        deviance = -2 * at.loglik + stiffness @ b**2 + ridge @ beta**2 + shrinkage.logdet
        covariance = self._scaling @ np.linalg.solve(information, self._scaling.T)
        return Profiled(float(deviance), 1.0, self._scaling @ beta, covariance)


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedCountFit(MixedFit, GeneralisedFit):
    """``loglik`` is Laplace's, and ``null_loglik`` that of the model without random effects."""

    loglik: float
    null_loglik: float

    @classmethod
    def with_groups(cls, problem: Problem) -> "MixedCountFit":
        model, outcome = problem.model, problem.sample.design.encoder.outcome
        response = response_of(model, problem.sample)
        if response.fractional:
            raise DataError(f"{outcome} has fractions, and random effects need whole numbers.")
        single_rows = model.family == "poisson" or (response.trials > 1).any()
        sets = RandomSets.of(problem).checked(bool(single_rows))
        criterion = LaplaceCriterion(sets, response)
        ratios = criterion.best(criterion.start)
        found = criterion.at(ratios)
        if not criterion.settled or (ratios > 0.99 * criterion.most).any():
            raise DataError(
                f"The random effects of {' and '.join(sets.names)} did not converge, as when the "
                f"groups predict {outcome} almost perfectly. Use coarser groups or fewer terms."
            )
        fit = cls.at(
            problem,
            found.beta,
            sigma2=1.0,
            penalty=criterion.plain.penalty,
            theta=criterion.theta(ratios),
            ratios=ratios[: len(sets.names)],
            modes=criterion.modes,
            loglik=-found.deviance / 2,
            null_loglik=criterion.plain.distribution.loglik,
        )
        return fit.knowing(sets=sets)

    @cached_property
    def doubt(self) -> Doubt:
        extra = [1 / (self.theta or np.inf)] * (self.model.family == "negbin")
        return LaplaceCriterion(self.sets, self.response).doubt(np.append(self.ratios, extra))

    @property
    def gain(self) -> float:
        return self.loglik - self.null_loglik

    @property
    def pearson(self) -> Floats:
        return self.distribution.pearson

    @cached_property
    def innovations(self) -> Floats:
        return self.shrinkage.whiten(self.pearson + weigh(self.row_effects, self.precision))

    @cached_property
    def _model_covariance(self) -> Floats:
        return self._scaled[1] @ self.space.inverse_gram @ self._scaled[1].T

    @cached_property
    def _leverage(self) -> Floats:
        return self.precision * self.error_variances(self.sets.members, self.X)

    @cached_property
    def dispersion(self) -> float:
        return float(self.pearson @ self.pearson / np.sum(1 - self._leverage))

    @cached_property
    def overdispersion(self) -> Test | None:
        """Dean's test, about the means that the groups' effects give."""
        if not self.can_overdisperse or self.model.family == "negbin":
            return None
        return counts.dean_test(self.distribution, self._leverage)

    def predict_by(self, targets: Targets, method: str) -> CountPrediction:
        """An unseen group's mean is that over all the effects it could have."""
        if method != "best":
            raise DataError(f"The method {method!r} needs a linear model.")
        rows, family = NewRows.of(self, targets).linked(), self.model.family
        groups = self.new_groups(targets, rows.X)
        new = target_response(self.sample, targets, self.model.exposure, self.model.trials)
        new = replace(new, flags=rows.flags | groups.flags | new.flags)
        extra = max(self.dispersion - 1, 0) if self.can_overdisperse and not self.theta else 0.0
        eta = rows.trend - rows.offset + new.offset + groups.effects
        variance = (1 + extra) * groups.variance + groups.unseen
        found = CountPrediction.of_regression(family, eta, variance, new, self.theta, extra)
        if not self.binomial:
            return replace(found, mean=found.mean * np.exp(groups.unseen / 2))
        nodes, weights = special.roots_hermitenorm(32)
        chances = special.expit(eta[:, None] + np.sqrt(groups.unseen)[:, None] * nodes)
        return replace(found, mean=new.trials * (chances @ weights) / weights.sum())

    def rolled_forward(self, frame: pd.DataFrame) -> None:
        """The simulated paths of later counts know nothing of random effects."""
        return None

    @property
    def _margins(self) -> Margins:
        return replace(super()._margins, tangent=self.X - self.sets.members.Z @ self._pulls)

    def react(self, scenario: Scenario) -> Reaction:
        """A row's change rests on its groups' effects, whose own error is added."""
        self.refuse_moves(scenario)
        # A column of ones gives back how each row's change moves with its linear predictor.
        tangent = np.column_stack([self._margins.tangent, np.ones(self.sample.n)])
        found = count_reaction(self, scenario, self.distribution, tangent, 1.0)
        assert found.gradients is not None
        gained, members = found.gradients[:, -1], self.sets.members
        scale = max(self.dispersion, 1) if self.can_overdisperse else 1.0

        def noise(weights: Floats) -> float:
            sums = members.transposed @ (weights * gained)
            return scale * float(sums @ self.shrinkage.solve(sums))

        by_row = scale * gained**2 * self.shrinkage.variances(members)
        return replace(found, gradients=found.gradients[:, :-1], row_noise=by_row, noise=noise)

    def figures(self) -> dict[str, float]:
        size = self.size + len(self.ratios) + (self.model.family == "negbin")
        return super().figures() | information_criteria(self.loglik, size, self.sample.n)

    def notes(self) -> list[str]:
        few = self.response.trials.sum() < _FEW_TRIALS * max(self.sets.members.sizes)
        note = (
            f"With under {_FEW_TRIALS} trials a group, Laplace's method understates the variance "
            "of the random effects."
        )
        return super().notes() + [note] * bool(self.binomial and few)

    def tests(self) -> dict[str, Test]:
        return self.group_tests() | super().tests()
