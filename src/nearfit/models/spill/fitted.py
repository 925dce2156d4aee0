"""A plain regression, refitted with its terms' means over neighbourhoods of several scales."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from nearfit.errors import DataError
from nearfit.models.calibration import calibrated_errors
from nearfit.models.regression.estimators.equation import endogenous_columns
from nearfit.models.regression.filters.smoothing import PenalisedSpace
from nearfit.models.regression.gaussian import require_residual_variation
from nearfit.models.regression.point import Point
from nearfit.models.regression.regressors import screened_columns, slope_columns
from nearfit.models.spill.prior import prior_variance, shapes
from nearfit.models.spill.scales import Scale, nested_scales
from nearfit.models.spill.whitening import fit_whitener
from nearfit.models.spill.working import Working
from nearfit.numerics.arrays import Floats, Ints
from nearfit.stats.covariance.estimate import Estimate
from nearfit.stats.covariance.laws import Uncertainty
from nearfit.stats.covariance.sandwich import Errors
from nearfit.stats.inference import LEVEL, Quantity


@dataclass(frozen=True, eq=False)
class SpillFit:
    """Parameter i belongs to the formula's column ``column[i]``, averaged over the scale
    ``scale[i]``, which is -1 for a row's own value. Counts are on the scale of their link.

    The methods take ``change`` (k,): by how much each of the formula's columns moves.
    """

    scales: tuple[str, ...]
    column: Ints
    scale: Ints
    shaped: tuple[Uncertainty, ...]  # under the prior, by each kind of errors
    free: tuple[Uncertainty, ...]  # with no prior

    def effect(self, change: Floats, own: float, nearby: Floats | float) -> Quantity:
        """When a row moves by ``own`` times the change, and its mean at each scale by ``nearby``
        times it.

        The shaped estimate is the better test of a spillover, but falls short of a wide one. So
        its interval is stretched over the free one's, except back towards no spillover once one
        is shown.
        """
        gradient = self._gradient(change, own, nearby)
        shaped, free = _widest(self.shaped, gradient), _widest(self.free, gradient)
        if shaped.se is None or free.se is None:
            return Quantity(shaped.estimate)
        direction = 0.0
        if np.any(nearby):
            test = _widest(self.shaped, self._gradient(change, 0.0, 1.0))
            direction = test.estimate * (test.p is not None and test.p < 1 - LEVEL)
        ends = np.array([[shaped.low, shaped.high], [free.low, free.high]], float)
        low = ends[0, 0] if direction > 0 else ends[:, 0].min()
        high = ends[0, 1] if direction < 0 else ends[:, 1].max()
        p = shaped.p or 0.0
        if p < 1 - LEVEL and direction * shaped.estimate <= 0:
            p = max(p, free.p or 0.0) if free.estimate * shaped.estimate > 0 else 1.0
        se = shaped.se * (high - low) / np.ptp(ends[0])
        return Quantity(shaped.estimate, float(se), p, float(low), float(high))

    def _gradient(self, change: Floats, own: float, nearby: Floats | float) -> Floats:
        moved = np.append(np.broadcast_to(nearby, len(self.scales)), own)
        return change[self.column] * moved[self.scale]

    def own(self, change: Floats) -> Quantity:
        return self.effect(change, 1.0, 0.0)

    def neighbours(self, change: Floats) -> Quantity | None:
        """None if the columns have no neighbours' means of their own."""
        averaged = change[self.column[self.scale >= 0]].any()
        return self.effect(change, 0.0, 1.0) if averaged else None

    def total(self, change: Floats) -> Quantity:
        return self.effect(change, 1.0, 1.0)


def _widest(kinds: Sequence[Uncertainty], gradient: Floats) -> Quantity:
    found = (each.quantity(gradient @ each.values, gradient) for each in kinds)
    return max(found, key=lambda quantity: np.inf if quantity.se is None else quantity.se)


