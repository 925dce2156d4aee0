"""What a CAR prior needs of its graph: scaling, constraints and log-determinants."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special
from scipy.interpolate import CubicSpline, make_interp_spline
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from nearfit.numerics.arrays import Floats, Ints

_COLUMNS_AT_ONCE = 64
# The log-determinant is smooth in the logit, and straight beyond these ends.
_LOGITS = np.arange(-14, 22.1, 0.6)
_KNOTS = np.linspace(_LOGITS[0], _LOGITS[-1], 1024)


@dataclass(frozen=True, eq=False)
class Structure:
    """The precision (1 - w) diag(base) + w (diag(diagonal) - links), with w = 1 in BYM2.

    An island's effect is independent, with precision 1. The field is centred in each ``group``
    that has a ``share``, which is one over its size. ``pieces`` are cubics between ``knots`` that
    give the log-determinant by the logit of w.
    """

    base: Floats
    diagonal: Floats
    links: sparse.csr_array
    group: Ints
    shares: Floats
    knots: Floats
    pieces: Floats


def structure(W: sparse.csr_array, prior: str) -> Structure:
    n, degree = W.shape[0], W.sum(axis=1)
    if prior == "bym2":
        group = connected_components(W, directed=False)[1]
        sizes, scale, none = np.bincount(group), bym2_scale(W), np.empty(0)
        links = sparse.csr_array(sparse.diags_array(scale) @ W)
        diagonal = np.where(degree > 0, scale * degree, 1.0)
        return Structure(np.ones(n), diagonal, links, group, (sizes > 1) / sizes, none, none)
    diagonal = np.where(degree > 0, degree, 1.0)
    base = diagonal if prior == "proper" else np.ones(n)
    pieces = _log_determinants(base, diagonal, W)
    return Structure(base, diagonal, W, np.zeros(n, int), np.array([1 / n]), _KNOTS, pieces)


def bym2_scale(W: sparse.csr_array) -> Floats:
    """For each row, the geometric mean over its component of the variances of an intrinsic CAR
    that sums to zero there (Riebler and others 2016; Freni-Sterrantino and others 2018)."""
    n, degree = W.shape[0], W.sum(axis=1)
    group = connected_components(W, directed=False)[1]
    _, firsts, sizes = np.unique(group, return_index=True, return_counts=True)
    # Tying one row of each component down adds a constant to the field, which centring removes.
    degree[firsts] += degree.mean()
    factor = _factorise(sparse.diags_array(degree) - W)
    variances = np.empty(n)
    for start in range(0, n, _COLUMNS_AT_ONCE):
        units = np.eye(n, min(_COLUMNS_AT_ONCE, n - start), -start, order="F")
        variances[start : start + _COLUMNS_AT_ONCE] = factor.solve(units).diagonal(-start)
    with_mean = factor.solve(1 / sizes[group])
    variances += (np.bincount(group, with_mean) / sizes)[group] - 2 * with_mean
    variances[sizes[group] == 1] = 1.0
    return np.exp(np.bincount(group, np.log(variances)) / sizes)[group]


def _factorise(matrix: sparse.sparray) -> Any:
    options = {"SymmetricMode": True}
    return splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options=options)


def _log_determinants(base: Floats, diagonal: Floats, W: sparse.csr_array) -> Floats:
    def exact(w: float) -> float:
        precision = sparse.diags_array((1 - w) * base + w * diagonal) - w * W
        return float(np.log(np.abs(_factorise(precision).U.diagonal())).sum())

    curve = make_interp_spline(_LOGITS, [exact(w) for w in special.expit(_LOGITS)], k=9)
    return CubicSpline(_KNOTS, curve(_KNOTS)).c.T.ravel()
