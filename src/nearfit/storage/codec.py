"""Objects to and from a flat list of JSON records, in which each refers only to earlier ones."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from nearfit.errors import DataError
from nearfit.space.locations import Locations
from nearfit.storage import arrays, frames
from nearfit.storage.archive import Archive, too_large
from nearfit.storage.arrays import Members, Node
from nearfit.storage.consistency import check_crs, check_parts, check_types
from nearfit.storage.scalars import read_scalar, unsaveable, write_scalar
from nearfit.storage.tags import KEPT, TAGS, class_of, stored_fields, tag_of

MAX_DEPTH = 32
_LONG_TEXT = 4096
_SEQUENCES = {"list": list, "set": frozenset}


class Writer:
    """Collects ``objects`` and their ``members``. ``stand_in`` picks what is stored for each."""

    def __init__(self, stand_in: Callable[[Any], Any] = lambda thing: thing) -> None:
        self.objects: list[Node] = []
        self.members = Members()
        self._stand_in = stand_in
        # The objects are held so that no other can come to have the same id.
        self._seen: dict[int, tuple[Any, int]] = {}

    def value(self, value: Any) -> Any:
        if type(value) is tuple:
            return [self.value(item) for item in value]
        if isinstance(value, list):
            return {"list": self.value(tuple(value))}
        if isinstance(value, frozenset):
            return {"set": self.value(tuple(sorted(value)))}
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {"dict": self._named(value)}
        if isinstance(value, str) and len(value) > _LONG_TEXT:
            return {"text": self.members.add(np.frombuffer(value.encode(), np.uint8))}
        if pd.api.types.is_scalar(value):
            return write_scalar(value)
        if id(value) not in self._seen:
            self.objects.append(self._record(self._stand_in(value)))
            self._seen[id(value)] = value, len(self.objects) - 1
        return {"ref": self._seen[id(value)][1]}

    def _named(self, values: Mapping[str, Any]) -> Node:
        return {name: self.value(value) for name, value in values.items()}

    def _record(self, thing: Any) -> Node:
        if isinstance(thing, np.ndarray):
            return arrays.write_array(thing, self.members)
        if sparse.issparse(thing):
            return arrays.write_sparse(thing, self.members)
        if isinstance(thing, pd.Index):
            return frames.write_index(thing, self.members)
        if isinstance(thing, pd.DataFrame):
            facts = self.value(thing.attrs.get("nearfit"))
            return frames.write_frame(thing, self.members) | {"facts": facts}
        if (tag := tag_of(type(thing))) is None:
            self._name_the_culprit(thing)
            raise unsaveable(thing)
        record = {"type": "object", "tag": tag, "fields": self._named(_fields_of(thing))}
        kept = {name: vars(thing)[name] for name in KEPT.get(tag, ()) if name in vars(thing)}
        return record | {"kept": self._named(kept)} if kept else record

    def _name_the_culprit(self, wrapper: Any) -> None:
        """Users know their own regressor's name, and not that of the class that holds it."""
        for name in getattr(wrapper, "__match_args__", ()) or getattr(wrapper, "__dict__", ()):
            if hasattr(part := getattr(wrapper, name), "get_params"):
                raise unsaveable(part)


def _fields_of(thing: Any) -> dict[str, Any]:
    kind: type = type(thing)
    if hasattr(kind, "from_state"):
        return {"state": thing.to_state()}
    # Centroids are not stored in the place of coordinates that were never given.
    renamed = {"xy": "given_xy"} if kind is Locations else {}
    return {name: getattr(thing, renamed.get(name, name)) for name in stored_fields(kind)}


class Reader:
    """Builds ``objects`` from their records. A fault in the file raises a built-in error."""

    def __init__(self, archive: Archive, records: list[Node]) -> None:
        self._archive = archive
        self.objects: list[Any] = []
        for record in records:
            self.objects.append(self._build(record))

    def value(self, node: Any, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise too_large(f"its values are nested over {MAX_DEPTH} deep")
        match node:
            case list():
                return tuple(self.value(item, depth + 1) for item in node)
            case {"ref": int(position)} if 0 <= position < len(self.objects):
                return self.objects[position]
            case {"dict": dict(items)}:
                return {key: self.value(item, depth + 1) for key, item in items.items()}
            case {"list": list(items)} | {"set": list(items)}:
                return _SEQUENCES[next(iter(node))](self.value(items, depth))
            case {"text": str(name)}:
                return self._archive.array(name).tobytes().decode()
        return read_scalar(node)

    def _build(self, record: Node) -> Any:
        match record["type"]:
            case "object":
                return self._construct(record)
            case "sparse":
                return arrays.read_sparse(record, self._archive)
            case "index":
                return frames.read_index(record, self._archive)
            case "frame":
                frame, facts = frames.read_frame(record, self._archive), self.value(record["facts"])
                frame.attrs = {} if facts is None else {"nearfit": dict(facts)}
                return frame
        return arrays.read_array(record, self._archive)

    def _construct(self, record: Node) -> Any:
        tag = record["tag"]
        if tag not in TAGS:
            raise _unknown(f"tag {tag!r}")
        kind: Any = class_of(tag)
        fields, kept = (self.value({"dict": record.get(part, {})}) for part in ("fields", "kept"))
        for name in (fields.keys() - stored_fields(kind)) | (kept.keys() - KEPT.get(tag, ())):
            raise _unknown(f"field {name!r} of {tag!r}")
        check_types(kind, fields | kept)
        if kind is Locations:
            check_crs(fields.get("crs"))
            check_crs(fields.get("polygon_crs"))
        thing = getattr(kind, "from_state", kind)(**fields)
        if kept:
            vars(thing).update(kept)
        check_parts(thing)
        return thing


def _unknown(what: str) -> DataError:
    return DataError(f"It holds the unknown {what}, perhaps from a newer nearfit. Try upgrading.")
