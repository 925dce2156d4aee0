"""Tables and indexes, column by column, with their types."""

from contextlib import suppress
from datetime import timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa

from nearfit.data.crs import check_crs
from nearfit.data.places import has_geometry
from nearfit.storage.archive import Archive
from nearfit.storage.arrays import Members, Node, read_array, write_array
from nearfit.storage.scalars import read_scalar, write_scalar

_NULLABLE = {
    "b": pd.arrays.BooleanArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
    "f": pd.arrays.FloatingArray,
}


def write_frame(frame: pd.DataFrame, members: Members) -> Node:
    return {
        "type": "frame",
        "index": write_index(frame.index, members),
        "names": write_index(frame.columns, members),
        "columns": [_write_column(series, members) for _, series in frame.items()],
        "geometry": write_scalar(frame.active_geometry_name) if has_geometry(frame) else None,
    }


def read_frame(node: Node, archive: Archive) -> pd.DataFrame:
    index = read_index(node["index"], archive)
    columns = [_read_column(column, archive) for column in node["columns"]]
    if any(len(column) != len(index) for column in columns):
        raise ValueError("a table's columns differ in length")
    frame = pd.DataFrame(dict(enumerate(columns)), index=pd.RangeIndex(len(index)))
    frame.index, frame.columns = index, read_index(node["names"], archive)
    if node["geometry"] is None:
        return frame
    return gpd.GeoDataFrame(frame, geometry=read_scalar(node["geometry"]))


def write_index(index: pd.Index, members: Members) -> Node:
    node: Node = {"type": "index", "names": [write_scalar(name) for name in index.names]}
    if isinstance(index, pd.RangeIndex):
        return node | {"range": [index.start, index.stop, index.step]}
    levels = [index.get_level_values(level).to_series() for level in range(index.nlevels)]
    return node | {"levels": [_write_column(level, members) for level in levels]}


def read_index(node: Node, archive: Archive) -> pd.Index:
    names = [read_scalar(name) for name in node["names"]]
    if "range" in node:
        archive.charge(len(range(*node["range"])))
        return pd.RangeIndex(*node["range"]).set_names(names)
    levels = [_read_column(level, archive) for level in node["levels"]]
    if len(levels) == 1:
        return pd.Index(levels[0], dtype=levels[0].dtype).set_names(names)
    return pd.MultiIndex.from_arrays(levels, names=names)


def _write_column(series: pd.Series, members: Members) -> Node:
    def column(kind: str, values: Any, **more: Any) -> Node:
        return {"dtype": kind, "values": write_array(np.asarray(values), members), **more}

    dtype, array = series.dtype, series.array
    if isinstance(dtype, np.dtype):
        return column("numpy", series.to_numpy())
    if dtype.name == "geometry":
        return column("geometry", array, crs=array.crs and array.crs.to_wkt())
    if isinstance(dtype, pd.CategoricalDtype):
        categories = write_index(dtype.categories, members)
        return column("category", array.codes, categories=categories, ordered=bool(dtype.ordered))
    if type(array) in _NULLABLE.values():
        values = array.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0))
        return column("nullable", values, blank=members.add(array.isna()))
    if isinstance(dtype, pd.DatetimeTZDtype):
        offset = dtype.tz.utcoffset(None)
        name = getattr(dtype.tz, "key", None) or getattr(dtype.tz, "zone", None)
        zone = name or (offset.total_seconds() if offset else 0)
        return column("zoned", array.tz_convert(None), zone=zone)
    if isinstance(dtype, pd.PeriodDtype):
        return column("period", array.asi8, frequency=array.freqstr)
    if isinstance(dtype, pd.IntervalDtype):
        right = _write_column(array.right.to_series(), members)
        left = _write_column(array.left.to_series(), members)
        return {"dtype": "interval", "left": left, "right": right, "closed": array.closed}
    objects = array.to_numpy(object, na_value=None)
    if isinstance(dtype, pd.StringDtype):
        return column(dtype.name, objects)
    if isinstance(dtype, pd.ArrowDtype):
        with suppress(ValueError):
            return column("arrow", objects, alias=str(pa.type_for_alias(str(dtype.pyarrow_dtype))))
    return column("numpy", objects)


def _read_column(node: Node, archive: Archive) -> pd.Series:
    if node["dtype"] == "interval":
        left, right = (_read_column(node[side], archive) for side in ("left", "right"))
        return pd.Series(pd.arrays.IntervalArray.from_arrays(left, right, node["closed"]))
    values = read_array(node["values"], archive)
    match node["dtype"]:
        case "numpy":
            return pd.Series(values, dtype=values.dtype)
        case "str" | "string":
            return pd.Series(values, dtype=node["dtype"])
        case "geometry":
            check_crs(node["crs"])
            return pd.Series(gpd.array.from_shapely(values, crs=node["crs"]))
        case "category":
            categories = read_index(node["categories"], archive)
            return pd.Series(pd.Categorical.from_codes(values, categories, node["ordered"]))
        case "nullable":
            return pd.Series(_NULLABLE[values.dtype.kind](values, archive.array(node["blank"])))
        case "zoned":
            zone = node["zone"]
            zone = ZoneInfo(zone) if isinstance(zone, str) else timezone(timedelta(seconds=zone))
            return pd.Series(values).dt.tz_localize("UTC").dt.tz_convert(zone)
        case "period":
            return pd.Series(pd.PeriodIndex.from_ordinals(values, freq=node["frequency"]))
        case "arrow":
            return pd.Series(values, dtype=pd.ArrowDtype(pa.type_for_alias(node["alias"])))
    raise ValueError(f"a column has the unknown type {node['dtype']!r}")
