"""Least squares with a spatial filter."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from nearfit.errors import DataError
from nearfit.models.linear import impacts
from nearfit.models.linear.fitted import require_residual_variation, weigh
from nearfit.models.linear.ols import LeastSquaresFit
from nearfit.models.regression.filters.background import Background, needs_locations, target_columns
from nearfit.models.regression.filters.smoothing import (
    PenalisedSpace,
    choose_penalty,
    standardising,
    widened,
)
from nearfit.models.summary import Diagnostics, Summary
from nearfit.numerics.arrays import Floats
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.stats import residual_tests


def add_filter(plain: LeastSquaresFit) -> "FilteredFit":
    """The model's fit with its filter, from the fit without."""
    model, sample, X, weights = plain.model, plain.sample, plain.X, plain.case_weights
    if model.filter == "eigenvectors":
        roots = weigh(np.ones(sample.n), weights)
        background = model.eigenvector_background(sample, X, roots, plain.innovations)
    else:
        background = model.surface_background(sample, X)
    columns, count = background.columns(sample), len(background.kept)
    # The plain residuals give the same penalty as the outcome, and lose no digits to its level.
    penalty = choose_penalty(
        weigh(np.hstack([columns, X @ standardising(X)]), weights),
        plain.innovations,
        widened(background.penalties, X.shape[1]),
    )
    space = PenalisedSpace.penalised(weigh(np.hstack([columns, X]), weights), penalty)
    y = weigh(sample.y - sample.offset, weights)
    squares, found = float(np.sum(space.residuals(y) ** 2)), space.coefficients(y)
    require_residual_variation(sample, squares, y)
    shared = {field.name: getattr(plain, field.name) for field in fields(plain)}
    shared |= {"beta": found[count:], "sigma2": squares / space.residual_df}
    return FilteredFit(**shared, background=background, gamma=found[:count], penalty=penalty)


@dataclass(frozen=True, eq=False, kw_only=True)
class FilteredFit(LeastSquaresFit):
    """y = X beta + B gamma + e, where B holds the filter's columns."""

    background: Background
    gamma: Floats
    penalty: Floats

    def check(self) -> None:
        count = len(self.gamma)
        if not self.background.fits(self.sample, count) or (
            self.penalty.shape != (count + len(self.beta),)
        ):
            raise ValueError("its filter does not fit its coefficients")

    @property
    def needs_locations(self) -> bool:
        return needs_locations(self.sample, self.regressors, self.background)

    @cached_property
    def _columns(self) -> Floats:
        return self.background.columns(self.sample)

    @cached_property
    def trend(self) -> Floats:
        return self.X @ self.beta + self._columns @ self.gamma + self.sample.offset

    @cached_property
    def whole_space(self) -> PenalisedSpace:
        columns = weigh(np.hstack([self._columns, self.X]), self.case_weights)
        return PenalisedSpace.penalised(columns, self.penalty)

    @cached_property
    def space(self) -> PenalisedSpace:
        return self.whole_space.last(len(self.beta))

    def local_terms(self) -> dict[str, Floats]:
        return {"background": self._columns @ self.gamma}

    def predict(self, targets: Targets, method: str = "best") -> Prediction:
        if method != "best":
            raise DataError(f"The method {method!r} needs a model without a filter.")
        Z, flags = target_columns(self.sample, self.regressors, self.background, targets)
        leverage = np.sum((Z @ self.whole_space.root_inverse) ** 2, axis=1)
        sd = np.sqrt(self.sigma2 * (1 / self.case_weights_of(targets) + leverage))
        mean = Z @ np.concatenate([self.gamma, self.beta]) + targets.offset(self.sample)
        return Prediction(mean, sd, self.space.residual_df, flags)

    def summarise(self) -> Summary:
        plain, enp = super().summarise(), self.space.effective_parameters
        return replace(
            plain,
            fit=plain.fit | {"enp": enp},
            details=plain.details
            | self.model.filter_details(self.background, enp - len(self.beta)),
            notes=(*plain.notes, *self.model.filter_notes(self.background)),
        )

    def diagnose(self) -> Diagnostics:
        tests, e = {}, self.innovations
        if self.sample.has_neighbours and self.sample.graph.links:
            tests = residual_tests.residual_moran(self.whole_space, e, self.sample.graph.matrix)
        tests |= residual_tests.variance_tests(self.X, e)
        tests["jarque_bera"] = residual_tests.jarque_bera(e)
        return Diagnostics(tests=tests, effects=impacts.by_variable(self, several_terms_only=True))
