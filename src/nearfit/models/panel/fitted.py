"""A fitted panel model."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from nearfit.errors import DataError
from nearfit.models.linear import impacts
from nearfit.models.linear.autoregressive import estimation_notes
from nearfit.models.linear.fitted import LinearFit, gaussian_loglik, information_criteria
from nearfit.models.panel import checks, inference
from nearfit.models.panel.effects import WORDS, Effects
from nearfit.models.panel.likelihood import Correction, keeps_span, whitened_effects
from nearfit.models.panel.predict import predict
from nearfit.models.regression.regressors import INTERCEPT, slope_columns
from nearfit.models.summary import Diagnostics, Summary
from nearfit.numerics.arrays import Floats
from nearfit.numerics.least_squares import ColumnSpace
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.space.graph import Graph

if TYPE_CHECKING:
    from nearfit.models.panel.models import Panel, SpatialPanel


@dataclass(frozen=True, eq=False, kw_only=True)
class PanelFit(LinearFit):
    """A linear fit whose trend holds the fixed effects. Its sample's graph has a block a period."""

    model: "Panel | SpatialPanel"
    loglik: float
    null_loglik: float | None = None
    approximation: float = 0.0

    def __getstate__(self) -> dict[str, Any]:
        """The effects' factorisations cannot be pickled, and are quickly made again."""
        return {key: value for key, value in vars(self).items() if not isinstance(value, Effects)}

    @property
    def needs_locations(self) -> bool:
        return False

    @property
    def graph_used(self) -> Graph | None:
        return self.sample.unit_graph if self.uses_graph else None

    @cached_property
    def effects(self) -> Effects:
        return Effects(self.sample.layout, self.model.effects)

    @cached_property
    def whitened(self) -> Effects:
        return whitened_effects(self.sample, self.effects, self.lam)

    def without_effects(self, whitened: Floats) -> Floats:
        same = not self.lam or keeps_span(self.sample, self.effects)
        return (self.effects if same else self.whitened).remove(whitened)

    @cached_property
    def correction(self) -> Correction:
        return Correction.of(self.sample, self.effects, getattr(self.model, "lee_yu", True))

    @cached_property
    def levels(self) -> tuple[Floats, Floats]:
        """The effect of each unit and of each period; zeros where the model has none."""
        sample = self.sample
        y = sample.y - self.rho * sample.graph.lag(sample.y) if self.rho else sample.y
        return self.whitened.estimate(self.whiten(y - sample.offset - self.X @ self.beta))

    @cached_property
    def trend(self) -> Floats:
        (units, periods), layout = self.levels, self.sample.layout
        return self.X @ self.beta + self.sample.offset + units[layout.unit] + periods[layout.period]

    @property
    def slopes(self) -> list[int]:
        """The positions in ``beta`` that are estimated: all but the intercept's."""
        return slope_columns(self.regressors.names)

    @cached_property
    def space(self) -> ColumnSpace:
        return ColumnSpace.of(self.without_effects(self.whiten(self.X[:, self.slopes])))

    @property
    def residual_df(self) -> int:
        return self.sample.n - self.effects.rank - len(self.slopes)

    @property
    def df(self) -> float | None:
        if self.model.errors == "classical":
            return None if self.spatial else self.residual_df
        layout = self.sample.layout
        if self.model.errors == "driscoll-kraay":
            return layout.periods - 1
        # A unit seen once has no residual beside its own effect, and so is no cluster.
        return max(int(np.sum(np.bincount(layout.unit) > self.effects.by_unit)) - 1, 1)

    @cached_property
    def covariance(self) -> Floats:
        estimated = [*self.slopes, *range(len(self.beta), len(self.beta) + len(self.spatial))]
        whole = np.zeros((len(self.beta) + len(self.spatial),) * 2)
        whole[np.ix_(estimated, estimated)] = inference.covariance(self)
        return whole

    def parameters(self) -> dict[str, float]:
        return {name: value for name, value in super().parameters().items() if name != INTERCEPT}

    def local_terms(self) -> dict[str, Floats]:
        (units, periods), layout = self.levels, self.sample.layout
        by_unit = {"unit_effect": units[layout.unit]} if self.effects.by_unit else {}
        return by_unit | ({"time_effect": periods[layout.period]} if self.effects.by_period else {})

    def predict(self, targets: Targets, method: str = "best") -> Prediction:
        if method != "best" or targets.weights is not None:
            raise DataError("A panel model predicts by one method, with the weights of its fit.")
        return predict(self, targets)

    def summarise(self) -> Summary:
        sample, layout, (coefficients, spatial) = self.sample, self.sample.layout, self.estimates
        size = self.correction.size if spatial else sample.n - self.effects.rank
        left = self.effects.remove(sample.y - sample.offset)
        gain = self.loglik - gaussian_loglik(float(left @ left), size, None)
        panel = {
            "units": layout.units,
            "periods": layout.periods,
            "balanced": layout.balanced,
            "effects": self.model.effects,
            "residual_df": self.residual_df,
            **inference.facts(self),
        }
        details = {"panel": panel, "errors": self.model.errors, "scored": "within"}
        if size < sample.n:
            details["likelihood"] = f"net of {WORDS[self.model.effects]}"
        parameters = self.effects.rank + len(self.slopes) + len(spatial) + 1
        return Summary(
            coefficients={name: e for name, e in coefficients.items() if name != INTERCEPT},
            spatial=spatial,
            fit={
                **information_criteria(self.loglik, parameters, size),
                "sigma2": self.sigma2,
                "r2": float(-np.expm1(-2 / size * gain)),
            },
            impacts=impacts.by_term(self)
            if self.spills_over and "rho" not in self.at_bound
            else {},
            details=details,
            notes=(
                *self.regressors.notes,
                *inference.notes(self),
                *estimation_notes(self, self.model.name, self.approximation),
            ),
        )

    def diagnose(self) -> Diagnostics:
        tests = checks.tests(self)
        several = {} if self.at_bound else impacts.by_variable(self, several_terms_only=True)
        return Diagnostics(tests=tests, effects=several, notes=checks.notes(self, tests))
