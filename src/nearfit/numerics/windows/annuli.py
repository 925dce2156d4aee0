"""Sums over the points between two distances from each target, in memory linear in the points."""

from dataclasses import dataclass

import numpy as np

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.threads import in_chunks

_DENSE_PAIRS = 2_000_000  # Fewer are not worth the wait for a compiler.
_TARGETS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Events:
    """``points`` (n, d) with d up to 3. Only those of one period and different units meet."""

    points: Floats
    periods: Floats
    units: Ints

    def packed(self) -> Floats:
        events = np.zeros((len(self.points), 4))
        events[:, : self.points.shape[1]], events[:, 3] = self.points, self.periods
        return events


def annulus_sums(
    values: Floats, members: Events, targets: Events, inner: float, outer: float
) -> Floats:
    """For each target, the sum of ``values`` (n, p) over members at inner < distance <= outer.

    A negative ``inner`` takes in those at the target's own place.
    """
    low, high = np.sign(inner) * inner**2, outer**2
    if len(values) * len(targets.points) <= _DENSE_PAIRS:
        axes = zip(targets.points.T, members.points.T, strict=True)
        squares = sum(np.subtract.outer(here, there) ** 2 for here, there in axes)
        inside = (squares > low) & (squares <= high) & (targets.units[:, None] != members.units)
        return (inside & (targets.periods[:, None] == members.periods)) @ values
    from nearfit.numerics.windows.annuli_kernels import add_annuli, node_sums
    from nearfit.numerics.windows.pair_sums_kernels import grow_tree

    events, asked = members.packed(), targets.packed()
    # So short a span parts the periods before any places.
    order, nodes, boxes = grow_tree(events, outer, 1e-100)
    values, units = np.ascontiguousarray(values[order]), members.units[order].astype(np.int64)
    # Targets that follow each other in a tree's order visit the same nodes.
    turn = grow_tree(asked, outer, 1e-100)[0]
    own, clear = targets.units[turn].astype(np.int64), _own_reach(members, targets)[turn]
    tree = nodes, boxes, node_sums(nodes, values), events, units, values
    sums = np.zeros((len(asked), values.shape[1]))

    def add(start: int, stop: int) -> None:
        some = slice(start, stop)
        add_annuli(*tree, asked[some], own[some], clear[some], low, high, sums[some])

    in_chunks(add, len(asked), _TARGETS_AT_ONCE)
    found = np.empty_like(sums)
    found[turn] = sums
    return found


def _own_reach(members: Events, targets: Events) -> Floats:
    """A squared distance from each target beyond which no member is of its unit."""
    count, squares = max(members.units.max(), targets.units.max()) + 1, np.zeros(len(targets.units))
    for here, there in zip(targets.points.T, members.points.T, strict=True):
        least, most = np.full(count, np.inf), np.full(count, -np.inf)
        np.minimum.at(least, members.units, there)
        np.maximum.at(most, members.units, there)
        squares += np.maximum(here - least[targets.units], most[targets.units] - here).clip(0) ** 2
    return squares * (1 + 1e-9)
