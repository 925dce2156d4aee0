"""A regression is a choice on each of a few axes. A preset offers some of them as settings."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from nearfit.errors import DataError
from nearfit.models.base import Model
from nearfit.models.regression.matrices import LagMatrix
from nearfit.space.lengths import check_length_setting
from nearfit.stats.covariance import scpc

ErrorKind = Literal[
    "calibrated",
    "classical",
    "robust",
    "hc0",
    "hc1",
    "hc2",
    "hc3",
    "cluster",
    "conley",
    "scpc",
    "driscoll-kraay",
    "quasi",
]
PanelEffects = Literal["unit", "time", "both", "random"]
# The kinds of errors that each setting belongs to. Given alone, it selects the first.
_OWNERS: dict[str, tuple[ErrorKind, ...]] = {
    "cluster": ("cluster",),
    "cutoff": ("conley",),
    "neighbours": ("conley",),
    "cutoff_kernel": ("conley",),
    "max_correlation": ("scpc",),
    "time_lags": ("driscoll-kraay", "conley"),
}
ERROR_SETTINGS = ("errors", "small_sample", *_OWNERS)


class Axes:
    """Where a regression stands on the axes that its preset does not offer."""

    family: ClassVar[str] = "gaussian"
    has_rho: ClassVar[bool] = False
    has_lambda: ClassVar[bool] = False
    lags_every_term: ClassVar[bool] = False  # unless ``lagged`` says otherwise
    takes_instruments: ClassVar[bool] = False

    lagged: tuple[str, ...] | None = None
    lags: tuple[LagMatrix, ...] = ()
    effects: PanelEffects | None = None
    lee_yu: bool = True
    dynamic: bool = False
    debias: bool = False
    endogenous: tuple[str, ...] = ()
    instruments: tuple[str, ...] = ()
    instrument_lags: int = 2
    lag_instruments: bool = True
    exposure: str | None = None
    trials: str | None = None
    population: str | None = None
    per: float = 1.0
    penalty: str | None = None


@dataclass(frozen=True, kw_only=True)
class Regression(Axes, Model):
    """The settings that every regression has.

    Parameters
    ----------
    errors : the kind of standard errors: ``calibrated`` (the default), ``classical``, ``robust``
        (or ``hc0`` to ``hc3``), ``cluster``, ``conley``, ``scpc``, ``driscoll-kraay``, or
        ``quasi`` for counts.
    cluster : one or two columns of groups; by default the id.
    cutoff, cutoff_kernel, neighbours : the reach of Conley's errors, as a distance such as
        ``"50km"`` or as a number of nearest rows, and how weight falls within it.
    time_lags : the periods over which Conley's or Driscoll and Kraay's errors allow correlation.
    max_correlation : the average correlation between places that ``scpc`` allows.
    small_sample : whether robust, clustered and Conley's variances get a small-sample factor.
    case_weights : a column of positive weights w, with Var(e_i) = sigma2 / w_i.
    by : a column of regimes, each with its own coefficients and variance.
    lag_intercept : whether a model with Wy or WX gets the term W1 when the row sums vary.
    """

    uses_weights: ClassVar[bool] = True
    absorbs_effects: ClassVar[bool] = True

    errors: ErrorKind | None = None
    cluster: tuple[str, ...] | None = None
    cutoff: float | str | None = None
    cutoff_kernel: Literal["triangular", "uniform"] | None = None
    neighbours: int | None = None
    time_lags: int | None = None
    max_correlation: float | None = None
    small_sample: bool | None = None
    case_weights: str | None = None
    by: str | None = None
    lag_intercept: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cutoff is not None:
            check_length_setting(self, "cutoff")
        for name, owners in _OWNERS.items():
            if getattr(self, name) is not None and self.chosen_errors not in owners:
                raise DataError(
                    f"{name} goes only with errors={' or '.join(owners)}, not with "
                    f"errors={self.chosen_errors}."
                )
        if self.cluster is not None and not 1 <= len(set(self.cluster)) == len(self.cluster) <= 2:
            raise DataError("cluster takes one column, or two different ones: `cluster=A,B`.")
        if self.neighbours is not None and (self.cutoff is not None or self.neighbours < 1):
            raise DataError("Give either cutoff or neighbours, as a number above zero.")
        if self.max_correlation is not None:
            scpc.check_bound(self.max_correlation)
        if (self.time_lags or 0) < 0:
            raise DataError("time_lags must be 0 or more.")
        if self.errors == "quasi" and self.family == "gaussian":
            raise DataError("errors=quasi is for counts; classical errors estimate the variance.")

    @property
    def chosen_errors(self) -> ErrorKind | None:
        """The kind that was named, or that another setting implies."""
        implied = (kinds[0] for name, kinds in _OWNERS.items() if getattr(self, name) is not None)
        return self.errors or next(implied, None)

    @property
    def trusts_variance(self) -> bool:
        """Whether counts are smoothed and compared as if they varied as their family says."""
        return self.errors in ("calibrated", "classical")

    def idle_settings(self) -> dict[str, str]:
        if self.chosen_errors in ("robust", "cluster", "conley", "driscoll-kraay"):
            return {}
        return {"small_sample": "it goes with errors=robust, cluster, conley or driscoll-kraay"}

    @property
    def lagged_terms(self) -> tuple[str, ...] | None:
        """The terms or variables in WX; None is all."""
        return () if self.lagged is None and not self.lags_every_term else self.lagged

    @property
    def lags_intercept(self) -> bool:
        return self.lag_intercept and (self.has_rho or self.lagged_terms != ())

    def columns(self) -> tuple[str, ...]:
        named = self.case_weights, self.by, self.exposure, self.trials, self.population
        of_lags = (name for lag in self.lags for name in lag.columns)
        return (*filter(None, named), *(self.cluster or ()), *self.instruments, *of_lags)
