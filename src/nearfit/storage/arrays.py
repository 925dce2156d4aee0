"""Dense, sparse, text and shape arrays, as plain numeric members of the archive."""

import hashlib
import json
from typing import Any

import numpy as np
import shapely
from scipy import sparse

from nearfit.storage.archive import ARRAY_KINDS, Archive
from nearfit.storage.scalars import read_scalar, unsaveable, write_scalar

Node = dict[str, Any]
_COMPRESSED = {"csr": sparse.csr_array, "csc": sparse.csc_array}


class Members:
    """The arrays of a file being written, by name. Equal arrays share a member."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._names: dict[tuple[Any, ...], str] = {}

    def add(self, array: np.ndarray) -> str:
        if array.dtype.kind not in ARRAY_KINDS:
            raise unsaveable(array.dtype)
        digest = hashlib.sha256(array.tobytes()).digest()
        key = (array.dtype.str, array.shape, array.flags.fnc, digest)
        name = self._names.setdefault(key, f"arrays/{len(self._names)}.npy")
        self.arrays[name] = array
        return name


def write_array(array: np.ndarray, members: Members) -> Node:
    if array.dtype != object:
        return {"type": "array", "file": members.add(array)}
    if array.ndim != 1:
        raise unsaveable(array)
    if all(item is None or isinstance(item, str) for item in array):
        kind, pieces = "text", [s if s is None else s.encode(errors="surrogatepass") for s in array]
    elif shapely.is_valid_input(array).all():
        kind, pieces = "wkb", shapely.to_wkb(array, byte_order=1, flavor="iso").tolist()
    else:
        kind, pieces = "mixed", [json.dumps(write_scalar(item)).encode() for item in array]
    lengths = np.array([-1 if piece is None else len(piece) for piece in pieces], np.int64)
    content = np.frombuffer(b"".join(filter(None, pieces)), np.uint8)
    return {"type": kind, "bytes": members.add(content), "lengths": members.add(lengths)}


def read_array(node: Node, archive: Archive) -> np.ndarray:
    if node["type"] == "array":
        return archive.array(node["file"])
    content, lengths = archive.array(node["bytes"]).tobytes(), archive.array(node["lengths"])
    ends = np.cumsum(np.maximum(lengths, 0))
    if lengths.max(initial=0) > len(content) or ends.max(initial=0) != len(content):
        raise ValueError("the lengths of some text or shapes do not add up")
    archive.charge(64 * len(lengths))  # what Python spends on each object
    convert = {
        "text": lambda piece: piece.decode(errors="surrogatepass"),
        "mixed": lambda piece: read_scalar(json.loads(piece)),
        "wkb": bytes,
    }[node["type"]]
    spans = zip(ends.tolist(), lengths.tolist(), strict=True)
    items = (None if size < 0 else convert(content[end - size : end]) for end, size in spans)
    array = np.fromiter(items, object, len(lengths))
    with np.errstate(invalid="ignore"):
        return shapely.from_wkb(array) if node["type"] == "wkb" else array


def write_sparse(matrix: Any, members: Members) -> Node:
    matrix = matrix if matrix.format in _COMPRESSED else matrix.tocsr()
    parts = {part: members.add(getattr(matrix, part)) for part in ("data", "indices", "indptr")}
    return {"type": "sparse", "layout": matrix.format, "shape": [*map(int, matrix.shape)], **parts}


def read_sparse(node: Node, archive: Archive) -> Any:
    data, indices, indptr = (archive.array(node[part]) for part in ("data", "indices", "indptr"))
    rows, columns = node["shape"]
    major, minor = (rows, columns) if node["layout"] == "csr" else (columns, rows)
    # Compiled code follows these numbers without looking.
    if not (
        indices.dtype.kind == indptr.dtype.kind == "i"
        and indptr.shape == (major + 1,)
        and indptr[0] == 0
        and (indptr[1:] >= indptr[:-1]).all()
        and data.shape == indices.shape == (indptr[-1],)
        and within(indices, minor)
    ):
        raise ValueError("a sparse matrix has indices out of range")
    archive.charge(minor)
    return _COMPRESSED[node["layout"]]((data, indices, indptr), shape=(rows, columns))


def within(positions: Any, count: int) -> bool:
    """Whether all the positions exist among ``count`` things."""
    positions = np.asarray(positions)
    return bool(((positions >= 0) & (positions < count)).all())
