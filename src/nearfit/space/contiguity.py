"""Links between polygons that touch.

Most contacts are vertices and edges that two polygons share exactly, which hashing finds. Gaps,
overlaps and T-junctions all leave edges with no twin, so only the vertices of those edges are
tested against the polygons themselves. Neither step needs a polygon to be valid.
"""

import numpy as np
import pandas as pd
import shapely
from scipy import sparse

from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.space.links import (
    check_links,
    from_pairs,
    hash_rows,
    membership,
    origins_of,
    pattern,
    without_own,
)
from nearfit.space.locations import metres_per_unit, metric_of

SNAP_METRES = 1e-3
_SNAP_SHARE = 1e-5  # of a typical polygon's width, where the unit is unknown
_CORNER = 4  # a contact no longer than this many snaps is a corner, not a side
_BETWEEN = 0.381966  # of the way between two contacts; no regular pattern has a corner there
_STEPS = (1, 2, 3)  # how far apart in a list of contacts the two ends of a stretch are sought


def contiguity_links(polygons: np.ndarray, crs: str | None, rook: bool) -> sparse.csr_array:
    """Ones for polygons that share a point or, for ``rook``, a stretch of boundary."""
    xy, ring, owner = _rings(polygons)
    wraps = metric_of(crs) == "great-circle"
    if wraps:
        xy[xy[:, 0] == 180, 0] = -180
    hashes = hash_rows(xy)
    starts = np.flatnonzero(ring[:-1] == ring[1:])  # where each edge starts
    starts = starts[hashes[starts] != hashes[starts + 1]]
    copies = _copies(hashes[starts], owner[starts], len(polygons))
    if copies.max() + 1 < len(polygons):
        distinct = polygons[np.unique(copies, return_index=True)[1]]
        return _spread_to_copies(contiguity_links(distinct, crs, rook), copies)

    n = len(polygons)
    vertex, distinct = pd.factorize(hashes)
    heads, tails = vertex[starts], vertex[starts + 1]
    edge = pd.factorize(np.minimum(heads, tails) * len(distinct) + np.maximum(heads, tails))[0]
    lone = starts[np.bincount(edge)[edge] != 2]
    ends = np.concatenate([lone, lone + 1])
    loose = ends[np.unique(vertex[ends], return_index=True)[1]]
    snap = snap_distance(polygons, crs)
    near, point = _polygons_near(polygons, xy[loose], snap, wraps)
    if rook:
        sides = _sharing(owner[starts], edge, n) + _near_twins(xy, lone, owner, n, snap)
        return pattern(sides + _loose_sides(polygons, sides, near, point, xy[loose], snap, wraps))
    holders = np.concatenate([owner[starts], near])
    return _sharing(holders, np.concatenate([heads, vertex[loose][point]]), n)


