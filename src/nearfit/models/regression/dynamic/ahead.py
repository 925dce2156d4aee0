"""Forecasts of a dynamic panel: each period's outcomes are the next one's past."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from nearfit.data.formula import parse_variable
from nearfit.errors import DataError
from nearfit.models.regression.dynamic.terms import clock, past_terms_of
from nearfit.models.regression.point import Point
from nearfit.models.regression.prediction.panel import PanelPositions
from nearfit.models.regression.prediction.predict import NewRows
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.sparse.signs import probe_blocks
from nearfit.numerics.sparse.system import SpatialSystem
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.space.periods import links_within_periods

MOST_PERIODS_AHEAD = 500
_EXACT_UNITS, _PROBES = 600, 16


def forecast(fit: Point, picks: Floats, latest: Floats, targets: Targets) -> Prediction:
    """Of targets after the last period, in which the units' outcomes were ``latest``."""
    sample, panel = fit.sample, PanelPositions.of(fit, targets)
    rows, rules = NewRows.of(fit, targets, panel), sample.neighbour_rules
    assert rules is not None
    times, which = np.unique(panel.time, return_inverse=True)
    ahead = clock(np.append(sample.layout.times[-1], times), rules.step)[1:][which]
    if ahead.max() > MOST_PERIODS_AHEAD:
        raise DataError(
            f"A new row lies {ahead.max():,} periods after the data, and forecasts reach "
            f"{MOST_PERIODS_AHEAD}. Check its {sample.setting.time}."
        )
    units = _taking_part(fit, latest, panel.unit)
    course, place = _Course(fit, picks, units, latest[units]), np.searchsorted(units, panel.unit)
    slopes = np.where(course.is_past, 0, fit.beta[: len(sample.names)])
    X, fixed = np.where(course.is_past, 0, rows.X), rows.fixed
    mean, variance = np.zeros((2, len(targets)))
    for step in range(1, ahead.max() + 1):
        known, unseen = ((ahead == step) & (seen == (panel.unit >= 0)) for seen in (True, False))
        course.state_terms(place[known], X[known], fixed[known])
        y, spread = course.advance()
        # Rows of one unit and period are alternatives, and its course follows their mean.
        own = X @ slopes + fixed
        held = course.X @ slopes + course.fixed
        mean[known] = own[known] + (y - held)[place[known]]
        variance[known] = spread[place[known]]
        # A new unit has no past, so it is as unknown as any unit is by its terms alone.
        rest = y - course.X @ slopes
        mean[unseen] = X[unseen] @ slopes + rest.mean()
        variance[unseen] = rest.var() * (1 + 1 / len(y)) + spread.mean()
    flags = panel.flags | rows.flags
    stale = (panel.unit >= 0) & np.isnan(latest[panel.unit])
    skips = np.searchsorted(np.unique(ahead), ahead) + 1 < ahead
    more = {"no outcome in the last period": stale, "terms held through skipped periods": skips}
    flags |= {reason: marked for reason, marked in more.items() if marked.any()}
    sd = np.sqrt(variance + rows.effects_variance)
    return Prediction(mean, sd, sample.n - fit.size, flags)


def _taking_part(fit: Point, latest: Floats, asked: Ints) -> Ints:
    """The units of the last period, those asked for, and the neighbours of any left alone."""
    chosen = np.isfinite(latest)
    chosen[asked[asked >= 0]] = True
    if fit.sample.has_neighbours:
        W = fit.sample.unit_graph.matrix
        while (wanted := (W.T @ (chosen & (W @ chosen == 0)) > 0) & ~chosen).any():
            chosen |= wanted
    return np.flatnonzero(chosen)


