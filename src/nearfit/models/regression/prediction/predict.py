"""Prediction from any regression: a row's own terms, its effects, and what its neighbours add.

With rho or lambda in one period, the errors e = B (A y - trend), with A = I - rho W and
B = I - lambda W on the graph that includes the new rows, are linear in the new outcomes:
e = e0 + C y_new. Given the observed outcomes, y_new is therefore normal with precision
C'DC / sigma2 and mean -(C'DC)^-1 C'D e0, where D holds the case weights. That is the best linear
predictor (Goulard, Laurent and Thomas-Agnan 2017).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from nearfit.errors import DataError
from nearfit.models.regression.point import Point
from nearfit.models.regression.prediction.bystanders import wide_lags
from nearfit.models.regression.prediction.joined import Alone, Joining, Parameters, Together
from nearfit.models.regression.prediction.levels import Levels
from nearfit.models.regression.prediction.links import join_targets, links_of, targets_at_once
from nearfit.models.regression.prediction.panel import PanelPositions
from nearfit.numerics.arrays import Bools, Floats
from nearfit.numerics.threads import in_chunks
from nearfit.resampling.graphs import prediction_graph
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.resampling.sample import Sample

METHODS = ("best", "trend", "reduced")
_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class NewRows:
    """``X`` holds the formula's columns; once `linked`, the lagged and the filter's ones too."""

    fit: Point
    targets: Targets
    X: Floats
    offset: Floats
    levels: Levels
    flags: dict[str, Bools]
    pulled: Floats | float = 0.0  # what several lags of the outcome add

    @classmethod
    def of(cls, fit: Point, targets: Targets, panel: PanelPositions | None = None) -> "NewRows":
        encoded, encoder = targets.encode(fit.sample), fit.sample.design.encoder
        offset = np.zeros(len(targets)) if encoded.offset is None else encoded.offset
        codes = [*(panel.codes if panel else ()), *encoder.groups(targets.frame)]
        levels = Levels(fit, codes)
        return cls(fit, targets, encoded.X, offset, levels, levels.flags)

    def linked(self) -> "NewRows":
        """A row with no neighbours is given average ones, and so is one that was not observed.

        An eigenvector is extended by its mean over a row's neighbours.
        """
        fit, sample, flags = self.fit, self.fit.sample, dict(self.flags)
        lags, pulled, B = [], 0.0, fit.background.at_places(sample, self.targets)
        names = [f" in {name}" for name in fit.regressors.matrices] or [""]
        uses_links = fit.regressors.lagged or fit.rhos or B is None
        for at, view in enumerate((fit.views or [sample]) if uses_links else ()):
            links = self._links(view)
            if (lone := np.diff(links.indptr) == 0).any():
                flags[f"no neighbours{names[at]}"] = lone
            columns = [j for through, j in fit.regressors.pairs if through == at]
            known = np.column_stack([sample.X[:, columns], sample.y])
            new = np.column_stack([self.X[:, columns], np.full(len(lone), sample.y.mean())])
            new = np.broadcast_to(known.mean(axis=0), new.shape) if fit.views else new
            found = links @ np.vstack([known, new])[: links.shape[1]]
            if lone.any():
                found[lone] = view.graph.lag(known)[view.graph.counts > 0].mean(axis=0)
            lags.append(found[:, :-1])
            pulled += fit.rhos[at] * found[:, -1] if fit.rhos else 0.0
            if B is None:
                totals = (fitted := links[:, : sample.n]).sum(axis=1)
                B = fitted @ fit.background.vectors / np.where(totals > 0, totals, 1)[:, None]
        assert B is not None
        X = np.hstack([self.X, *lags, B])
        if (wide := wide_lags(fit, self.targets, self.X)) is not None:
            at_wide = np.add(fit.problem.widely_lagged, len(sample.names))
            X[:, at_wide] = np.where(np.isnan(wide), X[:, at_wide], wide)
            if (lone := flags.pop("no neighbours", np.False_) & np.isnan(wide[:, 0])).any():
                flags["no neighbours"] = lone
        return replace(self, X=X, flags=flags, pulled=pulled)

    def _links(self, view: Sample) -> sparse.csr_array:
        if not view.setting.panel:
            return links_of(view, self.targets)
        return PanelPositions.of(self.fit, self.targets).links(view)

    @property
    def fixed(self) -> Floats:
        return self.offset + self.levels.effects

    @property
    def trend(self) -> Floats:
        coefficients = np.append(self.fit.beta, self.fit.gamma)
        return self.X @ coefficients[: self.X.shape[1]] + self.fixed

    @property
    def estimation_variance(self) -> Floats:
        """Effects fix the fit at their own means of X, so the slopes' error counts from there."""
        fit, gaps, k = self.fit, self.X, self.X.shape[1]
        if fit.problem.effects:
            columns = np.hstack([fit.X, fit.background.columns(fit.sample)])[:, :k]
            effects = fit.problem.effects if fit.lam else fit.whitened_effects
            scaled = (columns.T * np.sqrt(fit.precision)).T
            gaps = gaps - self.levels.at(effects.levels(scaled))
        return _spread(gaps, fit.forecast_covariance()[0][:k, :k])

    @property
    def weights(self) -> Floats:
        return self.fit.problem.weights_of(self.targets.frame)

    @property
    def effects_variance(self) -> Floats | float:
        return self.fit.sigma2 * self.levels.noise + self.levels.unseen


