"""What larger leaves and more trees cost, and what they stop the values from giving away."""

import time as clock
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from nearfit.errors import DataError
from nearfit.models.display import Displayable
from nearfit.models.learners.trees.parcels import ParcelForest, ParcelForestFit
from nearfit.models.notes import data_notes
from nearfit.models.result import fit_sample
from nearfit.models.value.model import Valuer, ValuerFit
from nearfit.numerics.arrays import Floats
from nearfit.progress import announce
from nearfit.resampling.protocol import Targets
from nearfit.resampling.sample import Sample
from nearfit.stats.ratio_study import cod
from nearfit.workflows.valuation.deeds import without_deeds
from nearfit.workflows.valuation.publishing import publishable
from nearfit.workflows.valuation.sales import prepare_sales
from nearfit.workflows.valuation.trials import latest_sales

CLOSE = 0.05
LEAF_SIZES, TREES = (1, 3, 10, 20, 50), (50, 200)


@dataclass(frozen=True, eq=False, repr=False)
class Disclosure(Displayable):
    """``table`` has a row for each leaf size and number of trees."""

    formula: str
    fitted: int
    later: int
    table: pd.DataFrame
    notes: tuple[str, ...]


def disclosure(
    formula: str,
    sales: Any,
    *,
    time: str,
    leaf_sizes: Sequence[int] = LEAF_SIZES,
    trees: Sequence[int] = TREES,
    region: str | None = None,
    **options: Any,
) -> Disclosure:
    """Fit the publishing forest to the earliest 80% of the sales at each size, and measure it.

    Parameters
    ----------
    formula, sales, time, region, options : as for :func:`value`.
    leaf_sizes, trees : the fewest parcels in a leaf, and the numbers of trees; every pair is tried.

    Examples
    --------
    >>> sales = nf.read("example:lucas")[:300]
    >>> found = nf.disclosure("price ~ TLA", sales, time="sdate", leaf_sizes=[20], trees=[5])
    """
    if not (len(leaf_sizes) and len(trees)):
        raise DataError("Give at least one leaf size and one number of trees.")
    valuer, sample = prepare_sales(
        formula, sales, ParcelForest(), region, {"time": time, **options}
    )
    sample, _, of_deeds = without_deeds(sample, None)
    valuer = publishable(valuer, sample, 1)
    forest = valuer.learner
    assert isinstance(forest, ParcelForest)
    models = [
        replace(valuer, learner=replace(forest, leaf=leaf, trees=count))
        for leaf, count in product(leaf_sizes, trees)
    ]
    fold = latest_sales(sample)
    train, later = sample.take(fold.train), Targets.held_out(sample, fold.test)
    # The first fit loads the libraries, which is no cost of its leaves.
    fit_sample(replace(valuer, learner=replace(forest, leaf=max(leaf_sizes), trees=1)), train)
    rows = []
    for done, model in enumerate(models):
        announce("Growing forests", done, len(models))
        rows.append(_measure(model, train, later, sample.y[fold.test]))
    formula = sample.design.encoder.formula
    notes = (*data_notes(sample, False), *of_deeds)
    return Disclosure(formula, train.n, len(later), pd.DataFrame(rows), notes)


def _measure(model: Valuer, train: Sample, later: Targets, y: Floats) -> dict[str, Any]:
    start = clock.process_time()
    state = fit_sample(model, train).state
    errors = state.predict(later).mean - y
    seconds = clock.process_time() - start
    assert isinstance(state, ValuerFit)
    assert isinstance(state.part, ParcelForestFit)
    forest, weights = state.part, state.part.own_weights()
    # At the sale's own date: the worst case, in which a reader knows the date and the index.
    seen = state.predict(Targets.held_out(train, np.arange(train.n))).mean - train.y
    arrays = [part for part in vars(forest.ensemble).values() if isinstance(part, np.ndarray)]
    return {
        "leaf": forest.model.leaf,
        "trees": forest.model.trees,
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "cod": cod(np.exp(errors)),
        "cpu_seconds": seconds,
        "megabytes": sum(array.nbytes for array in arrays) / 1e6,
        "smallest_leaf": forest.smallest_leaf,
        "own_weight": float(weights.mean()),
        "most_own_weight": float(weights.max()),
        "close": float(np.mean(np.abs(np.expm1(seen)) <= CLOSE)),
        "close_unseen": float(np.mean(np.abs(np.expm1(-state.residuals)) <= CLOSE)),
    }