@dataclass(eq=False)
class _Course:
    """The ``units``' expected outcomes ``y`` from period to period, and what makes them uncertain.

    A unit keeps its terms ``X`` and its effects ``fixed`` until new rows state others.
    """

    fit: Point
    picks: Floats
    units: Ints
    y: Floats

    def __post_init__(self) -> None:
        fit, sample, layout = self.fit, self.fit.sample, self.fit.sample.layout
        rows, n = layout.latest[self.units], len(self.units)
        self.tau, self.eta, self.rho = self.picks @ fit.values
        self.is_past = self.picks[:, : len(sample.names)].any(axis=0)
        by_unit, by_period = (fit.model.effects != kind for kind in ("time", "unit"))
        periods = fit.levels[by_unit] if by_period else np.zeros(layout.periods)
        self.changes = np.diff(periods)
        self.X = sample.X[rows]
        self.fixed = fit.fixed[rows] + periods[-1] - periods[layout.period[rows]]
        # A unit that the last period lacks starts where it last stood among the others.
        level = np.bincount(layout.period, sample.y) / np.bincount(layout.period)
        self.doubt = np.isnan(self.y) * 2 * np.mean(fit.problem.transformed[1] ** 2)
        guess = sample.y[rows] + level[-1] - level[layout.period[rows]]
        self.y = np.where(np.isnan(self.y), guess, self.y)
        # Effects fix the fit at their own means, so the coefficients' error counts from there.
        Z = np.column_stack([fit.X, sample.graph.lag(sample.y)]) if fit.rhos else fit.X
        self.centre = (Z - fit.problem.within(Z))[rows]
        self.gradient = np.zeros(self.centre.shape)
        self.level_noise = by_unit / np.bincount(layout.unit)[self.units]
        probes = probe_blocks(self.y, n if n <= _EXACT_UNITS else _PROBES)
        self.impulse = self._solve(np.hstack([np.ones((n, 1)), *probes]))
        self.lasting = np.zeros(self.impulse.shape)
        self.shocks, self.walk, self.drift = np.zeros((3, n))

    @cached_property
    def W(self) -> sparse.csr_array:
        if not self.fit.sample.has_neighbours:
            return sparse.csr_array((len(self.units),) * 2)
        cells = self.units, np.zeros_like(self.units)
        return links_within_periods(self.fit.sample.unit_graph, cells, cells)

    @cached_property
    def _system(self) -> SpatialSystem:
        sample = self.fit.sample
        rows = sample.layout.earliest[self.units]
        return SpatialSystem(self.W, None if sample.places is None else sample.locations.xy[rows])

    def _solve(self, V: Floats) -> Floats:
        return self._system.solve(self.rho, V) if self.rho else V

    def _carried(self, V: Floats) -> Floats:
        return self.tau * V + self.eta * (self.W @ V)

    def _past(self) -> Floats:
        """L(y) and L(W(y)). As in the fit, a mean over no neighbours is that of all rows."""
        sample, around = self.fit.sample, self.W @ self.y
        if sample.neighbour_rules and sample.has_neighbours and sample.graph.scaling == "row":
            (term,) = parse_variable(past_terms_of(sample)[1]).neighbour_terms
            around[np.diff(self.W.indptr) == 0] = sample.neighbour_rules.fills[term.nested[0].text]
        return np.column_stack([self.y, around]) @ self.picks[:2, : len(sample.names)]

    def state_terms(self, places: Ints, X: Floats, fixed: Floats) -> None:
        given, which = np.unique(places, return_inverse=True)
        sums = np.zeros((len(given), X.shape[1] + 1))
        np.add.at(sums, which, np.column_stack([X, fixed]))
        means = sums / np.bincount(which)[:, None]
        self.X[given], self.fixed[given] = means[:, :-1], means[:, -1]

    def advance(self) -> tuple[Floats, Floats]:
        """The next period's means and variances."""
        fit = self.fit
        Z = fit.regressors.widen(np.where(self.is_past, self._past(), self.X), self.W)
        self.y = self._solve(Z @ fit.beta + self.fixed)
        Z = np.column_stack([Z, self.W @ self.y]) if fit.rhos else Z
        self.gradient = self._solve(Z - self.centre + self._carried(self.gradient))
        estimation = np.sum(self.gradient @ fit.forecast_covariance()[0] * self.gradient, axis=1)
        # An error passes once, while that of a unit's effect returns in every period.
        self.lasting += self.impulse
        self.shocks += self._squares(self.impulse)
        errors = fit.innovations @ fit.innovations / (fit.sample.n - fit.size)
        errors *= self.shocks + self.level_noise * self._squares(self.lasting)
        # The period effects are taken to go on as a random walk, whose drift is left uncorrected.
        self.walk += self.lasting[:, 0] ** 2
        self.drift += self.lasting[:, 0]
        common = self.changes.var() * self.walk + (self.changes.mean() * self.drift) ** 2
        self.impulse = self._solve(self._carried(self.impulse))
        self.doubt *= self.tau**2
        return self.y, errors + np.maximum(estimation, 0) + common + self.doubt

    def _squares(self, responses: Floats) -> Floats:
        """Few probes measure only the average unit well."""
        found = np.sum(responses[:, 1:] ** 2, axis=1)
        return found if len(found) <= _EXACT_UNITS else np.full(len(found), found.mean())