@dataclass(frozen=True, eq=False)
class _Columns:
    """The formula's columns and their means, each in ``units`` of its column's spread."""

    values: Floats
    instruments: Floats | None
    units: Floats
    column: Ints
    scale: Ints
    priors: dict[str, float]

    @classmethod
    def of(cls, fit: Point, scales: Iterable[Scale], averaged: Sequence[int]) -> "_Columns":
        sample, problem, slopes = fit.sample, fit.problem, slope_columns(fit.sample.names)
        k, given = len(sample.names), sample.design.instruments
        own = [j for j in problem.estimated if j < k]
        X, units = sample.X.copy(), np.ones(k)
        units[slopes] = X[:, slopes].std(axis=0)
        X[:, slopes] = (X[:, slopes] - X[:, slopes].mean(axis=0)) / units[slopes]
        outside = [] if given is None else [given - given.mean(axis=0)]
        # The columns may take half of the rows' degrees of freedom.
        room = ((sample.n - problem.absorbed) // 2 - len(own)) // max(len(averaged), 1)
        means, priors = [], dict[str, float]()
        for scale in scales:
            if len(priors) < room and scale.name not in priors:
                priors[scale.name] = scale.prior
                means.append(scale.means(X[:, averaged]))
                outside += [scale.means(first) for first in outside[:1]]
        if not means:
            raise DataError("the rows are too few to tell own effects from the neighbours'.")
        kept = problem.independent(X[:, own], candidates := np.hstack(means))
        values = np.hstack([X[:, own], candidates[:, kept]])
        column = np.append(own, np.tile(averaged, len(means))[kept]).astype(np.intp)
        at = np.append(np.full(len(own), -1), kept // max(len(averaged), 1))
        instruments = None
        if outside:
            exogenous = ~endogenous_columns(fit.model, sample)[column]
            instruments = np.hstack([values[:, exogenous], *outside])
        return cls(values, instruments, units[column], column, at, priors)


def fit_spill(
    fit: Point, scales: Iterable[Scale] | None = None, averaged: Sequence[int] | None = None
) -> SpillFit:
    """``fit`` has no rho, lambda or filter. Its columns ``averaged`` get means over the ``scales``.

    The errors are calibrated; if ``fit`` has another kind, no interval is narrower than by that.
    """
    sample, problem = fit.sample, fit.problem
    columns = _Columns.of(
        fit,
        nested_scales(sample) if scales is None else scales,
        screened_columns(sample) if averaged is None else averaged,
    )
    working = Working.of(fit, columns.values, columns.instruments)
    require_residual_variation(sample, working.residuals @ working.residuals, working.y)
    whitener = fit_whitener(sample, working.space.Q, working.residuals, working.roots)
    working = working.whitened(whitener)
    estimates = [_estimate(working, columns, problem.absorbed, shaped) for shaped in (True, False)]
    calibrated = calibrated_errors(sample, working.groups, working.roots**2)
    if calibrated is None:
        raise DataError("the rows lie at too few places.")
    kinds: list[Errors] = [calibrated] + [fit.errors] * (fit.model.errors != "calibrated")
    shaped, free = (tuple(kind.uncertainty(each) for kind in kinds) for each in estimates)
    return SpillFit(tuple(columns.priors), columns.column, columns.scale, shaped, free)


def _estimate(working: Working, columns: _Columns, absorbed: int, shaped: bool) -> Estimate:
    """Least squares; if ``shaped``, under the prior, whose variance is part of the estimate's."""
    n, count = working.X.shape
    sigma2 = working.residuals @ working.residuals / (n - count - absorbed)
    covariance, priors = sigma2 * working.space.inverse_gram, np.array([*columns.priors.values()])
    turn, penalty, nearby = np.eye(count), np.zeros(count), columns.scale >= 0
    for j in np.unique(columns.column[nearby]):
        at = np.flatnonzero(nearby & (columns.column == j))
        if shaped and len(at) > 1:
            block, shares = np.ix_(at, at), priors[columns.scale[at]]
            shares = shares / shares.sum()
            variance = prior_variance(working.coefficients[at], covariance[block], shares)
            turn[block], penalty[at[1:]] = shapes(shares), sigma2 / variance
    space = PenalisedSpace.penalised(working.projected @ turn, penalty)
    coefficients = turn @ space.coefficients(working.y)
    residuals, df = working.y - working.X @ coefficients, space.residual_df - absorbed
    return Estimate(
        parameters=coefficients / columns.units,
        bread=turn @ space.root_inverse / columns.units[:, None],
        columns=space.Q,
        residuals=residuals,
        information=residuals @ residuals / df * np.eye(count),
        size=n - df,
        df=df,
        space=space,
        absorb=working.effects.remove,
    )
