"""The first stage: what each row's outcome would have been, learned from the comparison rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from nearfit.models.regression.problem import Problem
from nearfit.numerics.absorb import Effects, dummies
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.numerics.least_squares import ColumnSpace, new_directions

_ABSORBED, _MISSED = 1e-7, 1e-5


class TwoWayProblem(Problem):
    """Unit and period effects are absorbed, whether or not the formula names them."""

    @cached_property
    def groups(self) -> dict[str, Ints]:
        sample, design = self.sample, self.sample.design
        named = zip(design.encoder.effects, design.groups, strict=True)
        own = {str(sample.setting.id): sample.layout.unit}
        own[str(sample.setting.time)] = sample.layout.period
        return own | {each.name: codes for each, codes in named if each.name not in own}


@dataclass(frozen=True, eq=False)
class Imputation:
    """Least squares in which only the ``clean`` rows have weight."""

    problem: TwoWayProblem
    clean: Bools

    @cached_property
    def roots(self) -> Floats:
        return np.ones(len(self.clean)) if self.problem.roots is None else self.problem.roots

    @cached_property
    def _scale(self) -> Floats:
        return self.roots * self.clean

    @cached_property
    def _effects(self) -> Effects:
        return Effects(self.problem.effects.groups, self._scale)

    def _less_effects(self, values: Floats) -> Floats:
        return values - self._effects.part((values.T * self._scale).T)

    @cached_property
    def terms(self) -> Floats:
        """The formula's columns, in standard deviations from their means."""
        X = self.problem.X[:, self.problem.estimated]
        spread = X.std(axis=0)
        return (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1)

    @cached_property
    def _varying(self) -> tuple[Ints, Floats]:
        """The terms that get a coefficient, and what the effects leave of them."""
        if not self.terms.size:
            return np.arange(0), self.terms
        left = self._less_effects(self.terms)
        scaled = left * self._scale[:, None]
        sizes = np.linalg.norm(scaled, axis=0) / np.linalg.norm(self._scale)
        kept = np.flatnonzero(sizes > _ABSORBED)
        kept = kept[new_directions(self._scale[:, None], scaled[:, kept])]
        return kept, left[:, kept]

    @property
    def kept(self) -> Ints:
        return self._varying[0]

    @cached_property
    def _space(self) -> ColumnSpace:
        return ColumnSpace.of(self._varying[1] * self._scale[:, None])

    def _gaps(self, values: Floats) -> Floats:
        left = self._less_effects(values)
        return left - self._varying[1] @ self._space.coefficients(left * self._scale)

    @cached_property
    def gaps(self) -> Floats:
        """Each row's outcome less its imputed one."""
        y = self.problem.sample.net
        return self._gaps(y - y[0])

    def unknown(self) -> Bools:
        """The rows whose outcome the comparison rows do not determine.

        They are those at which the fit fails to give back an arbitrary sum of effects and terms.
        """
        random, effects = np.random.default_rng(0), self.problem.effects
        levels = [random.normal(0, 100, len(counts)) for counts in effects.counts]
        probe = effects.at_rows(levels) + self.terms @ random.normal(0, 100, self.terms.shape[1])
        return ~self.clean & (abs(self._gaps(probe)) > _MISSED)

    def influence(self, shares: sparse.csr_array) -> Floats:
        """The u (n, q) for which ``shares``' times the `gaps` is u' times the weighted outcome."""
        sums = [(dummies(codes).T @ shares).toarray() for codes in self._effects.groups]
        found = self._effects.with_sums(sums)
        if len(self.kept):
            found += self._space.Q @ (shares.T @ self._varying[1] @ self._space.root_inverse).T
        own = shares.tocoo()
        found[own.row, own.col] -= own.data / self.roots[own.row]
        return np.negative(found, out=found)
