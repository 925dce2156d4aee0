"""The pairs of rows that a variogram averages: all of them, or a sample at each scale."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist, pdist

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.canonical import sorted_rows

EXACT_ROWS = 2_500
_PILOT_ROWS = 1_000
_PAIRS_A_SCALE = 120_000
_ROWS_A_SCALE = 50_000  # more are used only where close pairs are too rare among so few
_BLOCK_ROWS = 100


@dataclass(frozen=True, eq=False)
class Pairs:
    """Positions of pairs of rows, and the chance that a pair within reach is among them."""

    first: Ints
    second: Ints
    chance: float = 1.0


def shuffled(points: Floats, seed: int, ties: Floats | None = None) -> Ints:
    """A random order of the rows that depends on neither their own order nor the map's origin.

    Rows at one place are told apart by their rank in ``ties``.
    """
    order = sorted_rows(points) if ties is None else sorted_rows(points, ties)
    return np.random.default_rng(seed % 2**64).permutation(order)


def pilot_chords(points: Floats) -> Floats:
    """The distances among the first of some shuffled points."""
    return pdist(points[:_PILOT_ROWS])


def all_pairs(points: Floats, reach: float) -> Iterator[Pairs]:
    """Every pair within ``reach``, a block of rows at a time."""
    for start in range(0, len(points), _BLOCK_ROWS):
        near = cdist(points[start : start + _BLOCK_ROWS], points[start:]) <= reach
        first, second = np.nonzero(np.triu(near, 1))
        yield Pairs(first + start, second + start)


def sampled_pairs(points: Floats, reach: float, pilot: Floats) -> Pairs:
    """Pairs within ``reach`` among shuffled points, each as likely as any other.

    The rows are cut into groups, and only pairs within a group are taken. Many small groups bring
    in more rows than one large group with as many pairs, so that no few values decide a bin.
    """
    n = len(points)
    share = (np.count_nonzero(pilot <= reach) + 1) / len(pilot)
    used = min(n, max(_ROWS_A_SCALE, int(np.sqrt(2 * _PAIRS_A_SCALE / share))))
    count = max(1, round(share * used**2 / 2 / _PAIRS_A_SCALE))
    groups = np.arange(used) * count // used
    sizes = np.bincount(groups)
    chance = float(sizes @ (sizes - 1)) / (n * (n - 1))
    # One more axis holds the groups apart, so that a single tree serves them all.
    apart = groups * 2 * max(reach, np.ptp(points[:used]))
    tree = cKDTree(np.column_stack([points[:used], apart]), balanced_tree=False)
    first, second = tree.query_pairs(reach, output_type="ndarray").T
    return Pairs(first, second, chance)
