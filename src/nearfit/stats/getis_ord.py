"""Getis and Ord's Gi*, in its standardised form (Ord and Getis 1995)."""

import numpy as np
from scipy import sparse

from nearfit.numerics.arrays import Floats
from nearfit.space.links import with_values


def with_self(w: sparse.csr_array) -> sparse.csr_array:
    """Each row as its own neighbour, weighing as much as its heaviest. An island stays empty."""
    return sparse.csr_array(w + sparse.diags_array(w.max(axis=1).toarray().ravel()))


def gi_star(z: Floats, w: sparse.csr_array) -> Floats:
    """(Wz)_i over its sd when all the values are shuffled, for weights that come ``with_self``.

    ``z`` has mean 0 and mean square 1. A row that weighs all rows alike can only be 0.
    """
    n = len(z)
    sums, squares = w @ np.ones(n), with_values(w, w.data**2) @ np.ones(n)
    variance = (n * squares - sums**2) / (n - 1)
    return w @ z / np.sqrt(np.where(variance > 1e-12 * squares, variance, np.inf))
