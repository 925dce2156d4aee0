"""The error and combined models by generalised moments.

Least squares, in two stages if there is a lag, gives residuals; their moments give lambda; the
regression is repeated on filtered data. The robust form then estimates lambda again with efficient
weights (Kelejian and Prucha 2010; Arraiz, Drukker, Kelejian and Prucha 2010).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from scipy import linalg

from nearfit.errors import DataError
from nearfit.models.moments.equation import Equation, classical_meat, white_meat
from nearfit.models.moments.fitted import MomentFit, equation_of, regressors_of
from nearfit.models.moments.instruments import ByMoments, Instrumented, checked
from nearfit.models.regression.estimators.conditions import Conditions
from nearfit.numerics.arrays import Floats
from nearfit.resampling.sample import Sample
from nearfit.stats.inference import Test


@dataclass(frozen=True, kw_only=True)
class GMM(ByMoments):
    """``errors`` chooses the estimator as well as its standard errors.

    ``step1c`` weights the first estimate of lambda too, as Arraiz and others do.
    """

    has_rho: ClassVar[bool] = False

    errors: Literal["robust", "classical"] = "robust"
    step1c: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step1c and not self.robust:
            raise DataError("step1c is a step of the robust estimator. Leave out errors=classical.")

    @property
    def robust(self) -> bool:
        return self.errors != "classical"

    def fit(self, sample: Sample) -> "GMMFit":
        sample = sample.of_full_rank()
        regressors = regressors_of(self, sample, self.has_rho)
        plain = checked(sample, equation_of(self, sample, regressors, self.has_rho))
        steps = _Steps(self, sample, plain)
        lam = steps.conditions.solve(plain.residuals)
        if self.step1c and not sample.system.at_bound(lam):
            variance = steps.variance(plain.residuals, lam, plain)[0]
            lam = steps.conditions.solve(plain.residuals, variance)
        filtered = steps.filtered(lam)
        delta = filtered.delta
        if self.robust:
            u = plain.y - plain.Z @ delta
            lam = steps.conditions.solve(u, steps.variance(u, lam, filtered)[0])
            sigma2 = np.mean(steps.innovations(u, lam) ** 2)
        elif self.has_rho:
            sigma2 = np.mean(filtered.residuals**2)
        else:
            sigma2 = np.mean(steps.innovations(plain.residuals, lam) ** 2)
        return GMMFit(
            sample,
            model=self,
            regressors=regressors,
            beta=delta[: len(regressors.names)],
            rho=float(delta[-1]) if self.has_rho else None,
            lam=lam,
            sigma2=float(sigma2),
        )


@dataclass(frozen=True, kw_only=True)
class ErrorGMM(GMM):
    """y = X beta + u, u = lambda W u + e."""

    name: ClassVar[str] = "error-gmm"
    title: ClassVar[str] = "Spatial error model by generalised moments"


@dataclass(frozen=True, kw_only=True)
class SACGMM(GMM, Instrumented):
    """y = rho W y + X beta + u, u = lambda W u + e."""

    name: ClassVar[str] = "sac-gmm"
    title: ClassVar[str] = "Combined lag and error model by generalised moments"
    has_rho: ClassVar[bool] = True


class _Steps:
    """The pieces of one model's estimation, around its ``plain``, unfiltered equation."""

    def __init__(self, model: GMM, sample: Sample, plain: Equation) -> None:
        self.model, self.sample, self.plain = model, sample, plain
        self.conditions, self.W = Conditions(sample, model.robust), sample.graph.matrix

    def filtered(self, lam: float) -> Equation:
        # Robust two-stage estimators keep their instruments; the 1998 one filters X among them.
        return self.plain.filtered(self.W, lam, not (self.model.robust and self.model.has_rho))

    def innovations(self, u: Floats, lam: float) -> Floats:
        return u - lam * (self.W @ u)

    def variance(self, u: Floats, lam: float, source: Equation) -> tuple[Floats, Floats]:
        """The conditions' variance at the residuals u of ``source``, and their linear parts.

        With an endogenous column, the error in delta adds a'e to each condition; a is (n, 2).
        """
        e, linear = self.innovations(u, lam), np.zeros((len(u), 2))
        if self.model.has_rho:
            slopes = -2 * self.conditions.times(e) @ self.innovations(self.plain.Z, lam)
            linear = source.influence @ slopes.T
            if source is self.plain:
                linear = self.sample.system.solve(lam, linear, transpose=True)
        spread = e**2 if self.model.robust else np.full(len(e), np.mean(e**2))
        quadratic = self.conditions.variance(spread, float(np.var(e**2)))
        return quadratic + (linear.T * spread) @ linear, linear


@dataclass(frozen=True, eq=False, kw_only=True)
class GMMFit(MomentFit):
    model: GMM
    lam: float

    @property
    def errors(self) -> str:
        return "robust" if self.model.robust else "classical"

    @cached_property
    def covariance(self) -> Floats:
        """A lambda at its bound is held fixed and gets a variance of 0."""
        plain, robust, lam = self.equation, self.model.robust, self.lam
        steps = _Steps(self.model, self.sample, plain)
        filtered = steps.filtered(lam)
        weighted = filtered.influence.T * (self.residuals**2 if robust else self.sigma2)
        covariance = linalg.block_diag(weighted @ filtered.influence, 0.0)
        if "lambda" in self.at_bound:
            return covariance
        delta = self.beta if self.rho is None else np.append(self.beta, self.rho)
        u = plain.y - plain.Z @ delta if robust else plain.residuals
        variance, linear = steps.variance(u, lam, filtered if robust else plain)
        slope = -steps.conditions.polynomials(u) @ [0, 1, 2 * lam]
        response = linalg.pinvh(variance) @ slope if robust else slope
        response = response / (response @ slope)
        covariance[-1, -1] = response @ variance @ response
        covariance[-1, :-1] = covariance[:-1, -1] = weighted @ (linear @ response)
        return covariance

    def own_tests(self) -> dict[str, Test]:
        if self.rho is None:
            return {}
        filtered = self.equation.filtered(self.sample.graph.matrix, self.lam, instruments_too=True)
        return filtered.tests(white_meat if self.model.robust else classical_meat)
