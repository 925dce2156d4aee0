"""Put layers of shapes on one plane that keeps areas, and cut one layer by another."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoSeries
from numpy.typing import NDArray
from pyproj import CRS, Proj

from nearfit.data.cells import counted
from nearfit.data.places import has_geometry
from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats, Ints
from nearfit.space.locations import metres_per_unit, metric_of

Geometries = NDArray[Any]

ROUNDING = 1e-9
_MOST_DISTORTION = 0.01
_LONGEST_EDGE_METRES = 5_000


@dataclass(frozen=True, eq=False)
class Overlaps:
    """Where polygon ``first[k]`` of one layer overlaps polygon ``second[k]`` of another."""

    first: Ints
    second: Ints
    shapes: Geometries
    areas: Floats


def cut(first: Geometries, second: Geometries) -> Overlaps:
    """Every overlap that has an area. Neighbours that only touch have none."""
    i, j = shapely.STRtree(second).query(first)
    sizes = shapely.area(first)[i], shapely.area(second)[j]
    larger = np.where(sizes[0] >= sizes[1], first[i], second[j])
    shapes = np.where(sizes[0] >= sizes[1], second[j], first[i])
    # With an index of its edges, a detailed region is not walked for each block inside it.
    shapely.prepare(larger)
    meets = shapely.intersects(larger, shapes)
    crossed = meets & ~shapely.contains_properly(larger, shapes)
    shapely.destroy_prepared(larger)
    shapes[crossed] = shapely.intersection(larger[crossed], shapes[crossed])
    areas = shapely.area(shapes)
    real = meets & (areas > ROUNDING * np.minimum(*sizes))
    shapes = shapes[real]
    mixed = shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
    shapes[mixed] = shapely.buffer(shapes[mixed], 0)  # Sheds the lines and points.
    return Overlaps(i[real], j[real], shapes, areas[real])


def merged(shapes: Geometries, groups: Ints, n: int) -> Geometries:
    """The union of the shapes of each of n groups; None for a group that has none."""
    unions = np.full(n, None, object)
    unions[groups] = shapes
    sizes = np.bincount(groups, minlength=n)
    ends, in_order = np.cumsum(sizes), shapes[np.argsort(groups, kind="stable")]
    for group in np.flatnonzero(sizes > 1):
        unions[group] = shapely.union_all(in_order[ends[group] - sizes[group] : ends[group]])
    return unions


def repaired(shapes: Geometries) -> Geometries:
    """Valid shapes, with None in place of any that are empty."""
    shapes = np.array(shapes, object)
    mixed = shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
    broken = ~shapely.is_valid(shapes)
    shapes[broken] = shapely.make_valid(shapes[broken], method="structure", keep_collapsed=False)
    shapes[mixed] = shapely.buffer(shapes[mixed], 0)
    shapes[shapely.is_empty(shapes)] = None
    return shapes


def on_one_plane(
    layers: Mapping[str, pd.DataFrame], may_be_points: str = ""
) -> tuple[list[Geometries], list[str]]:
    """Each named layer's valid shapes on a common plane, and notes on what that took."""
    series = {name: _shapes(name, f, name == may_be_points) for name, f in layers.items()}
    plane, notes = _plane(series)
    flat = []
    for name, shapes in series.items():
        if broken := int((~shapes.is_valid & shapes.notna()).sum()):
            notes.append(f"Repaired {counted(broken, 'invalid polygon')} of {name}.")
        if plane is not None and shapes.crs != plane:
            # A long straight edge is a curve on the new plane.
            step = _LONGEST_EDGE_METRES / (metres_per_unit(shapes.crs.to_wkt()) or 1)
            whole = GeoSeries(repaired(shapes.to_numpy()), crs=shapes.crs)
            shapes = whole.segmentize(step).to_crs(plane)
        if not np.isfinite(shapes.total_bounds).all():
            raise DataError(f"The coordinates of {name} do not fit its CRS. Correct the CRS.")
        flat.append(repaired(shapely.force_2d(shapes.to_numpy())))
        if blank := int(shapely.is_missing(flat[-1]).sum()):
            notes.append(f"No shape is given for {counted(blank)} of {name}.")
    return flat, notes


def _shapes(name: str, frame: pd.DataFrame, may_be_points: bool) -> GeoSeries:
    if has_geometry(frame):
        shapes = frame.geometry
        present = shapes.to_numpy()[shapely.get_num_coordinates(shapes.to_numpy()) > 0]
        points = may_be_points and (shapely.get_num_coordinates(present) == 1).all()
        if len(present) and (points or (shapely.get_dimensions(present) == 2).all()):
            return shapes
    kinds = "points or else polygons" if may_be_points else "polygons"
    raise DataError(f"The shapes of {name} must all be {kinds}. Give a file that holds them.")


def _plane(layers: Mapping[str, GeoSeries]) -> tuple[CRS | None, list[str]]:
    """The first of the layers' own projections that keeps areas, or else an equal-area one."""
    texts = {name: s.crs and s.crs.to_wkt() for name, s in layers.items()}
    unplaced = [name for name, text in texts.items() if metres_per_unit(text) is None]
    doubtful = [name for name, text in texts.items() if metric_of(text) == "unstated"]
    if doubtful or 0 < len(unplaced) < len(layers):
        raise DataError(
            f"No CRS is known for {(doubtful or unplaced)[0]}, so its areas cannot be compared. "
            "Name it with `crs=`, such as EPSG:4326, or planar if no file has one."
        )
    if unplaced:
        return None, []
    lon, lat = np.vstack([_landmarks(name, shapes) for name, shapes in layers.items()]).T
    for crs in (shapes.crs for shapes in layers.values() if shapes.crs.is_projected):
        scale = np.asarray(Proj(crs).get_factors(lon, lat).areal_scale)
        if np.isfinite(scale).all() and scale.max() < (1 + _MOST_DISTORTION) * scale.min():
            mixed = any(shapes.crs != crs for shapes in layers.values())
            return crs, [f"The CRSs differ; areas are measured in {crs.name}."] * mixed
    # The map is cut opposite the data, so that areas astride 180 degrees stay whole.
    middle = float(np.angle(np.exp(1j * np.radians(lon)).mean(), deg=True))
    if np.abs((lon - middle + 180) % 360 - 180).max() > 120:
        middle = 0.0
    plane = CRS.from_dict({"proj": "cea", "lon_0": round(middle), "datum": "WGS84"})
    return plane, ["Areas are measured on an equal-area projection."]


def _landmarks(name: str, shapes: GeoSeries) -> Floats:
    """Longitude and latitude of the corners and middles of some of a layer's bounding boxes."""
    boxes = shapes.bounds.dropna().to_numpy()
    boxes = boxes[np.r_[boxes.argmin(0), boxes.argmax(0), 0 : len(boxes) : len(boxes) // 200 + 1]]
    xy = np.vstack([boxes[:, :2], boxes[:, 2:], (boxes[:, :2] + boxes[:, 2:]) / 2])
    found = shapely.get_coordinates(GeoSeries.from_xy(*xy.T, crs=shapes.crs).to_crs(4326))
    on_earth = np.abs(found[:, 1]) <= 90 + 1e-6
    if not (on_earth.all() if shapes.crs.is_geographic else on_earth.any()):
        raise DataError(
            f"The coordinates of {name} do not fit its CRS, {shapes.crs.name}. Name the true one "
            "with `crs=`."
        )
    return found[on_earth]
