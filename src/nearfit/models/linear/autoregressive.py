"""The lag, error, Durbin and combined models, by maximum likelihood."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from nearfit.errors import DataError
from nearfit.models.base import Model
from nearfit.models.linear import impacts, specification_tests
from nearfit.models.linear.fitted import (
    LinearFit,
    gaussian_loglik,
    information_criteria,
    read_case_weights,
    require_residual_variation,
    total_squares,
    weigh,
)
from nearfit.models.linear.information import information_covariance
from nearfit.models.linear.likelihood import Concentrated
from nearfit.models.regression.checks.influence import decisive_rows
from nearfit.models.regression.regressors import choose_regressors, linked_graph
from nearfit.models.summary import Diagnostics, Summary
from nearfit.numerics.arrays import Floats
from nearfit.numerics.sparse.system import Peak
from nearfit.resampling.sample import Sample
from nearfit.resampling.splits import ColumnSplit, Split, parse_split
from nearfit.stats import residual_tests
from nearfit.stats.inference import Test


@dataclass(frozen=True, kw_only=True)
class Autoregressive(Model):
    """``lag_intercept`` adds the term W1 to a model with Wy or WX when the row sums vary."""

    uses_weights: ClassVar[bool] = True
    has_rho: ClassVar[bool] = False
    has_lambda: ClassVar[bool] = False

    lag_intercept: bool = True

    def lagged_terms(self) -> tuple[str, ...] | None:
        return ()

    def weights_column(self) -> str | None:
        return None

    def columns(self) -> tuple[str, ...]:
        return tuple(filter(None, [self.weights_column()]))

    @property
    def lags_intercept(self) -> bool:
        return self.lag_intercept and (self.has_rho or self.lagged_terms() != ())

    def fit(self, sample: Sample) -> LinearFit:
        sample = sample.of_full_rank()
        W, lagged = linked_graph(sample).matrix, self.lagged_terms()
        regressors = choose_regressors(sample, lagged, self.lags_intercept)
        if sample.n <= len(regressors.names) + 2:
            raise DataError(
                f"{sample.n} rows are too few for a {self.name} model with the terms "
                f"{', '.join(regressors.names)}. Use fewer terms or more rows."
            )
        weights = read_case_weights(sample, self.weights_column())
        y = sample.y - sample.offset
        likelihood = Concentrated.of(
            regressors.matrix(sample), y, W @ sample.y, W if self.has_lambda else None, weights
        )
        null_squares = float(likelihood.squares(0.0, 0.0))
        require_residual_variation(sample, null_squares, weigh(y, weights))
        rho, lam, peak = self._maximise(sample, likelihood)
        squares = float(likelihood.squares(rho, lam))
        return AutoregressiveFit(
            sample,
            model=self,
            regressors=regressors,
            beta=likelihood.coefficients(rho, lam),
            sigma2=squares / sample.n,
            rho=rho if self.has_rho else None,
            lam=lam if self.has_lambda else None,
            case_weights=weights,
            loglik=gaussian_loglik(squares, sample.n, weights) + peak.logdet,
            null_loglik=gaussian_loglik(null_squares, sample.n, weights),
            approximation=peak.error,
        )

    def _maximise(self, sample: Sample, likelihood: Concentrated) -> tuple[float, float, Peak]:
        if self.has_rho and self.has_lambda:
            peak = sample.system.maximise_pair(lambda lam, rhos: likelihood.profile(rhos, lam))
            return float(peak.values[0]), float(peak.values[1]), peak
        if self.has_rho:
            peak = sample.system.maximise(lambda rho: float(likelihood.profile(rho, 0.0)))
            return float(peak.values[0]), 0.0, peak
        peak = sample.system.maximise(lambda lam: float(likelihood.profile(0.0, lam)))
        return 0.0, float(peak.values[0]), peak


@dataclass(frozen=True, kw_only=True)
class Penalisable(Autoregressive):
    """A model with one spatial parameter, whose slopes may take a ``penalty``.

    ``strength`` is on glmnet's scale; unless given, it is validated on the folds of ``split``.
    ``mix`` is the lasso's share of an elastic net. ``hold`` fixes rho or lambda. ``relax`` says
    what is estimated again, without shrinkage, on the terms that the penalty keeps.
    """

    penalty: Literal["lasso", "ridge", "elastic-net"] | None = None
    strength: float | None = None
    mix: float | None = None
    hold: float | None = None
    relax: Literal["spatial", "all", "none"] = "spatial"
    split: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.split, Split):
            object.__setattr__(self, "split", str(self.split))
        super().__post_init__()
        if self.penalty is None:
            if {self.strength, self.mix, self.hold} != {None} or self.relax != "spatial":
                raise DataError(
                    "strength, mix, hold and relax need a penalty, such as --set penalty=lasso."
                )
            return
        if self.strength is not None and self.strength < 0:
            raise DataError(f"strength must be 0 or more, not {self.strength:g}.")
        if self.mix is not None and (self.penalty != "elastic-net" or not 0 <= self.mix <= 1):
            raise DataError("mix must be from 0 to 1, and needs --set penalty=elastic-net.")
        if self.relax == "all" and not self.lasso_share:
            raise DataError("Ridge keeps every term, so relax=all would undo it. Use the lasso.")
        # A saved model is refitted when it is validated, and must never open a path.
        if self.split and self.split.strip().lower().startswith("knndm"):
            raise DataError("A strength cannot be validated on knndm folds. Use split=blocks:5.")
        if self.split:
            parse_split(self.split)

    def idle_settings(self) -> dict[str, str]:
        validated = self.penalty and self.strength is None
        return {} if validated else {"split": "no penalty's strength is to be chosen"}

    @property
    def lasso_share(self) -> float:
        usual = {"lasso": 1.0, "elastic-net": 0.5}.get(self.penalty or "", 0.0)
        return usual if self.mix is None else self.mix

    @property
    def takes_more_terms_than_rows(self) -> bool:
        return self.penalty is not None and self.strength != 0

    def columns(self) -> tuple[str, ...]:
        split = parse_split(self.split) if self.penalty and self.split else None
        return (*super().columns(), *([split.name] if isinstance(split, ColumnSplit) else []))

    def fit(self, sample: Sample) -> LinearFit:
        if self.penalty is None:
            return super().fit(sample)
        from nearfit.models.regression.penalised.fitted import (
            fit_penalised,  # It is written in these terms.
        )

        return fit_penalised(self, sample.of_full_rank() if self.strength == 0 else sample)


@dataclass(frozen=True, kw_only=True)
class Lag(Penalisable):
    """y = rho W y + X beta + e."""

    name: ClassVar[str] = "lag"
    title: ClassVar[str] = "Spatial lag model"
    has_rho: ClassVar[bool] = True


@dataclass(frozen=True, kw_only=True)
class Error(Penalisable):
    """y = X beta + u, u = lambda W u + e. A case weight w_i means Var(e_i) = sigma2 / w_i."""

    name: ClassVar[str] = "error"
    title: ClassVar[str] = "Spatial error model"
    has_lambda: ClassVar[bool] = True

    case_weights: str | None = None

    def weights_column(self) -> str | None:
        return self.case_weights


@dataclass(frozen=True, kw_only=True)
class Durbin(Lag):
    """The lag model with WX theta. ``lagged`` names the terms or variables in WX (default: all)."""

    name: ClassVar[str] = "durbin"
    title: ClassVar[str] = "Spatial Durbin model"

    lagged: tuple[str, ...] | None = None

    def lagged_terms(self) -> tuple[str, ...] | None:
        return self.lagged


@dataclass(frozen=True, kw_only=True)
class DurbinError(Error):
    """The error model with W X theta; ``lagged`` is as in :class:`Durbin`."""

    name: ClassVar[str] = "durbin-error"
    title: ClassVar[str] = "Spatial Durbin error model"

    lagged: tuple[str, ...] | None = None

    def lagged_terms(self) -> tuple[str, ...] | None:
        return self.lagged


@dataclass(frozen=True, kw_only=True)
class SAC(Autoregressive):
    """y = rho W y + X beta + u, u = lambda W u + e."""

    name: ClassVar[str] = "sac"
    title: ClassVar[str] = "Combined lag and error model"
    has_rho: ClassVar[bool] = True
    has_lambda: ClassVar[bool] = True


def estimation_notes(fit: LinearFit, model: str, approximation: float) -> list[str]:
    notes = [
        f"In the {model} model {name} = {fit.spatial[name]:.6g} lies at the edge "
        "of its range, so it has no standard error"
        f"{' and the model has no impacts' if name == 'rho' else ''}. Look for a trend that "
        "the formula lacks, or try other weights."
        for name in fit.at_bound
    ]
    if approximation:
        notes.append(
            f"The {model} model's determinant was approximated; that moves "
            f"{' and '.join(fit.spatial)} by at most about {approximation:.1g}."
        )
    return notes


@dataclass(frozen=True, eq=False, kw_only=True)
class AutoregressiveFit(LinearFit):
    """``null_loglik`` is that of OLS on the same columns; ``approximation`` bounds the error in
    the spatial parameters where exact determinants cost too much."""

    model: Autoregressive
    loglik: float
    null_loglik: float
    approximation: float = 0.0

    @property
    def weights_column(self) -> str | None:
        return self.model.weights_column()

    @cached_property
    def covariance(self) -> Floats:
        return information_covariance(self)

    def summarise(self) -> Summary:
        coefficients, spatial = self.estimates
        n = self.sample.n
        mean_only = gaussian_loglik(total_squares(self), n, self.case_weights)
        has_impacts = self.spills_over and "rho" not in self.at_bound
        return Summary(
            coefficients=coefficients,
            spatial=spatial,
            fit={
                **information_criteria(self.loglik, len(self.covariance) + 1, n),
                "sigma2": self.sigma2,
                "r2": float(-np.expm1(-2 / n * (self.loglik - mean_only))),
            },
            impacts=impacts.by_term(self) if has_impacts else {},
            notes=(
                *self.regressors.notes,
                *estimation_notes(self, self.model.name, self.approximation),
            ),
        )

    def diagnose(self) -> Diagnostics:
        null = f"{' and '.join(self.spatial)} {'is' if len(self.spatial) == 1 else 'are'} 0"
        ratio = max(2 * (self.loglik - self.null_loglik), 0.0)
        tests = {"lr": Test.chi_squared(ratio, len(self.spatial), null)}
        if self.at_bound:
            return Diagnostics(tests=tests)
        tests |= specification_tests.wald(self, null)
        if self.rho is None:
            tests |= specification_tests.hausman(self)
        if self.lam is None:
            tests |= specification_tests.lm_residual(self)
        tests |= specification_tests.leftover_moran(self)
        tests |= residual_tests.variance_tests(self.X, self.innovations)
        tests["jarque_bera"] = residual_tests.jarque_bera(self.innovations)
        decisive, notes = decisive_rows(self, self.model)
        effects = impacts.by_variable(self, several_terms_only=True)
        return Diagnostics(tests=tests, effects=effects, decisive=decisive, notes=notes)
