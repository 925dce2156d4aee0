"""Multiscale regression: a one-term smoother for each column, fitted to what the others leave."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from nearfit.errors import DataError
from nearfit.numerics.arrays import Bools, Floats
from nearfit.numerics.least_squares import ColumnSpace
from nearfit.numerics.windows.bandwidths import aicc
from nearfit.numerics.windows.regressions import FLAT, Inference, Units, has_intercept
from nearfit.numerics.windows.sums import Sums, WindowColumns, Windows
from nearfit.progress import announce

EXACT_ROWS = 1000
PROBES = 96
_MOST_SWEEPS = 12
_SETTLED = 0.02
_NUMBERS_AT_ONCE = 2_000_000


def _moments(z: Floats) -> Floats:
    return np.column_stack([np.ones_like(z), z, z * z])


def _must_vary(Z: Floats, j: int) -> bool:
    """Whether the term would only repeat the intercept in a window where it is constant."""
    return j > 0 and has_intercept(Z)


def _gain(moments: Floats, must_vary: bool) -> Floats:
    """1 / sum(w z^2) from the sums of 1, z and z^2; zero where the window says nothing of z."""
    weight, first, second = moments[:3]
    spread = second - must_vary * first**2 / np.maximum(weight, FLAT)
    sound = spread > FLAT * np.maximum(weight, 1.0)
    return sound / np.where(sound, second, 1.0)


def _score(
    units: Units, columns: WindowColumns, pooled: Floats | None, r: Floats, must_vary: bool,
    bandwidth: float, grain: float,
) -> float:  # fmt: skip
    """The AICc of one term on partial residuals ``r``; with ``pooled``, the held-out error."""

    def part(sums: Sums) -> tuple[float, float]:
        found, z = sums.plain, columns.values[sums.rows, 1]
        if pooled is not None:
            found = found - units.own(pooled, sums.rows, sums.radii2)
        pull = z * _gain(found, must_vary)
        left = r[sums.rows] - pull * found[3]
        return float(left @ left), float(pull @ z)

    rss, enp = np.sum(units.windows.visit(columns, bandwidth, part, grain=grain), axis=0)
    return aicc(rss, enp, len(r)) if pooled is None else float(rss)


def choose_bandwidths(
    units: Units, Z: Floats, e: Floats, start: Floats, by_cv: bool
) -> tuple[list[float], bool]:
    """Search each term's bandwidth in turn, from the departures ``start``; say if they settled."""
    windows, parts = units.windows, Z * start
    left, bandwidths = e - parts.sum(axis=1), np.zeros(Z.shape[1])
    for sweep in range(_MOST_SWEEPS):
        announce("Choosing a bandwidth for each term", sweep, _MOST_SWEEPS)
        before = bandwidths.copy()
        for j, z in enumerate(Z.T):
            r = left + parts[:, j]
            values = np.column_stack([_moments(z), z * r])
            pooled = units.pooled(values) if by_cv else None
            score = partial(_score, units, windows.columns(values), pooled, r, _must_vary(Z, j))
            bandwidths[j] = units.best_bandwidth(1, score, thorough=False)
            sums = windows.sums(values, bandwidths[j]).T
            parts[:, j] = z * sums[3] * _gain(sums, _must_vary(Z, j))
            left = r - parts[:, j]
        if np.allclose(bandwidths, before, rtol=_SETTLED * (sweep > 2), atol=0):
            return bandwidths.tolist(), True
    return bandwidths.tolist(), False


