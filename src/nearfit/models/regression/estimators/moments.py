"""The error and combined models by generalised moments.

Least squares, in two stages if there is a lag, gives residuals; their moments give lambda; the
regression is repeated on filtered data. Unless errors are classical, lambda is then estimated again
with efficient weights (Kelejian and Prucha 2010; Arraiz, Drukker, Kelejian and Prucha 2010).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from nearfit.errors import DataError
from nearfit.models.regression.checks.instruments import InstrumentChecks
from nearfit.models.regression.estimators.conditions import Conditions
from nearfit.models.regression.estimators.equation import Equation
from nearfit.models.regression.estimators.two_stage import TwoStageFit
from nearfit.models.regression.problem import Problem
from nearfit.numerics.arrays import Floats
from nearfit.stats.covariance.estimate import Estimate


class _Steps:
    """The pieces of one model's estimation, around its ``plain``, unfiltered equation."""

    def __init__(self, problem: Problem, plain: Equation) -> None:
        self.problem, self.plain, self.robust = problem, plain, problem.model.errors != "classical"
        self.conditions = Conditions(problem.sample, self.robust, problem.roots)

    def filtered(self, lam: float) -> Equation:
        # Robust two-stage estimators keep their instruments; the 1998 one filters X among them.
        return Equation.of(self.problem, lam, not (self.robust and self.plain.endogenous.any()))

    def innovations(self, u: Floats, lam: float) -> Floats:
        return u - lam * (self.conditions.W @ u)

    def variance(self, u: Floats, lam: float, source: Equation) -> tuple[Floats, Floats, Floats]:
        """The conditions' variance at the residuals u of ``source``; its quadratic part; and a.

        With an endogenous column, the error in delta adds a'e to each condition; a is (n, 2).
        """
        e, linear = self.innovations(u, lam), np.zeros((len(u), 2))
        if self.plain.endogenous.any():
            slopes = -2 * self.conditions.times(e) @ self.innovations(self.plain.Z, lam)
            linear = source.space.Q @ (slopes @ source.space.root_inverse).T
            if source is self.plain:
                root = 1.0 if self.problem.roots is None else self.problem.roots[:, None]
                linear = self.problem.sample.system.solve(lam, root * linear, True) / root
        spread = e**2 if self.robust else np.full(len(e), np.mean(e**2))
        quadratic = self.conditions.variance(spread, float(np.var(e**2)))
        return quadratic + (linear.T * spread) @ linear, quadratic, linear


@dataclass(frozen=True, eq=False, kw_only=True)
class MomentsFit(TwoStageFit):
    lam: float

    @classmethod
    def of(cls, problem: Problem, step1c: bool = False) -> "MomentsFit":
        if problem.effects:
            raise DataError(
                "Absorbing effects correlates the residuals whose moments give lambda. Use "
                "`model=error` or `model=sac`, which allow for that, or `model=lag-iv`."
            )
        plain = Equation.of(problem).checked(problem)
        steps, k = _Steps(problem, plain), len(problem.estimated)
        lam = steps.conditions.solve(plain.residuals)
        if step1c and not problem.sample.system.at_bound(lam):
            variance = steps.variance(plain.residuals, lam, plain)[0]
            lam = steps.conditions.solve(plain.residuals, variance)
        filtered = steps.filtered(lam)
        delta = filtered.delta
        if steps.robust:
            u = plain.y - plain.Z @ delta
            lam = steps.conditions.solve(u, steps.variance(u, lam, filtered)[0])
            e = steps.innovations(u, lam)
        elif plain.endogenous.any():
            e = filtered.residuals
        else:
            e = steps.innovations(plain.residuals, lam)
        rhos = tuple(delta[k:].tolist())
        return cls.at(problem, delta[:k], rhos=rhos, lam=lam, sigma2=float(np.mean(e**2)))

    @cached_property
    def estimate(self) -> Estimate:
        """A lambda at its bound is held fixed."""
        steps, e = _Steps(self.problem, plain := self.equation), self.innovations
        filtered, own = steps.filtered(self.lam), np.zeros((2, self.sample.n))
        space, spread = filtered.space, 0.0
        if "lambda" not in self.at_bound:
            u = plain.y - plain.Z @ self.values[:-1] if steps.robust else plain.residuals
            source = filtered if steps.robust else plain
            variance, quadratic, linear = steps.variance(u, self.lam, source)
            slope = -steps.conditions.polynomials(u) @ [0, 1, 2 * self.lam]
            response = linalg.pinvh(variance) @ slope if steps.robust else slope
            response = response / (response @ slope)
            parts = e * (response @ steps.conditions.times(e))
            # Their variance under unequal but independent errors is known better than they show.
            parts *= np.sqrt(response @ quadratic @ response / (2 * parts @ parts))
            own, spread = (
                np.array([linear @ response, parts]),
                float(response @ variance @ response),
            )
        columns = np.column_stack([space.Q, own[0]])
        information = self.sigma2 * columns.T @ columns
        information[-1, -1] = spread
        return Estimate(
            parameters=self.values,
            bread=linalg.block_diag(space.root_inverse, 1.0),
            columns=columns,
            residuals=e,
            information=information,
            size=len(self.values),
            df=None,
            space=space,
            filtered=self.filtered,
            quadratic=np.pad(own[1][:, None], ((0, 0), (len(space.R), 0))),
            links=self.sample.graph.matrix,
        )

    @cached_property
    def instrument_checks(self) -> InstrumentChecks:
        return InstrumentChecks(self, Equation.of(self.problem, self.lam))
