"""Saving a fitted model, and opening it again."""

import zipfile
import zlib
from contextlib import suppress
from os import PathLike
from pathlib import Path

from pyproj.exceptions import CRSError
from shapely.errors import ShapelyError

import nearfit
from nearfit.data.cells import counted
from nearfit.data.places import has_geometry
from nearfit.data.write import atomic_path, check_writable
from nearfit.errors import DataError
from nearfit.models.result import Result
from nearfit.space.graph import Graph
from nearfit.storage.archive import Archive, too_large, write_archive
from nearfit.storage.codec import MAX_DEPTH, Reader, Writer
from nearfit.storage.migrations import FORMAT, VERSION, migrate
from nearfit.storage.needed import Needed
from nearfit.storage.tags import KEPT

# What a file with the wrong thing in any place makes the libraries that read it raise.
_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError),
    *(EOFError, RuntimeError, OSError, zipfile.BadZipFile, zlib.error, CRSError, ShapelyError),
)


def save(result: Result, path: str | PathLike[str]) -> None:
    """Write a model and the training data that :func:`holdings` describes, whole or not at all."""
    check_writable(path)
    try:
        Writer().value(result.model)  # A refusal should not wait for the work below.
        for name in KEPT["result"]:
            with suppress(DataError):  # What cannot be had now is refused alike after loading.
                getattr(result, name)
        writer = Writer(Needed(result))
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "written_by": f"nearfit {nearfit.__version__}",
            "holdings": holdings(result),
            "root": writer.value(result),
            "objects": writer.objects,
        }
        with atomic_path(path) as draft:
            write_archive(draft, manifest, writer.members.arrays)
            _read(draft)  # A file that would not open must never replace one that does.
    except DataError as error:
        raise DataError(f"Cannot save this {result.model.name} model. {error}") from None


def load(path: str | PathLike[str]) -> Result:
    """Open a saved model. No code in the file runs, and no path in it is opened."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise DataError(f"Cannot open {path}: there is no such file.")
    try:
        return _read(file)
    except DataError as error:
        raise DataError(f"Cannot open {path}. {error}") from None
    except OSError as error:
        raise DataError(f"Cannot open {path}: {error.strerror}.") from None


def _read(path: Path) -> Result:
    with path.open("rb") as file:
        try:
            archive = Archive(file)
            manifest = migrate(archive.manifest())
            result = Reader(archive, manifest["objects"]).value(manifest["root"])
            if not isinstance(result, Result):
                raise ValueError("it holds no fitted model")
            return result
        except DataError:
            raise
        except RecursionError:
            raise too_large(f"its values are nested over {MAX_DEPTH} deep") from None
        except _DAMAGE as error:
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
            raise DataError(
                f"It is damaged: {cause[:200].rstrip('.')}. Copy or save it again."
            ) from None


def holdings(result: Result) -> str:
    """What a file of this model tells anyone who has it about the training data."""
    sample = Needed(result).sample(result.sample)
    source, places, weights = sample.source, sample.places, sample.setting.weights
    shapes = source.active_geometry_name if has_geometry(source) else None
    parts = [f"their values of {', '.join(str(c) for c in source.columns if c != shapes)}"]
    if places is not None:
        parts.append("their exact locations" if places.polygons is None else "their polygons")
    text = f"The file holds the {counted(sample.n)} used in the fit: {', and '.join(parts)}."
    more = []
    if dropped := len(source) - sample.n:
        more.append(f"the index labels of the {counted(dropped)} left out")
    if ranged := [name for name in result.spans if name not in source.columns]:
        more.append(f"the least and greatest {', '.join(ranged)}")
    if isinstance(weights, Graph):
        what = "ids and links" if weights.locations is None else "ids, links and locations"
        more.append(f"the {what} of all {counted(weights.n)} in the weights")
    return f"{text} It also holds {', and '.join(more)}." if more else text
