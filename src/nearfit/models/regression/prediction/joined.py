"""Conditioning new outcomes on the observed ones, for new rows that join together or alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from nearfit.models.regression.point import Point
from nearfit.numerics.arrays import Bools, Floats
from nearfit.numerics.sparse.system import SpatialSystem
from nearfit.space.join import Joined

_PROBES, _PROBES_AT_ONCE = 2048, 64


@dataclass(frozen=True, eq=False)
class Parameters:
    beta: Floats
    rho: float
    lam: float


@dataclass(frozen=True, eq=False)
class _Joining:
    """``X``, ``weights`` and ``offset``, which holds their effects, are the new rows' own.

    ``held`` is what lagged terms that no new row changes add to the fitted rows.
    """

    fit: Point
    X: Floats
    offset: Floats
    weights: Floats
    W: sparse.csr_array
    held: Floats | float


@dataclass(frozen=True, eq=False)
class Together(_Joining):
    """``W`` covers the n training rows and then the m new ones."""

    @property
    def n(self) -> int:
        return self.fit.sample.n

    @cached_property
    def islands(self) -> Bools:
        return np.diff(self.W.indptr)[self.n :] == 0

    @cached_property
    def _X(self) -> Floats:
        return self.fit.regressors.widen(np.vstack([self.fit.sample.X, self.X]), self.W)

    def regressors(self) -> Floats:
        return self._X[self.n :]

    def _trend(self, beta: Floats) -> Floats:
        return self._X @ beta + np.concatenate([self.fit.fixed + self.held, self.offset])

    def reduced(self, at: Parameters, expected: Floats) -> Floats:
        return SpatialSystem(self.W).solve(at.rho, self._trend(at.beta))[self.n :]

    def _normal_equations(self, at: Parameters) -> tuple[sparse.csr_array, sparse.csc_array]:
        """C'DB and C'DC."""
        eye = sparse.eye_array(self.W.shape[0], format="csr")
        B = eye - at.lam * self.W
        C = B @ sparse.csc_array(eye - at.rho * self.W)[:, self.n :]
        weighted = C.T @ sparse.diags_array(np.concatenate([self.fit.precision, self.weights]))
        return sparse.csr_array(weighted @ B), sparse.csc_array(weighted @ C)

    def conditional(self, at: Parameters, variance: bool = True) -> tuple[Floats, Floats]:
        """The mean of the new outcomes given the observed ones, and their variance over sigma2."""
        projection, precision = self._normal_equations(at)
        y = np.concatenate([self.fit.sample.y, np.zeros(len(self.X))])
        mean = splu(precision).solve(projection @ (self._trend(at.beta) - y + at.rho * self.W @ y))
        return mean, _inverse_diagonal(precision) if variance else np.empty(0)

    def by_coefficient(self, at: Parameters) -> Floats:
        projection, precision = self._normal_equations(at)
        return splu(precision).solve(projection @ self._X)


def _inverse_diagonal(precision: sparse.csc_array) -> Floats:
    """Exact while no connected group of rows outnumbers the probes.

    In a larger group, the rows that share a probe lie thousands of places apart in a banded order.
    """
    m, factor = precision.shape[0], splu(precision)
    group = csgraph.connected_components(precision, directed=False)[1]
    banded = csgraph.reverse_cuthill_mckee(sparse.csr_array(precision), symmetric_mode=True)
    order = banded[np.argsort(group[banded], kind="stable")]
    probe = np.empty(m, dtype=int)
    probe[order] = (np.arange(m) - np.searchsorted(group[order], group[order])) % _PROBES
    signs, diagonal = np.random.default_rng(0).choice([-1.0, 1.0], m), np.empty(m)
    for start in range(0, probe.max() + 1, _PROBES_AT_ONCE):
        rows = np.flatnonzero((probe >= start) & (probe < start + _PROBES_AT_ONCE))
        block = np.zeros((m, min(_PROBES_AT_ONCE, probe.max() + 1 - start)), order="F")
        block[rows, probe[rows] - start] = signs[rows]
        diagonal[rows] = signs[rows] * factor.solve(block)[rows, probe[rows] - start]
    return diagonal


@dataclass(frozen=True, eq=False)
class _Field:
    """For each of m targets, a vector over the training rows and that target.

    At the training rows it is ``shared`` (n,) plus the target's row of ``change`` (m, n); at the
    target itself it is ``own`` (m,).
    """

    shared: Floats
    change: sparse.csr_array
    own: Floats

    def plus(self, factor: float, other: "_Field") -> "_Field":
        return _Field(
            self.shared + factor * other.shared,
            self.change + factor * other.change,
            self.own + factor * other.own,
        )


@dataclass(frozen=True, eq=False)
class Alone(_Joining):
    """Each target has a graph of its own: the training rows' ``W``, changed as ``joined`` says."""

    joined: Joined

    @cached_property
    def islands(self) -> Bools:
        return np.diff(self.joined.out.indptr) == 0

    def regressors(self) -> Floats:
        lagged = self.fit.sample.X[:, self.fit.regressors.lagged]
        return np.hstack([self.X, self.joined.out @ lagged])

    def reduced(self, at: Parameters, expected: Floats) -> Floats:
        """The neighbours' means stay as fitted, which leaves out the target's echo through them."""
        return self.regressors() @ at.beta + self.offset + at.rho * (self.joined.out @ expected)

    def conditional(self, at: Parameters, variance: bool = True) -> tuple[Floats, Floats]:
        """The mean of each new outcome given the observed ones, and its variance over sigma2."""
        sample, (beta, (theta,)) = self.fit.sample, self.fit.regressors.split(at.beta)
        spilling = self._field(at.rho * sample.y + sample.X @ theta, self.X @ theta)
        trend = sample.X @ beta + self.fit.fixed + self.held
        gap = self._field(trend - sample.y, self.X @ beta + self.offset)
        column = self._column(at)
        precision = self._inner(column, column)
        errors = self._filter(gap.plus(1, self._lag(spilling)), at.lam)
        return self._inner(column, errors) / precision, 1 / precision

    def by_coefficient(self, at: Parameters) -> Floats:
        """The derivative of the conditional mean in beta: (B'Dc)' [X, WX] / c'Dc."""
        column, X, lagged = self._column(at), self.fit.sample.X, self.fit.regressors.lagged
        weighted = _Field(column.shared, self._weigh(column.change), self.weights * column.own)
        if at.lam:
            weighted = weighted.plus(-at.lam, self._lag_transposed(weighted))
        parts = [weighted.change @ X + weighted.own[:, None] * self.X]
        if lagged:
            back = self._lag_transposed(weighted)
            parts.append(back.change @ X[:, lagged] + back.own[:, None] * self.X[:, lagged])
        return np.hstack(parts) / self._inner(column, column)[:, None]

    def _field(self, shared: Floats, own: Floats) -> _Field:
        return _Field(shared, sparse.csr_array(self.joined.out.shape), own)

    def _column(self, at: Parameters) -> _Field:
        """c: how every error moves with the target's outcome."""
        unit = self._field(np.zeros(self.fit.sample.n), np.ones(len(self.X)))
        return self._filter(self._filter(unit, at.rho), at.lam)

    def _filter(self, field: _Field, a: float) -> _Field:
        return field.plus(-a, self._lag(field)) if a else field

    def _weigh(self, change: sparse.csr_array) -> sparse.csr_array:
        data = change.data * self.fit.precision[change.indices]
        return sparse.csr_array((data, change.indices, change.indptr), change.shape)

    def _inner(self, local: _Field, other: _Field) -> Floats:
        """local' D other, where ``local`` has no shared part."""
        weighted = self._weigh(local.change)
        return (
            weighted @ other.shared
            + weighted.multiply(other.change).sum(axis=1)
            + self.weights * local.own * other.own
        )

    def _at_pairs(self, change: sparse.csr_array) -> Floats:
        joined = self.joined
        return change[joined.target, joined.row] if len(joined.row) else np.empty(0)

    @cached_property
    def _transposed(self) -> sparse.csr_array:
        return sparse.csr_array(self.W.T)

    def _lag(self, field: _Field) -> _Field:
        joined, shared = self.joined, self.W @ field.shared
        change, own = field.change, joined.out @ field.shared
        before = shared[joined.row]
        moved = joined.change @ field.shared + joined.weight * field.own[joined.target]
        if change.nnz:
            own = own + joined.out.multiply(change).sum(axis=1)
            if joined.change.nnz:
                moved += joined.change.multiply(change[joined.target]).sum(axis=1)
            change = change @ self._transposed
            before = before + self._at_pairs(change)
        moved += (joined.scale - 1) * before
        pairs = sparse.csr_array((moved, (joined.target, joined.row)), change.shape)
        return _Field(shared, change + pairs, own)

    def _lag_transposed(self, local: _Field) -> _Field:
        """W*' times a field that has no shared part."""
        joined, m = self.joined, len(self.X)
        values = self._at_pairs(local.change)
        rescaled = ((joined.scale - 1) * values, (joined.target, joined.row))
        by_target = (values, (joined.target, np.arange(len(values))))
        change = (
            (local.change + sparse.csr_array(rescaled, local.change.shape)) @ self.W
            + sparse.csr_array(by_target, (m, len(values))) @ joined.change
            + sparse.diags_array(local.own) @ joined.out
        )
        own = np.bincount(joined.target, joined.weight * values, m)
        return _Field(local.shared, sparse.csr_array(change), own.astype(float))


Joining = Alone | Together
