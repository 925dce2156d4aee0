"""The steps of a local regression on arrays: nearest outcomes, penalties, and a second stage."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from nearfit.models.local.cohorts.rows import CohortRows, first_best, neighbour_means
from nearfit.models.local.cohorts.stage import CohortRule, LocalFits, Stage
from nearfit.numerics.arrays import Bools, Floats
from nearfit.numerics.windows.cohorts import Penalty

# Strongest first, so that a tie goes to the fit nearest the global one.
_RIDGE = (4096.0, 256.0, 64.0, 16.0, 8.0, 4.0, 2.0, 1.0, 0.25, 0.03)
_LASSO = (64.0, 16.0, 4.0, 2.0, 1.0, 0.5, 0.25, 0.06)
_LEVELS = (4096.0, 256.0, 64.0, 16.0, 4.0, 1.0, 0.25, 0.0)
_PROBES = 2_000
_FOLDS = 10


@dataclass(frozen=True)
class CohortPlan:
    window: CohortRule
    method: str
    shrink: float | None
    outcomes: int
    second: int
    clip: bool

    @property
    def is_chained(self) -> bool:
        """Whether rows carry their neighbours' outcomes, so that leaving one out is not enough."""
        return bool(self.outcomes or self.second)

    def widened(self, training: CohortRows, rows: CohortRows) -> CohortRows:
        """``rows`` with their nearest outcomes as further columns; tied rows are averaged."""
        if not (sizes := list(range(1, self.outcomes + 1))):
            return rows
        sums = neighbour_means(training, rows, sizes, "uniform") * sizes
        return replace(rows, X=np.hstack([rows.X, np.diff(sums, axis=1, prepend=0)]))

    def learn(self, rows: CohortRows) -> "TrainedCohorts":
        learned = TrainedCohorts(self, rows, Penalty(), 0.0)
        if self.method != "ols":
            learned.penalty = self._chosen_penalty(learned)
        if self.second:
            stage = learned.second_stage
            probes = stage.rows.probes(_PROBES)
            errors = stage.trials(probes, [0.0], _LEVELS, lasso=False)[:, 0] - probes.y[:, None]
            learned.second_level = _LEVELS[first_best(np.mean(errors**2, axis=0))]
        return learned

    def _chosen_penalty(self, learned: "TrainedCohorts") -> Penalty:
        rows, lasso = learned.rows, self.method == "lasso"
        slopes = (_LASSO if lasso else _RIDGE) if self.shrink is None else (self.shrink,)
        if self.outcomes:
            # A row's outcome is among its neighbours' predictors, which flatters a weak penalty.
            rows, probes = rows.split(rows.folds(5) == 0)
            stage = Stage(self.widened(rows, rows), self.window)
            probes = self.widened(rows, probes.probes(_PROBES))
        else:
            stage = learned.stage
            probes = stage.rows.probes(_PROBES)
        found = np.moveaxis(stage.trials(probes, slopes, _LEVELS, lasso), 0, -1)
        found = stage.held_to_range(found, probes.units) if self.clip else found
        slope, level = divmod(first_best(np.mean((found - probes.y) ** 2, axis=-1)), len(_LEVELS))
        return Penalty(slopes[slope], _LEVELS[level], lasso)


@dataclass(eq=False)
class TrainedCohorts:
    """A recipe with its training rows and penalties."""

    recipe: CohortPlan
    rows: CohortRows
    penalty: Penalty
    second_level: float

    @cached_property
    def stage(self) -> Stage:
        return Stage(self.recipe.widened(self.rows, self.rows), self.recipe.window)

    @cached_property
    def second_stage(self) -> Stage:
        """Local means of the first stage's leave-one-out residuals."""
        rows = self.rows
        first = self.stage.fit(self.stage.rows, self.penalty).predictions
        residuals = replace(rows, X=rows.X[:, :0], y=rows.y - self._held(first, rows))
        return Stage(residuals, CohortRule(self.recipe.window.kernel, self.recipe.second))

    @cached_property
    def held_out(self) -> LocalFits:
        """The fit for each training row, in which no outcome of its unit has a part."""
        if not self.recipe.is_chained:
            return self.predict(self.rows)[0]
        folds, parts = self.rows.folds(_FOLDS), []
        for fold in range(folds.max() + 1):
            rest, targets = self.rows.split(folds == fold)
            parts.append(replace(self, rows=rest).predict(targets)[0])
        back = np.argsort(np.argsort(folds, kind="stable"))
        joined = (np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(LocalFits))
        return LocalFits(*(values[back] for values in joined))

    def predict(self, targets: CohortRows) -> tuple[LocalFits, Bools]:
        """The targets' fits, and which predictions were held to the training range."""
        fits = self.stage.fit(self.recipe.widened(self.rows, targets), self.penalty)
        free = fits.predictions
        if self.recipe.second:
            bare, penalty = replace(targets, X=targets.X[:, :0]), Penalty(level=self.second_level)
            free = self._held(free, targets) + self.second_stage.fit(bare, penalty).predictions
        held = self._held(free, targets)
        return replace(fits, predictions=held), held != free

    def _held(self, predictions: Floats, targets: CohortRows) -> Floats:
        if not self.recipe.clip:
            return predictions
        return self.stage.held_to_range(predictions, targets.units)
