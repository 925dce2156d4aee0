"""Fixed effects, absorbed: least squares on sets of dummies that are never made dense.

The set with most levels is eliminated exactly. What is left for the others is factorised if it is
small, and otherwise solved by conjugate gradients.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from nearfit.errors import DataError
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.numerics.threads import each, in_chunks

Solver = Callable[[Floats], Floats]

_MOST_DENSE_LEVELS, _FEW_CELLS = 1_000, 200_000
_ROWS_AT_ONCE = 50_000
_TOLERANCE, _MOST_STEPS = 1e-10, 10_000


def dummies(groups: Ints, scale: Floats | None = None) -> sparse.csr_array:
    """The (rows, groups) matrix with a one, or the row's ``scale``, where it is in a group."""
    n = len(groups)
    values, starts = np.ones(n) if scale is None else scale, np.arange(n + 1, dtype=np.int32)
    return sparse.csr_array((values, groups.astype(np.int32), starts), (n, int(groups.max()) + 1))


def group_sums(values: Floats, groups: Ints) -> Floats:
    """Column sums of ``values`` within each of the groups 0, 1, ..."""
    return dummies(groups).T @ values


def singletons(groups: Sequence[Ints], among: Bools) -> Bools:
    """The rows of ``among`` that an effect fits exactly, also once other such rows are gone."""
    left, before = among.copy(), -1
    while before != (before := int(np.count_nonzero(left))):
        for codes in groups:
            if (alone := np.bincount(codes, None if left.all() else left) == 1).any():
                left &= ~alone[codes]
    return among & ~left


def is_nested(groups: Ints, outer: Ints) -> bool:
    """Whether every group lies within one of the ``outer`` ones."""
    within = np.empty(groups.max() + 1, outer.dtype)
    within[groups] = outer
    return bool((within[groups] == outer).all())


def _rows(matrix: sparse.csr_array, start: int, stop: int) -> sparse.csr_array:
    """A run of rows, without a copy of their entries."""
    if stop - start == matrix.shape[0]:
        return matrix
    starts = matrix.indptr[start : stop + 1]
    entries = slice(starts[0], starts[-1])
    parts = matrix.data[entries], matrix.indices[entries], starts - starts[0]
    return sparse.csr_array(parts, (stop - start, matrix.shape[1]))


