"""The out-of-fold loop: all models are refitted on the same folds, and predict the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.blas import one_blas_thread
from nearfit.numerics.threads import each
from nearfit.progress import announce, listening
from nearfit.resampling.conformal import distance_to_data
from nearfit.resampling.intervals import predict_with_intervals
from nearfit.resampling.protocol import Fold, Learner, Predictor, Targets
from nearfit.resampling.sample import Sample
from nearfit.resampling.splits import Split
from nearfit.stats.inference import Quantity
from nearfit.stats.scores import (
    Scores,
    compact_groups,
    moran_size,
    r_squared,
    rmse_difference,
    variance,
)

# Few enough that each area is large beside the reach of the errors' correlation.
_AREAS = 8


class Explained(Predictor, Protocol):
    @property
    def residuals(self) -> Floats: ...

    def parameters(self) -> dict[str, float]: ...


class Candidate(Learner, Protocol):
    def fit(self, sample: Sample) -> Explained: ...


@dataclass(frozen=True, eq=False)
class FoldFit:
    """All that is kept of one model in one fold. ``flagged`` counts held-out rows by reason."""

    bounds: Floats  # (3, held-out rows): the prediction, and its interval's ends
    train_n: int
    train_mse: float
    train_variance: float
    parameters: dict[str, float]
    flagged: dict[str, int]


@dataclass(frozen=True)
class Failure:
    """Why a model has no score on a split: ``cause`` is that of the first of its ``folds``."""

    model: str
    split: str
    folds: tuple[int, ...]
    cause: str

    def __str__(self) -> str:
        others = f" and {len(self.folds) - 1} more" if len(self.folds) > 1 else ""
        return (
            f"{self.model} has no score on {self.split}, as it failed in fold "
            f"{self.folds[0]}{others}: {self.cause}"
        )


@dataclass(frozen=True, eq=False)
class Trial:
    """One split's held-out rows, fold after fold, and the models that predicted all of them.

    ``positions`` are in the sample, ``fold`` counts from 1, and ``distance`` is to the nearest
    training row, where there are locations.
    """

    sample: Sample
    split: str
    purpose: str
    positions: Ints
    fold: Ints
    distance: Floats | None
    fits: dict[str, list[FoldFit]]
    failures: tuple[Failure, ...]

    @property
    def y(self) -> Floats:
        return self.sample.y[self.positions]

    def bounds(self, model: str) -> Floats:
        return np.hstack([fit.bounds for fit in self.fits[model]])

    def errors(self, model: str) -> Floats:
        return self.y - self.bounds(model)[0]

    def scores(self, model: str) -> Scores:
        """Of the pooled predictions: a mean of the folds' r2 would measure something else."""
        return Scores.of(self.y, *self.bounds(model))

    def fold_scores(self, model: str) -> list[Scores]:
        outcomes = np.split(self.y, np.flatnonzero(np.diff(self.fold)) + 1)
        return [Scores.of(y, *f.bounds) for y, f in zip(outcomes, self.fits[model], strict=True)]

    def moran(self, model: str) -> float:
        if not self.sample.has_neighbours:
            return np.nan
        among = self.sample.graph.matrix[self.positions][:, self.positions]
        return moran_size(self.errors(model), among)

    @property
    def best(self) -> str:
        return min(self.fits, key=lambda model: self.scores(model).rmse)

    def differences(self) -> dict[str, Quantity]:
        """Each other model's RMSE less the best one's."""
        if len(self.fits) < 2:
            return {}
        # Rows of a fold share a fit; rows of an area, or a unit, share whatever it missed.
        best, groupings = self.best, (self.fold, areas(self.sample, _AREAS)[self.positions])
        return {
            model: rmse_difference(self.errors(model), self.errors(best), groupings)
            for model in self.fits
            if model != best
        }


def training_scores(fits: Sequence[FoldFit]) -> dict[str, float]:
    """How the fits did on their own training rows, pooled."""
    squared, spread = np.average(
        [(fit.train_mse, fit.train_variance) for fit in fits],
        axis=0,
        weights=[fit.train_n for fit in fits],
    )
    return {"train_r2": r_squared(squared, spread), "train_rmse": squared**0.5}


def areas(sample: Sample, count: int) -> Ints:
    """Each row's area, keeping a unit's rows together. With no locations, each unit is one."""
    units = sample.units
    if sample.places is None:
        return units
    _, first_rows = np.unique(units, return_index=True)
    return compact_groups(sample.locations.flat[first_rows], count)[units]


@one_blas_thread()
def run_trial(
    models: Mapping[str, Candidate],
    sample: Sample,
    split: Split,
    folds: Sequence[Fold],
    level: float,
    widen: bool = True,
) -> Trial:
    """A thread holds one fold's sample and one fit at a time; only predictions outlive them."""
    task = f"Validating on {split}"
    announce(task, 0, len(folds))
    distances, outcomes = [], []
    for distance, by_model in each(
        lambda fold: _run_fold(models, sample, fold, level, widen), folds
    ):
        distances.append(distance)
        outcomes.append(by_model)
        announce(task, min(len(outcomes), len(folds) - 1), len(folds))
    fits, failures = {}, []
    for name in models:
        own = [by_model[name] for by_model in outcomes]
        if causes := {at: cause for at, cause in enumerate(own, 1) if isinstance(cause, str)}:
            failures.append(Failure(name, str(split), tuple(causes), causes[min(causes)]))
        else:
            fits[name] = [fit for fit in own if isinstance(fit, FoldFit)]
    return Trial(
        sample,
        str(split),
        split.purpose,
        np.concatenate([fold.test for fold in folds]),
        np.repeat(np.arange(1, len(folds) + 1), [len(fold.test) for fold in folds]),
        np.concatenate(distances) if sample.has_distances else None,
        fits,
        tuple(failures),
    )


def _run_fold(
    models: Mapping[str, Candidate], sample: Sample, fold: Fold, level: float, widen: bool
) -> tuple[Floats, Mapping[str, FoldFit | str]]:
    """The held-out rows' distances, and each model's fit or the cause of its failure."""
    targets = Targets.held_out(sample, fold.test)
    try:
        training = sample.take(fold.train)
    except DataError as error:
        return np.full(len(targets), np.nan), dict.fromkeys(models, str(error))
    outcomes: dict[str, FoldFit | str] = {}
    with listening(None):  # A model's own steps would drown the count of folds.
        for name, model in models.items():
            try:
                outcomes[name] = _fit_fold(model, training, targets, level, widen)
            except DataError as error:
                outcomes[name] = str(error)
            except Exception as error:  # Anyone's regressor may be here, raising anything.
                outcomes[name] = f"{type(error).__name__}: {error}"
    return distance_to_data(training, targets), outcomes


def _fit_fold(
    model: Candidate, training: Sample, targets: Targets, level: float, widen: bool
) -> FoldFit:
    fitted = model.fit(training)
    prediction, low, high = predict_with_intervals(model, fitted, targets, level, widen)
    if blank := np.sum(~np.isfinite(prediction.mean) | np.isnan(low) | np.isnan(high)):
        raise DataError(f"it left {blank:,} of {len(targets):,} held-out rows unpredicted.")
    flags = targets.encode(training).flags | prediction.flags
    return FoldFit(
        np.stack([prediction.mean, low, high]),
        training.n,
        float(np.mean(fitted.residuals**2)),
        variance(training.y),
        fitted.parameters(),
        {reason: int(rows.sum()) for reason, rows in flags.items() if rows.any()},
    )
