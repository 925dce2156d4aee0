"""The main job for a count or binary outcome: plain, overdispersed and filtered models."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Final, get_args

import numpy as np

from nearfit.errors import DataError
from nearfit.models.catalogue import as_model
from nearfit.models.comparison import compare_models
from nearfit.models.regression.counts.response import FamilyName
from nearfit.models.regression.estimators.generalised import GeneralisedFit
from nearfit.models.regression.filters.choice import Filtered
from nearfit.models.regression.regressors import linked_graph
from nearfit.models.result import Result, fit_sample
from nearfit.progress import announce
from nearfit.resampling.sample import Sample
from nearfit.stats.inference import LEVEL, Test
from nearfit.workflows.findings import CountAnalysis, Recommendation
from nearfit.workflows.request import prepare

_FILTERS: Final = ("polynomial", "spline", "eigenvectors")
# How far a spline must lower AIC to be chosen when Moran's test has found nothing.
_CLEAR_GAIN = 6.0
# Validation refits each model several times, so it is left to compare beyond this many rows.
_MOST_VALIDATED = 40_000
_SMALL_COUNT = 20


def family_notes(sample: Sample) -> list[str]:
    """For the Gaussian analysis. Large whole numbers, such as prices, are not taken for counts."""
    y, name = sample.y, sample.design.encoder.outcome
    if y.min() < 0 or (y % 1).any() or np.quantile(y, 0.25) > _SMALL_COUNT:
        return []
    if y.max() == 1:
        return [f"{name} is 0 or 1, which these models ignore. Try `family=binomial`."]
    return [
        f"{name} looks like a count, which these models ignore. Try `family=poisson`, with "
        "`exposure=COLUMN` for the population at risk."
    ]


def analyze_counts(
    data: Any, formula: str, family: str, validate: bool, options: Mapping[str, Any]
) -> CountAnalysis:
    if family not in get_args(FamilyName):
        raise DataError(f"family must be gaussian, poisson, negbin or binomial, not {family!r}.")
    if "filter" in options:
        raise DataError("analyze tries the filters itself. To choose one, use fit.")
    first = "binomial" if family == "binomial" else "poisson"
    (model,), sample = prepare(formula, data, [first], options)
    assert isinstance(model, Filtered)
    announce("Building the weights")
    linked_graph(sample)
    fits = _Fits(sample, {first: fit_sample(model, sample)}, [])
    base, variance_reason = _allow_for_variance(fits, model, family)
    for kind in _FILTERS:
        fits.attempt(f"{base}+{kind}", replace(_model(fits.results[base]), filter=kind))
    advice = _recommend(fits.results, base, variance_reason)
    validation = None
    if validate and sample.n > _MOST_VALIDATED:
        fits.remarks.append("With so many rows the models were not validated; compare does that.")
    elif validate:
        names = dict.fromkeys([first, advice.model, f"{base}+spline"])
        try:
            scored = {name: fits.results[name].model for name in names if name in fits.results}
            validation = compare_models(scored, sample)
        except DataError as error:
            fits.remarks.append(f"The models were not validated: {error}")
    return CountAnalysis(fits.results, advice, tuple(fits.remarks), validation)


@dataclass(frozen=True)
class _Fits:
    sample: Sample
    results: dict[str, Result]
    remarks: list[str]

    def attempt(self, name: str, model: Filtered) -> None:
        announce(f"Fitting {name}")
        try:
            result = fit_sample(model, self.sample)
            _ = result.summarised, result.diagnostics
        except DataError as error:
            self.remarks.append(f"The {name} model was left out: {error}")
        else:
            self.results[name] = result


def _state(result: Result) -> GeneralisedFit:
    assert isinstance(result.state, GeneralisedFit)
    return result.state


def _model(result: Result) -> Filtered:
    assert isinstance(result.model, Filtered)
    return result.model


def _allow_for_variance(fits: _Fits, model: Filtered, family: str) -> tuple[str, str]:
    """Fit the overdispersed model, if there is one. Return which model to filter, and why."""
    plain = _state(fits.results[model.name])
    if plain.response.fractional:
        return model.name, (
            "The outcome has fractions, so the models are fitted by quasi-likelihood, which "
            "estimates the variance from the data."
        )
    if not plain.can_overdisperse:
        return model.name, "The outcome is one yes or no a row, so it cannot be overdispersed."
    if plain.binomial:
        other, remedy = "quasi-binomial", "widens the intervals to match"
        fits.attempt(other, replace(model, errors="quasi"))
    else:
        other, remedy = "negbin", "gives the extra variance a parameter"
        fits.attempt(other, replace(as_model(other), **vars(model)))  # type: ignore[arg-type]
    assert plain.overdispersion is not None
    evidence = f"dispersion {plain.dispersion:.3g}, {_p(plain.overdispersion)}"
    if plain.overdispersed:
        found = (
            f"With no filter, the counts vary more than the {model.name} model allows ({evidence})"
        )
        if other == "negbin" and other in fits.results and not _state(fits.results[other]).theta:
            return other, f"{found}, but not in the way that negbin allows for."
        if other in fits.results:
            return other, f"{found}, which makes its intervals too narrow. {other} {remedy}."
        return model.name, f"{found}, and {other} could not be fitted."
    found = f"There is no sign that the counts vary more than {model.name} allows ({evidence})."
    if family == other and other in fits.results:
        return other, f"{found} {other} is kept because it was asked for."
    return model.name, found


def _recommend(results: Mapping[str, Result], base: str, variance_reason: str) -> Recommendation:
    """Prefer the spline to the other filters: its AIC and intervals allow for its flexibility."""
    plain, spline = results[base], results.get(f"{base}+spline")
    gain = 0.0
    if spline is not None and "aic" in plain.summarised.fit:
        gain = plain.summarised.fit["aic"] - spline.summarised.fit["aic"]
        gain /= max(_state(spline).dispersion, 1) if _state(spline).errors != "classical" else 1
    name, reasons = base, [variance_reason]
    if _patterned(plain):
        reasons.append(f"Near places have alike residuals ({_moran(plain)}).")
    else:
        reasons.append(f"The residuals show no sign that near places are alike ({_moran(plain)}).")
    if _patterned(plain) or gain > _CLEAR_GAIN:
        names = (f"{base}+{kind}" for kind in ("spline", "eigenvectors", "polynomial"))
        name = next((each for each in names if each in results), base)
    best = results[name]
    if name != base:
        kind = _model(best).filter.removesuffix("s")
        aic = f", and lowers AIC by {gain:.1f}" if gain > 0 and best is spline else ""
        reasons.append(f"The {kind} filter takes up a smooth background{aic}.")
        reasons += _overturned(plain, best)
    selected = results.get(f"{base}+eigenvectors", best).summarised.fit
    if selected.get("aic", np.inf) < best.summarised.fit.get("aic", np.inf):
        reasons.append("The eigenvectors' AIC is lower, but flattered: they were picked to fit.")
    problems = list(filter(None, [_state(best).warning]))
    if _patterned(best):
        problems.append(
            f"A pattern is left in the residuals ({_moran(best)}), so the intervals may still be "
            "too narrow. `model=car` gives each area an effect of its own."
        )
    elif name != base:
        reasons.append(f"With it, no likeness is left between near residuals ({_moran(best)}).")
    finding = "No spatial filter is needed."
    if name != base:
        finding = "The risk varies over the map in ways that the terms do not explain."
    elif _patterned(best):
        finding = "The residuals have a pattern, but no spatial filter could be fitted."
    return Recommendation(name, finding, (*reasons, *problems), not problems)


def _patterned(result: Result) -> bool:
    """Filters model only likeness between neighbours, so only positive autocorrelation counts."""
    test = result.diagnostics.tests.get("moran")
    return test is not None and test.p < 1 - LEVEL and (test.z or 0) > 0


def _overturned(before: Result, after: Result) -> list[str]:
    def significant(result: Result, term: str) -> bool:
        p = result.summarised.coefficients[term].p
        return p is not None and p < 1 - LEVEL

    terms = [term for term in before.summarised.coefficients if not term.endswith("Intercept")]
    lost = [term for term in terms if significant(before, term) and not significant(after, term)]
    if not lost:
        return []
    return [f"Significant only without the filter, so perhaps only geography: {', '.join(lost)}."]


def _moran(result: Result) -> str:
    test = result.diagnostics.tests.get("moran")
    return "no test is possible" if test is None else f"Moran's I {test.statistic:.3f}, {_p(test)}"


def _p(test: Test) -> str:
    return "p < 0.001" if test.p < 0.001 else f"p = {test.p:.3f}"
