"""The analysis of units followed over periods: fixed effects first, then space."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from nearfit.errors import DataError
from nearfit.models.base import Model
from nearfit.models.comparison import compare_models, panel_split
from nearfit.models.regression.fitted import RegressionFit
from nearfit.models.regression.presets import Panel
from nearfit.models.regression.problem import PANEL_WORDS
from nearfit.models.regression.regressors import linked_graph
from nearfit.models.result import Result, fit_sample
from nearfit.progress import announce
from nearfit.resampling.sample import Sample
from nearfit.stats.inference import Test
from nearfit.workflows import recommend as ordinary
from nearfit.workflows.findings import Analysis, Recommendation
from nearfit.workflows.request import READ_OPTIONS, prepare

CANDIDATES = ("panel", "panel-lag", "panel-error", "panel-durbin")
# Sales with some resales fall short of one or the other: periods a unit, and cells filled.
FEWEST_PERIODS = 1.5
LEAST_FILLED = 0.2
MOST_VALIDATED = 40_000
_WAY_TO_PANELS = (
    "If these are units followed over periods, give `id=UNIT` `time=PERIOD` for a panel analysis"
)
NO_COUNT_PANELS = (
    "The units repeat over periods, but these models have no fixed effects and take every row as "
    "a new observation, so their p-values may be too small. Add C(UNIT) and C(PERIOD) to the "
    "formula for effects, or analyze a rate without `family=`."
)


def is_panel(formula: str, data: Any, options: Mapping[str, Any]) -> bool:
    """Whether the units named by ``id`` are really followed over the periods named by ``time``."""
    if not (options.get("id") and options.get("time")):
        return False
    reading = {key: options[key] for key in (*READ_OPTIONS, "id", "time") if key in options}
    sample = prepare(formula, data, ["ols"], reading)[1]
    rows = {"unit": sample.id_codes, "time": sample.column(options["time"]).to_numpy()}
    cells = pd.DataFrame(rows).drop_duplicates()
    units, periods = cells.nunique()
    return bool(units > 1 and len(cells) >= units * max(FEWEST_PERIODS, LEAST_FILLED * periods))


def repeated_units(sample: Sample) -> list[str]:
    """A note for an ordinary analysis whose rows may be a panel's."""
    setting = sample.setting
    if setting.id and sample.id_codes.max() + 1 < sample.n:
        if setting.time:
            return [
                f"Too few values of {setting.id} recur over {setting.time} for a panel, so `id=` "
                "and `time=` gave an ordinary analysis."
            ]
        seen = f"Values of {setting.id} repeat"
    elif sample.places and pd.DataFrame(sample.locations.xy).duplicated(keep=False).all():
        seen = "Every location repeats"
    elif setting.time:
        return [f"{setting.time} plays no part in these models. {_WAY_TO_PANELS}."]
    else:
        return []
    return [f"{seen}. {_WAY_TO_PANELS}: this one takes every row as a new observation."]


def require_neighbours(sample: Sample) -> None:
    """Build an ordinary analysis's weights, which fails on a panel whose weights are by unit."""
    try:
        linked_graph(sample)
    except DataError as error:
        setting = sample.setting
        repeats = sample.id_codes.max() + 1 < sample.n
        if (repeats and not setting.time) or (setting.time and not setting.id):
            raise DataError(f"{error} {_WAY_TO_PANELS}.") from None
        raise


def analyze_panel(formula: str, data: Any, validate: bool, options: Mapping[str, Any]) -> Analysis:
    """Errors are clustered by unit unless ``options`` say otherwise."""
    if options.get("errors") == "driscoll-kraay":
        raise DataError("Only `model=panel` has Driscoll-Kraay errors. Use fit for them.")
    models, sample = prepare(formula, data, CANDIDATES, {"errors": "cluster", **options})
    opening, remarks = [], []
    if "effects" not in options:
        effects, reason = _choose_effects(sample)
        models, opening = [_with_effects(model, effects) for model in models], [reason]
    if sample.has_neighbours:
        linked_graph(sample)
    else:
        models = models[:1]
    results: dict[str, Result] = {}
    for done, model in enumerate(models):
        announce(f"Fitting {model.name}", done, len(models))
        try:
            result = fit_sample(model, sample)
            _ = result.summarised, result.diagnostics
            results[model.name] = result
        except DataError as error:
            if not results:
                raise
            remarks.append(f"The {model.name} model was left out: {error}")
    advice = _recommend(results)
    advice = replace(
        advice, reasons=(*opening, *advice.reasons, _how_to_fit(results[advice.model]))
    )
    validation, future = None, panel_split(sample)
    if validate and sample.n > MOST_VALIDATED:
        remarks.append("So large a panel is not validated here. Use `compare(split=forward)`.")
    elif validate and future is None:
        remarks.append("The models were not validated, as that needs four periods.")
    elif validate:
        try:
            chosen = {name: results[name].model for name in ("panel", advice.model)}
            validation = compare_models(chosen, sample, future)
        except DataError as error:
            remarks.append(f"The models were not validated: {error}")
    return Analysis(results, advice, tuple(remarks), validation)


def _with_effects(model: Any, effects: str) -> Model:
    return replace(model, effects=effects)


def _state(result: Result) -> RegressionFit:
    assert isinstance(result.state, RegressionFit)
    return result.state


