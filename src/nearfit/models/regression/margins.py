"""Effects on the expected outcome when a variable changes in every row, through any link."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nearfit.data import cells
from nearfit.data.slopes import encode_at, plain_factors, variable_slopes
from nearfit.errors import DataError
from nearfit.models.regression.counts.response import positive_column
from nearfit.models.regression.point import Point
from nearfit.models.summary import Impact
from nearfit.numerics.arrays import Floats
from nearfit.stats.inference import Quantity

# Each row's mean, and its first two derivatives, when its linear predictor is moved by so much.
Curve = Callable[[Floats], tuple[Floats, Floats, Floats]]


@dataclass(frozen=True, eq=False)
class Margins:
    """``tangent`` (n, p) is how each row's linear predictor moves with the parameters."""

    fit: Point
    curve: Curve
    tangent: Floats

    def added_events(self) -> dict[str, Quantity]:
        """Summed over the rows, with what their neighbours' change adds."""
        return {
            name: self.fit.uncertainty.quantity(*self._sum(start, self._widened(size), jump))
            for name, start, size, jump in self._changes(self.fit.sample.frame)
        }

    def effects(self, frame: pd.DataFrame) -> dict[str, Impact]:
        """Averaged over the rows as in ``frame``."""
        found, fit, n = {}, self.fit, self.fit.sample.n
        for name, start, size, jump in self._changes(frame):
            own = np.pad(size, ((0, 0), (0, len(fit.regressors.lagged))))
            (a, da), (b, db) = (self._sum(start, each, jump) for each in (own, self._widened(size)))
            parts = (a, da), (b - a, db - da), (b, db)
            found[name] = Impact(*(fit.uncertainty.quantity(v / n, dv / n) for v, dv in parts))
        return found

    def _widened(self, X: Floats) -> Floats:
        regressors = self.fit.regressors
        return regressors.widen(X, *self.fit.problem.matrices) if regressors.lagged else X

    def _changes(self, frame: pd.DataFrame) -> Iterator[tuple[str, Floats, Floats, bool]]:
        """Each variable, how far from the fitted regressors its change starts, its size, and
        whether it is a jump. Columns that give the population at risk are held fixed."""
        sample, model, encoder = self.fit.sample, self.fit.model, self.fit.sample.design.encoder
        sizes = filter(None, (model.exposure, model.trials, model.population))
        fixed = {cells.find_column(frame, column) for column in sizes}
        fixed |= {encoder.spellings[column] for term in encoder.offsets for column in term.columns}
        firsts = {
            f"{column}[{level}]": (column, levels[0])
            for column, levels in plain_factors(encoder).items()
            for level in levels[1:]
        }
        here = sample.X if frame is sample.frame else encoder.encode(frame).X
        for name, columns, slopes in variable_slopes(encoder, frame):
            if name in fixed:
                continue
            size, start = np.zeros_like(sample.X), here
            size[:, columns] = slopes
            if name in firsts:
                start = encode_at(encoder, frame, *firsts[name])
            elif set(np.unique(cells.as_numbers(sample.frame[name]))) == {0, 1}:
                start, end = (encode_at(encoder, frame, name, np.full(sample.n, v)) for v in (0, 1))
                size = end - start
            yield name, self._widened(start - sample.X), size, start is not here

    def _sum(self, start: Floats, size: Floats, jump: bool) -> tuple[float, Floats]:
        """The change in the sum of the means, and its gradient."""
        beta, k = self.fit.beta, len(self.fit.beta)
        (mean, slope, bend), shift = self.curve(start @ beta), size @ beta
        if jump:
            higher, steeper, _ = self.curve(start @ beta + shift)
            value, gained, slope = float(np.sum(higher - mean)), steeper - slope, steeper
        else:
            value, gained = float(slope @ shift), bend * shift
        gradient = gained @ self.tangent
        gradient[:k] += gained @ start + slope @ size
        return value, gradient


def rate_population(fit: Point) -> Floats:
    """For a linear model of a rate: the events that one more of it means in each row."""
    encoder, column = fit.sample.design.encoder, str(fit.model.population)
    if encoder.log_outcome:
        raise DataError(
            f"population needs a rate as the outcome, not {encoder.outcome}. For effects in "
            f"proportion, fit the count with `model=poisson` and `exposure={column}`."
        )
    return positive_column(fit.sample, column, "population") / fit.model.per


def rate_margins(fit: Point) -> Margins:
    people = rate_population(fit)
    return Margins(fit, lambda shift: (people * shift, people, 0 * people), fit.X)
