"""The fitted state that the moment estimators with one weights matrix share."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nearfit.models.linear import impacts
from nearfit.models.linear.autoregressive import Durbin, DurbinError
from nearfit.models.linear.fitted import LinearFit
from nearfit.models.moments.equation import Equation
from nearfit.models.moments.instruments import ByMoments, cautions, error_notes, moment_figures
from nearfit.models.regression.checks.influence import decisive_rows
from nearfit.models.regression.regressors import Regressors, choose_regressors, linked_graph
from nearfit.models.summary import Diagnostics, Summary
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.stats import residual_tests
from nearfit.stats.inference import Test

OUT_OF_RANGE = "spatial parameter out of range, so predicted by maximum likelihood"


def regressors_of(model: ByMoments, sample: Sample, has_rho: bool) -> Regressors:
    linked_graph(sample)
    lagged = model.lagged
    return choose_regressors(sample, lagged, model.lag_intercept and (has_rho or lagged != ()))


def equation_of(
    model: ByMoments, sample: Sample, regressors: Regressors, has_rho: bool
) -> Equation:
    sources = [*range(len(regressors.own)), *regressors.lagged]
    lags = {"Wy": sample.graph.matrix} if has_rho else {}
    return model.equation(sample, regressors.matrix(sample), regressors.names, sources, lags)


def stand_in(model: ByMoments, sample: Sample, has_rho: bool) -> LinearFit:
    """The maximum likelihood fit of the same terms, whose parameter cannot leave its range."""
    kind = Durbin if has_rho else DurbinError
    return kind(lagged=model.lagged, lag_intercept=model.lag_intercept).fit(sample)


def flagged(prediction: Prediction) -> Prediction:
    everywhere = np.ones(len(prediction.mean), bool)
    return replace(prediction, flags=prediction.flags | {OUT_OF_RANGE: everywhere})


@dataclass(frozen=True, eq=False, kw_only=True)
class MomentFit(LinearFit):
    model: ByMoments

    @property
    @abstractmethod
    def errors(self) -> str:
        """The kind of standard errors."""

    @abstractmethod
    def own_tests(self) -> dict[str, Test]: ...

    @property
    def equation(self) -> Equation:
        """Built when needed: its instruments are several times the size of X."""
        return equation_of(self.model, self.sample, self.regressors, self.rho is not None)

    @cached_property
    def _stand_in(self) -> LinearFit:
        return stand_in(self.model, self.sample, self.rho is not None)

    def predict(self, targets: Targets, method: str = "best") -> Prediction:
        if self.at_bound:
            return flagged(self._stand_in.predict(targets, method))
        return super().predict(targets, method)

    @property
    def _has_impacts(self) -> bool:
        return "rho" not in self.at_bound

    def summarise(self) -> Summary:
        coefficients, spatial = self.estimates
        notes = [
            f"In the {self.model.name} model {name} = {self.spatial[name]:.6g} lies at or past "
            f"the edge of its range{', so the model has no impacts' if name == 'rho' else ''}. "
            "Predictions come from the maximum likelihood fit instead. Look for a trend that the "
            "formula lacks, or try other weights."
            for name in self.at_bound
        ]
        return Summary(
            coefficients=coefficients,
            spatial=spatial,
            fit=moment_figures(self.sample, self.residuals, self.sigma2),
            impacts=impacts.by_term(self) if self.spills_over and self._has_impacts else {},
            details={"errors": self.errors},
            notes=(*self.regressors.notes, *notes, *error_notes(self.model, self.errors)),
        )

    def diagnose(self) -> Diagnostics:
        tests = self.own_tests() | residual_tests.variance_tests(self.X, self.residuals)
        decisive, notes = decisive_rows(self, self.model)
        return Diagnostics(
            tests=tests,
            effects=impacts.by_variable(self, several_terms_only=True) if self._has_impacts else {},
            decisive=decisive,
            notes=(*cautions(self.model, self.errors, tests), *notes),
        )
