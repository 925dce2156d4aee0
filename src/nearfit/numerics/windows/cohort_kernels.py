"""The lasso for a batch of small problems."""

import numpy as np

from nearfit.numerics.arrays import Floats
from nearfit.numerics.compiled import kernel

_MOST_SWEEPS = 2_000
_SETTLED = 1e-10


@kernel
def lasso(spread: Floats, pull: Floats, penalty: float) -> Floats:
    """Each d that minimises d' spread d / 2 - pull'd + penalty |d|_1, by coordinate descent.

    ``spread`` (m, p, p) is symmetric with a positive diagonal; ``pull`` (m, p) is overwritten.
    """
    m, p = pull.shape
    change = np.zeros((m, p))
    for i in range(m):
        for _ in range(_MOST_SWEEPS):
            largest = 0.0
            for j in range(p):
                free = pull[i, j] + spread[i, j, j] * change[i, j]
                kept = max(free - penalty, 0.0) + min(free + penalty, 0.0)
                step = kept / spread[i, j, j] - change[i, j]
                change[i, j] += step
                for other in range(p):
                    pull[i, other] -= spread[i, j, other] * step
                largest = max(largest, abs(step))
            if largest < _SETTLED:
                break
    return change
