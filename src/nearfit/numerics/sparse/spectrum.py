"""The interval around zero in which I - a W is not singular."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import ArpackError, eigs

from nearfit.numerics.sparse.search import Interval

# Beyond this share of one over the radius, it matters where the bound really is.
PRESSING = 0.9


def bounds_from(eigenvalues: NDArray[np.inexact], row_sum: float) -> Interval:
    """One over the extreme real eigenvalues; the radius or ``row_sum`` if there are none."""
    radius = float(eigenvalues.real.max())
    if radius <= 1e-9 * row_sum:
        radius = row_sum or 1.0
    real = eigenvalues.real[np.abs(eigenvalues.imag) <= 1e-8 * radius]
    lowest = float(real.min(initial=0.0))
    return 1 / (lowest if lowest < -1e-6 * radius else -radius), 1 / radius


class Spectrum:
    """Bounds for a large non-negative W: a safe pair at once, and each true one when needed."""

    def __init__(self, W: sparse.csr_array) -> None:
        self._W = W
        sums = W @ np.ones(W.shape[0])
        linked = sums > 0
        self.radius = float(sums.max()) or 1.0
        """No eigenvalue is larger in modulus."""
        among_linked = sums if linked.all() else (W @ linked.astype(float))[linked]
        self.radius_is_exact = bool((among_linked >= self.radius * (1 - 1e-9)).all())
        if not self.radius_is_exact:
            self.radius = self._collatz_bound()

    def _collatz_bound(self) -> float:
        """max (W x) / x exceeds the radius for any positive x, and power steps bring it down."""
        x, bound = np.ones(self._W.shape[0]), self.radius
        for _ in range(20):
            image = self._W @ x
            bound = float((image / x).max())
            x = 0.2 * x + image / bound
        return bound

    @cached_property
    def high(self) -> float:
        if self.radius_is_exact:
            return 1 / self.radius
        found = self._extremes("LR", 1).real
        return 1 / (found[0] if found.size and found[0] > 1e-3 * self.radius else self.radius)

    @cached_property
    def low(self) -> float:
        for count in (1, 8):
            found = self._extremes("SR", count)
            real = found.real[np.abs(found.imag) <= 1e-6 * self.radius]
            if real.size or not found.size:
                break
        # If the leftmost eigenvalues are all complex, any real one lies to the right of them.
        lowest = real.min() if real.size else found.real.max(initial=-self.radius)
        return 1 / float(lowest) if lowest < -1e-3 * self.radius else -self.high

    def _extremes(self, which: str, count: int) -> NDArray[np.complex128]:
        """Arnoldi's eigenvalues at one end; fewer or none if it does not settle."""
        start = np.random.default_rng(0).random(self._W.shape[0])
        try:
            return eigs(
                self._W,
                count,
                which=which,
                v0=start,
                ncv=30,
                tol=1e-7,
                maxiter=300,
                return_eigenvectors=False,
            )
        except ArpackError:
            return np.empty(0, complex)

    def around(self, a: float) -> Interval:
        """Safe bounds, of which the one that ``a`` presses against is the true one."""
        share = a * self.radius
        return (
            self.low if share < -PRESSING else -1 / self.radius,
            float(self.high) if share > PRESSING else 1 / self.radius,
        )

    def room(self, a: float) -> float:
        low, high = self.around(a)
        return min(a - low, high - a)
