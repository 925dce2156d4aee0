"""The least-angle path (Efron, Hastie, Johnstone and Tibshirani 2004), from a Gram matrix."""

import numpy as np
from scipy.linalg import lapack

from nearfit.numerics.arrays import Floats

_STEPS_A_COLUMN = 8


def least_angle_path(gram: Floats, products: Floats, penalties: Floats, lasso: bool) -> Floats:
    """Coefficients (penalties, k) where the largest |X'(y - X b)| has fallen to each penalty.

    ``gram`` is X'X, ``products`` is X'y, and ``penalties`` descend. With ``lasso`` a coefficient
    that reaches zero leaves, which makes this the lasso's path.
    """
    k = len(products)
    beta, left, level = np.zeros(k), products.copy(), float(np.abs(products).max())
    active = np.arange(k) == np.abs(products).argmax()
    path = np.zeros((len(penalties), k))
    for _ in range(_STEPS_A_COLUMN * k):
        if level <= penalties[-1]:
            break
        chosen, direction = np.flatnonzero(active), np.zeros(k)
        _, solved, failed = lapack.dposv(gram[chosen][:, chosen], np.sign(left[chosen]))
        if failed:  # The columns are used up.
            break
        direction[chosen] = solved
        fall = gram @ direction
        with np.errstate(divide="ignore", invalid="ignore"):
            joins = np.array([(level - left) / (1 - fall), (level + left) / (1 + fall)])
            leaves = -beta / direction if lasso else np.full(k, np.inf)
        events = np.where(active, leaves, joins)
        events = np.where(events > 1e-9 * level, events, np.inf).min(axis=0)
        column = int(events.argmin())
        step = min(float(events[column]), level)
        below = penalties < level
        path[below] = beta + np.minimum(level - penalties[below], step)[:, None] * direction
        beta, left, level = beta + step * direction, left - step * fall, level - step
        beta[column] = 0.0
        active[column] = not active[column]
    return path
