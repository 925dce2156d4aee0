"""Models scored on rows that they never saw."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from nearfit.errors import DataError
from nearfit.models.base import Model
from nearfit.models.display import Displayable
from nearfit.models.notes import data_notes
from nearfit.numerics.blas import one_blas_thread
from nearfit.progress import announce
from nearfit.resampling.conformal import tails
from nearfit.resampling.protocol import Fold
from nearfit.resampling.sample import Sample
from nearfit.resampling.splits import Split, parse_split
from nearfit.resampling.validation import Failure, Trial, run_trial, training_scores

Splits = str | Split | Iterable[str | Split] | None
NEAR, FAR = "random:5", "blocks:5"
_NOT_WIDENED = (
    "Coverage here is that of the models' own intervals. Predictions widen them in new areas and "
    "later periods, which compare measures."
)
_MOST_FORWARD_FOLDS = 5
_BOUNDS = ("prediction", "low", "high")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayable):
    """Held-out scores by split and model. Tables come as DataFrames; folds count from 1."""

    sample: Sample
    trials: tuple[Trial, ...]
    level: float
    remarks: tuple[str, ...] = ()

    @property
    def failures(self) -> tuple[Failure, ...]:
        return tuple(failure for trial in self.trials for failure in trial.failures)

    @property
    def own_notes(self) -> tuple[str, ...]:
        """The notes on the validation, without those on the data."""
        found = (note for trial in self.trials for note in _trial_notes(trial))
        return (*self.remarks, *map(str, self.failures), *found)

    @property
    def notes(self) -> tuple[str, ...]:
        return (*data_notes(self.sample, self.sample.has_neighbours), *self.own_notes)

    @cached_property
    @one_blas_thread()
    def scores(self) -> pd.DataFrame:
        """A row for each split and model, from the pooled held-out predictions."""
        return pd.DataFrame(
            {"model": model, "split": trial.split, "purpose": trial.purpose}
            | vars(trial.scores(model))
            | {"moran": trial.moran(model)}
            | training_scores(trial.fits[model])
            for trial, model in self._scored()
        )

    @property
    def folds(self) -> pd.DataFrame:
        """A row for each split, model and fold."""
        return pd.DataFrame(
            {"model": model, "split": trial.split, "fold": at + 1}
            | vars(scores)
            | {"train_n": trial.fits[model][at].train_n}
            | training_scores([trial.fits[model][at]])
            for trial, model in self._scored()
            for at, scores in enumerate(trial.fold_scores(model))
        )

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each fold's coefficients and spatial parameters, for the models that have them."""
        rows = [
            (model, trial.split, fold, term, value)
            for trial, model in self._scored()
            for fold, fit in enumerate(trial.fits[model], 1)
            for term, value in fit.parameters.items()
        ]
        return pd.DataFrame(rows, columns=["model", "split", "fold", "term", "estimate"])

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Each model's RMSE less that of the split's ``best``, with a 95% interval."""
        rows = [
            (model, trial.split, trial.best, e.estimate, e.se, e.low, e.high)
            for trial in self.trials
            for model, e in trial.differences().items()
        ]
        numbers = dict.fromkeys(["estimate", "se", "low", "high"], float)
        return pd.DataFrame(rows, columns=["model", "split", "best", *numbers]).astype(numbers)

    @property
    def predictions(self) -> pd.DataFrame:
        """A row for each split, model and held-out row, under the data's own index labels."""
        return pd.concat(
            pd.DataFrame(
                {"model": model, "split": trial.split, **_placing(trial), "observed": trial.y}
                | dict(zip(_BOUNDS, trial.bounds(model), strict=True)),
                index=self.sample.frame.index[trial.positions],
            ).iloc[trial.positions.argsort(kind="stable")]
            for trial, model in self._scored()
        )

    def to_frame(self) -> pd.DataFrame:
        """The predictions beside every input row; blank where a row was dropped or not held out."""
        source, parts = self.sample.source, []
        for trial in self.trials:
            columns = _placing(trial)
            for model in trial.fits:
                names = (f"{model}_{bound}" for bound in _BOUNDS)
                columns |= dict(zip(names, trial.bounds(model), strict=True))
            part = pd.DataFrame(columns, index=self.sample.design.rows[trial.positions])
            part = part.astype({"fold": "Int64"}).reindex(range(len(source)))
            parts.append(part.add_prefix(trial.split.replace(":", "_") + "_"))
        return pd.concat(parts, axis="columns").set_axis(source.index)

    def _scored(self) -> Iterator[tuple[Trial, str]]:
        return ((trial, model) for trial in self.trials for model in trial.fits)


