"""What a fit's tests say, in the words that every kind of analysis uses."""

from collections.abc import Mapping
from typing import cast

import pandas as pd

from nearfit.models.regression.fitted import RegressionFit
from nearfit.models.result import Result
from nearfit.numerics.absorb import is_nested
from nearfit.resampling.sample import Sample
from nearfit.stats.autocorrelation import moran_constants
from nearfit.stats.inference import Quantity, Test
from nearfit.workflows.verdicts import Verdict

SIGNIFICANT = 0.05
# Several richer models are tried, so each must clear a higher bar than a single test would.
DECISIVE = 0.01
# With many rows any correlation is significant; below this size it is too small to matter.
SMALL_MORAN = 0.05
SMALL_GAIN = 0.01

_SPATIAL_ERRORS = ("calibrated", "conley", "scpc", "driscoll-kraay")
# These say what pattern a model describes. Whether an effect spills over is for the verdicts.
_MEANING = {
    "slx": "{y} moves with the neighbours' traits as well as a place's own",
    "lag": "{y} in one place moves with {y} nearby",
    "error": "places nearby share influences on {y} that the formula leaves out",
    "durbin": "{y} moves with both the neighbours' {y} and their traits",
    "durbin-error": "{y} moves with the neighbours' traits, and places nearby also share "
    "influences that the formula leaves out",
    "sac": "{y} moves with {y} nearby, and the errors of neighbours are related too",
}


def beside_verdicts(fit: Result, verdicts: Mapping[str, Verdict]) -> list[str]:
    """A reason for wherever the model and the verdicts seem to differ on spillovers."""
    spills, modelled = any(v.spills for v in verdicts.values()), bool(fit.summarised.impacts)
    if spills and not cast(RegressionFit, fit.state).spills_over:
        if (rules := fit.sample.neighbour_rules) and any(t.kind != "L" for t in rules.terms):
            return [
                "This model has only the spillovers that the formula names. The verdicts allow "
                "for others too, so quote those."
            ]
        return ["This model has no term for the spillovers that the verdicts find. Quote those."]
    if verdicts and modelled and not spills:
        return [
            "This model's indirect impacts rest on its form and its weights. The verdicts assume "
            "less, and can neither confirm a spillover nor rule one out."
        ]
    return []


def allows_for_space(fit: Result) -> bool:
    return fit.summarised.details["errors"] in _SPATIAL_ERRORS


def use(fit: Result, process: str) -> str:
    meaning = _MEANING[process].format(y=fit.sample.design.encoder.outcome)
    return f"Use the {_title(fit)}: {meaning}."


def closest(fit: Result) -> str:
    return (
        f"No model fits well: none accounts for the spatial pattern. The {_title(fit)} comes "
        "closest; treat its p-values with caution, and try other weights or more variables."
    )


def _title(fit: Result) -> str:
    return fit.model.title[0].lower() + fit.model.title[1:]


def absorbs_places(sample: Sample) -> bool:
    """Whether a set of the formula's effects has each of its groups at a single place."""
    if not sample.design.groups or not (sample.places or sample.setting.id):
        return False
    places = sample.id_codes
    if sample.places:
        places = pd.DataFrame(sample.locations.xy).groupby([0, 1]).ngroup().to_numpy()
    return any(is_nested(groups, places) for groups in sample.design.groups)


def untestable(fit: Result) -> str | None:
    """Why nothing can be said of a pattern in the residuals, if that is so."""
    if not fit.sample.has_neighbours:
        return "No spatial pattern can be tested without `coords=` or usable `weights=`."
    if not fit.sample.setting.panel and absorbs_places(fit.sample):
        return (
            "Each place has an effect of its own, so a spatial pattern can be tested only within "
            "a period: give `id=UNIT` `time=PERIOD`."
        )
    return None


def read_lm_tests(ols: Result) -> tuple[str, str]:
    lag, error = find_test(ols, "robust_lm_lag"), find_test(ols, "robust_lm_error")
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


def read_residuals(fit: Result) -> str:
    moran = find_test(fit, "moran")
    if moran is None:
        return "Its residuals cannot be tested with these weights."
    stated = f"Moran's I of its residuals is {moran.statistic:.3f} ({p_text(moran)})"
    if pattern_left(fit):
        return f"{stated}: a spatial pattern is left that the model does not describe."
    if moran.p < SIGNIFICANT:
        return f"{stated}: some pattern can still be detected, but it is small."
    return f"{stated}: no spatial pattern is left."


def pattern_left(fit: Result) -> bool:
    moran = find_test(fit, "moran")
    if moran is None or moran.p >= SIGNIFICANT:
        return False
    size = abs(moran.statistic - (moran.expected or 0))
    # With many neighbours even a strong process gives a small I, so its size is also read as the
    # share of the residuals' variance that the pattern would explain.
    s0, s1, _ = moran_constants(fit.sample.graph)
    return size >= SMALL_MORAN or (size * s0) ** 2 / (fit.n * s1) >= SMALL_GAIN


def find_test(fit: Result, key: str) -> Test | None:
    tests = fit.diagnostics.tests
    return tests.get(f"{key}_origin_free", tests.get(key))


def aic_of(fit: Result) -> float:
    return fit.summarised.fit["aic"]


def at_bound(fit: Result) -> bool:
    return bool(cast(RegressionFit, fit.state).at_bound)


def p_text(test: Test | Quantity) -> str:
    if test.p is None:
        return "no p-value"
    return "p < 0.001" if test.p < 0.001 else f"p = {test.p:.2g}"
