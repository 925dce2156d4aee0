"""Intervals for a reaction: of any sum of it, and of each of very many rows."""

from collections.abc import Callable

import numpy as np
from scipy import special

from nearfit.models.whatif.scenario import Reaction
from nearfit.numerics.arrays import Floats
from nearfit.stats.covariance.laws import Uncertainty
from nearfit.stats.inference import LEVEL, Quantity

_Z = float(special.ndtri((1 + LEVEL) / 2))
_MOST_LAWS, _MOST_LOG = 128, 20
# Two gradients whose estimates correlate this well have the same law.
_ALIKE = 0.9999


def summed(reaction: Reaction, uncertainty: Uncertainty | None, weights: Floats) -> Quantity:
    value = float(weights @ reaction.values)
    if uncertainty is None or reaction.gradients is None:
        return Quantity(value)
    found, noise = (
        uncertainty.quantity(value, weights @ reaction.gradients),
        reaction.noise(weights),
    )
    if found.se is None or found.high is None or not noise:
        return found
    # The levels multiply the change, and so have no say in whether it is zero: p stays.
    margin = float(np.hypot(found.high - value, _Z * noise**0.5))
    return Quantity(value, (found.se**2 + noise) ** 0.5, found.p, value - margin, value + margin)


def by_row(reaction: Reaction, uncertainty: Uncertainty) -> tuple[Floats, Floats, Floats]:
    """Each row's standard error, and the two ends of its interval."""
    assert reaction.gradients is not None
    errors, margins = _delta_method(reaction.gradients, uncertainty)
    # A level multiplies the change, and its error is nearer normal in logs.
    values, signs = reaction.values, np.sign(reaction.values)
    logs = np.minimum(_Z * np.sqrt(reaction.row_noise) / np.where(signs, abs(values), 1), _MOST_LOG)
    below, above = (margins**2 + (values * np.expm1(way * signs * logs)) ** 2 for way in (-1, 1))
    for step in _steps(uncertainty, list(reaction.curved)):
        ends = [reaction.moved(step), reaction.moved(-step)]
        if ends[0] is None or ends[1] is None:
            continue
        # A change that has come k links goes as rho^k. Its true curve replaces its tangent.
        gaps = np.array(ends) - reaction.values
        tangent = (reaction.gradients @ step[: reaction.gradients.shape[1]]) ** 2
        below = np.maximum(below - tangent, 0) + np.minimum(gaps.min(axis=0), 0) ** 2
        above = np.maximum(above - tangent, 0) + np.maximum(gaps.max(axis=0), 0) ** 2
    se = np.sqrt(errors**2 + reaction.row_noise)
    return se, reaction.values - np.sqrt(below), reaction.values + np.sqrt(above)


def _steps(uncertainty: Uncertainty, positions: list[int]) -> list[Floats]:
    """Uncorrelated steps to the ends of some parameters' intervals; the others move with them."""
    left, steps = uncertainty.covariance, []
    for at in positions:
        margin = uncertainty.quantity(0.0, 1.0 * (np.arange(at + 1) == at)).high
        if margin and left[at, at] > 0:
            root = left[at] / left[at, at] ** 0.5
            steps.append(root * margin / uncertainty.covariance[at, at] ** 0.5)
            left = left - np.outer(root, root)
    return steps


def _delta_method(gradients: Floats, uncertainty: Uncertainty) -> tuple[Floats, Floats]:
    """Each row's standard error and half-width. Its variance is its own; its law may be shared."""
    found = np.zeros((2, len(gradients)))
    used = np.flatnonzero(gradients.any(axis=0))
    covariance = uncertainty.covariance[np.ix_(used, used)]
    sizes = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
    spectrum, axes = np.linalg.eigh(covariance / sizes / sizes[:, None])
    white = gradients[:, used] @ (sizes[:, None] * axes * np.sqrt(np.maximum(spectrum, 0)))
    spreads = np.linalg.norm(white, axis=1)
    if (rows := np.flatnonzero(spreads > 1e-140)).size:
        directions = white[rows] / spreads[rows, None]

        def ratios(at: int) -> Floats:
            exact = uncertainty.quantity(0.0, gradients[rows[at]] / spreads[rows[at]])
            return np.array([exact.se, exact.high], dtype=float)

        found[:, rows] = spreads[rows] * _shared(directions, ratios, int(spreads[rows].argmax())).T
    return found[0], found[1]


def _shared(directions: Floats, ratios: Callable[[int], Floats], first: int) -> Floats:
    """The ``ratios`` of every row, from those of at most `_MOST_LAWS`.

    A law depends on a gradient's direction alone. Each row takes that of the most alike row that
    was worked out, and the next to be worked out is the one least like any. So each is a hard test
    of the borrowing, and rows that still borrow at the end are widened by the worst late shortfall.
    """
    found, likeness = np.ones((len(directions), 2)), np.full(len(directions), -1.0)
    at, shortfalls = first, list[float]()
    while likeness[at] < _ALIKE and len(shortfalls) < _MOST_LAWS:
        exact, alike = ratios(at), abs(directions @ directions[at])
        shortfalls.append(exact[1] / found[at, 1])
        nearer = alike > likeness
        found[nearer], likeness[nearer] = exact, alike[nearer]
        at = int(likeness.argmin())
    found[likeness < _ALIKE] *= np.nanmax([1.0, *shortfalls[-_MOST_LAWS // 4 :]])
    return found
