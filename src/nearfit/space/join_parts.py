"""What every way of joining new rows to a graph takes and returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from nearfit.errors import DataError
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.space.links import keep_links, origins_of, unit_codes, with_values
from nearfit.space.locations import Locations


@dataclass(frozen=True, eq=False)
class Joined:
    """How the weights W of n rows become W*, of n + 1, for each of m targets on its own.

    ``out``, shape (m, n), holds W*[o, :n] for each target o. The other fields describe the P pairs
    of a ``target`` o (sorted) and a ``row`` i that o changes: ``weight`` is W*[i, o], and
    W*[i, :n] = ``scale`` * W[i] + ``change``, where ``change`` has shape (P, n).
    """

    out: sparse.csr_array
    target: Ints
    row: Ints
    weight: Floats
    scale: Floats
    change: sparse.csr_array

    @classmethod
    def mutual(cls, out: sparse.csr_array) -> "Joined":
        """Each link is returned with the same weight, and no other link changes."""
        unchanged = sparse.csr_array((out.nnz, out.shape[1]))
        return cls(out, origins_of(out), out.indices, out.data, np.ones(out.nnz), unchanged)


@dataclass(frozen=True, eq=False)
class JoinRows:
    """The rows of a graph, or targets. Those with equal ``units`` are never linked."""

    frame: pd.DataFrame
    locations: Locations | None
    units: Ints

    @property
    def places(self) -> Locations:
        if self.locations is None:
            raise DataError(
                "Joining new rows to these weights needs the locations of both old and new rows. "
                "Name their coordinate columns with `coords=X,Y`."
            )
        if blank := self.locations.blank.sum():
            raise DataError(f"{blank:,} rows have a blank location. Drop them first.")
        return self.locations

    def strangers(self, links: sparse.csr_array, targets: "JoinRows") -> Bools:
        """Which of the links from targets to these rows join different units."""
        return targets.units[origins_of(links)] != self.units[links.indices]


class Groups:
    """The distinct values of a column, such as ids, and which of them new values are."""

    def __init__(self, values: Any) -> None:
        self.codes = unit_codes(values)
        self._labels = pd.Index(np.asarray(pd.Series(values).dropna().unique()))

    def find(self, values: Any) -> Ints:
        """The code of each value; -1 where it is blank or new.

        One file's reader may see numbers where another's saw text, so text meets numbers as such.
        """
        values = pd.Index(np.asarray(values)).infer_objects()
        if not any(map(pd.api.types.is_numeric_dtype, (values, self._labels))):
            return self._labels.get_indexer(values)
        numbers, codes = self._numbers
        return codes[numbers.get_indexer(pd.to_numeric(values, errors="coerce"))]

    @cached_property
    def _numbers(self) -> tuple[pd.Index, Ints]:
        numbers = pd.to_numeric(self._labels, errors="coerce")
        usable = numbers.notna() & ~numbers.duplicated()
        return numbers[usable], np.append(np.flatnonzero(usable), -1)


class Marked:
    """Multiplies the marked links of rows by a factor, as a ``scale`` and the shortest ``change``.

    Where most of a row is marked, the whole row is scaled and the other links are put back. So a
    large group at one place costs one number a pair, not one a link.
    """

    def __init__(self, raw: sparse.csr_array, marked: Bools) -> None:
        counts = with_values(raw, marked.astype(float)).sum(axis=1)
        self._mostly = 2 * counts > np.diff(raw.indptr)
        self._fewer = keep_links(raw, marked != self._mostly[origins_of(raw)])

    def multiply(self, rows: Ints, factor: Floats) -> tuple[Floats, sparse.csr_array]:
        mostly = self._mostly[rows]
        change = scaled_rows(self._fewer, np.where(mostly, 1 - factor, factor - 1), rows)
        return np.where(mostly, factor, 1), change


def scaled_rows(
    matrix: sparse.csr_array, factor: Floats, rows: Ints | None = None
) -> sparse.csr_array:
    """These ``rows`` of a matrix, or all, each times its factor. Zeros are not stored."""
    used = factor != 0
    taken = matrix[np.flatnonzero(used) if rows is None else rows[used]]
    counts = np.zeros(len(factor), dtype=taken.indptr.dtype)
    counts[used] = np.diff(taken.indptr)
    indptr = np.append(0, counts.cumsum())
    values = taken.data * factor.repeat(counts)
    return sparse.csr_array((values, taken.indices, indptr), shape=(len(factor), matrix.shape[1]))
