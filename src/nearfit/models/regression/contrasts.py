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
# An eigenvalue at the edge, which the graph may lack, would make the likelihood unbounded there.
_NEAR_THE_EDGE = 0.95


@dataclass(frozen=True)
class Contrasts:
    """Lee and Yu (2010): the likelihood of the ``size`` contrasts that are free of the effects.

    Its determinant is ``share`` times that of all rows, less ``periods`` times log(1 - a s), where
    s is the ``row_sum``. That is exact in a balanced panel whose row sums are equal (or which has
    only unit effects). For a formula's effects, the three are set so that the slope and the
    curvature at a = 0 are right.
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
        if not sample.design.groups:
            periods: float = rank - sample.layout.units * (model.effects != "time")
            if periods and row_sums_vary(sample.graph) and sample.graph.scaling != "row":
                row_sum = min(row_sum, 1 / sample.system.bounds[1])
            return cls(sample.n - rank, 1 - (rank - periods) / sample.n, periods, row_sum)
        once, twice = _traces(model, sample, effects)
        largest = _NEAR_THE_EDGE / sample.system.around(0.0)[1]
        row_sum = float(np.clip(twice / once, largest / 3, largest)) if once > 0 else largest
        periods, whole = max(once, 0) / row_sum, float(W.multiply(W.T).sum())
        lost = (twice - periods * row_sum**2) / whole if whole else (rank - periods) / sample.n
        return cls(sample.n - rank, 1 - float(np.clip(lost, -0.5, 0.9)), periods, row_sum)

    def lost(self, a: float | Floats) -> float | Floats:
        return self.periods * np.log(np.abs(1 - a * self.row_sum)) if self.periods else 0.0

    def gain(self, a: float) -> float:
        """The eigenvalue of W (I - a W)^-1 that the period effects take away."""
        return self.row_sum / (1 - a * self.row_sum) if self.periods else 0.0


def _traces(model: Regression, sample: Sample, effects: Effects) -> tuple[float, float]:
    """The slope and the curvature at 0 of what the effects take from the log-determinant.

    With P their projection, these are tr PW and tr PWW for a lag. An error model whitens the
    effects too, and its curvature is that of the restricted likelihood.
    """
    W, once, twice = sample.graph.matrix, 0.0, 0.0
    count = max(_PROBE_ENTRIES // sample.n, _FEWEST_PROBES)
    for probes in probe_blocks(np.argsort(sample.order).astype(float), count):
        lagged = W @ (part := probes - effects.remove(probes))
        once += float(np.vdot(part, lagged))
        if model.has_lambda and not model.has_rho:
            left = effects.remove(lagged)
            twice += float(np.vdot(part, W @ (lagged - left)) - np.vdot(left, left))
        else:
            twice += float(np.vdot(part, W @ lagged))
    return once, twice
