"""Open a file on disk with the library that knows its format."""

import json
import re
import warnings
import zipfile
from pathlib import Path
from shutil import copyfile, copyfileobj
from tempfile import TemporaryDirectory

import pandas as pd

from nearfit.data.tables import choose_layer, read_delimited, read_sheet
from nearfit.errors import DataError, suggestion

MAX_UNPACKED_BYTES = 4 * 2**30

_DELIMITED = (".csv", ".tsv", ".txt", ".tab")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_PARQUET = (".parquet", ".geoparquet", ".pq")
_GEOJSON = (".geojson", ".json")
_SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a"}
_SHAPEFILE_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg")


def files_of(path: Path) -> list[Path]:
    """Every file on disk that reading ``path`` uses."""
    if path.is_dir():
        return sorted(part for part in path.rglob("*") if part.is_file())
    if path.suffix.lower() != ".shp" or not path.parent.is_dir():
        return [path]
    names = {path.stem.lower() + suffix for suffix in _SHAPEFILE_PARTS}
    return [path, *(p for p in path.parent.iterdir() if p.name.lower() in names and p != path)]


def read_file(path: Path, layer: str | None, encoding: str | None = None) -> pd.DataFrame:
    """The table in a local file, as a GeoDataFrame when the format holds geometry."""
    try:
        _require_file(path)
        suffix = path.suffix.lower()
        if suffix in _WORKBOOKS:
            if zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:
                    _limit_unpacked(archive.infolist(), path)
            return read_sheet(path, layer)
        if suffix == ".zip":
            return _read_zipped_shapefile(path, layer)
        if suffix in (*_GEOJSON, *_SIGNATURES):
            return _read_vector(path, layer)
        if suffix not in _DELIMITED + _PARQUET:
            raise DataError(
                f"Cannot tell the format of {path.name}. Use .csv, .tsv, .xlsx, .parquet, .gpkg, "
                ".geojson, .shp or a zipped shapefile."
            )
        if layer is not None:
            raise DataError(f"{path.name} has no layers or sheets. Leave out --layer.")
        return read_delimited(path, encoding) if suffix in _DELIMITED else _read_parquet(path)
    except DataError:
        raise
    except (OSError, ValueError, RuntimeError, zipfile.BadZipFile) as error:
        raise DataError(f"Cannot read {path}: {error}. Check the file, or save it again.") from None


def _require_file(path: Path) -> None:
    if path.is_dir():
        raise DataError(f"{path} is a folder. Name a file in it.")
    if not path.is_file():
        beside = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = suggestion(path.name, beside) or " Give the path of a local file, or example:NAME."
        raise DataError(f"There is no file {str(path)!r}.{hint}")


def _limit_unpacked(members: list[zipfile.ZipInfo], path: Path) -> None:
    if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
        raise DataError(
            f"{path.name} unpacks to {size / 2**30:.1f} GiB; the limit is "
            f"{MAX_UNPACKED_BYTES / 2**30:g} GiB. Convert it to Parquet or GeoPackage."
        )


def _read_parquet(path: Path) -> pd.DataFrame:
    import geopandas
    import pyarrow.parquet

    with path.open("rb") as file:
        metadata = pyarrow.parquet.read_schema(file).metadata or {}
        is_geo = bool(json.loads(metadata.get(b"geo", "{}")))
        frame = geopandas.read_parquet(file) if is_geo else pd.read_parquet(file)
    frame.attrs = {}
    # A named index was saved as a column, and is wanted as one.
    names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return (frame.reset_index(names) if names else frame).reset_index(drop=True)


def _read_vector(path: Path, layer: str | None, renamed: bool = False) -> pd.DataFrame:
    import pyogrio

    # GDAL goes by content, and some of its formats point to other files or to servers.
    signature = _SIGNATURES.get(path.suffix.lower(), b"")
    with path.open("rb") as file:
        if file.read(len(signature)) != signature:
            raise DataError(f"{path.name} is not the kind of file its name says. Export it again.")
    if signature and not renamed and re.search("[!;]", str(path.absolute())):
        return _read_renamed(path, layer)
    source = str(path.absolute()) if signature else f"GeoJSON:{path.absolute()}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = [name for name, _ in pyogrio.list_layers(source) if name != "layer_styles"]
        chosen = choose_layer(names, layer, path.name)
        frame = pyogrio.read_dataframe(source, layer=chosen, on_invalid="fix")
    # A GeoPackage has no empty slot for the reference system, only "undefined" entries.
    if getattr(frame, "crs", None) and frame.crs.name.casefold().startswith("undefined"):
        frame = frame.set_crs(None, allow_override=True)
    return frame


def _read_renamed(path: Path, layer: str | None) -> pd.DataFrame:
    """Read a copy, because pyogrio takes some signs in a path for parts of an address."""
    with TemporaryDirectory() as folder:
        name = re.sub("[!;]", "_", path.stem)
        for part in path.parent.iterdir():
            if part.stem == path.stem and part.suffix.lower() in (".gpkg", *_SHAPEFILE_PARTS):
                copyfile(part, Path(folder, name + part.suffix))
        return _read_vector(Path(folder, name + path.suffix), layer, renamed=True)


def _read_zipped_shapefile(path: Path, layer: str | None) -> pd.DataFrame:
    with zipfile.ZipFile(path) as archive, TemporaryDirectory() as folder:
        members = [m for m in archive.infolist() if not m.filename.startswith("__MACOSX")]
        stems = [m.filename[:-4] for m in members if m.filename.lower().endswith(".shp")]
        if not stems:
            raise DataError(f"{path.name} holds no shapefile. Unpack it and name the file to read.")
        short = {Path(stem).name: stem for stem in stems}
        layers = short if len(short) == len(stems) else {stem: stem for stem in stems}
        stem = layers[choose_layer(list(layers), layer, path.name)]
        wanted = {stem.lower() + suffix for suffix in _SHAPEFILE_PARTS}
        parts = [member for member in members if member.filename.lower() in wanted]
        _limit_unpacked(parts, path)
        for part in parts:
            target = Path(folder, path.stem + part.filename[-4:].lower())
            with archive.open(part) as packed, target.open("wb") as unpacked:
                copyfileobj(packed, unpacked)
        return _read_vector(Path(folder, path.stem + ".shp"), None)
