"""Regimes in count and yes-or-no models: each has its own dispersion, or theta."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from nearfit.errors import DataError
from nearfit.models.regression.counts.families import Distribution
from nearfit.models.regression.counts.response import (
    CountPrediction,
    TargetResponse,
    target_response,
)
from nearfit.models.regression.estimators.generalised import GeneralisedFit
from nearfit.models.regression.gaussian import information_criteria
from nearfit.models.regression.prediction.predict import NewRows
from nearfit.models.regression.problem import Problem
from nearfit.models.regression.regimes.columns import RegimeColumns
from nearfit.models.regression.regimes.fitted import SeparableFit, fit_apart
from nearfit.models.regression.settings import Regression
from nearfit.numerics.arrays import Floats
from nearfit.resampling.protocol import Targets
from nearfit.stats.covariance.estimate import Estimate
from nearfit.stats.inference import Test

# At this many times the mean, theta gives Poisson quantiles and still costs few digits.
_AS_POISSON = 1e8


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneralisedByRegime(SeparableFit, GeneralisedFit):
    """``thetas`` are the regimes', and infinite where the counts vary as the Poisson's."""

    thetas: Floats

    @classmethod
    def across(cls, model: Regression, regimes: RegimeColumns) -> Self:
        apart = cast(list[GeneralisedFit], fit_apart(model, regimes))
        beta = regimes.joined([fit.beta for fit in apart])
        return cls.at(
            Problem.of(model, regimes.sample),
            beta,
            sigma2=1.0,
            penalty=np.zeros(len(beta)),
            thetas=np.array([fit.theta or np.inf for fit in apart]),
        ).knowing(apart=apart, regimes=regimes)

    def check(self) -> None:
        super().check()
        if self.thetas.shape != (len(self.regimes.names),) or not (self.thetas > 0).all():
            raise ValueError("its thetas do not fit its regimes")

    @property
    def _counts_apart(self) -> list[GeneralisedFit]:
        return cast(list[GeneralisedFit], self.apart)

    @cached_property
    def distribution(self) -> Distribution:
        """For its moments, which take a theta for each row. Likelihoods are those of `apart`."""
        eta = self.trend - self.sample.offset + self.response.offset
        thetas = cast(float, self.thetas[self.regimes.codes])
        return Distribution(self.response, eta, self.binomial, thetas)

    @cached_property
    def dispersions(self) -> Floats:
        return self.regimes.squares(self.innovations) / self.regimes.residual_df

    @property
    def working_precision(self) -> Floats:
        return self.precision / self.dispersions[self.regimes.codes]

    def _estimate(self, classical: bool) -> Estimate:
        """The same scores, from residuals that are brought to one variance."""
        found = super()._estimate(classical)
        if classical:
            return found
        roots = np.sqrt(self.dispersions)[self.regimes.codes]
        columns = found.columns * roots[:, None]
        return replace(
            found,
            columns=columns,
            residuals=found.residuals / roots,
            information=columns.T @ columns,
        )

    def predict_by(self, targets: Targets, method: str) -> CountPrediction:
        """A row of no known regime is taken to vary as much as any."""
        if method != "best":
            raise DataError(f"The method {method!r} needs a linear model.")
        rows = NewRows.of(self, targets).linked()
        new = target_response(self.sample, targets, self.model.exposure, self.model.trials)
        codes, disagreement, flags = self._new_regimes(targets)
        eta, variance = rows.trend - rows.offset + new.offset, rows.estimation_variance
        extras = np.maximum(self.dispersions - 1, 0) * (
            np.isinf(self.thetas) & self.can_overdisperse
        )
        parts, members = [], [np.flatnonzero(codes == at) for at in np.unique(codes)]
        for own in members:
            at = codes[own[0]]
            theta, extra = (self.thetas[at], extras[at]) if at >= 0 else (self.thetas.min(), 0.0)
            extra = extras.max() if at < 0 and np.isinf(theta) else extra
            part = CountPrediction.of_regression(
                self.model.family,
                eta[own],
                (1 + extra) * variance[own] + disagreement[own],
                TargetResponse(new.offset[own], new.trials[own]),
                None if np.isinf(theta) else float(theta),
                float(extra),
            )
            parts.append(part)
        back = np.argsort(np.concatenate(members))
        return replace(_stacked(parts, back), flags=rows.flags | new.flags | flags)

    def rolled_forward(self, frame: pd.DataFrame) -> None:
        """Simulated paths know one dispersion only, so a row needs its earlier counts observed."""

    def figures(self) -> dict[str, float]:
        y, found = self.sample.y, {}
        if not self.response.fractional:
            size = self.size + len(self.thetas) * (self.model.family == "negbin")
            found = information_criteria(self._summed("loglik"), size, len(y))
        found["deviance"] = self._summed("deviance")
        if self.can_overdisperse:
            found["dispersion"] = self.dispersion
        return found | {"r2": float(1 - np.mean(self.residuals**2) / y.var())}

    def regime_figures(self, at: int) -> dict[str, Any]:
        theta = self.apart[at].details()["theta"] if np.isfinite(self.thetas[at]) else None
        return super().regime_figures(at) | {"theta": theta}

    @cached_property
    def overdispersion(self) -> None:
        """Each regime has a test of its own."""

    @property
    def overdispersed(self) -> bool:
        return any(fit.overdispersed for fit in self._counts_apart)

    @property
    def warning(self) -> str | None:
        return next(filter(None, (fit.warning for fit in self._counts_apart)), None)

    def tests(self) -> dict[str, Test]:
        own = zip(
            self.regimes.names, (fit.overdispersion for fit in self._counts_apart), strict=True
        )
        return super().tests() | {f"overdispersion.{name}": test for name, test in own if test}


def _stacked(parts: list[CountPrediction], order: np.ndarray) -> CountPrediction:
    def joined(arrays: list[Any]) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays)[order]

    thetas = [part.theta for part in parts]
    if any(each is not None for each in thetas):
        thetas = [
            _AS_POISSON * np.maximum(part.draws, 1) if part.theta is None else part.theta
            for part in parts
        ]
    return CountPrediction(
        joined([part.mean for part in parts]),
        joined([part.sd for part in parts]),
        draws=joined([part.draws for part in parts]),
        theta=joined(thetas),
        trials=joined([part.trials for part in parts]),
    )
