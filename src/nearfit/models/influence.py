"""Rows that decide a result on their own."""

from collections.abc import Collection

import numpy as np

from nearfit.errors import DataError
from nearfit.models.base import Fitted, Model
from nearfit.models.summary import DecisiveRow
from nearfit.resampling.sample import Sample
from nearfit.stats.inference import LEVEL, Quantity

MOST_REFITS = 3
_FAR_SHARE = 0.25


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
    rows = [int(row) for row in np.argsort(-share)[:MOST_REFITS] if share[row] > _FAR_SHARE]
    return [row for row in rows if X[row] @ inverse @ X[row] + 1 / sample.n < 1 - 1e-8]


def decisive_rows(
    fit: Fitted, model: Model, coefficients: dict[str, Quantity]
) -> tuple[tuple[DecisiveRow, ...], tuple[str, ...]]:
    """Rows without which a coefficient moves by over a standard error and changes its verdict.

    The candidates are the model's own, or else rows with far-off predictors. Each is confirmed by
    a refit, and gets a note.
    """
    before = {term: e for term, e in coefficients.items() if e.p is not None}
    candidates = fit.influential_rows() if before else []
    found, notes = [], []
    for position in _far_rows(fit.sample, before.keys()) if candidates is None else candidates:
        try:
            rest = fit.sample.take(np.delete(np.arange(fit.sample.n), position))
            estimates = model.fit(rest).summarise().coefficients
        except DataError:
            continue  # The model does not exist without this row, so there is nothing to compare.
        without = {
            term: after
            for term, after in estimates.items()
            if "Intercept" not in term and term in before and _overturned(before[term], after)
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


def _verdict(estimate: Quantity) -> float:
    significant = estimate.p is not None and estimate.p < 1 - LEVEL
    return float(np.sign(estimate.estimate)) if significant else 0.0


def _overturned(before: Quantity, after: Quantity) -> bool:
    se = min(before.se or np.inf, after.se or np.inf)
    return abs(before.estimate - after.estimate) > se and _verdict(before) != _verdict(after)


def _brief(estimate: Quantity) -> str:
    p = "" if estimate.p is None else f" (p = {estimate.p:.2g})"
    return f"{estimate.estimate:.3g}{p}"
