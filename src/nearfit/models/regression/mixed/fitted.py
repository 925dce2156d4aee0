"""What every fit with random intercepts has: their variances, their values, and their tests.

Its working regression is whitened by the groups' covariance, so every kind of errors serves it.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from nearfit.errors import DataError
from nearfit.models.regression.fitted import RegressionFit
from nearfit.models.regression.mixed import checks
from nearfit.models.regression.mixed.criterion import Doubt, plausible_ratios
from nearfit.models.regression.mixed.sets import RandomSets
from nearfit.models.regression.prediction.panel import PanelPositions
from nearfit.models.whatif.scenario import Scenario
from nearfit.numerics.arrays import Bools, Floats
from nearfit.numerics.intercepts import Membership, Shrinkage, WeighedGroups
from nearfit.resampling.protocol import Targets
from nearfit.stats.covariance.laws import Law, Student, Uncertainty
from nearfit.stats.inference import LEVEL, Quantity, Test

# Past this standard error of its log, a standard deviation's interval says nothing.
_VAGUE = 1.5


@dataclass(frozen=True, eq=False)
class _NoNarrower(Law):
    """A ``law``, or where that is narrower the model's own, whose variance is ``ratio`` times as
    large. Cells of the map cannot see how few the groups are."""

    law: Law
    own: Student
    ratio: float
    usual: Student

    def tail(self, wald: float, restrictions: int) -> float:
        own = self.own.tail(wald / self.ratio, restrictions)
        return max(self.law.tail(wald, restrictions), own)

    def critical(self, restrictions: int) -> float:
        return max(self.law.critical(restrictions), self.ratio * self.own.critical(restrictions))

    def inflation(self, restrictions: int) -> float:
        return self.critical(restrictions) / self.usual.critical(restrictions)


@dataclass(frozen=True, eq=False)
class NewGroups:
    """The sum of new rows' ``effects``; the variance of its error together with that of X beta;
    and the variance of the effects that are ``unseen``."""

    members: Membership
    effects: Floats
    variance: Floats
    unseen: Floats
    flags: dict[str, Bools]


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedFit(RegressionFit):
    """``ratios`` are the sets' variances over sigma2, and ``modes`` all the groups' effects."""

    ratios: Floats
    modes: Floats

    def check(self) -> None:
        super().check()
        sizes = self.sets.members.sizes
        shapes = self.ratios.shape, self.modes.shape
        if shapes != ((len(sizes),), (sum(sizes),)) or not (self.ratios >= 0).all():
            raise ValueError("its random effects do not fit its groups")

    @cached_property
    def sets(self) -> RandomSets:
        return RandomSets.of(self.problem)

    @cached_property
    def shrinkage(self) -> Shrinkage:
        return Shrinkage(WeighedGroups(self.sets.members, self.precision), self.ratios)

    def whiten(self, values: Floats) -> Floats:
        return self.shrinkage.whiten(super().whiten(values))

    @cached_property
    def row_effects(self) -> Floats:
        return self.sets.members.Z @ self.modes

    @cached_property
    def trend(self) -> Floats:
        return self.explained + self.row_effects

    @property
    @abstractmethod
    def doubt(self) -> Doubt: ...

    @property
    @abstractmethod
    def gain(self) -> float:
        """In log-likelihood, over the same model without random effects."""

    @property
    def _scale_doubt(self) -> float:
        """The variance of the log of sigma2, given the ratios."""
        return 2 / (self.sample.n - self.size) if self.model.family == "gaussian" else 0.0

    @cached_property
    def _model_covariance(self) -> Floats:
        """Of beta, given the variances and any rho or lambda."""
        return self.sigma2 * self.space.inverse_gram

    def _satterthwaite(self, jacobian: Floats, variance: Floats) -> Student:
        """Few groups say little of their variance, and so of any term that is constant in them."""
        rows, doubt = jacobian[:, : len(self.beta)], self.doubt
        noise = self._scale_doubt * _forms(rows, self._model_covariance) ** 2
        slopes = np.reshape([_forms(rows, each) for each in doubt.of_beta], (-1, len(rows)))
        noise += _forms(slopes.T, doubt.covariance)
        if not (known := (noise > 0) & (variance.diagonal() > 0)).any():
            return Student()
        return Student(max(float(np.min(2 * variance.diagonal()[known] ** 2 / noise[known])), 1))

    @cached_property
    def textbook(self) -> Uncertainty:
        return replace(super().textbook, law=self._satterthwaite)

    def _law(self, jacobian: Floats, variance: Floats) -> Law:
        if self.model.errors == "classical":
            return self._satterthwaite(jacobian, variance)
        law = super()._law(jacobian, variance)
        if self.model.errors != "calibrated":
            return law
        own, used = self.textbook.spread(jacobian), variance.diagonal() > 0
        ratio = float(np.mean(own.diagonal()[used] / variance.diagonal()[used]))
        usual = Student(self.estimate.df)
        return _NoNarrower(law, self._satterthwaite(jacobian, own), ratio, usual)

    @cached_property
    def _pulls(self) -> Floats:
        """How far each group's effect falls as each coefficient rises, shape (q, k)."""
        return self.shrinkage.effects_on(self.X)

    def error_variances(self, rows: Membership, X: Floats | float = 0.0) -> Floats:
        """Of X beta plus the ``rows``' known effects (Henderson 1975)."""
        gaps = X - rows.Z @ self._pulls
        return self.sigma2 * self.shrinkage.variances(rows) + _forms(gaps, self._model_covariance)

    def group_effects(self, at: int) -> tuple[Floats, Floats, Floats]:
        """The effects of one set, and the ends of their intervals. Their squared error is averaged
        over the set's plausible variances, as a low estimate would make it far too small."""
        members, groups = self.sets.members, self.shrinkage.groups
        span, rows, df = members.spans[at], members.of_set(at), max(members.sizes[at] - 1, 1)
        left = self.residuals if self.pearson is None else self.pearson / np.sqrt(self.precision)
        values, squares, units = self.modes[span], [], groups.totals[span].mean()
        for ratio in plausible_ratios(self.ratios[at], units, df):
            other = Shrinkage(
                groups, np.where(np.arange(len(self.ratios)) == at, ratio, self.ratios)
            )
            shift = other.effects_on(left + self.row_effects)[span] - values
            of_beta = _forms(other.effects_on(self.X)[span], self._model_covariance)
            squares.append(self.sigma2 * other.variances(rows) + of_beta + shift**2)
        margins = special.stdtrit(df, (1 + LEVEL) / 2) * np.sqrt(np.mean(squares, axis=0))
        return values, values - margins, values + margins

    def new_groups(self, targets: Targets, X: Floats) -> NewGroups:
        """A row whose group is blank or new gets the average effect, zero, and its variance."""
        encoder = self.sample.design.encoder
        codes = encoder.random_groups(targets.frame)
        named = zip(encoder.random, codes, strict=True)
        flags = {f"unseen level of {each.name}": own < 0 for each, own in named if own.min() < 0}
        if self.sets.has_units:
            panel = PanelPositions.of(self, targets)
            codes, flags = (panel.unit, *codes), panel.flags | flags
        rows = Membership(codes, self.sets.members.sizes)
        unseen = self.sigma2 * self.ratios @ (np.array(codes) < 0)
        return NewGroups(rows, rows.Z @ self.modes, self.error_variances(rows, X), unseen, flags)

    def refuse_moves(self, scenario: Scenario) -> None:
        encoder = self.sample.design.encoder
        if scenario.after is None:
            return
        then, now = (encoder.random_groups(each.frame) for each in (self.sample, scenario.after))
        for grouping, before, after in zip(encoder.random, then, now, strict=True):
            if (moved := np.flatnonzero(before != after)).size:
                raise DataError(
                    f"The change moves {self.sample.label(moved[0])} to another {grouping.name}, "
                    "whose effects are random. Make it a term, with C(), or predict the rows."
                )

    def influential_rows(self) -> None:
        return None

    def local_terms(self) -> dict[str, Floats]:
        terms, sets = super().local_terms(), self.sets
        for at, (stem, codes) in enumerate(zip(sets.stems, sets.members.codes, strict=True)):
            for end, values in zip(("", "_low", "_high"), self.group_effects(at), strict=True):
                terms[stem + end] = values[codes]
        return terms

    def _panel(self) -> dict[str, Any]:
        return {key: value for key, value in super()._panel().items() if key != "lee_yu"}

    def details(self) -> dict[str, Any]:
        sets, found = self.sets, {}
        spreads = _forms(self.doubt.of_variances.T, self.doubt.covariance) + self._scale_doubt
        for at, (name, ratio) in enumerate(zip(sets.names, self.ratios, strict=True)):
            sd, se = Quantity(float(np.sqrt(self.sigma2 * ratio))), np.sqrt(spreads[at]) / 2
            if self.doubt.of_variances[:, at].any() and ratio and se < _VAGUE:
                sd = replace(Quantity.wald(np.log(sd.estimate), se).exponentiated(), p=None)
            found[name] = {"groups": int(sets.members.sizes[at]), "sd": sd}
            if self.model.family == "gaussian":
                whole = self.ratios.sum() + np.mean(1 / self.precision)
                found[name]["share"] = float(ratio / whole)
        return super().details() | {"random": found, "scored": "in-sample"}

    def notes(self) -> list[str]:
        notes = [
            f"The groups of {name} differ no more than chance would make them, so their variance "
            "is estimated as zero."
            for name, ratio in zip(self.sets.names, self.ratios, strict=True)
            if not ratio
        ]
        notes += [
            f"{term} holds earlier outcomes, and so their random effects too. Its coefficient is "
            "biased upwards, and its interval does not allow for that."
            for term in self.problem.earlier_outcomes
        ]
        return [*super().notes(), *notes]

    def group_tests(self) -> dict[str, Test]:
        names, found = (
            self.sets.names,
            {"random": checks.variance_test(self.gain, len(self.ratios))},
        )
        for name, codes in zip(names, self.sets.members.codes, strict=True):
            if test := checks.mundlak(self, codes):
                found["mundlak" if len(names) == 1 else f"mundlak.{name}"] = test
        return found

    def cautions(self, tests: dict[str, Test]) -> list[str]:
        notes = super().cautions(tests)
        for at, name in enumerate(self.sets.names):
            test = tests.get(f"mundlak.{name}") or tests.get("mundlak")
            if test and test.p < 1 - LEVEL:
                own = self.sets.has_units and at == 0
                way = "`effects=unit`" if own else f"'y ~ x | {name}'"
                notes.append(
                    f"The effects of {name} seem related to the terms (Mundlak's test), which "
                    f"biases the coefficients. Absorb them instead, with {way}."
                )
        return notes


def _forms(rows: Floats, matrix: Floats) -> Floats:
    return np.einsum("ij,ij->i", rows @ matrix, rows)
