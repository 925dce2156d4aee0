"""Whether a dynamic panel settles after a change, and at what."""

from dataclasses import replace

import numpy as np

from nearfit.models.regression.dynamic.bias import EIGENVALUE_UNITS
from nearfit.models.regression.multiplier import Multiplier
from nearfit.models.regression.point import Point
from nearfit.models.regression.regressors import slope_columns
from nearfit.models.summary import Impact
from nearfit.numerics.arrays import Floats
from nearfit.numerics.sparse.spectrum import Spectrum
from nearfit.numerics.sparse.system import SpatialSystem
from nearfit.stats.inference import Quantity


def persistence(fit: Point, picks: Floats) -> Quantity:
    """The largest modulus of (tau + eta w) / (1 - rho w) over W's eigenvalues w.

    ``picks`` takes the parameters to (tau, eta, rho). Many units get the real extremes alone.
    """
    (tau, eta, rho), w = picks @ fit.values, np.zeros(1)

    def carried(w: Floats) -> Floats:
        return (tau + eta * w) / (1 - rho * w)

    if eta or rho:
        W = fit.sample.unit_graph.matrix
        if W.shape[0] <= EIGENVALUE_UNITS:
            w = np.linalg.eigvals(W.toarray())
        else:
            spectrum = Spectrum(W)
            w = np.array([1, -1]) / spectrum.high
            if np.argmax(abs(carried(w))):  # Only then is the lowest eigenvalue worth its cost.
                w[1] = 1 / spectrum.low
    top = w[np.argmax(abs(carried(w)))]
    a = carried(top)
    gradient = (np.array([1, top, top * a]) / (1 - rho * top) * np.conj(a)).real / (abs(a) or 1)
    return replace(fit.uncertainty.quantity(abs(a), gradient @ picks), p=None)


def long_run_impacts(fit: Point, picks: Floats) -> dict[str, Impact]:
    """Of a lasting change, in a stable model: ((1 - tau) I - (rho + eta) W)^-1 (beta I + theta W).

    That is a lag model's, with every coefficient over 1 - tau and with rho + eta for rho.
    """
    tau, eta, rho = picks @ fit.values
    axes, regressors = np.eye(len(fit.values)), fit.regressors

    def over_time(row: Floats) -> tuple[float, Floats]:
        value = float(row @ fit.values / (1 - tau))
        return value, (row + value * picks[0]) / (1 - tau)

    pull, by_pull = over_time(picks[1] + picks[2])
    direct, total = _reach(fit, pull) if eta or rho or regressors.lagged else np.zeros((2, 2))
    lags = {j: axes[len(regressors.own) + at] for at, j in enumerate(regressors.lagged)}

    def part(j: int, own: float, reach: Floats) -> Quantity:
        (beta, by_beta), (theta, by_theta) = over_time(axes[j]), over_time(lags.get(j, 0 * axes[j]))
        passed, by_passed = pull * beta + theta, pull * by_beta + beta * by_pull + by_theta
        gradient = own * by_beta + reach[0] * by_passed + passed * reach[1] * by_pull
        return fit.uncertainty.quantity(own * beta + passed * reach[0], gradient)

    return {
        regressors.own[j]: Impact(part(j, 1, direct), part(j, 0, total - direct), part(j, 1, total))
        for j in slope_columns(regressors.own)
        if not picks[:, j].any()
    }


def _reach(fit: Point, pull: float) -> Floats:
    """The mean diagonal and the mean row sum of W (I - pull W)^-1, each with its slope."""
    sample = fit.sample
    if sample.layout.balanced:
        W, system = sample.graph.matrix, sample.system
    else:  # No one period's absences last.
        xy = None if sample.places is None else sample.locations.xy[sample.layout.earliest]
        system = SpatialSystem(W := sample.unit_graph.matrix, xy)
    return Multiplier([W], [pull], system).average(fit.residuals)[:, 0]
