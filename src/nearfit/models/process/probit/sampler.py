"""Draws from the posterior of the lag probit (LeSage and Pace 2009, chapter 10)."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg, sparse
from scipy.interpolate import CubicSpline

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats
from nearfit.numerics.canonical import inverse
from nearfit.numerics.threads import each
from nearfit.progress import announce
from nearfit.resampling.sample import Sample
from nearfit.stats.convergence import convergence

_CHAINS = 2
_FIRST_SWEEPS, _MOST_SWEEPS = 1_000, 64_000
_ROW_SWEEPS_AT_ONCE = 5_000_000
_KEPT_DRAWS, _KEPT_LATENTS = 2_000, 4
_FEWEST_EFFECTIVE, _LARGEST_RHAT = 200, 1.02
# A unit of each standardised column moves the latent outcome by about this much, a priori.
_PRIOR_SD = 5.0
_EDGE = 0.995


@dataclass(frozen=True, eq=False)
class Posterior:
    """``draws`` (d, k + 1) of beta and rho; the latent outcome's mean and a few draws of it."""

    draws: Floats
    latent: Floats
    latents: Floats
    rhat: float
    ess: float


def draw_posterior(sample: Sample, X: Floats, successes: Floats) -> Posterior:
    """Run until the later half of the chains agrees and is long enough, doubling each time."""
    from nearfit.numerics.sampling.probit_kernels import sweep

    (n, k), order = X.shape, sample.order
    X, successes = X[order], successes[order]
    W = sparse.csc_array(sample.graph.matrix[order][:, order]).sorted_indices()
    root = _posterior_root(X)
    Q = np.ascontiguousarray(linalg.solve_triangular(root, X.T, trans="T").T)
    signs, grid, logdets = 2 * successes - 1, *_logdet_table(sample)
    fixed = W.indptr.astype(np.int64), W.indices.astype(np.int64), W.data, Q, signs, grid, logdets
    randoms = [np.random.default_rng([sample.setting.seed, chain]) for chain in range(_CHAINS)]
    latents, rhos = np.tile(signs, (_CHAINS, 1)), grid[-1] * np.linspace(-0.2, 0.7, _CHAINS)

    def run(count: int) -> tuple[Floats, Floats, list[Floats]]:
        draws, totals = np.empty((_CHAINS, count, k + 1)), np.zeros((_CHAINS, n))
        seen: list[Floats] = []
        size = max(min(count // 2, _ROW_SWEEPS_AT_ONCE // n), 1)

        def advance(chain: int, start: int) -> None:
            part = draws[chain, start : start + size]
            sweep(*fixed, latents[chain], rhos[chain], part, totals[chain], randoms[chain])
            rhos[chain] = part[-1, -1]

        for start in range(0, count, size):
            announce("Sampling the probit", start, count)
            list(each(partial(advance, start=start), range(_CHAINS)))
            seen = [*seen, *latents.copy()][-_KEPT_LATENTS:]
        return draws, totals.mean(axis=0) / count, seen

    count = _FIRST_SWEEPS
    run(count // 2)
    while True:
        draws, latent, seen = run(count)
        draws[..., :k] = draws[..., :k] @ linalg.inv(root).T
        rhat, ess = convergence(draws)
        if rhat.max() <= _LARGEST_RHAT and ess.min() >= _FEWEST_EFFECTIVE:
            kept = draws[:, :: max(_CHAINS * count // _KEPT_DRAWS, 1)].reshape(-1, k + 1)
            latent, some = latent[inverse(order)], np.array(seen)[:, inverse(order)]
            return Posterior(kept, latent, some, float(rhat.max()), float(ess.min()))
        if count >= _MOST_SWEEPS:
            raise DataError(
                f"The probit's chains did not converge in {count:,} sweeps "
                f"(R-hat {rhat.max():.2f}, {ess.min():.0f} effective draws). Some term may "
                "separate the outcomes perfectly, or one outcome is very rare: remove that term, "
                "or use binomial."
            )
        count *= 2


def _posterior_root(X: Floats) -> Floats:
    """R with R'R = X'X plus the prior precision, which ignores the columns' units and origins."""
    spread = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 0.0)
    prior = np.vstack([np.diag(spread), X.mean(axis=0)]) / _PRIOR_SD
    return np.asarray(np.linalg.qr(np.vstack([X, prior]), mode="r"))


def _logdet_table(sample: Sample) -> tuple[Floats, Floats]:
    """log det(I - rho W) on a fine grid, by a spline through exact values that crowd the ends."""
    standardised = sample.graph.scaling in ("row", "spectral")
    limit = 1.0 if standardised else sample.system.bounds[1]
    nodes = np.linspace(-1, 1, 25) * np.arctanh(_EDGE)
    exact = list(each(sample.system.logdet, limit * np.tanh(nodes)))
    shares = np.linspace(-_EDGE, _EDGE, 20_001)
    return limit * shares, CubicSpline(nodes, exact)(np.arctanh(shares))