def predict(fit: Point, targets: Targets, method: str) -> Prediction:
    """``trend`` is X beta alone; ``reduced`` is the mean when no outcome is observed."""
    if method not in METHODS:
        raise DataError(f"The method cannot be {method!r}. Choose from {', '.join(METHODS)}.")
    linked = fit.spatial or (fit.regressors.lagged and fit.background.kind == "none")
    in_periods = fit.model.is_panel or (fit.sample.setting.panel and linked)
    if in_periods or fit.views:
        if method != "best" or targets.weights is not None:
            raise DataError("This model predicts by one method, with the weights of its fit.")
    elif method != "best" and fit.background.kind != "none":
        raise DataError(f"The method {method!r} needs a model without a filter.")
    if in_periods and not fit.views:
        panel = PanelPositions.of(fit, targets)
        rows = NewRows.of(fit, targets, panel)
        mean = rows.trend + panel.received(rows.X, rows.trend, wide_lags(fit, targets, rows.X))
        variance = panel.error_variance(rows.weights) + rows.estimation_variance
        sd = np.sqrt(variance + rows.effects_variance)
        return Prediction(mean, sd, fit.sample.n - fit.size, panel.flags | rows.flags)
    if fit.spatial and not fit.views:
        return _autoregressive(fit, targets, method)
    own = NewRows.of(fit, targets)
    rows = own.linked()
    if fit.views:  # The intervals are conformal.
        return Prediction(rows.trend + rows.pulled, flags=rows.flags)
    variance = fit.sigma2 / rows.weights + rows.estimation_variance + rows.effects_variance
    lone = rows.flags.get("no neighbours") if fit.background.kind == "none" else None
    return _finished(own, rows.trend, variance, lone, method, rows.flags)


def _spread(gradient: Floats, covariance: Floats) -> Floats:
    return np.maximum(np.einsum("ij,ij->i", gradient @ covariance, gradient), 0)


def _autoregressive(fit: Point, targets: Targets, method: str) -> Prediction:
    sample, graph = fit.sample, prediction_graph(fit.sample, targets)
    if graph.n > sample.n:
        rows = NewRows.of(fit, targets)
        fixed, held, free = _holding_lags(rows)
        return _joined(
            rows, Together(fit, rows.X, fixed, rows.weights, graph.matrix, held), free, method
        )

    def chunk(start: int, stop: int) -> Prediction:
        rows = NewRows.of(fit, targets.take(slice(start, stop)))
        joined = join_targets(sample, graph, rows.targets)
        fixed, held, free = _holding_lags(rows)
        joining = Alone(fit, rows.X, fixed, rows.weights, graph.matrix, held, joined)
        return _joined(rows, joining, free, method)

    return Prediction.joined(in_chunks(chunk, len(targets), targets_at_once(graph)))


def _holding_lags(rows: NewRows) -> tuple[Floats, Floats | float, Floats]:
    """Lags with bystanders in them are not those of the outcome's graph, and so act as offsets.

    These are the new rows' and the fitted rows', and the parameters with those lags' at zero.
    """
    fit, values = rows.fit, rows.fit.values
    if (lags := wide_lags(fit, rows.targets, rows.X)) is None:
        return rows.fixed, 0.0, values
    at = np.add(fit.problem.widely_lagged, len(fit.sample.names))
    theta, values[at] = fit.beta[at], 0.0
    return rows.fixed + np.nan_to_num(lags) @ theta, fit.X[:, at] @ theta, values


def _joined(rows: NewRows, joining: Joining, values: Floats, method: str) -> Prediction:
    fit, at = rows.fit, _parameters(rows.fit, values)
    if method == "best":
        mean, variance = joining.conditional(at)
        variance = fit.sigma2 * variance + rows.effects_variance
        if fit.problem.effects:
            variance += rows.estimation_variance
        else:
            variance += _spread(_gradient(fit, joining, values, mean), fit.forecast_covariance()[0])
    else:
        mean, expected = joining.regressors() @ at.beta + joining.offset, fit.trend
        if method == "reduced" and fit.rho:
            expected = fit.multiplier.solve(fit.trend)
            mean = joining.reduced(at, expected)
        variance = np.full(len(mean), np.mean((fit.sample.y - expected) ** 2))
    lone = joining.islands
    flags = rows.flags | ({"no neighbours": lone} if lone.any() else {})
    return _finished(rows, mean, variance, lone, method, flags)


def _finished(
    own: NewRows,
    mean: Floats,
    variance: Floats,
    lone: Bools | None,
    method: str,
    flags: dict[str, Bools],
) -> Prediction:
    """A row whose neighbours are unknown gets average surroundings, with all their variance."""
    fit, sample = own.fit, own.fit.sample
    if lone is not None and lone.any() and method != "trend":
        lagged = fit.X[:, len(sample.names) :] @ fit.beta[len(sample.names) :]
        surroundings = (sample.y - fit.trend + lagged)[sample.graph.counts > 0]
        level = surroundings.mean() if fit.rhos or fit.regressors.lagged else 0.0
        mean[lone], variance[lone] = own.trend[lone] + level, np.mean((surroundings - level) ** 2)
    return Prediction(mean, np.sqrt(variance), fit.forecast_covariance()[1], flags)


def _parameters(fit: Point, values: Floats) -> Parameters:
    k = len(fit.beta)
    spatial = dict(zip(fit.spatial, values[k:], strict=True))
    return Parameters(values[:k], spatial.get("rho", 0.0), spatial.get("lambda", 0.0))


def _gradient(fit: Point, joining: Joining, values: Floats, mean: Floats) -> Floats:
    """How the prediction moves with beta, in which it is linear, and with rho and lambda."""
    columns = [joining.by_coefficient(_parameters(fit, values))]
    for step in _STEP * np.eye(len(fit.values))[len(fit.beta) :]:
        moved = joining.conditional(_parameters(fit, values + step), variance=False)[0]
        columns.append(((moved - mean) / _STEP)[:, None])
    return np.hstack(columns)
