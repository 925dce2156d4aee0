"""Many small regressions at once, each pulled towards prior coefficients.

A cohort is a weighted set of rows. With r = y - prior'(1, x), and bars for the cohort's weighted
means, the slopes leave the prior by the d that minimises

    sum w (r - rbar - d'(x - xbar))^2 + slopes |d|^2        (or + 2 slopes |d|_1, the lasso)

and the fit at xbar leaves it by rbar W / (W + level), where W = sum w. X never holds an intercept
and should be standardised; coefficients have the intercept first.
"""

from dataclasses import dataclass

import numpy as np

from nearfit.numerics.arrays import Bools, Floats, Ints

_CELLS_AT_ONCE = 250_000
# A direction with less variance than this is constant in the cohort, and keeps the prior's slope.
_FLAT = 1e-9


@dataclass(frozen=True)
class Penalty:
    """The weight of the prior, in rows of full weight."""

    slopes: float = 0.0
    level: float = 0.0
    lasso: bool = False


@dataclass(frozen=True, eq=False)
class Moments:
    """Weighted ``sums`` (m, p + 2, p + 2) of the products of (1, x, y), over ``sizes`` rows."""

    sums: Floats
    sizes: Floats

    @classmethod
    def of(cls, table: Floats, members: Ints, weights: Floats) -> "Moments":
        """``table`` comes from `as_table`; ``members`` and ``weights`` have shape (m, k)."""
        width = table.shape[1]
        sums = np.zeros((len(members), width, width))
        step = max(1, _CELLS_AT_ONCE * 4 // (width * max(len(members), 1)))
        for start in range(0, members.shape[1], step):
            rows = table.take(members[:, start : start + step], axis=0)
            sums += (rows * weights[:, start : start + step, None]).transpose(0, 2, 1) @ rows
        return cls(sums, np.count_nonzero(weights, axis=1).astype(float))

    @property
    def thin(self) -> Bools:
        """Which cohorts have no more rows than coefficients."""
        return self.sizes < self.sums.shape[1]

    @property
    def means(self) -> Floats:
        """Each cohort's weighted mean of X; 0 for an empty one."""
        total = self.sums[:, 0, :1]
        return self.sums[:, 0, 1:-1] / np.where(total > 0, total, 1)

    @property
    def flat(self) -> Bools:
        """Which columns are constant in which cohorts, shape (m, p)."""
        total, first = self.sums[:, 0, :1], self.sums[:, 0, 1:-1]
        second = np.einsum("ijj->ij", self.sums)[:, 1:-1]
        return total * second - first**2 <= _FLAT * total**2

    def level(self, prior: Floats, penalty: float) -> Floats:
        """How far each fit lies above its ``prior`` (m, p + 1) at the cohort's mean of X."""
        first = self.sums[:, 0]
        excess = first[:, -1] - np.einsum("ij,ij->i", first[:, :-1], prior)
        return excess / (first[:, 0] + np.maximum(penalty, self.thin))

    def solve(self, prior: Floats, penalty: Penalty) -> Floats:
        """Coefficients (m, p + 1), for a ``prior`` of shape (p + 1,) or (m, p + 1)."""
        sums, p = self.sums, self.sums.shape[1] - 2
        prior = np.broadcast_to(prior, (len(sums), p + 1))
        total, thin, means = sums[:, 0, 0], self.thin, self.means
        products = sums[:, :-1, -1] - np.einsum("ijk,ik->ij", sums[:, :-1, :-1], prior)
        spread = sums[:, 1:-1, 1:-1] - sums[:, 1:-1, :1] * means[:, None]
        pull = products[:, 1:] - means * products[:, :1]
        # A thin cohort would be interpolated, so its prior counts for at least a row a slope.
        ridge = np.maximum(0.0 if penalty.lasso else penalty.slopes, p * thin) + _FLAT * total
        np.einsum("ijj->ij", spread)[...] += ridge[:, None]
        if penalty.lasso:
            from nearfit.numerics.windows.cohort_kernels import lasso

            change = lasso(spread, pull, float(penalty.slopes))
        else:
            change = np.linalg.solve(spread, pull[..., None])[..., 0]
        level = self.level(prior, penalty.level)
        return prior + np.column_stack([level - np.einsum("ij,ij->i", means, change), change])


def as_table(X: Floats, y: Floats) -> Floats:
    return np.ascontiguousarray(np.column_stack([np.ones(len(y)), X, y]))


def evaluate(coefficients: Floats, X: Floats) -> Floats:
    return coefficients[:, 0] + np.einsum("ij,ij->i", coefficients[:, 1:], X)


def cohorts_at_once(table: Floats, size: int) -> int:
    """How many cohorts of ``size`` rows keep the working arrays to a few megabytes."""
    return 1 + _CELLS_AT_ONCE // (table.shape[1] * (table.shape[1] + size))


class GroupedRows:
    """The rows of ``table`` by their ``codes``, which count from 0."""

    def __init__(self, table: Floats, codes: Ints) -> None:
        self._table, self._order = table, np.argsort(codes, kind="stable")
        self._sizes = np.append(np.bincount(codes), 0)
        self._starts = np.cumsum(self._sizes) - self._sizes

    def moments(self, codes: Ints) -> Moments:
        """The unweighted moments of these groups; one with no rows, such as -1, is empty."""
        codes, back = np.unique(np.minimum(codes, len(self._sizes) - 1), return_inverse=True)
        sizes, width = self._sizes[codes], self._table.shape[1]
        sums = np.zeros((len(codes), width, width))
        # Groups of about one size are padded to the same, so padding at most doubles the work.
        scales = np.frexp(sizes)[1]
        for scale in np.unique(scales[sizes > 0]):
            alike = scales == scale
            steps = np.arange(sizes[alike].max())
            members = self._order.take(self._starts[codes[alike], None] + steps, mode="clip")
            weights = (steps < sizes[alike, None]).astype(float)
            sums[alike] = Moments.of(self._table, members, weights).sums
        return Moments(sums[back], sizes[back].astype(float))


def without(whole: Moments, part: Moments) -> Moments:
    sizes = whole.sizes - part.sizes
    return Moments((whole.sums - part.sums) * (sizes > 0)[:, None, None], sizes)
