"""A Poisson or logistic regression in every window, each by its own weighted likelihood.

Coefficients are departures from a global fit. Arrays of sites have the site as their last axis.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.numerics.threads import in_chunks
from nearfit.numerics.windows.blocks import WindowBlock, batches, compact_runs
from nearfit.numerics.windows.regressions import invert, times
from nearfit.numerics.windows.sums import Windows

_MOST_STEPS, _RUNS_AT_ONCE = 40, 32
_LARGEST_PREDICTOR = 60.0
_LONGEST_STEP = 2.0  # as the root mean square of the change in a window's log means or log odds
# A likelihood has no peak where a variance grows so many times beyond that at the global fit.
_VANISHED = 1e5
# For those windows: a prior with standard deviation 2.5 on each standardised departure.
_RIDGE = 2.5**-2


@dataclass(frozen=True, eq=False)
class Peaks:
    """``departures`` and the ``ridge`` on them (p, sites), and the ``inverse`` of the penalised
    information (p, p, sites). ``covariance`` is that of the departures, if it was asked for."""

    departures: Floats
    ridge: Floats
    inverse: Floats
    covariance: Floats

    @property
    def held(self) -> Bools:
        return self.ridge > 0


@dataclass(frozen=True, eq=False)
class _Gathered:
    """A block with its rows' numbers, and its place ``at`` among the sites of a batch."""

    at: slice
    weights: Floats
    predictors: Floats
    table: Floats


