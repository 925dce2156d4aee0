"""A regression's sets of random intercepts: a panel's units, and then the formula's groups."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from nearfit.errors import DataError
from nearfit.models.regression.problem import Problem
from nearfit.numerics.absorb import group_sums, is_nested
from nearfit.numerics.intercepts import Membership


@dataclass(frozen=True, eq=False)
class RandomSets:
    problem: Problem
    names: tuple[str, ...]
    members: Membership

    @classmethod
    def of(cls, problem: Problem) -> "RandomSets":
        sample, encoder = problem.sample, problem.sample.design.encoder
        names, sizes = [g.name for g in encoder.random], [g.size for g in encoder.random]
        codes = encoder.random_groups(sample.frame)
        if problem.model.effects == "random":
            names, sizes = [str(sample.setting.id), *names], [sample.layout.units, *sizes]
            codes = (sample.layout.unit, *codes)
        return cls(problem, tuple(names), Membership(codes, sizes))

    @property
    def has_units(self) -> bool:
        return self.problem.model.effects == "random"

    @property
    def stems(self) -> list[str]:
        """How each set's columns begin among the written rows."""
        return [
            f"{name}_effect" for name in ["unit"] * self.has_units + [*self.names[self.has_units :]]
        ]

    def labels(self, at: int, groups: list[int]) -> list[str]:
        sample = self.problem.sample
        if self.has_units and at == 0:
            return [
                str(each)
                for each in sample.column(self.names[0]).iloc[sample.layout.earliest[groups]]
            ]
        return sample.design.encoder.random[at - self.has_units].labels(groups)

    def checked(self, single_rows: bool = False) -> "RandomSets":
        """Itself, if every variance can be told from the terms, the errors and the others.

        With ``single_rows`` the family fixes the errors' variance, so a group may be one row.
        """
        problem, sets = self.problem, list(zip(self.names, self.members.codes, strict=True))
        if problem.sample.is_fold:
            return self
        basis, weights = problem.space.Q, problem.weights
        for name, codes in sets:
            totals = np.bincount(codes, weights)
            if (count := np.count_nonzero(totals)) == len(codes) and not single_rows:
                raise DataError(
                    f"Each {name} has one row, so its random effect cannot be told from the "
                    "row's error. Use coarser groups."
                )
            sums = group_sums(
                basis if problem.roots is None else basis * problem.roots[:, None], codes
            )
            if count - np.sum(sums[totals > 0] ** 2 / totals[totals > 0, None]) < 0.5:
                raise DataError(
                    f"The terms already give each of the {count:,} values of {name} a level, so "
                    "nothing is left for a random effect. Keep the terms or the random effect."
                )
        for (name, codes), (other, theirs) in combinations(sets, 2):
            if is_nested(codes, theirs) and is_nested(theirs, codes):
                raise DataError(
                    f"The random effects of {name} and of {other} have the same groups. Keep one."
                )
        return self
