"""By how much intervals must widen away from the data, as held-out areas and periods show.

The model is refitted without whole areas, or without its later periods. Each held-out row needs
some multiple of its interval's width to be covered, and the multiple that serves nine rows in ten
is found in bands of remoteness or of horizon.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.threads import each
from nearfit.progress import announce, listening
from nearfit.resampling.away import AwayFold, Footprint, area_folds, later_folds
from nearfit.resampling.conformal import Calibration, band_edges, plain_interval
from nearfit.resampling.protocol import Learner, Prediction, Predictor, Targets

Axis = Literal["remoteness", "horizon"]

_LEVEL, _HIGHEST_LEVEL = 0.9, 0.95
_FEWEST_IN_BAND, _MOST_BANDS = 40, 5
_FEWEST_IN_FOLD = 10


@runtime_checkable
class _Counts(Protocol):
    """A prediction of whole numbers from 0 to ``trials``."""

    trials: Floats | None


@dataclass(frozen=True, eq=False)
class Widening:
    """The ``factors`` by which widths grow at the ``knots``, from 1 at 0."""

    knots: Floats
    factors: Floats

    def added(self, away: Floats) -> Floats:
        """The share by which the variance grows: past the last knot, in proportion to ``away``."""
        within = np.interp(away, self.knots, self.factors) ** 2 - 1
        return within * np.maximum(away / self.knots[-1], 1)

    def check(self) -> None:
        knots, factors = self.knots, self.factors
        shaped = knots.ndim == 1 and knots.shape == factors.shape and len(knots) > 1
        if not (shaped and knots[0] == 0 and (np.diff(knots) > 0).all() and (factors >= 1).all()):
            raise ValueError("the widening of its intervals is no curve")


def widened(
    prediction: Prediction, low: Floats, high: Floats, factor: Floats
) -> tuple[Floats, Floats]:
    """The interval at ``factor`` times its width. One of counts stays whole and possible."""
    more = np.where(factor > 1, (factor - 1) * _half_width(prediction, low, high), 0)
    low, high = low - more, high + more
    if isinstance(prediction, _Counts):
        most = np.inf if prediction.trials is None else prediction.trials
        counts = np.maximum(np.ceil(low - 0.5), 0), np.minimum(np.floor(high + 0.5), most)
        return np.where(more > 0, counts[0], low), np.where(more > 0, counts[1], high)
    return low, high


def _half_width(prediction: Prediction, low: Floats, high: Floats) -> Floats:
    """A count stands for all that rounds to it."""
    return (high - low + isinstance(prediction, _Counts)) / 2


def covering_size(sizes: Floats, groups: Ints, level: float, highest: float = 1.0) -> float:
    """The size that a row of a new group stays within, with the chance ``level``.

    Of n independent sizes it is the one of rank level (n + 1). Rows of one area or period miss
    together, so n is the number of independent rows whose share of misses would vary as much.
    """
    ordered, n = np.sort(sizes), len(sizes)
    missed = sizes > ordered[int(level * (n - 1))]
    groups = np.unique(groups, return_inverse=True)[1]
    count, share, worth = groups.max() + 1, missed.mean(), float(n)
    if count > 1 and (spread := np.sum(np.bincount(groups, missed - share) ** 2)) > 0:
        worth = np.clip(share * (1 - share) * n**2 * (count - 1) / (count * spread), count, n)
    rank = np.ceil(min(level * (1 + 1 / worth), highest) * n - 1e-7)
    return float(ordered[max(int(rank), 1) - 1])


@dataclass(frozen=True, eq=False)
class _Needs:
    """The multiples of their intervals that a fold's rows needed, and those of its control."""

    away: Floats
    groups: Ints
    multiples: Floats
    control: Floats


def learn_widening(
    model: Learner, fitted: Predictor, axis: Axis, kinds: Sequence[Calibration | None]
) -> list[Widening | None]:
    """One for each kind of interval: a conformal calibration, or None for the model's own.

    It is None where too few rows can be held out that far, or none needs a wider interval.
    """
    sample = fitted.sample
    if np.isin(sample.y, (0, 1)).all():  # An interval of a yes or a no has nowhere to go.
        return [None] * len(kinds)

    def run(fold: AwayFold) -> list[_Needs | None]:
        try:
            with listening(None):
                return _try_fold(model, fitted, fold, axis, kinds)
        except DataError:  # Too few rows or periods are left for this model; other folds may do.
            return [None] * len(kinds)

    folds = area_folds(sample) if axis == "remoteness" else later_folds(sample)
    if sum(len(fold.test) for fold in folds) < _FEWEST_IN_BAND:
        return [None] * len(kinds)
    task = f"Trying the model on held-out {'areas' if axis == 'remoteness' else 'periods'}"
    tried = []
    announce(task, 0, len(folds))
    for needs in each(run, folds):
        tried.append(needs)
        announce(task, len(tried), len(folds))
    return [_curve([*filter(None, needs)]) for needs in zip(*tried, strict=True)]


def _try_fold(
    model: Learner,
    fitted: Predictor,
    fold: AwayFold,
    axis: Axis,
    kinds: Sequence[Calibration | None],
) -> list[_Needs | None]:
    sample, rows = fitted.sample, np.concatenate([fold.test, fold.control])
    extent, targets = Footprint(sample.take(fold.train)), Targets.held_out(sample, rows)
    tested, far = np.arange(len(rows)) < len(fold.test), extent.remoteness(targets)
    # The two widenings add up, so neither may learn from rows that need the other.
    away = far if axis == "remoteness" else extent.horizon(targets) * (far == 0)
    if np.count_nonzero(away) < _FEWEST_IN_FOLD:
        return [None] * len(kinds)
    refit = fitted.refit(model, extent.sample)
    prediction, found = refit.predict(targets), list[_Needs | None]()
    for kind in kinds:
        if kind is None and prediction.sd is None:
            found.append(None)
            continue
        blind = kind and kind.for_refit(refit, sample, fold.hidden)
        low, high = plain_interval(refit.sample, targets, prediction, _LEVEL, blind)
        with np.errstate(divide="ignore", invalid="ignore"):
            needed = np.abs(sample.y[rows] - (low + high) / 2) / _half_width(prediction, low, high)
        kept = np.flatnonzero(tested & (away > 0) & np.isfinite(needed))
        # A refit has its own intervals, but borrows conformal ones from a fit to more rows.
        control = needed[~tested & (far == 0) & np.isfinite(needed) & (kind is not None)]
        found.append(_Needs(away[kept], fold.groups[kept], needed[kept], control))
    return found


def _curve(folds: list[_Needs]) -> Widening | None:
    if sum(len(fold.away) for fold in folds) < _FEWEST_IN_BAND:
        return None
    away, groups, multiples, control = (
        np.concatenate([getattr(fold, name) for fold in folds])
        for name in ("away", "groups", "multiples", "control")
    )
    if len(control) >= _FEWEST_IN_BAND:
        multiples = multiples / max(np.quantile(control, _LEVEL), 1)
    band = np.searchsorted(band_edges(away, _FEWEST_IN_BAND, _MOST_BANDS), away)
    bands = [band == index for index in range(band.max() + 1)]
    knots = np.array([0, *(away[rows].mean() for rows in bands)])
    factors = [covering_size(multiples[b], groups[b], _LEVEL, _HIGHEST_LEVEL) for b in bands]
    # The furthest bands hold the fewest areas or periods, which may have been easy by luck.
    rising = np.maximum.accumulate(np.array([1.0, *factors]))
    return Widening(knots, rising) if rising[-1] > 1 else None
