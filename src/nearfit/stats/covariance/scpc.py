"""Spatial correlation principal components (SCPC; Mueller and Watson 2022, 2023).

An estimate's error is a sum of scores s_i. Its standard error is the root mean square of r_j's
over q smooth patterns r_j, the leading eigenvectors of the demeaned matrix exp(-c d), scaled to
r'r = n. The critical value holds for Gaussian scores with that correlation or any faster decay.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from nearfit.errors import DataError
from nearfit.numerics.absorb import group_sums
from nearfit.numerics.arrays import Floats
from nearfit.numerics.least_squares import ColumnSpace
from nearfit.numerics.memo import Memo, digest
from nearfit.space.locations import Locations
from nearfit.stats.covariance.cells import Cells
from nearfit.stats.covariance.laws import Law, Uncertainty
from nearfit.stats.inference import LEVEL, Quantity

BOUND = 0.03
_FASTER = np.array([1, 1.2, 1.5, 2, 3, 5, 10, 30, 1000])
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(64)
_SINES = np.sin((_NODES + 1) * np.pi / 4) ** 2
_LARGEST_CRITICAL = 1e6


@dataclass(frozen=True, eq=False)
class Null:
    """The laws of t = h_0 / rms(h_1, ..., h_q), for Gaussian h with each of some covariances."""

    roots: Floats

    @classmethod
    def of(cls, covariances: Floats) -> "Null":
        sizes, axes = np.linalg.eigh(covariances)
        return cls(axes * np.sqrt(np.maximum(sizes, 0))[:, None, :])

    def p(self, t: float) -> float:
        """The greatest chance of exceeding |t|.

        h_0^2 - t^2 mean(h_j^2) is a sum of chi-squares with one positive weight, so Craig's form
        of the normal tail turns the chance that it is positive into one smooth integral.
        """
        q = self.roots.shape[1] - 1
        signs = np.r_[1.0, np.full(q, -(min(abs(t), _LARGEST_CRITICAL) ** 2) / q)]
        weights = np.linalg.eigvalsh((self.roots.swapaxes(1, 2) * signs) @ self.roots)
        weights = weights[weights[:, -1] > 0]
        ratios = np.maximum(-weights[:, :-1] / weights[:, -1:], 0)
        integrand = np.exp(-np.log1p(ratios[:, :, None] / _SINES).sum(axis=1) / 2)
        return min(float((integrand @ _NODE_WEIGHTS).max(initial=0)) / 2, 1.0)


@dataclass(frozen=True, eq=False)
class WorstCase(Law):
    """The heaviest tail among some ``nulls``, for a covariance from ``q`` patterns."""

    nulls: tuple[Null, ...]
    q: int

    def tail(self, wald: float, restrictions: int) -> float:
        # Several restrictions take the t that would be as rare, by Hotelling's law, were the
        # scores independent.
        if (df := self.q - restrictions + 1) < self.q:
            rarity = special.fdtrc(restrictions, df, wald * df / (self.q * restrictions))
            wald = special.stdtrit(self.q, rarity / 2) ** 2
        return max(null.p(wald**0.5) for null in self.nulls)


@dataclass(frozen=True, eq=False)
class Components:
    """All that SCPC needs of the locations. ``patterns``, shape (cells, q), holds the r_j."""

    cells: Cells
    kernels: Floats
    patterns: Floats
    null: Null
    critical: float

    @property
    def q(self) -> int:
        return self.patterns.shape[1]

    def meat(self, scores: Floats) -> Floats:
        """The covariance of the sums of ``scores``, from shape (n, k) to (k, k)."""
        projections = self.patterns.T @ group_sums(scores, self.cells.of_row)
        return projections.T @ projections / self.q

    def law(self, weights: Floats, left_of: Callable[[Floats], Floats]) -> Law:
        """For estimates whose errors are ``weights``' (n, m) times errors that give residuals by
        ``left_of``: the conditional version.

        The critical value also holds given the regressors, for errors that are sign(u) times such
        a field. That matters when a few rows or one region carry the estimate.
        """
        if weights.shape[1] > 1 or not (u := weights[:, 0]).any():
            return WorstCase((self.null,), self.q)
        spread = left_of(u[:, None] * self.patterns[self.cells.of_row])
        signed = np.column_stack([u, spread]) * (np.sign(u) / np.linalg.norm(u))[:, None]
        return WorstCase((self.null, Null.of(self.cells.covariances(self.kernels, signed))), self.q)

    def regression(
        self, value: float, gradient: Floats, space: ColumnSpace, residuals: Floats
    ) -> Quantity:
        """For ``value`` = gradient'beta in least squares."""
        u = (space.Q @ (gradient @ space.root_inverse))[:, None]
        meat, law = self.meat(u * residuals[:, None]), self.law(u, space.residuals)
        return Uncertainty({}, np.array([value]), meat, law.for_any).quantity(value, np.ones(1))


_known: Memo[Components] = Memo(3)


def check_bound(bound: float) -> None:
    if not 0.005 <= bound <= 0.5:
        raise DataError(f"max_correlation must be from 0.005 to 0.5, not {bound:g}.")


def components(locations: Locations, bound: float = BOUND) -> Components:
    """For an average pairwise correlation of at most ``bound``; remembered by the coordinates."""
    check_bound(bound)
    key = digest(locations.points), locations.metric, bound
    return _known.get(key, lambda: _components(Cells.of(locations), bound))


def _components(cells: Cells, bound: float) -> Components:
    kernels = np.exp(-cells.decay(bound) * _FASTER[:, None, None] * cells.distances)
    patterns = _leading_patterns(cells, kernels[0], int(np.clip(0.6 / bound, 10, 60)))
    weights = np.column_stack([np.ones(len(patterns)), patterns])[cells.of_row]
    covariances = cells.covariances(kernels, weights) / len(weights)
    best, shortest = None, np.inf
    # With a likely q first, one evaluation dismisses most of the others.
    for q in sorted(range(1, patterns.shape[1] + 1), key=lambda q: abs(q - 3 - 0.14 / bound)):
        null = Null.of(covariances[:, : q + 1, : q + 1])
        # The mean of the standard error when rows are independent, over its true value.
        mean_se = np.sqrt(2 / q) * special.poch(q / 2, 0.5)
        if best is None or null.p(shortest / mean_se) < 1 - LEVEL:
            critical = WorstCase((null,), q).critical(1) ** 0.5
            best = Components(cells, kernels, patterns[:, :q], null, critical)
            shortest = best.critical * mean_se
    assert best is not None
    return best


def _leading_patterns(cells: Cells, kernel: Floats, most: int) -> Floats:
    shares, size = cells.counts / cells.counts.sum(), len(kernel)
    means, root = kernel @ shares, np.sqrt(shares)
    centred = (kernel - means - means[:, None] + shares @ means) * root * root[:, None]
    axes = linalg.eigh(centred, subset_by_index=(max(size - most, 1), size - 1))[1]
    return axes[:, ::-1] / root[:, None]
