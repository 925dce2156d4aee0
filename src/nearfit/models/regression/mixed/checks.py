"""Whether random effects are needed, and whether they can stand in for fixed ones."""

import numpy as np
from scipy import special

from nearfit.models.regression.point import Point
from nearfit.numerics.absorb import group_sums
from nearfit.numerics.arrays import Ints
from nearfit.numerics.least_squares import ColumnSpace
from nearfit.stats.covariance.estimate import Estimate
from nearfit.stats.inference import Test

_NO_SPREAD = 1e-6


def variance_test(gain: float, sets: int) -> Test:
    """From the ``gain`` in log-likelihood. A variance of zero is on the edge of its range, so the
    law is an even mixture of two chi-squared ones: exact for one set, and safe for more."""
    ratio = max(2 * gain, 0.0)
    fewer = special.chdtrc(sets - 1, ratio) if sets > 1 else float(ratio < 1e-6)
    p = float(fewer + special.chdtrc(sets, ratio)) / 2
    return Test(ratio, p, "the random effects have no variance", sets)


def mundlak(fit: Point, groups: Ints) -> Test | None:
    """Whether the groups' means of the terms add to the fit (Mundlak 1978).

    It is Hausman's comparison with fixed effects, as a regression, and so takes any kind of errors.
    """
    X, k = fit.X - fit.X.mean(axis=0), fit.X.shape[1]
    # A logit's own weights follow the effects, and would relate the means to them.
    weights = np.ones(len(X)) if fit.problem.weights is None else fit.problem.weights
    totals = np.bincount(groups, weights)
    means = group_sums(X * weights[:, None], groups)[groups] / totals[groups, None]
    if not (varying := means.std(axis=0) > _NO_SPREAD * X.std(axis=0) + 1e-300).any():
        return None
    means = fit.whiten(means[:, varying])
    added = means[:, fit.space.added_by(means)]
    count, df = added.shape[1], fit.sample.n - k - added.shape[1]
    if not count or df < 1 or varying.sum() + 1 >= np.count_nonzero(totals):
        return None
    space = ColumnSpace.of(np.hstack([fit.space.Q, added]))
    found, left = space.coefficients(fit.innovations), space.residuals(fit.innovations)
    estimate = Estimate(
        parameters=found,
        bread=space.root_inverse,
        columns=space.Q,
        residuals=left,
        information=left @ left / df * np.eye(k + count),
        size=k + count,
        df=df,
        space=space,
        filtered=fit.filtered,
    )
    null = "the random effects are unrelated to the terms"
    return fit.errors.uncertainty(estimate).test(found[k:], np.eye(k + count)[k:], null)
