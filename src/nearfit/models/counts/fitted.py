"""A fitted count or binary regression."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from nearfit.errors import DataError
from nearfit.models.base import Fitted
from nearfit.models.counts import checks
from nearfit.models.counts.events import count_events
from nearfit.models.linear.fitted import information_criteria
from nearfit.models.regression.counts.families import Distribution
from nearfit.models.regression.counts.response import (
    LARGEST_PREDICTOR,
    CountPrediction,
    Response,
    target_response,
)
from nearfit.models.regression.counts.solver import solve
from nearfit.models.regression.filters.background import Background, needs_locations, target_columns
from nearfit.models.regression.filters.smoothing import PenalisedSpace
from nearfit.models.regression.regressors import INTERCEPT, Regressors
from nearfit.models.summary import Diagnostics, Summary
from nearfit.numerics.arrays import Floats
from nearfit.resampling.protocol import Targets
from nearfit.stats import covariance_old as covariance
from nearfit.stats.inference import LEVEL, Quantity, Test

if TYPE_CHECKING:
    from nearfit.models.counts.models import CountModel

# A dispersion that is worth a warning even if the test, which favours large counts, is silent.
_PLAINLY_OVERDISPERSED = 1.5


@dataclass(frozen=True, eq=False, kw_only=True)
class CountFit(Fitted):
    """The predictor is B gamma + X beta + offset, where B holds the filter's columns.

    The fit is made on Z = [B, X ``scaling``], so beta = ``scaling @ scaled``; ``penalty`` is the
    diagonal penalty on Z. ``theta`` is None unless a negative binomial found extra variance.
    """

    model: "CountModel"
    regressors: Regressors
    background: Background
    scaled: Floats
    scaling: Floats
    gamma: Floats
    penalty: Floats
    theta: float | None = None

    def check(self) -> None:
        k, count = len(self.regressors.names), len(self.gamma)
        shapes = self.scaled.shape, self.scaling.shape, self.penalty.shape
        if shapes != ((k,), (k, k), (count + k,)) or not self.background.fits(self.sample, count):
            raise ValueError("its coefficients do not fit its terms")

    @property
    def uses_graph(self) -> bool:
        return self.sample.has_neighbours

    @property
    def needs_locations(self) -> bool:
        return needs_locations(self.sample, self.regressors, self.background)

    @property
    def impacts_refusal(self) -> str:
        return "A count model gives its effects as ratios and added events: see to_dict()."

    @cached_property
    def response(self) -> Response:
        return self.model.response(self.sample)

    @property
    def binomial(self) -> bool:
        return self.model.name == "binomial"

    @property
    def errors(self) -> str:
        return self.model.errors or ("quasi" if self.response.fractional else "classical")

    @property
    def beta(self) -> Floats:
        return self.scaling @ self.scaled

    @cached_property
    def _columns(self) -> Floats:
        return np.hstack(
            [self.background.columns(self.sample), self.regressors.matrix(self.sample)]
        )

    @cached_property
    def _unscaling(self) -> Floats:
        """From the coefficients of Z to those of [B, X]."""
        whole, k = np.eye(len(self.penalty)), len(self.scaled)
        whole[-k:, -k:] = self.scaling
        return whole

    @cached_property
    def distribution(self) -> Distribution:
        eta = self._columns @ np.concatenate([self.gamma, self.beta]) + self.response.offset
        return Distribution(self.response, eta, self.binomial, self.theta)

    @property
    def residuals(self) -> Floats:
        return self.distribution.residuals

    @property
    def pearson(self) -> Floats:
        return self.distribution.pearson

    @property
    def at_risk(self) -> Floats | None:
        return self.response.at_risk(self.model.name)

    @cached_property
    def space(self) -> PenalisedSpace:
        """The working regression, whose residuals are Pearson's."""
        roots = np.sqrt(self.distribution.information)[:, None]
        return PenalisedSpace.penalised(roots * (self._columns @ self._unscaling), self.penalty)

    @cached_property
    def dispersion(self) -> float:
        """How many times the variance is what the family says: Pearson's statistic over its df."""
        return float(np.sum(self.distribution.pearson**2) / self.space.residual_df)

    @property
    def can_overdisperse(self) -> bool:
        """One yes or no cannot vary more than its chance says."""
        return not (self.binomial and (self.response.trials == 1).all())

    def _covariance(self, errors: str) -> Floats:
        if errors == "robust":
            scaled = covariance.heteroskedastic(self.space, self.distribution.pearson, 1)
        else:
            scaled = self.space.inverse_gram * (self.dispersion if errors == "quasi" else 1)
        return self._unscaling @ scaled @ self._unscaling.T

    @cached_property
    def covariance(self) -> Floats:
        """Of gamma, followed by beta."""
        return self._covariance(self.errors)

    def _combination(self, value: float, gradient: Floats) -> Quantity:
        se = np.sqrt(max(float(gradient @ self.covariance @ gradient), 0))
        return Quantity.wald(
            value, se, None if self.errors == "classical" else self.space.residual_df
        )

    def _linear(self, weights: Floats) -> Quantity:
        gradient = np.pad(weights, (len(self.gamma), 0))
        return self._combination(float(weights @ self.beta), gradient)

    def parameters(self) -> dict[str, float]:
        return dict(zip(self.regressors.names, self.beta.tolist(), strict=True))

    def local_terms(self) -> dict[str, Floats]:
        terms = {"pearson": self.distribution.pearson}
        if self.model.filter != "none":
            terms["background"] = self._columns[:, : len(self.gamma)] @ self.gamma
        return terms

    def predict(self, targets: Targets) -> CountPrediction:
        """Intervals allow for any dispersion above 1, whichever standard errors were chosen."""
        new = target_response(self.sample, targets, *self.model.sizes)
        Z, flags = target_columns(self.sample, self.regressors, self.background, targets)
        eta = Z @ np.concatenate([self.gamma, self.beta]) + new.offset
        extra = max(self.dispersion - 1, 0) if self.can_overdisperse and not self.theta else 0.0
        variance = (1 + extra) * np.sum(
            (Z @ self._unscaling @ self.space.root_inverse) ** 2, axis=1
        )
        theta: Floats | float | None = self.theta
        if self.binomial:
            chance = special.expit(eta)
            mean = new.trials * chance
            # Noise in the log odds, which stays bounded where hardly any events are expected.
            variance += (new.trials > 1) * np.log1p(extra / np.maximum(mean * (1 - chance), 0.1))
        else:
            mean = np.exp(np.minimum(eta, LARGEST_PREDICTOR))
            theta = np.maximum(mean[:, None], 1e-12) / extra if extra > 1e-6 else theta
        return CountPrediction.from_draws(
            self.model.name,
            CountPrediction.normal_draws(eta, variance),
            trials=new.trials,
            theta=theta,
            mean=mean,
            flags=flags | new.flags,
        )

    def summarise(self) -> Summary:
        if self.penalty[-len(self.scaled) :].any():
            raise DataError("These rows are separated, so the fit has no finite estimates.")
        names, at = self.regressors.names, self.distribution
        coefficients = dict(zip(names, map(self._linear, np.eye(len(names))), strict=True))
        sizes = self.model.columns()
        events = count_events(self.sample, self.regressors, sizes, at, self._columns, self.beta)
        smooth = self.space.effective_parameters - len(names)
        details: dict[str, Any] = {
            "errors": self.errors,
            "likelihood": "binomial" if self.binomial else "counts",
            "odds_ratios" if self.binomial else "rate_ratios": self._ratios(coefficients),
            "added_events": {name: self._combination(v, gradient) for name, v, gradient in events},
            "theta": self._theta(),
            **self.model.filter_details(self.background, smooth),
        }
        notes = (*self._error_notes(), *self.regressors.notes)
        return Summary(
            coefficients=coefficients,
            fit=self._statistics(),
            details=details,
            notes=(*notes, *self.model.filter_notes(self.background)),
        )

    def _ratios(self, coefficients: dict[str, Quantity]) -> dict[str, Quantity]:
        """``total.x`` is for a change both in a place and in its neighbours."""
        logs = {name: e for name, e in coefficients.items() if INTERCEPT not in name.split(".")}
        own, unit = self.regressors.own, np.eye(len(self.scaled))
        for place, j in enumerate(self.regressors.lagged, len(own)):
            if own[j] != INTERCEPT:
                reach = np.mean(self.sample.graph.row_sums)
                logs[f"total.{own[j]}"] = self._linear(unit[j] + reach * unit[place])
        return {name: _exponentiated(estimate) for name, estimate in logs.items()}

    def _theta(self) -> Quantity | None:
        if self.theta is None:
            return None
        log = Quantity.wald(np.log(self.theta), self.distribution.theta_se / self.theta)
        return replace(_exponentiated(log), p=None)

    def _statistics(self) -> dict[str, float]:
        at, y, enp = self.distribution, self.sample.y, self.space.effective_parameters
        found = {}
        if not self.response.fractional:
            found = information_criteria(at.loglik, enp + (self.model.name == "negbin"), len(y))
        if self.model.filter != "none":
            found["enp"] = enp
        found["deviance"] = at.deviance
        if self.can_overdisperse:
            found["dispersion"] = self.dispersion
        return found | {"r2": float(1 - np.mean(at.residuals**2) / y.var())}

    @cached_property
    def overdispersion(self) -> Test | None:
        """For a negative binomial, the test is of the Poisson with the same terms and penalty."""
        if not self.can_overdisperse or self.response.fractional:
            return None
        if self.theta is None:
            return checks.overdispersion(self.distribution, self.space.leverage)
        Z = self._columns @ self._unscaling
        found = solve(Z, self.response, "poisson", np.zeros((0, Z.shape[1])), ridge=self.penalty)
        scaled = found.coefficients[len(self.gamma) :]
        gamma = found.coefficients[: len(self.gamma)]
        return replace(self, scaled=scaled, gamma=gamma, theta=None).overdispersion

    @property
    def overdispersed(self) -> bool:
        """Whether the counts vary more than this fit's own family allows."""
        if (test := self.overdispersion) is None:
            return False
        beyond_chance = (
            special.chdtrc(df := self.space.residual_df, self.dispersion * df) < 1 - LEVEL
        )
        plain = bool(beyond_chance) and self.dispersion > _PLAINLY_OVERDISPERSED
        return plain or (self.theta is None and test.p < 1 - LEVEL)

    @property
    def warning(self) -> str | None:
        """Why the standard errors cannot be trusted, if they cannot."""
        if self.errors != "classical" or not self.overdispersed:
            return None
        other = "--model negbin, " if self.model.name == "poisson" else ""
        return (
            f"The counts are overdispersed (dispersion {self.dispersion:.3g}), so the "
            f"{self.model.name} model's standard errors and p-values are too small. "
            f"Use {other}--set errors=quasi or --set errors=robust."
        )

    def _error_notes(self) -> list[str]:
        notes = [self.warning] if self.warning else []
        if self.response.fractional:
            notes.append(
                f"{self.sample.design.encoder.outcome} has fractions, so it is fitted as it stands "
                "by quasi-likelihood, which has no AIC."
            )
        if self.errors == "quasi":
            notes.append(f"Standard errors allow for a dispersion of {self.dispersion:.3g}.")
        if self.errors == "robust":
            notes.append("Standard errors are robust to a wrong variance (HC1).")
        if self.model.name == "negbin" and self.theta is None:
            name, kind = self.model.name, self.model.filter
            notes.append(
                f"About the means of {name if kind == 'none' else f'{name}+{kind}'}, the counts "
                "vary no more than Poisson counts, so that model is the Poisson fit."
            )
        return notes

    def diagnose(self) -> Diagnostics:
        tests, notes = {}, []
        if self.sample.has_neighbours and self.sample.graph.links:
            W = self.sample.graph.matrix
            tests = checks.pearson_moran(self.space, self.distribution.pearson, W)
        else:
            notes.append("There is no spatial test: give --coords X,Y or weights that link rows.")
        if self.overdispersion is not None:
            tests["overdispersion"] = self.overdispersion
        return Diagnostics(tests=tests, notes=tuple(notes))


def _exponentiated(log: Quantity) -> Quantity:
    if log.se is None or log.low is None or log.high is None:
        return Quantity(float(np.exp(min(log.estimate, 700))))
    value, low, high = np.exp(np.minimum([log.estimate, log.low, log.high], 700)).tolist()
    return Quantity(value, value * log.se, log.p, low, high)
