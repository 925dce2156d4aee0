"""Prediction from a linear model (Goulard, Laurent and Thomas-Agnan 2017).

The errors e = B (A y - X beta), with A = I - rho W and B = I - lambda W on the graph that includes
the new rows, are linear in the new outcomes: e = e0 + C y_new. Given the observed outcomes, y_new
is therefore normal with precision C'DC / sigma2 and mean -(C'DC)^-1 C'D e0, where D holds the case
weights. That is the best linear predictor.
"""

from dataclasses import dataclass

import numpy as np

from nearfit.errors import DataError
from nearfit.models.linear.fitted import LinearFit
from nearfit.models.regression.prediction.joined import Alone, Joining, Parameters, Together
from nearfit.numerics.arrays import Floats
from nearfit.numerics.threads import in_chunks
from nearfit.resampling.graphs import prediction_graph
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.space.graph import Graph
from nearfit.space.join import Joined, join_alone

METHODS = ("best", "trend", "reduced")
_LINKS_AT_ONCE = 120_000
_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class _Rows:
    """The new rows' own columns, offsets and case weights."""

    X: Floats
    offset: Floats
    weights: Floats


def predict(fit: LinearFit, targets: Targets, method: str) -> Prediction:
    """``trend`` is X beta alone; ``reduced`` is the mean when no outcome is observed."""
    if method not in METHODS:
        raise DataError(f"The method cannot be {method!r}. Choose from {', '.join(METHODS)}.")
    sample = fit.sample
    if not (fit.spatial or fit.regressors.lagged):
        rows = _rows(fit, targets)
        variance = fit.sigma2 / rows.weights + _estimation_variance(fit, rows.X)
        return Prediction(rows.X @ fit.beta + rows.offset, np.sqrt(variance), fit.df)
    graph = prediction_graph(sample, targets)
    if graph.n > sample.n:
        rows, whole = _rows(fit, targets), graph.matrix
        return _predict(fit, Together(fit, rows.X, rows.offset, rows.weights, whole), rows, method)

    def chunk(start: int, stop: int) -> Prediction:
        part = targets.take(slice(start, stop))
        rows, joined = _rows(fit, part), join_targets(sample, graph, part)
        joining = Alone(fit, rows.X, rows.offset, rows.weights, graph.matrix, joined)
        return _predict(fit, joining, rows, method)

    return Prediction.joined(in_chunks(chunk, len(targets), targets_at_once(graph)))


def targets_at_once(graph: Graph) -> int:
    return max(100, _LINKS_AT_ONCE // max(int(graph.counts.max()), 6))


def join_targets(sample: Sample, graph: Graph, targets: Targets) -> Joined:
    """How each target, on its own, joins a graph of the sample's rows."""
    places = sample.locations if graph.recipe and graph.recipe.kind != "block" else None
    # Rows in a crowd are told apart by their content, which must be what a saved model keeps.
    encoder = sample.design.encoder
    frame = sample.frame[[*dict.fromkeys(encoder.outcome_columns + encoder.columns)]]
    return join_alone(
        graph,
        places,
        targets.locations if places else None,
        frame=frame if places else sample.frame,
        target_frame=targets.frame,
        ids=sample.ids if sample.twins is None else sample.units,
        target_ids=targets.ids(sample) if sample.twins is None else targets.units(sample),
    )


def _rows(fit: LinearFit, targets: Targets) -> _Rows:
    encoded = targets.encode(fit.sample)
    offset = np.zeros(len(targets)) if encoded.offset is None else encoded.offset
    return _Rows(encoded.X, offset, fit.case_weights_of(targets))


def _estimation_variance(fit: LinearFit, gradient: Floats) -> Floats:
    return np.maximum(np.einsum("ij,ij->i", gradient @ fit.covariance, gradient), 0)


def _predict(fit: LinearFit, joining: Joining, rows: _Rows, method: str) -> Prediction:
    centre = np.array([*fit.beta, *fit.spatial.values()])
    if method == "best" and fit.spatial:
        mean, variance = joining.conditional(_parameters(fit, centre))
        variance = fit.sigma2 * variance
        variance += _estimation_variance(fit, _gradient(fit, joining, centre, mean))
    elif not fit.spatial:
        X = joining.regressors()
        mean = X @ fit.beta + rows.offset
        variance = fit.sigma2 / rows.weights + _estimation_variance(fit, X)
    else:
        mean, expected = joining.regressors() @ fit.beta + rows.offset, fit.trend
        if method == "reduced" and fit.rho:
            expected = fit.sample.system.solve(fit.rho, fit.trend)
            mean = joining.reduced(_parameters(fit, centre), expected)
        variance = np.full(len(mean), np.mean((fit.sample.y - expected) ** 2))
    if (lone := joining.islands).any() and method != "trend":
        mean[lone], variance[lone] = _unconditional(fit, rows.X[lone], rows.offset[lone])
    flags = {"no neighbours": lone} if lone.any() else {}
    return Prediction(mean, np.sqrt(variance), fit.df, flags)


def _parameters(fit: LinearFit, values: Floats) -> Parameters:
    k = len(fit.beta)
    spatial = dict(zip(fit.spatial, values[k:], strict=True))
    return Parameters(values[:k], spatial.get("rho", 0.0), spatial.get("lambda", 0.0))


def _gradient(fit: LinearFit, joining: Joining, centre: Floats, mean: Floats) -> Floats:
    """How the prediction moves with beta, in which it is linear, and with rho and lambda."""
    k = len(fit.beta)
    columns = [joining.by_coefficient(_parameters(fit, centre))]
    for step in _STEP * np.eye(len(centre))[k:]:
        moved = joining.conditional(_parameters(fit, centre + step), variance=False)[0]
        columns.append(((moved - mean) / _STEP)[:, None])
    return np.hstack(columns)


def _unconditional(fit: LinearFit, X: Floats, offset: Floats) -> tuple[Floats, float]:
    """The mean and variance of a row whose neighbours are unknown, and so taken to be average."""
    sample, beta = fit.sample, fit.regressors.split(fit.beta)[0]
    linked = sample.graph.counts > 0
    surroundings = (sample.y - sample.X @ beta - sample.offset)[linked]
    level = surroundings.mean() if fit.rho is not None or fit.regressors.lagged else 0.0
    return X @ beta + offset + level, float(np.mean((surroundings - level) ** 2))
