"""A test of whether each coefficient varies over the map at all."""

import numpy as np
from scipy import sparse

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.windows.regressions import invert
from nearfit.numerics.windows.sums import Windows, weights_of

MOST_ROWS = 10_000
_SITES, _FEWEST_SITES = 200, 25
_OVERLAP = 10  # Wide windows need only so many sites that a row is in this many of them.
_STEP = 3


def variation_test(
    windows: Windows, rows: Ints, Z: Floats, outcomes: Floats
) -> tuple[Floats, Floats]:
    """A statistic and a p-value for each term. At the ``rows``, the first of the ``outcomes`` is
    the data, and the others are errors drawn with constant coefficients.

    The statistic is the largest standardised spread of the term's local coefficients over a
    ladder of windows. The ladder ignores the outcome: at a bandwidth chosen to fit it, chance
    patterns would look real.
    """
    (n, p), points = Z.shape, windows.points[rows]
    apart = windows.distances2(points[:: -(-n // _SITES)], points)
    largest, k = np.full((p, outcomes.shape[1]), -np.inf), n
    while k == n or k >= max(8 * p, n / _SITES):
        near = apart[:: max(len(apart) // max(_OVERLAP * n // k, _FEWEST_SITES), 1)]
        radii2 = np.partition(near, k - 1)[:, [k - 1]] + windows.least**2
        weights = weights_of("bisquare", near / radii2)
        largest = np.maximum(largest, _spreads(weights, Z, outcomes))
        k //= _STEP
    return largest[:, 0], (largest >= largest[:, :1]).mean(axis=1)


def _spreads(weights: Floats, Z: Floats, outcomes: Floats) -> Floats:
    """Shape (terms, outcomes), for the windows whose ``weights`` are (sites, n)."""
    thin = sparse.csr_array(weights)
    gram = np.array([(thin @ (Z * z[:, None])).T for z in Z.T])
    inverse, ridge = invert(gram, weights.sum(axis=1))
    found = []
    for j in range(len(gram)):
        operator = (inverse[j].T @ Z.T) * weights
        precision = (ridge[j] == 0) / np.maximum(np.einsum("si,si->s", operator, operator), 1e-300)
        if thin.nnz < weights.size / 12:
            operator = sparse.csr_array(
                (operator[weights > 0], thin.indices, thin.indptr), thin.shape
            )
        found.append(_standardised_spread(operator @ outcomes, precision))
    return np.array(found)


def _standardised_spread(draws: Floats, precision: Floats) -> Floats:
    """The cube root of each column's weighted variance, which is about normal, as a z-score."""
    share = precision / (precision.sum() or 1.0)
    spread = np.cbrt(share @ (draws - share @ draws) ** 2)
    return (spread - spread.mean()) / (spread.std() or 1.0)
