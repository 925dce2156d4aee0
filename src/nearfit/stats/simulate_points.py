"""A field of unit variance at scattered points, factorised once and drawn many times."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import spsolve_triangular
from scipy.spatial.distance import pdist, squareform

from nearfit.numerics.arrays import Floats
from nearfit.numerics.fields.matern_table import Pieces
from nearfit.numerics.threads import in_chunks

Curve = Callable[[Floats], Floats]
Sampler = Callable[[np.random.Generator, int], Floats]

MOST_EXACT_PLACES = 2_000
_NEIGHBOURS = 30
_ROWS_AT_ONCE = 256
# Outweighs rounding and the error of a tabulated correlation, so smooth fields can be factorised.
_JITTER = 5e-7


def field_sampler(points: Floats, curve: Curve) -> Sampler:
    """``sampler(random, count)`` has shape (count, n). Rows at one place share their value."""
    places, of_row = np.unique(points, axis=0, return_inverse=True)
    colour = (_exact if len(places) <= MOST_EXACT_PLACES else _vecchia)(places, curve)
    return lambda random, count: colour(random.standard_normal((count, len(places))).T).T[
        :, of_row.ravel()
    ]


def _exact(places: Floats, curve: Curve) -> Callable[[Floats], Floats]:
    matrix = squareform(curve(pdist(places)))
    np.fill_diagonal(matrix, 1 + _JITTER)
    factor = linalg.cholesky(matrix, lower=True, overwrite_a=True)
    return lambda noise: factor @ noise


def _vecchia(places: Floats, curve: Curve) -> Callable[[Floats], Floats]:
    """In a fixed random order, each place is drawn given the nearest of those before it."""
    from nearfit.numerics.fields.vecchia import earlier_neighbours

    n, extent = len(places), float(np.linalg.norm(np.ptp(places, axis=0)))
    order = np.random.default_rng(0).permutation(n)
    places = places[order]
    near = earlier_neighbours(places, np.arange(n), _NEIGHBOURS)
    members = np.column_stack([near, np.arange(n)])
    pieces = Pieces.covering(extent * 1e-9, extent)
    table, own = pieces.tabulate(curve), np.arange(_NEIGHBOURS + 1)

    def inverse_factor(start: int, stop: int) -> Floats:
        group = members[start:stop]
        squared = np.sum([(a[:, :, None] - a[:, None]) ** 2 for a in places.T[:, group]], axis=0)
        matrices = pieces.look_up(table, squared) * (
            (group >= 0)[:, :, None] & (group >= 0)[:, None]
        )
        matrices[:, own, own] = 1 + _JITTER
        last = np.broadcast_to((own == _NEIGHBOURS)[:, None] * 1.0, (*group.shape, 1))
        precision = np.linalg.solve(matrices, last)[:, :, 0]
        return precision / np.sqrt(precision[:, -1:])

    values = np.vstack(in_chunks(inverse_factor, n, _ROWS_AT_ONCE))
    rows, slots = np.nonzero(members >= 0)
    entries = values[rows, slots], (rows.astype(np.int32), members[rows, slots].astype(np.int32))
    whitener, back = sparse.csr_array(entries, shape=(n, n)), np.argsort(order)
    return lambda noise: spsolve_triangular(whitener, noise)[back]
