"""The panel models: y_it = x_it beta + a_i + c_t + e_it, perhaps with a spatial lag or error."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from nearfit.errors import DataError
from nearfit.models.base import Model
from nearfit.models.linear.fitted import gaussian_loglik
from nearfit.models.panel.effects import WORDS, Kind
from nearfit.models.panel.fitted import PanelFit
from nearfit.models.panel.likelihood import Correction, maximise
from nearfit.models.panel.within import Within, within
from nearfit.models.regression.regressors import linked_graph
from nearfit.numerics.least_squares import ColumnSpace
from nearfit.resampling.sample import Sample


@dataclass(frozen=True, kw_only=True)
class FixedEffects(Model):
    """``lagged`` names the terms or variables in WX, or is ``all``.

    ``small_sample=False`` leaves out the factor by which clustered variances are enlarged.
    """

    is_panel: ClassVar[bool] = True
    uses_weights: ClassVar[bool] = True
    has_rho: ClassVar[bool] = False

    effects: Kind = "unit"
    lagged: tuple[str, ...] = ()
    lag_intercept: bool = True
    small_sample: bool = True

    @property
    def lags_intercept(self) -> bool:
        return self.lag_intercept and (self.has_rho or bool(self.lagged))

    def idle_settings(self) -> dict[str, str]:
        classical = getattr(self, "errors", None) == "classical"
        return {"small_sample": "errors are classical"} if classical else {}

    def _least_squares(self, sample: Sample) -> tuple[Within, ColumnSpace, float]:
        """The absorbed problem, its columns and its residual sum of squares."""
        problem = within(sample, self.effects, self.lagged, self.lags_intercept)
        space, y = ColumnSpace.of(problem.X), sample.y - sample.offset
        left = space.residuals(problem.effects.remove(y))
        if (squares := float(left @ left)) <= max(1e-20 * len(y) * y.var(), 1e-28 * (y @ y)):
            raise DataError(
                f"The {WORDS[self.effects]} and the terms determine "
                f"{sample.design.encoder.outcome} exactly, so there is nothing to estimate. Choose "
                "other effects, or remove the term that was computed from the outcome."
            )
        return problem, space, squares


@dataclass(frozen=True, kw_only=True)
class Panel(FixedEffects):
    """Least squares within units, periods or both.

    ``errors`` are clustered by unit, classical, or Driscoll and Kraay's over ``time_lags`` periods.
    """

    name: ClassVar[str] = "panel"
    title: ClassVar[str] = "Fixed-effects panel model"

    errors: Literal["cluster", "classical", "driscoll-kraay"] = "cluster"
    time_lags: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.time_lags is not None and (self.errors != "driscoll-kraay" or self.time_lags < 0):
            raise DataError("time_lags must be 0 or more, and needs --set errors=driscoll-kraay.")

    def fit(self, sample: Sample) -> PanelFit:
        problem, space, squares = self._least_squares(sample)
        size = sample.n - problem.effects.rank
        slopes = space.coefficients(problem.effects.remove(sample.y - sample.offset))
        return PanelFit(
            problem.sample,
            model=self,
            regressors=problem.regressors,
            beta=problem.with_intercept(slopes),
            sigma2=squares / (size - len(slopes)),
            loglik=gaussian_loglik(squares, size, None),
        )


@dataclass(frozen=True, kw_only=True)
class SpatialPanel(FixedEffects):
    """By maximum likelihood. ``lee_yu`` allows for the information that the effects use up."""

    errors: Literal["classical", "cluster"] = "classical"
    lee_yu: bool = True

    def fit(self, sample: Sample) -> PanelFit:
        problem = self._least_squares(sample)[0]
        linked_graph(problem.sample)
        correction = Correction.of(problem.sample, problem.effects, self.lee_yu)
        found = maximise(problem, self.has_rho, correction)
        return PanelFit(
            problem.sample,
            model=self,
            regressors=problem.regressors,
            beta=problem.with_intercept(found.slopes),
            sigma2=found.sigma2,
            rho=found.value if self.has_rho else None,
            lam=None if self.has_rho else found.value,
            loglik=found.loglik,
            null_loglik=found.null_loglik,
            approximation=found.approximation,
        )


@dataclass(frozen=True, kw_only=True)
class PanelLag(SpatialPanel):
    """y_t = rho W y_t + X_t beta + effects + e_t."""

    name: ClassVar[str] = "panel-lag"
    title: ClassVar[str] = "Spatial lag panel model"
    has_rho: ClassVar[bool] = True


@dataclass(frozen=True, kw_only=True)
class PanelDurbin(PanelLag):
    """The lag model with every term lagged too."""

    name: ClassVar[str] = "panel-durbin"
    title: ClassVar[str] = "Spatial Durbin panel model"

    lagged: tuple[str, ...] = ("all",)


@dataclass(frozen=True, kw_only=True)
class PanelError(SpatialPanel):
    """y_t = X_t beta + effects + u_t, with u_t = lambda W u_t + e_t."""

    name: ClassVar[str] = "panel-error"
    title: ClassVar[str] = "Spatial error panel model"
