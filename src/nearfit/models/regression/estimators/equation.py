"""An equation with instruments: which columns are endogenous, and what stands in for them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from nearfit.data import cells
from nearfit.errors import DataError
from nearfit.models.newdata import with_sources
from nearfit.models.regression.gaussian import require_residual_variation, weigh
from nearfit.models.regression.problem import Problem
from nearfit.models.regression.regressors import INTERCEPT, columns_of
from nearfit.models.regression.settings import Regression
from nearfit.numerics.arrays import Bools, Floats
from nearfit.numerics.least_squares import ColumnSpace, new_directions
from nearfit.resampling.sample import Sample


@dataclass(frozen=True, eq=False)
class Equation:
    """y = Z delta + e, weighted and net of the effects. ``basis`` is orthonormal, and spans the
    instruments: first the ``included`` regressors, then the excluded columns."""

    y: Floats
    Z: Floats
    names: tuple[str, ...]
    endogenous: Bools
    basis: Floats

    @classmethod
    def of(cls, problem: Problem, lam: float = 0.0, filter_instruments: bool = True) -> "Equation":
        """Both sides are multiplied by I - ``lam`` W, and perhaps the included instruments too."""
        model, sample, regressors = problem.model, problem.sample, problem.regressors
        matrices = problem.matrices if model.has_rho else []
        lags = [f"Wy.{name}" for name in regressors.matrices] or ["Wy"] * len(matrices)
        sources = np.array([*range(len(regressors.own)), *regressors.lagged])[problem.estimated]
        own = endogenous_columns(model, sample)
        endogenous = np.append(own[sources], np.ones(len(lags), bool))
        Z = np.column_stack([problem.X[:, problem.estimated], *(W @ sample.y for W in matrices)])
        names = (*(regressors.names[j] for j in problem.estimated), *lags)
        included = Z[:, ~endogenous]
        if not (included.shape[1] or problem.effects):
            raise DataError("Every term is endogenous. Keep the formula's intercept.")
        varying = included[:, np.array(names)[~endogenous] != INTERCEPT]
        excluded = _excluded(problem, varying, bool(own[list(regressors.lagged)].any()))
        effects = problem.whitened_effects(lam)

        def transformed(columns: Floats, filtered: bool = True) -> Floats:
            columns = columns - lam * sample.graph.lag(columns) if lam and filtered else columns
            return effects.remove(weigh(columns, problem.weights))

        if lam and filter_instruments:
            included = included - lam * sample.graph.lag(included)
        excluded = excluded[:, problem.independent(included, excluded)]
        basis = ColumnSpace.of(transformed(np.hstack([included, excluded]), filtered=False)).Q
        return cls(transformed(sample.net), transformed(Z), names, endogenous, basis)

    @cached_property
    def coordinates(self) -> Floats:
        return self.basis.T @ self.Z

    @cached_property
    def space(self) -> ColumnSpace:
        """Of Z as the instruments fit it."""
        small = ColumnSpace.of(self.coordinates)
        return ColumnSpace(self.basis @ small.Q, small.R)

    @cached_property
    def delta(self) -> Floats:
        return self.space.coefficients(self.y)

    @cached_property
    def residuals(self) -> Floats:
        return self.y - self.Z @ self.delta

    def beyond(self, coordinates: Floats) -> Floats:
        """The directions of the instruments that are orthogonal to some fitted columns."""
        return self.basis @ linalg.qr(coordinates)[0][:, coordinates.shape[1] :]

    def checked(self, problem: Problem) -> "Equation":
        """Itself, if it has something to estimate and the instruments to do it."""
        sample, (n, count) = problem.sample, self.basis.shape
        left = problem.space.residuals(self.y)
        require_residual_variation(sample, left @ left, weigh(sample.net, problem.weights))
        if n <= count + problem.absorbed + 1:
            raise DataError(
                f"{n} rows are too few for {count} instruments. Use fewer terms or more rows."
            )
        # What the excluded instruments say of each endogenous column, beside all that is left.
        first = np.count_nonzero(~self.endogenous)
        said, wanted = self.coordinates[first:, self.endogenous], self.Z[:, self.endogenous]
        left = np.linalg.norm(
            wanted - self.basis[:, :first] @ (self.basis[:, :first].T @ wanted), axis=0
        )
        if said.shape[1] and (
            not (left > 1e-12 * np.linalg.norm(wanted, axis=0)).all()
            or np.count_nonzero(linalg.svdvals(said / left) > 1e-7) < said.shape[1]
        ):
            wanting = ", ".join(np.array(self.names)[self.endogenous])
            raise DataError(
                f"The instruments cannot tell apart the effects of {wanting} and of the other "
                "terms. Each endogenous column needs an instrument of its own, as in "
                "'y ~ x | price ~ tax'"
                + (
                    "; a lag needs a term that varies between neighbours."
                    if problem.model.has_rho
                    else "."
                )
            )
        require_residual_variation(sample, self.residuals @ self.residuals, self.y)
        return self


def endogenous_columns(model: Regression, sample: Sample) -> Bools:
    """Which of the formula's columns are: those after its last |, and those that settings name."""
    encoder = sample.design.encoder
    if len(set(model.instruments)) < len(set(model.endogenous)):
        raise DataError(
            f"endogenous={','.join(model.endogenous)} needs as many instruments: columns that "
            "move those terms but have no other part in the outcome. Name them with "
            "`instruments=Z1,Z2`."
        )
    chosen = columns_of(sample, model.endogenous, "endogenous")
    # A column that was defined from an endogenous one is no more exogenous than I(x**2).
    named = {with_sources(sample.source, [name.strip("` ")])[0] for name in model.endogenous}
    made = (named & {*with_sources(sample.source, each)} for each in encoder.variables_of)
    found = np.array([j in chosen or bool(shared) for j, shared in enumerate(made)])
    return found | np.isin(encoder.term_of, encoder.endogenous)


def _excluded(problem: Problem, varying: Floats, lags_endogenous: bool) -> Floats:
    """The outside instruments; and for Wy, lags of them and of the exogenous terms that vary."""
    model, sample = problem.model, problem.sample
    given = [] if sample.design.instruments is None else [sample.design.instruments]
    named = (_instrument(problem, name) for name in model.instruments)
    blocks = [np.column_stack([np.empty((sample.n, 0)), *given, *named])]
    if model.has_rho:
        offset = [sample.offset[:, None]] if sample.offset.any() else []
        lagged = [np.hstack([varying, *blocks[: model.lag_instruments], *offset])]
        blocks += offset
        for _ in range(model.instrument_lags):
            lagged = [W @ block for W in problem.matrices for block in lagged]
            blocks += lagged
    elif lags_endogenous:  # The neighbours' price needs the neighbours' tax.
        blocks.append(sample.graph.lag(blocks[0]))
    return np.hstack(blocks)


def _instrument(problem: Problem, name: str) -> Floats:
    sample, outcome = problem.sample, problem.sample.design.encoder.outcome_columns
    if not np.isfinite(values := sample.numbers(name)).all():
        raise DataError(f"The instrument {name!r} must be numbers. Make some with `define=`.")
    if cells.find_column(sample.source, name) in outcome:
        raise DataError(f"The outcome's own column {name!r} cannot be an instrument.")
    if {*with_sources(sample.source, [name])} & {*outcome[:1]}:
        raise DataError(f"{name!r} is made from the outcome, so it cannot be an instrument.")
    if not (sample.is_fold or len(new_directions(sample.X, values[:, None]))):
        raise DataError(
            f"The instrument {name!r} is constant or repeats the formula's terms. "
            "Choose a column that the formula leaves out."
        )
    return values
