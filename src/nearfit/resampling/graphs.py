"""The graph on which new rows meet the training rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nearfit.errors import DataError
from nearfit.resampling.protocol import Targets
from nearfit.resampling.sample import Sample
from nearfit.space.build import build_graph
from nearfit.space.graph import Graph
from nearfit.space.locations import Locations
from nearfit.space.ordering import Ordering
from nearfit.space.recipes import Recipe, as_recipe, reaches_to_range


def prediction_graph(sample: Sample, targets: Targets) -> Graph:
    """Either the training rows' graph, with a recipe by which each target joins it alone, or a
    larger one that holds the training rows followed by the targets."""
    if (weights := targets.weights) is not None:
        alone = reaches_to_range(weights) or _joins(as_recipe(weights))
        return _rebuilt(sample, weights) if alone else _extended(sample, targets, weights)
    weights = sample.setting.weights
    if not _joins(sample.graph.recipe):
        return _extended(sample, targets, weights)
    if not isinstance(weights, Graph) or weights.n == sample.n:
        return sample.graph
    try:
        return _extended(sample, targets, weights)
    except DataError:
        # This built graph lacks the new rows, but it knows the recipe it was made by.
        return _rebuilt(sample, sample.graph.recipe)


def _joins(recipe: Recipe | None) -> bool:
    return recipe is not None and recipe.kind != "file"


def _rebuilt(sample: Sample, recipe: Recipe | str | None) -> Graph:
    setting = replace(sample.setting, weights=recipe, scaling=sample.graph.scaling)
    return replace(sample, setting=setting).graph


def _extended(sample: Sample, targets: Targets, weights: Any) -> Graph:
    """Given weights, cut down to the training rows followed by the targets, and scaled again.

    New rows are found in them by id. Weights that go by order must list all the input rows of the
    fit, and then all the new rows, unless `where=` took both from one table.
    """
    setting, frame, places, rows = sample.setting, sample.source, sample.places, targets.rows
    ordering = None
    if targets.source is not frame:
        ordering = Ordering.of_fitted_and_new(frame, targets.source)
        shared = [name for name in frame.columns if name in targets.source.columns]
        frame = pd.concat([pd.DataFrame(part[shared]) for part in (frame, targets.source)])
        rows = rows + len(sample.source)
        if places is not None and targets.places is not None:
            xy = np.vstack([places.xy, targets.places.xy])
            places = Locations(xy, places.metric, crs=places.crs)
        else:
            places = None
    units = None
    if sample.twins is not None:
        known = targets.units(sample)
        units = np.append(sample.units, np.where(known < 0, sample.n + np.arange(len(rows)), known))
    try:
        graph = build_graph(
            weights,
            frame,
            places,
            rows=np.concatenate([sample.design.rows, rows]),
            id=setting.id if setting.id in frame.columns else None,
            weights_id=setting.weights_id,
            scaling=sample.graph.scaling,
            ordering=ordering,
            units=units,
        )
    except DataError as error:
        raise DataError(
            "The weights were given, not made by a recipe, so they must hold the new rows beside "
            "the fitted ones. Predict with `weights=file:PATH` for such a graph, or with a recipe "
            f"such as `weights=knn:6`. ({error})"
        ) from None
    if graph.scaling == "spectral":
        # rho was estimated in the units of the training graph's largest eigenvalue.
        unit = sample.graph.matrix.data[0] / sample.graph.raw.data[0]
        return replace(graph, raw=graph.raw * unit, scaling="none")
    return graph
