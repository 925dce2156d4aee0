"""A Gaussian process over place and traits, tuned by how well it predicts left-out rows.

``similarity_kernels`` gives the covariance. Places and traits come as the
columns of one matrix U: first the places, in units of a cohort's radius, then standardised traits.
"""

from dataclasses import dataclass

import numpy as np

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.threads import in_chunks

_BATCH, _STEPS, _RATE = 128, 120, 0.2
_ROWS_A_TASK = 64
_DF = 8.0
_LOG_LIMIT = 14.0


@dataclass(frozen=True, eq=False)
class Similarity:
    """``inverse_squares`` (s, d), ``heights`` (s + 2,) and ``linear`` (d,), all positive."""

    inverse_squares: Floats
    heights: Floats
    linear: Floats

    def check(self) -> None:
        if self.inverse_squares.shape != (len(self.heights) - 2, len(self.linear)):
            raise ValueError("the covariance's parameters do not fit together")

    def weights(self, U: Floats, cohorts: Ints, targets: Floats) -> tuple[Floats, Floats]:
        """Kriging weights (m, cohort size) on the rows of U, and the errors' spread (m,)."""
        from nearfit.numerics.fields.similarity_kernels import kriging_weights

        weights, spreads = np.empty(cohorts.shape), np.empty(len(targets))

        def fill(start: int, stop: int) -> None:
            part = slice(start, stop)
            parameters = self.inverse_squares, self.heights, self.linear
            kriging_weights(
                U, cohorts[part], targets[part], *parameters, weights[part], spreads[part]
            )

        in_chunks(fill, len(targets), 16 * _ROWS_A_TASK)
        return weights, spreads


def first_guess(place_columns: int, trait_columns: int) -> Similarity:
    """One part for the very near, one for the near and alike, and one for the alike."""
    per_trait = 1 / max(trait_columns, 1)
    parts = [(16.0, 0.01), (1.0, 0.3), (0.01, 0.3)]
    squares = [
        [near] * place_columns + [alike * per_trait] * trait_columns for near, alike in parts
    ]
    linear = [1e-3] * place_columns + [0.02 * per_trait] * trait_columns
    return Similarity(np.array(squares), np.array([0.2, 0.2, 0.2, 0.1, 0.1]), np.array(linear))


def tune(
    start: Similarity,
    U: Floats,
    y: Floats,
    rows: Ints,
    cohorts: Ints,
    seed: int,
    steps: int = _STEPS,
) -> Similarity:
    """Adam on the log loss of predicting ``y[rows]``, of unit variance, from their ``cohorts``."""
    from nearfit.numerics.fields.similarity_kernels import loss_gradient

    shapes = start.inverse_squares.shape
    edges = np.cumsum([start.inverse_squares.size, start.heights.size])
    logs = np.log(np.concatenate([start.inverse_squares.ravel(), start.heights, start.linear]))
    momentum, energy = np.zeros((2, len(logs)))
    random = np.random.default_rng(seed)

    def unpacked() -> tuple[Floats, Floats, Floats]:
        squares, heights, linear = np.split(np.exp(logs), edges)
        return squares.reshape(shapes), heights, linear

    for step in range(1, steps + 1):
        batch = random.choice(len(rows), min(_BATCH, len(rows)), replace=False)
        at, parameters = rows[batch], unpacked()
        parts = loss_gradient(U, cohorts[batch], U[at], *parameters, y, y[at], _DF)
        gradient = np.concatenate([part.ravel() for part in parts]) * np.exp(logs) / len(batch)
        momentum += 0.15 * (gradient - momentum)
        energy += 0.03 * (gradient**2 - energy)
        direction = momentum / (1 - 0.85**step) / (np.sqrt(energy / (1 - 0.97**step)) + 1e-6)
        rate = _RATE * min(1.0, 2 * (1 - step / (steps + 1)))
        logs = np.clip(logs - rate * direction, -_LOG_LIMIT, _LOG_LIMIT)
    return Similarity(*unpacked())
