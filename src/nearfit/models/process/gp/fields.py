"""Kriging with a known covariance: from every site, or from the nearest."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from nearfit.errors import DataError
from nearfit.models.process.gp.covariance import Covariance
from nearfit.models.process.gp.likelihood import GLS, Columns
from nearfit.models.process.gp.search import SINGULAR
from nearfit.models.process.gp.sites import sums_by
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.fields.vecchia import conditionals, first_allowed
from nearfit.numerics.threads import in_chunks

_TARGETS_AT_ONCE = 512
_LARGEST_DENSE_UNIT = 2_000
_MOST_EXTRA_CANDIDATES = 400


@dataclass(frozen=True, eq=False)
class Field(ABC):
    """Variances here are in units of the field's, and values have shape (sites, k)."""

    columns: Columns
    covariance: Covariance
    neighbours: int

    @property
    def noises(self) -> Floats:
        return self.covariance.noise / self.columns.counts

    @abstractmethod
    def innovations(self, values: Floats) -> tuple[Floats, Floats]:
        """L^-1 values and the diagonal of L, where L L' is the covariance of the sites' means."""

    @abstractmethod
    def krige(self, targets: Floats) -> tuple[Floats, Floats]:
        """The columns' simple kriging to each target, and the variance of the field there."""

    def whiten(self, values: Floats) -> Floats:
        return self.innovations(values)[0]

    @cached_property
    def regression(self) -> GLS:
        white, sd = self.innovations(self.columns.means)
        fit = GLS.of(self.columns, white, sd, self.covariance.noise, np.ones(len(sd)))
        if fit is None:
            raise DataError(SINGULAR)
        return fit

    def without_trend(self, columns: Floats) -> Floats:
        return columns[:, -1] - columns[:, :-1] @ self.regression.coefficients

    def held_out_errors(self, units: Ints) -> Floats:
        """Each row's error when kriged from the nearest rows of other units, given the trend."""
        sites, n = self.columns.sites, len(self.columns.sites)
        residuals = self.without_trend(self.columns.rows)[:, None]
        # After the sites themselves comes what is left of each without each unit that is there.
        keys, visit = np.unique(units.astype(np.int64) * n + sites.of_row, return_inverse=True)
        unit, site = np.divmod(keys, n)
        sums, left = sums_by(sites.of_row, residuals), sites.counts[site] - np.bincount(visit)
        counts = np.r_[sites.counts, np.maximum(left, 1)]
        values = np.vstack([sums, sums[site] - sums_by(visit, residuals)]) / counts[:, None]
        points = np.vstack([sites.points, sites.points[site]])
        noises = self.covariance.noise / (counts if self.columns.repeats else np.ones(len(counts)))
        spans = np.bincount(unit).max()
        width = min(self.neighbours + min(spans, _MOST_EXTRA_CANDIDATES), n)
        order, kriged = np.argsort(site, kind="stable"), np.empty(len(keys))
        pieces, table = self.covariance.tabulated

        def work(start: int, stop: int) -> None:
            rows = order[start:stop]
            targets = sites.points[site[rows]]
            near = sites.tree.query(targets, width)[1]
            wanted = unit[rows, None] * n + near
            at = rows[:, None] if spans == 1 else np.searchsorted(keys[:-1], wanted)
            own = keys[at] == wanted
            near = first_allowed(
                np.where(own, n + at, near), ~own | (left[at] > 0), self.neighbours
            )
            kriged[rows] = conditionals(points, noises, values, targets, near, pieces, table)[0][
                :, 0
            ]

        in_chunks(work, len(keys), _TARGETS_AT_ONCE)
        return residuals[:, 0] - _solved(kriged)[visit]


