"""The options that say how a table's rows relate."""

from dataclasses import dataclass
from typing import Any

from nearfit.space.recipes import Recipe, as_recipe

NO_LOCATION = (
    "The data has no locations. Name its coordinate columns with `coords=X,Y`, "
    "or use a file that has a geometry."
)


@dataclass(frozen=True, kw_only=True)
class Setting:
    """The options that hold for every model fitted to a table."""

    weights: Any = None
    scaling: str | None = None
    islands: str = "keep"
    id: str | None = None
    weights_id: str | None = None
    time: str | None = None
    seed: int = 0
    others: Any = ()  # second tables for rings: by name as given, and in a sample as read
    panel: bool = False  # whether the weights are among units, and link rows of one period

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that say which unit, period or block a row is of."""
        recipe = as_recipe(self.weights) if isinstance(self.weights, str | Recipe) else None
        block = str(recipe.source) if recipe and recipe.kind == "block" else None
        key = None if self.weights_id == "order" else self.weights_id
        return tuple(filter(None, (self.id, self.time, key, block)))
