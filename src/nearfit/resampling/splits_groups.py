"""Gathering rows into blocks and regions, and dealing groups of rows into folds."""

import heapq

import numpy as np
import pandas as pd
from scipy.cluster.vq import vq

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats, Ints
from nearfit.resampling.splits_rows import SplitRows
from nearfit.stats.variogram_pairs import shuffled

_MOST_BLOCKS_A_FOLD = 10
_FEWEST_BLOCKS_A_FOLD = 2
_ROWS_A_BLOCK = 4
_IMBALANCE = 0.4  # the largest fold less the smallest, as a share of the mean
_MOST_BLOCKS_ACROSS = 2**31
_KMEANS_ROWS = 10_000
_KMEANS_STARTS = 4
_KMEANS_STEPS = 30


def require_groups(count: int, k: int, what: str, remedy: str = "Ask for fewer folds.") -> None:
    if count < k:
        raise DataError(f"{k} folds need at least {k} {what}, and there are {count:,}. {remedy}")


def deal(groups: Ints, k: int, random: np.random.Generator) -> Ints:
    """Each row's fold: large groups first, each to the fold with the fewest rows so far."""
    sizes = np.bincount(groups)
    # Blurring the sizes lets the seed matter when no two are equal.
    order = np.argsort(-sizes * random.uniform(0.6, 1, len(sizes)))
    folds = np.empty(len(sizes), dtype=np.intp)
    if sizes.min() == sizes.max():
        folds[order] = np.arange(len(sizes)) % k
        return folds[groups]
    loads = [(0, fold) for fold in range(k)]
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        load, fold = loads[0]
        folds[group] = fold
        heapq.heapreplace(loads, (load + size, fold))
    return folds[groups]


def place_codes(points: Floats) -> Ints:
    """Number the distinct points from 0, by their coordinates."""
    codes = np.zeros(len(points), dtype=np.intp)
    for axis in points.T:
        steps, values = pd.factorize(axis, sort=True)
        codes = pd.factorize(codes * len(values) + steps, sort=True)[0]
    return codes


def squares(flat: Floats, size: float) -> Ints:
    """Number the non-empty squares of a grid that starts at the points' lower left corner."""
    offsets = flat - flat.min(axis=0)
    if not offsets.max() / _MOST_BLOCKS_ACROSS < size < np.inf:
        raise DataError(f"Blocks cannot have a side of {size:g} here. Give a size in map units.")
    # Points on the far edge join the last square, and do not start a row of their own.
    last = np.maximum(np.ceil(offsets.max(axis=0) / size - 1e-9) - 1, 0)
    return place_codes(np.minimum(np.floor(offsets / size + 1e-9), last))


def fitting_block_size(rows: SplitRows, k: int) -> float:
    """The residuals' range; no less than makes a new area, no more than allows balanced folds."""
    flat = rows.by_unit(rows.locations.flat)
    places = place_codes(flat)
    require_groups(places.max() + 1, k, "places")
    needed = min(_FEWEST_BLOCKS_A_FOLD * k, places.max() + 1)

    def imbalance(groups: Ints) -> float:
        return np.ptp(np.bincount(deal(groups, k, rows.random()), minlength=k)) * k / len(rows)

    allowed = imbalance(places) + _IMBALANCE
    most = max(needed, min(_MOST_BLOCKS_A_FOLD * k, (places.max() + 1) / _ROWS_A_BLOCK))
    # A few stray places should not stretch the map.
    sides = np.ptp(np.quantile(flat, [0.01, 0.99], axis=0), axis=0)
    sides = sides if sides.any() else np.ptp(flat, axis=0)
    size = max(rows.residual_range(), np.sqrt(sides.prod() / most), sides.max() / most)
    while True:
        blocks = squares(flat, size)
        if blocks.max() + 1 >= needed and imbalance(blocks) <= allowed:
            return size
        size *= 0.85


def regions(rows: SplitRows, k: int) -> Ints:
    """Each row's k-means cluster. Every step is serial, so threads cannot change it."""
    points = rows.by_unit(rows.locations.points)
    points = points - points.min(axis=0)
    return vq(points, kmeans_centres(points, k, rows.seed, rows.random()))[0]


def kmeans_centres(points: Floats, k: int, seed: int, random: np.random.Generator) -> Floats:
    """The best of a few k-means runs, whatever the order of the points."""
    some = points[shuffled(points, seed)[:_KMEANS_ROWS]]
    if place_codes(some).max() + 1 < k:
        some = np.unique(points, axis=0)
        require_groups(len(some), k, "places")
    starts = [_kmeans(some, k, random) for _ in range(_KMEANS_STARTS)]
    return min(starts, key=lambda centres: (vq(some, centres)[1] ** 2).sum())


def centroids(points: Floats, groups: Ints) -> Floats:
    sums = np.column_stack([np.bincount(groups, axis) for axis in points.T])
    return sums / np.bincount(groups)[:, None]


def _kmeans(points: Floats, k: int, random: np.random.Generator) -> Floats:
    """Lloyd's steps from a k-means++ start, stopping short of any that would empty a cluster."""
    chosen, gaps = [int(random.integers(len(points)))], np.full(len(points), np.inf)
    while len(chosen) < k:
        gaps = np.minimum(gaps, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        chosen.append(random.choice(len(points), p=gaps / gaps.sum()))
    centres = points[chosen]
    labels = vq(points, centres)[0]
    for _ in range(_KMEANS_STEPS):
        moved = centroids(points, labels)
        relabelled = vq(points, moved)[0]
        if not np.bincount(relabelled, minlength=k).all():
            break
        if np.array_equal(relabelled, labels):
            return moved
        centres, labels = moved, relabelled
    return centres
