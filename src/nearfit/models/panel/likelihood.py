"""The likelihood of a spatial panel, with the effects concentrated or transformed away."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from nearfit.models.linear.fitted import gaussian_loglik
from nearfit.models.linear.likelihood import Concentrated
from nearfit.models.panel.effects import Effects
from nearfit.models.panel.within import Within
from nearfit.models.regression.regressors import row_sums_vary
from nearfit.numerics.arrays import Floats
from nearfit.numerics.least_squares import compress
from nearfit.resampling.sample import Sample


@dataclass(frozen=True)
class Correction:
    """Lee and Yu (2010): the likelihood of the ``size`` contrasts that are free of the effects.

    Its determinant is ``share`` times that of all rows, less ``periods`` times log(1 - a s), where
    s is the ``row_sum``. That is exact in a balanced panel whose row sums are equal (or which has
    only unit effects). Otherwise the same terms, at the average share and sum, approximate it.
    """

    size: int
    share: float = 1.0
    periods: int = 0
    row_sum: float = 0.0

    @classmethod
    def of(cls, sample: Sample, effects: Effects, wanted: bool = True) -> "Correction":
        if not wanted:
            return cls(sample.n)
        units = sample.layout.units if effects.by_unit else 0
        periods, row_sum = effects.rank - units, float(sample.graph.row_sums.mean())
        if periods and row_sums_vary(sample.graph) and sample.graph.scaling != "row":
            row_sum = min(row_sum, 1 / sample.system.bounds[1])
        return cls(sample.n - effects.rank, 1 - units / sample.n, periods, row_sum)

    def lost(self, a: float) -> float:
        return self.periods * float(np.log(abs(1 - a * self.row_sum))) if self.periods else 0.0

    def gain(self, a: float) -> float:
        """The eigenvalue of W (I - a W)^-1 that the period effects take away."""
        return self.row_sum / (1 - a * self.row_sum) if self.periods else 0.0


@dataclass(frozen=True, eq=False)
class Maximum:
    value: float
    slopes: Floats
    sigma2: float
    loglik: float
    null_loglik: float
    approximation: float


def whitened_effects(sample: Sample, effects: Effects, lam: float | None) -> Effects:
    """The effects as they stand in the regression that has independent errors."""
    if not lam:
        return effects
    whitener = sparse.csr_array(sparse.eye_array(sample.n) - lam * sample.graph.matrix)
    return Effects(effects.layout, effects.kind, whitener)


def keeps_span(sample: Sample, effects: Effects) -> bool:
    """Whether I - lambda W maps the effects' span to itself, so that whitening can pass it by."""
    return sample.layout.balanced and not (effects.by_period and row_sums_vary(sample.graph))


def maximise(problem: Within, has_rho: bool, correction: Correction) -> Maximum:
    """Over rho in a lag model, and otherwise over lambda."""
    regress = _lag_regression(problem) if has_rho else _error_regression(problem)
    size, share = correction.size, correction.share

    def profile(a: float) -> float:
        return (-size / 2 * np.log(regress(a)[1] + 1e-300) - correction.lost(a)) / share

    peak = problem.sample.system.maximise(profile)
    value = float(peak.values[0])
    slopes, squares = regress(value)
    loglik = gaussian_loglik(squares, size, None) + share * peak.logdet - correction.lost(value)
    null = gaussian_loglik(regress(0.0)[1], size, None)
    return Maximum(value, slopes, squares / size, loglik, null, peak.error)


Regression = Callable[[float], tuple[Floats, float]]  # the slopes, and the residual squares


def _lag_regression(problem: Within) -> Regression:
    sample, remove = problem.sample, problem.effects.remove
    y, Wy = remove(sample.y - sample.offset), remove(sample.graph.lag(sample.y))
    small = Concentrated.of(problem.X, y, Wy, None, None)
    return lambda rho: (small.coefficients(rho, 0.0), float(small.squares(rho, 0.0)))


def _error_regression(problem: Within) -> Regression:
    sample, effects, W = problem.sample, problem.effects, problem.sample.graph.matrix
    columns = np.column_stack([problem.X, effects.remove(sample.y - sample.offset)])
    lagged = W @ columns
    if keeps_span(sample, effects):
        columns, lagged = compress(columns, effects.remove(lagged))
        return lambda lam: _regress(columns - lam * lagged)
    return lambda lam: _regress(
        whitened_effects(sample, effects, lam).remove(columns - lam * lagged)
    )


def _regress(columns: Floats) -> tuple[Floats, float]:
    """Of the last column on the others."""
    (R,) = compress(columns)
    return linalg.solve_triangular(R[:-1, :-1], R[:-1, -1]), float(R[-1, -1] ** 2)
