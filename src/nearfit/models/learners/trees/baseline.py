"""The straight-line yardstick for tree models, on the very columns that they see."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from nearfit.models.base import Fitted, Model
from nearfit.models.learners import regressor
from nearfit.models.summary import Summary
from nearfit.numerics.arrays import Floats
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.stats.inference import Quantity
from nearfit.stats.scores import fit_figures


@dataclass(frozen=True, kw_only=True)
class Linear(Model):
    """Least squares with an intercept. Collinear columns share their effect, and are no error."""

    name: ClassVar[str] = "lm"
    title: ClassVar[str] = "Linear regression for prediction"

    coordinates: bool = True

    def fit(self, sample: Sample) -> "LinearBaselineFit":
        X = regressor.training_features(self.name, sample, self.coordinates)
        y, centre = sample.y - sample.offset, X.mean(axis=0)
        spread = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), np.inf)
        slopes = np.linalg.lstsq((X - centre) / spread, y - y.mean(), rcond=1e-9)[0] / spread
        return LinearBaselineFit(sample, self, float(y.mean() - centre @ slopes), slopes)


@dataclass(frozen=True, eq=False)
class LinearBaselineFit(Fitted):
    model: Linear
    intercept: float
    slopes: Floats

    @cached_property
    def residuals(self) -> Floats:
        return self.sample.y - self.sample.offset - self._learned(None)

    @property
    def needs_locations(self) -> bool:
        return self.model.coordinates and super().needs_locations

    def parameters(self) -> dict[str, float]:
        names = [name for name, _ in regressor.feature_columns(self.sample, self.model.coordinates)]
        return {"Intercept": self.intercept, **dict(zip(names, self.slopes.tolist(), strict=True))}

    def predict(self, targets: Targets) -> Prediction:
        return Prediction(self._learned(targets) + targets.offset(self.sample))

    def summarise(self) -> Summary:
        return Summary(
            coefficients={name: Quantity(value) for name, value in self.parameters().items()},
            fit=fit_figures(self.sample.net, self.residuals),
            details={"scored": "in-sample"},
            notes=("lm gives no standard errors. For those, use ols.",),
        )

    def check(self) -> None:
        columns = regressor.feature_columns(self.sample, self.model.coordinates)
        if self.slopes.shape != (len(columns),):
            raise ValueError("its slopes do not match its columns")

    def _learned(self, targets: Targets | None) -> Floats:
        X = regressor.features(self.sample, targets, self.model.coordinates)
        return self.intercept + X @ self.slopes
