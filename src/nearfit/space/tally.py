"""Which polygon, or which cell of a grid of hexagons, each point lies in."""

from dataclasses import dataclass

import numpy as np
import shapely
from geopandas import GeoSeries
from pyproj import CRS

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats, Ints
from nearfit.space.lengths import in_map_units, length_text
from nearfit.space.locations import Locations
from nearfit.space.overlay import Geometries

MAX_HEXAGONS = 2_000_000  # in the bounding box
# A hexagon's corners about its centre, in half widths and half sides. Whole numbers make the
# corners that neighbours share exactly equal.
_CORNERS = np.array([(0, 2), (-1, 1), (-1, -1), (0, -2), (1, -1), (1, 1)])
_ROOT_3 = 3**0.5


@dataclass(frozen=True, eq=False)
class Containment:
    """Each point's ``polygon``, or -1; how many points touch several, and lie inside several."""

    polygon: Ints
    shared: int
    in_overlaps: int


def containing(xy: Floats, polygons: Geometries) -> Containment:
    """A point that several polygons hold goes to the one that reaches furthest west, then south."""
    order = np.lexsort(shapely.bounds(polygons).T[::-1])
    # The tree is of the points, since a query prepares the shapes that it is given.
    rank, point = shapely.STRtree(shapely.points(xy)).query(polygons[order], "intersects")
    first = np.full(len(xy), len(polygons))
    np.minimum.at(first, point, rank)
    several = np.bincount(point, minlength=len(xy)) > 1
    rank, point = rank[several[point]], point[several[point]]
    inside = shapely.contains_xy(polygons[order[rank]], xy[point, 0], xy[point, 1])
    in_overlaps = np.count_nonzero(np.bincount(point[inside]) > 1)
    return Containment(np.append(order, -1)[first], int(several.sum()), int(in_overlaps))


def hexagons_over(
    points: Locations, width: float | str, area: Geometries | None = None
) -> tuple[GeoSeries, Ints]:
    """Hexagons whose centres are ``width`` apart, in the points' CRS, and the one of each point.

    They are those that hold a point, or whose centre lies in the ``area``: by default the points'
    convex hull.
    """
    size, plane = in_map_units(width, points), _plane(points)
    xy = points.to_crs(plane).xy
    if area is None:
        region = shapely.convex_hull(shapely.linestrings(np.vstack([xy, xy[:1]])))
    elif plane == points.crs:
        region = shapely.union_all(area)
    else:
        moved = GeoSeries(area, crs=points.crs).to_crs(plane).make_valid()
        region = shapely.union_all(moved.to_numpy())
    step = size * np.array([1 / 2, _ROOT_3 / 2])  # between columns, and between rows
    low, high = np.reshape(shapely.bounds(region), (2, 2)) / step
    low, high = np.floor(low) - 2, np.ceil(high) + 3
    if not (count := np.prod(high - low) / 2) <= MAX_HEXAGONS:
        raise DataError(
            f"It would take about {count:,.0f} hexagons of {length_text(size, points)} to cover "
            f"the map; the limit is {MAX_HEXAGONS:,}. Give wider `hexagons=`, or leave out stray "
            "points with `where=`."
        )
    columns, rows = (high - low).astype(int)
    cells = np.indices((rows, columns))[::-1].reshape(2, -1).T + low
    kept = cells.sum(axis=1) % 2 == 0  # Rows are staggered, so centres take every other column.
    kept[kept] = shapely.contains_xy(region, *(cells[kept] * step).T)
    column, row = (_nearest_centres(xy / step) - low).astype(int).T
    kept[own := row * columns + column] = True
    corners = (cells[kept][:, None] * [1, 3] + _CORNERS) * (step / [1, 3])
    if plane != points.crs:
        corners = _in_degrees(corners, plane, points)
    return GeoSeries(shapely.polygons(corners), crs=points.crs), (kept.cumsum() - 1)[own]


def _nearest_centres(at: Floats) -> Floats:
    """In columns and rows. The centres are two rectangular lattices: the even and the odd."""
    even, odd = 2 * np.round(at / 2), 2 * np.floor(at / 2) + 1
    to_even, to_odd = ((at - centres) ** 2 @ [1, 3] for centres in (even, odd))
    return np.where((to_even <= to_odd)[:, None], even, odd)


def _plane(points: Locations) -> str | None:
    """The points' own CRS or, for degrees, an equal-area one about their middle."""
    embedded = points.points  # Refuses coordinates that may or may not be degrees.
    if points.metric == "planar":
        return points.crs
    x, y, z = embedded.mean(axis=0)
    lon, lat = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).round().tolist()
    return CRS.from_dict({"proj": "laea", "lon_0": lon, "lat_0": lat, "datum": "WGS84"}).to_wkt()


def _in_degrees(corners: Floats, plane: str | None, points: Locations) -> Floats:
    moved = Locations(corners.reshape(-1, 2), crs=plane).to_crs(points.crs).xy
    if np.isnan(moved).any():
        raise DataError("The points span too much of the globe for hexagons. Give `into=FILE`.")
    # Longitudes run on past 180 degrees, so that no hexagon wraps round the world.
    middle = np.angle(np.exp(1j * np.radians(points.xy[:, 0])).mean(), deg=True)
    moved[:, 0] -= 360 * np.round((moved[:, 0] - middle) / 360)
    return moved.reshape(corners.shape)
