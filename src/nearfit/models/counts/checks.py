"""Tests of a count model: for extra variance, and for pattern in its residuals."""

import numpy as np
from scipy import sparse, special

from nearfit.models.regression.counts.families import Distribution
from nearfit.numerics.arrays import Floats
from nearfit.numerics.least_squares import ColumnSpace
from nearfit.stats import residual_tests
from nearfit.stats.inference import Test


def overdispersion(at: Distribution, leverage: Floats) -> Test:
    """Dean's (1992) one-sided score test of a Poisson or binomial fit; the statistic is a z."""
    e, variance = at.residuals, at.slope
    excess = e**2 - at.bend * e - (1 - leverage) * variance
    spread = 2 * variance**2 * (1 - 1 / at.response.trials if at.binomial else 1)
    z = float(excess.sum() / np.sqrt(spread.sum()))
    return Test(z, float(special.ndtr(-z)), "the counts vary no more than the family allows")


def pearson_moran(space: ColumnSpace, pearson: Floats, W: sparse.csr_array) -> dict[str, Test]:
    """Moran's I of the Pearson residuals, with its moments in the working regression ``space``.

    Overdispersion and rare events give the residuals unequal variances. Where large ones lie
    together, the variance of I is raised to match, after Kelejian and Prucha (2001).
    """
    found = residual_tests.residual_moran(space, pearson, W)
    if not found:
        return {}
    test, links, squares = found["moran"], (W + W.T).power(2), pearson**2
    assert test.expected is not None
    assert test.variance is not None
    widening = max(squares @ (links @ squares) / (links.sum() * squares.mean() ** 2), 1)
    return {
        "moran": Test.normal(test.statistic, test.expected, widening * test.variance, test.null)
    }
