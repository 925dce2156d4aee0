"""The corrected scores of a dynamic panel, and the estimates that set them to zero."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from nearfit.errors import DataError
from nearfit.models.regression.dynamic.bias import ScoreBias
from nearfit.models.regression.dynamic.terms import past_terms_of
from nearfit.models.regression.gaussian import require_residual_variation
from nearfit.models.regression.problem import Problem
from nearfit.numerics.arrays import Floats
from nearfit.numerics.least_squares import compress
from nearfit.numerics.sparse.system import SpatialSystem

_MOST_STEPS, _MOST_ROUNDS = 2_000, 8
_SETTLED, _NEAR_ENOUGH = 1e-16, 1e-4  # squared lengths of a step, in standard errors
_SAME_RHO = 1e-5


@dataclass(frozen=True, eq=False)
class CorrectedScores:
    """Of the estimated coefficients and then, if there is a ``pull`` Wy, of rho.

    ``seen`` is the share of the weights in Wy that falls on known outcomes.
    """

    problem: Problem
    pull: Floats | None
    seen: float = 1.0

    @cached_property
    def bias(self) -> ScoreBias:
        return ScoreBias.of(self.problem)

    @property
    def size(self) -> int:
        return self.problem.sample.n - self.problem.absorbed

    @cached_property
    def Z(self) -> Floats:
        X, pull = self.problem.transformed[0], self.pull
        return X if pull is None else np.column_stack([X, self.problem.within(pull - pull.mean())])

    @cached_property
    def triangle(self) -> Floats:
        """The triangular factor of Z and y."""
        return compress(np.column_stack([self.Z, self.problem.transformed[1]]))[0]

    @cached_property
    def picks(self) -> Floats:
        """The matrix that takes the parameters to (tau, eta, rho)."""
        problem, found = self.problem, np.zeros((3, self.Z.shape[1]))
        names = [problem.regressors.names[j] for j in problem.estimated]
        for row, term in enumerate(past_terms_of(problem.sample)):
            found[row] = [name == term for name in names] + [0] * (self.pull is not None)
        found[2, -1] = self.pull is not None
        return found

    def residuals(self, values: Floats) -> Floats:
        """Compressed: they have the inner products of the real ones."""
        return self.triangle[:, -1] - self.triangle[:, :-1] @ values

    def _share(self, system: SpatialSystem) -> float:
        return self.problem.contrasts.share * self.seen * self.problem.sample.n / system.n

    def traces(self, system: SpatialSystem, rho: float) -> tuple[float, float]:
        """The mean of rho's score within periods, as by Lee and Yu, and its slope."""
        if system.at_bound(rho):
            raise DataError(
                f"rho = {rho:.6g} lies at the edge of its range, where its bias cannot be "
                "corrected. Add period effects with `effects=both`, or try other weights."
            )
        contrasts = self.problem.contrasts
        share, gain = self._share(system), contrasts.gain(rho)
        return (
            share * system.trace(rho) - contrasts.periods * gain,
            share * system.trace_product(rho, rho) - contrasts.periods * gain**2,
        )

    def uncorrected(self, system: SpatialSystem | None) -> Floats:
        """By least squares or maximum likelihood."""
        R, k, sample = self.triangle, len(self.problem.estimated), self.problem.sample
        require_residual_variation(sample, R[-1, -1] ** 2, sample.net)
        if system is None:
            return linalg.solve_triangular(R[:k, :k], R[:k, k])
        contrasts = self.problem.contrasts
        share = self._share(system)

        def profile(rho: float) -> float:
            squares = (R[k, k + 1] - rho * R[k, k]) ** 2 + R[k + 1, k + 1] ** 2
            return float(-(self.size / 2 * np.log(squares) + contrasts.lost(rho)) / share)

        rho = float(system.maximise(profile).values[0])
        return np.append(linalg.solve_triangular(R[:k, :k], R[:k, k + 1] - rho * R[:k, k]), rho)

    def corrected(self, start: Floats, system: SpatialSystem | None) -> tuple[Floats, float, bool]:
        """The estimates, the slope of rho's trace there, and whether the scores reached zero.

        The first step is the correction of Yu, de Jong and Lee. It takes the bias at estimates
        that are themselves biased, so it is repeated. A determinant's traces cost the most, and
        are taken as a line in rho during each round.
        """
        values, trace, slope = start, 0.0, 0.0
        for _ in range(_MOST_ROUNDS):
            rho = float(self.picks[2] @ values)
            if system is not None:
                trace, slope = self.traces(system, rho)
            values, left = self._climb(values, trace - slope * rho, slope)
            if abs(self.picks[2] @ values - rho) < _SAME_RHO or left > _NEAR_ENOUGH:
                break
        return values, slope, left <= _NEAR_ENOUGH

    def _climb(self, values: Floats, level: float, slope: float) -> tuple[Floats, float]:
        """Until the steps vanish; or, where the scores have no root, until they stop shrinking."""
        R, picks, e = self.triangle[:, :-1], self.picks, self.residuals(values)
        stacked = np.vstack([R * np.sqrt(self.size / (e @ e)), max(slope, 0) ** 0.5 * picks[2]])
        root = linalg.solve_triangular(np.linalg.qr(stacked, "r"), np.eye(len(values)))
        best, least = values, np.inf
        for _ in range(_MOST_STEPS):
            e, at = self.residuals(values), picks @ values
            score = R.T @ e * (self.size / (e @ e)) + self.bias.shortfall(at) @ picks
            step = root.T @ (score - (level + slope * at[2]) * picks[2])
            if not step @ step < least:
                break
            best, least, values = values, float(step @ step), values + root @ step
            if least < _SETTLED:
                break
        return best, least

    def curvature(self, values: Floats, slope: float) -> tuple[Floats, Floats, Floats]:
        """A basis in which Z is orthonormal; and in it, the scores' slopes and their variance.

        Both are times sigma2, and so near the identity.
        """
        p, e, at = len(values), self.residuals(values), self.picks @ values
        basis = linalg.solve_triangular(self.triangle[:p, :p], np.eye(p))
        picks = self.picks @ basis * np.sqrt(e @ e / self.size)
        moved = np.diag([0, 0, slope]) - self.bias.slopes(at)
        slopes = np.eye(p) - 2 * np.outer(e[:p], e[:p]) / (e @ e) + picks.T @ moved @ picks
        return basis, slopes, slopes + picks.T @ self.bias.excess_variance(at) @ picks
