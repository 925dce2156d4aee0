"""y_t = tau y_t-1 + eta W y_t-1 + rho W y_t + X_t beta + effects + e_t, corrected for bias."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nearfit.data.cells import find_column
from nearfit.data.dates import parse_times
from nearfit.errors import DataError
from nearfit.models.regression.checks import within
from nearfit.models.regression.dynamic.ahead import forecast
from nearfit.models.regression.dynamic.gaps import Lifespans
from nearfit.models.regression.dynamic.long_run import long_run_impacts, persistence
from nearfit.models.regression.dynamic.scores import CorrectedScores
from nearfit.models.regression.dynamic.terms import past_terms_of
from nearfit.models.regression.fitted import RegressionFit
from nearfit.models.regression.forms import Form, Spread
from nearfit.models.regression.problem import Problem
from nearfit.models.regression.settings import Regression
from nearfit.models.summary import Impact, Summary
from nearfit.numerics.absorb import is_nested
from nearfit.numerics.arrays import Bools, Floats
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.stats.covariance.estimate import Estimate
from nearfit.stats.covariance.sandwich import Robust, positive
from nearfit.stats.inference import LEVEL, Quantity, Test


@dataclass(frozen=True, eq=False, kw_only=True)
class DynamicFit(RegressionFit):
    """``pull`` is Wy, and ``columns`` are the regressors if gaps had to be filled for them.
    ``latest`` is each unit's outcome in the last period.

    ``uncorrected`` holds tau, eta and rho before the correction, which is ``solved`` if it set the
    scores to zero. ``trace_slope`` is that of `CorrectedScores.traces`.
    """

    pull: Floats | None
    columns: Floats | None
    latest: Floats
    uncorrected: Floats
    trace_slope: float
    solved: bool

    @classmethod
    def of(cls, model: Regression, sample: Sample) -> "DynamicFit":
        _refuse_unsupported(model, sample := sample.as_panel())
        problem = Problem.of(model, sample)
        if (own := past_terms_of(sample)[0]) not in problem.sample.names:
            raise DataError(
                f"The effects leave nothing of {own}. A dynamic panel needs more periods."
            )
        sample, spans, columns = problem.sample, Lifespans.of(problem.sample), None
        pull, system, seen = None, None, 1.0
        if sample.has_neighbours and not sample.layout.balanced:
            problem = _with_columns(problem, columns := spans.regressors(problem))
            if model.has_rho:
                pull, system, seen = spans.lag(spans.y), spans.system, spans.seen
        elif model.has_rho:
            pull, system = sample.graph.lag(sample.y), sample.system
        scores = CorrectedScores(problem, pull, seen)
        start = scores.uncorrected(system)
        values, slope, solved = scores.corrected(start, system)
        e, k = scores.residuals(values), len(problem.estimated)
        return cls.at(
            problem,
            values[:k],
            sigma2=float(e @ e / scores.size),
            rhos=tuple(values[k:].tolist()),
            pull=pull,
            columns=columns,
            latest=spans.latest,
            uncorrected=scores.picks @ start,
            trace_slope=float(slope),
            solved=solved,
        ).knowing(scores=scores)

    def check(self) -> None:
        super().check()
        pulled = () if self.pull is None else self.pull.shape
        shapes = pulled, self.latest.shape, self.uncorrected.shape
        if shapes != ((self.sample.n,) * len(self.rhos), (self.sample.layout.units,), (3,)):
            raise ValueError("its past does not fit its rows")
        if self.columns is not None and self.columns.shape != (self.sample.n, len(self.beta)):
            raise ValueError("its regressors do not fit its terms")

    @cached_property
    def problem(self) -> Problem:
        plain = Problem(self.model, self.sample, self.regressors)
        return plain if self.columns is None else _with_columns(plain, self.columns)

    @cached_property
    def scores(self) -> CorrectedScores:
        return CorrectedScores(self.problem, self.pull)

    @cached_property
    def picks(self) -> Floats:
        """The matrix that takes `values` to (tau, eta, rho)."""
        return self.completed(self.scores.picks.T).T

    @property
    def _unexplained(self) -> Floats:
        left = self.sample.y - self.explained
        return left if self.pull is None else left - self.rhos[0] * self.pull

    @cached_property
    def lag_signal(self) -> Floats:
        if self.pull is None:
            return np.zeros(self.sample.n)
        return self.scores.Z[:, -1] - self.absorb(Spread(self, self.rho).forward(self.innovations))

    @cached_property
    def estimate(self) -> Estimate:
        """A column takes in the share of the residuals that gives its scores a mean of zero."""
        scores, e = self.scores, self.innovations
        values = self.values[-scores.Z.shape[1] :]
        basis, slopes, variance = scores.curvature(values, self.trace_slope)
        shortfall = scores.bias.shortfall(scores.picks @ values) @ scores.picks
        columns, quadratic = scores.Z.copy(), None
        if self.rhos:
            columns[:, -1] = self.lag_signal
            if isinstance(self.errors, Robust):
                parts = Form.of(Spread(self, self.rho)).parts
                quadratic = np.outer(self.sigma2 * (parts - parts.mean()), basis[-1])
        return Estimate(
            parameters=self.values,
            bread=self.completed(basis @ np.linalg.pinv(slopes)),
            columns=(columns + np.outer(e, shortfall / scores.size)) @ basis,
            residuals=e,
            information=self.sigma2 * positive((variance + variance.T) / 2),
            size=self.size,
            df=None if self.rhos else self.sample.n - self.size,
            space=self.space,
            absorb=self.absorb,
            filtered=self.filtered,
            quadratic=quadratic,
            links=self.sample.graph.matrix if self.rhos else None,
        )

    @cached_property
    def persistence(self) -> Quantity:
        return persistence(self, self.picks)

    def impacts(self) -> dict[str, Impact]:
        """Those of the short run: within the period of the change."""
        past = past_terms_of(self.sample)
        return {name: each for name, each in super().impacts().items() if name not in past}

    def impacts_by_order(self, orders: int) -> dict[tuple[str, str], Impact]:
        past, found = past_terms_of(self.sample), super().impacts_by_order(orders)
        return {key: each for key, each in found.items() if key[0] not in past}

    def effects(self, frame: pd.DataFrame) -> dict[str, Impact]:
        past = past_terms_of(self.sample)
        return {name: each for name, each in super().effects(frame).items() if name not in past}

    def summarise(self) -> Summary:
        return replace(super().summarise(), impacts=self.impacts() if self.is_stable else {})

    def figures(self) -> dict[str, float]:
        """The corrected estimates maximise no likelihood."""
        unexplained = self.sigma2 * self.scores.size / self.total_squares(within=True)
        return {"sigma2": self.sigma2, "r2": 1 - unexplained}

    def details(self) -> dict[str, Any]:
        stable = self.persistence.estimate < 1
        names = [*past_terms_of(self.sample), ""][:2]
        before = zip((*names, "rho"), self.uncorrected.tolist(), self.picks, strict=True)
        found: dict[str, Any] = {
            "stability": {"stable": stable, "persistence": self.persistence},
            "uncorrected": {name: value for name, value, row in before if row.any()},
        }
        if stable and self.is_stable:
            found["long_run"] = long_run_impacts(self, self.picks)
        return found

    def notes(self) -> list[str]:
        found, notes = self.persistence, []
        if not self.solved:
            notes.append(
                "No estimates remove the whole bias, as happens with few periods and a very "
                "persistent outcome. Neither these nor their intervals can be trusted."
            )
        if found.estimate >= 1:
            notes.append(
                f"The model is not stable: a change grows by a factor of {found.estimate:.3g} a "
                "period, so there are no long-run impacts. Add period effects with "
                "`effects=both`, or model the outcome's change."
            )
        elif found.high is None or found.high >= 1:
            notes.append(
                "The model may not be stable: the interval of its persistence reaches 1. The "
                "long-run impacts could be far larger than their intervals say."
            )
        return notes

    def _panel_notes(self) -> list[str]:
        note = (
            "The panel is unbalanced. A row that follows a gap is not fitted. In a gap, a unit is "
            "taken to go on affecting its neighbours, at its usual level; before its first row "
            "and after its last, not to exist."
        )
        return [] if self.columns is None else [note]

    def tests(self) -> dict[str, Test]:
        return within.tests(self, lagrange=False)

    def cautions(self, tests: dict[str, Test]) -> list[str]:
        notes = super().cautions({name: test for name, test in tests.items() if name != "serial"})
        if "serial" in tests and tests["serial"].p < 1 - LEVEL:
            notes.append(
                "A unit's residuals are related over time. The bias correction takes the errors "
                f"to be unrelated, so {past_terms_of(self.sample)[0]} may still be biased."
            )
        return notes

    def _are_later(self, frame: pd.DataFrame) -> Bools:
        """A row with no time counts as one of the next period."""
        if (time := self.sample.setting.time) not in frame.columns:
            return np.zeros(len(frame), bool)
        return ~(parse_times(frame[time]).values <= self.sample.layout.times[-1])

    def rolled_forward(
        self, frame: pd.DataFrame
    ) -> tuple[pd.DataFrame, Callable[[Targets], Prediction]]:
        """A later row's past is forecast, so any ordinary value can hold its place."""
        later, past = self._are_later(frame), {*past_terms_of(self.sample)} & {*frame.columns}
        usual = {name: self.sample.numbers(name).mean() for name in past}
        held = {name: frame[name].mask(later, usual[name]) for name in past}
        return frame.assign(**held), self.predict

    def predict_by(self, targets: Targets, method: str) -> Prediction:
        later = self._are_later(targets.source)[targets.rows]
        if not later.any() or method != "best" or targets.weights is not None:
            return super().predict_by(targets, method)
        parts = [forecast(self, self.picks, self.latest, targets.take(later))]
        if not later.all():
            parts.append(super().predict_by(targets.take(~later), method))
        found, back = Prediction.joined(parts), np.argsort(np.argsort(~later, kind="stable"))
        assert found.sd is not None
        flags = {reason: rows[back] for reason, rows in found.flags.items()}
        return Prediction(found.mean[back], found.sd[back], found.df, flags)


