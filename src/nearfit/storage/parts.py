"""How a payload is declared: its parts, each a list of stored names and the class built of them."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any

from nearfit.errors import DataError
from nearfit.storage.consistency import check_parts, check_types

Values = dict[str, Any]


def unknown(what: str) -> DataError:
    return DataError(f"It holds the unknown {what}, perhaps from a newer nearfit. Try upgrading.")


def _pairs(names: str) -> dict[str, str]:
    return {name.partition("=")[0]: name.rpartition("=")[2] for name in names.split()}


@dataclass(frozen=True)
class Part:
    """``home`` is the class, as ``module:Class``, and ``fields`` what its constructor takes.

    A name is the file's, and is for ever; write ``stored=attribute`` once the class's differs.
    """

    home: str
    fields: str = ""
    _: KW_ONLY
    added: Mapping[str, Any] = field(default_factory=dict)  # values for files from before a field
    kept: str = ""  # cached properties, which are stored if they are known
    settled: bool = False  # whether writing works those out first
    inline: bool = False  # whether it is written in place, and not once among the shared records
    sources: Mapping[str, str] = field(default_factory=dict)  # attributes that hold arguments
    fits: Callable[[Any], bool] = lambda thing: True  # a check on what was kept

    @cached_property
    def kind(self) -> Any:
        module, name = self.home.split(":")
        return getattr(import_module(f"nearfit.{module}"), name)

    @cached_property
    def arguments(self) -> dict[str, str]:
        return _pairs(self.fields)

    @cached_property
    def _constructor(self) -> Any:
        return getattr(self.kind, "from_state", self.kind)

    @cached_property
    def undeclared(self) -> set[str]:
        """The constructor's arguments that a file would lose."""
        return {*inspect.signature(self._constructor).parameters} - {*self.arguments.values()}

    def work_out(self, thing: Any) -> None:
        for name in _pairs(self.kept).values():
            with suppress(DataError):  # What cannot be had now is refused alike after loading.
                getattr(thing, name)

    def write(self, thing: Any) -> Values:
        if self.undeclared:
            raise TypeError(f"storage/payloads.py lacks {self.undeclared} of {self.home}")
        if hasattr(thing, "to_state"):
            return {"state": thing.to_state()}
        if self.settled:
            self.work_out(thing)
        kept = _pairs(self.kept)
        found = {key: getattr(thing, self.sources.get(a, a)) for key, a in self.arguments.items()}
        return found | {key: vars(thing)[a] for key, a in kept.items() if a in vars(thing)}

    def read(self, name: str, values: Values) -> Any:
        kept, values = _pairs(self.kept), {**self.added, **values}
        for key in values.keys() - self.arguments.keys() - kept.keys():
            raise unknown(f"field {key!r} of {name!r}")
        known = {a: values[key] for key, a in kept.items() if key in values}
        arguments = self._given(values)
        check_types(self.kind, arguments | known)
        thing = self._constructor(**arguments)
        if known:
            vars(thing).update(known)
        check_parts(thing)
        if not self.fits(thing):
            raise ValueError(f"the parts of its {name} do not fit together")
        return thing

    def _given(self, values: Values) -> Values:
        return {argument: values[key] for key, argument in self.arguments.items()}


@dataclass(frozen=True)
class Named(Part):
    """A model's specification. Its settings are public, so they are stored by their own names."""

    inline: bool = True

    @cached_property
    def arguments(self) -> dict[str, str]:
        return {name: name for name in inspect.signature(self.kind).parameters}

    def _given(self, values: Values) -> Values:
        return values  # A setting that is newer than the file takes its default.


@dataclass(frozen=True)
class Payload:
    """Each of ``upgrades`` takes a part's name and values to the next version's."""

    parts: Mapping[str, Part]
    upgrades: tuple[Callable[[str, Values], tuple[str, Values]], ...] = ()

    @property
    def version(self) -> int:
        return len(self.upgrades) + 1
