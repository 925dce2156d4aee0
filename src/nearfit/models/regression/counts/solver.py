"""Newton's method for a generalised linear model, choosing theta and the smoothness on the way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from nearfit.errors import DataError
from nearfit.models.regression.counts.families import Distribution
from nearfit.models.regression.counts.response import Response
from nearfit.models.regression.filters.smoothing import choose_penalty
from nearfit.numerics.absorb import Effects
from nearfit.numerics.arrays import Floats, Ints

_MOST_STEPS, _MOST_HALVINGS = 200, 30
# The choice of smoothness can cycle between near ties, so after this many steps it stands.
_MOST_SMOOTHINGS = 25
_SETTLED, _SMOOTHNESS_SETTLED = 1e-8, 1e-4


class Unbounded(Exception):
    """The likelihood rises for ever along ``direction``, as some rows are fitted exactly."""

    def __init__(self, direction: Floats) -> None:
        self.direction = direction


@dataclass(frozen=True, eq=False)
class Solution:
    coefficients: Floats
    penalty: Floats
    distribution: Distribution


def solve(
    Z: Floats,
    response: Response,
    family: str,
    penalties: Floats,
    quasi: bool = False,
    groups: Sequence[Ints] = (),
    ridge: Floats | float = 0.0,
) -> Solution:
    """Maximise the penalised likelihood for well-scaled columns Z, shape (n, p).

    The strengths of ``penalties`` (q, p) are chosen by REML on each step's working regression,
    allowing for overdispersion if ``quasi``. ``ridge`` is a fixed penalty on the diagonal.
    Each step absorbs the effects of ``groups`` afresh, with its own weights.
    """
    at = _start(response, family == "binomial")
    beta, penalty, edf = np.zeros(Z.shape[1]), np.zeros(Z.shape[1]) + ridge, 0.0
    step, smoothing = beta, bool(len(penalties))
    for count in range(_MOST_STEPS):
        roots = np.sqrt(at.curvature)
        rows = Z * roots[:, None]
        # After the first step, the rows' level is in beta and so costs the criterion no digits.
        working = at.score / roots + (roots * (at.eta - response.offset) if count == 0 else 0)
        means = np.zeros((1, Z.shape[1] + 1))
        if effects := Effects(groups, roots):
            means = effects.part(np.column_stack([rows, working]))
            rows, working = rows - roots[:, None] * means[:, :-1], working - roots * means[:, -1]
        try:
            if smoothing:
                held = penalties.any(axis=0)
                scale = (
                    max(float(at.pearson @ at.pearson) / (len(Z) - edf - effects.parameters), 1)
                    if quasi
                    else 1.0
                )
                outcome = working + rows @ (beta * held)
                penalty = choose_penalty(rows, outcome, penalties, scale) + ridge
            root = linalg.cholesky(rows.T @ rows + np.diag(penalty))
        except linalg.LinAlgError:
            raise Unbounded(step) from None
        gradient = rows.T @ working - penalty * beta
        step = linalg.cho_solve((root, False), gradient)
        move = Z @ step + means @ np.append(-step, 1)
        moved = float(np.abs(move).max())
        if count and moved > 0.3 and at.score @ move - penalty * beta @ step < 1e-9:
            raise Unbounded(step)
        beta, at = _advance(at, move, beta, step, penalty, first=count == 0)
        leverage: Floats | float = 0.0
        if len(penalties) and (family == "negbin" or quasi):
            leverage = np.sum(linalg.solve_triangular(root, rows.T, trans="T") ** 2, axis=0)
            edf = float(np.sum(leverage))
        before = at.theta
        if family == "negbin":
            at = replace(at, theta=at.best_theta(leverage))
        steady = abs(1 / (before or np.inf) - 1 / (at.theta or np.inf)) * (at.theta or 1) < 1e-6
        if count and moved < _SETTLED and steady:
            return Solution(beta, penalty, at)
        smoothing = smoothing and moved > _SMOOTHNESS_SETTLED and count < _MOST_SMOOTHINGS
    raise DataError(
        f"The {family} model did not converge in {_MOST_STEPS} steps, so it has no estimates. "
        "Use fewer terms or a simpler filter, and check the outcome for extreme values."
    )


def _start(response: Response, binomial: bool) -> Distribution:
    y = response.y
    if binomial:
        return Distribution(response, np.log((y + 0.5) / (response.trials - y + 0.5)), True)
    return Distribution(response, np.log(y + 0.1 * y.mean()), False)


def _advance(
    at: Distribution, move: Floats, beta: Floats, step: Floats, penalty: Floats, first: bool
) -> tuple[Floats, Distribution]:
    """Take the step, halved until it does no harm. The starting point is no fit to compare with."""
    before = np.inf if first else at.deviance + penalty @ beta**2
    rounding = 1e-10 * (abs(before) + at.response.y.sum())
    for halvings in range(_MOST_HALVINGS):
        tried = beta + step / 2**halvings
        after = replace(at, eta=(at.response.offset if first else at.eta) + move / 2**halvings)
        if after.deviance + penalty @ tried**2 <= before + rounding:
            break
    return tried, after