class Effects:
    """The span of the ``groups``' dummies, after their rows are multiplied by ``scale``.

    A ``whitener`` multiplies the dummies first. Values are given on that same scale. A level may
    have no rows, and there may be no groups at all.
    """

    def __init__(
        self,
        groups: Sequence[Ints],
        scale: Floats | None = None,
        whitener: sparse.csr_array | None = None,
    ) -> None:
        self.groups, self._scale, self._whitener = tuple(groups), scale, whitener
        self.counts = tuple(np.bincount(codes) for codes in groups)
        self._order = sorted(range(len(groups)), key=lambda at: -len(self.counts[at]))
        self._known_parts: dict[int, tuple[Ints, Ints]] = {}

    def __bool__(self) -> bool:
        return bool(self.groups)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Effects, (self.groups, self._scale, self._whitener)  # Factors cannot be pickled.

    @property
    def sizes(self) -> list[int]:
        """The levels of each set that have rows."""
        return [int(np.count_nonzero(counts)) for counts in self.counts]

    @property
    def parameters(self) -> int:
        """The levels, less one for each set after the first. It is fixest's count."""
        return sum(self.sizes) - max(len(self.groups) - 1, 0)

    @cached_property
    def rank(self) -> int:
        """`parameters`, with one level less for each separate part that two sets fall into."""
        rows = (self.groups[self._order[0]] for _ in self._order[1:])
        parts = (self._parts(at)[0][codes] for at, codes in zip(self._order[1:], rows, strict=True))
        return sum(self.sizes) - sum(int(np.count_nonzero(np.bincount(part))) for part in parts)

    def remove(self, values: Floats, in_place: bool = False) -> Floats:
        """What the effects leave of ``values``, of shape (n,) or (n, p)."""
        if not self:
            return values
        (first, rest), left = self._solve(values), values if in_place else np.array(values)

        def subtract(start: int, stop: int) -> None:
            left[start:stop] -= _rows(self._first, start, stop) @ first
            if len(rest):
                left[start:stop] -= _rows(self._rest, start, stop) @ rest

        in_chunks(subtract, len(values), _ROWS_AT_ONCE)
        return left

    def part(self, values: Floats) -> Floats:
        """The sum of each row's effects on ``values``, before the rows are scaled."""
        return np.asarray(self.at_rows(self._by_set(values)))

    def with_sums(self, sums: Sequence[Floats]) -> Floats:
        """The values (n, p) in the span of several sets whose products with each set's scaled
        dummies are its ``sums`` (levels, p)."""
        own, *others = (sums[at] for at in self._order)
        squares = np.einsum("ij,ij->j", own, self._solve_first(own))
        first, rest = self._from_sums(own, np.vstack(others), lambda: squares)
        return self._first @ first + self._rest @ rest

    def levels(self, values: Floats) -> tuple[Floats, ...]:
        """Each set's effects, NaN for a level with no rows. All but the first set's average 0.

        Where the sets fall into separate parts, as counties and state-years do, a part's level
        goes to the set with fewer levels, so that a new county gets its state's.
        """
        if not self:
            return ()
        found = self._by_set(values)
        first, filled = found[self._order[0]], self.counts[self._order[0]] > 0
        for at in self._order[1:]:
            own, other = self._parts(at)
            members = dummies(np.append(own, other), np.append(filled, np.zeros(len(other))))
            members = members[: len(own)]
            means = ((members.T @ first).T / np.maximum(members.sum(axis=0), 1)).T
            first -= means[own]
            found[at] += means[other]
        for at, counts in enumerate(self.counts):
            found[at][counts == 0] = np.nan
            if at:
                mean = np.nanmean(found[at], axis=0)
                found[0], found[at] = found[0] + mean, found[at] - mean
        return tuple(found)

    def at_rows(self, levels: Sequence[Floats]) -> Floats | float:
        """The sum of each row's ``levels``."""
        return sum((each[codes] for each, codes in zip(levels, self.groups, strict=True)), 0.0)

    def _by_set(self, values: Floats) -> list[Floats]:
        first, rest = self._solve(values)
        edges = np.cumsum([len(self.counts[at]) for at in self._order[1:]], dtype=int)
        found = [first, *np.split(rest, edges[:-1])]
        return [found[self._order.index(at)] for at in range(len(self.groups))]

    def _parts(self, at: int) -> tuple[Ints, Ints]:
        """Which connected part each level is in: of the largest set, and of the set ``at``."""
        if at not in (known := self._known_parts):
            own, other = self.groups[self._order[0]], self.groups[at]
            count = len(self.counts[self._order[0]])
            size = count + len(self.counts[at])
            links = sparse.coo_array((np.ones(len(own), bool), (own, count + other)), (size, size))
            part = connected_components(links, directed=False)[1]
            known[at] = part[:count], part[count:]
        return known[at]

    def _dummies(self, at: int) -> sparse.csr_array:
        if self._whitener is None:
            return dummies(self.groups[at], self._scale)
        whitened = self._whitener @ dummies(self.groups[at])
        return whitened if self._scale is None else sparse.diags_array(self._scale) @ whitened

    @cached_property
    def _first(self) -> sparse.csr_array:
        return self._dummies(self._order[0])

    @cached_property
    def _rest(self) -> sparse.csr_array:
        blocks = [self._dummies(at) for at in self._order[1:]]
        return blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, format="csr")

    def _gram(self, columns: sparse.csr_array) -> sparse.csr_array:
        """With a one for each level that has no rows, whose effect is then 0."""
        squares = np.bincount(columns.indices, columns.data**2, columns.shape[1])
        if columns.nnz == columns.shape[0]:
            return sparse.diags_array(np.where(squares > 0, squares, 1.0), format="csr")
        return sparse.csr_array(columns.T @ columns + sparse.diags_array(1.0 * (squares == 0)))

    @cached_property
    def _solve_first(self) -> Solver:
        gram = self._gram(self._first)
        if self._whitener is None:
            sums = gram.diagonal()
            return lambda values: (values.T / sums).T
        options = {"SymmetricMode": True}
        return splu(gram.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options).solve

    @cached_property
    def _shared(self) -> sparse.csr_array:
        if self._whitener is not None:
            return sparse.csr_array(self._first.T) @ self._rest
        first, rest, others = self._first, self._rest, len(self.groups) - 1
        ends = np.repeat(first.indices, others), rest.indices
        pairs = sparse.coo_array((rest.data**2, ends), (first.shape[1], rest.shape[1]))
        pairs.has_canonical_format = True  # Products need no sorting, which would cost the most.
        return pairs.tocsr()

    @cached_property
    def _rest_gram(self) -> sparse.csr_array:
        return self._gram(self._rest)

    @cached_property
    def _factorised(self) -> Solver | None:
        """The solver of the system that is left for the other sets, if that is small."""
        (many, few), n = self._shared.shape, self._first.shape[0]
        if few > _MOST_DENSE_LEVELS or many * few > max(4 * n, _FEW_CELLS):
            return None
        shared, sizes = self._shared.toarray(), np.sqrt(self._rest_gram.diagonal())
        left = (self._rest_gram.toarray() - shared.T @ self._solve_first(shared)) / sizes
        left /= sizes[:, None]
        root, pivots, rank, _ = linalg.lapack.dpstrf(left, tol=_TOLERANCE)
        free = pivots[: rank if left.diagonal().max() > _TOLERANCE else 0] - 1
        factor, scale = (root[: len(free), : len(free)], False), sizes[free, None]

        def solve(sums: Floats) -> Floats:
            found = np.zeros_like(sums)
            if len(free):
                found[free] = linalg.cho_solve(factor, sums[free] / scale) / scale
            return found

        return solve

    def _solve(self, values: Floats) -> tuple[Floats, Floats]:
        columns = values.reshape(len(values), -1)
        if len(self.groups) == 1:
            first = self._solve_first(self._first.T @ columns)
            rest = first[:0]
        else:
            first, rest = self._solve_several(columns)
        return (first, rest) if values.ndim == 2 else (first[:, 0], rest[:, 0])

    def _solve_several(self, columns: Floats) -> tuple[Floats, Floats]:
        run = each if len(columns) > _ROWS_AT_ONCE else map
        first, sums = run(lambda dummies: dummies.T @ columns, (self._first, self._rest))
        return self._from_sums(first, sums, lambda: np.einsum("ij,ij->j", columns, columns))

    def _from_sums(
        self, first: Floats, sums: Floats, sizes: Callable[[], Floats]
    ) -> tuple[Floats, Floats]:
        run = each if self._first.shape[0] > _ROWS_AT_ONCE else map
        first = self._solve_first(first)
        sums -= self._shared.T @ first
        if self._factorised:
            rest = self._factorised(sums)
        else:
            squares = sizes()
            halves = np.array_split(np.arange(len(squares)), min(len(squares), 2))
            rest = np.hstack(list(run(lambda at: self._iterate(sums[:, at], squares[at]), halves)))
        return first - self._solve_first(self._shared @ rest), rest

    def _iterate(self, sums: Floats, squares: Floats) -> Floats:
        """Conjugate gradients for each column, whose sum of ``squares`` bounds its rounding."""
        scale = 1 / self._rest_gram.diagonal()[:, None]
        found, direction = np.zeros_like(sums), scale * sums
        size = np.einsum("ij,ij->j", sums, direction)
        enough = np.maximum(_TOLERANCE**2 * size, 1e-26 * squares)
        for _ in range(_MOST_STEPS):
            if not (going := size > enough).any():
                return found
            moved = self._rest_gram @ direction
            moved -= self._shared.T @ self._solve_first(self._shared @ direction)
            bend = np.einsum("ij,ij->j", direction, moved)
            step = np.divide(size, bend, out=np.zeros_like(size), where=going & (bend > 0))
            found, sums = found + step * direction, sums - step * moved
            before, size = size, np.einsum("ij,ij->j", sums, scale * sums) * (step > 0)
            direction = scale * sums + size / np.where(before > 0, before, 1) * direction
        raise DataError(
            "The absorbed effects are too weakly linked to be told apart. Use coarser ones."
        )
