"""Poisson, negative binomial and binomial regression, with a spatial filter."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from nearfit.errors import DataError
from nearfit.models.counts.fitted import CountFit
from nearfit.models.regression.counts.response import Response, read_response
from nearfit.models.regression.counts.solver import Solution, Unbounded, solve
from nearfit.models.regression.filters.background import Background, Filtered
from nearfit.models.regression.filters.smoothing import standardising, widened
from nearfit.models.regression.regressors import INTERCEPT, Regressors
from nearfit.numerics.arrays import Floats
from nearfit.resampling.sample import Sample

# For a fold that chance has separated: a prior with standard deviation 2.5 on each scaled slope.
_FOLD_RIDGE = 2.5**-2


@dataclass(frozen=True, kw_only=True)
class CountModel(Filtered):
    """link(mean) = X beta + W X theta + background + offset.

    ``errors`` picks the standard errors: ``classical`` trusts the family's variance, ``quasi``
    scales it by the Pearson dispersion, and ``robust`` is the sandwich (HC1). The default is
    ``classical``, or ``quasi`` for an outcome with fractions.
    """

    errors: Literal["classical", "quasi", "robust"] | None = None

    @property
    def sizes(self) -> tuple[str | None, str | None]:
        """The columns of exposure and of trials."""
        return getattr(self, "exposure", None), getattr(self, "trials", None)

    def columns(self) -> tuple[str, ...]:
        return tuple(filter(None, self.sizes))

    def response(self, sample: Sample) -> Response:
        response = read_response(sample, self.name, *self.sizes)
        if response.fractional and (self.name == "negbin" or self.errors == "classical"):
            what = "A negative binomial needs" if self.name == "negbin" else "Classical errors need"
            raise DataError(
                f"{sample.design.encoder.outcome} has fractions. {what} whole numbers; poisson and "
                "binomial take fractions by quasi-likelihood, with errors=quasi or robust."
            )
        return response

    def fit(self, sample: Sample) -> CountFit:
        sample = sample.of_full_rank()
        response, regressors = self.response(sample), self.regressors(sample)
        X = regressors.matrix(sample)
        if self.filter == "eigenvectors":
            none = Background(np.empty(0, np.intp))
            plain = self._solve(sample, response, regressors, none).distribution
            roots = np.sqrt(plain.information)
            background = self.eigenvector_background(sample, X, roots, plain.pearson)
        else:
            background = self.surface_background(sample, X)
        found, count = self._solve(sample, response, regressors, background), len(background.kept)
        return CountFit(
            sample,
            model=self,
            regressors=regressors,
            background=background,
            scaled=found.coefficients[count:],
            scaling=standardising(X),
            gamma=found.coefficients[:count],
            penalty=found.penalty,
            theta=found.distribution.theta,
        )

    def _solve(
        self, sample: Sample, response: Response, regressors: Regressors, background: Background
    ) -> Solution:
        X = regressors.matrix(sample)
        scaling = standardising(X)
        Z = np.hstack([background.columns(sample), X @ scaling])
        penalties = widened(background.penalties, X.shape[1])
        quasi = response.fractional or self.errors in ("quasi", "robust")
        quasi = quasi and not (self.name == "binomial" and response.binary)
        try:
            return solve(Z, response, self.name, penalties, quasi)
        except Unbounded as found:
            refusal = _separation(sample, regressors, Z, scaling, found.direction)
        if not sample.is_fold:
            raise refusal
        try:
            ridge = _FOLD_RIDGE * (np.ptp(Z, axis=0) > 1e-9)
            return solve(Z, response, self.name, penalties, quasi, ridge)
        except Unbounded:
            raise refusal from None


def _separation(
    sample: Sample, regressors: Regressors, Z: Floats, scaling: Floats, direction: Floats
) -> DataError:
    """Name the terms that take part in the direction along which the likelihood has no peak."""
    k = len(scaling)
    sizes = np.abs(scaling @ direction[-k:]) * regressors.matrix(sample).std(axis=0)
    background = float(np.std(Z[:, :-k] @ direction[:-k]))
    named = dict(zip(regressors.names, sizes, strict=True)) | {"the filter": background}
    largest = max(named.values())
    culprits = [term for term, size in named.items() if size > 0.1 * largest] or [INTERCEPT]
    return DataError(
        f"Separation: {sample.design.encoder.outcome} is predicted perfectly in some rows by "
        f"{', '.join(culprits)}, as when a category has no events or nothing but events, so there "
        "is no finite estimate. Remove or simplify that, merge categories, or leave those rows out."
    )


@dataclass(frozen=True, kw_only=True)
class Poisson(CountModel):
    """Counts whose variance is their mean. ``exposure`` names the population or time at risk."""

    name: ClassVar[str] = "poisson"
    title: ClassVar[str] = "Poisson regression"

    exposure: str | None = None


@dataclass(frozen=True, kw_only=True)
class NegativeBinomial(CountModel):
    """Counts with variance mean + mean^2 / theta. ``exposure`` is as for :class:`Poisson`."""

    name: ClassVar[str] = "negbin"
    title: ClassVar[str] = "Negative binomial regression"

    exposure: str | None = None


@dataclass(frozen=True, kw_only=True)
class Binomial(CountModel):
    """Logistic regression of 0 or 1, or of the successes in the column ``trials``."""

    name: ClassVar[str] = "binomial"
    title: ClassVar[str] = "Logistic regression"

    trials: str | None = None
