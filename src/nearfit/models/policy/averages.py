"""The second stage: means of the gaps between outcomes and imputed ones, with their errors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from nearfit.models.policy.imputation import Imputation
from nearfit.models.regression.errors import errors_of
from nearfit.numerics.absorb import group_sums
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.least_squares import ColumnSpace
from nearfit.space.locations import Locations
from nearfit.stats.covariance.calibrated import Calibrated
from nearfit.stats.covariance.cells import Cells
from nearfit.stats.covariance.estimate import Estimate
from nearfit.stats.covariance.laws import Uncertainty
from nearfit.stats.covariance.sandwich import Errors
from nearfit.stats.covariance.scales import CELLS, Grid
from nearfit.stats.inference import Quantity, Test

WINDOW, _TESTED_LEADS = 15, 5


@dataclass(frozen=True, eq=False, kw_only=True)
class _GardnerEstimate(Estimate):
    """A mean's own rows are measured from it, and comparison rows from the first stage."""

    shares: sparse.csr_array

    @property
    def scores(self) -> Floats:
        scores, own = super().scores, self.shares.tocoo()
        scores[own.row, own.col] -= own.data * self.parameters[own.col]
        return scores


@dataclass(frozen=True, eq=False)
class GapMeans:
    """Means by the rows' ``zones`` (0 treated, j a ring, -1 comparison), and then by the periods
    ``since`` adoption, among the rows that are in no ring."""

    first: Imputation
    zones: Ints
    since: Floats

    @cached_property
    def _zones(self) -> list[int]:
        return np.flatnonzero(np.bincount(self.zones + 1)[1:]).tolist()

    @cached_property
    def _dated(self) -> Ints:
        return np.flatnonzero((self.zones <= 0) & (abs(self.since) <= WINDOW))

    @cached_property
    def _periods(self) -> list[int]:
        return np.unique(self.since[self._dated]).astype(int).tolist()

    @cached_property
    def _shares(self) -> sparse.csr_array:
        """Each row's weight in each mean."""
        zoned, count = np.flatnonzero(self.zones >= 0), len(self._zones)
        rows = np.r_[zoned, self._dated]
        means = np.r_[
            np.searchsorted(self._zones, self.zones[zoned]),
            count + np.searchsorted(self._periods, self.since[self._dated]),
        ]
        weights = self.first.roots[rows] ** 2
        shape = len(self.zones), count + len(self._periods)
        return sparse.csr_array(
            (weights / np.bincount(means, weights)[means], (rows, means)), shape
        )

    @cached_property
    def _influence(self) -> Floats:
        found = self.first.influence(self._shares)
        # The first stage fits some leads exactly, as when there is one period before adoption.
        sizes = self.first.roots**-2 @ self._shares.power(2)
        found[:, np.einsum("ij,ij->j", found, found) < 1e-12 * sizes] = 0
        return found

    @cached_property
    def errors(self) -> Errors:
        problem = self.first.problem
        if problem.model.errors == "calibrated":
            grid = self._grid()
            return Calibrated(grid=lambda: grid)
        return errors_of(problem, self.first.roots**2)

    def _grid(self) -> Grid:
        """Cells are finest where the estimates lean most. A few treated units, whose own residuals
        say nothing of their error, then have cells to themselves, and get theirs from the rest."""
        problem = self.first.problem
        sample, layout = problem.sample, problem.sample.layout
        squares = group_sums(self._influence[:, : len(self._zones)] ** 2, layout.unit)
        squares /= squares.sum(axis=0)
        sizes = np.round(1e7 * (1 / layout.units + squares[:, 0] + squares.mean(axis=1)))
        rows = layout.earliest
        if sample.places is None:
            names = sample.column(str(sample.setting.id)).iloc[rows].astype(str)
            line = np.argsort(np.lexsort([pd.factorize(names, sort=True)[0], sizes]))
            cells = Cells.of(Locations(line.astype(float)), CELLS, sizes.astype(int))
            cells = replace(cells, distances=np.ones_like(cells.distances))
        else:
            places = sample.locations.take(rows)
            places = places if sample.has_distances else Locations(places.xy)
            cells = Cells.of(places, CELLS, sizes.astype(int))
        cells = replace(cells, of_row=cells.of_row[layout.unit])
        return Grid(cells, layout.period, problem.effects.groups, self.first.roots)

    def _less_effect_paths(self) -> tuple[Floats, int]:
        """The gaps less each zone's mean at each age of the policy, and the number of those means.

        An effect that grows is then not taken for noise. What differs between units stays.
        """
        layout, rows = self.first.problem.sample.layout, np.flatnonzero(self.zones >= 0)
        unit, period = layout.unit[rows], layout.period[rows]
        reached = np.full(layout.units, layout.periods)
        np.minimum.at(reached, unit, period)
        age = np.where(self.zones[rows] == 0, self.since[rows], period - reached[unit])
        path, paths = pd.factorize(age * (self._zones[-1] + 1) + self.zones[rows])
        left, weights = self.first.gaps.copy(), self.first.roots[rows] ** 2
        left[rows] -= (np.bincount(path, weights * left[rows]) / np.bincount(path, weights))[path]
        return left, len(paths)

    @cached_property
    def _estimate(self) -> Estimate:
        first, problem, u = self.first, self.first.problem, self._influence
        gram, gaps = u.T @ u, first.gaps
        sizes = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        values, axes = np.linalg.eigh(gram / sizes / sizes[:, None])
        axes, values = axes[:, values > 1e-10], values[values > 1e-10]
        basis = columns = u @ (axes / np.sqrt(values) / sizes[:, None])
        if len(first.kept):  # Every u is orthogonal to the effects and the terms.
            terms = ColumnSpace.of(problem.within(first.terms[:, first.kept]))
            basis = np.hstack([columns, terms.Q])
        space, (left, paths) = ColumnSpace(basis, np.eye(basis.shape[1])), self._less_effect_paths()
        e = space.residuals(problem.within(left))
        size = problem.absorbed + len(first.kept) + paths + sum(t < -1 for t in self._periods)
        df = max(len(e) - size, 1)
        estimate = Estimate(
            parameters=self._shares.T @ gaps,
            bread=sizes[:, None] * axes * np.sqrt(values),
            columns=columns,
            residuals=e,
            information=e @ e / df * np.eye(len(values)),
            size=len(e) - df,
            df=df,
            space=space,
            absorb=problem.effects.remove,
        )
        if problem.model.errors != "cluster":
            return estimate
        plain = replace(estimate, bread=np.eye(len(gram)), columns=u, residuals=gaps * first.roots)
        return _GardnerEstimate(**vars(plain), shares=self._shares)

    @cached_property
    def is_exact(self) -> bool:
        """Whether the residuals are rounding error, which no test should be built on."""
        left, y = self._less_effect_paths()[0], self.first.problem.sample.net
        return bool(left @ left <= max(1e-18 * len(y) * y.var(), 1e-28 * (y @ y)))

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        if self.is_exact:
            values = self._shares.T @ self.first.gaps
            return Uncertainty({}, values, np.zeros((len(values),) * 2))
        return self.errors.uncertainty(self._estimate)

    def _quantity(self, at: int) -> Quantity:
        return self._uncertainty.quantity(self._uncertainty.values[at], np.arange(at + 1) == at)

    def zone(self, zone: int) -> Quantity | None:
        return self._quantity(self._zones.index(zone)) if zone in self._zones else None

    @cached_property
    def _events(self) -> dict[int, int]:
        """The position of each period's mean, if it says anything."""
        moves = np.count_nonzero(self._influence, axis=0)
        return {t: at for at, t in enumerate(self._periods, len(self._zones)) if moves[at]}

    def events(self) -> dict[int, Quantity]:
        return {period: self._quantity(at) for period, at in self._events.items()}

    def pretrend(self) -> Test | None:
        """Of the latest leads. A unit's leads sum to zero, so the earliest adds nothing."""
        leads = [at for period, at in self._events.items() if period < 0][1:][-_TESTED_LEADS:]
        if not leads:
            return None
        values, null = self._uncertainty.values, "trends were parallel before adoption"
        return self._uncertainty.test(values[leads], np.eye(len(values))[leads], null)
