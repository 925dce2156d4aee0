"""What absorbing effects does to a likelihood."""

from dataclasses import dataclass

import numpy as np

from nearfit.models.regression.regressors import row_sums_vary
from nearfit.models.regression.settings import Regression
from nearfit.numerics.absorb import Effects
from nearfit.numerics.arrays import Floats
from nearfit.numerics.sparse.signs import probe_blocks
from nearfit.resampling.sample import Sample

_PROBE_ENTRIES, _FEWEST_PROBES = 400_000, 8


@dataclass(frozen=True)
class Contrasts:
    """Lee and Yu (2010): the likelihood of the ``size`` contrasts that are free of the effects.

    Its determinant is ``share`` times that of all rows, less ``periods`` times log(1 - a s), where
    s is the ``row_sum``. That is exact in a balanced panel whose row sums are equal (or which has
    only unit effects). For other effects ``periods`` is set so that the slope at a = 0 is right.
    """

    size: int
    share: float = 1.0
    periods: float = 0
    row_sum: float = 0.0

    @classmethod
    def of(cls, model: Regression, sample: Sample, effects: Effects) -> "Contrasts":
        if not (model.lee_yu and (rank := effects.rank)):
            return cls(sample.n)
        W, row_sum = sample.graph.matrix, float(sample.graph.row_sums.mean())
        if sample.design.groups:
            count = max(_PROBE_ENTRIES // sample.n, _FEWEST_PROBES)
            probes = probe_blocks(np.argsort(sample.order).astype(float), count)
            parts = (block - effects.remove(block) for block in probes)
            periods = max(sum(float(np.vdot(part, W @ part)) for part in parts) / row_sum, 0)
        else:
            periods = rank - sample.layout.units * (model.effects != "time")
        if periods and row_sums_vary(sample.graph) and sample.graph.scaling != "row":
            row_sum = min(row_sum, 1 / sample.system.bounds[1])
        return cls(sample.n - rank, 1 - (rank - periods) / sample.n, periods, row_sum)

    def lost(self, a: float | Floats) -> float | Floats:
        return self.periods * np.log(np.abs(1 - a * self.row_sum)) if self.periods else 0.0

    def gain(self, a: float) -> float:
        """The eigenvalue of W (I - a W)^-1 that the period effects take away."""
        return self.row_sum / (1 - a * self.row_sum) if self.periods else 0.0
