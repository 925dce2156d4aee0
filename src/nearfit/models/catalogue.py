"""The models by name. A name stands for a preset specification."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

from nearfit.errors import DataError, suggestion
from nearfit.models.base import Model
from nearfit.models.settings import field_types

# Modules are imported when a name is used, so one family never waits for another's libraries.
MODELS: dict[str, str] = {
    "ols": "regression.presets:OLS",
    "slx": "regression.presets:SLX",
    "lag": "regression.presets:Lag",
    "error": "regression.presets:Error",
    "durbin": "regression.presets:Durbin",
    "durbin-error": "regression.presets:DurbinError",
    "sac": "regression.presets:SAC",
    "lag-iv": "regression.presets:LagIV",
    "error-gmm": "regression.presets:ErrorGMM",
    "sac-gmm": "regression.presets:SACGMM",
    "lag-probit": "process.probit.model:LagProbit",
    "panel": "regression.presets:Panel",
    "panel-lag": "regression.presets:PanelLag",
    "panel-error": "regression.presets:PanelError",
    "panel-durbin": "regression.presets:PanelDurbin",
    "poisson": "regression.presets:Poisson",
    "negbin": "regression.presets:NegativeBinomial",
    "binomial": "regression.presets:Binomial",
    "car": "process.car.model:CAR",
    "auto": "learners.auto.model:Auto",
    "gwr": "local.gwr.models:GWR",
    "mgwr": "local.gwr.models:MGWR",
    "knn": "local.knn:KNN",
    "local": "local.cohorts.model:Local",
    "gp": "process.gp.models:GP",
    "kriging": "process.gp.models:Kriging",
    "rf": "learners.trees.forests:RandomForest",
    "ert": "learners.trees.forests:ExtraTrees",
    "ert-msl10": "learners.trees.forests:ExtraTreesLeaf10",
    "ert-msl20": "learners.trees.forests:ExtraTreesLeaf20",
    "ert-msl50": "learners.trees.forests:ExtraTreesLeaf50",
    "ert-ne100": "learners.trees.forests:ExtraTrees100",
    "ert-ne200": "learners.trees.forests:ExtraTrees200",
    "gbr": "learners.trees.boosted:GradientBoosting",
    "gbr-250-8": "learners.trees.boosted:DeepGradientBoosting",
    "hgb": "learners.trees.boosted:HistogramBoosting",
    "lightgbm": "learners.trees.boosted:LightGBM",
    "xgboost": "learners.trees.boosted:XGBoost",
    "lm": "learners.trees.baseline:Linear",
    "featured": "learners.features.featured:Featured",
    "stack": "learners.stack:Stack",
    "drift-diffusion": "process.diffusion.model:DriftDiffusion",
    "over": "process.temporal.over:Over",
    "trend": "process.temporal.shapes:Trend",
    "regimes": "process.temporal.shapes:Regimes",
    "distance-lasso": "process.diffusion.distances:DistanceLasso",
    "distance-lars": "process.diffusion.distances:DistanceLars",
}
_FAMILIES = {
    "poisson": "poisson",
    "negbin": "negbin",
    "binomial": "binomial",
    "lag-probit": "binomial",
}


def as_model(model: Any) -> Model:
    """The specification for a name, a specification or a scikit-learn regressor."""
    if isinstance(model, Model):
        return model
    if hasattr(model, "get_params"):
        from nearfit.models.learners.regressor import Regressor

        return Regressor(model)
    name = str(model).strip().casefold().replace("_", "-")
    if name not in MODELS:
        raise DataError(
            f"There is no model {model!r}.{suggestion(name, MODELS)} "
            f"The models are {', '.join(MODELS)}."
        )
    module, attribute = MODELS[name].split(":")
    return getattr(import_module(f"nearfit.models.{module}"), attribute)()


def specify(models: Iterable[str | Model], settings: Mapping[str, Any]) -> list[Model]:
    """The models, each with those of the settings that it has; every setting must find one."""
    chosen = [as_model(model) for model in models]
    known = {field for model in chosen for field in field_types(type(model))}
    if "family" in settings and "family" not in known:
        settings = dict(settings)
        family = settings.pop("family")
        if other := next((model for model in chosen if not takes(model, "family", family)), None):
            raise DataError(
                f"{other.name} is not of the family {family}. Outside analyze and the car model "
                "the family is the model: `model=poisson`, negbin or binomial; ols for gaussian."
            )
    for key in {key.partition(".")[0] for key in settings} - known:
        raise DataError(
            f"{key!r} is not a setting of {' or '.join(model.name for model in chosen)}."
            f"{suggestion(key, known)} The settings are {', '.join(sorted(known))}."
        )
    return [_with_settings(model, settings) for model in chosen]


def takes(model: Model, key: str, value: Any) -> bool:
    """Whether a setting is one of the model's fields, or names the family that it has anyway."""
    if key.partition(".")[0] in field_types(type(model)):
        return True
    return key == "family" and value == _FAMILIES.get(model.name, "gaussian")


def _with_settings(model: Model, settings: Mapping[str, Any]) -> Model:
    """``part.field`` sets a field of the model or models that the field ``part`` holds."""
    fields = field_types(type(model))
    model = replace(model, **{key: value for key, value in settings.items() if key in fields})
    for name in fields:
        prefix, part = f"{name}.", getattr(model, name)
        inner = {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}
        if not inner:
            continue
        parts = part if isinstance(part, tuple) else (part,)
        if not all(isinstance(each, Model) for each in parts):
            raise DataError(f"{name} is not a model, so it has no setting {next(iter(inner))!r}.")
        changed = specify(parts, inner)
        model = replace(model, **{name: tuple(changed) if isinstance(part, tuple) else changed[0]})
    return model