def _with_columns(problem: Problem, X: Floats) -> Problem:
    vars(fresh := replace(problem))["X"] = X
    return fresh


def _refuse_unsupported(model: Regression, sample: Sample) -> None:
    encoder, past = sample.design.encoder, past_terms_of(sample)
    unsupported = {
        "instruments": encoder.endogenous,
        "case weights": model.case_weights,
        "lee_yu=false": not model.lee_yu,
        "absorbed effects that span periods, but for its units'. Absorb ones such as state:year": (
            not all(is_nested(codes, sample.layout.period) for codes in sample.design.groups)
        ),
    }
    for what in (what for what, given in unsupported.items() if given):
        raise DataError(f"A dynamic panel's bias correction does not allow {what}.")
    rules = sample.neighbour_rules
    if rules is None or not {*past} <= {*rules.texts}:
        raise DataError(
            f"Inside another model, a dynamic panel needs the terms {' + '.join(past)}."
        )
    outcome = encoder.outcome_columns[0]
    reading = {
        term.text
        for term in rules.terms
        if any(find_column(sample.source, name) == outcome for name in term.inputs())
    }
    for name, variables in zip(sample.names, encoder.variables_of, strict=True):
        if name not in past and reading & {*variables}:
            raise DataError(
                f"A dynamic panel reads earlier outcomes only through {' and '.join(past)}, whose "
                f"bias it corrects. Leave out {name}."
            )
