"""Least squares, with or without the neighbours' regressors."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from nearfit.errors import DataError
from nearfit.models.counts.events import rate_events, rate_population
from nearfit.models.linear import impacts
from nearfit.models.linear.fitted import (
    LinearFit,
    gaussian_loglik,
    information_criteria,
    read_case_weights,
    require_residual_variation,
    total_squares,
    weigh,
)
from nearfit.models.regression.checks.influence import decisive_rows
from nearfit.models.regression.filters.background import Filtered
from nearfit.models.regression.regressors import (
    INTERCEPT,
    Regressors,
    choose_regressors,
    row_sums_vary,
    slope_columns,
)
from nearfit.models.summary import Diagnostics, Summary
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.least_squares import ColumnSpace, new_directions
from nearfit.resampling.ranges import residual_variogram
from nearfit.resampling.sample import Sample
from nearfit.stats import covariance_old as covariance
from nearfit.stats import residual_tests
from nearfit.stats.covariance import conley, scpc
from nearfit.stats.inference import Quantity, Test

_WHITE_KIND = {"robust": 1, "hc0": 0, "hc1": 1, "hc2": 2, "hc3": 3}
_FEW_CLUSTERS = 30
# Mueller and Watson suggest 0.03, which smooth maps often exceed: see docs/inference.md.
_MAX_CORRELATION = 0.1


@dataclass(frozen=True, kw_only=True)
class OLS(Filtered):
    """y = X beta + e.

    ``errors`` picks the standard errors: ``robust`` is HC1, and ``cluster`` groups rows by the
    column ``cluster``, or else by the id. ``conley`` allows correlation out to ``cutoff``, and
    ``scpc`` an average pairwise correlation up to ``max_correlation``. A case weight w_i means
    Var(e_i) = sigma2 / w_i. If y is a rate ``per`` so many of the column ``population``, effects
    are also given as added events.
    """

    name: ClassVar[str] = "ols"
    title: ClassVar[str] = "Ordinary least squares"

    errors: (
        Literal["classical", "robust", "hc0", "hc1", "hc2", "hc3", "cluster", "conley", "scpc"]
        | None
    ) = None
    cluster: str | None = None
    cutoff: float | None = None
    max_correlation: float | None = None
    case_weights: str | None = None
    population: str | None = None
    per: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cluster and self.errors not in (None, "cluster"):
            raise DataError(f"cluster={self.cluster} does not go with errors={self.errors}.")
        for name, owner in (("cutoff", "conley"), ("max_correlation", "scpc")):
            if getattr(self, name) is not None and self.errors != owner:
                raise DataError(f"{name} goes only with errors={owner}.")
        if self.per <= 0 or (self.per != 1 and not self.population):
            raise DataError("per must be positive, and goes only with population=COLUMN.")
        if self.cutoff is not None:
            conley.check_cutoff(self.cutoff)
        if self.max_correlation is not None:
            scpc.check_bound(self.max_correlation)

    def columns(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.cluster, self.case_weights, self.population)))

    def fit(self, sample: Sample) -> "LeastSquaresFit":
        sample = sample.of_full_rank()
        if self.errors in ("conley", "scpc"):
            _ = sample.locations.points  # Data without distances is refused now.
        if self.population:
            rate_population(sample, self.population)
        regressors = self.regressors(sample)
        weights = read_case_weights(sample, self.case_weights)
        space = ColumnSpace.of(weigh(regressors.matrix(sample), weights))
        y = weigh(sample.y - sample.offset, weights)
        squares = float(np.sum(space.residuals(y) ** 2))
        require_residual_variation(sample, squares, y)
        plain = LeastSquaresFit(
            sample,
            model=self,
            regressors=regressors,
            beta=space.coefficients(y),
            sigma2=squares / space.residual_df,
            case_weights=weights,
            clusters=self._clusters(sample),
        )
        if self.filter == "none":
            return plain
        from nearfit.models.regression.filters.least_squares import (
            add_filter,  # It extends this module.
        )

        return add_filter(plain)

    def _clusters(self, sample: Sample) -> Ints | None:
        if not (self.cluster or self.errors == "cluster"):
            return None
        column = self.cluster or sample.setting.id
        if column is None:
            raise DataError("Clustered errors need their groups: --set cluster=COLUMN, or --id.")
        codes, levels = pd.factorize(sample.column(column))
        if len(levels) < 2:
            raise DataError(f"Clustered errors need several groups, but {column!r} has one value.")
        return codes


@dataclass(frozen=True, kw_only=True)
class SLX(OLS):
    """y = X beta + W X theta + e. ``lagged`` names the terms or variables in WX (default: all)."""

    name: ClassVar[str] = "slx"
    title: ClassVar[str] = "Spatially lagged regressors"

    def regressors(self, sample: Sample) -> Regressors:
        return choose_regressors(sample, self.lagged, self.lag_intercept)


@dataclass(frozen=True, eq=False, kw_only=True)
class LeastSquaresFit(LinearFit):
    model: OLS
    clusters: Ints | None = None

    @cached_property
    def covariance(self) -> Floats:
        if self.clusters is not None:
            return covariance.clustered(self.space, self.innovations, self.clusters)
        if self.model.errors in _WHITE_KIND:
            kind = _WHITE_KIND[self.model.errors]
            return covariance.heteroskedastic(self.space, self.innovations, kind)
        if self.model.errors == "conley":
            meat = conley.spatial_meat(self._scores, self.sample.locations, self._cutoff)
            # The triangular kernel can give a negative variance in the plane; it counts as zero.
            sizes, axes = np.linalg.eigh(meat)
            return covariance.sandwich(self.space, (axes * np.maximum(sizes, 0)) @ axes.T)
        if self.model.errors == "scpc":
            return covariance.sandwich(self.space, self._components.meat(self._scores))
        return self.sigma2 * self.space.inverse_gram

    def combination(self, value: float, gradient: Floats) -> Quantity:
        if self.model.errors != "scpc":
            return super().combination(value, gradient)
        return self._components.regression(value, gradient, self.space, self.innovations)

    @cached_property
    def estimates(self) -> tuple[dict[str, Quantity], dict[str, Quantity]]:
        found = map(self.combination, self.beta, np.eye(len(self.beta)))
        return dict(zip(self.regressors.names, found, strict=True)), {}

    @property
    def _scores(self) -> Floats:
        return self.space.Q * self.innovations[:, None]

    @cached_property
    def _cutoff(self) -> float:
        """With no sign of dependence, only rows at one place are taken to be alike."""
        given, places = self.model.cutoff, self.sample.locations
        return given or residual_variogram(self.sample).fit().practical_range or places.resolution

    @property
    def _bound(self) -> float:
        return self.model.max_correlation or _MAX_CORRELATION

    @cached_property
    def _components(self) -> scpc.Components:
        return scpc.components(self.sample.locations, self._bound)

    @property
    def weights_column(self) -> str | None:
        return self.model.case_weights

    @property
    def df(self) -> int:
        return self.space.residual_df if self.clusters is None else int(self.clusters.max())

    def summarise(self) -> Summary:
        n, model = self.sample.n, self.model
        k = n - self.space.residual_df
        events = model.population and rate_events(self, model.population, model.per)
        squares = self.sigma2 * (n - k)
        loglik = gaussian_loglik(squares, n, self.case_weights)
        unexplained = squares / total_squares(self)
        errors = "cluster" if self.clusters is not None else model.errors or "classical"
        return Summary(
            coefficients=self.estimates[0],
            fit={
                **information_criteria(loglik, k + 1, n),
                "sigma2": self.sigma2,
                "r2": 1 - unexplained,
                "adj_r2": 1 - unexplained * (n - 1) / (n - k),
            },
            impacts=impacts.by_term(self) if self.spills_over else {},
            details={"errors": errors} | ({"added_events": events} if events else {}),
            notes=(*self.regressors.notes, *self._error_notes()),
        )

    def _error_notes(self) -> list[str]:
        if self.clusters is not None:
            column, count = self.model.cluster or self.sample.setting.id, self.df + 1
            caution = " With so few they tend to be too small." if count < _FEW_CLUSTERS else ""
            return [f"Standard errors are clustered by {column} ({count:,} groups).{caution}"]
        if self.model.errors in _WHITE_KIND:
            kind = _WHITE_KIND[self.model.errors]
            return [f"Standard errors are robust to unequal variance (HC{kind})."]
        if self.model.errors == "conley":
            return [self._conley_note()]
        if self.model.errors == "scpc":
            return [
                f"Intervals and p-values allow an average correlation of {self._bound:g} between "
                f"places (SCPC, {self._components.q} components)."
            ]
        return []

    def _conley_note(self) -> str:
        places = self.sample.locations
        if self._cutoff == places.resolution:
            return (
                "The residuals' variogram shows no range, so Conley's standard errors allow "
                "correlation only between rows at one place. Give a distance with --set cutoff=D."
            )
        unit = " m" if places.metric == "great-circle" else ""
        source = "" if self.model.cutoff else ", the range of the residuals' variogram"
        return (
            f"Standard errors are Conley's, with a cutoff of {self._cutoff:,.6g}{unit}{source}. "
            "They are too small where correlation reaches far; errors=scpc is safer."
        )

    def diagnose(self) -> Diagnostics:
        tests, notes = {}, []
        if not self.sample.has_neighbours:
            notes.append("There are no spatial tests: give --coords X,Y or --weights file:PATH.")
        elif not self.sample.graph.links:
            notes.append("There are no spatial tests: the weights link no rows.")
        else:
            tests = self._spatial_tests()
        if "lm_lag_origin_free" in tests:
            notes.append(
                "The weights' row sums vary, so the usual LM lag tests depend on where the "
                "outcome's zero lies. Read the origin-free ones."
            )
        tests |= residual_tests.variance_tests(self.X, self.innovations)
        tests["jarque_bera"] = residual_tests.jarque_bera(self.innovations)
        decisive, decisive_notes = decisive_rows(self, self.model)
        return Diagnostics(
            tests=tests,
            vif=self._variance_inflation(),
            effects=impacts.by_variable(self, several_terms_only=True),
            decisive=decisive,
            notes=(*notes, *decisive_notes),
        )

    def _spatial_tests(self) -> dict[str, Test]:
        graph, space, e = self.sample.graph, self.space, self.innovations
        W = graph.matrix
        # As in spdep, a weighted fit is tested as the unweighted fit of the scaled rows.
        Wy = W @ weigh(self.sample.y, self.case_weights)
        tests = residual_tests.residual_moran(space, e, W)
        tests |= residual_tests.rao_tests(space, e, Wy, W)
        if not self.regressors.lags_a_slope:
            WX = W @ weigh(self.sample.X[:, slope_columns(self.sample.names)], self.case_weights)
            tests |= residual_tests.durbin_rao_tests(space, e, Wy, WX, W)
        lagged_ones = W @ weigh(np.ones((len(e), 1)), self.case_weights)
        if row_sums_vary(graph) and new_directions(space.Q, lagged_ones).size:
            wider = ColumnSpace.of(np.hstack([space.Q, lagged_ones]))
            free = residual_tests.rao_tests(wider, wider.residuals(e), Wy, W)
            keys = ("lm_lag", "robust_lm_lag", "robust_lm_error")
            tests |= {f"{key}_origin_free": free[key] for key in keys if key in free}
        return tests

    def _variance_inflation(self) -> dict[str, float]:
        names = self.regressors.names
        if INTERCEPT not in names:
            return {}
        weights = np.ones(self.sample.n) if self.case_weights is None else self.case_weights
        factors = residual_tests.variance_inflation(self.space, self.X, weights)
        return {names[j]: float(factors[j]) for j in slope_columns(names)}
