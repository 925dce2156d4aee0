"""Learning from the sales as tasks that can run anywhere: the folds, and the regional models."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, cast

import numpy as np

from nearfit.models.regression.presets import OLS
from nearfit.models.result import Result, fit_sample
from nearfit.models.value.model import Valuer, ValuerFit
from nearfit.models.value.regional import SALES_PER_MODEL, Regional, RegionalFit, detached
from nearfit.numerics.arrays import Ints
from nearfit.numerics.blas import one_blas_thread
from nearfit.progress import announce
from nearfit.resampling.conformal import hold_out
from nearfit.resampling.protocol import Targets
from nearfit.resampling.sample import Sample
from nearfit.workflows.valuation.scheduler import Runner


def by_area(model: Valuer, sample: Sample, sales_per_model: int | None = None) -> Valuer:
    """The model, with a learner for each area if the sales are too many for one."""
    learner = model.learner
    if sales_per_model is None:
        # Least squares is quick at any size, and is chosen for its one table of effects.
        if sample.places is None or isinstance(learner, OLS | Regional):
            return model
        sales_per_model = SALES_PER_MODEL
    regional = Regional(learner, sales_per_model)
    return replace(model, learner=regional) if sample.n > sales_per_model else model


@one_blas_thread()
def fit_folds(model: Valuer, sample: Sample, fold: Ints, folds: int, run: Runner) -> list[Result]:
    """The model of all the sales, and then one without each of the first ``folds`` folds."""
    left_out = range(-1, folds)
    if isinstance(model.learner, Regional):
        return _fit_by_area(model, model.learner, sample, fold, left_out, run)
    fits = run(partial(_fit_with_intervals, model, sample, fold), left_out)
    return list(counted("Learning from the sales", fits, len(left_out)))


def counted(task: str, results: Iterable[Any], total: int) -> Iterator[Any]:
    announce(task, 0, total)
    for done, result in enumerate(results, 1):
        announce(task, done, total)
        yield result


def _fit_without(model: Valuer, sample: Sample, fold: Ints, left_out: int) -> Result:
    kept = sample if left_out < 0 else sample.take(np.flatnonzero(fold != left_out))
    return fit_sample(model, kept)


@one_blas_thread()
def _fit_with_intervals(model: Valuer, sample: Sample, fold: Ints, left_out: int) -> Result:
    result = _fit_without(model, sample, fold, left_out)
    return _with_intervals(result) if left_out < 0 else result


def _with_intervals(result: Result) -> Result:
    # Found once here, not on every machine that predicts.
    _ = result.calibration, result.reach, result.spans
    return result


@dataclass(frozen=True)
class _Planned(Regional):
    """Stops once the areas are drawn, so that each area's model can be a task of its own."""

    def fit(self, sample: Sample) -> RegionalFit:
        return self.plan(sample)


def _fit_by_area(
    model: Valuer, regional: Regional, sample: Sample, fold: Ints, left_out: range, run: Runner
) -> list[Result]:
    planned = replace(model, learner=_Planned(regional.learner, regional.sales_per_model))
    found = run(partial(_fit_without, planned, detached(sample, model.columns()), fold), left_out)
    indexed: list[ValuerFit] = [
        result.state for result in counted("Estimating the price index", found, len(left_out))
    ]
    plans = [cast(RegionalFit, fit.part) for fit in indexed]
    holdout, trials = None, list[tuple[RegionalFit, Targets]]()
    if not regional.is_private:
        holdout, trials = hold_out(plans[0].sample, lambda rest, out: (regional.plan(rest), out))
    plans += [plan for plan, _ in trials]

    areas = (area for plan in plans for area in plan.samples())
    fits = run(partial(fit_sample, regional.learner), areas)
    total = sum(len(plan.rows) for plan in plans)
    parts = iter([result.state for result in counted("Learning the regional models", fits, total)])
    done = [replace(p, model=regional, parts=tuple(islice(parts, len(p.rows)))) for p in plans]

    if holdout is not None:
        announce("Calibrating the intervals")
        tried = zip(done[len(indexed) :], trials, strict=True)
        held_out = np.concatenate([fit.predict(out).mean for fit, (_, out) in tried])
        done[0] = replace(done[0], calibration=holdout.calibration(held_out))
    indexed[0] = replace(indexed[0], sample=sample)
    whole, *without = (
        Result(model, replace(fit, model=model, part=part))
        for fit, part in zip(indexed, done, strict=False)
    )
    return [_with_intervals(whole), *without]
