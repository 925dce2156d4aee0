"""The penalised regression at any value a of the spatial parameter, from three Gram matrices.

With e the filtered residuals, s_j the spread of filtered column j and s_y that of the outcome,

    Q = e'e / 2n + strength * sum(mix s_j |b_j| + (1 - mix) (s_j b_j)^2 / 2 s_y),

which is glmnet's objective. The penalised log-likelihood is log|I - aW| - n/2 log(sigma2) -
n Q / sigma2. It peaks at sigma2 = 2Q, which leaves the profile log|I - aW| - n/2 log Q.
"""

from dataclasses import dataclass

import numpy as np

from nearfit.models.regression.gaussian import weigh
from nearfit.models.regression.penalised.solver import elastic_net, ridge
from nearfit.models.regression.problem import Problem
from nearfit.models.regression.regressors import INTERCEPT, Regressors
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.resampling.sample import Sample

_CONSTANT = 1e-12


def penalised_columns(regressors: Regressors) -> Bools:
    return ~np.isin(regressors.names, [INTERCEPT, f"lag.{INTERCEPT}"])


@dataclass(frozen=True, eq=False)
class Products:
    """Mean products at one a, net of the intercepts; the columns are divided by ``spreads``.

    ``on_intercepts`` holds the coefficients of each column, then the outcome, on the intercepts.
    """

    gram: Floats
    products: Floats
    variance: float
    spreads: Floats
    on_intercepts: Floats

    def shrunk(self, strength: float, mix: float, start: Floats) -> tuple[Floats, float]:
        """The standardised coefficients that minimise Q, and 2Q."""
        l1, l2 = strength * mix, strength * (1 - mix) / self.variance**0.5
        b = elastic_net(self.gram, self.products, l1, l2, start)
        return b, self._mean_square(b) + 2 * l1 * np.abs(b).sum() + l2 * (b @ b)

    def unshrunk(self, kept: Ints) -> tuple[Floats, float]:
        """Least squares on the ``kept`` columns alone, and its mean squared residual."""
        b = np.zeros(len(self.products))
        b[kept] = ridge(self.gram[kept][:, kept], self.products[kept], 0.0)
        return b, self._mean_square(b)

    def _mean_square(self, b: Floats) -> float:
        left = self.variance + b @ (self.gram @ b - 2 * self.products)
        return max(float(left), 1e-15 * self.variance)


@dataclass(frozen=True, eq=False)
class Grams:
    """The filtered [intercepts, penalised columns, outcome] are P - aL.

    ``moments`` are P'P, P'L + L'P and L'L over n. The intercepts were first taken out of the other
    columns, so that a far origin costs no digits; ``removed`` and ``removed_lag`` put them back.
    """

    sample: Sample
    penalised: Bools
    moments: tuple[Floats, Floats, Floats]
    removed: Floats
    removed_lag: Floats

    @classmethod
    def of(cls, problem: Problem) -> "Grams":
        sample, regressors, weights = problem.sample, problem.regressors, problem.weights
        X, W, has_rho = problem.X, sample.graph.matrix, problem.model.has_rho
        penalised = penalised_columns(regressors)
        free = X[:, ~penalised]
        rest, removed = _net_of(free, np.column_stack([X[:, penalised], sample.y - sample.offset]))
        plain, removed_lag = np.hstack([free, rest]), np.zeros_like(removed)
        if has_rho:
            lagged = np.zeros_like(plain)
            lagged[:, -1:], removed_lag[:, -1:] = _net_of(free, W @ sample.y[:, None])
        else:
            lagged = W @ plain
        shares = np.full(sample.n, 1 / sample.n) if weights is None else weights / weights.sum()
        plain, lagged = weigh(plain, shares), weigh(lagged, shares)
        cross = plain.T @ lagged
        moments = plain.T @ plain, cross + cross.T, lagged.T @ lagged
        return cls(sample, penalised, moments, removed, removed_lag)

    def at(self, a: float) -> Products:
        whole = self.moments[0] - a * self.moments[1] + a**2 * self.moments[2]
        f = len(self.removed)
        slopes = np.linalg.lstsq(whole[:f, :f], whole[:f, f:], rcond=None)[0]
        net = whole[f:, f:] - whole[f:, :f] @ slopes
        variances = net.diagonal()[:-1]
        spreads = np.sqrt(np.where(variances > 0, variances, 1.0))
        return Products(
            net[:-1, :-1] / spreads / spreads[:, None],
            net[:-1, -1] / spreads,
            max(float(net[-1, -1]), np.finfo(float).tiny),
            spreads,
            slopes + self.removed - a * self.removed_lag,
        )

    def profile(self, variance: float) -> float:
        """The log-likelihood less its determinant and a constant."""
        return float(-self.sample.n / 2 * np.log(variance))

    def coefficients(self, filtered: Products, standardised: Floats) -> Floats:
        """All the coefficients, in the data's units."""
        beta, slopes = np.empty(len(self.penalised)), standardised / filtered.spreads
        beta[self.penalised] = slopes
        beta[~self.penalised] = filtered.on_intercepts @ np.append(-slopes, 1.0)
        return beta


def _net_of(free: Floats, columns: Floats) -> tuple[Floats, Floats]:
    """Residuals and coefficients on ``free``; a residual that is only rounding becomes zero."""
    slopes = np.linalg.pinv(free) @ columns
    left = columns - free @ slopes
    left[:, np.linalg.norm(left, axis=0) <= _CONSTANT * np.linalg.norm(columns, axis=0)] = 0
    return left, slopes
