"""Choosing among the fitted models, and saying why in plain words."""

from collections.abc import Mapping

from scipy import special

from nearfit.models.regression.fitted import RegressionFit
from nearfit.models.result import Result
from nearfit.stats.autocorrelation import moran_constants
from nearfit.stats.inference import Test
from nearfit.workflows.findings import Recommendation

SIGNIFICANT = 0.05
# Several richer models are tried, so each must clear a higher bar than a single test would.
DECISIVE = 0.01
# With many rows any correlation is significant; below this size it is too small to matter.
SMALL_MORAN = 0.05
SMALL_GAIN = 0.01
WEAK_R2 = 0.1

_MEANING = {
    "slx": "{y} depends on the neighbours' traits as well as a place's own",
    "lag": "{y} in one place moves with {y} nearby, so effects spill over",
    "error": "places nearby share influences on {y} that the formula leaves out, "
    "but effects do not spill over",
    "durbin": "{y} moves with both the neighbours' {y} and their traits, so effects spill over",
    "durbin-error": "{y} depends on the neighbours' traits, and places nearby also share "
    "influences that the formula leaves out",
    "sac": "{y} moves with {y} nearby, and the errors of neighbours are related too",
}


def recommend(models: Mapping[str, Result]) -> Recommendation:
    """Follow the robust LM tests, then the Hausman test, the likelihood and the residuals."""
    ols = models["ols"]
    enough, reason = _ols_is_enough(models)
    if enough:
        finding = "OLS is enough: its residuals show no spatial pattern that matters."
        return Recommendation("ols", finding, (reason, *_weak_fit(ols)), adequate=True)
    suggested, lm_reason = read_lm_tests(ols)
    eligible, objections = _eligible(models)
    chosen, comparison = _compare(eligible, suggested, models)
    if pattern_left(models[chosen]):
        clean = {name: fit for name, fit in eligible.items() if not pattern_left(fit)}
        rival = min(clean, key=lambda name: aic_of(clean[name]), default=None)
        if rival and aic_of(clean[rival]) < aic_of(models[chosen]) + 10:
            comparison += f" But it leaves a pattern in its residuals, and {rival} does not."
            chosen = rival
    best = models[chosen]
    reasons = (reason, lm_reason, *objections, comparison, read_residuals(best), *_weak_fit(best))
    title = best.model.title[0].lower() + best.model.title[1:]
    if chosen == "ols" or pattern_left(best) or _at_bound(min(models.values(), key=aic_of)):
        finding = (
            f"No model fits well: none accounts for the spatial pattern. The {title} comes "
            "closest; treat its p-values with caution, and try other weights or more variables."
        )
        return Recommendation(chosen, finding, reasons, adequate=False)
    meaning = _MEANING[chosen].format(y=best.sample.design.encoder.outcome)
    return Recommendation(chosen, f"Use the {title}: {meaning}.", reasons, adequate=True)


def _ols_is_enough(models: Mapping[str, Result]) -> tuple[bool, str]:
    ols = models["ols"]
    moran = _test(ols, "moran")
    if moran is None:
        return True, "These weights make every row alike, so they can show no spatial pattern."
    stated = f"Moran's I of the OLS residuals is {moran.statistic:.3f} ({p_text(moran)})"
    unexplained = 1 - ols.summarised.fit["r2"]
    gain = max(fit.summarised.fit["r2"] - ols.summarised.fit["r2"] for fit in models.values())
    if pattern_left(ols):
        likeness = "alike" if moran.statistic > (moran.expected or 0) else "unlike"
        return False, (
            f"{stated}: neighbours' errors are more {likeness} than chance allows, so the "
            "p-values of OLS cannot be trusted."
        )
    lags = [_test(ols, "lm_lag"), _test(ols, "lm_wx")]
    if any(test and test.p < DECISIVE for test in lags) and gain > SMALL_GAIN * unexplained:
        return False, f"{stated}, but the neighbours' values explain part of what OLS leaves."
    if moran.p >= SIGNIFICANT:
        return True, f"{stated}, no more than chance would give, and no lag adds anything of size."
    return True, f"{stated}: detectable in {ols.n:,} rows, but too small to matter."


def read_lm_tests(ols: Result) -> tuple[str, str]:
    lag, error = _test(ols, "robust_lm_lag"), _test(ols, "robust_lm_error")
    if lag is None or error is None:
        return "error", "The LM tests cannot tell a spatial lag from spatial errors here."
    stronger = "lag" if lag.statistic > error.statistic else "error"
    figures = (
        f"lag {lag.statistic:,.1f}, {p_text(lag)}; error {error.statistic:,.1f}, {p_text(error)}"
    )
    opening = [
        f"Neither robust LM test is significant; the larger is that for the {stronger} model",
        f"The robust LM tests point to the {stronger} model",
        f"Both robust LM tests are significant, that for the {stronger} model more so",
    ][(lag.p < SIGNIFICANT) + (error.p < SIGNIFICANT)]
    return stronger, f"{opening} ({figures})."


