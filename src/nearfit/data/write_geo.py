"""Write a table as a layer of a GeoPackage, or as GeoJSON."""

import json
import math
import re
import shutil
import sqlite3
import warnings
from collections.abc import Hashable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from nearfit.data.as_read import Record
from nearfit.data.places import has_geometry

_OURS = "Written by nearfit"
_BATCH = 10_000


def layers_in(path: Path) -> dict[str, bool]:
    """The tables of the GeoPackage at ``path``, if there is one, and whether nearfit wrote each."""
    if not path.is_file():
        return {}
    with path.open("rb") as file:
        if file.read(16) != b"SQLite format 3\0":
            return {}
    with closing(sqlite3.connect(path)) as database:
        found = database.execute("SELECT table_name, description FROM gpkg_contents").fetchall()
    # The last to close the file removes these. Beside a new file they would corrupt it.
    if path.with_name(f"{path.name}-wal").exists():
        raise OSError("it is open in another program. Close it there")
    return {name: description == _OURS for name, description in found}


def layer_name(stem: str, layers: dict[str, bool]) -> str:
    """The file's own name, numbered if that would replace one of several layers of the user's."""
    base = re.sub(r"\W", "_", stem)
    if re.match("(?i)gpkg|sqlite_|rtree_", base):  # The format keeps these for itself.
        base = f"layer_{base}"
    ours = {name.casefold(): own for name, own in layers.items() if name != "layer_styles"}
    if list(ours) == [base.casefold()]:
        return base
    name, number = base, 1
    while not ours.get(name.casefold(), True):
        number += 1
        name = f"{base}_{number}"
    return name


def write_geopackage(frame: pd.DataFrame, record: Record, draft: Path, existing: Path) -> str:
    """Write to ``draft`` the layers of ``existing`` and the frame, whose layer is returned."""
    import pyogrio

    # The format's own two columns must not take over the user's.
    options, taken = {"DESCRIPTION": _OURS}, {str(column).casefold() for column in frame.columns}
    for option, name in (("FID", "fid"), ("GEOMETRY_NAME", "geom")):
        while name in taken:
            name += "_"
        options[option] = name
    # Rows come back in the order of their ids, so only ids that rise can be the format's own.
    if (ids := _feature_ids(frame, record)) is not None and _rise(ids):
        options["FID"] = str(ids.name)
    before = layers_in(existing)
    layer = layer_name(draft.stem, before)
    others = {name for name in before if name.casefold() != layer.casefold()}
    # A plain path, because pyogrio would take a "!" in it for the end of an archive.
    with TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        copy = Path(folder, "copy.gpkg")
        if others:
            shutil.copyfile(existing, copy)
        pyogrio.write_dataframe(frame, copy, layer=layer, driver="GPKG", layer_options=options)
        # pyogrio starts afresh when it cannot open a file.
        if not others <= layers_in(copy).keys():
            raise OSError("its other layers could not be kept. Choose another name")
        shutil.move(copy, draft)
    return layer


def _feature_ids(frame: pd.DataFrame, record: Record) -> pd.Series | None:
    return frame[record.feature_id] if record.feature_id in frame.columns else None


def _rise(ids: pd.Series) -> bool:
    whole = ids.dtype.kind in "iu" and not ids.hasnans
    return whole and ids.is_unique and ids.is_monotonic_increasing and bool((ids >= 0).all())


def write_geojson(frame: pd.DataFrame, record: Record, draft: Path) -> None:
    """GDAL would turn lists into text, and text that looks like a list into one."""
    if frame.crs is not None and not frame.crs.is_engineering:
        frame = frame.to_crs("EPSG:4326")  # what the format prescribes
    name = json.dumps(re.sub(r"\W", "_", draft.stem))
    with draft.open("w", encoding="utf-8", newline="\n") as file:
        file.write(f'{{"type": "FeatureCollection", "name": {name}, "features": [')
        for number, feature in enumerate(_features(frame, record)):
            file.write(("," if number else "") + "\n" + as_json(feature))
        file.write("\n]}\n")


def _features(frame: pd.DataFrame, record: Record) -> Iterator[dict[str, Any]]:
    assert has_geometry(frame)
    shapes, key = frame.geometry.name, record.feature_id
    for start in range(0, len(frame), _BATCH):
        batch = frame.iloc[start : start + _BATCH]
        columns: dict[Hashable, list[Any]] = {n: series.tolist() for n, series in batch.items()}
        for name in columns.keys() & set(record.json_columns):
            columns[name] = [json.loads(c) if isinstance(c, str) else c for c in columns[name]]
        for cells in zip(*columns.values(), strict=True):
            properties = dict(zip(columns, cells, strict=True))
            shape, feature = properties.pop(shapes), dict[str, Any](type="Feature")
            if key is not None and key in properties:
                # Another format's id stays a property too, since its name would be lost.
                own = properties.pop(key) if key.rstrip("_") == "id" else properties[key]
                feature |= {} if pd.isna(own) else {"id": own}
            drawn = shape is not None and not shape.is_empty
            feature["properties"] = properties
            feature["geometry"] = shape.__geo_interface__ if drawn else None
            yield feature


def as_json(value: Any) -> str:
    return json.dumps(_plain(value), ensure_ascii=False)


def _plain(value: Any) -> Any:
    """In the types that JSON has."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(part) for part in value]
    if pd.isna(value):
        return None
    if isinstance(value, np.generic):
        return _plain(value.item())
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
