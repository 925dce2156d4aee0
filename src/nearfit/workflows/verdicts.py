"""Whether each regressor's relationship survives geography, and other choices of weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nearfit.data.slopes import variable_slopes
from nearfit.errors import DataError
from nearfit.models.process.gp.models import GP
from nearfit.models.regression.regressors import slope_columns
from nearfit.models.result import Result, fit_sample
from nearfit.progress import announce
from nearfit.resampling.sample import Sample
from nearfit.stats.inference import LEVEL, Quantity

HOLDS_UP, GEOGRAPHY, NO_EVIDENCE = "holds up", "may be only geography", "no evidence"
_FOR_POINTS = ("knn:4", "knn:6", "knn:10", "knn:15")
_FOR_POLYGONS = ("queen", "rook", "queen:2", "knn:6")
_ALTERNATIVES = 3


@dataclass(frozen=True)
class Verdict:
    """A term's slope under three methods. ``recommended`` is a direct impact if effects spill.

    A verdict on a variable's whole effect has the ``terms`` through which the variable acts.
    """

    calibrated: Quantity
    ols: Quantity
    recommended: Quantity
    terms: tuple[str, ...] = ()

    @property
    def verdict(self) -> str:
        if _significant(self.calibrated):
            return HOLDS_UP
        return (
            GEOGRAPHY if _significant(self.ols) or _significant(self.recommended) else NO_EVIDENCE
        )


def _significant(estimate: Quantity) -> bool:
    return estimate.p is not None and estimate.p < 1 - LEVEL


def beyond_a_trend(baseline: Result) -> str | None:
    """What the baseline has that a Gaussian trend in the formula's columns lacks, if anything."""
    if baseline.state.pearson is not None:
        return "counts or binary outcomes"
    if baseline.sample.design.encoder.endogenous:
        return "instruments"
    return "absorbed effects" if "absorbed" in baseline.summarised.details else None


def give_verdicts(baseline: Result, recommended: Result) -> list[dict[str, Verdict]]:
    """Those on the terms, and those on variables' whole effects."""
    weighted = "case weights" if vars(baseline.model).get("case_weights") else None
    if lacking := beyond_a_trend(baseline) or weighted:
        raise DataError(f"the calibrated method takes no {lacking}.")
    announce("Checking each regressor against geography")
    calibrated = fit_sample(GP(), baseline.sample)
    return [each(calibrated, baseline, recommended) for each in (judge, judge_whole)]


def judge(calibrated: Result, ols: Result, recommended: Result) -> dict[str, Verdict]:
    names, impacts = ols.sample.names, recommended.summarised.impacts
    return {
        term: Verdict(
            calibrated.summarised.coefficients[term],
            ols.summarised.coefficients[term],
            impacts[term].direct if term in impacts else recommended.summarised.coefficients[term],
        )
        for term in (names[j] for j in slope_columns(names))
    }


def judge_whole(calibrated: Result, ols: Result, recommended: Result) -> dict[str, Verdict]:
    """The average effect of each variable that enters several terms, as x and its square do.

    Those terms move together, so each alone can be in doubt when the variable is not.
    """
    sample, plain, best = ols.sample, ols.diagnostics.effects, recommended.diagnostics.effects
    found = [
        (name, columns, slopes.mean(axis=0))
        for name, columns, slopes in variable_slopes(sample.design.encoder, sample.frame, True)
        if name in plain and name in best
    ]
    if not found:
        return {}
    weights = np.zeros((len(found), len(sample.names)))
    for row, (_, columns, mean) in zip(weights, found, strict=True):
        row[columns] = mean
    uncertainty = calibrated.state.uncertainty
    sums = [uncertainty.quantity(row @ uncertainty.values, row) for row in weights]
    return {
        name: Verdict(
            whole, plain[name].direct, best[name].direct, tuple(sample.names[j] for j in columns)
        )
        for (name, columns, _), whole in zip(found, sums, strict=True)
    }


@dataclass(frozen=True)
class Refit:
    """One model under one choice of weights."""

    aic: float
    spatial: dict[str, Quantity]
    totals: dict[str, Quantity]

    @classmethod
    def of(cls, result: Result) -> "Refit":
        summary, names = result.summarised, result.sample.names
        table = result.impacts().xs("total", level="impact") if slope_columns(names) else None
        totals = {} if table is None else table.to_dict("index")
        return cls(
            summary.fit["aic"], summary.spatial, {t: Quantity(**e) for t, e in totals.items()}
        )


@dataclass(frozen=True)
class Sensitivity:
    """The total impacts of ``model`` by recipe, the chosen weights first."""

    model: str
    weights: dict[str, Refit]

    @property
    def unsteady(self) -> list[str]:
        """The terms whose total impact changes its sign or its significance with the weights."""
        first, *others = self.weights.values()

        def reading(estimate: Quantity) -> int:
            return _significant(estimate) * (1 if estimate.estimate > 0 else -1)

        return [
            term
            for term, total in first.totals.items()
            if any(reading(other.totals[term]) != reading(total) for other in others)
        ]


def vary_weights(models: Mapping[str, Result], recommended: str, sample: Sample) -> Sensitivity:
    """Refit the recommended model, or if that is OLS the likeliest spatial one, on ``sample``."""
    spatial = [name for name in models if name != "ols"]
    if not spatial:
        raise DataError("no spatial model could be fitted.")
    likeliest = min(spatial, key=lambda name: models[name].summarised.fit["aic"])
    chosen = models[likeliest if recommended == "ols" else recommended]
    own = chosen if sample is chosen.sample else fit_sample(chosen.model, sample)
    found = {sample.graph.label: Refit.of(own)}
    recipes = _FOR_POINTS if sample.locations.polygons is None else _FOR_POLYGONS
    for done, recipe in enumerate([r for r in recipes if r not in found][:_ALTERNATIVES]):
        announce("Trying other weights", done, _ALTERNATIVES)
        other = replace(sample, setting=replace(sample.setting, weights=recipe, weights_id=None))
        try:
            found[recipe] = Refit.of(fit_sample(chosen.model, other))
        except DataError:
            continue  # Too few rows for these weights, or no impacts under them.
    if len(found) < 2:
        raise DataError("the model could be fitted with no others.")
    return Sensitivity(chosen.model.name, found)
