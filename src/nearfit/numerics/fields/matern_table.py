"""A correlation function as a table, since a Bessel function costs a hundred times a look-up.

The table has a cubic for each sixteenth of an octave of squared distance, and is good to 3e-8.
The leading bits of a float number those pieces and the rest say how far along one it lies, so a
look-up needs neither a root nor a logarithm.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nearfit.numerics.arrays import Floats, Ints

SHIFT = 48  # leaves the exponent and four bits of the mantissa
_THIRDS = np.arange(4) / 3
_TO_POWERS = np.linalg.inv(np.vander(_THIRDS, increasing=True)).T


@dataclass(frozen=True, eq=False)
class Pieces:
    """Consecutive pieces, from the one numbered ``first``; that one stands for distance zero."""

    first: int
    distances: Floats  # at the ends and thirds of the others

    @classmethod
    def covering(cls, shortest: float, longest: float) -> "Pieces":
        low, high = np.square(np.array([shortest, longest], float)).view(np.int64) >> SHIFT
        thirds = np.arange(3 * (low - 1), 3 * (high + 2) + 1)
        start, stop = (((thirds // 3 + end) << SHIFT).view(np.float64) for end in (0, 1))
        return cls(int(low) - 2, np.sqrt(start + (stop - start) * (thirds % 3) / 3))

    def tabulate(self, correlation: Callable[[Floats], Floats]) -> Floats:
        """The coefficients of 1, t, t^2 and t^3 in each piece, shape (pieces, 4)."""
        values = correlation(self.distances)
        samples = np.column_stack([values[:-1].reshape(-1, 3), values[3::3]])
        return np.vstack([[1.0, 0.0, 0.0, 0.0], samples @ _TO_POWERS])

    def locate(self, squared: Floats) -> tuple[Ints, Floats]:
        bits = np.ascontiguousarray(squared).view(np.int64)
        piece = np.clip((bits >> SHIFT) - self.first, 0, len(self.distances) // 3)
        return piece, (bits & (2**SHIFT - 1)) / 2.0**SHIFT

    def look_up(self, table: Floats, squared: Floats) -> Floats:
        piece, t = self.locate(squared)
        a, b, c, d = table.T
        return a[piece] + t * (b[piece] + t * (c[piece] + t * d[piece]))

    def reader(self, squared: Floats) -> sparse.csr_array:
        """The matrix that takes any flattened table to its values at these squared distances."""
        piece, t = self.locate(squared)
        powers = np.column_stack([np.ones(len(t)), t, t * t, t * t * t])
        columns = 4 * piece.astype(np.int32)[:, None] + np.arange(4, dtype=np.int32)
        starts = np.arange(0, powers.size + 1, 4, dtype=np.int32)
        shape = len(t), 4 * (len(self.distances) // 3 + 1)
        return sparse.csr_array((powers.ravel(), columns.ravel(), starts), shape=shape)
