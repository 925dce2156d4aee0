"""Least squares with diagonal penalties, whose strengths are chosen by REML (Wood 2011)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.optimize import minimize

from nearfit.numerics.arrays import Floats
from nearfit.numerics.least_squares import ColumnSpace

# Log strengths, measured against the mean diagonal of the Gram matrix.
_BOUNDS = (-14.0, 20.0)
_STARTS = (-6.0, -2.0, 2.0, 6.0, 10.0)


@dataclass(frozen=True, eq=False)
class PenalisedSpace(ColumnSpace):
    """The data's rows of Q, where QR is X stacked on the root of a penalty.

    ``inverse_gram`` is then the Bayesian covariance over the error variance. ``hat`` holds the
    leverages of the whole model, even when Q keeps only some of its columns.
    """

    hat: Floats

    @classmethod
    def penalised(cls, X: Floats, penalty: Floats) -> "PenalisedSpace":
        whole = ColumnSpace.of(np.vstack([X, np.diag(np.sqrt(penalty))[penalty > 0]]))
        Q = whole.Q[: len(X)]
        return cls(Q, whole.R, np.einsum("ij,ij->i", Q, Q))

    @cached_property
    def leverage(self) -> Floats:
        return self.hat

    @property
    def effective_parameters(self) -> float:
        return round(float(self.hat.sum()), 8)

    @property
    def residual_df(self) -> float:  # type: ignore[override]
        return len(self.hat) - self.effective_parameters

    def last(self, count: int) -> "PenalisedSpace":
        """The last columns, with the earlier ones partialled out."""
        return PenalisedSpace(self.Q[:, -count:], self.R[-count:, -count:], self.hat)


def choose_penalty(X: Floats, y: Floats, penalties: Floats, scale: float | None = None) -> Floats:
    """The sum of the rows of ``penalties`` (q, columns), each at the strength REML gives it.

    The errors have variance ``scale``, or an unknown one.
    """
    if not len(penalties):
        return np.zeros(X.shape[1])
    gram, moment, total = X.T @ X, X.T @ y, float(y @ y)
    held = penalties.any(axis=0)
    penalties = penalties * np.diag(gram)[held].mean()
    df = len(y) - np.count_nonzero(~held)

    def criterion(logs: Floats) -> tuple[float, Floats]:
        parts = np.exp(logs)[:, None] * penalties
        penalty = parts.sum(axis=0)
        root = linalg.cholesky(gram + np.diag(penalty), check_finite=False)
        inverse = linalg.lapack.dtrtri(root)[0]
        beta = inverse @ (moment @ inverse)
        squares = max(total - beta @ moment, 1e-14 * total)
        misfit = df * np.log(squares / total) if scale is None else (squares - total) / scale
        value = misfit + 2 * np.log(np.diag(root)).sum() - np.log(penalty[held]).sum()
        slopes = beta**2 / (scale or squares / df) + np.sum(inverse**2, axis=1)
        return value, parts[:, held] @ (slopes[held] - 1 / penalty[held])

    start = min((np.full(len(penalties), s) for s in _STARTS), key=lambda s: criterion(s)[0])
    options = {"ftol": 1e-12, "gtol": 1e-5}
    found = minimize(criterion, start, jac=True, bounds=[_BOUNDS] * len(start), options=options)
    return np.exp(found.x) @ penalties


def widened(penalties: Floats, count: int) -> Floats:
    """The penalties of a filter's columns, followed by ``count`` free ones."""
    return np.pad(penalties, ((0, 0), (0, count)))


def standardising(X: Floats) -> Floats:
    """T such that the columns of X T are orthogonal with mean square 1, whatever their units."""
    return ColumnSpace.of(X).root_inverse * np.sqrt(len(X))
