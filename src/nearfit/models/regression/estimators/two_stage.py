"""Two-stage least squares, for outside instruments and for lags (Kelejian and Prucha 1998)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nearfit.models.regression.checks import within
from nearfit.models.regression.checks.instruments import WEAK, InstrumentChecks, anselin_kelejian
from nearfit.models.regression.estimators.equation import Equation
from nearfit.models.regression.estimators.likelihood import LikelihoodFit
from nearfit.models.regression.fitted import RegressionFit
from nearfit.models.regression.problem import Problem
from nearfit.numerics.arrays import Floats
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.stats import residual_tests
from nearfit.stats.covariance.estimate import Estimate
from nearfit.stats.covariance.sandwich import Errors
from nearfit.stats.inference import LEVEL, Test

_OUT_OF_RANGE = "spatial parameter out of range, so predicted by maximum likelihood"


def _squared_correlation(y: Floats, residuals: Floats, weights: Floats | None) -> float:
    moments = np.cov([y - residuals, y], aweights=weights)
    spread = moments[0, 0] * moments[1, 1]
    return float(moments[0, 1] ** 2 / spread) if spread else 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class TwoStageFit(RegressionFit):
    @classmethod
    def of(cls, problem: Problem) -> "TwoStageFit":
        equation, k = Equation.of(problem).checked(problem), len(problem.estimated)
        e, (n, count) = equation.residuals, equation.Z.shape
        sigma2, rhos = float(e @ e) / (n - count - problem.absorbed), equation.delta[k:].tolist()
        fit = cls.at(problem, equation.delta[:k], sigma2=sigma2, rhos=tuple(rhos))
        return fit.knowing(innovations=e, equation=equation)

    @cached_property
    def equation(self) -> Equation:
        return Equation.of(self.problem)

    @cached_property
    def estimate(self) -> Estimate:
        space, size = self.equation.space, self.size + len(self.rhos)
        return Estimate(
            parameters=self.values,
            bread=self.completed(space.root_inverse),
            columns=space.Q,
            residuals=self.innovations,
            information=self.sigma2 * np.eye(len(space.R)),
            size=size,
            df=None if self.spatial else self.sample.n - size,
            space=space,
            absorb=self.absorb,
            filtered=self.filtered,
        )

    @cached_property
    def _stand_in(self) -> LikelihoodFit:
        """The maximum likelihood fit of the same terms, whose parameter cannot leave its range."""
        problem = self.problem
        if self.views:
            problem = Problem.of(replace(self.model, lags=()), self.views[0])  # type: ignore[call-arg]
        return LikelihoodFit.of(problem, bool(self.rhos), not self.rhos).knowing(errors=Errors())

    def predict_by(self, targets: Targets, method: str) -> Prediction:
        if not self.at_bound:
            return super().predict_by(targets, method)
        found = self._stand_in.predict_by(targets, method)
        flags = found.flags | {_OUT_OF_RANGE: np.ones(len(targets), bool)}
        return replace(found, flags=flags, sd=None if self.views else found.sd)

    def figures(self) -> dict[str, float]:
        """r2 is the squared correlation of fit and outcome: no sum of squares is minimised."""
        y, problem = self.sample.net, self.problem
        found = {
            "sigma2": self.sigma2,
            "r2": _squared_correlation(y, self.residuals, problem.weights),
        }
        if problem.effects:
            within = _squared_correlation(problem.transformed[1], self.innovations, None)
            found["r2" if self.model.is_panel else "within_r2"] = within
        return found

    @cached_property
    def instrument_checks(self) -> InstrumentChecks:
        return InstrumentChecks(self, self.equation)

    def details(self) -> dict[str, Any]:
        graphs = zip(self.regressors.matrices, self.views, strict=True)
        return {
            "estimator": "moments",
            "lags": {name: view.graph.label for name, view in graphs},
            "anderson_rubin": self.instrument_checks.intervals(),
        }

    def notes(self) -> list[str]:
        views = zip(self.regressors.matrices, self.views, strict=True)
        notes = [f"{name}: {note}" for name, view in views for note in view.graph.notes]
        if self.at_bound:
            values = " and ".join(f"{name} = {self.spatial[name]:.6g}" for name in self.at_bound)
            notes.append(
                f"In the {self.model.name} model {values} lies at or past the edge of its range"
                f"{'' if self.is_stable else ', so the model has no impacts'}. Predictions come "
                "from the maximum likelihood fit instead. Look for a trend that the formula lacks, "
                "or try other weights."
            )
        return notes

    def tests(self) -> dict[str, Test]:
        tests = self.instrument_checks.tests()
        if self.problem.effects:
            return tests | ({} if self.spatial else within.tests(self, lagrange=False))
        if self.lam is None and (self.views or self.has_links):
            names = [f".{name}" for name in self.regressors.matrices] or [""]
            for name, W in zip(names, self.problem.matrices, strict=True):
                tests[f"anselin_kelejian{name}"] = anselin_kelejian(self, self.equation, W)
        return tests | residual_tests.variance_tests(self.X, self.innovations)

    def cautions(self, tests: dict[str, Test]) -> list[str]:
        name, notes = self.model.name, [] if self.views else super().cautions(tests)
        for key, test in tests.items():
            kind, _, column = key.partition(".")
            if kind == "first_stage" and test.statistic < WEAK:
                way_out = (
                    "Quote the Anderson-Rubin interval, which holds even so."
                    if f"anderson_rubin.{column}" in tests
                    else "Maximum likelihood needs no instruments for a lag."
                )
                notes.append(
                    f"In the {name} model the instruments for {column} are weak (first-stage F = "
                    f"{test.statistic:.3g}, under {WEAK}), so the estimates lean towards least "
                    f"squares and their intervals cannot be trusted. {way_out}"
                )
        if (
            self.model.errors == "classical"
            and "koenker" in tests
            and tests["koenker"].p < 1 - LEVEL
        ):
            notes.append(
                f"The {name} model's errors have unequal variance, which its classical standard "
                "errors ignore. Use `errors=calibrated`, the default."
            )
        return notes
