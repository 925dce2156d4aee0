"""Tests of instruments, all under the fit's own kind of errors."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse, special
from scipy.optimize import brentq

from nearfit.models.regression.estimators.equation import Equation
from nearfit.models.regression.point import Point
from nearfit.numerics.arrays import Floats
from nearfit.numerics.least_squares import ColumnSpace
from nearfit.stats.covariance.estimate import Estimate
from nearfit.stats.covariance.laws import Uncertainty, wald_statistic
from nearfit.stats.inference import LEVEL, Test

# Staiger and Stock's rule of thumb for the first-stage F.
WEAK = 10
# Instruments are weak if the bias may pass one part in this many of its worst case.
_BIAS = 10
_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 203)[1:-1]
_FEW_ANGLES = np.arctan([-8.0, -2.5, -1, 0, 1, 2.5, 8])


@dataclass(frozen=True, eq=False)
class InstrumentChecks:
    fit: Point
    equation: Equation

    def _pull(self, spare: Floats, outcome: Floats, is_score: bool = False) -> Uncertainty:
        """The coefficients of ``outcome`` on the ``spare`` directions of the instruments.

        A score test takes the outcome itself for the errors, as its null hypothesis does.
        """
        fit, basis = self.fit, self.equation.basis
        noise = outcome if is_score else outcome - basis @ (basis.T @ outcome)
        size, count = fit.problem.absorbed + basis.shape[1] * (not is_score), spare.shape[1]
        estimate = Estimate(
            parameters=spare.T @ outcome,
            bread=np.eye(count),
            columns=spare,
            residuals=noise,
            information=np.eye(count) * (noise @ noise) / (len(noise) - size),
            size=size,
            df=None if is_score else len(noise) - size,
            space=ColumnSpace(basis, np.eye(basis.shape[1])),
            absorb=fit.absorb,
        )
        plain = fit.model.small_sample is False or fit.model.errors in ("hc0", "hc2", "hc3")
        corrected = not plain and (not is_score or bool(fit.problem.effects))
        return replace(fit.errors, small_sample=corrected).uncertainty(estimate)

    def _apart(self, j: int) -> tuple[Floats, Floats, Floats]:
        """Given the other columns: the instruments' spare directions, column j, and y."""
        equation = self.equation
        others = np.delete(equation.coordinates, j, axis=1)
        both = np.column_stack([equation.Z[:, j], equation.y])
        slopes = ColumnSpace.of(others).coefficients(equation.basis.T @ both)
        x, y = (both - np.delete(equation.Z, j, axis=1) @ slopes).T
        return equation.beyond(others), x, y

    @property
    def _outside(self) -> list[int]:
        """The endogenous columns other than lags of the outcome."""
        terms = self.equation.endogenous[: len(self.fit.problem.estimated)]
        return np.flatnonzero(terms).tolist()

    def tests(self) -> dict[str, Test]:
        """With several endogenous columns, each is judged given the others, as by Sanderson and
        Windmeijer (2016)."""
        equation, found = self.equation, dict[str, Test | None]()
        for j in np.flatnonzero(equation.endogenous).tolist():
            (spare, x, y), name = self._apart(j), equation.names[j]
            first = self._pull(spare, x)
            found[f"first_stage.{name}"] = _f_test(first, f"the instruments do not predict {name}")
            if j in self._outside:
                found[f"weak_instruments.{name}"] = _effective_f(first, name)
                found[f"anderson_rubin.{name}"] = _f_test(
                    self._pull(spare, y), f"{name} has no effect"
                )
        if (spare := equation.beyond(equation.coordinates)).shape[1]:
            left = self._pull(spare, equation.residuals, is_score=True)
            null = "the instruments are unrelated to the errors"
            found["overidentification"] = left.test(left.values, np.eye(spare.shape[1]), null)
        return {name: test for name, test in found.items() if test is not None}

    def intervals(self) -> dict[str, dict[str, Any]]:
        """The effects that Anderson and Rubin's test does not reject, however weak the instruments.

        The ``shape`` is an ``interval`` from ``low`` to ``high``; all that lies ``outside`` them;
        ``unbounded``; or ``empty``, where the instruments contradict each other.
        """
        return {self.equation.names[j]: self._interval(j) for j in self._outside}

    def _interval(self, j: int) -> dict[str, Any]:
        (spare, x, y), centre = self._apart(j), self.equation.delta[j]
        step = float(np.linalg.norm(e := y - centre * x) / np.linalg.norm(x))
        count, at = spare.shape[1], self._pull(spare, e)
        # Few clusters or patterns can judge only so many of the instruments.
        if not (rank := wald_statistic(at.values, at.covariance)[1]):
            return {"shape": "unbounded"}
        pull = -step * x @ spare
        unit = np.sqrt(np.trace(at.covariance) / (pull @ pull))
        if is_quadratic := self.fit.errors.is_quadratic:
            # Three trials then give the variance for every effect that is tried.
            below, above = (self._pull(spare, e + t * step * x).covariance for t in (1, -1))
            slope, bend = (above - below) / 2, (above + below) / 2 - at.covariance
            critical = at.law(np.eye(count), at.covariance).critical(rank)

        @cache
        def excess(angle: float) -> float:
            t = unit * np.tan(angle)
            if is_quadratic:
                variance = at.covariance + t * slope + t * t * bend
                return wald_statistic(at.values + t * pull, variance)[0] - critical
            test = _f_test(self._pull(spare, (e - t * step * x) / np.hypot(1, t)), "")
            return (1 - LEVEL) ** 0.25 - (test.p if test else 1) ** 0.25

        angles = [1e-9 - np.pi / 2, *(_ANGLES if is_quadratic else _FEW_ANGLES), np.pi / 2 - 1e-9]
        inside = [excess(angle) <= 0 for angle in angles]
        changes = zip(pairwise(angles), pairwise(inside), strict=True)
        ends = [
            brentq(excess, *pair, xtol=1e-12 if is_quadratic else 1e-7)
            for pair, (a, b) in changes
            if a != b
        ]
        if len(ends) < 2 or (inside[0] and len(ends) > 2):
            return {"shape": "unbounded" if any(inside) else "empty"}
        low, high = (centre + step * unit * np.tan([ends[0], ends[-1]])).tolist()
        return {"shape": "outside" if inside[0] else "interval", "low": low, "high": high}


