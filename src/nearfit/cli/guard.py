"""Refuse, before the long work, an output that would fail or would replace another file."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nearfit.data.addresses import is_address
from nearfit.errors import DataError

if TYPE_CHECKING:
    from pandas import DataFrame

# A new file with one of these names would change how a shapefile beside it is read.
_BESIDE_A_SHAPEFILE = (".shx", ".dbf", ".prj", ".cpg", ".qix", ".sbn", ".sbx", ".shp.xml")


def files_in(*options: str | None) -> list[str]:
    """The files that options such as ``file:w.gal`` or ``features=distance:sea.shp,...`` name."""
    found = []
    for option in filter(None, options):
        # A separator may be part of a name, so every run of pieces is tried.
        cuts = [-1, *(sign.start() for sign in re.finditer("[=:,;]", option)), len(option)]
        runs = (option[start + 1 : end].strip() for start, end in combinations(cuts, 2))
        found += [run for run in runs if os.path.isfile(os.path.expanduser(run))]
    return found


def check_outputs(
    inputs: Iterable[str | Path | None],
    *outputs: tuple[Path | None, Collection[str] | None],
    folder: Path | None = None,
) -> None:
    """Each output comes with the suffixes it may have. ``folder`` is one of Parquet to write."""
    from nearfit.data.write import check_writable, resolved

    taken = {mark: name for name in filter(None, inputs) for mark in _marks_of_input(name)}
    written = [] if folder is None else _files_of_values(folder)
    for path, suffixes in outputs:
        if path is not None:
            check_writable(path, suffixes)
            written.append(path)
    for path in written:
        target = resolved(path)
        # A file that is not there yet has only a name, in which many disks ignore letter case.
        marks = {_identity(target), str(target).casefold()}
        if used := next((taken[mark] for mark in marks if mark in taken), None):
            same = "" if str(used) == str(path) else f", as {used}"
            raise DataError(
                f"{path} is already used by this command{same}. Choose another output name."
            )
        taken |= dict.fromkeys(marks, path)


def _marks_of_input(name: str | Path) -> Iterator[Any]:
    from nearfit.data.catalogue import example_of
    from nearfit.data.files import files_of
    from nearfit.data.write import resolved

    if is_address(name):
        return
    example = example_of(name)
    path = example.path if example else Path(os.path.expanduser(name))
    for spelling in (path, resolved(path)):
        yield from map(_identity, files_of(spelling))
        if spelling.suffix.lower() == ".shp":
            stem = resolved(spelling.parent) / spelling.stem
            yield from (f"{stem}{part}".casefold() for part in _BESIDE_A_SHAPEFILE)


def _identity(path: Path) -> Any:
    """The same for every name of a file, hard links included."""
    try:
        status = path.stat()
    except OSError:
        return path
    # Some network drives number no files.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path).casefold()


def _files_of_values(folder: Path) -> list[Path]:
    """What writing a folder of values may replace or remove."""
    from nearfit.workflows.valuation import partitions, streaming

    real = Path(os.path.expanduser(folder))
    held = partitions.data_files(real).values() if real.is_dir() else ()
    return [folder, folder / streaming.STATUS, *held]


@contextmanager
def foreseeing(
    source: str,
    path: Path | None,
    added: Callable[["DataFrame"], Iterable[str]] | None = None,
    prefix: str = "",
) -> Iterator[None]:
    """As soon as ``source`` is read, try writing its rows to ``path``, with the ``added`` names.

    Without ``added``, only the rows' locations are to be written.
    """
    from nearfit.data.places import has_geometry
    from nearfit.data.read import once_read
    from nearfit.data.write import check_free, rehearse

    def check(frame: "DataFrame") -> None:
        if path is None:
            return
        if added is None:
            shapes = [frame.geometry.name] if has_geometry(frame) else []
            rehearse(frame[shapes].assign(value=0.0), path)
        else:
            check_free(frame.columns, added(frame), prefix)
            rehearse(frame, path)

    with once_read(source, check):
        yield
