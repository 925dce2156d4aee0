"""The Gaussian process and kriging, which differ in how they come by a covariance."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from nearfit.errors import DataError
from nearfit.models.base import Model
from nearfit.models.process.gp.covariance import Covariance
from nearfit.models.process.gp.fitted import MOST_EXACT_SITES, MOST_NEIGHBOURS, FieldFit, columns_of
from nearfit.models.process.gp.likelihood import Columns, exact_likelihood, vecchia_likelihood
from nearfit.models.process.gp.search import CovarianceSearch
from nearfit.models.regression.gaussian import require_residual_variation
from nearfit.numerics.blas import one_blas_thread
from nearfit.resampling.ranges import residual_variogram
from nearfit.resampling.sample import Sample
from nearfit.space.lengths import check_length_setting, in_map_units
from nearfit.stats.correlation import MAX_SMOOTHNESS

_SAMPLED_CONDITIONALS = 4_000
_TOLERANCE = 5e-4  # of the log-likelihood
_SAMPLED_TOLERANCE = 0.05


@dataclass(frozen=True, kw_only=True)
class FieldModel(Model):
    """y = X beta + a field + a nugget.

    ``exact`` uses every row, and is the default for few places. Otherwise a prediction uses the
    nearest ``neighbours`` places, and the trend and likelihood condition on half as many.
    """

    exact_sites: ClassVar[int]

    range: float | str | None = None
    smoothness: float | None = None
    partial_sill: float | None = None
    nugget: float | None = None
    exact: bool | None = None
    neighbours: int = 40

    def __post_init__(self) -> None:
        super().__post_init__()
        check_length_setting(self, "range")
        for name in ("smoothness", "partial_sill"):
            if (value := getattr(self, name)) is not None and value <= 0:
                raise DataError(f"{name} must be above zero, not {value:g}.")
        if (self.nugget or 0) < 0:
            raise DataError(f"nugget must be zero or more, not {self.nugget:g}.")
        if (self.smoothness or 0) > MAX_SMOOTHNESS:
            raise DataError(f"smoothness must be at most {MAX_SMOOTHNESS:g}.")
        if not 2 <= self.neighbours <= MOST_NEIGHBOURS:
            raise DataError(f"neighbours must be from 2 to {MOST_NEIGHBOURS}.")

    def idle_settings(self) -> dict[str, str]:
        return {"neighbours": "exact=true uses every place"} if self.exact else {}

    @one_blas_thread()
    def fit(self, sample: Sample) -> FieldFit:
        sample = sample.of_full_rank()
        if len(sample.copies):  # They agree exactly, which would pass for a nugget of zero.
            return replace(self.fit(sample.without_copies()), sample=sample)
        columns = columns_of(sample)
        residuals, sites = columns.rows[:, -1], len(columns.sites)
        require_residual_variation(sample, float(residuals @ residuals), sample.y - sample.offset)
        if self.exact and sites > MOST_EXACT_SITES:
            raise DataError(
                f"exact=true handles up to {MOST_EXACT_SITES:,} places, and there are {sites:,}. "
                "Leave it unset, and raise neighbours for a closer approximation."
            )
        if self._has_no_nugget and columns.repeats:
            raise DataError(
                f"A nugget of 0 says that rows at one place agree, but {columns.repeats:,} "
                "rows repeat a place and not all do. Give a nugget above zero, or have it "
                "estimated."
            )
        if sites + columns.repeats <= len(sample.names):
            raise DataError(
                f"Without their copies there are {sites} rows, too few for {len(sample.names)} "
                "terms. Use fewer terms."
            )
        exact = sites <= self.exact_sites if self.exact is None else self.exact
        fitted = self._fit(sample, columns, exact)
        vars(fitted)["columns"] = columns  # with the neighbours that the search has found
        return fitted

    @property
    def _has_no_nugget(self) -> bool:
        return self.nugget == 0

    def _range_on(self, sample: Sample) -> float | None:
        return None if self.range is None else in_map_units(self.range, sample.locations)

    @abstractmethod
    def _fit(self, sample: Sample, columns: Columns, exact: bool) -> FieldFit: ...


@dataclass(frozen=True, kw_only=True)
class GP(FieldModel):
    """A Matern field. The covariance parameters that are not given are estimated by REML.

    Parameters
    ----------
    range, smoothness, partial_sill, nugget : the covariance parameters to hold.
    exact, neighbours : ``exact`` uses every row, and is the default for few places. Otherwise a
        prediction uses the nearest ``neighbours`` places.
    errors : ``calibrated`` errors survive a wrong covariance; ``model`` errors are those of GLS.

    Examples
    --------
    >>> fit = nf.fit("CRIME ~ INC", "example:columbus", nf.GP(smoothness=0.5))
    """

    name: ClassVar[str] = "gp"
    title: ClassVar[str] = "Gaussian process regression"
    exact_sites: ClassVar[int] = 800

    errors: Literal["calibrated", "model"] = "calibrated"

    def _fit(self, sample: Sample, columns: Columns, exact: bool) -> FieldFit:
        given = self._range_on(sample), self.smoothness, self.partial_sill, self.nugget
        search, earlier = CovarianceSearch(columns.sites, *given), self.neighbours // 2
        whole = exact_likelihood(columns) if exact else vecchia_likelihood(columns, earlier)
        if exact or len(columns.sites) < 1.5 * _SAMPLED_CONDITIONALS:
            best = search.climb(whole, search.start(whole), _TOLERANCE)
        else:
            part = vecchia_likelihood(columns, earlier, _SAMPLED_CONDITIONALS)
            near = search.climb(part, search.start(part), _SAMPLED_TOLERANCE)
            start = search.trial(whole, near.position) or search.start(whole)
            best = search.climb(whole, start, _SAMPLED_TOLERANCE, steps=1)
        found = best.covariance
        notes = _weak_estimates(found, columns) if self.range is None else ()
        calibrated = self.errors == "calibrated"
        return FieldFit(sample, found, exact, self.neighbours, given.count(None), notes, calibrated)


def _weak_estimates(found: Covariance, columns: Columns) -> tuple[str, ...]:
    sites = columns.sites
    near, far = found.correlation(np.array([np.median(sites.gaps), sites.extent]))
    if near * found.partial_sill < 0.02 * (found.partial_sill + found.nugget):
        return ("Neighbours' errors are hardly alike, so the range and smoothness mean little.",)
    if far > 0.2:
        return (
            "The field reaches past the edge of the data, so its range, its partial sill and the "
            "intercept are poorly determined. Slopes and predictions hardly depend on them.",
        )
    return ()


@dataclass(frozen=True, kw_only=True)
class Kriging(FieldModel):
    """Ordinary (``y ~ 1``) or universal kriging, with gstat's parameters.

    Parameters
    ----------
    kind : ``exponential``, ``spherical``, ``gaussian``, ``matern``, or the ``best`` of them.
    range, partial_sill, nugget, smoothness : give ``kind``, ``partial_sill`` and ``range``, and any
        ``nugget``; or none of the numbers, to fit them to the variogram of the OLS residuals.
    exact, neighbours : as for :class:`GP`.

    Examples
    --------
    >>> model = nf.Kriging(kind="exponential", range=10, partial_sill=300, nugget=100)
    >>> fit = nf.fit("PRICE ~ 1", "example:baltimore", model)
    """

    name: ClassVar[str] = "kriging"
    title: ClassVar[str] = "Kriging"
    exact_sites: ClassVar[int] = 1_500

    kind: Literal["best", "exponential", "spherical", "gaussian", "matern"] = "best"

    def __post_init__(self) -> None:
        super().__post_init__()
        given = (self.range, self.partial_sill, self.nugget, self.smoothness) != (None,) * 4
        if given and not (self.range and self.partial_sill and self.kind != "best"):
            raise DataError(
                "A given variogram needs its kind, partial_sill and range. Give all three, or no "
                "numbers to have them fitted; gp can hold some and estimate the rest."
            )
        if given and (self.kind == "matern") != (self.smoothness is not None):
            raise DataError("kind=matern needs a smoothness, and no other kind has one.")

    @property
    def _has_no_nugget(self) -> bool:
        return self.range is not None and not self.nugget

    def _fit(self, sample: Sample, columns: Columns, exact: bool) -> FieldFit:
        if (given := self._range_on(sample)) and self.partial_sill:
            sills = self.partial_sill, self.nugget or 0.0
            known = Covariance(self.kind, given, self.smoothness, *sills)
        else:
            known = self._from_variogram(sample, columns)
        note = "Standard errors and intervals take the variogram as known."
        return FieldFit(sample, known, exact, self.neighbours, notes=(note,))

    def _from_variogram(self, sample: Sample, columns: Columns) -> Covariance:
        fit = residual_variogram(sample).fit(self.kind)
        # Pairs at one place fall in no bin, yet they measure the nugget directly.
        within = columns.within[-1, -1] / columns.repeats if columns.repeats else 0.0
        nugget = float(max(fit.nugget, within))
        return Covariance(fit.kind, fit.range, fit.smoothness, fit.partial_sill, nugget)
