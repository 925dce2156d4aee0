"""Local standard errors and critical values, from refitting errors like the residuals."""

from collections.abc import Callable

import numpy as np

from nearfit.models.local.gwr.problem import LocalDesign
from nearfit.numerics.arrays import Floats
from nearfit.numerics.least_squares import ColumnSpace
from nearfit.numerics.windows.error_fields import VERSIONS, ErrorFields
from nearfit.progress import announce

_FEWEST_DRAWS, _ROWS_DRAWN = 32, 300_000
_NUMBERS_AT_ONCE, _SMALLEST_BATCH = 2_000_000, 4
# The largest of many t-values is about Gumbel, whose 98% point is so many deviations up. The 95%
# point would be too low, since a search picks the bandwidth at which chance patterns show most.
_GUMBEL = 2.6
_LARGEST_RATIO = 6e4  # which half precision holds


def draws_for(n: int) -> int:
    return int(np.clip(_ROWS_DRAWN // n, _FEWEST_DRAWS, VERSIONS))


def calibrate(
    problem: LocalDesign,
    responses: Callable[[Floats], Floats],
    fields: ErrorFields,
    textbook: Floats,
    random: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Standard errors (n, p), none below the ``textbook``'s, and for each term the t that chance
    exceeds anywhere on the map one time in twenty."""
    (n, p), space = textbook.shape, ColumnSpace.of(problem.Z)
    count, batch = draws_for(n), max(_NUMBERS_AT_ONCE // (n * p), _SMALLEST_BATCH)
    unit, total, kept = np.where(textbook > 0, textbook, np.inf).T[..., None], np.zeros((p, n)), []
    for start in range(0, count, batch):
        announce("Calibrating local standard errors", start, count)
        errors = fields.draw(np.arange(start, min(start + batch, count)), random)
        found = responses(space.residuals(errors)) + space.coefficients(errors)[:, None]
        ratios = np.minimum(np.abs(np.tensordot(problem.to_units, found, 1)) / unit, _LARGEST_RATIO)
        total += np.einsum("jim,jim->ji", ratios, ratios)
        kept.append(ratios.astype(np.float16))

    def largest_t(ratios: np.ndarray) -> Floats:
        # Like the data, a draw has no part in its own standard error.
        squares = np.square(ratios, dtype=float)
        others = np.maximum((total[..., None] - squares) / (count - 1), 1)
        return np.sqrt((squares / others).max(axis=1))

    largest = np.hstack([largest_t(ratios) for ratios in kept])
    critical = largest.mean(axis=1) + _GUMBEL * largest.std(axis=1, ddof=1)
    return textbook * np.sqrt(np.maximum(total / count, 1)).T, critical
