"""One of several lag matrices: its name, and the weights that it stands for."""

from dataclasses import dataclass, replace
from typing import Any

from nearfit.errors import DataError
from nearfit.resampling.sample import Sample
from nearfit.space.graph import Graph
from nearfit.space.recipes import Recipe

OWN = "weights"


@dataclass(frozen=True)
class LagMatrix:
    """``weights`` is None for the sample's own, those of ``weights``."""

    name: str
    weights: Recipe | Graph | None

    @classmethod
    def from_option(cls, value: Any) -> "LagMatrix":
        """From ``knn:6``, ``near=knn:6``, a recipe, a graph, or a pair of a name and weights."""
        if isinstance(value, LagMatrix):
            return value
        name = ""
        if isinstance(value, tuple):
            name, value = value
        elif isinstance(value, str) and "=" in value.partition(":")[0]:
            name, value = value.split("=", 1)
        if isinstance(value, str):
            if value.strip().casefold() == OWN:
                return cls(name.strip() or OWN, None)
            value = Recipe.parse(value)
        if not isinstance(value, Recipe | Graph):
            raise DataError(
                f"Each of lags is a recipe such as knn:6, or a Graph, not a {type(value).__name__}."
            )
        # A saved model holds its specification, and must never name a file to be opened.
        if isinstance(value, Recipe) and value.kind == "file":
            raise DataError(
                f"Give a weights file as `weights={value}`, and call it '{OWN}' among the lags: "
                f"`lags={OWN},knn:6`. In Python, pass the Graph that nearfit.weights reads."
            )
        return cls(
            str(name).strip() or (value.label if isinstance(value, Graph) else str(value)), value
        )

    @property
    def columns(self) -> tuple[str, ...]:
        """Those by which the weights find or group the rows."""
        given = self.weights
        recipe = given.recipe if isinstance(given, Graph) else given
        key = given.id_column if isinstance(given, Graph) else None
        group = recipe.source if recipe and recipe.kind == "block" else None
        return tuple(filter(None, [key, group]))

    def view(self, sample: Sample) -> Sample:
        """The same rows under these weights."""
        if self.weights is None:
            return sample
        return replace(sample, setting=replace(sample.setting, weights=self.weights))
