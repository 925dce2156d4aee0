"""k-fold nearest-neighbour distance matching (Linnenbrink, Milà, Ludwig and Meyer 2024).

Of many ways to cluster the rows into folds, take the one whose distances from test rows to
training rows are distributed most like those from the places to predict to the data.
"""

from collections.abc import Iterator
from os import PathLike
from typing import Any

import numpy as np
from scipy import stats
from scipy.cluster.hierarchy import fcluster, ward
from scipy.spatial import cKDTree

from nearfit.data import cells
from nearfit.data.read import read
from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.threads import each
from nearfit.resampling.splits_groups import centroids, deal, place_codes, require_groups
from nearfit.resampling.splits_rows import SplitRows, located
from nearfit.space.locations import Locations
from nearfit.space.neighbours import nearest
from nearfit.stats.variogram_pairs import shuffled

_PROBES = 2_000  # rows, and targets, whose distances stand for all
_GRID_POINTS = 1_000
_WARD_PLACES = 2_000
_CANDIDATES = 30
_LARGEST_FOLD = 0.5
_SIGNIFICANCE = 0.05


def matched_folds(rows: SplitRows, k: int, targets: Any) -> Ints:
    """Each row's fold. Without ``targets``, they are a regular grid over the data's hull."""
    require_groups(rows.units.max() + 1, k, "rows or units")
    if targets is None:
        points = rows.locations.flat
        wanted = _hull_grid(points)
    else:
        points, wanted = rows.locations.points, _target_points(targets, rows)
    data = Locations(points)
    goal = data.tree.query(wanted)[0]
    probes = shuffled(rows.locations.xy, rows.seed, rows.units.astype(float))[:_PROBES]
    at_random = deal(rows.units, k, rows.random())
    own = nearest(data, 1, data.take(probes), rows.units, rows.units[probes])[0][:, 0]
    if stats.ks_2samp(own, goal, "greater", method="asymp").pvalue >= _SIGNIFICANCE:
        return at_random  # The rows are no closer to each other than the targets are to them.

    def mismatch(folds: Ints) -> float:
        return stats.wasserstein_distance(_distances_to_training(points, folds, probes), goal)

    candidates = [at_random, *_candidates(rows, points, k)]
    return candidates[int(np.argmin(list(each(mismatch, candidates))))]


def _distances_to_training(points: Floats, folds: Ints, probes: Ints) -> Floats:
    distances = []
    for fold in np.unique(folds[probes]):
        training = cKDTree(points[folds != fold], 64, balanced_tree=False, compact_nodes=False)
        distances.append(training.query(points[probes[folds[probes] == fold]])[0])
    return np.concatenate(distances)


def _candidates(rows: SplitRows, points: Floats, k: int) -> Iterator[Ints]:
    """Folds made of ever more clusters: Ward's, then the cells around randomly chosen places."""
    places = place_codes(rows.by_unit(rows.locations.xy))
    sites = centroids(rows.by_unit(points), places)
    if len(sites) < k:
        return
    seeds = sites[rows.random().permutation(len(sites))]
    merges, closest = ward(seeds[:_WARD_PLACES]), cKDTree(seeds[:_WARD_PLACES]).query(sites)[1]
    along = (sites @ _principal_axes(sites)[:, :1])[places]
    for count in np.unique(np.geomspace(k, len(sites), _CANDIDATES).round().astype(int)):
        if count <= _WARD_PLACES:
            clusters = fcluster(merges, count, "maxclust")[closest]
        else:
            clusters = cKDTree(seeds[:count], balanced_tree=False).query(sites)[1]
        folds = _merged(place_codes(clusters[:, None])[places], along, k)
        sizes = np.bincount(folds, minlength=k)
        if sizes.all() and sizes.max() <= max(_LARGEST_FOLD, 1.5 / k) * len(folds):
            yield folds.astype(np.min_scalar_type(k))


def _merged(clusters: Ints, along: Floats, k: int) -> Ints:
    """A large cluster is a fold; the rest take turns along the first principal axis."""
    large = np.bincount(clusters) > len(clusters) / k
    count = np.count_nonzero(large)
    order = np.argsort(centroids(along, clusters)[:, 0])
    folds = np.empty(len(large), dtype=np.intp)
    folds[large] = np.arange(count)
    folds[order[~large[order]]] = count + np.arange(len(large) - count) % (k - count)
    return folds[clusters]


def _principal_axes(points: Floats) -> Floats:
    """Unit vectors as columns, widest spread first."""
    centred = points - points.mean(axis=0)
    axes = np.linalg.eigh(np.einsum("ij,ik->jk", centred, centred))[1][:, ::-1]
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])


def _hull_grid(flat: Floats) -> Floats:
    import shapely

    # On the principal axes a thin hull fills its box, whichever way it runs.
    axes = _principal_axes(flat)
    hull = shapely.convex_hull(shapely.linestrings(flat @ axes))
    west, south, east, north = hull.bounds
    length, breadth = east - west, north - south
    across = max(1, round(np.sqrt(_GRID_POINTS * breadth / (length or 1))))
    along = round(_GRID_POINTS * hull.envelope.area / hull.area) if across > 1 else _GRID_POINTS
    along = max(1, along // across)
    x, y = np.meshgrid(
        west + (np.arange(along) + 0.5) * length / along,
        south + (np.arange(across) + 0.5) * breadth / across,
    )
    grid = np.column_stack([x.ravel(), y.ravel()])
    return (grid[shapely.intersects_xy(hull, *grid.T)] if across > 1 else grid) @ axes.T


def _target_points(targets: Any, rows: SplitRows) -> Floats:
    places = targets if isinstance(targets, Locations) else _read_places(targets, rows)
    if places is None or places.blank.all():
        raise DataError(
            "The targets of the knndm split have no locations. Give them a geometry, or "
            "coordinate columns named like those of the data."
        )
    points = places.take(~places.blank).to_crs(rows.locations.crs).points
    points = points[np.isfinite(points).all(axis=1)]
    return points[shuffled(points, rows.seed)[:_PROBES]]


def _read_places(targets: Any, rows: SplitRows) -> Locations | None:
    """A table with no locations of its own is read with the data's coordinate columns."""
    if isinstance(targets, np.ndarray | list):
        return Locations.from_frame(located(targets, None, rows.locations.crs))
    frame = read(targets) if isinstance(targets, str | PathLike) else located(targets, None, None)
    places, coords = Locations.from_frame(frame), cells.recorded(rows.frame, "coords", None)
    if places is None and coords and set(coords) <= set(frame.columns):
        return Locations.from_frame(read(frame, coords=coords, crs=rows.locations.crs))
    return places
