"""The Poisson, negative binomial and binomial distributions, as functions of a linear predictor."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
from scipy.optimize import brentq

from nearfit.models.regression.counts.response import LARGEST_PREDICTOR, Response
from nearfit.numerics.arrays import Floats

# Beyond this many times the mean count, theta adds next to nothing to the Poisson's variance.
_LARGEST_THETA, _SMALLEST_THETA = 1e3, 1e-6


@dataclass(frozen=True, eq=False)
class Distribution:
    """Each row's distribution at the predictor ``eta``, its log mean or log odds, shape (n,).

    With ``theta`` a count has variance mean + mean^2 / theta.
    """

    response: Response
    eta: Floats
    binomial: bool
    theta: float | None = None

    @cached_property
    def mean(self) -> Floats:
        if self.binomial:
            return self.response.trials * special.expit(self.eta)
        return np.exp(np.minimum(self.eta, LARGEST_PREDICTOR))

    @cached_property
    def slope(self) -> Floats:
        """The derivative of the mean in eta."""
        slope = self.mean * special.expit(-self.eta) if self.binomial else self.mean
        return np.maximum(slope, 1e-200)

    @property
    def bend(self) -> Floats:
        """The second derivative of the mean, over the first."""
        return -np.tanh(self.eta / 2) if self.binomial else np.ones(len(self.eta))

    @cached_property
    def _inflation(self) -> Floats | float:
        return 1.0 if self.theta is None else 1 + self.mean / self.theta

    @property
    def information(self) -> Floats:
        return self.response.weights * self.slope / self._inflation

    @property
    def curvature(self) -> Floats:
        """The observed information."""
        if self.theta is None:
            return self.information
        return self.information * (self.theta + self.response.y) / (self.theta + self.mean)

    @cached_property
    def residuals(self) -> Floats:
        y, trials = self.response.y, self.response.trials
        if self.binomial:  # This form keeps its digits when the chance is near 1.
            return y * special.expit(-self.eta) - (trials - y) * special.expit(self.eta)
        return y - self.mean

    @property
    def score(self) -> Floats:
        return self.response.weights * self.residuals / self._inflation

    @property
    def pearson(self) -> Floats:
        """Times the roots of the case weights."""
        return self.residuals * np.sqrt(self.response.weights / (self.slope * self._inflation))

    @cached_property
    def deviance(self) -> float:
        y, mean, theta = self.response.y, self.mean, self.theta
        if self.binomial:
            trials = self.response.trials
            best = special.xlogy(y, y / trials) + special.xlogy(trials - y, 1 - y / trials)
            halves = (
                best + y * np.logaddexp(0, -self.eta) + (trials - y) * np.logaddexp(0, self.eta)
            )
        else:
            gap = y - mean
            rest = gap if theta is None else (y + theta) * np.log1p(gap / (mean + theta))
            halves = special.xlogy(y, y) - y * np.minimum(self.eta, LARGEST_PREDICTOR) - rest
        return 2 * float(np.sum(self.response.weights * halves))

    @property
    def loglik(self) -> float:
        y, theta, gammaln = self.response.y, self.theta, special.gammaln
        if self.binomial:
            trials = self.response.trials
            best = special.xlogy(y, y / trials) + special.xlogy(trials - y, 1 - y / trials)
            best += gammaln(trials + 1) - gammaln(trials - y + 1)
        elif theta is None:
            best = special.xlogy(y, y) - y
        else:
            best = special.xlogy(y, y / (y + theta)) - theta * np.log1p(y / theta)
            best += gammaln(y + theta) - gammaln(theta)
        return float(np.sum(self.response.weights * (best - gammaln(y + 1)))) - self.deviance / 2

    def best_theta(self, leverage: Floats | float = 0.0) -> float | None:
        """The likeliest theta at these means, or None if the Poisson is likelier.

        With the rows' ``leverage`` it allows for the fitting of the means (Cox and Reid 1987).
        """
        y, mean, weights = self.response.y, self.mean, self.response.weights
        counts, which = np.unique(y, return_inverse=True)
        repeats = np.bincount(which, np.broadcast_to(weights, y.shape))

        def score(log_theta: float) -> float:
            theta = np.exp(log_theta)
            rest = (mean - y - leverage * mean / theta / 2) / (mean + theta)
            gammas = repeats @ (special.digamma(counts + theta) - special.digamma(theta))
            return float(theta * (gammas + np.sum(weights * (rest - np.log1p(mean / theta)))))

        low, high = np.log([_SMALLEST_THETA, _LARGEST_THETA * max(y.mean(), 1)])
        if score(high) >= 0:
            return None
        return float(np.exp(low if score(low) <= 0 else brentq(score, low, high, xtol=1e-11)))

    @property
    def theta_se(self) -> float:
        assert self.theta is not None
        y, theta, total = self.response.y, self.theta, self.mean + self.theta
        gammas = special.polygamma(1, theta) - special.polygamma(1, y + theta)
        information = np.sum(
            self.response.weights * (gammas - 1 / theta + 2 / total - (y + theta) / total**2)
        )
        return float(information**-0.5) if information > 0 else np.nan
