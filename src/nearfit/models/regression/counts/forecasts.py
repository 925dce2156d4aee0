"""Counts in later periods: the period's effect carried on, and earlier counts simulated."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from nearfit.data import cells
from nearfit.models.regression.counts.response import CountPrediction
from nearfit.models.regression.point import Point
from nearfit.models.regression.prediction.levels import Levels
from nearfit.models.regression.prediction.predict import NewRows
from nearfit.numerics.arrays import Floats, Ints
from nearfit.resampling.away import Footprint
from nearfit.resampling.nearby import among_fitted, predicting_terms
from nearfit.resampling.protocol import Targets
from nearfit.space.locations import Locations
from nearfit.stats.extrapolation import extrapolate

_PATHS = 32
_CHANCES = (np.arange(_PATHS) + 0.5) / _PATHS
_SHOCKS = special.ndtri(_CHANCES) / special.ndtri(_CHANCES).std()
_LARGEST_MEAN = 1e9  # Paths that explode stop here, where quantiles are still quick to find.


def with_later_effects(rows: NewRows) -> tuple[NewRows, Floats, Floats]:
    """Rows of later periods take the last period's effect. With them come the change that is
    expected in it by then, and the variance of that."""
    fit, sample = rows.fit, rows.fit.sample
    change, variance = np.zeros((2, len(rows.targets)))
    columns = [each.columns for each in sample.design.encoder.effects]
    if (period := (sample.setting.time or "",)) not in columns:
        return rows, change, variance
    at, horizon = columns.index(period), Footprint(sample).horizon(rows.targets)
    if not (later := horizon > 0).any():
        return rows, change, variance
    times, first = np.unique(sample.times.values, return_index=True)
    periods = sample.design.groups[at][first]
    if len(np.unique(periods)) < len(periods):  # Such as the month of the year, which recurs.
        return rows, change, variance
    path, codes = fit.levels[at][periods], list(rows.levels.codes)
    mean, variance[later] = extrapolate(times, path, times[-1] + horizon[later])
    change[later], codes[at] = mean - path[-1], np.where(later, periods[-1], codes[at])
    return replace(rows, levels=Levels(fit, codes)), change, variance


def simulated_paths(
    fit: Point, frame: pd.DataFrame, forecast: Callable[[Targets], CountPrediction]
) -> tuple[pd.DataFrame, Floats] | None:
    """For new rows whose earlier counts lie in the future too: the frame with those terms along
    one path, and draws (rows, paths) of the log mean or log odds, NaN in the other rows.

    Each path keeps one error of the estimates throughout, and draws its counts period by period.
    """
    sample, (name, *_) = fit.sample, fit.sample.design.encoder.outcome_columns
    if not (fit.problem.earlier_outcomes and len(frame)):
        return None
    terms, everything = predicting_terms(sample), Targets(frame, None, np.arange(len(frame)))
    around, table, position = among_fitted(sample, frame, terms)
    horizon, observed = Footprint(sample).horizon(everything), cells.as_numbers(table[name])
    unknown = (horizon > 0) & np.isnan(observed[position])
    steps = np.unique(horizon[horizon >= horizon[unknown].min(initial=np.inf)])
    if len(steps) < 2 or not np.array_equal(sample.numbers(name), sample.y):
        return None
    places, slopes_only = _places(fit, frame), replace(sample.design.encoder, effects=())
    outcomes, predictors = np.tile(observed, (_PATHS, 1)), np.full((len(frame), _PATHS), np.nan)
    plain = pd.DataFrame({n: frame[cells.find_column(frame, n)] for n in slopes_only.columns})
    plain.attrs = frame.attrs
    random, units = np.random.default_rng([sample.setting.seed, 7]), _by_unit(fit, frame)

    def along(path: int, rows: pd.DataFrame = plain) -> pd.DataFrame:
        found = around.worked_out(table.assign(**{name: outcomes[path]}), terms)
        return rows.assign(**{term.text: found[term.text].to_numpy()[position] for term in terms})

    for step in steps:
        targets = Targets(along(0, frame), places, units[horizon[units] == step])
        targets = targets.take(np.asarray(np.isfinite(targets.encode(sample).X).all(axis=1)))
        if not len(targets):
            continue
        first, rows = forecast(targets), targets.rows
        eta = special.logit(first.draws) if first.trials is not None else np.log(first.draws)
        draws = eta.mean(axis=1)[:, None] + eta.std(axis=1)[:, None] * _SHOCKS
        if step > steps[0]:
            own, tables = NewRows.of(fit, targets), [along(at).iloc[rows] for at in range(_PATHS)]
            each = np.split(slopes_only.encode(pd.concat(tables)).X, _PATHS)
            trends = np.column_stack([replace(own, X=X).linked().trend for X in each])
            predictors[rows] = draws = draws + trends - trends[:, :1]
        chances = random.permuted(np.tile(_CHANCES, (len(rows), 1)), axis=1)
        blank = unknown[rows]
        outcomes[:, position[rows[blank]]] = _counts(first, draws, chances)[blank].T
    return along(_PATHS // 2, frame), predictors


def _places(fit: Point, frame: pd.DataFrame) -> Locations | None:
    own, fitted = Locations.from_frame(frame), fit.sample.places
    return None if own is None or fitted is None else own.to_crs(fitted.crs)


def _by_unit(fit: Point, frame: pd.DataFrame) -> Ints:
    """The rows in an order that is not their own, so that shuffling them changes no draw."""
    id = fit.sample.setting.id
    return np.argsort(frame[id].astype(str).to_numpy()) if id else np.arange(len(frame))


def _counts(like: CountPrediction, eta: Floats, chances: Floats) -> Floats:
    """Quantiles of counts that are as dispersed as those of ``like``."""
    from scipy import stats

    if like.trials is not None:
        return stats.binom.ppf(chances, like.trials[:, None], special.expit(eta))
    mean = np.exp(np.minimum(eta, np.log(_LARGEST_MEAN)))
    if like.theta is None:
        return stats.poisson.ppf(chances, mean)
    theta = like.theta[:, :1]
    return stats.nbinom.ppf(chances, theta, theta / (theta + mean))
