"""Draws of Gaussian fields, and of lag and error processes.

``size`` draws are stacked along a first axis. ``seed`` is a number or a NumPy generator; without
one every call gives a fresh draw, so that two calls give two unrelated fields.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, sparse

from nearfit.data.read import read
from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats
from nearfit.numerics.sparse.system import SpatialSystem
from nearfit.space.graph import Graph
from nearfit.space.lengths import in_map_units
from nearfit.space.locations import Locations
from nearfit.stats.correlation import correlation
from nearfit.stats.simulate_points import field_sampler

Seed = int | np.random.Generator | None

MOST_VALUES = 250_000_000
_LARGEST_TORUS = 2**25
_COVARIANCE_ERROR = 1e-4


def simulate_field(
    places: Any,
    *,
    range: float | str,
    kind: str = "exponential",
    smoothness: float | None = None,
    partial_sill: float = 1.0,
    nugget: float = 0.0,
    size: int | None = None,
    seed: Seed = None,
) -> Floats:
    """A field with covariance partial_sill * correlation(d / range), plus a ``nugget`` a row.

    The draw is exact up to 2,000 distinct places, and beyond that follows Vecchia's approximation.

    Parameters
    ----------
    places : planar coordinates of shape (n, d), or a table or file that has locations.
    range, kind, smoothness : the correlation: ``exponential``, ``spherical``, ``gaussian``, or
        ``matern``, which needs a smoothness.
    partial_sill, nugget : the variances of the field and of each row's own noise.
    size, seed : how many draws, if more than one; and what fixes them.

    Examples
    --------
    >>> values = nf.simulate_field("example:baltimore", range=10, nugget=0.1, seed=0)
    """
    locations = _locations(places)
    curve = _curve(kind, in_map_units(range, locations), smoothness, partial_sill, nugget)
    random, count = np.random.default_rng(seed), _count(size, len(locations))
    field = field_sampler(locations.points, curve)(random, count)
    return _finish(field, partial_sill, nugget, size, random)


def simulate_grid(
    shape: int | Sequence[int],
    *,
    range: float,
    kind: str = "exponential",
    smoothness: float | None = None,
    partial_sill: float = 1.0,
    nugget: float = 0.0,
    spacing: float = 1.0,
    size: int | None = None,
    seed: Seed = None,
) -> Floats:
    """The same field on a grid, by circulant embedding (Wood and Chan 1994).

    No correlation is off by more than 1e-4.

    Parameters
    ----------
    shape, spacing : the number of cells along each axis, and the distance between them.
    range, kind, smoothness, partial_sill, nugget, size, seed : as for :func:`simulate_field`.

    Examples
    --------
    >>> values = nf.simulate_grid((32, 32), range=4, seed=0)
    """
    curve = _curve(kind, range, smoothness, partial_sill, nugget)
    sides = np.atleast_1d(shape)
    if sides.dtype.kind not in "iu" or len(sides) > 3 or sides.min() < 1 or not spacing > 0:
        raise DataError(
            f"A grid needs one to three whole sides and a spacing above zero, not {shape} "
            f"and {spacing}."
        )
    random, count = np.random.default_rng(seed), _count(size, np.prod(sides, dtype=float))
    root = _torus_root(sides, lambda steps: curve(spacing * steps))
    field = np.empty((count, *sides))
    for draw in field:
        torus = fft.ifftn(root * fft.fftn(random.standard_normal(root.shape))).real
        draw[...] = torus[tuple(map(slice, sides))]
    return _finish(field, partial_sill, nugget, size, random)


def simulate_lag(
    weights: Graph,
    rho: float,
    mean: ArrayLike = 0.0,
    *,
    sd: float = 1.0,
    size: int | None = None,
    seed: Seed = None,
) -> Floats:
    """A draw of y = rho W y + mean + e.

    Parameters
    ----------
    weights, rho : W, from :func:`weights`, and the coefficient of the lag.
    mean, sd : X beta, and the standard deviation of e.
    size, seed : how many draws, if more than one; and what fixes them.

    Examples
    --------
    >>> y = nf.simulate_lag(nf.weights("example:columbus"), 0.5, seed=0)
    """
    system, trend, noise = _process(weights, rho, mean, sd, size, seed)
    draws = system.solve(rho, (trend + noise).T).T
    return draws[0] if size is None else draws


def simulate_error(
    weights: Graph,
    lam: float,
    mean: ArrayLike = 0.0,
    *,
    sd: float = 1.0,
    size: int | None = None,
    seed: Seed = None,
) -> Floats:
    """A draw of y = mean + u, with u = lam W u + e.

    Parameters
    ----------
    lam : the coefficient of the errors' lag.
    weights, mean, sd, size, seed : as for :func:`simulate_lag`.

    Examples
    --------
    >>> y = nf.simulate_error(nf.weights("example:columbus"), 0.5, seed=0)
    """
    system, trend, noise = _process(weights, lam, mean, sd, size, seed)
    draws = trend + system.solve(lam, noise.T).T
    return draws[0] if size is None else draws


def _process(
    weights: Graph, strength: float, mean: ArrayLike, sd: float, size: int | None, seed: Seed
) -> tuple[SpatialSystem, Floats, Floats]:
    if not isinstance(weights, Graph):
        raise DataError("Give the weights as a graph, such as nearfit.weights(data, 'knn:6').")
    n, trend = weights.matrix.shape[0], np.asarray(weights.in_order(mean), dtype=float)
    if trend.shape not in ((), (n,)) or not np.isfinite(trend).all():
        raise DataError(f"mean must be one finite number, or one for each of the {n:,} rows.")
    if not 0 <= sd < np.inf:
        raise DataError(f"sd must be zero or more, not {sd}.")
    system = SpatialSystem(sparse.csr_array(weights.matrix), None)
    if not np.isfinite(strength) or system.at_bound(strength):
        raise DataError(
            f"With these weights the process is not stable at {strength}. Choose a value nearer 0."
        )
    return system, trend, np.random.default_rng(seed).normal(0, sd, (_count(size, n), n))


def _curve(
    kind: str, range: float, smoothness: float | None, partial_sill: float, nugget: float
) -> Callable[[Floats], Floats]:
    correlation(kind, 1.0, range, smoothness)
    if smoothness is not None and kind != "matern":
        raise DataError(f"Only kind='matern' has a smoothness, and the kind is {kind!r}.")
    if not (0 <= partial_sill < np.inf and 0 <= nugget < np.inf):
        raise DataError("partial_sill and nugget are variances, so they must be zero or more.")
    return partial(correlation, kind, range=range, smoothness=smoothness)


def _locations(places: Any) -> Locations:
    if isinstance(places, np.ndarray | list | tuple):
        places = Locations(np.asarray(places, dtype=float))
    elif not isinstance(places, Locations):
        places = Locations.from_frame(read(places))
    if places is None or not len(places) or places.blank.any():
        raise DataError("Every place needs a location: give coordinates, or a table that has them.")
    return places


def _count(size: int | None, values: float) -> int:
    count = 1 if size is None else size
    if count < 1 or count * values > MOST_VALUES:
        raise DataError(
            f"size must be at least 1, and a call can return {MOST_VALUES:,} values; this is "
            f"{count:,} draws of {values:,.0f}."
        )
    return count


def _finish(
    field: Floats, partial_sill: float, nugget: float, size: int | None, random: np.random.Generator
) -> Floats:
    field *= partial_sill**0.5
    if nugget:
        field += random.normal(0, nugget**0.5, field.shape)
    return field[0] if size is None else field


def _torus_root(sides: np.ndarray, curve: Callable[[Floats], Floats]) -> Floats:
    """The root of the spectrum on a torus wide enough for the correlation to be valid on it."""
    torus = np.maximum(2 * (sides - 1), 1)
    while np.prod(torus, dtype=float) <= _LARGEST_TORUS:
        steps = [np.arange(fft.next_fast_len(int(side))) for side in torus]
        squares = np.ix_(*(np.minimum(step, len(step) - step) ** 2.0 for step in steps))
        spectrum = fft.fftn(curve(np.sqrt(sum(squares)))).real
        if np.maximum(-spectrum, 0).mean() <= _COVARIANCE_ERROR:
            return np.sqrt(np.maximum(spectrum, 0))
        torus = np.where(
            sides > 1, np.maximum(torus, 2 * torus.min(where=sides > 1, initial=2**30)), 1
        )
    raise DataError(
        "This grid is too large, or the range too long beside it, for circulant embedding. "
        "Give its points to simulate_field."
    )
