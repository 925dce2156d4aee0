"""Intervals for the trend that survive a wrong covariance: SCPC on the whitened regression."""

from dataclasses import dataclass, replace

from nearfit.numerics.arrays import Floats
from nearfit.numerics.least_squares import ColumnSpace
from nearfit.resampling.sample import Sample
from nearfit.stats.covariance import scpc
from nearfit.stats.inference import Quantity
from nearfit.stats.residual_tests import variance_tests

# An error whose spread follows a regressor acts as a slope that drifts over the map. Whitening
# does not remove that, so the scores stay correlated far beyond the usual bound.
_UNEQUAL_BOUND = 0.1
_UNEQUAL_P = 0.01


@dataclass(frozen=True)
class Calibrated:
    estimates: list[Quantity]
    max_correlation: float
    components: int

    @property
    def note(self) -> str:
        text = (
            "Intervals and p-values allow for a wrong covariance (SCPC), so they are wider than "
            "two standard errors; `errors=model` trusts it."
        )
        if self.max_correlation == scpc.BOUND:
            return text
        return f"{text} The errors' spread changes with the regressors, which widens them further."


def calibrate(sample: Sample, white: Floats, gradients: Floats, gls: list[Quantity]) -> Calibrated:
    """``white`` is [a basis of X, y] whitened; row j of ``gradients`` takes it to term j."""
    space = ColumnSpace.of(white[:, :-1])
    residuals = space.residuals(white[:, -1])
    spread = variance_tests(sample.X, residuals).get("koenker")
    bound = _UNEQUAL_BOUND if spread and spread.p < _UNEQUAL_P else scpc.BOUND
    components = scpc.components(sample.locations, bound)
    estimates = [
        _more_cautious(plain, components.regression(plain.estimate, gradient, space, residuals))
        for plain, gradient in zip(gls, gradients, strict=True)
    ]
    return Calibrated(estimates, bound, components.q)


def _more_cautious(*estimates: Quantity) -> Quantity:
    """SCPC rests on a few projections, which are now and then all small by luck."""
    widest = max(estimates, key=lambda e: 0 if e.high is None else e.high - e.estimate)
    return replace(widest, p=max((e.p for e in estimates if e.p is not None), default=None))