class LocalField(Field):
    """Vecchia's approximation on half as many neighbours as a prediction uses."""

    def innovations(self, values: Floats) -> tuple[Floats, Floats]:
        sites = self.columns.sites
        means, variances = self._given(values, sites.points, sites.earlier(self.neighbours // 2))
        sd = np.sqrt(np.maximum(variances, 0) + self.noises)
        return (values - means) / sd[:, None], sd

    def krige(self, targets: Floats) -> tuple[Floats, Floats]:
        tree = self.columns.sites.tree

        def work(start: int, stop: int) -> tuple[Floats, Floats]:
            near = tree.query(targets[start:stop], min(self.neighbours, tree.n))[1]
            return self._given(self.columns.means, targets[start:stop], near)

        return _joined(in_chunks(work, len(targets), _TARGETS_AT_ONCE))

    def _given(self, values: Floats, targets: Floats, near: Ints) -> tuple[Floats, Floats]:
        points, tabulated = self.columns.sites.points, self.covariance.tabulated
        means, variances = conditionals(points, self.noises, values, targets, near, *tabulated)
        return means, _solved(variances)


class ExactField(Field):
    def _matrix(self) -> Floats:
        points = self.columns.sites.points
        matrix = self.covariance.between(points, points)
        np.fill_diagonal(matrix, 1 + self.noises)
        return matrix

    @cached_property
    def _factor(self) -> Floats:
        factor, failed = linalg.lapack.dpotrf(self._matrix().T, lower=1, overwrite_a=1)
        if failed:
            raise DataError(SINGULAR)
        return factor

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        """Of the covariance of the sites' sums, each over the root of its count."""
        root = np.sqrt(self.columns.counts)
        return np.linalg.eigh(self._matrix() * root * root[:, None])

    def innovations(self, values: Floats) -> tuple[Floats, Floats]:
        white = linalg.solve_triangular(self._factor, values, lower=True, check_finite=False)
        return white, self._factor.diagonal()

    def whiten(self, values: Floats) -> Floats:
        sizes, axes = self._spectrum
        scaled = axes.T @ (values * np.sqrt(self.columns.counts)[:, None])
        return axes @ (scaled / np.sqrt(np.maximum(sizes, self.covariance.noise))[:, None])

    def krige(self, targets: Floats) -> tuple[Floats, Floats]:
        white, points = self.innovations(self.columns.means)[0], self.columns.sites.points

        def work(start: int, stop: int) -> tuple[Floats, Floats]:
            cross = self.innovations(self.covariance.between(targets[start:stop], points).T)[0]
            return cross.T @ white, 1 - np.einsum("ij,ij->j", cross, cross)

        return _joined(in_chunks(work, len(targets), _TARGETS_AT_ONCE))

    def held_out_errors(self, units: Ints) -> Floats:
        """With the trend fitted afresh too: a unit's errors are P_uu^-1 (P y)_u (Dubrule 1983).

        P = V^-1 - V^-1 X (X' V^-1 X)^-1 X' V^-1, and V^-1 is built from the sites' precision.
        """
        columns, noise, sizes = self.columns, self.covariance.noise, np.bincount(units)
        site, share = columns.sites.of_row, 1 / columns.sites.counts[columns.sites.of_row]
        has_copies = not columns.repeats and len(site) > len(columns.sites)
        if has_copies or sizes.max() > _LARGEST_DENSE_UNIT:
            return super().held_out_errors(units)
        precision = linalg.cho_solve((self._factor, True), np.eye(len(self._factor)))
        solved = (precision @ columns.means)[site] * share[:, None] + columns.departures / noise
        # A dummy that only one unit has leaves P_uu singular, unless it is slightly eased.
        trend = linalg.solve_triangular(self.regression.root, solved[:, :-1].T, lower=True).T
        trend *= 1 - 1e-10
        scores = self.without_trend(solved)
        own = precision[site, site] * share**2 + (1 - share) / noise
        errors = scores / (own - (trend**2).sum(axis=1))
        for rows in np.split(np.argsort(units, kind="stable"), np.cumsum(sizes)[:-1]):
            if len(rows) > 1:
                at, part = site[rows], share[rows]
                within = np.eye(len(rows)) - (at == at[:, None]) * part
                block = precision[np.ix_(at, at)] * np.outer(part, part) + within / noise
                errors[rows] = np.linalg.solve(block - trend[rows] @ trend[rows].T, scores[rows])
        return errors


def _solved(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise DataError(SINGULAR)
    return values


def _joined(parts: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    means, variances = zip(*parts, strict=True)
    return np.vstack(means), np.concatenate(variances)
