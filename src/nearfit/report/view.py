"""A result together with the extras that were asked for."""

from dataclasses import dataclass
from typing import Any

from nearfit.models.display import Displayable
from nearfit.models.result import Result


@dataclass(frozen=True)
class OneChange:
    """A change of ``change`` in the term or variable ``name``, at the place or places ``at``."""

    name: str
    at: Any
    change: float = 1.0


@dataclass(frozen=True, eq=False, repr=False)
class ResultView(Displayable):
    """Shows a result with its impacts by order of neighbour, or with a map of one spillover."""

    result: Result
    orders: int | None = None
    spillover: OneChange | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        return self.result.notes
