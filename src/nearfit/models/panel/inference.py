"""Standard errors of the panel models. M removes the effects, and G = W (I - a W)^-1."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from nearfit.models.linear.information import lag_signal
from nearfit.models.regression.regressors import row_sums_vary
from nearfit.numerics.arrays import Floats, Ints
from nearfit.space.links import membership

if TYPE_CHECKING:
    from nearfit.models.panel.fitted import PanelFit

FEW_CLUSTERS = 30
FEW_PERIODS = 50


def sums_by(codes: Ints, values: Floats) -> Floats:
    return membership(codes).T @ values


@dataclass(frozen=True, eq=False)
class Form:
    """The quadratic form e'(MGM - mean I)e / sigma2, whose expectation is 0.

    Each pair of units is in the ``parts`` of both, so the form is half their sum, and half the sum
    of their squares estimates its variance, whatever the correlation within a unit over time.
    """

    forward: Floats  # (MGM - mean I) e / sigma
    both: Floats  # the same, plus its transpose's
    parts: Floats
    square_trace: float  # tr (MGM - mean I)^2
    mean: float

    @classmethod
    def of(cls, fit: "PanelFit", a: float) -> "Form":
        sample, correction, e = fit.sample, fit.correction, fit.residuals / np.sqrt(fit.sigma2)
        W = sample.graph.matrix
        if a:
            forward, backward = W @ sample.system.solve(a, e), sample.system.solve(a, W.T @ e, True)
            trace, square = sample.system.trace(a), sample.system.trace_product(a, a)
        else:
            forward, backward, trace, square = W @ e, W.T @ e, 0.0, W.multiply(W.T).sum()
        gain, size = correction.gain(a), correction.size
        mean = (correction.share * trace - correction.periods * gain) / size
        forward, backward = (fit.without_effects(v) - mean * e for v in (forward, backward))
        square = correction.share * square - correction.periods * gain**2 - size * mean**2
        both = forward + backward
        return cls(forward, both, sums_by(sample.layout.unit, e * both), float(square), mean)

    @property
    def curvature(self) -> float:
        """How fast the form falls as its parameter rises, as observed."""
        return float(self.square_trace + self.forward @ self.forward)


def pair_variance(parts: Floats) -> float:
    return float(np.sum((parts - parts.mean()) ** 2) / 2)


def signal_of(fit: "PanelFit") -> Floats:
    """The mean of MWy; a parameter of the errors has none."""
    return np.zeros(fit.sample.n) if fit.rho is None else fit.effects.remove(lag_signal(fit))


def covariance(fit: "PanelFit") -> Floats:
    """Of the slopes, followed by the spatial parameter; at its bound that is held fixed."""
    space, k = fit.space, len(fit.slopes)
    # With the slopes partialled out of the spatial score, each estimate's error is a plain sum.
    response = np.zeros((k + len(fit.spatial),) * 2)
    response[:k, :k] = space.root_inverse
    columns, pairs, classical = space.Q, 0.0, fit.model.errors == "classical"
    middle = np.diag([fit.sigma2] * k + [0.0] * len(fit.spatial))
    if fit.spatial:
        columns = np.column_stack([space.Q, np.zeros(fit.sample.n)])
    if fit.spatial and not fit.at_bound:
        (a,), signal = fit.spatial.values(), signal_of(fit)
        form, left = Form.of(fit, a), space.residuals(signal)
        curvature = _expected_curvature(fit, a, form) if classical else form.curvature
        middle[k, k] = information = curvature + left @ left / fit.sigma2
        response[:, k] = np.append(-space.coefficients(signal), 1) / information
        columns[:, k], pairs = left / fit.sigma2, pair_variance(form.parts)
    if not classical:
        middle = _score_variance(fit, columns * fit.residuals[:, None])
        middle[k:, k:] += pairs
        middle *= small_sample_factor(fit)
    return response @ middle @ response.T


def _expected_curvature(fit: "PanelFit", a: float, form: Form) -> float:
    sample, correction = fit.sample, fit.correction
    cross = correction.share * sample.system.trace_cross(a, a)
    if correction.periods:
        received = sample.system.solve(a, sample.graph.matrix.T @ np.ones(sample.n), True)
        cross -= correction.periods * float(np.mean(received**2))
    return form.square_trace + cross - correction.size * form.mean**2


def _score_variance(fit: "PanelFit", scores: Floats) -> Floats:
    layout = fit.sample.layout
    if fit.model.errors == "cluster":
        sums = sums_by(layout.unit, scores)
        return sums.T @ sums
    sums, lags = sums_by(layout.period, scores), time_lags(fit)
    variance = sums.T @ sums
    for lag in range(1, min(lags, layout.periods - 1) + 1):
        products = sums[lag:].T @ sums[:-lag]
        variance += (1 - lag / (lags + 1)) * (products + products.T)
    return variance


def time_lags(fit: "PanelFit") -> int:
    """Unless given, by Newey and West's (1994) rule."""
    given = getattr(fit.model, "time_lags", None)
    return int(4 * (fit.sample.layout.periods / 100) ** (2 / 9)) if given is None else given


def small_sample_factor(fit: "PanelFit") -> float:
    """G / (G - 1) * (n - 1) / (n - K) for G clusters; K omits effects that are a cluster's own."""
    if not fit.model.small_sample or fit.df is None:
        return 1.0
    layout, effects, n = fit.sample.layout, fit.effects, fit.sample.n
    if fit.model.errors == "cluster":
        nested = layout.units - 1 if effects.by_unit else 0
    else:
        nested = layout.periods - 1 if effects.by_period else 0
    return (fit.df + 1) / fit.df * (n - 1) / (fit.residual_df + nested)


def facts(fit: "PanelFit") -> dict[str, float | bool]:
    found: dict[str, float | bool] = {}
    if fit.model.errors != "classical":
        found["small_sample_factor"] = small_sample_factor(fit)
    if fit.model.errors == "driscoll-kraay":
        found["time_lags"] = time_lags(fit)
    if fit.spatial:
        found["lee_yu"] = fit.correction.size < fit.sample.n
    return found


def notes(fit: "PanelFit") -> list[str]:
    layout, errors, found = fit.sample.layout, fit.model.errors, []
    if errors == "cluster" and (clusters := int(fit.df or 0) + 1) < FEW_CLUSTERS:
        found.append(f"Errors clustered on only {clusters} units tend to be too small.")
    if errors == "driscoll-kraay" and layout.periods < FEW_PERIODS:
        found.append(f"Driscoll-Kraay errors from {layout.periods} periods tend to be too small.")
    if not layout.balanced and (fit.spatial or fit.regressors.lagged):
        absent = layout.units * layout.periods - fit.sample.n
        found.append(
            f"The panel is unbalanced ({absent:,} unit-periods are absent), so each period has "
            "its own weights, among the units it holds. If absent units still affect their "
            "neighbours, spatial effects are understated."
        )
    if fit.spatial and fit.correction.size < fit.sample.n:
        uneven = fit.effects.by_period and row_sums_vary(fit.sample.graph)
        if uneven or not layout.balanced:
            found.append("The Lee-Yu correction is approximate for this panel and its weights.")
    return found
