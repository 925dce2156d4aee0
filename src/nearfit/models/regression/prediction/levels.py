"""The absorbed effects of new rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearfit.models.regression.point import Point
from nearfit.numerics.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Levels:
    """``codes`` holds the new rows' level in each set, or -1. An unseen level gets the mean effect:
    over the rows, or in a panel's own sets over the levels."""

    fit: Point
    codes: Sequence[Ints]

    def at(self, levels: Sequence[Floats]) -> Floats | float:
        """The sum of each row's ``levels``, which may have columns."""
        total: Floats | float = 0.0
        for at, (each, codes) in enumerate(zip(levels, self.codes, strict=True)):
            known, found = self._known(each, codes), each[np.minimum(codes, len(each) - 1)]
            if not known.all():
                found[~known] = self._mean(at, each)
            total = total + found
        return total

    @property
    def effects(self) -> Floats | float:
        return self.at(self.fit.levels)

    @property
    def noise(self) -> Floats | float:
        """The variance of the estimated effects, over the errors' variance."""
        fit, formulas = self.fit, self._of_formula
        sums = (np.bincount(fit.problem.effects.groups[at], fit.precision) for at in formulas)
        total: Floats | float = 0.0
        for at, each in zip(formulas, sums, strict=True):
            inverse = np.divide(1, each, out=np.zeros(len(each)), where=each > 0)
            codes = self.codes[at]
            total = total + np.append(inverse, 0)[np.where(codes < len(each), codes, -1)]
        return total

    @property
    def unseen(self) -> Floats | float:
        """The variance of the effects that are unknown."""
        sets = ((self.fit.levels[at], self.codes[at]) for at in self._of_formula)
        return sum((np.nanvar(each) * ~self._known(each, codes) for each, codes in sets), 0.0)

    @property
    def flags(self) -> dict[str, Bools]:
        """The formula flags unseen levels itself. These are of groups that the fit left out."""
        found, effects = {}, self.fit.problem.effects
        for at in self._of_formula:
            codes, name = self.codes[at], list(self.fit.problem.groups)[at]
            filled = self._known(np.where(effects.counts[at], 0, np.nan), codes)
            if (rows := (codes >= 0) & ~filled).any():
                found[f"its {name} was left out of the fit"] = rows
        return found

    @property
    def _of_formula(self) -> range:
        return range(len(self.codes) - len(self.fit.sample.design.groups), len(self.codes))

    @staticmethod
    def _known(levels: Floats, codes: Ints) -> Bools:
        filled = np.append(np.isfinite(levels).all(axis=tuple(range(1, levels.ndim))), False)
        return filled[np.where(codes < len(levels), codes, -1)]

    def _mean(self, at: int, levels: Floats) -> Floats:
        counts = self.fit.problem.effects.counts[at]
        filled = np.flatnonzero(counts)
        return np.average(levels[filled], 0, counts[filled] if at in self._of_formula else None)
