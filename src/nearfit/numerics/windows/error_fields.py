"""Errors like the residuals: each unit's own noise, plus a random field at every scale.

Nested square cells split the residuals' sum of squares into bands, from the whole map down to the
spacing of the places. The variances are those that would put as much in each band. Every step is
sparse, and costs a few passes over the rows for each halving of the cells.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import nnls

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.least_squares import ColumnSpace

VERSIONS = 199
_MOST_HALVINGS = 17
_KEY = 2 ** (_MOST_HALVINGS + 3)
# Without these degrees of freedom the coarsest band's variance would have no finite spread.
_PRIOR_DF = 3
_TINY = 1e-12


@dataclass(frozen=True, eq=False)
class ErrorFields:
    """``bases`` (n, knots) take independent numbers to a part of unit variance, the noise first.

    Each row of ``variances`` (versions, parts) is one that the residuals leave plausible.
    """

    bases: list[sparse.csr_array]
    variances: Floats

    @classmethod
    def independent(cls, e: Floats, units: Ints | None) -> "ErrorFields":
        return cls([_noise(e, units)], np.full((VERSIONS, 1), np.mean(e**2)))

    @classmethod
    def of(
        cls, points: Floats, Z: Floats, e: Floats, noise: Floats, units: Ints | None,
        random: np.random.Generator, loadings: Floats | None = None,
    ) -> "ErrorFields":  # fmt: skip
        """``e`` are residuals on ``Z``. The rows' own noise is in proportion to ``noise``, and
        what they take of each field to their ``loadings``."""
        if not (scale := float(np.mean(e**2))):
            return cls.independent(e, units)
        points = (points - points.min(axis=0))[:, np.ptp(points, axis=0) > 0]
        points = points / (points.max() * (1 + 1e-9))
        widths, merges = _nested_cells(points)
        bases = [_noise(noise, units), *(_field(points, 2 * width, random) for width in widths)]
        if loadings is not None:
            for basis in bases[1:]:
                basis.data *= np.repeat(loadings, np.diff(basis.indptr))
        Q, identity = ColumnSpace.of(Z).Q, sparse.eye_array(len(e), format="csr")
        df = _bands([_squares(part) for part in _coarsened(merges, identity)])
        df -= _bands([_squares(part) for part in _coarsened(merges, Q)])
        found = _bands([_squares(part) for part in _coarsened(merges, e[:, None])]) / scale
        expected = np.column_stack([_expected(merges, Q, basis) for basis in bases])
        kept = df > 0.3
        return cls(bases, scale * _plausible(expected[kept], found[kept], df[kept], random))

    def with_noise_at_most(self, variance: float) -> "ErrorFields":
        variances = self.variances.copy()
        variances[:, 0] *= variance / max(variances[:, 0].mean(), variance)
        return replace(self, variances=variances)

    def draw(self, versions: Ints, random: np.random.Generator, rows: Ints | None = None) -> Floats:
        """A column of errors for each of the ``versions``, at all the rows or some."""
        parts = []
        for j, (basis, variances) in enumerate(zip(self.bases, self.variances.T, strict=True)):
            if rows is not None and len(rows) < basis.shape[0]:
                basis = basis[rows]
                basis = basis[:, np.unique(basis.indices)]
            shape = basis.shape[1], len(versions)
            # Flipping the noise's signs keeps its size in each row, and its pattern in each unit.
            numbers = random.normal(size=shape) if j else 2 * random.integers(0, 2, shape) - 1
            parts.append((basis, numbers * np.sqrt(variances[versions])))
        return sum((basis @ numbers for basis, numbers in parts[1:]), parts[0][0] @ parts[0][1])


def _rows_of(columns: Ints, values: Floats) -> sparse.csr_array:
    """From shapes (n, k), with the columns numbered as they first appear."""
    starts = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
    codes = pd.factorize(columns.ravel())[0].astype(np.int32)
    return sparse.csr_array((values.ravel(), codes, starts))


def _noise(sizes: Floats, units: Ints | None) -> sparse.csr_array:
    owners = np.arange(len(sizes)) if units is None else units
    return _rows_of(owners, sizes[:, None] / (np.sqrt(np.mean(sizes**2)) or 1.0))


def _field(points: Floats, spacing: float, random: np.random.Generator) -> sparse.csr_array:
    """Linear interpolation between the knots of a lattice of near-regular triangles."""
    d = points.shape[1]
    skewed = (points + ((d + 1) ** 0.5 - 1) / d * points.sum(axis=1, keepdims=True)) / spacing
    skewed = skewed * (d / (d + 1)) ** 0.5 + random.random(d)
    corner, place = skewed.astype(np.int64), _KEY ** np.arange(d, dtype=np.int64)
    axes = np.argsort(corner - skewed, axis=1)
    along = np.take_along_axis(skewed - corner, axes, axis=1)
    weights = -np.diff(along, axis=1, prepend=1, append=0)
    knots = np.cumsum(np.column_stack([corner @ place, place[axes]]), axis=1)
    return _rows_of(knots, weights / np.linalg.norm(weights, axis=1, keepdims=True))


def _nested_cells(points: Floats) -> tuple[list[float], list[sparse.csr_array]]:
    """The cells' widths, finest first, and the orthonormal maps from the rows up through them."""
    place = _KEY ** np.arange(points.shape[1], dtype=np.int64)

    def cells(halvings: int) -> Ints:
        return pd.factorize((points * 2**halvings).astype(np.int64) @ place)[0]

    places, count = cells(_MOST_HALVINGS).max() + 1, 1
    levels: list[tuple[float, Ints]] = []
    for halvings in range(1, _MOST_HALVINGS):
        found = cells(halvings)
        if found.max() + 1 > 0.7 * places and levels:
            break
        if found.max() + 1 >= 1.5 * count:
            levels.append((0.5**halvings, found))
            count = found.max() + 1
    below: Ints = np.arange(len(points))
    merges = []
    for cell in [*(found for _, found in levels[::-1]), np.zeros_like(below)]:
        parent = np.empty(below.max() + 1, dtype=np.intp)
        parent[below] = cell
        shares = np.bincount(below) / np.bincount(cell)[parent]
        merges.append(sparse.csr_array((np.sqrt(shares), (parent, np.arange(len(parent))))))
        below = cell
    return [width for width, _ in levels[::-1]], merges


