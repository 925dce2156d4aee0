"""Comparing models on rows that they never saw."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from nearfit.errors import DataError
from nearfit.models.base import Model
from nearfit.models.comparison import Comparison, Splits, compare_models, read_splits
from nearfit.workflows.request import labelled, prepare, uneven_settings


def compare(
    formula: str,
    data: Any,
    models: Iterable[str | Model] | str,
    split: Splits = None,
    level: float = 0.9,
    **options: Any,
) -> Comparison:
    """Cross-validate models on the same folds.

    Parameters
    ----------
    formula, data, options : as for :func:`fit`.
    models : names or specifications, or names with commas between.
    split : one split or several: by default ``random:5`` beside ``blocks:5``.
    level : the share of held-out outcomes that the prediction intervals should cover.

    Examples
    --------
    >>> scores = nf.compare("CRIME ~ INC", "example:columbus", ["ols", "slx"], "random:3").scores
    """
    splits = read_splits(split)
    chosen, sample = prepare(
        formula, data, models, options, tests_neighbours=True, random_effects=True
    )
    if not chosen:
        raise DataError("Name at least one model to compare, such as ols,lag,error.")
    named = labelled(chosen)
    found = compare_models(named, sample, splits, level)
    return replace(found, remarks=(*found.remarks, *uneven_settings(named, options)))
