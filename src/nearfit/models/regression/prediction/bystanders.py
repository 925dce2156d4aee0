"""New rows' lagged terms, where rows that were not fitted are among their neighbours."""

import numpy as np

from nearfit.data.dates import parse_times
from nearfit.models.regression.point import Point
from nearfit.models.regression.prediction.links import links_of
from nearfit.numerics.arrays import Floats
from nearfit.resampling.nearby import same_rows
from nearfit.resampling.protocol import Targets
from nearfit.resampling.sample import Sample


def wide_lags(fit: Point, targets: Targets, X: Floats) -> Floats | None:
    """Of the columns `Problem.widely_lagged`, for targets whose own terms are ``X``.

    They are NaN for a target with no neighbours, and None if the fit had no bystanders.
    """
    chosen, pairs = fit.problem.widely_lagged, fit.regressors.pairs
    if not chosen or targets.weights is not None:
        return None
    views = fit.views or (fit.sample,)
    lags = [_lags(view, targets, X) for view in views]
    return np.column_stack([lags[pairs[at][0]][:, pairs[at][1]] for at in chosen])


def _lags(view: Sample, targets: Targets, X: Floats) -> Floats:
    wide, panel = view.surrounded, view.setting.panel
    among = wide.design.rows if panel else wide.design.rows[view.n :]
    same = same_rows(view, targets.frame, among, panel)
    if panel:  # In a period that was not fitted, the new rows are each other's neighbours.
        times = parse_times(targets.source[view.setting.time]).values[targets.rows]
        same[~np.isin(times, view.layout.times)] = -1
    position = np.zeros(len(view.source), np.intp)
    position[wide.design.rows] = np.arange(wide.n)
    found, known = np.full(X.shape, np.nan), same >= 0
    parts = [(known, wide.graph.matrix[position[same[known]]])]
    if not (panel or known.all()):
        parts.append((~known, links_of(wide, targets.take(~known))))
    for rows, links in parts:
        lags = links @ np.vstack([wide.X, X[~known]])[: links.shape[1]]
        found[rows] = np.where(np.diff(links.indptr)[:, None] > 0, lags, np.nan)
    return found
