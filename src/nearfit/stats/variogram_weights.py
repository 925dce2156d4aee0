"""Weights that reach as far as a regression's residuals are correlated."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial import cKDTree

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats
from nearfit.space.links import MAX_LINKS
from nearfit.space.locations import Locations
from nearfit.space.neighbours import nearest
from nearfit.space.recipes import Recipe
from nearfit.stats.variogram import empirical_variogram
from nearfit.stats.variogram_pairs import shuffled

# A distance that nobody chose should not bring a graph that takes minutes to fit.
_LINKS = 5_000_000
_NEIGHBOURS = 30
_PROBES = 500


def range_recipe(
    weights: str, residuals: Floats, locations: Locations, ids: Any, seed: int
) -> tuple[Recipe, str]:
    """The recipe with a distance in place of ``range``, and a note on where that came from."""
    try:
        recipe = Recipe.parse(weights.lower().replace("range", "1", 1))
    except DataError:
        raise DataError(
            f"Cannot use `weights={weights!r}`. Write band:range, inverse:range or "
            "inverse:range:POWER, with a power above zero."
        ) from None
    wanted = _rounded(empirical_variogram(residuals, locations, seed=seed).practical_range)
    reason = f"The residuals are correlated out to about {wanted:,.10g}"
    if not wanted:
        wanted = float(nearest(locations, 1, ids=ids)[0].max()) or 1.0
        reason = (
            "The residuals show no spatial structure, and the shortest band that leaves no "
            f"islands is {wanted:,.6g}"
        )
    distance = _affordable(wanted, locations)
    outcome = "so the weights reach that far."
    if distance < wanted:
        outcome = (
            f"but the weights stop at {distance:,.10g} to limit the number of links. Give a "
            "distance in place of 'range' to go further."
        )
    return replace(recipe, distance=distance), f"{reason}, {outcome}"


def _affordable(distance: float, locations: Locations) -> float:
    n = len(locations)
    allowed = min(max(_LINKS, _NEIGHBOURS * n), 0.6 * MAX_LINKS)
    if n * n <= allowed:
        return distance
    probes = cKDTree(locations.points[shuffled(locations.points, 0)[:_PROBES]])
    choices = distance * 0.9 ** np.arange(100, -1, -1)
    links = n * (probes.count_neighbors(locations.tree, locations.chord(choices)) / probes.n - 1)
    if links[-1] <= allowed:
        return distance
    return _rounded(choices[links <= allowed].max(initial=choices[0]))


def _rounded(distance: float) -> float:
    return float(f"{distance:.3g}")
