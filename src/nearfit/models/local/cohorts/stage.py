"""One pass of local regressions: cohorts in, coefficients and predictions out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nearfit.errors import DataError
from nearfit.models.local.cohorts.rows import CohortRows
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.numerics.threads import in_chunks
from nearfit.numerics.windows.cohorts import (
    GroupedRows,
    Moments,
    Penalty,
    as_table,
    cohorts_at_once,
    evaluate,
    without,
)
from nearfit.space.cohorts import Cohorts, Kernel

MAX_PAIRS = 1_000_000_000

Work = Callable[[Ints, Moments], None]


@dataclass(frozen=True)
class CohortRule:
    """A cohort is the ``k`` nearest rows, those within ``radius``, or with neither, a cluster."""

    kernel: Kernel
    k: int | None = None
    radius: float | None = None


@dataclass(frozen=True, eq=False)
class LocalFits:
    """For each target: coefficients in the data's units, and what its cohort was like."""

    predictions: Floats
    coefficients: Floats
    sizes: Floats
    thin: Bools
    flat: Bools  # a column is constant in the cohort
    unlike: Bools  # and the target has another value of it


class Stage:
    """Local regressions on ``rows``. No part of a target's fit sees the outcomes of its unit."""

    def __init__(self, rows: CohortRows, window: CohortRule) -> None:
        self.rows, self.window = rows, window
        self._centre, self._scale = float(rows.y.mean()), float(rows.y.std()) or 1.0
        self._table = as_table(rows.standardised(rows.X), (rows.y - self._centre) / self._scale)
        self._whole = Moments((self._table.T @ self._table)[None], np.array([float(len(rows))]))
        self._units = GroupedRows(self._table, rows.units)
        self._global = self._whole.solve(np.zeros(rows.X.shape[1] + 1), Penalty())

    @property
    def global_coefficients(self) -> Floats:
        return self._in_units(self._global)[0]

    def fit(self, targets: CohortRows, penalty: Penalty) -> LocalFits:
        m, coefficients = len(targets), self._priors(targets.units)
        X, sizes = self.rows.standardised(targets.X), np.empty(m)
        thin, flat, unlike = np.empty((3, m), bool)

        def solve(at: Ints, moments: Moments) -> None:
            coefficients[at] = moments.solve(coefficients[at], penalty)
            sizes[at], thin[at] = moments.sizes, moments.thin
            constant = moments.flat & ~moments.thin[:, None]
            flat[at] = constant.any(axis=1)
            unlike[at] = (constant & (np.abs(X[at] - moments.means) > 1e-3)).any(axis=1)

        self._visit(targets, solve)
        predictions = self._centre + self._scale * evaluate(coefficients, X)
        return LocalFits(predictions, self._in_units(coefficients), sizes, thin, flat, unlike)

    def trials(
        self, targets: CohortRows, slopes: Sequence[float], levels: Sequence[float], lasso: bool
    ) -> Floats:
        """Predictions (targets, slopes, levels) under each pair of penalties, from one search."""
        priors, X = self._priors(targets.units), self.rows.standardised(targets.X)
        found = np.empty((len(targets), len(slopes), len(levels)))

        def solve(at: Ints, moments: Moments) -> None:
            shifts = np.column_stack([moments.level(priors[at], level) for level in levels])
            for j, amount in enumerate(slopes):
                coefficients = moments.solve(priors[at], Penalty(amount, np.inf, lasso))
                found[at, j] = evaluate(coefficients, X[at])[:, None] + shifts

        self._visit(targets, solve)
        return self._centre + self._scale * found

    def held_to_range(self, predictions: Floats, own: Ints) -> Floats:
        """Predictions, with targets on the last axis, within the outcomes of the other units."""
        y, units, bounds = self.rows.y, self.rows.units, []
        for extreme in (np.argmin, np.argmax):
            holder = units[extreme(y)]
            rest = y[units != holder] if (units != holder).any() else y
            bounds.append(np.where(own == holder, rest[extreme(rest)], y[extreme(y)]))
        return np.clip(predictions, bounds[0], bounds[1])

    def _in_units(self, coefficients: Floats) -> Floats:
        means, deviations = self.rows.scaling
        slopes = coefficients[:, 1:] * (self._scale / deviations)
        intercepts = self._centre + self._scale * coefficients[:, 0] - slopes @ means
        return np.column_stack([intercepts, slopes])

    def _priors(self, own: Ints) -> Floats:
        """The global fit without each target's unit."""
        units, back = np.unique(own, return_inverse=True)
        priors = np.repeat(self._global, len(units), axis=0)

        def refit(start: int, stop: int) -> None:
            rest = without(self._whole, self._units.moments(units[start:stop]))
            priors[start:stop] = rest.solve(np.zeros(priors.shape[1]), Penalty())

        in_chunks(refit, len(units), cohorts_at_once(self._table, 1))
        return priors[back]

    def _visit(self, targets: CohortRows, work: Work) -> None:
        window = self.window
        if window.radius is not None:
            pairs = self.rows.search.pairs_within(window.radius)
            _check_pairs(pairs, "Use a shorter radius, or k.")
            typical = 1 + int(pairs / len(self.rows))
            self._by_distance(np.arange(len(self.rows)), targets, work, typical)
        elif window.k is not None:
            self._by_distance(np.arange(len(self.rows)), targets, work, window.k)
        elif window.kernel == "uniform":
            self._by_cluster(targets, work)
        else:
            self._by_distance_in_cluster(targets, work)

    def _by_distance(self, among: Ints, targets: CohortRows, work: Work, k: int) -> None:
        everyone = len(among) == len(self.rows)
        rows = self.rows if everyone else self.rows.take(among)
        table = self._table if everyone else self._table[among]

        def gather(at: Ints, cohorts: Cohorts) -> None:
            weights = cohorts.weights(self.window.kernel)
            step = cohorts_at_once(table, weights.shape[1])
            for part in (slice(start, start + step) for start in range(0, len(at), step)):
                work(at[part], Moments.of(table, cohorts.members[part], weights[part]))

        rows.search.visit(targets.places, targets.units, gather, k, self.window.radius)

    def _by_distance_in_cluster(self, targets: CohortRows, work: Work) -> None:
        sizes = np.bincount(self.rows.clusters).astype(float)
        _check_pairs(sizes @ sizes, "Use smaller clusters, or kernel=uniform, which has no limit.")
        for cluster in np.unique(targets.clusters):
            among = np.flatnonzero(self.rows.clusters == cluster)
            inside = np.flatnonzero(targets.clusters == cluster)

            def placed(at: Ints, moments: Moments, inside: Ints = inside) -> None:
                work(inside[at], moments)

            if among.size:
                self._by_distance(among, targets.take(inside), placed, len(among))
            else:
                self._by_cluster(targets.take(inside), placed)

    def _by_cluster(self, targets: CohortRows, work: Work) -> None:
        """A cluster's moments less those of the target's unit in it: no pairs are formed."""
        count = max(self.rows.clusters.max(), targets.clusters.max()) + 2
        cells, wanted = (part.units * count + part.clusters for part in (self.rows, targets))
        known, codes = np.unique(cells, return_inverse=True)
        own = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
        own = np.where(known[own] == wanted, own, -1)
        clusters, parts = (
            GroupedRows(self._table, self.rows.clusters),
            GroupedRows(self._table, codes),
        )
        step = cohorts_at_once(self._table, 1)
        order = np.argsort(targets.clusters, kind="stable")
        starts = np.flatnonzero(np.diff(targets.clusters[order])) + 1
        for inside in np.split(order, starts):
            whole = clusters.moments(targets.clusters[inside[:1]])
            for at in np.split(inside, range(step, len(inside), step)):
                work(at, without(whole, parts.moments(own[at])))


def _check_pairs(pairs: float, remedy: str) -> None:
    if pairs > MAX_PAIRS:
        raise DataError(
            f"These cohorts would hold about {pairs:,.0f} rows in all; the limit is "
            f"{MAX_PAIRS:,}. {remedy}"
        )
