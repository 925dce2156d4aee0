"""Where the model of each name lives."""

from importlib import import_module
from typing import Any

from nearfit.errors import DataError, suggestion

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
_ANY_REGRESSOR = "learners.regressor:Regressor"


def preset_for(model: Any) -> Any:
    """The specification that a name or a scikit-learn regressor stands for."""
    if hasattr(model, "get_params"):
        return _class_at(_ANY_REGRESSOR)(model)
    name = str(model).strip().casefold().replace("_", "-")
    if name not in MODELS:
        raise DataError(
            f"There is no model {model!r}.{suggestion(name, MODELS)} "
            f"The models are {', '.join(MODELS)}."
        )
    return _class_at(MODELS[name])()


def _class_at(place: str) -> type:
    module, attribute = place.split(":")
    return getattr(import_module(f"nearfit.models.{module}"), attribute)
