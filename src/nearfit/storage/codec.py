"""Values to and from JSON. What may be shared is a record, which refers only to earlier ones."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from nearfit.storage import arrays, frames
from nearfit.storage.archive import Archive, too_large
from nearfit.storage.arrays import Members, Node
from nearfit.storage.payloads import build, part_of, versions
from nearfit.storage.scalars import read_scalar, unsaveable, write_scalar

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
        kind: type = type(value)
        if (found := part_of(kind)) and found[1].inline:
            return self._record(value)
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
        kind: type = type(thing)
        if (found := part_of(kind)) is None:
            self._name_the_culprit(thing)
            raise unsaveable(thing)
        label, part = found
        return {"payload": label, **self._named(part.write(thing))}

    def _name_the_culprit(self, wrapper: Any) -> None:
        """Users know their own regressor's name, and not that of the class that holds it."""
        for name in getattr(wrapper, "__match_args__", ()) or getattr(wrapper, "__dict__", ()):
            if hasattr(part := getattr(wrapper, name), "get_params"):
                raise unsaveable(part)


class Reader:
    """Builds ``objects`` from their records. A fault in the file raises a built-in error."""

    def __init__(
        self, archive: Archive, records: list[Node], written: dict[str, int] | None = None
    ) -> None:
        self._archive, self._versions = archive, versions() if written is None else written
        self.objects: list[Any] = []
        for record in records:
            self.objects.append(self._build(record))

    def value(self, node: Any, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise too_large(f"its values are nested over {MAX_DEPTH} deep")
        match node:
            case list():
                return tuple(self.value(item, depth + 1) for item in node)
            case {"payload": str(label), **fields}:
                return build(label, self.value({"dict": fields}, depth), self._versions)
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
        if "payload" in record:
            return self.value(record)
        match record["type"]:
            case "sparse":
                return arrays.read_sparse(record, self._archive)
            case "index":
                return frames.read_index(record, self._archive)
            case "frame":
                frame, facts = frames.read_frame(record, self._archive), self.value(record["facts"])
                frame.attrs = {} if facts is None else {"nearfit": dict(facts)}
                return frame
        return arrays.read_array(record, self._archive)
