"""Effects in a model whose outcomes spill over (LeSage and Pace 2009).

A change in a column moves the outcome by S = (I - rho W)^-1 (beta I + theta W), which equals
beta I + (rho beta + theta) G with G = W (I - rho W)^-1. The direct impact is the mean of S's
diagonal and the total impact the mean of its column sums. Intervals are by the delta method.
"""

from dataclasses import dataclass

import numpy as np

from nearfit.data.slopes import variable_slopes
from nearfit.errors import DataError, suggestion
from nearfit.models.linear.fitted import LinearFit
from nearfit.models.regression.regressors import slope_columns
from nearfit.models.summary import Impact
from nearfit.numerics.arrays import Floats
from nearfit.numerics.sparse.signs import probe_blocks
from nearfit.stats.inference import Quantity

MOST_ORDERS = 20
# Rows times probes for the diagonal of G: exact up to 1,000 rows.
_PROBE_ENTRIES = 1_000_000
_FEWEST_PROBES = 4


@dataclass(frozen=True)
class _Reach:
    """Means of the diagonal and the column sums of G, and their derivatives in rho."""

    direct: float | Floats = 0.0
    total: float | Floats = 0.0
    direct_slope: float | Floats = 0.0
    total_slope: float | Floats = 0.0

    def values(self) -> Floats:
        return np.array([self.direct, self.total, self.direct_slope, self.total_slope])


def by_term(fit: LinearFit) -> dict[str, Impact]:
    reach = _average_reach(fit)
    names = fit.regressors.own
    return {names[j]: _impact(fit, [j], 1.0, reach) for j in slope_columns(names)}


def by_order(fit: LinearFit, orders: int) -> dict[tuple[str, str], Impact]:
    """The part of each impact that travels 0, 1, ... ``orders`` links, and the rest."""
    if not 1 <= orders <= MOST_ORDERS:
        raise DataError(f"orders must be from 1 to {MOST_ORDERS}, not {orders}.")
    if not fit.spills_over:
        raise DataError("Nothing spills over in this model, so its impacts have no orders.")
    sample, rho, rest = fit.sample, fit.rho or 0.0, _average_reach(fit).values()
    diagonals, sums = sample.system.power_traces(orders) / sample.n, np.ones(sample.n)
    parts = {"0": _Reach()}
    for q in range(1, orders + 1):
        sums = sample.graph.lag(sums)
        means = np.array([diagonals[q], sums.mean()])
        slope = (q - 1) * rho ** max(q - 2, 0)
        parts[str(q)] = _Reach(*rho ** (q - 1) * means, *slope * means)
        rest = rest - parts[str(q)].values()
    parts["beyond"] = _Reach(*rest) if fit.rho else _Reach()
    names = fit.regressors.own
    return {
        (names[j], order): _impact(fit, [j], float(order == "0"), part)
        for j in slope_columns(names)
        for order, part in parts.items()
    }


def by_variable(fit: LinearFit, several_terms_only: bool = False) -> dict[str, Impact]:
    """Each variable's impacts through all its terms, averaged over the rows."""
    effects, local = {}, None
    encoder = fit.sample.design.encoder
    for name, columns, slopes in variable_slopes(encoder, fit.sample.frame, several_terms_only):
        if local is None:
            average, local = _average_reach(fit).values(), _local_reach(fit)
        mean = slopes.mean(axis=0)
        # Only the departure from the average needs the estimated diagonal.
        reach = np.outer(average, mean) + local @ (slopes - mean) / len(slopes)
        effects[name] = _impact(fit, columns, mean, _Reach(*reach))
    return effects