def _choose_effects(sample: Sample) -> tuple[str, str]:
    """A shock that all units share looks like a spillover, so period effects are tried first."""
    unit = Panel().fit(sample)
    opening = "Unit effects remove all that is fixed about a unit. Period effects were"
    try:
        both = Panel(effects="both").fit(sample)
    except DataError:
        return "unit", f"{opening} left out, as this panel cannot bear them."
    if lost := [name for name in unit.regressors.own if name not in both.regressors.own]:
        return "unit", (
            f"{opening} left out, as they would absorb {', '.join(lost)}; a shock that all units "
            "share may then pass for a spillover."
        )
    extra, df = both.size - unit.size, sample.n - both.size
    ratio = (unit.sigma2 * (df + extra) / both.sigma2 - df) / max(extra, 1)
    test = Test(ratio, float(special.fdtrc(extra, df, max(ratio, 0))), "")
    if test.p < ordinary.SIGNIFICANT:
        return "both", (
            f"{opening} added, as all units move together from period to period (F test, "
            f"{ordinary.p_text(test)}), which would otherwise pass for a spillover."
        )
    return "unit", f"{opening} not needed (F test, {ordinary.p_text(test)})."


def _recommend(models: Mapping[str, Result]) -> Recommendation:
    """Test the within residuals; then see whether the Durbin model reduces to a simpler one."""
    plain, moran = models["panel"], models["panel"].diagnostics.tests.get("moran")
    if moran is None:
        reason = "No spatial pattern can be tested without `coords=` or usable `weights=`."
        return Recommendation("panel", "Use the fixed-effects panel model.", (reason,), True)
    usable = {name: fit for name, fit in models.items() if not _state(fit).at_bound}
    reasons = [f"The {name} model lies at its bound." for name in models if name not in usable]
    tests = _restrictions(_state(usable["panel-durbin"])) if "panel-durbin" in usable else {}
    rejected = {name: test for name, test in tests.items() if test.p < ordinary.DECISIVE}
    stated = (
        f"Moran's I of the within residuals is {moran.statistic:.3f} ({ordinary.p_text(moran)})"
    )
    if ordinary.pattern_left(plain):
        reasons.insert(0, f"{stated}: neighbours' errors are related within a period.")
    elif "panel" in rejected:
        reasons.insert(0, f"{stated}, but the neighbours' values explain part of what is left.")
    else:
        finding = "Fixed effects are enough: they leave no spatial pattern that matters."
        reason = f"{stated}, and the neighbours' values add nothing clear."
        return Recommendation("panel", finding, (reason,), True)
    reasons.append(ordinary.read_lm_tests(plain)[1])
    simple = [name for name in ("panel-lag", "panel-error") if name in usable]
    for name in (name for name in simple if name in tests):
        verdict = "is too simple" if name in rejected else "suffices"
        reasons.append(
            f"Beside the Durbin model, which also has the neighbours' traits, {name} {verdict} "
            f"(Wald test at 1%, {ordinary.p_text(tests[name])})."
        )
    left: list[str] = [name for name in simple if name not in rejected]
    left = left or ["panel-durbin" if "panel-durbin" in usable else "panel"]
    chosen = min(left, key=lambda name: ordinary.aic_of(models[name]))
    if len(left) > 1:
        figures = " and ".join(f"{ordinary.aic_of(models[name]):,.1f} for {name}" for name in left)
        reasons.append(f"The AIC is {figures}; lower is better.")
    best = models[chosen]
    reasons.append(ordinary.read_residuals(best))
    title = best.model.title[0].lower() + best.model.title[1:]
    if chosen == "panel" or ordinary.pattern_left(best):
        finding = (
            f"No model accounts for all the spatial pattern. The {title} comes closest; treat its "
            "p-values with caution, and try other weights or more variables."
        )
        return Recommendation(chosen, finding, tuple(reasons), False)
    meaning = ordinary._MEANING[chosen.removeprefix("panel-")]
    finding = f"Use the {title}: {meaning.format(y=best.sample.design.encoder.outcome)}."
    return Recommendation(chosen, finding, tuple(reasons), True)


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
        "panel": (np.append(beta[lags], rho), axes[[*lags, -1]]),
        "panel-lag": (beta[lags], axes[lags]),
        "panel-error": (beta[lags] + rho * beta[slopes], common),
    }
    found, df = {}, durbin.errors.df(durbin.estimate) or durbin.sample.n - durbin.size
    for name, (gap, gradient) in gaps.items():
        if (spare := df - len(gap) + 1) > 0:
            statistic = gap @ np.linalg.solve(gradient @ durbin.covariance @ gradient.T, gap)
            # Hotelling's scaling, as the covariance rests on few clusters.
            p = special.fdtrc(len(gap), spare, statistic * spare / (df * len(gap)))
            found[name] = Test(float(statistic), float(p), f"{name} suffices", len(gap))
    return found


def _how_to_fit(best: Result) -> str:
    model = _state(best).model
    errors = "allow any correlation within a unit" if model.errors == "cluster" else "are classical"
    return (
        f"The models have {PANEL_WORDS[model.effects]}, and their errors {errors}. To fit this one "
        f"again: `model={model.name}` `effects={model.effects}` `errors={model.errors}`."
    )
