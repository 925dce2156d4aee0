"""Permutation tests of each row's neighbourhood, as fine as the false discovery rate needs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.numerics.threads import each
from nearfit.progress import announce
from nearfit.space.links import hash_rows, origins_of, with_values
from nearfit.stats.discoveries import DiscoveryRate

_ENOUGH_HITS = 20  # draws beyond a row's lag that pin its p-value to about a fifth of itself
_FREE_DRAWS = 100  # for each row that shares them, up to the next limit
_MOST_FREE_DRAWS = 200_000
_VALUES_A_TASK = 8_000_000


@dataclass(frozen=True)
class NeighbourSampler:
    """Draws neighbours once for all the rows that have the same weights, as most rows do.

    Weights are scaled to sum to 1 in each row, which changes no p-value.
    """

    z: Floats
    lags: Floats
    weights: Floats
    indptr: Ints
    group: Ints  # the same number for rows with the same weights, in any order
    order: Ints  # the rows that have neighbours, by group and then by lag
    held: bool  # whether a row's own value stays in place, and so is never drawn for it

    @classmethod
    def of(
        cls,
        z: Floats,
        w: sparse.csr_array,
        held: bool = True,
        like: "NeighbourSampler | None" = None,
    ) -> "NeighbourSampler":
        """``like`` is a sampler of other values on the same ``w``, whose memory is shared."""
        linked = np.flatnonzero(np.diff(w.indptr))
        if like is None:
            weights, indptr = (
                w.data / (w @ np.ones(len(z)))[origins_of(w)],
                w.indptr.astype(np.int64),
            )
            hashes = hash_rows(np.round(weights * 2.0**44)[:, None])
            group: Ints = np.zeros(len(z), dtype=np.int64)
            totals = np.add.reduceat(hashes ^ (hashes >> np.uint64(29)), indptr[linked])
            group[linked] = pd.factorize(totals, sort=True)[0]
        else:
            weights, indptr, group = like.weights, like.indptr, like.group
        lags = with_values(w, weights) @ z
        order = linked[np.argsort(lags[linked])]
        order = order[np.argsort(group[order], kind="stable")]
        values = z if held else np.sort(z)  # Sorted, the draws do not follow the rows' order.
        return cls(values, lags, weights, indptr, group, order, held)

    @property
    def free_draws(self) -> Ints:
        """The draws that cost each row next to nothing, since its group shares them."""
        return np.minimum(_FREE_DRAWS * np.bincount(self.group), _MOST_FREE_DRAWS)[self.group]

    def count(self, rows: Ints, draws: Ints, seeds: np.random.SeedSequence) -> Ints:
        """How many of a row's ``draws`` give a lag at least, and at most, its own: (rows, 2)."""
        from nearfit.stats.autocorrelation_kernels import count_tails

        firsts = np.flatnonzero(np.diff(self.group[rows], prepend=-1))
        bounds, draws = np.append(firsts, len(rows)), draws[firsts]
        spans = np.column_stack([self.indptr[rows[firsts]], self.indptr[rows[firsts] + 1]])
        pool = np.column_stack([self.z, np.full(len(self.z), -1.0)])
        if self.held:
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


def permutation_p(
    samplers: Sequence[NeighbourSampler],
    permutations: int,
    rate: DiscoveryRate,
    seed: int,
    floors: Floats | None = None,
) -> tuple[Floats, Bools]:
    """Two-sided p-values of the samplers' rows in turn, and whether each lag is in the upper tail.

    A fixed number of draws puts a floor under p that hides small clusters among many rows. So rows
    draw again, in rounds, until their tail has been hit often enough to measure (after Besag and
    Clifford 1991) or their p-value is safely on one side of the cut-off. Islands get NaN.

    ``floors`` (rows, 2) holds another test's p-values, for a lag in the upper and the lower tail.
    A row then gets the larger of the two tests'.
    """
    *starts, n = np.cumsum([0, *(len(sampler.z) for sampler in samplers)])
    rows = np.concatenate([s.order + start for s, start in zip(samplers, starts, strict=True)])
    hits, drawn = np.zeros((n, 2), dtype=np.int64), np.zeros(n, dtype=np.int64)
    free = np.concatenate([sampler.free_draws for sampler in samplers])
    draws = np.maximum(-(-permutations // 9), free)  # two rounds short of them all
    enough = max(_ENOUGH_HITS, permutations // 50)
    p, low, above = np.full(n, np.nan), np.full(n, np.nan), np.zeros(n, dtype=bool)
    seeds = np.random.SeedSequence(seed)
    while len(rows):
        shares = np.split(rows, np.searchsorted(rows, starts[1:]))
        for sampler, start, own in zip(samplers, starts, shares, strict=True):
            if len(own):
                hits[own] += sampler.count(own - start, draws[own], seeds)
        drawn[rows] += draws[rows]
        above[rows] = hits[rows, 0] < hits[rows, 1]
        side = np.where(above[rows], 0, 1)
        tail, step = hits[rows, side], 2 / (drawn[rows] + 1)
        floor = 0.0 if floors is None else floors[rows, side]
        p[rows] = np.clip(step * (tail + 1), floor, 1)
        low[rows] = np.maximum(step * (tail - 2 * np.sqrt(tail)), floor)
        high = step * (tail + 3 * np.sqrt(tail) + 4)
        undecided = high > np.maximum(rate.cutoffs(p)[rows], floor)
        undecided &= low[rows] <= rate.cutoffs(low)[rows]
        rows, draws = rows[(tail < enough) & (undecided | (drawn[rows] < permutations))], 2 * drawn
    return p, above
