"""Rates of events in places whose populations differ."""

import numpy as np
from scipy import sparse, special

from nearfit.numerics.arrays import Floats


def rate_base(events: Floats, at_risk: Floats) -> int:
    """The power of ten per which the overall rate is about 1 or more."""
    return 10 ** max(int(np.ceil(np.log10(0.5 * at_risk.sum() / events.sum()))), 0)


def standardised_rates(events: Floats, at_risk: Floats) -> Floats:
    """Each rate's gap from the overall one, over its sd (Assuncao and Reis 1999).

    The variance is that of the true rates, found by moments, plus the row's Poisson noise.
    """
    overall, between = _prior(events, at_risk)
    return (events / at_risk - overall) / np.sqrt(between + overall / at_risk)


def smoothed_rates(events: Floats, at_risk: Floats) -> Floats:
    """Rates drawn towards the overall one by their share of noise (Marshall's empirical Bayes)."""
    overall, between = _prior(events, at_risk)
    trust = between / (between + overall / at_risk) if between else np.zeros(len(events))
    return overall + trust * (events / at_risk - overall)


def poisson_tails(events: Floats, at_risk: Floats, w: sparse.csr_array) -> Floats:
    """The chances of as many, and of as few, events among each row's neighbours, were the risk the
    same everywhere: (n, 2). They are exact for even weights, and else match two moments."""
    expected = at_risk * events.sum() / at_risk.sum()
    mean, variance = w @ expected, w.power(2) @ expected
    scale = mean / np.where(variance > 0, variance, 1)
    count, mean = scale * (w @ events), scale * mean
    as_many = np.where(count > 0, special.gammainc(count, mean), 1)
    return np.column_stack([as_many, special.gammaincc(count + 1, mean)])


def _prior(events: Floats, at_risk: Floats) -> tuple[float, float]:
    """The mean and variance of the true rates."""
    overall = events.sum() / at_risk.sum()
    spread = np.average((events / at_risk - overall) ** 2, weights=at_risk)
    return overall, max(spread - overall / at_risk.mean(), 0)
