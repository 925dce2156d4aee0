"""The multiplier (I - M)^-1 of M = sum_j rho_j W_j, whose entries may have either sign."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import ArpackError, eigs, gmres

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats
from nearfit.numerics.sparse.signs import probe_blocks
from nearfit.numerics.sparse.spectrum import Spectrum

EXACT_ROWS = 1_000
_DENSE_EIGENVALUES = 300
_PROBE_ENTRIES, _FEWEST_PROBES = 200_000, 4
_EDGE = 1 - 1e-5


class Multiplier:
    def __init__(self, matrices: Sequence[sparse.csr_array], rhos: Floats) -> None:
        self.matrices, self.n = matrices, matrices[0].shape[0]
        self.M = sparse.csr_array(sum(rho * W for rho, W in zip(rhos, matrices, strict=True)))

    @cached_property
    def is_stable(self) -> bool:
        """Whether every eigenvalue of M lies to the left of 1.

        Then I - tM is regular all the way from t = 0 to 1, as it is for one rho within its bounds.
        """
        if Spectrum(abs(self.M)).radius < _EDGE:
            return True
        if (self.M @ np.ones(self.n)).min() >= _EDGE and self.M.data.min() >= 0:
            return False
        if self.n <= _DENSE_EIGENVALUES:
            return bool(np.linalg.eigvals(self.M.toarray()).real.max() < _EDGE)
        start = np.random.default_rng(0).random(self.n)
        try:
            top = eigs(self.M, 1, which="LR", v0=start, ncv=30, tol=1e-4, maxiter=300)[0]
        except ArpackError:
            return False
        return bool(top[0].real < 1 - 2e-4)

    @cached_property
    def _inverse(self) -> Floats:
        return linalg.inv(np.eye(self.n) - self.M.toarray())

    def solve(self, V: Floats, transpose: bool = False) -> Floats:
        """(I - M)^-1 V, or the same for M', for V of shape (n, p)."""
        if self.n <= EXACT_ROWS:
            return (self._inverse.T if transpose else self._inverse) @ V
        A = sparse.eye_array(self.n, format="csr") - (self.M.T if transpose else self.M)
        solved = [gmres(A, column, rtol=1e-9, restart=30, maxiter=100) for column in V.T]
        if any(failed for _, failed in solved):
            raise DataError(
                "The lags together lie too close to the edge of their range for impacts to be "
                "computed. Look for a trend missing from the formula, or use other weights."
            )
        return np.column_stack([column for column, _ in solved])

    def reach(self, lagged: Sequence[int], key: Floats) -> Floats:
        """The mean diagonal and mean row sum of (I - M)^-1 B, for B = I and the ``lagged`` W_j.

        The shape is (2, 1 + lagged, 1 + J): each value is followed by its slopes in the J rhos.
        Above `EXACT_ROWS` the diagonal is exact for paths of up to two links, and the rest is
        estimated from random probes, dealt in the order of ``key``.
        """
        M, lags = self.M, [self.matrices[j] for j in lagged]
        sources = [sparse.eye_array(self.n, format="csr"), *lags]
        diagonal = np.zeros((len(sources), 1 + len(self.matrices)))
        diagonal[:, 0] = [M.multiply(B.T).sum() for B in (M, *lags)]
        diagonal[0, 0] += self.n
        count = self.n if self.n <= EXACT_ROWS else max(_PROBE_ENTRIES // self.n, _FEWEST_PROBES)
        for V in probe_blocks(key, count):
            diagonal += self._forms(sources, V)
            firsts = (B @ V for B in (M, *lags))
            diagonal[:, 0] -= [np.vdot(V, first + M @ first) for first in firsts]
            diagonal[0, 0] -= np.vdot(V, V)
        return np.array([diagonal, self._forms(sources, np.ones((self.n, 1)))]) / self.n

    def _forms(self, sources: Sequence[sparse.csr_array], V: Floats) -> Floats:
        left = self.solve(V, transpose=True)
        rights = (self.solve(B @ V) for B in sources)
        return np.array(
            [[np.vdot(V, R), *(np.vdot(left, W @ R) for W in self.matrices)] for R in rights]
        )
