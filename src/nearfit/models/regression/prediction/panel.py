"""New rows of a panel, in units and periods that it has seen or not.

In a period of the fit, a row's neighbours are the fitted rows. In any other, they are the new rows
of that period, solved together, and the units of the latest earlier period as they then stood.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from nearfit.data.dates import parse_times
from nearfit.errors import DataError
from nearfit.models.regression.point import Point
from nearfit.models.regression.regressors import INTERCEPT
from nearfit.numerics.absorb import group_sums
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.numerics.sparse.system import SpatialSystem
from nearfit.resampling.protocol import Targets
from nearfit.resampling.sample import Sample
from nearfit.space import align
from nearfit.space.periods import links_within_periods


def _means(codes: Ints, values: Floats) -> Floats:
    return (group_sums(values, codes).T / np.bincount(codes)).T


@dataclass(frozen=True, eq=False)
class PanelPositions:
    """Where the targets stand. ``unit`` is -1 if unseen; ``period`` is the latest fitted one not
    after ``time``, or else the first, and lies ``steps`` periods away."""

    fit: Point
    unit: Ints
    period: Ints
    time: Floats
    steps: Floats
    undated: Bools

    @classmethod
    def of(cls, fit: Point, targets: Targets) -> "PanelPositions":
        sample = fit.sample
        for option, name in (("id", sample.setting.id), ("time", sample.setting.time)):
            if name not in targets.source.columns:
                raise DataError(f"The new rows need the column {name!r}, the panel's `{option}=`.")
        layout, ids = sample.layout, sample.column(str(sample.setting.id))
        codes, asked = pd.factorize(targets.frame[sample.setting.id])
        known = pd.Index(ids.iloc[layout.earliest].to_numpy())
        unit = np.append(align.positions_in(known, pd.Index(asked)), -1)[codes]
        times = parse_times(targets.source[sample.setting.time])
        if times.is_date != sample.times.is_date and np.isfinite(times.values).any():
            kind = "dates" if sample.times.is_date else "numbered periods"
            raise DataError(f"{sample.setting.time!r} must hold {kind}, as it did in the fit.")
        spacing, time = np.median(np.diff(layout.times)), times.values[targets.rows]
        undated = np.isnan(time)
        time = np.where(undated, layout.times[-1] + spacing, time)
        period = np.maximum(np.searchsorted(layout.times, time, side="right") - 1, 0)
        return cls(fit, unit, period, time, np.abs(time - layout.times[period]) / spacing, undated)

    @property
    def _by_unit(self) -> bool:
        return self.fit.model.effects in ("unit", "both")

    @property
    def _by_period(self) -> bool:
        return self.fit.model.effects in ("time", "both")

    @property
    def codes(self) -> list[Ints]:
        """The rows' levels in the panel's own sets of effects."""
        return [self.unit] * self._by_unit + [self.period] * self._by_period

    @property
    def flags(self) -> dict[str, Bools]:
        found = {"unseen unit": self.unit < 0, "unseen period": self.steps > 0}
        found[f"blank {self.fit.sample.setting.time}"] = self.undated
        return {reason: rows for reason, rows in found.items() if rows.any()}

    def links(self, view: Sample) -> sparse.csr_array:
        """The rows' weights on the fitted rows, and then on each other. An unseen unit has none."""
        layout, m = view.layout, len(self.unit)
        later = np.unique(self.time, return_inverse=True)[1] + layout.periods
        period, seen = np.where(self.steps > 0, later, self.period), np.flatnonzero(self.unit >= 0)
        # A unit's first row in a new period stands for it; a unit with none stands as it last did.
        cells = pd.Index(period[seen] * layout.units + self.unit[seen])
        new = seen[(self.steps[seen] > 0) & ~cells.duplicated()]
        ends = [(layout.unit, layout.period, np.arange(view.n))]
        ends.append((self.unit[new], period[new], view.n + new))
        for at in np.unique(period[new]):
            here = new[period[new] == at]
            held = (layout.period == self.period[here[0]]) & ~np.isin(layout.unit, self.unit[here])
            ends.append((layout.unit[held], np.full(held.sum(), at), np.flatnonzero(held)))
        units, periods, rows = map(np.concatenate, zip(*ends, strict=True))
        found = links_within_periods(
            view.unit_graph, (self.unit[seen], period[seen]), (units, periods)
        ).tocoo()
        return sparse.csr_array((found.data, (seen[found.row], rows[found.col])), (m, view.n + m))

    def _passed_on(self, X: Floats, y: Floats) -> Floats:
        """What each row adds to its neighbours' outcomes, for each unit of weight."""
        return X @ self.fit.regressors.split(self.fit.beta)[1][0] + (self.fit.rho or 0.0) * y

    def received(self, X: Floats, alone: Floats, lags: Floats | None) -> Floats | float:
        """From the neighbours. An unseen unit, which has no place in the weights, gets the average
        of its period. ``alone`` is each row's prediction without them, and ``lags`` are its lagged
        terms where bystanders count in them."""
        fit, sample, layout = self.fit, self.fit.sample, self.fit.sample.layout
        if not (fit.spatial or fit.regressors.lagged):
            return 0.0
        passed = self._passed_on(sample.X, sample.y)
        typical = _means(layout.period, passed)[self.period]
        received = self._from_fitted(passed, (fit.lam or 0.0) * (sample.y - fit.trend))
        if lags is not None:
            chosen = fit.problem.widely_lagged
            theta = fit.beta[len(sample.names) :][chosen]
            narrow = sample.X[:, np.array(fit.regressors.lagged)[chosen]] @ theta
            received += np.nan_to_num(lags @ theta - self._from_fitted(narrow, 0.0))
        new = (self.unit >= 0) & (self.steps > 0)
        for time in np.unique(self.time[new]) if fit.spills_over else ():
            at = new & (self.time == time)
            received[at] = self._solve_period(at, X, alone, float(typical[at][0]))
        return received

    def _from_fitted(self, passed: Floats, errors: Floats | float) -> Floats:
        """What the fitted rows of each target's period pass on to it."""
        sample, layout = self.fit.sample, self.fit.sample.layout
        received = _means(layout.period, sample.graph.lag(passed))[self.period]
        rows = np.flatnonzero((self.unit >= 0) & (self.steps == 0))
        origins, ends = (self.unit[rows], self.period[rows]), (layout.unit, layout.period)
        links = links_within_periods(sample.unit_graph, origins, ends)
        typical = _means(layout.period, passed)[self.period[rows]]
        missing = self._missing_weight(self.unit[rows], links.sum(axis=1))
        received[rows] = links @ (passed + errors) + missing * typical
        return received

    def _missing_weight(self, unit: Ints, sums: Floats) -> Floats:
        """The weight that a unit always had and now lacks. A typical neighbour stands in for it."""
        fit = self.fit
        if f"lag.{INTERCEPT}" in fit.regressors.names or not fit.model.lags_intercept:
            return np.zeros(len(unit))
        return _means(fit.sample.layout.unit, fit.sample.graph.row_sums)[unit] - sums

    def _solve_period(self, at: Bools, X: Floats, alone: Floats, typical: float) -> Floats:
        """What the targets ``at`` one unseen period receive, by the model's reduced form."""
        fit, sample, layout = self.fit, self.fit.sample, self.fit.sample.layout
        given, which = np.unique(self.unit[at], return_inverse=True)
        held = np.flatnonzero((layout.period == self.period[at][0]) & ~np.isin(layout.unit, given))
        lags = fit.X[held, len(sample.names) :] @ fit.beta[len(sample.names) :]
        # Several rows of one unit and period are alternatives; its neighbours see their mean.
        unit = np.concatenate([given, layout.unit[held]])
        traits = np.vstack([_means(which, X[at]), sample.X[held]])
        y = np.concatenate([_means(which, alone[at]), fit.trend[held] - lags])
        period = unit, np.zeros_like(unit)
        W = links_within_periods(sample.unit_graph, period, period)
        stand_in = self._missing_weight(unit, W.sum(axis=1)) * typical
        y += W @ self._passed_on(traits, np.zeros(len(unit))) + stand_in
        if fit.rho:
            y = SpatialSystem(W).solve(fit.rho, y)
        return (W @ self._passed_on(traits, y) + stand_in)[which]

    def error_variance(self, weights: Floats) -> Floats:
        fit, sample, layout = self.fit, self.fit.sample, self.fit.sample.layout
        e, df = fit.innovations, sample.n - fit.size
        periods = fit.levels[self._by_unit] if self._by_period else np.zeros(layout.periods)
        sigma2 = e @ e / df
        uncertain = 1 / weights + self._by_unit / np.bincount(layout.unit, fit.precision)[self.unit]
        uncertain += self._by_period / np.bincount(layout.period, fit.precision)[self.period]
        variance = sigma2 * uncertain
        if (new := self.steps > 0).any():
            # No neighbour's error is known there, and errors that persist stray from a unit's mean.
            a = sum(fit.spatial.values())
            errors = sample.system.solve(a, fit.residuals) if a else fit.residuals
            variance[new] = errors @ (fit.precision * errors) / df * uncertain[new]
            ahead = np.minimum(np.ceil(self.steps), layout.periods - 1)
            for steps in np.unique(ahead[new]):
                at = ahead == steps
                variance[at] = np.maximum(variance[at], self._past_error(errors, int(steps)))
        if (unseen := self.unit < 0).any() and fit.model.effects:
            rest = sample.net - sample.X @ fit.regressors.split(fit.beta)[0]
            rest -= periods[layout.period]
            spread = rest.var() * (layout.units + 1) / (layout.units - 1)
            spread += sigma2 / fit.precision.mean() / layout.units
            variance[unseen] = np.maximum(spread, variance[unseen])
        changes = np.diff(periods) / (1 - fit.rho * fit.problem.contrasts.row_sum if fit.rho else 1)
        # The period effects are taken to go on as a random walk, whose drift is left uncorrected.
        return variance + changes.var() * self.steps + (changes.mean() * self.steps) ** 2

    def _past_error(self, errors: Floats, steps: int) -> float:
        """The mean squared gap of the last period's errors from their means ``steps`` earlier."""
        layout = self.fit.sample.layout
        early, last = layout.period < layout.periods - steps, layout.period == layout.periods - 1
        counts = np.bincount(layout.unit, early)[layout.unit]
        if not (self._by_unit and (last := last & (counts > 0)).any()):
            return 0.0
        means = np.bincount(layout.unit, errors * early)[layout.unit[last]] / counts[last]
        return float(np.mean((errors[last] - means) ** 2))
