"""Files of weights: GeoDa's GAL, GWT and KWT, and ArcGIS's SWM."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from nearfit.data.cells import folded
from nearfit.data.delimited import decoded
from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats
from nearfit.space.links import from_pairs

SUFFIXES = (".gal", ".gwt", ".kwt", ".swm")


@dataclass(frozen=True)
class WeightsFile:
    """Links between ``ids``, which are text. ``names`` are what the header may call their column.

    ``n`` is the header's count. It exceeds the ids when a GWT file leaves its islands out.
    """

    matrix: sparse.csr_array
    ids: pd.Index
    n: int
    names: tuple[str, ...]
    format: str

    def column_in(self, frame: pd.DataFrame) -> str | None:
        """The column that the header names, perhaps in another letter case."""
        for name in self.names:
            found = [column for column in frame.columns if folded(column) == folded(name)]
            if name in found or len(found) == 1:
                return name if name in found else found[0]
        return None


def read_weights(path: str | Path) -> WeightsFile:
    path = Path(path).expanduser()
    format = _format(path, SUFFIXES)
    try:
        if format == "SWM":
            return _read_swm(path.read_bytes())
        return _read_text(decoded(path, None)[0], format)
    except OSError as error:
        raise DataError(f"Cannot read the weights file {path}: {error.strerror}.") from None
    except (ValueError, IndexError, struct.error) as error:
        reason = error if isinstance(error, ValueError) else "it ends too soon"
        raise DataError(f"{path} is not a valid {format} file: {reason}.") from None


def _read_text(text: str, format: str) -> WeightsFile:
    header, _, body = text.strip().partition("\n")
    fields = [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', header)]
    count = fields[1 if len(fields) > 1 else 0] if fields else ""
    if not count.isdecimal():
        raise ValueError(
            f"its first line is {header[:40]!r}, not a number of units or '0 NUMBER LAYER COLUMN'"
        )
    matrix, ids = (_parse_gal if format == "GAL" else _parse_gwt)(body.split(), int(count))
    # The layer's name comes before the column's, and either may hold spaces without quotes.
    names = tuple(" ".join(fields[start:]) for start in range(3, len(fields)))
    return WeightsFile(matrix, ids, int(count), names, format)


def _read_swm(raw: bytes) -> WeightsFile:
    """A line of text, the count and a flag; then each id, its neighbours, weights and their sum."""
    line, _, body = raw.partition(b"\n")
    parts = line.decode(errors="replace").strip().split(";")
    facts = {key.upper(): value for key, _, value in (part.partition("@") for part in parts)}
    fixed = facts.get("FIXEDWEIGHTS", "").upper() == "TRUE"  # One weight serves a whole row.
    try:
        matrix, ids = _parse_swm(body, fixed, island_bytes=0)
    except (ValueError, struct.error):
        # libpysal writes a sum for a row with no neighbours too, and nothing says who wrote it.
        matrix, ids = _parse_swm(body, fixed, island_bytes=8)
    return WeightsFile(matrix, ids, len(ids), (facts.get("UNIQUEID", parts[0]),), "SWM")


def _parse_swm(body: bytes, fixed: bool, island_bytes: int) -> tuple[sparse.csr_array, pd.Index]:
    n, at = struct.unpack_from("<i", body)[0], 8
    names, counts, ends, weights = [], [], list[int](), list[float]()
    for _ in range(n):
        name, count = struct.unpack_from("<iI", body, at)
        at += 8 if count else 8 + island_bytes
        if count:
            layout = struct.Struct(f"<{count}i{1 if fixed else count}d8x")
            row = layout.unpack_from(body, at)
            at += layout.size
            ends += row[:count]
            weights += row[count:] * (count if fixed else 1)
        names.append(str(name))
        counts.append(count)
    if at != len(body):
        raise ValueError(f"its length does not suit the {n:,} units that its header counts")
    return _listed(names, counts, list(map(str, ends)), n, np.array(weights))


def write_weights(
    path: str | Path, matrix: sparse.csr_array, ids: pd.Index, column: str | None
) -> None:
    from nearfit.data.write import atomic_path

    path, names = Path(path), [str(name) for name in ids]
    if unfit := [name for name in names if len(name.split()) != 1]:
        raise DataError(
            f"Weights files cannot hold the id {unfit[0]!r}, as spaces separate their fields. "
            "Use another id column, or none."
        )
    gal = _format(path, SUFFIXES[:-1]) == "GAL"
    if gal and not _even_rows(matrix):
        raise DataError("A GAL file holds no weights, and these vary. Write a .gwt file instead.")
    with atomic_path(path) as partial, open(partial, "w", encoding="utf-8") as file:
        file.write(f"0 {len(names)} nearfit {column}\n" if column else f"{len(names)}\n")
        file.writelines(_lines(matrix, names, gal))


def _format(path: Path, suffixes: tuple[str, ...]) -> str:
    if path.suffix.lower() not in suffixes:
        endings = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise DataError(f"The name of this weights file must end in {endings}: {path.name!r}.")
    return path.suffix[1:].upper()


def _even_rows(matrix: sparse.csr_array) -> bool:
    counts = np.diff(matrix.indptr)
    return bool(np.allclose(matrix.data, matrix.data[matrix.indptr[:-1].repeat(counts)], atol=0))


def _lines(matrix: sparse.csr_array, names: list[str], gal: bool) -> Iterator[str]:
    for name, (start, stop) in zip(names, pairwise(matrix.indptr.tolist()), strict=True):
        ends = [names[end] for end in matrix.indices[start:stop].tolist()]
        if gal:
            yield f"{name} {len(ends)}\n{' '.join(ends)}\n"
        elif not ends:
            yield f"{name} {name} 0\n"  # keeps an island's id in the file
        else:
            for end, weight in zip(ends, matrix.data[start:stop].tolist(), strict=True):
                yield f"{name} {end} {weight!r}\n"


def _parse_gal(words: list[str], n: int) -> tuple[sparse.csr_array, pd.Index]:
    names, counts, ends = [], [], []
    stream = iter(words)
    for name in stream:
        count = int(next(stream, "-1"))
        listed = list(islice(stream, max(count, 0)))
        if len(listed) != count:
            raise ValueError(f"the neighbours of {name!r} are cut short")
        names.append(name)
        counts.append(count)
        ends += listed
    return _listed(names, counts, ends, n)


def _listed(
    names: list[str], counts: list[int], ends: list[str], n: int, weights: Floats | None = None
) -> tuple[sparse.csr_array, pd.Index]:
    """Links from each name to the next ``count`` of the ``ends``."""
    ids = pd.Index(names, dtype=object)
    if len(ids) != n or not n:
        raise ValueError(f"its header counts {n:,} units, but it lists {len(ids):,}")
    if ids.has_duplicates:
        raise ValueError(f"it lists {ids[ids.duplicated()][0]!r} twice")
    positions = ids.get_indexer(pd.Index(ends, dtype=object))
    if (positions < 0).any():
        raise ValueError(f"the neighbour {ends[positions.argmin()]!r} has no entry of its own")
    return from_pairs(np.repeat(np.arange(n), counts), positions, n, weights), ids


def _parse_gwt(words: list[str], n: int) -> tuple[sparse.csr_array, pd.Index]:
    if len(words) % 3 or not words:
        raise ValueError("each line needs two ids and a weight")
    codes, names = pd.factorize(np.array(words[0::3] + words[1::3], dtype=object))
    if len(names) > n:
        raise ValueError(f"its header counts {n:,} units, but it lists {len(names):,}")
    origins, ends = np.split(codes, 2)
    matrix = from_pairs(origins, ends, len(names), np.array(words[2::3], dtype=float))
    if matrix.nnz < len(origins):
        raise ValueError("it lists a link twice")
    return matrix, pd.Index(names, dtype=object)
