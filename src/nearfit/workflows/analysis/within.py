"""The analysis of a panel, or of any formula with absorbed effects: the effects first, then space.

The plain model may drop rows that the spatial ones keep, so no likelihood is compared with its own.
"""

from dataclasses import replace
from typing import cast

import numpy as np
from scipy import special

from nearfit.errors import DataError
from nearfit.models.regression.fitted import RegressionFit
from nearfit.models.regression.presets import Panel
from nearfit.resampling.sample import Sample
from nearfit.stats.inference import Test
from nearfit.workflows.analysis import evidence
from nearfit.workflows.analysis.evidence import DECISIVE, SIGNIFICANT, aic_of, p_text, pattern_left
from nearfit.workflows.analysis.kind import Kind
from nearfit.workflows.findings import Recommendation

CANDIDATES = ("ols", "lag", "error", "durbin")
PANELS = ("panel", "panel-lag", "panel-error", "panel-durbin")
_PROCESSES = ("plain", "lag", "error", "durbin")


class Within(Kind):
    def recommend(self) -> Recommendation:
        advice = self._choose()
        model = cast(RegressionFit, self.results[advice.model].state).model
        effects = f" `effects={model.effects}`" if model.effects else ""
        again = f"To fit this one, add `model={model.name}`{effects} `errors={model.errors}`."
        return replace(advice, reasons=(*advice.reasons, again))

    def _choose(self) -> Recommendation:
        """Test the within residuals; then see whether the Durbin model reduces to a simpler one."""
        plain, moran = self.baseline, self.baseline.diagnostics.tests.get("moran")
        if (why := evidence.untestable(plain)) or moran is None:
            reason = why or "These weights can show no pattern in what the effects leave."
            return Recommendation(plain.model.name, "Use the fixed-effects model.", (reason,), True)
        bounded = [name for name, fit in self.results.items() if evidence.at_bound(fit)]
        reasons = [f"The {name} model lies at its bound." for name in bounded]
        usable = {
            process: self.results[model.name]
            for process, model in zip(_PROCESSES, self.models, strict=False)
            if model.name in self.results and model.name not in bounded
        }
        durbin = usable.get("durbin")
        tests = _restrictions(cast(RegressionFit, durbin.state)) if durbin else {}
        rejected = {process for process, test in tests.items() if test.p < DECISIVE}
        lag = plain.diagnostics.tests.get("lm_lag")  # It speaks when the Durbin model cannot.
        stated = f"Moran's I of the within residuals is {moran.statistic:.3f} ({p_text(moran)})"
        if pattern_left(plain):
            reasons.insert(0, f"{stated}: neighbours' errors are related.")
        elif "plain" in rejected or (not tests and lag and lag.p < DECISIVE):
            reasons.insert(0, f"{stated}, but the neighbours' values explain part of what is left.")
        else:
            finding = "Fixed effects are enough: they leave no spatial pattern that matters."
            reason = f"{stated}, and the neighbours' values add nothing clear."
            return Recommendation(plain.model.name, finding, (reason, *reasons), True)
        reasons.append(evidence.read_lm_tests(plain)[1])
        simple = [process for process in ("lag", "error") if process in usable]
        for process in (process for process in simple if process in tests):
            verdict = "is too simple" if process in rejected else "suffices"
            reasons.append(
                "Beside the Durbin model, which also has the neighbours' traits, "
                f"{usable[process].model.name} {verdict} (Wald test at 1%, "
                f"{p_text(tests[process])})."
            )
        left: list[str] = [process for process in simple if process not in rejected]
        left = left or ["durbin" if durbin else "plain"]
        chosen = min(left, key=lambda process: aic_of(usable[process]))
        if len(left) > 1:
            figures = (
                f"{aic_of(usable[each]):,.1f} for {usable[each].model.name}" for each in left
            )
            reasons.append(f"The AIC is {' and '.join(figures)}; lower is better.")
        best = usable[chosen]
        adequate = chosen != "plain" and not pattern_left(best)
        finding = evidence.use(best, chosen) if adequate else evidence.closest(best)
        reasons.append(evidence.read_residuals(best))
        return Recommendation(best.model.name, finding, tuple(reasons), adequate)


def choose_effects(sample: Sample, case_weights: str | None) -> tuple[str, str]:
    """A shock that all units share looks like a spillover, so period effects are tried first."""
    unit = Panel(case_weights=case_weights).fit(sample)
    opening = "Unit effects remove all that is fixed about a unit. Period effects were"
    try:
        both = Panel(effects="both", case_weights=case_weights).fit(sample)
    except DataError:
        return "unit", f"{opening} left out, as this panel cannot bear them."
    if lost := [name for name in unit.regressors.own if name not in both.regressors.own]:
        return "unit", (
            f"{opening} left out, as they would absorb {', '.join(lost)}; a shock that all units "
            "share may then pass for a spillover."
        )
    if sample.design.encoder.endogenous:  # Two stages minimise no squares for an F test to compare.
        return "both", f"{opening} added, for the shocks that all units share."
    extra, df = both.size - unit.size, sample.n - both.size
    ratio = (unit.sigma2 * (df + extra) / both.sigma2 - df) / max(extra, 1)
    test = Test(ratio, float(special.fdtrc(extra, df, max(ratio, 0))), "")
    if test.p < SIGNIFICANT:
        return "both", (
            f"{opening} added, as all units move together from period to period (F test, "
            f"{p_text(test)}), which would otherwise pass for a spillover."
        )
    return "unit", f"{opening} not needed (F test, {p_text(test)})."


def _restrictions(durbin: RegressionFit) -> dict[str, Test]:
    """Wald tests of theta = 0 (lag), theta = -rho beta (error) and theta = rho = 0 (neither)."""
    own, beta, rho = len(durbin.regressors.own), durbin.beta, durbin.rho or 0.0
    pairs = [
        (j, own + at)
        for at, j in enumerate(durbin.regressors.lagged)
        if j in durbin.problem.estimated
    ]
    if not pairs:
        return {}
    slopes, lags = np.array(pairs).T
    axes = np.eye(len(beta) + 1)
    common = axes[lags] + rho * axes[slopes] + np.outer(beta[slopes], axes[-1])
    gaps = {
        "plain": (np.append(beta[lags], rho), axes[[*lags, -1]]),
        "lag": (beta[lags], axes[lags]),
        "error": (beta[lags] + rho * beta[slopes], common),
    }
    found, df = {}, durbin.errors.df(durbin.estimate) or durbin.sample.n - durbin.size
    for name, (gap, gradient) in gaps.items():
        wald = durbin.uncertainty.test(gap, gradient, f"{name} suffices")
        if wald and (spare := df - len(gap) + 1) > 0:
            # Hotelling's scaling, as the covariance may rest on few clusters.
            p = special.fdtrc(len(gap), spare, wald.statistic * spare / (df * len(gap)))
            found[name] = replace(wald, p=max(wald.p, float(p)))
    return found
