"""Find where a table's rows are: in its geometry, in a WKT column or in two columns of numbers."""

import re
from typing import Any

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame, GeoSeries
from pyproj import CRS
from pyproj.exceptions import CRSError

from nearfit.data.cells import as_numbers, as_text, cell_name, find_column, is_numeric, listed
from nearfit.data.crs import PLANAR, could_be_degrees, unstated_crs
from nearfit.errors import DataError

_DEGREES = r"(?:[ _]?\(?(?:dd|deg|degrees|wgs84)\)?)?"
_LONGITUDE = re.compile(rf"(?:lon|long|lng|longitude?|longitudine){_DEGREES}")
_LATITUDE = re.compile(rf"(?:lat|latitude?|latitudine){_DEGREES}")
_WKT = re.compile(r"\s*(MULTI)?(POINT|POLYGON|LINESTRING)\s*(Z|M|ZM)?\s*(\(|EMPTY)", re.IGNORECASE)


def has_geometry(frame: pd.DataFrame) -> bool:
    """Whether the frame has an active geometry column."""
    return isinstance(frame, GeoDataFrame) and frame.active_geometry_name in frame.columns


def locate(
    frame: pd.DataFrame, coords: tuple[str, str] | None, crs: object
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The frame with a geometry if one can be had, and the facts to record about it."""
    stated = None if crs is None else _parse_crs(crs)
    facts: dict[str, Any] = {}
    if not has_geometry(frame):
        frame, facts = _from_shapes(pd.DataFrame(frame), None if coords else stated)
    if coords is None and has_geometry(frame):
        return _with_crs(frame, stated), facts
    coords = coords or _telling_columns(frame, stated)
    if coords is None:
        return frame, facts
    east, north = (find_column(frame, name) for name in coords)
    x, y = as_numbers(frame[east]), as_numbers(frame[north])
    in_degrees = _named(_LONGITUDE, [east]) and _named(_LATITUDE, [north])
    if east == north or (_named(_LATITUDE, [east]) and _named(_LONGITUDE, [north])):
        raise DataError(
            f"`coords=` takes east or longitude, then north or latitude: {east},{north}."
        )
    stated = stated or (CRS("EPSG:4326") if in_degrees else unstated_crs(x, y))
    facts |= {"coords": [str(east), str(north)], "coords_crs": stated.to_wkt()}
    if has_geometry(frame) and (shapely.get_dimensions(frame.geometry.to_numpy()) == 2).any():
        return frame, facts
    name = frame.geometry.name if has_geometry(frame) else free_name("geometry", frame.columns)
    return _with_geometry(frame, name, _points(x, y), stated), facts | {"added_geometry": True}


def _points(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Rows at one place share a point, since one for each row of a panel outweighs its table."""
    known, points = np.isfinite(x) & np.isfinite(y), np.full(len(x), None)
    place, distinct = pd.factorize(x[known] + 1j * y[known])
    points[known] = shapely.points(distinct.real, distinct.imag)[place]
    return points


def _parse_crs(crs: object) -> CRS:
    if isinstance(crs, str) and crs.strip().casefold() == "planar":
        return PLANAR
    try:
        return CRS.from_user_input(crs)
    except CRSError:
        raise DataError(
            f"`crs={crs!r}` is no known reference system. Give a code like EPSG:4326, or planar."
        ) from None


def _named(pattern: re.Pattern[str], columns: Any) -> list[str]:
    return [name for name in columns if pattern.fullmatch(str(name).strip().casefold())]


def _telling_columns(frame: pd.DataFrame, stated: CRS | None) -> tuple[str, str] | None:
    east, north = _named(_LONGITUDE, frame.columns), _named(_LATITUDE, frame.columns)
    # "long" is also a word, so any other name for a longitude goes before it.
    east = [name for name in east if str(name).strip().casefold() != "long"] or east
    if stated is not None and not (east and north and stated.is_geographic):
        flat = [_named(re.compile(p), frame.columns) for p in ("x|easting", "y|northing")]
        east, north = flat if all(flat) else (east, north)
    if len(east) == len(north) == 1:
        return east[0], north[0]
    if east and north:
        raise DataError(
            f"The location may be any of {listed(east + north)}. Choose with `coords=`."
        )
    if stated is not None:
        raise DataError(
            "`crs=` was given, but no coordinates. Name their columns with `coords=X,Y`."
        )
    return None


def free_name(name: str, taken: Any) -> str:
    """``name``, with ``_`` added while it is taken in any letter case."""
    while name.casefold() in {str(other).casefold() for other in taken}:
        name += "_"
    return name


def _with_geometry(frame: pd.DataFrame, name: Any, shapes: Any, crs: CRS | None) -> GeoDataFrame:
    table = pd.DataFrame(frame).copy(deep=False)
    table[name] = GeoSeries(shapes, crs=crs).array
    return GeoDataFrame(table, geometry=name)


def _from_shapes(frame: pd.DataFrame, stated: CRS | None) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The frame located by its first column of shapes or of their well-known text."""
    for name, series in frame.items():
        if is_numeric(series) or not (filled := series.notna().to_numpy()).any():
            continue
        first = series.iloc[filled.argmax()]
        if isinstance(first, shapely.Geometry):
            return GeoDataFrame(frame, geometry=name), {}
        if isinstance(first, str) and _WKT.match(first):
            text = as_text(series).to_numpy(object)
            shapes = shapely.from_wkt(text, on_invalid="ignore")
            if (broken := shapely.is_missing(shapes) & (text != "")).any():
                cell = cell_name(series, int(broken.argmax()))
                raise DataError(f"{cell}, which is not valid WKT. Correct or empty the cell.")
            crs = stated or unstated_crs(*shapely.bounds(shapes).T[2:])
            target = (
                name if str(name).casefold() == "geometry" else free_name("geometry", frame.columns)
            )
            return _with_geometry(frame, target, shapes, crs), {"added_geometry": target != name}
    return frame, {}


def _with_crs(frame: GeoDataFrame, stated: CRS | None) -> GeoDataFrame:
    own = frame.crs
    if stated is None or (own is not None and own.equals(stated, ignore_axis_order=True)):
        return frame
    # GeoJSON claims degrees even when it holds metres.
    mislabelled = own and own.is_geographic and not could_be_degrees(*frame.bounds.T.values[2:])
    if own is None or own.is_engineering or mislabelled:
        return frame.set_crs(stated, allow_override=True)
    raise DataError(
        f"The geometry is already in {own.name}, and `crs=` says {stated.name}. `crs=` labels "
        "coordinates and does not convert them: leave it out, or name columns with `coords=`."
    )
