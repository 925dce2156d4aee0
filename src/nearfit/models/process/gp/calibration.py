"""Intervals for the trend that survive a wrong covariance: SCPC on the whitened regression."""

from dataclasses import dataclass, replace

import numpy as np

from nearfit.numerics.arrays import Floats
from nearfit.numerics.least_squares import ColumnSpace
from nearfit.resampling.sample import Sample
from nearfit.stats.covariance import scpc
from nearfit.stats.covariance.laws import Uncertainty, with_standard_errors
from nearfit.stats.inference import Quantity, Test
from nearfit.stats.residual_tests import variance_tests

# An error whose spread follows a regressor acts as a slope that drifts over the map. Whitening
# does not remove that, so the scores stay correlated far beyond the usual bound.
_UNEQUAL_BOUND = 0.1
_UNEQUAL_P = 0.01


@dataclass(frozen=True, eq=False, kw_only=True)
class Calibrated(Uncertainty):
    """Every interval and test is the more cautious of those that the ``rivals`` give.

    SCPC rests on a few projections, which are now and then all small by luck. The ``covariance``
    has the model's correlations, and each coefficient's standard error from its wider interval.
    """

    rivals: tuple[Uncertainty, Uncertainty]
    max_correlation: float
    components: int

    def quantity(self, value: float | Floats, gradient: Floats) -> Quantity:
        return _more_cautious(*(rival.quantity(value, gradient) for rival in self.rivals))

    def test(self, gaps: Floats, jacobian: Floats, null: str) -> Test | None:
        tests = filter(None, (rival.test(gaps, jacobian, null) for rival in self.rivals))
        return max(tests, key=lambda test: test.p, default=None)

    @property
    def note(self) -> str:
        text = (
            "Intervals and p-values allow for a wrong covariance (SCPC), so they are wider than "
            "two standard errors; `errors=model` trusts it."
        )
        if self.max_correlation == scpc.BOUND:
            return text
        return f"{text} The errors' spread changes with the regressors, which widens them further."


def calibrate(sample: Sample, white: Floats, gradients: Floats, gls: Uncertainty) -> Calibrated:
    """``white`` is [a basis of X, y] whitened; row j of ``gradients`` takes it to term j."""
    space = ColumnSpace.of(white[:, :-1])
    residuals = space.residuals(white[:, -1])
    spread = variance_tests(sample.X, residuals).get("koenker")
    bound = _UNEQUAL_BOUND if spread and spread.p < _UNEQUAL_P else scpc.BOUND
    components = scpc.components(sample.locations, bound)
    influence = space.Q @ (gradients @ space.root_inverse).T
    robust = replace(
        gls,
        covariance=components.meat(influence * residuals[:, None]),
        law=lambda jacobian, _: components.law(influence @ jacobian.T, space.residuals),
    )
    pairs = zip(gls.quantities().values(), robust.quantities().values(), strict=True)
    errors = np.array([_more_cautious(*pair).se or 0.0 for pair in pairs])
    return Calibrated(
        gls.names,
        gls.values,
        with_standard_errors(gls.covariance, errors),
        rivals=(gls, robust),
        max_correlation=bound,
        components=components.q,
    )


def _more_cautious(*estimates: Quantity) -> Quantity:
    widest = max(estimates, key=lambda e: 0 if e.high is None else e.high - e.estimate)
    return replace(widest, p=max((e.p for e in estimates if e.p is not None), default=None))