def _f_test(pull: Uncertainty, null: str) -> Test | None:
    wald = pull.test(pull.values, np.eye(len(pull.values)), null)
    return wald and replace(wald, statistic=wald.statistic / (wald.df or 1))


def _effective_f(first: Uncertainty, name: str) -> Test | None:
    """Montiel Olea and Pflueger's (2013), with the p-value of their simplified test."""
    if not (sizes := np.linalg.eigvalsh(first.covariance)).sum() > 0:
        return None
    sizes *= first.law(np.eye(len(sizes)), first.covariance).inflation(len(sizes))
    total = sizes.sum()
    statistic = float(first.values @ first.values / total)
    df = total**2 * (1 + 2 * _BIAS) / (sizes @ sizes + 2 * _BIAS * total * sizes[-1])
    p = float(1 - special.chndtr(statistic * df, df, _BIAS * df))
    return Test(statistic, p, f"the instruments of {name} are weak", round(float(df), 2))


def anselin_kelejian(fit: Point, equation: Equation, W: sparse.csr_array) -> Test:
    """Moran's test for residuals of two-stage least squares (Anselin and Kelejian 1997).

    The variance of e'We gains a term for the error in the coefficients.
    """
    e, (n, k) = equation.residuals, equation.Z.shape
    sigma2, pull = e @ e / n, (W.T @ e) @ equation.Z
    trace = W.data @ W.data + W.multiply(W.T).sum()
    variance = sigma2**2 * trace + 4 * (n - k) / n * (pull @ fit.forecast_covariance()[0] @ pull)
    return Test.chi_squared((e @ (W @ e)) ** 2 / variance, 1, "the errors are not autocorrelated")
