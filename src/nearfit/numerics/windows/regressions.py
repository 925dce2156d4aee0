"""A weighted regression in every window. Arrays of sites have the site as their last axis."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nearfit.errors import DataError
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.numerics.windows.bandwidths import aicc, best_bandwidth
from nearfit.numerics.windows.sums import ROUGH, Sums, Windows, weights_of

# A standardised column counts as constant in a window where less of its variance is its own.
FLAT = 1e-8
_MOST_PAIRS = 2e7


def invert(gram: Floats, weight: Floats) -> tuple[Floats, Floats]:
    """(G + D)^-1 and the diagonal of D, for G (p, p, sites) with a total ``weight`` a site.

    D is the least ridge that lifts each pivot to ``FLAT`` of the weight: zero in a sound window.
    """
    swept, ridge = gram.copy(), np.empty(gram.shape[1:])
    floor = FLAT * np.maximum(weight, 1.0)
    for j in range(len(gram)):
        pivot = np.maximum(swept[j, j], floor)
        ridge[j] = pivot - swept[j, j]
        row = swept[j] / pivot
        swept -= swept[j][:, None] * row
        swept[j], swept[:, j], swept[j, j] = row, row, -1 / pivot
    return -swept, ridge


def has_intercept(X: Floats) -> bool:
    return not np.ptp(X[:, 0])


def times(matrices: Floats, vectors: Floats) -> Floats:
    return np.einsum("abi,bi->ai", matrices, vectors)


def responses(windows: Windows, Z: Floats, e: Floats, bandwidth: float) -> Floats:
    """The local coefficients (p, n, m) of many outcomes ``e`` (n, m), with rough weights."""
    (n, p), m = Z.shape, e.shape[1]
    values = (Z[:, :, None] * np.column_stack([Z, e])[:, None]).reshape(n, -1)

    def part(sums: Sums) -> Floats:
        found = sums.plain[:-1].reshape(p, p + m, -1)
        inverse = invert(found[:, :p], sums.plain[-1])[0]
        return inverse.transpose(2, 0, 1) @ np.ascontiguousarray(found[:, p:].transpose(2, 0, 1))

    columns = windows.columns(np.column_stack([values, np.ones(n)]))
    return np.concatenate(windows.visit(columns, bandwidth, part, grain=ROUGH)).swapaxes(0, 1)


class Units:
    """What the rows of a site's own unit add to the sums in its window."""

    def __init__(self, windows: Windows, codes: Ints | None) -> None:
        self.windows, self.codes = windows, codes
        self._narrowest_shared = np.inf
        if codes is None:
            return
        # A stop is one unit at one place, so that many sales of a parcel make one pair.
        stops, self.stop = np.unique(np.c_[codes, windows.points], axis=0, return_inverse=True)
        self.rows_of_stop = _membership(self.stop).T.tocsr()
        unit = stops[:, 0].astype(np.intp)
        if (np.bincount(unit) ** 2.0).sum() > _MOST_PAIRS:
            raise DataError(
                "Each id covers too many different places to be left out of its own windows. "
                "Name a finer unit with `id=`, or none."
            )
        pairs = (_membership(unit) @ _membership(unit).T).tocoo()
        apart = ((stops[pairs.row, 1:] - stops[pairs.col, 1:]) ** 2).sum(axis=1)
        # One is added so that a distance of zero stays an entry.
        self.pairs = sparse.csr_array((np.arange(len(apart)) + 1, (pairs.row, pairs.col)))
        self.apart = windows.arcs2(apart)

    def pooled(self, values: Floats) -> Floats:
        """``values`` (n, c) as :meth:`own` takes them."""
        return values if self.codes is None else self.rows_of_stop @ values

    def own(self, pooled: Floats, rows: slice, radii2: Floats) -> Floats:
        if self.codes is None:
            return pooled[rows].T
        pairs = self.pairs[self.stop[rows]]
        u2 = self.apart[pairs.data - 1] / np.repeat(radii2, np.diff(pairs.indptr))
        weights = weights_of(self.windows.shape, u2)
        return (sparse.csr_array((weights, pairs.indices, pairs.indptr), pairs.shape) @ pooled).T

    def best_bandwidth(
        self, terms: int, score: Callable[[float, float], float], thorough: bool = True
    ) -> float:
        """Skips windows that are mostly one unit. With the unit left out they score as the global
        fit does, while the fit itself would be one regression for each unit."""

        def if_shared(bandwidth: float, grain: float) -> float:
            return score(bandwidth, grain) if self._are_shared(bandwidth) else np.inf

        return best_bandwidth(self.windows, terms, if_shared, thorough)

    def _are_shared(self, bandwidth: float) -> bool:
        if self.codes is None or bandwidth >= self._narrowest_shared:
            return True
        ones = np.ones((len(self.codes), 1))
        pooled, columns = self.pooled(ones), self.windows.columns(ones)

        def own_share(sums: Sums) -> Floats:
            return self.own(pooled, sums.rows, sums.radii2)[0] / sums.plain[0]

        shares = np.concatenate(self.windows.visit(columns, bandwidth, own_share, grain=ROUGH))
        if np.median(shares) > 0.5:
            return False
        self._narrowest_shared = bandwidth
        return True


def _membership(groups: Ints) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)))


@dataclass(frozen=True, eq=False)
class Inference:
    """``variances`` (n, p) are in units of the error variance; ``enp`` has one entry a term.

    ``held`` (n, p) marks the coefficients that were shrunk to their global values.
    """

    variances: Floats
    enp: Floats
    held: Bools


