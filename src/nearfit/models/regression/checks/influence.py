"""Rows that decide a result on their own."""

from collections.abc import Callable, Collection
from typing import cast

import numpy as np

from nearfit.errors import DataError
from nearfit.models.base import Fitted, Model
from nearfit.models.linear.fitted import LinearFit
from nearfit.models.regression.regressors import INTERCEPT
from nearfit.models.summary import DecisiveRow
from nearfit.resampling.sample import Sample
from nearfit.stats.inference import LEVEL, Quantity

_MOST_REFITS = 3
_CRITICAL = 1.96
_FAR_SHARE = 0.25

Found = tuple[tuple[DecisiveRow, ...], tuple[str, ...]]


def decisive_rows(fit: LinearFit, model: Model) -> Found:
    """Rows without which a coefficient moves by over a standard error and changes its verdict.

    The one-step deletion formula finds the candidates; each is confirmed by a refit.
    """
    return _confirmed(
        fit, model, _candidates(fit), fit.estimates[0], lambda f: cast(LinearFit, f).estimates[0]
    )


def decisive_far_rows(fit: Fitted, model: Model, before: dict[str, Quantity]) -> Found:
    """The same for a model with no deletion formula: the candidates have far-off predictors."""
    tested = {term: e for term, e in before.items() if e.p is not None}
    rows = _far_rows(fit.sample, tested.keys()) if tested else []
    return _confirmed(fit, model, rows, tested, lambda refit: refit.summarise().coefficients)


def _far_rows(sample: Sample, terms: Collection[str]) -> list[int]:
    """Rows that hold much of what is known about a number's coefficient (partial leverage)."""
    varying = np.flatnonzero(np.ptp(sample.X, axis=0) > 0)
    X = sample.X[:, varying]
    # In a rare category every row is far, by design.
    numbers = ((X != 0) & (X != 1)).any(axis=0) & np.isin(sample.names, list(terms))[varying]
    if not numbers.any():
        return []
    X -= X.mean(axis=0)
    X /= np.linalg.norm(X, axis=0)
    inverse = np.linalg.pinv(X.T @ X, hermitian=True)
    pull = (X @ inverse[:, numbers]) ** 2
    share = (pull / pull.sum(axis=0)).max(axis=1)
    rows = [int(row) for row in np.argsort(-share)[:_MOST_REFITS] if share[row] > _FAR_SHARE]
    return [row for row in rows if X[row] @ inverse @ X[row] + 1 / sample.n < 1 - 1e-8]


def _confirmed(
    fit: Fitted,
    model: Model,
    candidates: list[int],
    before: dict[str, Quantity],
    estimates_of: Callable[[Fitted], dict[str, Quantity]],
) -> Found:
    found, notes = [], []
    for position in candidates:
        try:
            rest = fit.sample.take(np.delete(np.arange(fit.sample.n), position))
            estimates = estimates_of(model.fit(rest))
        except DataError:
            continue  # The model does not exist without this row, so there is nothing to compare.
        without = {
            term: after
            for term, after in estimates.items()
            if INTERCEPT not in term and term in before and _overturned(before[term], after)
        }
        if without:
            row = fit.sample.label(position)
            found.append(DecisiveRow(row, without))
            changes = "; ".join(
                f"{term} goes from {_brief(before[term])} to {_brief(after)}"
                for term, after in without.items()
            )
            notes.append(
                f"One row decides a result of the {model.name} model. Without {row}, {changes}."
            )
    return tuple(found), tuple(notes)


def _candidates(fit: LinearFit) -> list[int]:
    space, e = fit.space, fit.innovations
    room = 1 - space.leverage
    # A row with a dummy of its own decides that dummy by design.
    deleted = np.divide(e, room, out=np.zeros_like(e), where=room > 1e-8)
    # No coefficient can move by more standard errors than this, so few rows need a closer look.
    variance = np.maximum(e @ e - deleted * e, 1e-12 * (e @ e)) / max(space.residual_df - 1, 1)
    rows = np.flatnonzero(deleted**2 * space.leverage > variance)
    pull = space.Q[rows] @ space.root_inverse.T
    shift = pull * deleted[rows, None]
    gram = np.diag(space.inverse_gram)
    z_before = fit.beta / np.sqrt(gram * fit.sigma2)
    z_after = (fit.beta - shift) / np.sqrt(
        variance[rows, None] * (gram + pull**2 / room[rows, None])
    )
    moved = np.abs(shift) / np.sqrt(gram * variance[rows, None])
    # The margin lets through rows that robust errors or a new rho may carry over the line.
    settled = (z_before * z_after > 0) & (np.minimum(abs(z_before), abs(z_after)) > 2 * _CRITICAL)
    slopes = np.array([INTERCEPT not in name for name in fit.regressors.names])
    score = np.where(~settled & slopes, moved, 0).max(axis=1, initial=0)
    return [int(rows[i]) for i in np.argsort(-score)[:_MOST_REFITS] if score[i] > 1]


def _verdict(estimate: Quantity) -> float:
    significant = estimate.p is not None and estimate.p < 1 - LEVEL
    return float(np.sign(estimate.estimate)) if significant else 0.0


def _overturned(before: Quantity, after: Quantity) -> bool:
    se = min(before.se or np.inf, after.se or np.inf)
    return abs(before.estimate - after.estimate) > se and _verdict(before) != _verdict(after)


def _brief(estimate: Quantity) -> str:
    p = "" if estimate.p is None else f" (p = {estimate.p:.2g})"
    return f"{estimate.estimate:.3g}{p}"
