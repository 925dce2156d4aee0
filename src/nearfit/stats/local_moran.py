"""Local Moran statistics (Anselin 1995), with control of the false-discovery rate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.threads import each
from nearfit.progress import announce
from nearfit.space.graph import Graph
from nearfit.space.links import hash_rows, origins_of, with_values
from nearfit.stats.autocorrelation import check_permutations, standardised

CLUSTERS = ("high-high", "low-low", "high-low", "low-high", "not significant", "no neighbours")
_ENOUGH_HITS = 20  # draws beyond a row's lag that pin its p-value to about a fifth of itself
_FREE_DRAWS = 100  # for each row that shares them, up to the next limit
_MOST_FREE_DRAWS = 200_000
_VALUES_A_TASK = 8_000_000
_NUMBERS = ("value", "expected", "variance", "z", "p", "p_adjusted")


@dataclass(frozen=True, eq=False, repr=False)
class LocalMoran:
    """Arrays of shape (n,), in the order of ``ids``. Islands have no ``z`` or p-values.

    ``p`` is two-sided and ``p_adjusted`` is its Benjamini-Hochberg adjustment. A row is given a
    ``cluster`` (its own value first, then its neighbours') when that is at most ``fdr``.
    """

    value: Floats
    expected: Floats
    variance: Floats
    z: Floats
    p: Floats
    p_adjusted: Floats
    cluster: np.ndarray
    ids: pd.Index
    fdr: float

    def to_frame(self) -> pd.DataFrame:
        columns = {name: getattr(self, name) for name in _NUMBERS}
        return pd.DataFrame(columns | {"cluster": pd.Categorical(self.cluster, CLUSTERS)}, self.ids)

    def __repr__(self) -> str:
        counts = ", ".join(f"{(self.cluster == name).sum():,} {name}" for name in CLUSTERS)
        return f"<LocalMoran at a false-discovery rate of {self.fdr:g}: {counts}>"


def local_moran(
    values: Any, graph: Graph, *, permutations: int = 999, fdr: float = 0.05, seed: int = 0
) -> LocalMoran:
    """I_i = z_i (Wz)_i for standardised values z, tested with z_i held in place.

    Parameters
    ----------
    values, graph : a number for each row of the weights.
    permutations, seed : a row gets so many draws of its neighbours: fewer once its p-value is
        plainly large, and more while it may yet be a discovery. With 0, the p-values come from the
        normal distribution and the conditional moments (Sokal, Oden and Thomson 1998); they are too
        small for skewed data.
    fdr : the false discovery rate at which rows are called significant.

    Examples
    --------
    >>> areas = nf.read("example:columbus")
    >>> clusters = nf.local_moran(areas["CRIME"], nf.weights(areas))
    """
    check_permutations(permutations)
    if not 0 < fdr < 1:
        raise DataError(f"fdr is a share between 0 and 1, such as 0.05, not {fdr!r}.")
    z, n = standardised(values, graph), graph.n
    lag, sums, linked = graph.lag(z), graph.row_sums, graph.counts > 0
    squares = with_values(graph.matrix, graph.matrix.data**2) @ np.ones(n)
    lag_mean = -z * sums / (n - 1)
    unevenness, others = squares - sums**2 / (n - 1), 1 - z**2 / (n - 1)
    varies = (unevenness > 1e-12 * squares) & (others > 1e-12)
    lag_variance = np.where(varies, n / (n - 2) * unevenness * others, 0)
    score = np.where(linked, (lag - lag_mean) / np.sqrt(np.where(varies, lag_variance, np.inf)), 0)
    p, adjusted = np.full(n, np.nan), np.full(n, np.nan)
    if permutations:
        p[linked] = _permutation_p(z, graph, permutations, fdr, seed)[linked]
    else:
        p[linked] = 2 * special.ndtr(-np.abs(score[linked]))
    adjusted[linked] = _benjamini_hochberg(p[linked])
    high, among_high = z > 0, score > 0
    kind = np.where(high == among_high, 0, 2) + ~high
    kind = np.where(linked, np.where(adjusted <= fdr, kind, 4), 5)
    return LocalMoran(
        value=z * lag,
        expected=z * lag_mean,
        variance=z**2 * lag_variance,
        z=np.where(linked, np.sign(z) * score, np.nan),
        p=p,
        p_adjusted=adjusted,
        cluster=np.array(CLUSTERS, dtype=object)[kind],
        ids=graph.ids,
        fdr=fdr,
    )


def _benjamini_hochberg(p: Floats) -> Floats:
    order = np.argsort(p)[::-1]
    adjusted = np.empty_like(p)
    adjusted[order] = np.minimum.accumulate(p[order] * len(p) / np.arange(len(p), 0, -1))
    return adjusted


def _permutation_p(z: Floats, graph: Graph, permutations: int, fdr: float, seed: int) -> Floats:
    """Two-sided conditional permutation p-values, as fine as the false-discovery cut-off needs.

    A fixed number of draws puts a floor under p that hides small clusters among many rows. So rows
    draw again, in rounds, until their tail has been hit often enough to measure (after Besag and
    Clifford 1991) or their p-value is safely on one side of the cut-off.
    """
    sampler = _Sampler.of(z, graph)
    rows = linked = sampler.order
    hits, drawn = np.zeros((graph.n, 2), dtype=np.int64), np.zeros(graph.n, dtype=np.int64)
    free = np.minimum(_FREE_DRAWS * np.bincount(sampler.group), _MOST_FREE_DRAWS)
    draws = np.maximum(-(-permutations // 9), free[sampler.group])  # two rounds short of them all
    enough = max(_ENOUGH_HITS, permutations // 50)
    seeds = np.random.SeedSequence(seed)
    while len(rows):
        hits[rows] += sampler.count(rows, draws[rows], seeds)
        drawn[rows] += draws[rows]
        tail = np.minimum(hits[:, 0], hits[:, 1])
        p = np.minimum(1, 2 * (tail + 1) / (drawn + 1))
        low = 2 * np.maximum(tail - 2 * np.sqrt(tail), 0) / (drawn + 1)
        high = 2 * (tail + 3 * np.sqrt(tail) + 4) / (drawn + 1)
        undecided = (high > _cutoff(p[linked], fdr)) & (low <= _cutoff(low[linked], fdr))
        wanted = (tail < enough) & (undecided | (drawn < permutations))
        rows, draws = rows[wanted[rows]], 2 * drawn
    return p


def _cutoff(p: Floats, fdr: float) -> float:
    """The p-value up to which Benjamini and Hochberg's rule finds a discovery."""
    steps = fdr * np.arange(1, len(p) + 1) / len(p)
    return float(steps[np.sort(p) <= steps].max(initial=steps[0]))


@dataclass(frozen=True)
class _Sampler:
    """Draws neighbours once for all the rows that have the same weights, as most rows do.

    Weights are scaled to sum to 1 in each row, which changes no p-value.
    """

    z: Floats
    lags: Floats
    weights: Floats
    indptr: Ints
    group: Ints  # the same number for rows with the same weights, in any order
    order: Ints  # the rows that have neighbours, by group and then by lag

    @classmethod
    def of(cls, z: Floats, graph: Graph) -> "_Sampler":
        w, origins = graph.matrix, origins_of(graph.matrix)
        weights = w.data / graph.row_sums[origins]
        lags = with_values(w, weights) @ z
        hashes = hash_rows(np.round(weights * 2.0**44)[:, None])
        linked = np.flatnonzero(graph.counts)
        group = np.zeros(graph.n, dtype=np.int64)
        totals = np.add.reduceat(hashes ^ (hashes >> np.uint64(29)), w.indptr[linked])
        group[linked] = pd.factorize(totals, sort=True)[0]
        order = linked[np.argsort(lags[linked])]
        order = order[np.argsort(group[order], kind="stable")]
        return cls(z, lags, weights, w.indptr.astype(np.int64), group, order)

    def count(self, rows: Ints, draws: Ints, seeds: np.random.SeedSequence) -> Ints:
        """How many of a row's ``draws`` give a lag at least, and at most, its own: (rows, 2)."""
        from nearfit.stats.autocorrelation_kernels import count_tails

        firsts = np.flatnonzero(np.diff(self.group[rows], prepend=-1))
        bounds, draws = np.append(firsts, len(rows)), draws[firsts]
        spans = np.column_stack([self.indptr[rows[firsts]], self.indptr[rows[firsts] + 1]])
        pool = np.column_stack([self.z, np.full(len(self.z), -1.0)])
        pool[rows, 1] = np.arange(len(rows))
        lags, slack = self.lags[rows], 1e-11 * float(np.abs(self.z).max())
        # The draws of all groups in a row, cut into tasks of equal work.
        cost = spans[:, 1] - spans[:, 0] + 1
        before = np.cumsum(cost * draws) - cost * draws
        starts = range(0, int(cost @ draws), _VALUES_A_TASK)
        states = seeds.spawn(1)[0].generate_state(len(starts), np.uint64)

        def task(number: int) -> Ints:
            start = starts[number]
            until = [
                np.clip((at - before) // cost, 0, draws) for at in (start, start + starts.step)
            ]
            steps = np.zeros((len(rows) + 1, 2), dtype=np.int64)
            share = until[1] - until[0]
            count_tails(
                pool.copy(), lags, bounds, self.weights, spans, share, states[number], slack, steps
            )
            return steps

        total = np.zeros((len(rows) + 1, 2), dtype=np.int64)
        for done, steps in enumerate(each(task, range(len(starts))), 1):
            announce("Testing local clusters", done, len(starts))
            total += steps
        return total.cumsum(axis=0)[:-1]