def higher_order(links: sparse.csr_array, order: int, lower: bool) -> sparse.csr_array:
    """Links to the rows exactly ``order`` steps away or, with ``lower``, at most that many."""
    n = links.shape[0]
    within = sparse.eye_array(n, format="csr") + links
    frontier = links
    for _ in range(order - 1):
        if not frontier.nnz:
            break
        probes = slice(None, None, 1 + n // 256)
        check_links(n * np.diff((within[probes] @ links).indptr).mean())
        reached = pattern(within + frontier @ links)
        frontier, within = reached - within, reached
    return without_own(within) if lower else frontier


def _rings(polygons: np.ndarray) -> tuple[Floats, Ints, Ints]:
    """Every vertex in order, with the number of its ring and of its polygon."""
    simple = shapely.get_type_id(polygons) == shapely.GeometryType.POLYGON
    simple &= shapely.get_num_interior_rings(polygons) == 0
    others = np.flatnonzero(~simple)
    parts, part_owner = shapely.get_parts(polygons[others], return_index=True)
    parts, nested = shapely.get_parts(parts, return_index=True)  # collections hold multipolygons
    rings, ring_part = shapely.get_rings(parts, return_index=True)
    owners = np.concatenate([np.flatnonzero(simple), others[part_owner[nested[ring_part]]]])
    xy, ring = shapely.get_coordinates(np.concatenate([polygons[simple], rings]), return_index=True)
    return xy, ring, owners[ring]


def _copies(hashes: np.ndarray, owner: Ints, n: int) -> Ints:
    """Number the distinct polygons; rows that repeat one, as panels do, get the same number."""
    totals = np.zeros(n, dtype=np.uint64)
    np.add.at(totals, owner, hashes ^ (hashes >> np.uint64(29)))
    collapsed = np.flatnonzero(totals == 0)
    totals[collapsed] = collapsed
    return pd.factorize(totals)[0]


def _spread_to_copies(links: sparse.csr_array, copies: Ints) -> sparse.csr_array:
    links = links + sparse.eye_array(links.shape[0], format="csr")
    sizes = np.bincount(copies)
    check_links(sizes @ (links @ sizes))
    rows = membership(copies)
    return without_own(rows @ links @ rows.T)


def snap_distance(polygons: np.ndarray, crs: str | None) -> float:
    if unit := metres_per_unit(crs):
        return SNAP_METRES / unit
    west, south, east, north = shapely.bounds(polygons).T
    return min(SNAP_METRES, _SNAP_SHARE * float(np.median(np.hypot(east - west, north - south))))


def _polygons_near(polygons: np.ndarray, xy: Floats, snap: float, wraps: bool) -> tuple[Ints, Ints]:
    """The pairs (polygon, point) that are within ``snap`` of each other."""
    seam = np.flatnonzero(wraps & (np.abs(xy[:, 0]) >= 180 - snap))
    mirrored = xy[seam] - np.sign(xy[seam]) * [360, 0]
    tree = shapely.STRtree(shapely.points(np.concatenate([xy, mirrored])))
    polygon, point = tree.query(polygons, predicate="dwithin", distance=snap)
    return polygon, np.concatenate([np.arange(len(xy)), seam])[point]


def _sharing(holders: Ints, things: Ints, n: int) -> sparse.csr_array:
    """Ones for the pairs that hold the same vertex or edge."""
    holds = from_pairs(holders, things, n, columns=int(things.max(initial=0)) + 1)
    check_links(float(np.bincount(things).max(initial=0)) ** 2)
    return pattern(without_own(holds @ holds.T))


def _near_twins(xy: Floats, starts: Ints, owner: Ints, n: int, snap: float) -> sparse.csr_array:
    """Ones for the pairs with edges that are the same once rounded, which spares most probes."""
    starts = starts[np.abs(xy[starts + 1] - xy[starts]).max(axis=1) > _CORNER * snap]
    heads, tails = (hash_rows(np.round(xy[at] / (snap / 2 or 1))) for at in (starts, starts + 1))
    edges = hash_rows(np.column_stack([np.minimum(heads, tails), np.maximum(heads, tails)]))
    return _sharing(owner[starts], pd.factorize(edges)[0], n)


def _loose_sides(
    polygons: np.ndarray, known: sparse.csr_array, near: Ints, point: Ints, xy: Floats,
    snap: float, wraps: bool,
) -> sparse.csr_array:  # fmt: skip
    """Ones for the pairs, beyond those ``known``, that have a stretch between common points."""
    n = len(polygons)
    others = from_pairs(point, near, len(xy), columns=n)[point]
    contact = origins_of(others)
    once = near[contact] < others.indices
    keys, point = (near[contact].astype(np.int64) * n + others.indices)[once], point[contact[once]]
    order = np.lexsort((point, keys))
    pair, keys = pd.factorize(keys[order])
    first, second = np.divmod(keys, n)
    new = (known[first, second] == 0)[pair] if len(pair) else pair
    found = share_stretches(
        polygons[first], polygons[second], pair[new], xy[point[order][new]], snap, wraps
    )
    links = from_pairs(first[found], second[found], n)
    return links + links.T


def share_stretches(
    first: np.ndarray, second: np.ndarray, pair: Ints, xy: Floats, snap: float, wraps: bool = False
) -> Bools:
    """Which pairs of polygons both reach a point between two of their common vertices.

    ``xy`` lists those vertices for one ``pair`` after another, as they come along the boundaries.
    Two separate corners have a gap between them, and a stretch has none.
    """
    found = np.zeros(len(first), dtype=bool)

    def reach(polygons: np.ndarray, probes: Floats, points: np.ndarray) -> Bools:
        within = shapely.dwithin(polygons, points, snap)
        seam = wraps & (np.abs(probes[:, 0]) >= 180 - snap)
        mirrored = probes[seam] - np.sign(probes[seam]) * [360, 0]
        within[seam] |= shapely.dwithin(polygons[seam], shapely.points(mirrored), snap)
        return within

    def probe(starts: Ints, ends: Ints) -> None:
        ways = xy[ends] - xy[starts]
        if wraps:
            ways[:, 0] = (ways[:, 0] + 180) % 360 - 180
        wanted = (pair[starts] == pair[ends]) & ~found[pair[starts]]
        wanted &= np.abs(ways).max(axis=1) > _CORNER * snap
        tried, probes = pair[starts[wanted]], xy[starts[wanted]] + _BETWEEN * ways[wanted]
        where = probes, shapely.points(probes)
        found[tried[reach(first[tried], *where) & reach(second[tried], *where)]] = True

    firsts = np.flatnonzero(np.diff(pair, prepend=-1)[:-1])
    probe(firsts, firsts + 1)  # which settles nearly every pair
    left = np.flatnonzero(~found[pair] & (np.bincount(pair)[pair] > 2))
    # A stretch may run from a vertex of one polygon to one of the other, listed far from it.
    for order in (left, *(left[np.lexsort((axis, pair[left]))] for axis in xy[left].T)):
        for step in _STEPS:
            probe(order[:-step], order[step:])
    return found