def _coarsened(merges: list[sparse.csr_array], table: Floats | sparse.csr_array) -> Iterator:
    yield table
    for merge in merges:
        yield (table := merge @ table)


def _squares(table: Floats | sparse.csr_array) -> float:
    values = table if isinstance(table, np.ndarray) else table.data
    return float(np.vdot(values, values))


def _bands(totals: list[float]) -> Floats:
    return np.maximum(-np.diff(totals), 0)


def _expected(merges: list[sparse.csr_array], Q: Floats, basis: sparse.csr_array) -> Floats:
    """The mean sum of squares in each band of what a fit on ``Q`` leaves of one part."""
    taken = basis.T @ Q
    correction = Q @ (taken.T @ taken) - 2 * (basis @ taken)
    levels = zip(*(_coarsened(merges, each) for each in (basis, Q, correction)), strict=True)
    return _bands([_squares(part) + float(np.vdot(q, c)) for part, q, c in levels])


def _plausible(expected: Floats, found: Floats, df: Floats, random: np.random.Generator) -> Floats:
    """Variances that fit the bands, each of which is first moved by its chi-squared uncertainty."""
    parts = expected.shape[1]
    # A band that is small by chance is not therefore known more closely than the finer ones.
    weights = np.sqrt(df / 2) / (df * np.maximum(np.maximum.accumulate(found / df), _TINY))
    # No part is likely to be many times the residuals' variance, even one that the bands miss.
    system = np.vstack([expected * weights[:, None], np.eye(parts) / 4])
    moved = found * (df + _PRIOR_DF) / random.chisquare(df + _PRIOR_DF, (VERSIONS, len(df)))
    targets = np.pad(moved * weights, ((0, 0), (0, parts)))
    return np.array([nnls(system, target, maxiter=50 * parts)[0] for target in targets])
