"""The restricted likelihood, as a product of each site's density given earlier ones.

Given all the earlier ones, by Cholesky, it is exact; given the nearest, it is Vecchia's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import pdist

from nearfit.models.process.gp.sites import Sites
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.fields.matern_table import Pieces
from nearfit.numerics.fields.vecchia import conditionals
from nearfit.numerics.least_squares import ColumnSpace
from nearfit.stats.correlation import correlation

_RIDGE = 1e-13  # for a rare dummy that a subsample of the conditionals never meets


@dataclass(frozen=True, eq=False)
class Columns:
    """[X y] as an orthonormal basis of X and the OLS residuals, so units and origins drop out."""

    sites: Sites
    space: ColumnSpace
    ols: Floats
    rows: Floats

    @classmethod
    def of(cls, sites: Sites, X: Floats, y: Floats) -> "Columns":
        space = ColumnSpace.of(X)
        rows = np.column_stack([space.Q, space.residuals(y)])
        return cls(sites, space, space.coefficients(y), rows)

    @cached_property
    def means(self) -> Floats:
        return self.sites.means(self.rows)

    @cached_property
    def departures(self) -> Floats:
        return self.rows - self.means[self.sites.of_row]

    @cached_property
    def within(self) -> Floats:
        return self.departures.T @ self.departures

    @cached_property
    def repeats(self) -> int:
        """How many more rows there are than sites, unless they are mere copies.

        Copies would say, with certainty, that there is no nugget and little variance.
        """
        copies = self.within[-1, -1] <= 1e-20 * (self.rows[:, -1] @ self.rows[:, -1])
        return 0 if copies else len(self.rows) - len(self.sites)

    @cached_property
    def counts(self) -> Ints:
        """How many observations each site's mean stands for."""
        return self.sites.counts if self.repeats else np.ones(len(self.sites), dtype=np.intp)


@dataclass(frozen=True, eq=False)
class GLS:
    """Generalised least squares at one covariance, in units of the field's variance."""

    root: Floats  # the lower Cholesky factor of X' V^-1 X
    coefficients: Floats
    squares: float
    innovations: Floats  # each site's residual less its prediction from earlier ones
    sd: Floats  # of the innovations
    half_logdet: float
    n: int

    @classmethod
    def of(
        cls, columns: Columns, white: Floats, sd: Floats, noise: float, weights: Floats
    ) -> "GLS | None":
        """From the standardised innovations of the columns; None if those are not numbers."""
        gram = (white.T * weights) @ white
        if columns.repeats:
            gram += columns.within / noise
        gram.flat[:: len(gram) + 1] *= 1 + _RIDGE
        gram.flat[: -1 : len(gram) + 1] += _RIDGE / (1 + noise) / len(columns.rows)
        factor, failed = lapack.dpotrf(gram, lower=1)
        if failed or not np.isfinite(factor[-1, -1]):
            return None
        root = factor[:-1, :-1]
        beta = lapack.dtrtrs(root, factor[-1, :-1], lower=1, trans=1)[0]
        innovations = (white[:, -1] - white[:, :-1] @ beta) * sd
        half_logdet = float(weights @ np.log(sd) + columns.repeats * np.log(noise) / 2)
        n = len(columns.sites) + columns.repeats
        return cls(root, beta, float(factor[-1, -1] ** 2), innovations, sd, half_logdet, n)

    @property
    def df(self) -> int:
        return self.n - len(self.root)

    def loglik(self, variance: float, restricted: bool) -> float:
        """Without the terms in the sites' counts and in X'X, which no parameter moves."""
        n = self.df if restricted else self.n
        penalty = np.log(self.root.diagonal()).sum() if restricted else 0.0
        spread = n * np.log(2 * np.pi * variance) + self.squares / variance
        return float(-spread / 2 - self.half_logdet - penalty)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """``at(range, smoothness, noise)`` fits the trend. ``weights`` are the conditionals'."""

    at: Callable[[float, float, float], GLS | None]
    weights: Floats
    repeats: int


def _tables(sites: Sites) -> tuple[Pieces, Callable[[float, float], Floats]]:
    # The pieces stay where they are, so the likelihood is smooth in the parameters.
    pieces = Pieces.covering(max(sites.gaps.min(), 1e-12 * sites.extent), sites.extent)

    def table(range_: float, smoothness: float) -> Floats:
        return pieces.tabulate(partial(correlation, "matern", range=range_, smoothness=smoothness))

    return pieces, table


def exact_likelihood(columns: Columns) -> Likelihood:
    sites, n = columns.sites, len(columns.sites)
    pieces, table = _tables(sites)
    reader = pieces.reader(pdist(sites.points, "sqeuclidean"))
    above, work = np.triu(np.ones((n, n), dtype=bool), 1), np.zeros((n, n))
    weights = np.ones(n)

    @lru_cache(maxsize=3)
    def pairs(range_: float, smoothness: float) -> Floats:
        return reader @ table(range_, smoothness).ravel()

    def at(range_: float, smoothness: float, noise: float) -> GLS | None:
        work[above] = pairs(range_, smoothness)
        work.flat[:: n + 1] = 1 + noise / columns.counts
        factor, failed = lapack.dpotrf(work.T, lower=1, clean=0, overwrite_a=1)
        if failed:
            return None
        white = lapack.dtrtrs(factor, columns.means, lower=1)[0]
        return GLS.of(columns, white, factor.diagonal().copy(), noise, weights)

    return Likelihood(at, weights, columns.repeats)


def vecchia_likelihood(columns: Columns, neighbours: int, most: int | None = None) -> Likelihood:
    """With ``most``, a weighted sample of the conditionals that favours the early ones.

    Those are few and span long distances, so they alone tell of the range.
    """
    sites, n = columns.sites, len(columns.sites)
    pieces, table = _tables(sites)
    rows, weights = np.arange(n), np.ones(n)
    if most is not None:
        edges = np.unique((n * np.linspace(0, 1, most + 1) ** 1.5).astype(int))
        chosen = sites.order[edges[:-1]]
        rows, weights = np.sort(chosen), np.diff(edges)[np.argsort(chosen)].astype(float)
    targets, own, near = sites.points[rows], columns.means[rows], sites.earlier(neighbours)[rows]

    def at(range_: float, smoothness: float, noise: float) -> GLS | None:
        noises, known = noise / columns.counts, table(range_, smoothness)
        means, variances = conditionals(
            sites.points, noises, columns.means, targets, near, pieces, known
        )
        variances += noises[rows]
        if not (variances > 0).all():
            return None
        sd = np.sqrt(variances)
        return GLS.of(columns, (own - means) / sd[:, None], sd, noise, weights)

    return Likelihood(at, weights, columns.repeats)
