"""Regression on data that has a location.

Names are imported when first used, so that the command line starts at once.
"""

from importlib import import_module
from typing import Any

_HOME = {
    "data.read": ["read"],
    "errors": ["DataError"],
    "models.learners.auto.model": ["Auto"],
    "models.process.car.model": ["CAR"],
    "models.local.knn": ["KNN"],
    "models.local.cohorts.model": ["Local"],
    "models.local.gwr.models": ["GWR", "MGWR"],
    "models.learners.regressor": ["Regressor"],
    "models.process.probit.model": ["LagProbit"],
    "models.value.model": ["Valuer"],
    "models.regression.presets": [
        "OLS",
        "SLX",
        "Lag",
        "Error",
        "Durbin",
        "DurbinError",
        "SAC",
        "LagIV",
        "ErrorGMM",
        "SACGMM",
        "Panel",
        "PanelLag",
        "PanelError",
        "PanelDurbin",
        "Poisson",
        "NegativeBinomial",
        "Binomial",
    ],
    "models.result": ["Result"],
    "storage.files": ["load"],
    "resampling.ranges": ["variogram"],
    "resampling.splits": [
        "BlockSplit",
        "BufferedSplit",
        "ColumnSplit",
        "ForwardSplit",
        "KNNDMSplit",
        "RandomSplit",
        "RegionSplit",
    ],
    "space.build": ["weights"],
    "space.graph": ["Graph"],
    "space.recipes": ["Recipe"],
    "stats.autocorrelation": ["geary", "moran"],
    "stats.local_moran": ["local_moran"],
    "stats.simulate": ["simulate_error", "simulate_field", "simulate_grid", "simulate_lag"],
    "workflows.analysis": ["analyze"],
    "workflows.check": ["check"],
    "workflows.comparison": ["compare"],
    "workflows.placebo": ["placebo"],
    "workflows.estimator": ["Estimator"],
    "workflows.valuation.disclosure": ["disclosure"],
    "stats.ratio_study": ["ratio_study"],
    "workflows.valuation.job": ["value"],
    "workflows.fitting": ["fit", "table"],
    "models.process.gp.models": ["GP", "Kriging"],
    "models.learners.features.featured": ["Featured"],
    "models.learners.features.geometry": ["Centres", "Distance", "Rotated"],
    "models.learners.features.neighbours": ["Density", "Neighbours"],
    "models.learners.features.target": ["Target"],
    "models.learners.stack": ["Stack"],
    "models.learners.trees.boosted": [
        "GradientBoosting",
        "HistogramBoosting",
        "LightGBM",
        "XGBoost",
    ],
    "models.learners.trees.forests": ["ExtraTrees", "RandomForest"],
    "models.process.diffusion.distances": ["DistanceLars", "DistanceLasso"],
    "models.process.temporal.over": ["Over"],
    "models.process.temporal.shapes": ["Regimes", "Trend"],
    "workflows.forecast": ["forecast"],
    "workflows.transfer": ["transfer"],
    "workflows.common": ["common_geography"],
    "workflows.ecological": ["ecological"],
    "models.process.diffusion.model": ["DriftDiffusion"],
}
_MODULE_OF = {name: module for module, names in _HOME.items() for name in names}
__all__ = [*_MODULE_OF]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("nearfit")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'nearfit' has no attribute {name!r}")
    return getattr(import_module(f"nearfit.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