def spillover(fit: LinearFit, name: str, position: int) -> Floats:
    """The change in every outcome when a term or variable rises by one at one row."""
    _require_stable(fit)
    sample, names = fit.sample, fit.regressors.own
    row = sample.frame.iloc[[position]]
    changes = {names[j]: ([j], np.ones(1)) for j in slope_columns(names)}
    changes |= {v: (js, d[0]) for v, js, d in variable_slopes(sample.design.encoder, row)}
    if name not in changes:
        raise DataError(
            f"{name!r} is not a term or variable of the model.{suggestion(name, changes)}"
        )
    columns, slopes = changes[name]
    beta, theta = (part[columns] @ slopes for part in fit.regressors.split(fit.beta))
    source = np.zeros(sample.n)
    source[position] = 1.0
    if not fit.spills_over:
        return beta * source
    return sample.system.solve(fit.rho or 0.0, beta * source + theta * sample.graph.lag(source))


def _require_stable(fit: LinearFit) -> None:
    if "rho" in fit.at_bound:
        raise DataError(f"rho = {fit.rho:.6g} lies at the edge of its range: there are no impacts.")


def _average_reach(fit: LinearFit) -> _Reach:
    _require_stable(fit)
    if not fit.spills_over:
        return _Reach()
    sample = fit.sample
    if fit.rho is None:
        return _Reach(total=float(np.mean(sample.graph.row_sums)))
    system, rho, n = sample.system, fit.rho, sample.n
    sums = np.asarray(sample.graph.row_sums)
    if np.ptp(sums) <= 1e-12 * sums[0]:
        total = sums[0] / (1 - rho * sums[0])
        total_slope = total**2
    else:
        once = system.solve(rho, sums)
        total, total_slope = once.mean(), system.solve(rho, sample.graph.lag(once)).mean()
    return _Reach(system.trace(rho) / n, total, system.trace_product(rho, rho) / n, total_slope)


def _local_reach(fit: LinearFit) -> Floats:
    """What :class:`_Reach` averages, for each row: shape (4, n)."""
    sample = fit.sample
    local = np.zeros((4, sample.n))
    if not fit.spills_over:
        return local
    W = sample.graph.matrix
    local[1] = W.sum(axis=0)
    if fit.rho is None:
        return local
    system, rho = sample.system, fit.rho
    local[1] = system.solve(rho, local[1], transpose=True)
    local[3] = system.solve(rho, W.T @ local[1], transpose=True)
    # G = W + rho W^2 + rho^2 W^2 G: the first two terms, which hold most of the noise, are exact.
    returns = W.multiply(W.T).sum(axis=1)
    local[0], local[2] = rho * returns, returns
    for probes in probe_blocks(fit.residuals, max(_PROBE_ENTRIES // sample.n, _FEWEST_PROBES)):
        once = system.solve(rho, W @ (W @ (W @ probes)))
        far = np.einsum("ij,ij->i", probes, once)
        local[0] += rho**2 * far
        twice = system.solve(rho, W @ once)
        local[2] += 2 * rho * far + rho**2 * np.einsum("ij,ij->i", probes, twice)
    return local


def _impact(fit: LinearFit, columns: list[int], own: float | Floats, reach: _Reach) -> Impact:
    """The sum over ``columns`` of own * beta + reach * (rho beta + theta), with its variance."""
    k, rho = len(fit.beta), fit.rho or 0.0
    beta, theta = (part[columns] for part in fit.regressors.split(fit.beta))
    lagged = list(fit.regressors.lagged)

    def linearised(own: float | Floats, mean: float | Floats, slope: float | Floats) -> Quantity:
        by_beta, by_theta = np.zeros((2, len(fit.regressors.own)))
        by_beta[columns], by_theta[columns] = own + rho * mean, mean
        gradient = np.zeros(len(fit.covariance))
        gradient[:k] = np.concatenate([by_beta, by_theta[lagged]])
        if fit.rho is not None:
            gradient[k] = np.sum(beta * mean + (rho * beta + theta) * slope)
        return fit.combination(float(gradient[:k] @ fit.beta), gradient)

    return Impact(
        direct=linearised(own, reach.direct, reach.direct_slope),
        indirect=linearised(
            0.0, reach.total - reach.direct, reach.total_slope - reach.direct_slope
        ),
        total=linearised(own, reach.total, reach.total_slope),
    )
