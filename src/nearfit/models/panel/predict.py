"""Prediction from a panel, for units and periods that it has seen or not.

In a period of the fit, a row's neighbours are the fitted rows. In any other, they are the new rows
of that period, solved together, and the units of the latest earlier period as they then stood.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nearfit.data.dates import parse_times
from nearfit.errors import DataError
from nearfit.models.panel.inference import sums_by
from nearfit.models.regression.regressors import INTERCEPT
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.numerics.sparse.system import SpatialSystem
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.space import align
from nearfit.space.periods import links_within_periods

if TYPE_CHECKING:
    from nearfit.models.panel.fitted import PanelFit


@dataclass(frozen=True, eq=False)
class _Cells:
    """Where the targets stand. ``unit`` is -1 if unseen; ``period`` is the latest fitted one not
    after ``time``, or else the first, and lies ``steps`` periods away."""

    unit: Ints
    period: Ints
    time: Floats
    steps: Floats

    @classmethod
    def of(cls, sample: Sample, targets: Targets) -> "_Cells":
        for option, name in (("--id", sample.setting.id), ("--time", sample.setting.time)):
            if name not in targets.source.columns:
                raise DataError(f"The new rows need the column {name!r}, the panel's {option}.")
        layout, ids = sample.layout, sample.column(str(sample.setting.id))
        codes, asked = pd.factorize(targets.frame[sample.setting.id])
        known = pd.Index(ids.iloc[layout.earliest].to_numpy())
        unit = np.append(align.positions_in(known, pd.Index(asked)), -1)[codes]
        times = parse_times(targets.source[sample.setting.time])
        if times.is_date != sample.times.is_date and np.isfinite(times.values).any():
            kind = "dates" if sample.times.is_date else "numbered periods"
            raise DataError(f"{sample.setting.time!r} must hold {kind}, as it did in the fit.")
        spacing, time = np.median(np.diff(layout.times)), times.values[targets.rows]
        time = np.where(np.isnan(time), layout.times[-1] + spacing, time)
        period = np.maximum(np.searchsorted(layout.times, time, side="right") - 1, 0)
        return cls(unit, period, time, np.abs(time - layout.times[period]) / spacing)


def predict(fit: "PanelFit", targets: Targets) -> Prediction:
    cells, (units, periods) = _Cells.of(fit.sample, targets), fit.levels
    X, seen = targets.encode(fit.sample).X, cells.unit >= 0
    own = X @ fit.regressors.split(fit.beta)[0] + targets.offset(fit.sample)
    mean = own + np.where(seen, units[cells.unit], units.mean()) + periods[cells.period]
    if fit.spatial or fit.regressors.lagged:
        mean = mean + _from_neighbours(fit, cells, X, mean)
    flags = {
        "unseen unit": ~seen,
        "unseen period": cells.steps > 0,
        f"blank {fit.sample.setting.time}": targets.frame[fit.sample.setting.time]
        .isna()
        .to_numpy(),
    }
    sd = np.sqrt(_error_variance(fit, cells) + _slope_variance(fit, cells, X))
    return Prediction(mean, sd, fit.residual_df, {k: v for k, v in flags.items() if v.any()})


def _means(codes: Ints, values: Floats) -> Floats:
    return (sums_by(codes, values).T / np.bincount(codes)).T


def _passed_on(fit: "PanelFit", X: Floats, y: Floats) -> Floats:
    """What each row adds to its neighbours' outcomes, for each unit of weight."""
    return X @ fit.regressors.split(fit.beta)[1] + (fit.rho or 0.0) * y


def _from_neighbours(fit: "PanelFit", cells: _Cells, X: Floats, alone: Floats) -> Floats:
    """An unseen unit, which has no place in the weights, gets the average of its period."""
    sample, layout = fit.sample, fit.sample.layout
    passed = _passed_on(fit, sample.X, sample.y)
    received = _means(layout.period, sample.graph.lag(passed))[cells.period]
    rows = np.flatnonzero((cells.unit >= 0) & (cells.steps == 0))
    errors = (fit.lam or 0.0) * (sample.y - fit.trend)
    origins, ends = (cells.unit[rows], cells.period[rows]), (layout.unit, layout.period)
    links = links_within_periods(sample.unit_graph, origins, ends)
    typical = _means(layout.period, passed)[cells.period]
    missing = _missing_weight(fit, cells.unit[rows], links.sum(axis=1))
    received[rows] = links @ (passed + errors) + missing * typical[rows]
    new = (cells.unit >= 0) & (cells.steps > 0)
    for time in np.unique(cells.time[new]) if fit.spills_over else ():
        at = new & (cells.time == time)
        received[at] = _solve_period(fit, cells, at, X, alone, float(typical[at][0]))
    return received