class Backfit:
    """Solves b_j = A_j (e - sum_{l != j} z_l b_l), where A_j r = sum(w z_j r) / sum(w z_j^2)."""

    def __init__(self, windows: Windows, Z: Floats, bandwidths: Sequence[float]) -> None:
        self.windows, self.Z, self.bandwidths = windows, Z, bandwidths
        sums = (windows.sums(_moments(z), h).T for z, h in zip(Z.T, bandwidths, strict=True))
        self.gains = np.array([_gain(each, _must_vary(Z, j)) for j, each in enumerate(sums)])

    def departures(self, e: Floats, tolerance: float = 1e-11) -> Floats:
        """The coefficients (p, n, m) for ``m`` columns of global residuals ``e`` (n, m)."""
        shape = (self.Z.shape[1], *e.shape)

        def sweep(flat: Floats, outcome: Floats | float) -> Floats:
            b = flat.reshape(shape).copy()
            left = outcome - np.einsum("ij,jim->im", self.Z, b)
            for j, z in enumerate(self.Z.T[:, :, None]):
                left += z * b[j]
                b[j] = self._smooth(j, left)
                left -= z * b[j]
            return b.ravel()

        # Krylov steps reach the sweeps' fixed point far sooner when the terms are correlated.
        size = int(np.prod(shape))
        system = LinearOperator((size, size), lambda b: b - sweep(b, 0.0), dtype=float)
        found, failed = gmres(
            system, sweep(np.zeros(size), e), rtol=tolerance, restart=40, maxiter=15
        )
        if failed:
            raise DataError(
                "The terms cannot be told apart at these bandwidths. Set wider ones, drop a "
                "term that follows the map closely, or use the model gwr."
            )
        return found.reshape(shape)

    def at(self, targets: Floats, b: Floats, residuals: Floats) -> tuple[Floats, Bools]:
        """Coefficients (targets, p) at new places, from those fitted, ``b`` (n, p)."""
        found, held = [], []
        for j, z in enumerate(self.Z.T):
            values = np.column_stack([_moments(z), z * (residuals + z * b[:, j])])
            sums = self.windows.sums(values, self.bandwidths[j], targets).T
            gain = _gain(sums, _must_vary(self.Z, j))
            found.append(gain * sums[3])
            held.append(gain == 0)
        return np.column_stack(found), np.column_stack(held)

    def inference(self, to_units: Floats, seed: int) -> Inference:
        """Traces and variances of the linear maps from y to the coefficients (Yu et al. 2020).

        The maps are applied to the identity, or above ``EXACT_ROWS`` to random signs. The same
        signs go through each smoother alone, whose answers are known, to cancel most of the noise.
        """
        (n, p), space = self.Z.shape, ColumnSpace.of(self.Z)
        exact, random = n <= EXACT_ROWS, np.random.default_rng(seed)
        count = n if exact else PROBES
        batch = int(np.clip(_NUMBERS_AT_ONCE // (n * p), 4, PROBES))
        squares, squares_alone, excess = np.zeros((p, n)), np.zeros((p, n)), np.zeros(p)
        for start in range(0, count, batch):
            announce("Finding local standard errors", start, count)
            m = min(batch, count - start)
            y = np.eye(n, m, -start) if exact else random.choice([-1.0, 1.0], (n, m))
            b = self.departures(space.residuals(y), 1e-7 if exact else 1e-3)
            b += space.coefficients(y)[:, None]
            alone = np.array([self._smooth(j, y) for j in range(p)])
            squares += (np.tensordot(to_units, b, 1) ** 2).sum(axis=2)
            squares_alone += (alone**2).sum(axis=2)
            excess += np.einsum("ij,jim,im->j", self.Z, b - alone, y)
        held = self.gains == 0
        if not exact:
            known = to_units**2 @ np.array([self._variance_alone(j) for j in range(p)])
            squares *= known / np.maximum(to_units**2 @ squares_alone, 1e-300)
        enp = (self.gains * self.Z.T**2).sum(axis=1) + excess / (1 if exact else count)
        return Inference(np.where(held, np.nan, squares).T, enp, held.T)

    def _smooth(self, j: int, r: Floats) -> Floats:
        return self.gains[j, :, None] * self.windows.sums(self.Z[:, [j]] * r, self.bandwidths[j])

    def _variance_alone(self, j: int) -> Floats:
        columns = self.windows.columns(self.Z[:, [j]] ** 2)
        parts = self.windows.visit(
            columns, self.bandwidths[j], lambda s: s.squared[0], squares=True
        )
        return self.gains[j] ** 2 * np.concatenate(parts)
