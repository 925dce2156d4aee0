"""The covariance of two rows: a field that fades with distance, and a nugget for a row alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from nearfit.numerics.arrays import Floats
from nearfit.numerics.fields.matern_table import Pieces
from nearfit.stats.correlation import correlation

# The least ratio of either variance to the other. It outweighs the error of a tabulated
# correlation, so that the equations of a smooth field without noise can still be solved.
LEAST_SHARE = 5e-7


@dataclass(frozen=True)
class Covariance:
    """partial_sill * correlation(d / range), plus ``nugget`` for a row with itself.

    On the globe d is the chord, with which every kind is valid; up to 1,000 km it is within 0.1%
    of the arc.
    """

    kind: str
    range: float
    smoothness: float | None
    partial_sill: float
    nugget: float

    @property
    def scale(self) -> float:
        """The field's variance, by which the equations are divided."""
        return max(self.partial_sill, LEAST_SHARE * self.nugget)

    @property
    def noise(self) -> float:
        """The nugget over the field's variance."""
        return max(self.nugget / self.scale, LEAST_SHARE)

    def correlation(self, distance: Floats) -> Floats:
        return correlation(self.kind, distance, self.range, self.smoothness)

    @cached_property
    def tabulated(self) -> tuple[Pieces, Floats]:
        pieces = Pieces.covering(self.range * 1e-9, self.range * 100)
        return pieces, pieces.tabulate(self.correlation)

    def between(self, first: Floats, second: Floats) -> Floats:
        """The field's correlation between two sets of points."""
        squared = cdist(first, second, "sqeuclidean")
        if self.kind != "matern":
            return self.correlation(np.sqrt(squared))
        pieces, table = self.tabulated
        return pieces.look_up(table, squared)

    def parameters(self) -> dict[str, float]:
        shape = {} if self.smoothness is None else {"smoothness": self.smoothness}
        sills = {"partial_sill": self.partial_sill, "nugget": self.nugget}
        return {"range": self.range, **shape, **sills}
