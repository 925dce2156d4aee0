"""Windows spelt out as dense weights, for fits that are not made of fixed sums."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.windows.sums import CUTOFFS, Windows, weights_of

_SITES_IN_RUN = 48
_PAIRS_AT_ONCE = 1_000_000
# Cells that leave more than this share of the rows apart save too little to be worth their error.
_WORTH_SHARING = 2 / 3


@dataclass(frozen=True, eq=False)
class Anchors:
    """The ``sites`` (s, 3) at which to fit, their windows' squared radii, and each row's site."""

    sites: Floats
    radii2: Floats
    of_row: Ints

    @classmethod
    def of(cls, points: Floats, radii2: Floats, grain: float) -> "Anchors":
        """Rows at one place share a site, as do those of a cell up to 2 ``grain`` windows wide."""
        of_row = None
        if grain:
            side = 2 ** np.floor(np.log2(2 * grain * np.sqrt(radii2)))[:, None]
            of_row = _numbered(np.hstack([(points - points.min(axis=0)) // side, side]))
        if of_row is None or of_row.max() + 1 > _WORTH_SHARING * len(points):
            of_row = _numbered(points)
        counts = np.bincount(of_row)
        member = np.empty((len(counts), 3))
        member[of_row] = points
        # Means are taken about a member, so that rows at one place lie exactly on their site.
        gaps = np.column_stack([np.bincount(of_row, gap) for gap in (points - member[of_row]).T])
        return cls(member + gaps / counts[:, None], np.bincount(of_row, radii2) / counts, of_row)

    def weights(self, windows: Windows, sites: Ints, rows: Ints) -> Floats:
        """The weight of each of the ``rows`` in the window of the site beside it."""
        chords2 = ((self.sites[sites] - windows.points[rows]) ** 2).sum(axis=1)
        return weights_of(windows.shape, windows.arcs2(chords2) / self.radii2[sites])


def _numbered(keys: Floats) -> Ints:
    order, found = np.lexsort(keys.T), np.empty(len(keys), np.intp)
    found[order] = np.append(0, np.diff(keys[order], axis=0).any(axis=1).cumsum())
    return found


@dataclass(frozen=True, eq=False)
class WindowBlock:
    """``weights`` (sites, rows) of some near ``sites``, on the ``rows`` that any of them reach."""

    sites: Ints
    rows: Ints
    weights: Floats


def compact_runs(sites: Floats) -> list[Ints]:
    """The sites in small groups that each lie close together."""
    runs, nodes = [], [cKDTree(sites, _SITES_IN_RUN).tree]
    while nodes:
        node = nodes.pop()
        if node.split_dim < 0:
            runs.append(node.indices)
        else:
            nodes += [node.greater, node.lesser]
    return runs


def batches(
    windows: Windows, tree: cKDTree, sites: Floats, radii2: Floats, runs: list[Ints]
) -> Iterator[list[WindowBlock]]:
    """The windows of the ``runs``, a bounded number of weights at a time."""
    batch, pairs = [], 0
    for run in runs:
        centre = (near := sites[run]).mean(axis=0)
        reach = np.sqrt(((near - centre) ** 2).sum(axis=1))
        reach += CUTOFFS[windows.shape] * np.sqrt(radii2[run])
        rows = np.array(tree.query_ball_point(centre, reach.max() * (1 + 1e-9)), np.intp)
        points, size = windows.points[rows], max(_PAIRS_AT_ONCE // max(len(rows), 1), 1)
        for start in range(0, len(run), size):
            part = run[start : start + size]
            apart = windows.distances2(sites[part], points)
            apart *= 1 / radii2[part, None]
            batch.append(WindowBlock(part, rows, weights_of(windows.shape, apart)))
            if (pairs := pairs + apart.size) >= _PAIRS_AT_ONCE:
                yield batch
                batch, pairs = [], 0
    if batch:
        yield batch
