"""The neighbours' values in an unbalanced dynamic panel.

A row that follows a gap has no past to be fitted by, and the gap has no outcome, but both still
move their neighbours. A mean over the fitted rows alone would jump with the level of each unit that
it lost, and such noise pulls rho and eta far towards zero.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from nearfit.data.formula import parse_variable
from nearfit.models.regression.dynamic.terms import past_terms_of
from nearfit.models.regression.problem import Problem
from nearfit.models.regression.regressors import INTERCEPT
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.sparse.system import SpatialSystem
from nearfit.resampling.sample import Sample
from nearfit.space.periods import links_within_periods, side_by_side

_SWEEPS = 10


@dataclass(frozen=True, eq=False)
class Lifespans:
    """Every period in which a fitted unit exists, unit by unit: from its first row to its last,
    and at an end of the panel if it lacks only that one period there.

    ``y`` and ``X`` are NaN where they are unknown. ``fitted`` holds the fitted rows' positions.
    """

    sample: Sample
    unit: Ints
    period: Ints
    y: Floats
    X: Floats
    fitted: Ints

    @classmethod
    def of(cls, sample: Sample) -> "Lifespans":
        layout, around = sample.layout, sample.surroundings
        others = np.arange(0) if sample.bystanders is None else sample.bystanders
        known = pd.Index(around.units[sample.design.rows[layout.earliest]])
        unit = known.get_indexer(pd.Index(around.units[others]))
        kept = (unit >= 0) & (around.times[others] <= layout.times[-1])
        others, unit = others[kept], np.append(layout.unit, unit[kept])
        rows = np.append(sample.design.rows, others)
        period = np.unique(around.times[rows], return_inverse=True)[1]
        spans, end = pd.Series(period).groupby(unit), period.max()
        first, last = spans.min().to_numpy(), spans.max().to_numpy()
        first, last = np.where(first <= 1, 0, first), np.where(last >= end - 1, end, last)
        lengths = last - first + 1
        origins = lengths.cumsum() - lengths - first
        units, at = np.repeat(np.arange(layout.units), lengths), origins[unit] + period
        y, X = np.full(len(units), np.nan), np.full((len(units), len(sample.names)), np.nan)
        (term,) = parse_variable(past_terms_of(sample)[0]).neighbour_terms
        y[at] = np.append(sample.y, around.argument(term, sample.source)[others])
        X[at[: sample.n]] = sample.X
        return cls(sample, units, np.arange(len(units)) - origins[units], y, X, at[: sample.n])

    @property
    def latest(self) -> Floats:
        """Each unit's outcome in the last period, or NaN."""
        found, last = np.full(self.sample.layout.units, np.nan), self.period == self.period.max()
        found[self.unit[last]] = self.y[last]
        return found

    @cached_property
    def W(self) -> sparse.csr_array:
        cells = self.unit, self.period
        return links_within_periods(self.sample.unit_graph, cells, cells)

    @cached_property
    def system(self) -> SpatialSystem:
        sample = self.sample
        if sample.places is None:
            return SpatialSystem(self.W)
        flat = sample.locations.flat[sample.layout.earliest][self.unit]
        return SpatialSystem(self.W, side_by_side(flat, self.period))

    @property
    def seen(self) -> float:
        """The share of the fitted rows' weights that falls on known outcomes."""
        W = self.W[self.fitted]
        return float((W @ np.isfinite(self.y)).sum() / W.sum())

    def _filled(self, values: Floats) -> Floats:
        """An unknown value is the sum of its unit's and its period's levels."""
        known, guess = np.isfinite(values), np.zeros(len(values))
        for codes in (self.unit, self.period) * _SWEEPS:
            sums = np.bincount(codes, np.where(known, values - guess, 0))
            guess += (sums / np.maximum(np.bincount(codes, known), 1))[codes]
        return np.where(known, values, guess)

    def lag(self, values: Floats, earlier: bool = False) -> Floats:
        """For the fitted rows, in their own period or the one before.

        The values' level keeps to the links that lag.Intercept follows, those among fitted rows.
        """
        graph = self.sample.graph
        level = np.nanmean(values) * (graph.scaling == "row")
        found = (self.W @ (self._filled(values) - level))[self.fitted - earlier]
        return found + level * (1 if earlier else graph.row_sums)

    def regressors(self, problem: Problem) -> Floats:
        """The problem's X, with L(W(y)) and the lagged terms taken over these rows."""
        X, own, around = problem.X.copy(), self.sample.names, past_terms_of(self.sample)[1]
        if around in own:
            X[:, own.index(around)] = self.lag(self.y, earlier=True)
        for at, j in enumerate(problem.regressors.lagged, len(own)):
            if own[j] != INTERCEPT:
                X[:, at] = self.lag(self.X[:, j])
        return X
