"""GeoJSON, read as the JSON that it is.

GDAL would make dates of text, drop ids, merge the types in a column and follow a link to a CRS.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame
from pyproj import CRS
from pyproj.exceptions import CRSError

from nearfit.data.as_read import keep
from nearfit.data.places import free_name
from nearfit.data.tables import choose_layer
from nearfit.errors import DataError

_LARGEST_EXACT_FLOAT = 2**53


def read_geojson(path: Path, layer: str | None) -> pd.DataFrame:
    try:
        content = json.loads(path.read_bytes(), object_hook=_with_shape)
        features = [content] if content["type"] == "Feature" else content["features"]
        rows = [feature.get("properties") or {} for feature in features]
        names = dict.fromkeys(name for row in rows for name in row)
        cells = {name: [row.get(name) for row in rows] for name in names}
        shapes = [feature.get("geometry") for feature in features]
    except UnicodeError:
        raise DataError(f"{path.name} is not in UTF-8, as GeoJSON must be. Save it so.") from None
    except json.JSONDecodeError as error:
        raise DataError(f"{path.name} is not valid JSON: {error}. Export it again.") from None
    except (KeyError, TypeError, AttributeError):
        raise DataError(f"{path.name} holds no GeoJSON features. Export it again.") from None
    if not features:
        raise DataError(f"{path.name} holds no features.")
    if strays := [each.get("type") for each in features if each.get("type") != "Feature"]:
        raise DataError(f"A feature of {path.name} has the type {strays[0]!r}. Write 'Feature'.")
    choose_layer([str(content.get("name") or path.stem)], layer, path.name)
    ids, feature_id = [feature.get("id") for feature in features], None
    if any(value is not None for value in ids):
        cells[feature_id := free_name("id", cells)] = ids
    columns = {name: _column(values) for name, values in cells.items()}
    columns[geometry := free_name("geometry", columns)] = shapes
    frame = GeoDataFrame(columns, geometry=geometry, crs=_crs(content.get("crs"), path.name))
    return keep(frame, feature_id=feature_id, json_columns=nested_as_json(frame))


def nested_as_json(frame: pd.DataFrame) -> list[str]:
    """Turn the columns that hold lists or objects into JSON text, and return their names."""
    names = [
        name
        for name, cells in frame.items()
        if cells.dtype == object
        and any(isinstance(cell, list | dict | np.ndarray) for cell in cells)
    ]
    for name in names:
        cells = frame[name].where(frame[name].notna(), None)
        frame[name] = [
            None
            if cell is None
            else json.dumps(cell, ensure_ascii=False, default=np.ndarray.tolist)
            for cell in cells
        ]
    return names


def _with_shape(member: dict[str, Any]) -> dict[str, Any]:
    """Make each feature's shape as it is parsed: lists of coordinates take ten times the memory."""
    if member.get("type") == "Feature" and (geometry := member.get("geometry")) is not None:
        try:
            member["geometry"] = shapely.geometry.shape(geometry) if geometry else None
        except (shapely.errors.ShapelyError, ValueError, TypeError, LookupError, AttributeError):
            shown = json.dumps(geometry)[:80]
            raise DataError(f"A feature's geometry is not valid GeoJSON: {shown}") from None
    return member


def _column(values: list[Any]) -> pd.Series:
    kinds = set(map(type, values))
    blanks = type(None) in kinds
    kinds.discard(type(None))
    if kinds <= {str}:
        return pd.Series(values)
    if kinds == {bool}:
        return pd.Series(values, dtype="boolean" if blanks else bool)
    largest = max((abs(value) for value in values if type(value) is int), default=0)
    if kinds == {int} and largest < 2**63:
        return pd.Series(values, dtype="Int64" if blanks else "int64")
    if kinds <= {int, float} and largest <= _LARGEST_EXACT_FLOAT:
        return pd.Series(values, dtype=float)
    # As JSON text, an "n/a" or a "12" among numbers would no longer be understood.
    return pd.Series(values, dtype=object)


def _crs(member: Any, file: str) -> CRS:
    """Longitude and latitude, unless the file names a system as the 2008 specification allowed."""
    degrees = CRS("EPSG:4326")
    if not member:
        return degrees
    try:
        about = member["properties"]
        crs = CRS.from_user_input(about.get("name") or about.get("urn") or int(about["code"]))
    except (CRSError, KeyError, TypeError, AttributeError, ValueError):
        raise DataError(
            f"{file} has a crs that names no known reference system. Remove it, and give `crs=`."
        ) from None
    return degrees if crs.equals(degrees, ignore_axis_order=True) else crs
