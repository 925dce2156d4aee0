"""Smooth functions of the two coordinates: polynomials and tensor-product splines."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Every product of powers up to a total ``degree``, on the box from ``low`` to ``high``.

    Beyond the box it keeps its value at the edge, since a polynomial soon runs wild.
    """

    low: Floats
    high: Floats
    degree: int

    @classmethod
    def over(cls, xy: Floats, degree: int) -> "Polynomial":
        return cls(xy.min(axis=0), xy.max(axis=0), degree)

    def columns(self, xy: Floats) -> Floats:
        width = np.where(self.high > self.low, self.high - self.low, 1.0)
        unit = 2 * (np.clip(xy, self.low, self.high) - self.low) / width - 1
        across, up = np.polynomial.legendre.legvander(unit.T, self.degree)
        powers = [(i, total - i) for total in range(1, self.degree + 1) for i in range(total + 1)]
        return np.column_stack([across[:, i] * up[:, j] for i, j in powers])


@dataclass(frozen=True, eq=False)
class TensorSpline:
    """Products of natural cubic splines in each coordinate (Wood 2006), less the constant.

    Each direction has its own penalty on curvature; the basis makes both diagonal. Beyond the
    outer knots the surface keeps its value at the edge.
    """

    across: Floats
    up: Floats

    @classmethod
    def over(cls, xy: Floats, size: int) -> "TensorSpline":
        """With ``size`` knots a side, at quantiles of the distinct coordinates."""
        distinct = [np.unique(axis) for axis in xy.T]
        if min(map(len, distinct)) < 3:
            raise DataError(
                "A spline needs three or more distinct values of each coordinate. "
                "Use `filter=polynomial`."
            )
        return cls(*(np.quantile(v, np.linspace(0, 1, min(size, len(v)))) for v in distinct))

    @cached_property
    def _margins(self) -> list[tuple[Floats, Floats]]:
        return [_curvature_basis(knots) for knots in (self.across, self.up)]

    @property
    def penalties(self) -> Floats:
        """The diagonals of the two penalty matrices, shape (2, columns)."""
        (across, _), (up, _) = self._margins
        return np.array([np.repeat(across, len(up)), np.tile(up, len(across))])[:, 1:]

    def columns(self, xy: Floats) -> Floats:
        across, up = (
            CubicSpline(knots, values, bc_type="natural")(np.clip(axis, knots[0], knots[-1]))
            for knots, (_, values), axis in zip(
                (self.across, self.up), self._margins, xy.T, strict=True
            )
        )
        return (across[:, :, None] * up[:, None, :]).reshape(len(xy), -1)[:, 1:]


def _curvature_basis(knots: Floats) -> tuple[Floats, Floats]:
    """Each spline's integral of squared curvature, the largest being 1, and its knot values.

    The values are orthonormal columns; the first two are the constant and the straight line.
    """
    unit = (knots - knots[0]) / np.ptp(knots)
    gaps = np.diff(unit)
    bends = np.diff(np.diff(np.eye(len(unit)), axis=0) / gaps[:, None], axis=0)
    beside = np.diag(gaps[1:-1] / 6, 1)
    overlap = np.diag((gaps[:-1] + gaps[1:]) / 3) + beside + beside.T
    _, roots, curved = np.linalg.svd(
        np.linalg.solve(np.linalg.cholesky(overlap), bends), full_matrices=False
    )
    # A saved model rebuilds this basis, so the signs cannot be left to the linear algebra library.
    curved *= np.where(curved @ np.cos(np.arange(len(unit))) < 0, -1, 1)[:, None]
    straight = np.array([np.ones(len(unit)), unit - unit.mean()])
    straight /= np.linalg.norm(straight, axis=1, keepdims=True)
    return np.concatenate([[0, 0], (roots / roots[0]) ** 2]), np.vstack([straight, curved]).T
