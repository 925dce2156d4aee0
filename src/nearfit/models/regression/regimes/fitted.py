"""What every fit with regimes adds to its estimator's: a table, Chow tests, impacts by regime."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nearfit.errors import DataError
from nearfit.models.regression import impacts
from nearfit.models.regression.errors import errors_of
from nearfit.models.regression.fitted import RegressionFit
from nearfit.models.regression.regimes.columns import RegimeColumns
from nearfit.models.regression.regimes.inference import SeparableUncertainty, Welch, chow_tests
from nearfit.models.regression.regressors import INTERCEPT
from nearfit.models.regression.settings import Regression
from nearfit.models.summary import Diagnostics, Impact, Summary
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.resampling.protocol import Targets
from nearfit.stats.covariance.calibrated import Widest
from nearfit.stats.covariance.estimate import Estimate
from nearfit.stats.covariance.laws import Law, Uncertainty
from nearfit.stats.covariance.sandwich import Errors


def fit_apart(model: Regression, regimes: RegimeColumns) -> list[RegressionFit]:
    """The model without regimes, on each regime's rows."""
    fits, plain = [], replace(model, by=None)
    for at, name in enumerate(regimes.names):
        try:
            fit = plain.fit(regimes.alone(at))
        except DataError as error:
            raise DataError(f"Where {regimes.column} is {name}: {error}") from None
        assert isinstance(fit, RegressionFit)
        fits.append(fit)
    return fits


@dataclass(frozen=True, eq=False, kw_only=True)
class RegimeFit(RegressionFit):
    @cached_property
    def regimes(self) -> RegimeColumns:
        return RegimeColumns(self.sample, str(self.model.by))

    @abstractmethod
    def regime_figures(self, at: int) -> dict[str, Any]:
        """A regime's variance, and any figures of its own fit."""

    def check(self) -> None:
        super().check()
        try:
            whole = self.regimes.codes.min() >= 0 and self.regimes.residual_df.min() > 0
        except (AssertionError, LookupError):
            whole = False
        if not whole:
            raise ValueError("its regimes do not fit its rows")

    def _welch(self, estimate: Estimate, jacobian: Floats, variance: Floats) -> Welch | None:
        return Welch.of(self.regimes, estimate, jacobian, variance)

    @property
    def working_precision(self) -> Floats:
        """The rows' weights in the regression whose residuals the `estimate` holds."""
        return self.precision

    @cached_property
    def errors(self) -> Errors:
        """Calibrated ones take a field to be as large a part of every regime's variance."""
        codes, weights = self.regimes.codes, self.working_precision
        means = np.bincount(codes, weights) / self.regimes.sizes
        return errors_of(self.problem, weights / means[codes])

    @cached_property
    def _errors_of_one_field(self) -> Errors:
        """A field may instead be of one size everywhere, while only the noise differs."""
        return errors_of(self.problem, self.working_precision)

    def _law(self, jacobian: Floats, variance: Floats) -> Law:
        if not isinstance(law := super()._law(jacobian, variance), Widest):
            return law
        other = self._errors_of_one_field.law(self.estimate, jacobian, variance)
        assert isinstance(other, Widest)
        law = replace(law, mixtures=[*law.mixtures, *other.mixtures])
        welch = self._welch(self.estimate, jacobian, variance)
        return welch.as_floor_of(law) if welch else law

    def _new_regimes(self, targets: Targets) -> tuple[Ints, Floats, dict[str, Bools]]:
        """The targets' regimes, the variance that comes of not knowing one, and their flags."""
        regimes, frame = self.regimes, targets.frame
        codes = regimes.codes_of(frame)
        unlike = regimes.unlike_their_regime(frame, codes)
        flags = {f"needs a term that its {regimes.column} lacks": unlike} if unlike.any() else {}
        return codes, regimes.disagreement(frame, codes, self.beta), flags

    def impacts(self) -> dict[str, Impact]:
        """Of a change in one regime's rows, averaged over those rows."""
        regimes = self.regimes
        return {
            self.sample.names[j]: impacts.from_rows(self, j, regimes.codes == at)
            for at, own in enumerate(regimes.positions)
            for name, j in own.items()
            if name != INTERCEPT
        }

    def impacts_by_order(self, orders: int) -> dict[tuple[str, str], Impact]:
        raise DataError("Under `by=`, impacts have no orders. Leave them out.")

    def summarise(self) -> Summary:
        summary, regimes = super().summarise(), self.regimes
        kinds = self.uncertainty, self.textbook if summary.textbook else None
        table = {
            name: {
                "n": int(regimes.sizes[at]),
                "coefficients": {
                    term: self._coefficient(at, term, *kinds) for term in regimes.positions[at]
                },
                **self.regime_figures(at),
            }
            for at, name in enumerate(regimes.names)
        }
        return replace(
            summary,
            impacts=summary.impacts and self.impacts(),
            details=summary.details | {"by": regimes.column, "regimes": table},
            notes=(*regimes.notes(), *summary.notes),
        )

    def _coefficient(
        self, at: int, name: str, chosen: Uncertainty, textbook: Uncertainty | None
    ) -> dict[str, Any]:
        gradient = self.regimes.gradient(at, name, len(self.values))
        found = dict(vars(chosen.quantity(value := gradient @ self.values, gradient)))
        if textbook and (plain := textbook.quantity(value, gradient)).se is not None:
            found["textbook"] = {"se": plain.se, "p": plain.p}
        return found

    def diagnose(self) -> Diagnostics:
        """Inflation factors would show only that a regime's columns share its zeros."""
        found = super().diagnose()
        tests = chow_tests(self.regimes, self.uncertainty) | found.tests
        return replace(found, tests=tests, vif={})


@dataclass(frozen=True, eq=False, kw_only=True)
class SeparableFit(RegimeFit):
    """With no parameter in common, each regime is a fit of its own. The joint `Estimate` serves
    what involves several, since their errors may be correlated."""

    @cached_property
    def apart(self) -> list[RegressionFit]:
        return fit_apart(self.model, self.regimes)

    @property
    def uncertainty(self) -> Uncertainty:
        apart = [fit.uncertainty for fit in self.apart]
        return SeparableUncertainty.of(super().uncertainty, self.regimes, apart)

    @property
    def textbook(self) -> Uncertainty:
        apart = [fit.textbook for fit in self.apart]
        return SeparableUncertainty.of(super().textbook, self.regimes, apart)

    def regime_figures(self, at: int) -> dict[str, Any]:
        return {"fit": self.apart[at].figures()}

    def _summed(self, key: str) -> float:
        return sum(fit.figures()[key] for fit in self.apart)

    def notes(self) -> list[str]:
        where = (f"Where {self.regimes.column} is {name}: " for name in self.regimes.names)
        return [
            start + note
            for start, fit in zip(where, self.apart, strict=True)
            for note in (*fit.notes(), *self._own_errors_note(fit))
        ]

    def _own_errors_note(self, fit: RegressionFit) -> list[str]:
        """A regime has fewer clusters than the whole, or a cutoff of its own."""
        return [note] if (note := fit.errors.note) and note != self.errors.note else []


def with_average(values: Floats | Ints, shares: tuple[float, ...], codes: Ints) -> Floats:
    """Each row's regime's value, or their mean for a row of no known regime."""
    return np.append(values, np.dot(shares, values)).astype(float)[np.maximum(codes, -1)]