def _missing_weight(fit: "PanelFit", unit: Ints, sums: Floats) -> Floats:
    """The weight that a unit always had and now lacks. A typical neighbour stands in for it."""
    if f"lag.{INTERCEPT}" in fit.regressors.names or not fit.model.lags_intercept:
        return np.zeros(len(unit))
    return _means(fit.sample.layout.unit, fit.sample.graph.row_sums)[unit] - sums


def _solve_period(
    fit: "PanelFit", cells: _Cells, at: Bools, X: Floats, alone: Floats, typical: float
) -> Floats:
    """What the targets ``at`` one unseen period receive, by the model's reduced form."""
    sample, layout, asked = fit.sample, fit.sample.layout, cells.unit[at]
    given, which = np.unique(asked, return_inverse=True)
    held = np.flatnonzero((layout.period == cells.period[at][0]) & ~np.isin(layout.unit, given))
    lags = fit.X[held, len(sample.names) :] @ fit.beta[len(sample.names) :]
    # Several rows of one unit and period are alternatives; its neighbours see their mean.
    unit = np.concatenate([given, layout.unit[held]])
    traits = np.vstack([_means(which, X[at]), sample.X[held]])
    y = np.concatenate([_means(which, alone[at]), fit.trend[held] - lags])
    period = unit, np.zeros_like(unit)
    W = links_within_periods(sample.unit_graph, period, period)
    stand_in = _missing_weight(fit, unit, W.sum(axis=1)) * typical
    y += W @ _passed_on(fit, traits, np.zeros(len(unit))) + stand_in
    if fit.rho:
        y = SpatialSystem(W).solve(fit.rho, y)
    return (W @ _passed_on(fit, traits, y) + stand_in)[which]


def _error_variance(fit: "PanelFit", cells: _Cells) -> Floats:
    sample, layout, effects = fit.sample, fit.sample.layout, fit.effects
    e, periods = fit.residuals, fit.levels[1]
    sigma2 = e @ e / fit.residual_df
    uncertain = 1 + effects.by_unit / np.bincount(layout.unit)[cells.unit]
    uncertain += effects.by_period / np.bincount(layout.period)[cells.period]
    variance = sigma2 * uncertain
    if (new := cells.steps > 0).any():
        # No neighbour's error is known there, and errors that persist stray from a unit's mean.
        a = sum(fit.spatial.values())
        errors = sample.system.solve(a, e) if a else e
        variance[new] = errors @ errors / fit.residual_df * uncertain[new]
        ahead = np.minimum(np.ceil(cells.steps), layout.periods - 1)
        for steps in np.unique(ahead[new]):
            at = ahead == steps
            variance[at] = np.maximum(variance[at], _past_error(fit, errors, int(steps)))
    if (unseen := cells.unit < 0).any():
        rest = sample.y - sample.offset - sample.X @ fit.regressors.split(fit.beta)[0]
        rest -= periods[layout.period]
        spread = rest.var() * (layout.units + 1) / (layout.units - 1) + sigma2 / layout.units
        variance[unseen] = np.maximum(spread, variance[unseen])
    changes = np.diff(periods) / (1 - fit.rho * fit.correction.row_sum if fit.rho else 1)
    # The period effects are taken to go on as a random walk, whose drift is left uncorrected.
    return variance + changes.var() * cells.steps + (changes.mean() * cells.steps) ** 2


def _past_error(fit: "PanelFit", errors: Floats, steps: int) -> float:
    """The mean squared gap of the last period's errors from their means ``steps`` earlier."""
    layout = fit.sample.layout
    early, last = layout.period < layout.periods - steps, layout.period == layout.periods - 1
    counts = np.bincount(layout.unit, early)[layout.unit]
    if not (fit.effects.by_unit and (last := last & (counts > 0)).any()):
        return 0.0
    means = np.bincount(layout.unit, errors * early)[layout.unit[last]] / counts[last]
    return float(np.mean((errors[last] - means) ** 2))


def _slope_variance(fit: "PanelFit", cells: _Cells, X: Floats) -> Floats:
    """The effects fix the fit at their own means of X; the slopes' error counts from there."""
    sample, k = fit.sample, X.shape[1]
    centres = np.zeros_like(X)
    for j in range(k):
        units, periods = fit.effects.estimate(sample.X[:, j])
        centres[:, j] = np.append(units, units.mean())[cells.unit] + periods[cells.period]
    gaps = X - centres
    return np.einsum("ij,jk,ik->i", gaps, fit.covariance[:k, :k], gaps)
