"""Fitted trees as flat arrays, which predict and are saved without the library that grew them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.numerics.canonical import rounded, standard_of, standardise
from nearfit.numerics.threads import in_chunks

_ROWS_AT_ONCE = 2048
# On this grid sums are exact, so that equally good splits tie exactly.
_OUTCOME_BITS = 32


@dataclass(frozen=True, eq=False)
class Tree:
    """One tree's nodes, the root first and every split before those below it.

    ``left`` is negative at a leaf, where ``number`` is the value. At a split, ``number`` is the
    largest value that goes left, and ``gain`` is the fall in the loss.
    """

    left: Ints
    right: Ints
    column: Ints
    number: Floats
    blank_left: Bools
    gain: Floats


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The prediction is ``base + scale * (the sum of a row's leaves)``.

    The first ``trees`` nodes are the roots. ``child`` is 0 at a leaf, whose value is ``number``.
    Elsewhere a row goes to ``child``, or to the node after it if its value in ``column`` is above
    ``number``. Values are first standardised by the centres and spreads in ``standard``;
    ``single`` rounds them to single precision, as some libraries do.
    ``gains`` holds the fall in the loss due to each column.
    """

    trees: int
    column: NDArray[np.uint16]
    number: Floats
    child: NDArray[np.uint32]
    blank_right: Bools
    gains: Floats
    base: float = 0.0
    scale: float = 1.0
    single: bool = False
    standard: Floats | None = None

    @classmethod
    def of(
        cls,
        trees: Sequence[Tree],
        width: int,
        base: float = 0.0,
        scale: float = 1.0,
        single: bool = False,
    ) -> "Ensemble":
        """Join trees that were grown on ``width`` columns."""
        size = sum(len(tree.left) for tree in trees)
        column, child = np.zeros(size, np.uint16), np.zeros(size, np.uint32)
        number, blank_right, gains = np.zeros(size), np.zeros(size, bool), np.zeros(width)
        used = len(trees)
        for root, tree in enumerate(trees):
            splits = np.flatnonzero(tree.left >= 0)
            pairs = used + 2 * np.arange(len(splits))
            place = np.full(len(tree.left), root)
            place[tree.left[splits]], place[tree.right[splits]] = pairs, pairs + 1
            number[place] = tree.number
            at = place[splits]
            column[at], child[at] = tree.column[splits], pairs
            blank_right[at] = ~tree.blank_left[splits]
            gains += np.bincount(tree.column[splits], tree.gain[splits], width)
            used += 2 * len(splits)
        return cls(len(trees), column, number, child, blank_right, gains, base, scale, single)

    @property
    def width(self) -> int:
        return len(self.gains)

    @property
    def leaves(self) -> int:
        return len(self.child) - int(np.count_nonzero(self.child))

    def predict(self, X: Floats) -> Floats:
        """Predictions for ``X`` of shape (n, width), in which NaN is a blank."""
        from nearfit.numerics.trees.forest_kernels import sum_leaves

        if X.ndim != 2 or X.shape[1] != self.width:
            raise ValueError(f"The trees take {self.width} columns, not the shape {X.shape}.")

        def chunk(start: int, stop: int) -> Floats:
            rows = (
                X[start:stop]
                if self.standard is None
                else standardise(X[start:stop], self.standard)
            )
            with np.errstate(over="ignore"):
                rows = rows.astype(np.float32 if self.single else float)
            rows = np.ascontiguousarray(rows, dtype=float)
            nodes = self.column, self.number, self.child, self.blank_right
            return sum_leaves(rows, self.trees, *nodes)

        sums = np.concatenate([np.empty(0), *in_chunks(chunk, len(X), _ROWS_AT_ONCE)])
        return self.base + self.scale * sums

    def check(self) -> None:
        """Compiled code follows these numbers without looking, so every path must end in a leaf."""
        size, splits = len(self.child), np.flatnonzero(self.child)
        nodes = self.column, self.number, self.child, self.blank_right
        if not (
            all(array.shape == (size,) for array in nodes)
            and self.gains.ndim == 1
            and (self.standard is None or self.standard.shape == (2, self.width))
            and 1 <= self.trees <= size
            and self.column.max() < self.width
            and self.child.max() < max(size - 1, 1)
            and (self.child[splits] > splits).all()
        ):
            raise ValueError("its trees have a loop, or point outside themselves")
        # A node with two parents would let a small file describe very long walks.
        if (np.diff(np.sort(self.child[splits]).astype(int), prepend=self.trees - 2) < 2).any():
            raise ValueError("its trees share nodes")


Grown = tuple[Ensemble, Floats | None]  # The trees, and any out-of-bag predictions.


def standardised(grow: Callable[[Floats, Floats], Grown], X: Floats, y: Floats) -> Grown:
    """Grow trees on standardised columns and outcome; they take and give the data's own units.

    The libraries work in single precision, have absolute tolerances, and treat zero specially.
    """
    standard, centre, spread = standard_of(X), float(y.mean()), float(y.std()) or 1.0
    found, unseen = grow(standardise(X, standard), rounded((y - centre) / spread, _OUTCOME_BITS))
    base, scale = centre + spread * found.base, spread * found.scale
    found = replace(found, base=base, scale=scale, standard=standard)
    return found, None if unseen is None else centre + spread * unseen
