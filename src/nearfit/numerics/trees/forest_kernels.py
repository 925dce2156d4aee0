"""Walking rows down trees."""

import numpy as np

from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.numerics.compiled import kernel

_BLOCK = 256


@kernel
def sum_leaves(
    X: Floats, trees: int, column: Ints, number: Floats, child: Ints, blank_right: Bools
) -> Floats:
    """Each row's sum of leaves, added in the order of the trees.

    A block of rows takes each step together, with no branch on the data, so that the processor
    overlaps their reads. Rows that have reached a leaf drop out of ``walking``.
    """
    total = np.zeros(len(X))
    walking, at = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint32)
    for tree in range(trees):
        for start in range(0, len(X), _BLOCK):
            block = X[start : start + _BLOCK]
            for i in range(len(block)):
                walking[i], at[i] = i, tree
            count = len(block) if child[tree] else 0
            while count:
                kept = 0
                for i in range(count):
                    row = walking[i]
                    node = at[row]
                    value = block[row, column[node]]
                    right = (value > number[node]) | ((value != value) & blank_right[node])
                    following = np.uint32(child[node] + right)
                    at[row] = following
                    walking[np.uint32(kept)] = row
                    kept += child[following] != 0
                count = kept
            for i in range(len(block)):
                total[start + i] += number[at[i]]
    return total