def read_splits(split: Splits) -> list[Split]:
    """The splits that were asked for, each once; none for the default."""
    given = [split] if isinstance(split, str | Split) else split or ()
    parsed = map(parse_split, given)
    return list({str(one): one for one in parsed}.values())


@one_blas_thread()
def compare_models(
    models: Mapping[str, Model],
    sample: Sample,
    split: Splits = None,
    level: float = 0.9,
    widen: bool = True,
) -> Comparison:
    """Refit the models on the folds of each split: by default, near the data and in a new area.

    To ``widen`` the intervals as ``predict`` does takes several more refits in each fold.
    """
    tails(level)  # A bad level is refused once, and so are bad weights.
    if sample.has_neighbours:
        _ = sample.graph
    announce("Making the folds")
    plans = [(one, one.folds(sample)) for one in read_splits(split)]
    remarks: tuple[str, ...] = ()
    if not plans:
        plans, remarks = _default_plans(sample)
        # Those splits hold out whole units, whose fixed effects nothing can know.
        follows = sample.setting.panel or any(model.is_panel for model in models.values())
        if follows and (future := panel_split(sample)):
            plans.insert(0, (future, future.folds(sample)))
    trials = tuple(run_trial(models, sample, one, folds, level, widen) for one, folds in plans)
    if not any(trial.fits for trial in trials):
        raise DataError(" ".join(map(str, trials[0].failures)))
    return Comparison(sample, trials, level, remarks if widen else (*remarks, _NOT_WIDENED))


def panel_split(sample: Sample) -> Split | None:
    """Forward folds whose first fit has two periods, as unit effects need; None if too short."""
    folds = min(_MOST_FORWARD_FOLDS, sample.layout.periods // 2 - 1)
    return parse_split(f"forward:{folds}") if folds > 0 else None


def _default_plans(sample: Sample) -> tuple[list[tuple[Split, list[Fold]]], tuple[str, ...]]:
    near, far = parse_split(NEAR), parse_split(FAR)
    plans = [(near, near.folds(sample))]
    try:
        return [*plans, (far, far.folds(sample))], ()
    except DataError as error:
        return plans, (f"No spatial split is used, so nothing is known of a new area. {error}",)


def _placing(trial: Trial) -> dict[str, Any]:
    return {"fold": trial.fold} | ({} if trial.distance is None else {"distance": trial.distance})


def _trial_notes(trial: Trial) -> Iterator[str]:
    if (count := len(trial.positions)) < trial.sample.n:
        yield (
            f"{trial.split} holds out {count:,} of the {trial.sample.n:,} rows; "
            "the others are only trained on."
        )
    flagged: dict[tuple[str, int], list[str]] = {}
    for model, fits in trial.fits.items():
        for reason_and_count in sum((Counter(fit.flagged) for fit in fits), Counter()).items():
            flagged.setdefault(reason_and_count, []).append(model)
    for (reason, count), models in flagged.items():
        yield (
            f"On {trial.split}, {count:,} held-out {'row is' if count == 1 else 'rows are'} "
            f"flagged by {', '.join(models)}, and scored all the same: {reason}."
        )
