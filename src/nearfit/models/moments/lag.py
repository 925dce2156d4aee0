"""The spatial lag model by two-stage least squares (Kelejian and Prucha 1998)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

from nearfit.errors import DataError
from nearfit.models.base import Fitted
from nearfit.models.moments.equation import (
    Equation,
    Meat,
    anselin_kelejian,
    classical_meat,
    white_meat,
)
from nearfit.models.moments.fitted import MomentFit, equation_of, regressors_of
from nearfit.models.moments.instruments import Instrumented, checked
from nearfit.models.regression.matrices import LagMatrix
from nearfit.numerics.arrays import Floats
from nearfit.resampling.ranges import residual_variogram
from nearfit.resampling.sample import Sample
from nearfit.space.graph import Graph
from nearfit.stats.covariance.conley import spatial_meat
from nearfit.stats.inference import Test


@dataclass(frozen=True, kw_only=True)
class LagIV(Instrumented):
    """y = rho W y + X beta + e, with X, WX and WWX as instruments.

    ``errors`` are classical, unless a ``cutoff`` or a number of ``neighbours`` asks for Conley's
    (HAC). With neither, Conley's reach to the range of the OLS residuals' variogram.
    ``lags`` replaces W by several matrices, each with a rho of its own.
    """

    name: ClassVar[str] = "lag-iv"
    title: ClassVar[str] = "Spatial lag model by two-stage least squares"

    errors: Literal["classical", "robust", "conley"] | None = None
    cutoff: float | None = None
    neighbours: int | None = None
    lags: tuple[LagMatrix, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(given := self.lags, Mapping | Graph):
            object.__setattr__(self, "lags", [given] if isinstance(given, Graph) else given.items())
        super().__post_init__()
        reaches = [reach for reach in (self.cutoff, self.neighbours) if reach is not None]
        if len(reaches) > 1 or min(reaches, default=1) <= 0:
            raise DataError("Give either cutoff or neighbours, as a number above zero.")
        if reaches and self.error_kind != "conley":
            raise DataError(f"cutoff and neighbours belong to errors=conley, not {self.errors}.")
        if len({lag.name for lag in self.lags}) < len(self.lags):
            raise DataError("Two of the lags have one name. Name them: lags=near=knn:6,far=knn:30.")

    @property
    def error_kind(self) -> str:
        if self.errors is None:
            return "conley" if self.cutoff or self.neighbours else "classical"
        return self.errors

    def columns(self) -> tuple[str, ...]:
        return (*super().columns(), *(name for lag in self.lags for name in lag.columns))

    def fit(self, sample: Sample) -> Fitted:
        sample = sample.of_full_rank()
        if self.error_kind == "conley":
            _ = sample.locations  # Data without them is refused now, not in the summary.
        if self.lags:
            from nearfit.models.moments.several import fit_several  # It needs this class.

            return fit_several(self, sample)
        regressors = regressors_of(self, sample, has_rho=True)
        equation = checked(sample, equation_of(self, sample, regressors, has_rho=True))
        return LagIVFit(
            sample,
            model=self,
            regressors=regressors,
            beta=equation.delta[:-1],
            rho=float(equation.delta[-1]),
            sigma2=residual_variance(equation),
        )

    def meat(self, sample: Sample) -> Meat:
        if self.error_kind != "conley":
            return white_meat if self.error_kind == "robust" else classical_meat
        places, cutoff = sample.locations, self.cutoff
        if not (cutoff or self.neighbours):
            cutoff = residual_variogram(sample).fit().practical_range or places.resolution

        def hac_meat(columns: Floats, residuals: Floats) -> Floats:
            scores = columns * residuals[:, None]
            return spatial_meat(scores, places, cutoff, self.neighbours)

        return hac_meat

    def covariance(self, sample: Sample, equation: Equation) -> Floats:
        n, k = equation.Z.shape
        covariance = self.meat(sample)(equation.influence, equation.residuals)
        return covariance * n / (n - k) if self.error_kind == "classical" else covariance


def residual_variance(equation: Equation) -> float:
    n, k = equation.Z.shape
    return float(equation.residuals @ equation.residuals) / (n - k)


@dataclass(frozen=True, eq=False, kw_only=True)
class LagIVFit(MomentFit):
    model: LagIV

    @property
    def errors(self) -> str:
        return self.model.error_kind

    @cached_property
    def covariance(self) -> Floats:
        return self.model.covariance(self.sample, self.equation)

    def own_tests(self) -> dict[str, Test]:
        equation = self.equation
        leftover = anselin_kelejian(equation, self.sample.graph.matrix, self.covariance)
        return equation.tests(self.model.meat(self.sample)) | {"anselin_kelejian": leftover}
