"""Intervals within a regime, and tests between regimes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from nearfit.models.regression.regimes.columns import RegimeColumns
from nearfit.models.regression.regressors import INTERCEPT
from nearfit.numerics.arrays import Floats
from nearfit.stats.covariance.calibrated import Widest
from nearfit.stats.covariance.estimate import Estimate
from nearfit.stats.covariance.laws import Law, Uncertainty
from nearfit.stats.covariance.mixture import Mixture
from nearfit.stats.inference import Test


@dataclass(frozen=True)
class Welch(Law):
    """For a variance made of separately estimated parts: ``scale`` times F on ``df``."""

    scale: float
    df: float

    @classmethod
    def of(
        cls, regimes: RegimeColumns, estimate: Estimate, jacobian: Floats, variance: Floats
    ) -> "Welch | None":
        """Were the rows independent; None if the functions have no part that is linear in them.

        With A_r a regime's share of the variance, the statistic's first two moments are matched to
        the order of 1 / df_r. That gives Welch's (1951) test where there are only intercepts.
        """
        weights = estimate.columns @ (jacobian @ estimate.bread).T
        if not (filled := weights.any(axis=0) & (variance.diagonal() > 0)).any():
            return None
        sizes, dfs = np.sqrt(variance.diagonal()[filled]), regimes.residual_df
        values, axes = np.linalg.eigh(variance[np.ix_(filled, filled)] / sizes / sizes[:, None])
        kept = values > 1e-11 * values[-1]
        weights = weights[:, filled] @ (axes[:, kept] / np.sqrt(values[kept]) / sizes[:, None])
        m, total, squared, crossed = int(kept.sum()), 0.0, 0.0, 0.0
        for at, spread in enumerate(regimes.squares(estimate.residuals) / dfs):
            own = weights[regimes.codes == at]
            share = spread * own.T @ own
            total += np.trace(share)
            squared += np.sum(share**2) / dfs[at]
            crossed += np.trace(share) ** 2 / dfs[at]
        ratio = total / m
        if ratio < 1e-12:
            return None
        squared, crossed = squared / ratio**2, crossed / ratio**2
        df = m * (m + 2) / (2 * squared + crossed)
        return cls(float(ratio * (1 + 2 * squared / m - 2 / df)), float(df))

    def tail(self, wald: float, restrictions: int) -> float:
        return float(special.fdtrc(restrictions, self.df, wald / restrictions / self.scale))

    def as_floor_of(self, law: Widest) -> Widest:
        """Calibration counts the whole map's rows, of which a small regime has few."""
        own = Mixture(np.ones(1), np.array([self.scale]), self.df)
        return replace(law, mixtures=[*law.mixtures, own])


@dataclass(frozen=True, eq=False, kw_only=True)
class SeparableUncertainty(Uncertainty):
    """What one regime alone decides has the errors of that regime's own fit, from ``apart``."""

    regimes: RegimeColumns
    apart: Sequence[Uncertainty]

    @classmethod
    def of(
        cls, joint: Uncertainty, regimes: RegimeColumns, apart: Sequence[Uncertainty]
    ) -> "SeparableUncertainty":
        def law(jacobian: Floats, variance: Floats) -> Law:
            if own := regimes.within_one(jacobian):
                return apart[own[0]].law(own[1], variance)
            return joint.law(jacobian, variance)

        return cls(joint.names, joint.values, joint.covariance, law, regimes=regimes, apart=apart)

    def spread(self, jacobian: Floats) -> Floats:
        if own := self.regimes.within_one(jacobian):
            return self.apart[own[0]].spread(own[1])
        return super().spread(jacobian)


def chow_tests(regimes: RegimeColumns, uncertainty: Uncertainty) -> dict[str, Test]:
    """Wald's tests that the regimes agree: in all coefficients, in the slopes, and in each term."""
    size, plain = len(uncertainty.values), regimes.plain
    comparable = [own.keys() - regimes.confounded(at) for at, own in enumerate(regimes.positions)]
    by_term: dict[str, list[Floats]] = {}
    for name, term in zip(plain.names, plain.term_of, strict=True):
        own = [regimes.gradient(at, name, size) for at, has in enumerate(comparable) if name in has]
        by_term.setdefault(term, []).extend(other - own[0] for other in own[1:])
    slopes = [term for term in by_term if term != INTERCEPT]
    asked = {"chow": ("coefficients", list(by_term))}
    if 1 < len(slopes) < len(by_term):
        asked["chow_slopes"] = ("slopes", slopes)
    asked |= {f"chow.{term}": (f"coefficient of {term}", [term]) for term in by_term}
    tests = {}
    for key, (what, terms) in asked.items():
        jacobian = np.array([row for term in terms for row in by_term[term]])
        null = f"every {regimes.column} has the same {what}"
        if len(jacobian) and (
            test := uncertainty.test(jacobian @ uncertainty.values, jacobian, null)
        ):
            tests[key] = test
    return tests
