"""The rows that may decide a linear model's result, by the one-step deletion formula."""

import numpy as np

from nearfit.models.influence import MOST_REFITS
from nearfit.models.regression.point import Point
from nearfit.models.regression.regressors import INTERCEPT, screened_columns

_CRITICAL = 1.96


def influential_rows(fit: Point) -> list[int]:
    space, e, estimated = fit.space, fit.innovations, fit.problem.estimated
    room = 1 - space.leverage
    if groups := fit.problem.effects.groups:
        # The effects' own leverage is exact for one set, and a little more than this for several.
        shares = [fit.precision / np.bincount(each, fit.precision)[each] for each in groups]
        own = np.max(shares, axis=0)
        room = np.where(own < 1, np.maximum(room - own, 1e-4 * room), 0)
    # A row with a dummy of its own decides that dummy by design.
    deleted = np.divide(e, room, out=np.zeros_like(e), where=room > 1e-8)
    # No coefficient can move by more standard errors than this, so few rows need a closer look.
    df = max(fit.sample.n - fit.size - 1, 1)
    variance = np.maximum(e @ e - deleted * e, 1e-12 * (e @ e)) / df
    rows = np.flatnonzero(deleted**2 * space.leverage > variance)
    names, own = fit.regressors.names, set(screened_columns(fit.sample))
    lags = range(len(fit.sample.names), len(names))
    wanted = [
        at
        for at, j in enumerate(estimated)
        if j in own or (j in lags and INTERCEPT not in names[j])
    ]
    inverse, beta = space.root_inverse[wanted], fit.beta[estimated][wanted]
    pull, gram = space.Q[rows] @ inverse.T, np.sum(inverse**2, axis=1)
    shift = pull * deleted[rows, None]
    z_before = beta / np.sqrt(gram * fit.sigma2)
    z_after = (beta - shift) / np.sqrt(variance[rows, None] * (gram + pull**2 / room[rows, None]))
    moved = np.abs(shift) / np.sqrt(gram * variance[rows, None])
    # The margin lets through rows that a new rho, or new errors of the fit's kind, may carry over.
    wider = np.maximum(fit.covariance.diagonal()[estimated][wanted] / (gram * fit.sigma2), 1)
    margin = 2 * _CRITICAL * np.sqrt(wider)
    settled = (z_before * z_after > 0) & (np.minimum(abs(z_before), abs(z_after)) > margin)
    score = np.where(settled, 0, moved).max(axis=1, initial=0)
    return [int(rows[i]) for i in np.argsort(-score)[:MOST_REFITS] if score[i] > 1]
