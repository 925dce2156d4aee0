"""The elastic net from a Gram matrix, by an active set (Osborne, Presnell and Turlach 2000).

Coordinate descent stops at a tolerance, and crawls on collinear columns. This solution is exact,
so the likelihood built on it is smooth enough to differentiate; from a warm start it costs one or
two Cholesky factorisations.
"""

import numpy as np
from scipy import linalg

from nearfit.numerics.arrays import Floats

# Makes the solution unique: identical columns share a coefficient, whatever their order.
_LEAST_RIDGE = 1e-10
_ROUNDING = 1e-13
_JOINING_AT_ONCE = 8
_STEPS_A_COLUMN = 50


def ridge(gram: Floats, products: Floats, l2: float) -> Floats:
    """The b that minimises b'Gb / 2 - c'b + l2 |b|^2 / 2, for G with a diagonal of at most 1."""
    if not len(products):
        return np.zeros(0)
    shifted = gram.copy()
    shifted.flat[:: len(gram) + 1] += max(l2, _LEAST_RIDGE)
    _, solution, failed = linalg.lapack.dposv(shifted, products)
    return linalg.lstsq(shifted, products)[0] if failed else solution


def elastic_net(gram: Floats, products: Floats, l1: float, l2: float, start: Floats) -> Floats:
    """As :func:`ridge`, with l1 sum |b_j| added. ``start`` affects only the time taken."""
    if not (l1 and len(products)):
        return ridge(gram, products, l2)
    b, signs = start.copy(), np.sign(start)
    threshold = l1 + _ROUNDING * np.abs(products).max()
    seen = set()
    for _ in range(_STEPS_A_COLUMN * len(b)):
        active = signs.nonzero()[0]
        goal = ridge(gram[active][:, active], products[active] - l1 * signs[active], l2)
        if (crossing := goal * signs[active] < 0).any():
            now = b[active]
            shares = now[crossing] / (now - goal)[crossing]
            b[active] = now + shares.min() * (goal - now)
            leaving = active[crossing][shares == shares.min()]
            b[leaving] = signs[leaving] = 0
            continue
        b[active] = goal
        pull = products - gram @ b
        pull[active] = 0
        joining = np.argsort(-np.abs(pull))[:_JOINING_AT_ONCE]
        joining = joining[np.abs(pull[joining]) > threshold]
        # Every round lowers the objective, so only rounding can bring the same signs back.
        if not joining.size or (pattern := signs.tobytes()) in seen:
            return b
        seen.add(pattern)
        signs[joining] = np.sign(pull[joining])
    raise ArithmeticError("The search for the penalised coefficients did not settle.")
