"""Covariances of least-squares coefficients that do not assume equal, independent errors."""

import numpy as np
from scipy import sparse

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.least_squares import ColumnSpace


def sandwich(space: ColumnSpace, meat: Floats) -> Floats:
    """(X'X)^-1 X' V X (X'X)^-1, given ``meat`` = Q' V Q."""
    return space.root_inverse @ meat @ space.root_inverse.T


def heteroskedastic(space: ColumnSpace, residuals: Floats, kind: int) -> Floats:
    """White's covariance; ``kind`` 0 to 3 picks HC0 to HC3 (MacKinnon and White 1985)."""
    squares = residuals**2
    if kind == 1:
        squares = squares * len(residuals) / space.residual_df
    elif kind > 1:
        # A row with a dummy of its own has no residual to inflate.
        room = 1 - space.leverage
        squares = np.divide(
            squares, room ** (kind - 1), out=np.zeros_like(squares), where=room > 1e-10
        )
    return sandwich(space, (space.Q.T * squares) @ space.Q)


def group_sums(values: Floats, groups: Ints) -> Floats:
    """Column sums of ``values`` within each of the groups 0, 1, ..."""
    n = len(groups)
    return sparse.csr_array((np.ones(n), (groups, np.arange(n)))) @ values


def clustered(space: ColumnSpace, residuals: Floats, groups: Ints) -> Floats:
    """Liang and Zeger's covariance with the usual G/(G-1) x (n-1)/(n-k) correction."""
    scores = group_sums(space.Q * residuals[:, None], groups)
    count = len(scores)
    correction = count / (count - 1) * (len(residuals) - 1) / space.residual_df
    return sandwich(space, correction * scores.T @ scores)
