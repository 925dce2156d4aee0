"""Any scikit-learn regressor as a model."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np

from nearfit.errors import DataError
from nearfit.models.base import Fitted, Model
from nearfit.models.regression.gaussian import read_case_weights
from nearfit.models.summary import Summary
from nearfit.numerics.arrays import Floats
from nearfit.numerics.threads import importing
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.stats.scores import fit_figures

IN_SAMPLE = (
    "r2 and rmse are measured on the rows that were fitted, so they flatter a flexible model. "
    "Use compare to score it on held-out rows."
)


def features(sample: Sample, targets: Targets | None = None, coordinates: bool = True) -> Floats:
    """What a learner sees of the sample's rows, or of ``targets``; NaN where a value is blank.

    The formula's columns come first, without the intercept. With ``coordinates``, the last two
    are east and north on the sample's plane, if it has locations.
    """
    X = sample.X if targets is None else targets.encode(sample).X
    blocks = [X[:, [bool(column.parts) for column in sample.design.encoder.matrix]]]
    if coordinates and sample.places is not None:
        places = sample.locations
        blocks.append(places.flat if targets is None else places.flatten(targets.locations))
    return np.hstack(blocks)


def training_features(model: str, sample: Sample, coordinates: bool) -> Floats:
    """The sample's `features`, of which there must be some."""
    X = features(sample, coordinates=coordinates)
    if not X.shape[1]:
        raise DataError(
            f"{model} has nothing to learn from. Add a term to the formula, or coordinates."
        )
    return X


def feature_columns(sample: Sample, coordinates: bool) -> list[tuple[str, str]]:
    """The name of each column of `features`, and the term that it belongs to."""
    own = [(column.name, column.term) for column in sample.design.encoder.matrix if column.parts]
    located = coordinates and sample.places is not None
    return own + [(f"({axis})", "(location)") for axis in ("east", "north") if located]


@dataclass(frozen=True)
class Regressor(Model):
    """A scikit-learn regressor, which learns the outcome less offsets from the formula's columns.

    Parameters
    ----------
    estimator : the regressor, or a pipeline that ends in one. Each fit is made on a clone, in which
        every unset ``random_state`` is the seed.
    coordinates : whether it also sees east and north.
    case_weights : a column of positive weights, which it gets as ``sample_weight``.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> fit = nf.fit("PRICE ~ SQFT", "example:baltimore", nf.Regressor(Ridge(), coordinates=False))
    """

    estimator: Any
    _: KW_ONLY
    coordinates: bool = True
    case_weights: str | None = None

    def __post_init__(self) -> None:
        with importing:
            from sklearn.base import clone, is_regressor

        super().__post_init__()
        given = self.estimator
        if isinstance(given, type):
            raise DataError(f"Give an instance as the model: {given.__name__}(), with brackets.")
        if not (hasattr(given, "__sklearn_tags__") and is_regressor(given)):
            raise DataError(
                f"{type(given).__name__} is not a scikit-learn regressor. Give one, such as "
                "Ridge(), or a Pipeline that ends in one."
            )
        # Intervals refit the model later, by when its owner may have changed the original.
        object.__setattr__(self, "estimator", clone(given))
        if self.case_weights and not _takes_weights(_steps(given)[-1]):
            raise DataError(f"{self.name} takes no sample_weight, so it has no `case_weights=`.")

    @property
    def name(self) -> str:
        return type(_steps(self.estimator)[-1]).__name__

    @property
    def title(self) -> str:
        return f"Regression by {self.name}"

    @property
    def keeps_blank_predictors(self) -> bool:
        """Whether every step takes NaN, up to the end or to one that fills it in."""
        with importing:
            from sklearn.utils import get_tags

        for step in _steps(self.estimator):
            if not (hasattr(step, "__sklearn_tags__") and get_tags(step).input_tags.allow_nan):
                return False
            if type(step).__module__.startswith("sklearn.impute"):
                break
        return True

    def columns(self) -> tuple[str, ...]:
        return (self.case_weights,) if self.case_weights else ()

    def fit(self, sample: Sample) -> "RegressorFit":
        with importing:
            from sklearn.base import clone

        X = training_features(self.name, sample, self.coordinates)
        estimator = clone(self.estimator)
        unset = [
            key
            for key, value in estimator.get_params().items()
            if key.rpartition("__")[2] == "random_state" and value is None
        ]
        estimator.set_params(**dict.fromkeys(unset, sample.setting.seed))
        weights = read_case_weights(sample, self.case_weights)
        weighted = {} if weights is None else {_weights_keyword(estimator): weights}
        estimator.fit(X, sample.y - sample.offset, **weighted)
        return RegressorFit(sample, self, estimator)


@dataclass(frozen=True, eq=False)
class RegressorFit(Fitted):
    """``estimator`` is the fitted clone."""

    model: Regressor
    estimator: Any

    @cached_property
    def residuals(self) -> Floats:
        return self.sample.y - self.sample.offset - self._learned(None)

    @property
    def needs_locations(self) -> bool:
        return self.model.coordinates and super().needs_locations

    def predict(self, targets: Targets) -> Prediction:
        return Prediction(self._learned(targets) + targets.offset(self.sample))

    def summarise(self) -> Summary:
        fit = fit_figures(self.sample.net, self.residuals)
        return Summary(fit=fit, details={"scored": "in-sample"}, notes=(IN_SAMPLE,))

    def _learned(self, targets: Targets | None) -> Floats:
        X = features(self.sample, targets, self.model.coordinates)
        return np.asarray(self.estimator.predict(X), dtype=float).reshape(len(X))


def _takes_weights(estimator: Any) -> bool:
    """By name, or among the keywords that a search or another wrapper hands on."""
    parameters = signature(estimator.fit).parameters.values()
    return any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters)


def _weights_keyword(estimator: Any) -> str:
    """Without metadata routing, a pipeline must be told the step that weights are for."""
    with importing:
        from sklearn import get_config, pipeline

    if not isinstance(estimator, pipeline.Pipeline) or get_config()["enable_metadata_routing"]:
        return "sample_weight"
    name, last = estimator.steps[-1]
    return f"{name}__{_weights_keyword(last)}"


def _steps(estimator: Any) -> list[Any]:
    """The estimators that data passes through, in order."""
    with importing:
        from sklearn.pipeline import Pipeline

    if not isinstance(estimator, Pipeline):
        return [estimator]
    used = [step for _, step in estimator.steps if step not in (None, "passthrough")]
    return [inner for step in used for inner in _steps(step)]
