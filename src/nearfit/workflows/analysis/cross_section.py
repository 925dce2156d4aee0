"""The analysis of a Gaussian cross-section: OLS, and the six spatial models that extend it."""

from collections.abc import Mapping
from dataclasses import replace

from scipy import special

from nearfit.models.result import Result
from nearfit.workflows.analysis.evidence import (
    DECISIVE,
    SIGNIFICANT,
    SMALL_GAIN,
    aic_of,
    at_bound,
    closest,
    find_test,
    p_text,
    pattern_left,
    read_lm_tests,
    read_residuals,
    use,
)
from nearfit.workflows.analysis.kind import Candidates, Kind
from nearfit.workflows.findings import Recommendation

CANDIDATES = ("ols", "slx", "lag", "error", "durbin", "durbin-error", "sac")
MOST_WITH_RIVAL = 10_000
WEAK_R2 = 0.1


class CrossSection(Kind):
    def candidates(self) -> Candidates:
        self.models[0] = replace(self.models[0], lagged=None)  # type: ignore[call-arg]
        return super().candidates()

    def recommend(self) -> Recommendation:
        return _recommend(self.results)

    def rivals(self, recommended: str) -> list[str]:
        """The closest by AIC, where that is quick."""
        by_aic = sorted(self.results, key=lambda name: aic_of(self.results[name]))
        count = 3 if self.sample.n <= MOST_WITH_RIVAL else 2
        return list(dict.fromkeys(["ols", recommended, *by_aic]))[:count]


def _recommend(models: Mapping[str, Result]) -> Recommendation:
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
    if chosen == "ols" or pattern_left(best) or at_bound(min(models.values(), key=aic_of)):
        return Recommendation(chosen, closest(best), reasons, adequate=False)
    return Recommendation(chosen, use(best, chosen), reasons, adequate=True)


def _ols_is_enough(models: Mapping[str, Result]) -> tuple[bool, str]:
    ols = models["ols"]
    moran = find_test(ols, "moran")
    if moran is None:
        return True, "These weights make every row alike, so they can show no spatial pattern."
    stated = f"Moran's I of the OLS residuals is {moran.statistic:.3f} ({p_text(moran)})"
    unexplained = 1 - ols.summarised.fit["r2"]
    gain = max(fit.summarised.fit["r2"] - ols.summarised.fit["r2"] for fit in models.values())
    if pattern_left(ols):
        likeness = "alike" if moran.statistic > (moran.expected or 0) else "unlike"
        return False, (
            f"{stated}: neighbours' errors are more {likeness} than chance allows, so the "
            "textbook p-values of OLS cannot be trusted."
        )
    lags = [find_test(ols, "lm_lag"), find_test(ols, "lm_wx")]
    if any(test and test.p < DECISIVE for test in lags) and gain > SMALL_GAIN * unexplained:
        return False, f"{stated}, but the neighbours' values explain part of what OLS leaves."
    if moran.p >= SIGNIFICANT:
        return True, f"{stated}, no more than chance would give, and no lag adds anything of size."
    return True, f"{stated}: detectable in {ols.n:,} rows, but too small to matter."


def _eligible(models: Mapping[str, Result]) -> tuple[dict[str, Result], list[str]]:
    bounded = [name for name, fit in models.items() if at_bound(fit)]
    rejected = {
        name: test
        for name, fit in models.items()
        if (test := find_test(fit, "hausman")) and test.p < SIGNIFICANT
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


def _weak_fit(fit: Result) -> list[str]:
    r2 = fit.summarised.fit["r2"]
    return [f"The model explains little of the outcome (r2 = {r2:.2f})."] if r2 < WEAK_R2 else []


def _size(fit: Result) -> int:
    return len(fit.summarised.coefficients) + len(fit.summarised.spatial)
