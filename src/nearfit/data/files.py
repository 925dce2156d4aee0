"""Open a file on disk with the library that knows its format."""

import codecs
import zipfile
from pathlib import Path, PurePosixPath
from shutil import copyfileobj
from tempfile import TemporaryDirectory

import pandas as pd

from nearfit.data.geojson import read_geojson
from nearfit.data.gml import read_gml, schema_beside
from nearfit.data.tables import choose_layer, read_delimited, read_sheet
from nearfit.data.typed_tables import read_labelled, read_parquet
from nearfit.data.vectors import DBASE, SHAPEFILE_PARTS, SIGNATURES, parts_of, read_vector
from nearfit.errors import DataError, suggestion

MAX_UNPACKED_BYTES = 4 * 2**30

_DELIMITED = (".csv", ".tsv", ".txt", ".tab")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_PARQUET = (".parquet", ".geoparquet", ".pq")
_LABELLED = (".dta", ".sav", ".zsav")
_GEOJSON = (".geojson", ".json")
_VECTORS = (*SIGNATURES, ".gdb")
_ONE_TABLE = _DELIMITED + _PARQUET + _LABELLED
_KNOWN = (*_ONE_TABLE, *_WORKBOOKS, *_GEOJSON, *_VECTORS, ".gml", ".zip")


def files_of(path: Path) -> list[Path]:
    """Every file on disk that reading ``path`` uses."""
    schema = schema_beside(path) if path.suffix.lower() == ".gml" else None
    return [path, schema] if schema else parts_of(path)


def read_file(path: Path, layer: str | None, encoding: str | None = None) -> pd.DataFrame:
    """The table in a local file, as a GeoDataFrame when the format holds geometry."""
    suffix = path.suffix.lower()
    try:
        _require_file(path)
        if suffix not in _KNOWN:
            raise DataError(
                f"Cannot tell the format of {path.name}. Use .csv, .tsv, .xlsx, .parquet, .dta, "
                ".sav, .dbf, .gpkg, .geojson, .gml, .fgb, .shp, .gdb, or a .zip of the last two."
            )
        if layer is not None and suffix in _ONE_TABLE:
            raise DataError(f"{path.name} has no layers or sheets. Leave out `layer=`.")
        if suffix == ".zip":
            return _read_zipped(path, layer, encoding)
        _check_encoding(encoding, suffix, path.name)
        if suffix in _DELIMITED:
            return read_delimited(path, encoding)
        if suffix in _LABELLED:
            return read_labelled(path, encoding)
        if suffix in _PARQUET:
            return read_parquet(path)
        if suffix in _GEOJSON:
            return read_geojson(path, layer)
        if suffix == ".gml":
            return read_gml(path, layer)
        if suffix in _VECTORS:
            return read_vector(path, layer, encoding)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _limit_unpacked(archive.infolist(), path)
        return read_sheet(path, layer)
    except DataError:
        raise
    except (OSError, ValueError, RuntimeError, zipfile.BadZipFile) as error:
        raise DataError(f"Cannot read {path}: {error}. Check the file, or save it again.") from None


def _require_file(path: Path) -> None:
    if path.is_dir():
        if path.suffix.lower() != ".gdb":
            raise DataError(f"{path} is a folder. Name a file in it.")
    elif not path.is_file():
        beside = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = suggestion(path.name, beside) or " Give the path of a local file, or example:NAME."
        raise DataError(f"There is no file {str(path)!r}.{hint}")


def _check_encoding(encoding: str | None, suffix: str, file: str) -> None:
    if encoding is None:
        return
    if suffix not in _DELIMITED + _LABELLED + DBASE:
        raise DataError(f"The format of {file} settles its encoding. Leave out `encoding=`.")
    try:
        codecs.lookup(encoding)
        b"a".decode(encoding, "ignore")  # Some codecs are not for text.
    except LookupError:
        raise DataError(
            f"`encoding={encoding!r}` is no known encoding. Give one like utf-8, cp1252 or cp850."
        ) from None


def _limit_unpacked(members: list[zipfile.ZipInfo], path: Path) -> None:
    if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
        raise DataError(
            f"{path.name} unpacks to {size / 2**30:.1f} GiB; the limit is "
            f"{MAX_UNPACKED_BYTES / 2**30:g} GiB. Convert it to Parquet or GeoPackage."
        )


def _read_zipped(path: Path, layer: str | None, encoding: str | None) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive, TemporaryDirectory() as folder:
        members = {
            PurePosixPath(member.filename.replace("\\", "/")): member
            for member in archive.infolist()
            if not (member.filename.startswith("__MACOSX") or member.is_dir())
        }
        shapefiles = [name for name in members if name.suffix.lower() == ".shp"]
        databases = {name.parent for name in members if name.suffix == ".gdbtable"}
        if len(databases) == 1 and not shapefiles:
            source = Path(folder, path.stem.removesuffix(".gdb") + ".gdb")
            source.mkdir()
            targets = {name: source / name.name for name in members if name.parent in databases}
        elif shapefiles and not databases:
            source = Path(folder, path.stem + ".shp")
            stem, layer = _chosen_stem(shapefiles, layer, path.name), None
            wanted = {stem.lower() + suffix for suffix in SHAPEFILE_PARTS}
            parts = [name for name in members if str(name).lower() in wanted]
            targets = {name: source.with_suffix(name.suffix.lower()) for name in parts}
        else:
            raise DataError(
                f"{path.name} must hold only shapefiles, or one geodatabase. Unpack it and name "
                "the file to read."
            )
        _check_encoding(encoding, source.suffix, path.name)
        _limit_unpacked([members[name] for name in targets], path)
        for name, target in targets.items():
            with archive.open(members[name]) as packed, target.open("wb") as unpacked:
                copyfileobj(packed, unpacked)
        return read_vector(source, layer, encoding)


def _chosen_stem(shapefiles: list[PurePosixPath], layer: str | None, file: str) -> str:
    stems = [str(name.with_suffix("")) for name in shapefiles]
    short = {PurePosixPath(stem).name: stem for stem in stems}
    layers = short if len(short) == len(stems) else {stem: stem for stem in stems}
    return layers[choose_layer(list(layers), layer, file)]