def _eligible(models: Mapping[str, Result]) -> tuple[dict[str, Result], list[str]]:
    bounded = [name for name, fit in models.items() if _at_bound(fit)]
    rejected = {
        name: test
        for name, fit in models.items()
        if (test := _test(fit, "hausman")) and test.p < SIGNIFICANT
    }
    objections = [f"The {name} model is set aside: it lies at its bound." for name in bounded]
    if rejected:
        named = " and ".join(
            f"the {name} model ({p_text(test)})" for name, test in rejected.items()
        )
        objections.append(
            f"The Hausman test speaks against {named}: the coefficients differ from least squares "
            "by more than chance, which suggests omitted variables that move with the regressors."
        )
    set_aside = {"ols", *bounded, *rejected}
    return {name: fit for name, fit in models.items() if name not in set_aside}, objections


def _compare(
    eligible: Mapping[str, Result], suggested: str, models: Mapping[str, Result]
) -> tuple[str, str]:
    """Keep the suggested model unless another is clearly more likely, smallest rivals first."""
    if not eligible:
        return "ols", "That leaves no spatial model to choose."
    by_size = sorted(eligible, key=lambda name: (_size(eligible[name]), aic_of(eligible[name])))
    chosen = suggested if suggested in eligible else by_size[0]
    for name in by_size:
        if _clearly_better(eligible[name], eligible[chosen]):
            chosen = name
    lowest = min(eligible, key=lambda name: aic_of(eligible[name]))
    own = f"{aic_of(eligible[chosen]):,.1f}"
    others = dict.fromkeys(name for name in (suggested, "ols") if name != chosen and name in models)
    against = " and ".join(f"{aic_of(models[name]):,.1f} for {name}" for name in others)
    if chosen == lowest:
        among = "" if len(eligible) == len(models) - 1 else " of those that remain"
        return chosen, f"The {chosen} model has the lowest AIC{among}: {own}, against {against}."
    return chosen, (
        f"The {chosen} model has an AIC of {own}, against {against}. That of {lowest} is "
        f"{aic_of(eligible[lowest]):,.1f}, too small a gain to prefer it."
    )


def _clearly_better(rival: Result, holder: Result) -> bool:
    extra = _size(rival) - _size(holder)
    gain = aic_of(holder) - aic_of(rival)
    return gain > 2 and (extra <= 0 or special.chdtrc(extra, gain + 2 * extra) < DECISIVE)


def read_residuals(fit: Result) -> str:
    moran = _test(fit, "moran")
    if moran is None:
        return "Its residuals cannot be tested with these weights."
    stated = f"Moran's I of its residuals is {moran.statistic:.3f} ({p_text(moran)})"
    if pattern_left(fit):
        return f"{stated}: a spatial pattern is left that the model does not describe."
    if moran.p < SIGNIFICANT:
        return f"{stated}: some pattern can still be detected, but it is small."
    return f"{stated}: no spatial pattern is left."


def _weak_fit(fit: Result) -> list[str]:
    r2 = fit.summarised.fit["r2"]
    return [f"The model explains little of the outcome (r2 = {r2:.2f})."] if r2 < WEAK_R2 else []


def pattern_left(fit: Result) -> bool:
    moran = _test(fit, "moran")
    if moran is None or moran.p >= SIGNIFICANT:
        return False
    size = abs(moran.statistic - (moran.expected or 0))
    # With many neighbours even a strong process gives a small I, so its size is also read as the
    # share of the residuals' variance that the pattern would explain.
    s0, s1, _ = moran_constants(fit.sample.graph)
    return size >= SMALL_MORAN or (size * s0) ** 2 / (fit.n * s1) >= SMALL_GAIN


def _at_bound(fit: Result) -> bool:
    return isinstance(fit.state, RegressionFit) and bool(fit.state.at_bound)


def _test(fit: Result, key: str) -> Test | None:
    tests = fit.diagnostics.tests
    return tests.get(f"{key}_origin_free", tests.get(key))


def aic_of(fit: Result) -> float:
    return fit.summarised.fit["aic"]


def _size(fit: Result) -> int:
    return len(fit.summarised.coefficients) + len(fit.summarised.spatial)


def p_text(test: Test) -> str:
    return "p < 0.001" if test.p < 0.001 else f"p = {test.p:.2g}"
