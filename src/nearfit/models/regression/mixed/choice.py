"""Which estimator serves a regression with random effects, if any does."""

from nearfit.errors import DataError
from nearfit.models.regression.fitted import RegressionFit
from nearfit.models.regression.mixed.counts import MixedCountFit
from nearfit.models.regression.mixed.linear import MixedLinearFit
from nearfit.models.regression.problem import Problem
from nearfit.models.regression.settings import Regression
from nearfit.resampling.sample import Sample


def has_random_effects(model: Regression, sample: Sample) -> bool:
    return bool(sample.design.encoder.random) or model.effects == "random"


def fit_mixed(model: Regression, sample: Sample) -> RegressionFit:
    encoder, settings, counted = sample.design.encoder, vars(model), model.family != "gaussian"
    refused = {
        "`dynamic=true`, which needs `effects=unit`": settings.get("dynamic"),
        "absorbed effects. Write those as C(group) terms": encoder.effects,
        f"`effects={model.effects}`. Give `effects=random`, and any periods as C(period)": (
            model.effects not in (None, "random")
        ),
        f"a {model.name} model. Use ols or slx; in a panel, also panel-lag or panel-error": (
            (model.has_rho or model.has_lambda) and not model.is_panel
        ),
        "instruments. Absorb the groups instead": encoder.endogenous,
        "a filter": settings.get("filter", "none") != "none",
        "regimes. Leave out `by=`, and write C(regime) * x": settings.get("by"),
        "case weights in a count or binary model": counted and model.case_weights,
    }
    for what in (what for what, given in refused.items() if given):
        raise DataError(f"Random effects do not go with {what}.")
    problem = Problem.of(model, sample.as_panel() if model.effects else sample)
    fit = (MixedCountFit if counted else MixedLinearFit).with_groups(problem)
    _ = fit.errors  # What they lack is refused now, not in the summary.
    return fit
