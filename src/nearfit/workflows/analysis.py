"""The main job: OLS, its tests, the spatial models, and a recommendation."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

import numpy as np

from nearfit.data.catalogue import default_formula
from nearfit.errors import DataError
from nearfit.models.comparison import Comparison, compare_models
from nearfit.models.process.gp.models import GP
from nearfit.models.result import Result, fit_sample
from nearfit.progress import announce
from nearfit.resampling.ranges import residual_variogram
from nearfit.resampling.sample import Sample
from nearfit.resampling.validation import areas
from nearfit.workflows.count_analysis import analyze_counts, family_notes
from nearfit.workflows.findings import Analysis, Reach
from nearfit.workflows.panel_analysis import (
    NO_COUNT_PANELS,
    analyze_panel,
    is_panel,
    repeated_units,
    require_neighbours,
)
from nearfit.workflows.recommend import recommend
from nearfit.workflows.request import prepare
from nearfit.workflows.verdicts import Verdict, judge, judge_whole, vary_weights

Output = TypeVar("Output")

CANDIDATES = ("ols", "slx", "lag", "error", "durbin", "durbin-error", "sac")
# The further checks refit a model a dozen times or more, so large data gets fewer of them.
MOST_WITH_RIVAL = 10_000
MOST_REFITTED = 40_000
PATCHES = 32


def analyze(
    data: Any, formula: str | None = None, *, validate: bool = True, **options: Any
) -> Analysis:
    """Fit OLS and the spatial models and recommend one. ``options`` are as for ``fit``.

    An example has a formula of its own. As in ``fit``, the formula may also come first.
    ``validate=False`` leaves out the held-out scores, the variogram and the other weights.
    ``family`` is ``poisson``, ``negbin`` or ``binomial`` for a count or binary outcome.
    """
    if isinstance(data, str) and "~" in data and formula is not None and not _is_formula(formula):
        data, formula = formula, data
    formula = formula or default_formula(data)
    if formula is None:
        raise DataError("Give a formula that names the outcome and its causes, like 'y ~ a + b'.")
    if (family := options.pop("family", None) or "gaussian") != "gaussian":
        found = analyze_counts(data, formula, family, validate, options)
        if is_panel(formula, data, options):
            return replace(found, remarks=(*found.remarks, NO_COUNT_PANELS))
        return found
    for key in ("penalty", "filter"):
        if options.get(key):
            raise DataError(f"analyze rests on tests, which a {key} rules out. Use fit or compare.")
    if is_panel(formula, data, options):
        return analyze_panel(formula, data, validate, options)
    models, sample = prepare(formula, data, CANDIDATES, options)
    models[0] = replace(models[0], lagged=None)  # type: ignore[call-arg]  # OLS is the baseline.
    announce("Building the weights")
    require_neighbours(sample)
    results: dict[str, Result] = {}
    remarks = [*repeated_units(sample), *family_notes(sample)]
    for done, model in enumerate(models):
        announce(f"Fitting {model.name}", done, len(models))
        try:
            if options.get("case_weights") and not hasattr(model, "case_weights"):
                raise DataError("it takes no case weights.")
            result = fit_sample(model, sample)
        except DataError as error:
            if model.name == "ols":
                raise
            remarks.append(f"The {model.name} model was left out: {error}")
        else:
            _ = result.summarised, result.diagnostics
            results[model.name] = result
    advice = recommend(results)

    def attempt(failure: str, step: Callable[[], Output], wanted: bool = True) -> Output | None:
        """A further check never costs the user the analysis."""
        try:
            return step() if wanted else None
        except DataError as error:
            remarks.append(f"{failure}: {error}")
            return None

    judged = attempt("There are no verdicts", lambda: _verdicts(results, advice.model))
    verdicts, whole = judged or ({}, {})
    reach = attempt("There is no variogram", lambda: _reach(sample), validate)
    part = cache(lambda: _part(sample, remarks))
    sensitivity = attempt(
        "Other weights were not tried",
        lambda: vary_weights(results, advice.model, part()),
        validate,
    )
    validation = attempt(
        "The models were not validated", lambda: _validate(results, advice.model, part()), validate
    )
    return Analysis(
        results, advice, tuple(remarks), validation, reach, verdicts, sensitivity, whole
    )


def _verdicts(results: Mapping[str, Result], recommended: str) -> list[dict[str, Verdict]]:
    """Those on the terms, and those on variables' whole effects."""
    ols = results["ols"]
    if getattr(ols.model, "case_weights", None):
        raise DataError("the calibrated method takes no case weights.")
    announce("Checking each regressor against geography")
    calibrated = fit_sample(GP(), ols.sample)
    return [each(calibrated, ols, results[recommended]) for each in (judge, judge_whole)]


def _reach(sample: Sample) -> Reach:
    announce("Fitting the variogram")
    variogram = residual_variogram(sample)
    return Reach(variogram, variogram.fit())


def _validate(results: Mapping[str, Result], recommended: str, sample: Sample) -> Comparison:
    """Score OLS, the recommended model and, where that is quick, its closest rival by AIC."""
    by_aic = sorted(results, key=lambda name: results[name].summarised.fit["aic"])
    count = 3 if sample.n <= MOST_WITH_RIVAL else 2
    chosen = list(dict.fromkeys(["ols", recommended, *by_aic]))[:count]
    return compare_models({name: results[name].model for name in chosen}, sample)


def _part(sample: Sample, remarks: list[str]) -> Sample:
    """The rows to refit on: all of them, or else whole patches, which keep their density."""
    if sample.n <= MOST_REFITTED:
        return sample
    patch = areas(sample, -(-PATCHES * sample.n // MOST_REFITTED))
    count = patch.max() + 1
    wanted = max(count * MOST_REFITTED // sample.n, 1)
    # Patches are numbered across the map, so one from each run of numbers spreads them over it.
    runs = np.arange(wanted + 1) * count // wanted
    chosen = np.random.default_rng(sample.setting.seed).integers(runs[:-1], runs[1:])
    part = sample.take(np.flatnonzero(np.isin(patch, chosen)))
    where = "" if sample.places is None else ", in patches spread over the map"
    remarks.append(
        f"Validation and the other weights used {part.n:,} of the {sample.n:,} rows{where}; "
        "compare uses them all."
    )
    return part


def _is_formula(value: Any) -> bool:
    return isinstance(value, str) and "~" in value
