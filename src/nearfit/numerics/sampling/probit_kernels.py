"""A Gibbs sampler for z = rho W z + X beta + e, of which only the signs of z are seen."""

import numpy as np

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.compiled import kernel


@kernel
def _normal_above(floor: float, random: np.random.Generator) -> float:
    """A standard normal draw given that it exceeds ``floor`` (Robert 1995)."""
    if floor < 0.3:
        while True:
            draw = random.standard_normal()
            if draw > floor:
                return draw
    rate = (floor + np.sqrt(floor * floor + 4)) / 2
    while True:
        draw = floor + random.standard_exponential() / rate
        if random.standard_exponential() > (draw - rate) ** 2 / 2:
            return draw


@kernel
def _logdet_at(rho: float, grid: Floats, logdets: Floats) -> float:
    position = (rho - grid[0]) / (grid[1] - grid[0])
    below = int(np.floor(position))
    if below < 0 or below >= len(grid) - 1:
        return -np.inf
    return logdets[below] + (position - below) * (logdets[below + 1] - logdets[below])


@kernel
def sweep(
    starts: Ints,
    rows: Ints,
    weights: Floats,
    Q: Floats,
    signs: Floats,
    grid: Floats,
    logdets: Floats,
    z: Floats,
    rho: float,
    draws: Floats,
    total: Floats,
    random: np.random.Generator,
) -> None:
    """Fill each row of ``draws`` with (gamma, rho), move ``z`` in place and add it to ``total``.

    W is given by columns. X beta = Q gamma, where Q'Q plus the prior precision of gamma is I.
    """
    n, k = Q.shape
    lagged, errors, along, lagged_along = np.empty(n), np.empty(n), np.empty(k), np.empty(k)
    for draw in draws:
        lagged[:], along[:], lagged_along[:] = 0.0, 0.0, 0.0
        for i in range(n):
            for link in range(starts[i], starts[i + 1]):
                lagged[rows[link]] += weights[link] * z[i]
        # With gamma integrated out, the errors' sum of squares is a - 2 rho b + rho^2 c.
        a = b = c = 0.0
        for i in range(n):
            a, b, c = a + z[i] ** 2, b + z[i] * lagged[i], c + lagged[i] ** 2
            for j in range(k):
                along[j] += Q[i, j] * z[i]
                lagged_along[j] += Q[i, j] * lagged[i]
        for j in range(k):
            a, b, c = a - along[j] ** 2, b - along[j] * lagged_along[j], c - lagged_along[j] ** 2
        for _ in range(4):
            proposal = rho + 2 * random.standard_normal() / np.sqrt(c + 1)
            gain = _logdet_at(proposal, grid, logdets) - _logdet_at(rho, grid, logdets)
            gain += (proposal - rho) * (b - c * (proposal + rho) / 2)
            if gain > -random.standard_exponential():
                rho = proposal
        # Redrawing z's scale lets strong effects move in one step (Liu and Wu 1999).
        scale = np.sqrt(random.chisquare(n) / (a - 2 * rho * b + rho * rho * c))
        for j in range(k):
            draw[j] = scale * (along[j] - rho * lagged_along[j]) + random.standard_normal()
        draw[k] = rho
        for i in range(n):
            z[i] *= scale
            errors[i] = z[i] - rho * scale * lagged[i]
            for j in range(k):
                errors[i] -= Q[i, j] * draw[j]
        for i in range(n):
            precision, slope = 1.0, errors[i]
            for link in range(starts[i], starts[i + 1]):
                precision += (rho * weights[link]) ** 2
                slope -= rho * weights[link] * errors[rows[link]]
            mean, root = z[i] - slope / precision, np.sqrt(precision)
            step = mean + signs[i] * _normal_above(-signs[i] * mean * root, random) / root - z[i]
            z[i] += step
            total[i] += z[i]
            errors[i] += step
            for link in range(starts[i], starts[i + 1]):
                errors[rows[link]] -= rho * weights[link] * step
