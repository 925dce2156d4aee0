"""Intervals for the trend that survive a wrong covariance, from the whitened regression."""

from dataclasses import dataclass, replace

import numpy as np

from nearfit.models.calibration import calibrated_errors
from nearfit.numerics.arrays import Floats
from nearfit.resampling.sample import Sample
from nearfit.stats.covariance import scpc
from nearfit.stats.covariance.estimate import Estimate
from nearfit.stats.covariance.laws import Uncertainty
from nearfit.stats.covariance.sandwich import SCPC, Robust
from nearfit.stats.inference import Quantity, Test
from nearfit.stats.residual_tests import variance_tests

_UNEQUAL_P = 0.025


@dataclass(frozen=True, eq=False, kw_only=True)
class WithRival(Uncertainty):
    """Every interval and test is the more cautious of its own and the ``rival``'s.

    If ``rescaled``, a standard error grows in step with its interval, and is not the rival's.
    """

    rival: Uncertainty
    rescaled: bool = True

    def quantity(self, value: float | Floats, gradient: Floats) -> Quantity:
        own, other = super().quantity(value, gradient), self.rival.quantity(value, gradient)
        if own.se is None or own.high is None or other.high is None:
            return own
        widening = (other.high - other.estimate) / (own.high - own.estimate or np.inf)
        if self.rescaled:
            other = replace(other, se=own.se * widening)
        return replace(other if widening > 1 else own, p=max(own.p or 0.0, other.p or 0.0))

    def test(self, gaps: Floats, jacobian: Floats, null: str) -> Test | None:
        tests = super().test(gaps, jacobian, null), self.rival.test(gaps, jacobian, null)
        return max(filter(None, tests), key=lambda test: test.p, default=None)


def calibrate(sample: Sample, whitened: Estimate, names: dict[str, int]) -> Uncertainty:
    """An error whose spread follows a regressor acts as a slope that drifts over the map. That
    leaves the whitened residuals uncorrelated, but not the scores, which are what SCPC reads."""
    found = (calibrated_errors(sample) or Robust()).uncertainty(whitened)
    # On absolute residuals (Glejser's test) it finds more than on their squares.
    spread = variance_tests(sample.X, np.sqrt(np.abs(whitened.residuals))).get("koenker")
    if spread is None or spread.p >= _UNEQUAL_P:
        return replace(found, names=names)
    rival = SCPC(locations=sample.locations, bound=SCPC.usual_bound).uncertainty(whitened)
    return WithRival(names, found.values, found.covariance, found.law, rival=rival)


def as_first_saved(sample: Sample, whitened: Estimate, gls: Uncertainty) -> Uncertainty:
    """What lies behind the table in a file whose errors are the wider of GLS's and SCPC's."""
    spread = variance_tests(sample.X, whitened.residuals).get("koenker")
    bound = SCPC.usual_bound if spread and spread.p < 0.01 else scpc.BOUND
    rival = SCPC(locations=sample.locations, bound=bound).uncertainty(whitened)
    return WithRival(gls.names, gls.values, gls.covariance, gls.law, rival=rival, rescaled=False)


def note_on(uncertainty: Uncertainty) -> str:
    text = (
        "Calibrated errors allow for a wrong covariance. The textbook's are those of GLS, which "
        "trusts it."
    )
    if isinstance(uncertainty, WithRival):
        text += " The errors' spread changes with the regressors, so no interval is below SCPC's."
    return text
