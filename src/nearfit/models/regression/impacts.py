"""Effects in a model whose outcomes spill over (LeSage and Pace 2009).

A change in a column moves the outcome by S (beta I + sum_j theta_j W_j), which equals
beta I + sum_j (rho_j beta + theta_j) G_j. The direct impact is the mean of that matrix's diagonal,
and the total impact the mean of its column sums. Intervals are by the delta method.
"""

import numpy as np
import pandas as pd

from nearfit.data.slopes import variable_slopes
from nearfit.errors import DataError
from nearfit.models.regression.point import Point
from nearfit.models.regression.regressors import slope_columns
from nearfit.models.summary import Impact
from nearfit.numerics.arrays import Floats
from nearfit.stats.inference import Quantity

MOST_ORDERS = 20


def by_term(fit: Point) -> dict[str, Impact]:
    reach, names = _average_reach(fit)[..., None], fit.regressors.own
    return {names[j]: _impact(fit, [j], 1.0, reach) for j in slope_columns(names)}


def by_order(fit: Point, orders: int) -> dict[tuple[str, str], Impact]:
    """The part of each impact that travels 0, 1, ... ``orders`` links, and the rest."""
    if not 1 <= orders <= MOST_ORDERS:
        raise DataError(f"orders must be from 1 to {MOST_ORDERS}, not {orders}.")
    if not fit.spills_over:
        raise DataError("Nothing spills over in this model, so its impacts have no orders.")
    if fit.views:
        raise DataError("With several lags, impacts have no orders. Leave them out.")
    sample, rho, rest = fit.sample, fit.rho or 0.0, _average_reach(fit)
    diagonals, sums = sample.system.power_traces(orders) / sample.n, np.ones(sample.n)
    parts = {"0": 0 * rest}
    for q in range(1, orders + 1):
        sums = sample.graph.lag(sums)
        factors = [rho ** (q - 1), (q - 1) * rho ** max(q - 2, 0)][: rest.shape[-1]]
        parts[str(q)] = np.outer([diagonals[q], sums.mean()], factors)[:, None]
        rest = rest - parts[str(q)]
    parts["beyond"] = rest * bool(fit.rho)
    names = fit.regressors.own
    return {
        (names[j], order): _impact(fit, [j], float(order == "0"), part[..., None])
        for j in slope_columns(names)
        for order, part in parts.items()
    }


def by_variable(
    fit: Point, frame: pd.DataFrame, several_terms_only: bool = False
) -> dict[str, Impact]:
    """Each variable's impacts through all its terms, averaged over the rows as in ``frame``."""
    effects, encoder = {}, fit.sample.design.encoder
    for name, columns, slopes in variable_slopes(encoder, frame, several_terms_only):
        mean = slopes.mean(axis=0)
        reach = _average_reach(fit)[..., None] * mean
        if fit.spills_over:  # Only the departure from the average needs the estimated diagonal.
            reach += fit.multiplier.local(fit.residuals) @ (slopes - mean) / len(slopes)
        effects[name] = _impact(fit, columns, mean, reach)
    return effects


def require_stable(fit: Point) -> None:
    if not fit.is_stable:
        lags = "The lags together lie" if fit.views else f"rho = {fit.rho:.6g} lies"
        raise DataError(f"{lags} at or past the edge of the range: there are no impacts.")


def _average_reach(fit: Point) -> Floats:
    require_stable(fit)
    return fit.multiplier.average(fit.residuals) if fit.spills_over else np.zeros((2, 1, 1))


def _impact(fit: Point, columns: list[int], own: float | Floats, reach: Floats) -> Impact:
    """The sum over ``columns`` of own * beta + sum_j reach_j (rho_j beta + theta_j).

    ``reach`` is as :meth:`Multiplier.local`, with the columns for its last axis.
    """
    regressors, uncertainty = fit.regressors, fit.uncertainty
    beta, theta = (part[..., columns] for part in regressors.split(fit.beta))
    rhos = np.array(fit.rhos or np.zeros(len(theta)))[:, None]

    def linearised(own: float | Floats, reach: Floats) -> Quantity:
        by_beta, by_theta = regressors.split(np.zeros(len(fit.beta)))
        by_beta[columns] = own + np.sum(rhos * reach[:, 0], axis=0)
        by_theta[:, columns] = reach[:, 0]
        gradient = np.append(by_beta, [by_theta[pair] for pair in regressors.pairs])
        by_rho = np.einsum("jc,jlc->l", rhos * beta + theta, reach[:, 1:])
        by_rho += (reach[:, 0] @ beta)[: len(by_rho)]
        return uncertainty.quantity(gradient @ fit.beta, np.append(gradient, by_rho))

    direct, total = reach
    return Impact(linearised(own, direct), linearised(0.0, total - direct), linearised(own, total))
