"""The compiled loops of :mod:`nearfit.numerics.windows.annuli`, on the tree of ``grow_tree``."""

import numpy as np

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.compiled import kernel


@kernel
def node_sums(nodes: Ints, values: Floats) -> Floats:
    """Nothing is ever subtracted, so that a sum of zeros is exactly zero."""
    sums = np.zeros((len(nodes), values.shape[1]))
    for node in range(len(nodes) - 1, -1, -1):
        for c in range(values.shape[1]):
            if nodes[node, 2] == node + 1:
                for j in range(nodes[node, 0], nodes[node, 1]):
                    sums[node, c] += values[j, c]
            else:
                sums[node, c] = sums[node + 1, c] + sums[nodes[node + 1, 2], c]
    return sums


@kernel
def add_annuli(
    nodes: Ints,
    boxes: Floats,
    totals: Floats,
    events: Floats,
    units: Ints,
    values: Floats,
    targets: Floats,
    own: Ints,
    clear: Floats,
    low: float,
    high: float,
    sums: Floats,
) -> None:
    """A node wholly in the ring, and ``clear`` of the target's ``own`` unit, is added at once."""
    for i in range(len(targets)):
        x, y, z, period = targets[i, 0], targets[i, 1], targets[i, 2], targets[i, 3]
        node = 0
        while node < len(nodes):
            near = far = 0.0
            for a in range(3):
                below, above = boxes[node, a] - targets[i, a], targets[i, a] - boxes[node, 4 + a]
                near += max(below, above, 0.0) ** 2
                far += min(below, above) ** 2
            early, late, after = boxes[node, 3], boxes[node, 7], nodes[node, 2]
            if near > high or far <= low or period < early or period > late:
                node = after
            elif far <= high and near > max(low, clear[i]) and early == late:
                for c in range(values.shape[1]):
                    sums[i, c] += totals[node, c]
                node = after
            else:
                for j in range(nodes[node, 0], nodes[node, 1] if after == node + 1 else 0):
                    square = (events[j, 0] - x) ** 2 + (events[j, 1] - y) ** 2
                    square += (events[j, 2] - z) ** 2
                    if low < square <= high and events[j, 3] == period and units[j] != own[i]:
                        for c in range(values.shape[1]):
                            sums[i, c] += values[j, c]
                node += 1
