"""The fixed effects that a second stage stands in for."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nearfit.numerics.absorb import group_sums
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.least_squares import ColumnSpace, new_directions
from nearfit.resampling.sample import Sample


@dataclass(frozen=True, eq=False)
class FixedEffects:
    """The formula with a level for each group. Terms that the levels absorb have no coefficient."""

    groups: Ints
    coefficients: dict[str, float]
    effects: Floats  # about their mean over the rows
    r2: float

    @classmethod
    def of(cls, sample: Sample, labels: np.ndarray) -> "FixedEffects | None":
        """None unless the groups repeat, and the terms have no blanks."""
        groups, distinct = pd.factorize(labels, sort=True)
        if not (1 < len(distinct) <= sample.n / 2 and np.isfinite(sample.X).all()):
            return None
        table = np.column_stack([sample.X, sample.y - sample.offset])
        means = group_sums(table, groups) / np.bincount(groups)[:, None]
        within = table - means[groups]
        varies = within.std(axis=0) > 1e-10 * np.abs(table).max(axis=0)
        kept, beta = np.flatnonzero(varies[:-1]), np.empty(0)
        if len(kept):
            kept = kept[new_directions(np.ones((sample.n, 1)), within[:, kept])]
            beta = ColumnSpace.of(within[:, kept]).coefficients(within[:, -1])
        effects = means[:, -1] - means[:, kept] @ beta
        left = within[:, -1] - within[:, kept] @ beta
        return cls(
            groups,
            {sample.names[j]: float(b) for j, b in zip(kept, beta, strict=True)},
            effects - effects[groups].mean(),
            1 - float(left.var() / sample.net.var()),
        )

    def means(self, values: Floats) -> Floats:
        return np.bincount(self.groups, values) / np.bincount(self.groups)
