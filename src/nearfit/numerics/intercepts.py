"""The algebra of random intercepts: V = I + R Z G Z' R, without any n x n array.

Z holds the dummies of every set of groups, G each set's variance over that of the errors, and R
the roots of the rows' weights. The largest set's block is diagonal, and is eliminated first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse, special

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats, Ints

MOST_CROSSED = 2_000
_CELLS_AT_ONCE = 4_000_000


@dataclass(frozen=True, eq=False)
class Membership:
    """Each row's group in each set, or -1 for none. The sets have ``sizes`` groups, q in all."""

    codes: Sequence[Ints]
    sizes: Sequence[int]

    @cached_property
    def spans(self) -> list[slice]:
        ends = np.cumsum(self.sizes).tolist()
        return [slice(end - size, end) for end, size in zip(ends, self.sizes, strict=True)]

    @cached_property
    def Z(self) -> sparse.csr_array:
        codes = np.column_stack(self.codes)
        known, columns = codes >= 0, codes + [span.start for span in self.spans]
        starts = np.append(0, np.cumsum(known.sum(axis=1)))
        shape = len(codes), sum(self.sizes)
        return sparse.csr_array((np.ones(starts[-1]), columns[known], starts), shape)

    @cached_property
    def largest(self) -> int:
        return int(np.argmax(self.sizes))

    @cached_property
    def rest(self) -> Ints:
        """The columns of Z that belong to the other sets."""
        return np.delete(np.arange(sum(self.sizes)), self.spans[self.largest])

    @cached_property
    def blocks(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        return self.Z[:, self.spans[self.largest]], self.Z[:, self.rest]

    @cached_property
    def transposed(self) -> sparse.csc_array:
        return self.Z.T

    def of_set(self, at: int) -> "Membership":
        """A row for each group of one set, which is in no other group."""
        own = np.arange(self.sizes[at])
        return Membership(
            [own if j == at else 0 * own - 1 for j in range(len(self.sizes))], self.sizes
        )


@dataclass(frozen=True, eq=False)
class WeighedGroups:
    """The parts of Z'R'RZ, for rows that are in a group of every set."""

    members: Membership
    weights: Floats

    @cached_property
    def totals(self) -> Floats:
        return self.members.transposed @ self.weights

    @cached_property
    def products(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Of the largest set with the rest, and of the rest with themselves."""
        first, rest = self.members.blocks
        weighed = _scaled(rest, self.weights)
        return sparse.csr_array(first.T @ weighed), sparse.csr_array(rest.T @ weighed)


def _scaled(matrix: sparse.csr_array, by_row: Floats) -> sparse.csr_array:
    values = matrix.data * np.repeat(by_row, np.diff(matrix.indptr))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


class Shrinkage:
    """(Z'R'RZ + G^-1)^-1 for the sets' variance ``ratios``, any of which may be zero."""

    def __init__(self, groups: WeighedGroups, ratios: Floats) -> None:
        self.groups, self.ratios, members = groups, ratios, groups.members
        self._first, self._rest = members.spans[members.largest], members.rest
        gains = ratios[members.largest] * groups.totals[self._first]
        self._own = ratios[members.largest] / (1 + gains)
        self.logdet = float(np.log1p(gains).sum())  # of V
        if len(self._rest):
            self._inverse = self._invert_rest(np.repeat(ratios, members.sizes)[self._rest])

    def _invert_rest(self, ratios: Floats) -> Floats | sparse.dia_array:
        between, among = self.groups.products
        left = among - between.T @ _scaled(between, self._own)
        if left.count_nonzero() == np.count_nonzero(diagonal := left.diagonal()):  # Nested sets.
            self.logdet += float(np.log1p(ratios * diagonal).sum())
            return sparse.diags_array(ratios / (1 + ratios * diagonal))
        if len(ratios) > MOST_CROSSED:
            raise DataError(
                f"Beside the largest set, the random effects have {len(ratios):,} groups. The "
                f"limit is {MOST_CROSSED:,}, but for two nested sets. Use coarser groups."
            )
        scales, eye = np.sqrt(np.outer(ratios, ratios)), np.eye(len(ratios))
        root = linalg.cholesky(eye + scales * left.toarray(), check_finite=False)
        self.logdet += 2 * float(np.log(root.diagonal()).sum())
        inverse = np.triu(linalg.lapack.dpotri(root)[0])
        return scales * (inverse + np.triu(inverse, 1).T)

    def solve(self, sums: Floats) -> Floats:
        """The groups' effects, from their weighted ``sums`` of shape (q,) or (q, p)."""
        own = self._own.reshape(-1, *[1] * (sums.ndim - 1))
        if not len(self._rest):
            return own * sums
        between, found = self.groups.products[0], np.empty(sums.shape)
        first = own * sums[self._first]
        found[self._rest] = rest = self._inverse @ (sums[self._rest] - between.T @ first)
        found[self._first] = first - own * (between @ rest)
        return found

    def effects_on(self, values: Floats) -> Floats:
        """The groups' best linear predictions from the rows' ``values``."""
        return self.solve(self.groups.members.transposed @ (values.T * self.groups.weights).T)

    def variances(self, rows: Membership) -> Floats:
        """Of the error in the sum of each row's known effects, over the errors' variance."""
        codes = rows.codes[rows.largest]
        found = np.append(self._own, 0)[codes]
        if not len(self._rest):
            return found
        gaps = rows.blocks[1] - _scaled(self.groups.products[0][np.maximum(codes, 0)], found)
        step = max(_CELLS_AT_ONCE // len(self._rest), 1)
        for start in range(0, len(codes), step):
            part = gaps[start : start + step]
            found[start : start + step] += part.multiply(part @ self._inverse).sum(axis=1)
        return found

    def whiten(self, values: Floats) -> Floats:
        """V^-1/2 ``values``. The symmetric root leaves each row at its own place and time."""
        members, roots = self.groups.members, np.sqrt(self.groups.weights)
        sums = members.transposed @ (values.T * roots).T
        if len(self._rest):
            parts = (
                share * Shrinkage(self.groups, self.ratios / shift).solve(sums)
                for share, shift in zip(*self._quadrature(), strict=True)
            )
            taken = sum(parts, np.zeros(sums.shape))
        else:
            spread = np.sqrt(1 + self.ratios[0] * self.groups.totals)
            taken = (sums.T * (self.ratios[0] / (spread * (1 + spread)))).T
        return values - ((members.Z @ taken).T * roots).T

    def _quadrature(self) -> tuple[Floats, Floats]:
        """V^-1/2 is a sum of shares of the inverses at smaller ratios, to about ten digits (Hale,
        Higham and Trefethen 2008)."""
        totals = [self.groups.totals[span].max() for span in self.groups.members.spans]
        widest = 2 + float(self.ratios @ totals)
        count = int(1.2 * (np.log(widest) + 3)) + 1
        period = special.ellipkm1(1 / widest)
        sn, cn, dn, _ = special.ellipj((np.arange(count) + 0.5) * period / count, 1 - 1 / widest)
        shifts = 1 + (sn / cn) ** 2
        return 2 * period / (np.pi * count) * dn / cn**2 / shifts, shifts