class LocalRegression:
    """Regressions of ``e``, the residuals of a global fit, on standardised columns ``Z``.

    The coefficients are departures from the global ones, so a ridge shrinks towards those.
    """

    def __init__(self, units: Units, Z: Floats, e: Floats) -> None:
        self.units, self.windows, self.Z, self.e = units, units.windows, Z, e
        p = Z.shape[1]
        upper = np.triu_indices(p)
        self._gram = np.zeros((p, p), dtype=np.intp)
        self._gram[upper] = self._gram.T[upper] = np.arange(len(upper[0]))
        self._cross = slice(len(upper[0]), -1)
        values = np.ones((len(Z), len(upper[0]) + p + 1))
        for j in range(p):
            values[:, self._gram[j, j] : self._gram[j, -1] + 1] = Z[:, j:] * Z[:, [j]]
        values[:, self._cross] = Z * e[:, None]
        self.columns = self.windows.columns(values)
        self._pooled = units.pooled(values)
        # The search's best exact pass is the fit, so it is kept: its score, bandwidth and result.
        self._best: tuple[float, float, tuple[Floats, Bools] | None] = np.inf, 0.0, None

    def aicc(self, bandwidth: float, grain: float) -> float:
        found, held, enp = self._fit(bandwidth, grain, None)
        left = self.e - np.einsum("ij,ij->i", found, self.Z)
        score = aicc(left @ left, enp, len(self.e))
        if not grain and score <= self._best[0]:
            self._best = score, bandwidth, (found, held)
        return score

    def cv(self, bandwidth: float, grain: float) -> float:
        return float(np.sum((self.e - self.left_out(bandwidth, grain)) ** 2))

    def left_out(
        self, bandwidth: float, grain: float | None = None, beta: Floats | None = None
    ) -> Floats:
        """Each row's fitted departure without its unit.

        With the global coefficients ``beta``, those that a site shrinks to leave the unit out too.
        """
        total = None if beta is None else self.columns.values.sum(axis=0)[:, None]

        def without(sums: Floats, own: Floats, centre: Floats | float) -> Floats:
            rest = sums - own
            inverse, ridge = invert(rest[self._gram], sums[-1])
            return times(inverse, rest[self._cross] + ridge * centre)

        def part(sums: Sums) -> Floats:
            centre: Floats | float = 0.0
            if total is not None and beta is not None:
                everywhere = np.full_like(sums.radii2, np.inf)
                whole = self.units.own(self._pooled, sums.rows, everywhere)
                centre = without(total, whole, -beta[:, None])
            own = self.units.own(self._pooled, sums.rows, sums.radii2)
            return (without(sums.plain, own, centre) * self.Z[sums.rows].T).sum(axis=0)

        return np.concatenate(self.windows.visit(self.columns, bandwidth, part, grain=grain))

    def departures(self, bandwidth: float, targets: Floats | None = None) -> tuple[Floats, Bools]:
        """The coefficients (sites, p), and which of them were shrunk."""
        _, best, known = self._best
        if known and targets is None and bandwidth == best and not self.windows.grain(bandwidth):
            return known
        return self._fit(bandwidth, None, targets)[:2]

    def _fit(
        self, bandwidth: float, grain: float | None, targets: Floats | None
    ) -> tuple[Floats, Bools, float]:
        """The departures, which were shrunk, and without ``targets`` the effective parameters."""

        def part(sums: Sums) -> tuple[Floats, Bools, float]:
            inverse, ridge = self._invert(sums.plain)
            own = 0.0
            if targets is None:
                z = np.ascontiguousarray(self.Z[sums.rows].T)
                own = (times(inverse, z) * z).sum()
            return times(inverse, sums.plain[self._cross]).T, ridge.T > 0, own

        parts = self.windows.visit(self.columns, bandwidth, part, grain=grain, targets=targets)
        found, held, own = zip(*parts, strict=True)
        return np.concatenate(found), np.concatenate(held), sum(own)

    def inference(self, bandwidth: float, to_units: Floats) -> Inference:
        """Var(T b_i) = T G^-1 (Z'W^2 Z) G^-1 T', with G = Z'WZ and T = ``to_units``."""

        def part(sums: Sums) -> tuple[Floats, Floats, Bools]:
            inverse, ridge = self._invert(sums.plain)
            middle, z = sums.squared[self._gram], self.Z[sums.rows].T
            rows = np.einsum("ab,bci->aci", to_units, inverse)
            variances = np.array([(times(middle, row) * row).sum(axis=0) for row in rows])
            return variances.T, (times(inverse, z) * z).sum(axis=1)[None], ridge.T > 0

        parts = self.windows.visit(self.columns, bandwidth, part, squares=True)
        variances, enp, held = map(np.concatenate, zip(*parts, strict=True))
        return Inference(np.where(held, np.nan, variances), enp.sum(axis=0), held)

    def inflation(self, bandwidth: float) -> Floats:
        """The largest variance inflation factor in each window."""
        first = int(has_intercept(self.Z))

        def part(sums: Sums) -> Floats:
            gram, (inverse, ridge) = sums.plain[self._gram], self._invert(sums.plain)
            spread = np.diagonal(gram).T - (gram[0] ** 2 / gram[0, 0] if first else 0.0)
            factors = np.where(ridge > 0, 1.0, np.diagonal(inverse).T * spread)
            return factors[first:].max(axis=0, initial=1.0)

        return np.concatenate(self.windows.visit(self.columns, bandwidth, part))

    def _invert(self, sums: Floats) -> tuple[Floats, Floats]:
        return invert(sums[self._gram], sums[-1])