class LocalLikelihood:
    """For standardised columns ``Z`` and the global fit's log means or log odds ``eta``.

    ``trials`` is None for Poisson counts. ``information`` is each row's at the global fit.
    """

    def __init__(
        self, windows: Windows, Z: Floats, y: Floats, trials: Floats | None, eta: Floats,
        information: Floats,
    ) -> None:  # fmt: skip
        self.windows, self.binomial, self._tree = (
            windows,
            trials is not None,
            cKDTree(windows.points),
        )
        p = self.terms = Z.shape[1]
        upper = np.triu_indices(p)
        self._gram = np.zeros((p, p), dtype=np.intp)
        self._gram[upper] = self._gram.T[upper] = np.arange(len(upper[0]))
        self._linear = slice(len(upper[0]), -1)
        table = np.column_stack([Z[:, upper[0]] * Z[:, upper[1]], Z, np.ones(len(Z))])
        self._fixed = table * information[:, None]
        self._fixed[:, self._linear] = Z * y[:, None]
        self._table = table if trials is None else table * trials[:, None]
        self._predictors = np.column_stack([Z, eta]) * (-1 if self.binomial else 1)

    def peaks(
        self, sites: Floats, radii2: Floats, tolerance: float, start: Floats | None = None,
        covariance: bool = False,
    ) -> Peaks:  # fmt: skip
        """Newton's method from ``start``, until no coefficient moves by the ``tolerance``."""
        (p, count), runs = (self.terms, len(sites)), compact_runs(sites)
        found = Peaks(
            np.zeros((p, count)) if start is None else start.copy(),
            np.empty((p, count)),
            np.empty((p, p, count)),
            np.empty((p, p, count * covariance)),
        )

        def fill(first: int, last: int) -> None:
            for batch in batches(self.windows, self._tree, sites, radii2, runs[first:last]):
                self._solve(batch, found, tolerance)

        in_chunks(fill, len(runs), _RUNS_AT_ONCE)
        return found

    def _solve(self, batch: list[WindowBlock], peaks: Peaks, tolerance: float) -> None:
        sites: Ints = np.concatenate([block.sites for block in batch])
        stops = np.cumsum([len(block.sites) for block in batch]).tolist()
        blocks = [
            _Gathered(
                slice(stop - len(block.sites), stop),
                block.weights,
                self._predictors.take(block.rows, axis=0).T,
                self._table.take(block.rows, axis=0),
            )
            for block, stop in zip(batch, stops, strict=True)
        ]
        fixed = np.vstack([b.weights @ self._fixed.take(b.rows, axis=0) for b in batch]).T.copy()
        at_global, ridge = invert(fixed[self._gram], fixed[-1])
        observed, limit = fixed[self._linear], _VANISHED * np.diagonal(at_global).T
        found = np.where(ridge.any(axis=0), 0.0, peaks.departures[:, sites])
        every, sums = np.ones(len(sites), bool), np.empty(fixed.shape[::-1])
        lost = self._climb(blocks, observed, ridge, found, sums, every, tolerance, limit)
        if lost.any():
            found[:, lost], ridge[:, lost] = 0.0, _RIDGE
            self._climb(blocks, observed, ridge, found, sums, lost, tolerance, np.inf)
        squared = np.empty_like(sums)
        for block in blocks if peaks.covariance.size else ():
            weighted = self._add_up(block, found, sums)
            squared[block.at] = np.multiply(weighted, block.weights, out=weighted) @ block.table
        inverse = self._inverse(sums.T, ridge)
        peaks.departures[:, sites], peaks.ridge[:, sites] = found, ridge
        peaks.inverse[..., sites] = inverse
        if peaks.covariance.size:
            half = np.einsum("abi,bci->aci", inverse, squared.T[self._gram])
            peaks.covariance[..., sites] = np.einsum("abi,bci->aci", half, inverse)

    def _climb(
        self, blocks: list[_Gathered], observed: Floats, ridge: Floats, found: Floats, sums: Floats,
        going: Bools, tolerance: float, limit: Floats | float,
    ) -> Bools:  # fmt: skip
        """Move ``found`` to the peak at the sites that are ``going``; mark those that have none."""
        going, lost = going.copy(), np.zeros_like(going)
        step, promised = np.zeros_like(found), np.zeros(len(going))
        starts = [block.at.start for block in blocks]
        for _ in range(_MOST_STEPS):
            for index in np.flatnonzero(np.logical_or.reduceat(going, starts)):
                self._add_up(blocks[index], found, sums)
            at = np.flatnonzero(going)
            now, penalty, last = sums[at].T.copy(), ridge[:, at], step[:, at]
            gradient = observed[:, at] - now[self._linear] - penalty * found[:, at]
            # A step after which the likelihood falls steeply is taken back by half.
            overshot = (gradient * last).sum(axis=0) < -promised[at] / 2
            inverse = self._inverse(now, penalty)
            newton = times(inverse, gradient)
            gain = np.maximum((newton * gradient).sum(axis=0), 0)
            length = np.sqrt(gain / (now[-1] + penalty.sum(axis=0) + 1e-300))
            share = 1 / np.maximum(length / _LONGEST_STEP, 1)
            found[:, at] += np.where(overshot, -last / 2, share * newton)
            step[:, at] = np.where(overshot, last / 2, share * newton)
            promised[at] = np.where(overshot, promised[at] / 2, share * gain)
            most = limit if isinstance(limit, float) else limit[:, at]
            lost[at] = ~overshot & (inverse.diagonal().transpose() > most).any(axis=0)
            going[at] = ~lost[at] & (overshot | (np.abs(newton).max(axis=0) > tolerance))
            if not going.any():
                break
        return lost | going

    def _add_up(self, block: _Gathered, found: Floats, sums: Floats) -> Floats:
        """Put the block's information and expected totals in ``sums`` (sites, columns).

        What is returned is each row's weight times its information, for one trial.
        """
        coefficients = np.ones((len(block.weights), self.terms + 1))
        coefficients[:, :-1] = found[:, block.at].T
        power = coefficients @ block.predictors
        if power.max(initial=0) > _LARGEST_PREDICTOR:
            np.minimum(power, _LARGEST_PREDICTOR, out=power)
        np.exp(power, out=power)
        if not self.binomial:
            power *= block.weights
            sums[block.at] = power @ block.table
            return power
        chance = power + 1
        np.reciprocal(chance, out=chance)
        power *= chance  # The odds against, times the chance, are the chance against.
        chance *= block.weights
        power *= chance
        sums[block.at] = power @ block.table
        sums[block.at, self._linear] = chance @ block.table[:, self._linear]
        return power

    def _inverse(self, sums: Floats, ridge: Floats) -> Floats:
        gram, diagonal = sums[self._gram], np.arange(self.terms)
        gram[diagonal, diagonal] += ridge
        return invert(gram, np.zeros(sums.shape[1]))[0]
