"""Rows that are copies of one another, as after a double append or a join.

Only what a model sees is compared, since an append renumbers rows and a join adds columns. Rows
that agree in all but the outcome form a cell. Within a cell, a coarse outcome also repeats by
chance, so repeats count as copies only when chance cannot account for them.
"""

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from nearfit.numerics.arrays import Floats, Ints
from nearfit.space.links import hash_content, hash_rows
from nearfit.space.locations import Locations

_TIMES_CHANCE = 5  # so that at most about a fifth of the rows taken for copies are not
_UNLIKELY = 0.01
_FEWEST_MIXED = 7  # cells that chance would mix; it mixes none of them once in a thousand
_MIXED_SHARE = 0.05
_FEWEST_MULTIPLES = 20


def find_twins(
    y: Floats, traits: pd.DataFrame, places: Locations | None, rows: Ints
) -> Ints | None:
    """A number for each of the ``rows`` that only its copies share, or None if there are none.

    ``y`` holds those rows' outcomes; ``traits`` and ``places`` are of the whole table.
    """
    keys = np.zeros(len(rows), np.uint64)
    if places is not None:
        keys = hash_rows(places.xy[rows])
    shared = np.flatnonzero(pd.Index(keys).duplicated(keep=False))
    if not len(shared):
        return None
    keys[shared] = hash_rows(np.column_stack([keys[shared], hash_content(traits, rows[shared])]))
    cell, (rank, values) = pd.factorize(keys)[0], pd.factorize(y, sort=True)
    width = len(values) + 1  # The gap keeps one cell's highest outcome from the next's lowest.
    distinct, group, sizes = np.unique(cell * width + rank, return_inverse=True, return_counts=True)
    if len(distinct) == len(y):
        return None
    # Without places, a pile at one value, such as empty areas' zeros, is no sign of copying.
    agreement = _agreement(rank if places is None else distinct % width)
    if _beyond_chance(distinct, sizes, width, agreement):
        return group
    if len(sizes) >= _FEWEST_MULTIPLES and (copies := np.gcd.reduce(sizes)) > 1:
        # The whole table repeats. Equal rows are interchangeable, so any of them may be paired.
        return np.argsort(np.argsort(group, kind="stable")) // copies
    return None


def _agreement(outcomes: Ints) -> float:
    """The chance that two rows have the same outcome."""
    counts = np.bincount(outcomes).astype(float)
    return float(counts @ (counts - 1)) / max(len(outcomes) * (len(outcomes) - 1), 1)


def _beyond_chance(distinct: Ints, sizes: Ints, width: int, agreement: float) -> bool:
    """``distinct`` is cell x ``width`` + the outcome's rank, rising; ``sizes`` counts the rows."""
    cell = distinct // width
    outcomes = np.bincount(cell)[np.bincount(cell, sizes) > 1].astype(float)
    # A cell's outcomes are more alike than the table's. Near misses show by how much.
    near_misses = np.count_nonzero(np.diff(distinct) == 1)
    expected = agreement * (outcomes @ (outcomes + 1)) / 2 + near_misses
    found = np.count_nonzero(sizes > 1)
    if found > _TIMES_CHANCE * expected and special.pdtrc(found - 1, expected) < _UNLIKELY:
        return True
    # An outcome of few values often agrees, but not in nearly every cell.
    mixed = (1 - agreement) * len(outcomes)
    return bool(mixed >= _FEWEST_MIXED and np.sum(outcomes > 1) <= _MIXED_SHARE * mixed)


def merged(units: Ints, twins: Ints) -> Ints:
    """Units numbered from 0 in order of appearance, those that hold copies of a row made one."""
    count = units.max() + 1
    size = count + twins.max() + 1
    links = sparse.coo_array((np.ones(len(units)), (units, count + twins)), shape=(size, size))
    return pd.factorize(connected_components(links, directed=False)[1][units])[0]
