"""Write files whole or not at all, and tables that keep their input's cells and text as text."""

import os
import shutil
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow
import shapely

from nearfit.data import write_geo
from nearfit.data.as_read import record_of, restored
from nearfit.data.cells import is_numeric, listed, recorded
from nearfit.data.places import has_geometry
from nearfit.data.tables import FORMULA_START
from nearfit.errors import DataError

UNPLACED_SUFFIXES = (".csv", ".tsv", ".parquet", ".gpkg")
TABLE_SUFFIXES = (*UNPLACED_SUFFIXES, ".geojson")

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
# A sign before a number, or alone, is nothing that a spreadsheet could run.
_NUMERAL = r"[+-]?(\d[\d., ]*|[.,]\d+)([eE][+-]?\d+)? ?%?|-+"
_REHEARSED_ROWS = 20

Place = str | os.PathLike[str]


@contextmanager
def _writing(path: Place) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from None
    except sqlite3.Error as error:
        raise DataError(
            f"Cannot write {path} and keep what it holds ({error}). Choose another name."
        ) from None


def resolved(path: Place) -> Path:
    """The file that a name leads to, through ``~`` and links."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def check_writable(path: Place, suffixes: Collection[str] | None = None) -> None:
    """Refuse, before any long work, an output that could not be written."""
    suffix, target = Path(path).suffix.lower(), resolved(path)
    if suffixes is not None and suffix not in suffixes:
        raise DataError(f"Cannot write {path}: end its name in one of {', '.join(suffixes)}.")
    with _writing(path):
        if target.exists() and not target.is_file():
            raise DataError(f"Cannot write {path}: it is a folder or a device. Name a file.")
        if not target.parent.is_dir():
            raise DataError(
                f"Cannot write {path}: the folder {target.parent} does not exist. Make it."
            )
        if not all(os.access(part, os.W_OK) for part in (target.parent, target) if part.exists()):
            raise DataError(f"Cannot write {path}: permission is denied. Choose another place.")
        with _draft_of(path) as draft:  # Only the file system knows which names it takes.
            draft.touch()
        if suffix == ".gpkg":
            write_geo.layers_in(target)


@contextmanager
def _draft_of(path: Place) -> Iterator[Path]:
    # A folder of its own lets the draft have the final name, and holds a writer's side files.
    with TemporaryDirectory(dir=resolved(path).parent, prefix=".nearfit-") as folder:
        yield Path(folder, Path(path).name)


@contextmanager
def atomic_path(path: Place) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of ``path`` if the block succeeds."""
    check_writable(path)
    target = resolved(path)
    with _writing(path), _draft_of(path) as draft:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def check_free(columns: Iterable[object], added: Iterable[object], prefix: str = "") -> None:
    """Refuse to add a column whose name is taken."""
    taken = {str(column).casefold() for column in columns}
    if clashes := [f"{prefix}{c}" for c in added if f"{prefix}{c}".casefold() in taken]:
        raise DataError(
            f"The data already has the columns {listed(clashes)}. Give the added ones other "
            "names with `prefix=`, like `prefix=fit_`."
        )


def with_columns(frame: pd.DataFrame, added: pd.DataFrame, prefix: str = "") -> pd.DataFrame:
    """The frame with ``added``'s columns after its own, matched by index. None is overwritten."""
    check_free(frame.columns, added.columns, prefix)
    own = pd.DataFrame(added).add_prefix(prefix)
    own = own if own.index.equals(frame.index) else own.reindex(frame.index)
    result = pd.concat([frame, own], axis=1)
    result.attrs = frame.attrs
    return result


def rehearse(frame: pd.DataFrame, path: Place) -> None:
    """Refuse now what ``write_table`` would refuse of rows like these after the long work."""
    with _writing(path), TemporaryDirectory() as folder:
        draft = Path(folder, f"rows{Path(path).suffix}")
        _write(frame.iloc[:_REHEARSED_ROWS], draft, draft, path)


def write_table(frame: pd.DataFrame, path: Place) -> str | None:
    """Write a table in the format that the path's suffix names.

    Returns the layer's name where a GeoPackage holds others too.
    """
    check_writable(path, TABLE_SUFFIXES)
    with atomic_path(path) as draft:
        return _write(frame, draft, resolved(path), path)


def _write(frame: pd.DataFrame, draft: Path, existing: Path, shown: Place) -> str | None:
    suffix, record = draft.suffix.lower(), record_of(frame)
    table = restored(frame, as_text=suffix in _SEPARATORS)
    if suffix in _SEPARATORS:
        _as_text_table(_lists_as_json(table)).to_csv(draft, sep=_SEPARATORS[suffix], index=False)
        return None
    table.attrs = {}
    names = table.columns.astype(str)
    if (repeated := (names.str.casefold() if suffix == ".gpkg" else names).duplicated()).any():
        raise DataError(
            f"Cannot write {shown}: several columns are named {listed(names[repeated])}. Rename "
            "them, or write .csv."
        )
    if suffix == ".geojson" and not has_geometry(table):
        raise DataError(
            f"Cannot write {shown}: GeoJSON needs locations, and the data has none. Try .csv."
        )
    try:
        if suffix == ".parquet":
            _one_type_each(table).to_parquet(draft, index=False)
        elif suffix == ".geojson":
            write_geo.write_geojson(table, record, draft)
        else:
            layer = write_geo.write_geopackage(_lists_as_json(table), record, draft, existing)
            return layer if len(write_geo.layers_in(draft)) > 1 else None
    except (ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise DataError(f"Cannot write {shown}: {str(error).rstrip('.')}. Try .csv.") from None
    return None


def _lists_as_json(table: pd.DataFrame) -> pd.DataFrame:
    """Parquet's lists and structures, for formats that have none."""
    for position, (_, series) in enumerate(list(table.items())):
        filled = series.dropna() if series.dtype == object else ()
        if isinstance(next(iter(filled), None), list | dict | np.ndarray):
            table.isetitem(position, series.map(write_geo.as_json, na_action="ignore"))
    return table


def _one_type_each(table: pd.DataFrame) -> pd.DataFrame:
    """Parquet has no column for numbers among text, or for numbers past 64 bits, but text."""
    for position, (_, series) in enumerate(list(table.items())):
        if series.dtype == object:
            try:
                pyarrow.array(series, from_pandas=True)
            except (pyarrow.ArrowException, OverflowError):
                table.isetitem(position, series.astype("string"))
    return table


def _as_text_table(frame: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame(frame).copy(deep=False)
    if has_geometry(frame) and recorded(frame, "added_geometry"):
        table = table.drop(columns=frame.geometry.name)
    for position, (_, series) in enumerate(list(table.items())):
        if series.dtype.name == "geometry":
            table.isetitem(position, shapely.to_wkt(series.to_numpy(), rounding_precision=-1))
        elif not is_numeric(series) and series.dtype.kind != "M":
            table.isetitem(position, _inert(series))
    return table.set_axis(_inert(pd.Series(table.columns)), axis=1)


def _inert(cells: pd.Series) -> pd.Series:
    text = cells.astype("string")
    runs = text.str.match(FORMULA_START) & ~text.str.fullmatch(_NUMERAL)
    return text.mask(runs.fillna(False), "'" + text)
