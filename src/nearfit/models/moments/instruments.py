"""What the moment estimators share: their settings, instruments and notes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse

from nearfit.data import cells
from nearfit.errors import DataError
from nearfit.models.base import Model
from nearfit.models.linear.fitted import require_residual_variation
from nearfit.models.moments.equation import Equation
from nearfit.models.newdata import with_sources
from nearfit.models.regression.regressors import INTERCEPT, columns_of
from nearfit.numerics.arrays import Bools, Floats
from nearfit.numerics.least_squares import ColumnSpace, new_directions
from nearfit.resampling.sample import Sample
from nearfit.stats.inference import LEVEL, Test

# Staiger and Stock's rule of thumb for the first-stage F.
WEAK = 10


@dataclass(frozen=True, kw_only=True)
class ByMoments(Model):
    """``lagged`` names the terms or variables in WX, or is ``all``.

    ``lag_intercept`` adds the term W1 to a model with Wy or WX when the row sums vary.
    """

    uses_weights: ClassVar[bool] = True

    lagged: tuple[str, ...] = ()
    lag_intercept: bool = True

    def equation(
        self,
        sample: Sample,
        X: Floats,
        names: Sequence[str],
        sources: Sequence[int],
        lags: Mapping[str, sparse.csr_array],
    ) -> Equation:
        """y on X and its ``lags``. ``sources`` says which formula column each of X's comes from."""
        if sample.n <= X.shape[1] + len(lags) + 2:
            raise DataError(
                f"{sample.n} rows are too few for a {self.name} model with the terms "
                f"{', '.join(names)}. Use fewer terms or more rows."
            )
        endogenous = self.endogenous_columns(sample)[list(sources)]
        included, outside = X[:, ~endogenous], self._outside(sample)
        if not included.shape[1]:
            raise DataError("Every term is endogenous. Keep the formula's intercept.")
        varying = X[:, ~endogenous & (np.array(names) != INTERCEPT)]
        if sample.offset.any():
            outside = np.column_stack([outside, sample.offset]) if lags else outside
        once = [W @ np.hstack([varying, outside]) for W in lags.values()]
        twice = [W @ block for W in lags.values() for block in once]
        return Equation(
            y=sample.y - sample.offset,
            Z=np.column_stack([X, *(W @ sample.y for W in lags.values())]),
            names=(*names, *lags),
            endogenous=np.append(endogenous, np.ones(len(lags), bool)),
            included=included,
            excluded=np.hstack([outside, *once, *twice]),
        )

    def endogenous_columns(self, sample: Sample) -> Bools:
        return np.zeros(len(sample.names), bool)

    def _outside(self, sample: Sample) -> Floats:
        return np.empty((sample.n, 0))


@dataclass(frozen=True, kw_only=True)
class Instrumented(ByMoments):
    """``endogenous`` names terms or variables of the formula; ``instruments``, other columns."""

    endogenous: tuple[str, ...] = ()
    instruments: tuple[str, ...] = ()

    def columns(self) -> tuple[str, ...]:
        return self.instruments

    def endogenous_columns(self, sample: Sample) -> Bools:
        if len(set(self.instruments)) < len(set(self.endogenous)):
            raise DataError(
                f"endogenous={','.join(self.endogenous)} needs as many instruments: columns that "
                "move those terms but have no other part in the outcome. Name them with "
                "--set instruments=Z1,Z2."
            )
        chosen = columns_of(sample, self.endogenous, "endogenous")
        # A column that --define made from an endogenous one is no more exogenous than I(x**2).
        named = {with_sources(sample.source, [name.strip("` ")])[0] for name in self.endogenous}
        made = [
            named & {*with_sources(sample.source, each)}
            for each in sample.design.encoder.variables_of
        ]
        return np.array([j in chosen or bool(shared) for j, shared in enumerate(made)])

    def _outside(self, sample: Sample) -> Floats:
        encoder, outside = sample.design.encoder, np.empty((sample.n, len(self.instruments)))
        for j, name in enumerate(self.instruments):
            outside[:, j] = sample.numbers(name)
            if not np.isfinite(outside[:, j]).all():
                raise DataError(
                    f"The instrument {name!r} must be numbers. Make some with --define."
                )
            if cells.find_column(sample.source, name) in encoder.outcome_columns:
                raise DataError(f"The outcome's own column {name!r} cannot be an instrument.")
            if {*with_sources(sample.source, [name])} & {*encoder.outcome_columns[:1]}:
                raise DataError(
                    f"{name!r} is made from the outcome, so it cannot be an instrument."
                )
            if not (sample.is_fold or len(new_directions(sample.X, outside[:, [j]]))):
                raise DataError(
                    f"The instrument {name!r} is constant or repeats the formula's terms. "
                    "Choose a column that the formula leaves out."
                )
        return outside


def checked(sample: Sample, equation: Equation) -> Equation:
    """The equation, if it has something to estimate and the instruments to do it."""
    X = equation.Z[:, : len(sample.names)]
    require_residual_variation(
        sample, float(np.sum(ColumnSpace.of(X).residuals(equation.y) ** 2)), equation.y
    )
    equation.require_identified()
    require_residual_variation(sample, float(np.sum(equation.residuals**2)), equation.y)
    return equation


def moment_figures(sample: Sample, residuals: Floats, sigma2: float) -> dict[str, float]:
    """r2 is the squared correlation of fit and outcome: these fits minimise no sum of squares."""
    y = sample.y - sample.offset
    fitted, y = y - residuals - np.mean(y - residuals), y - y.mean()
    spread = (fitted @ fitted) * (y @ y)
    return {"sigma2": sigma2, "r2": float((fitted @ y) ** 2 / spread) if spread else 0.0}


def error_notes(model: Model, kind: str) -> list[str]:
    against = {"robust": "unequal variance", "conley": "unequal variance and nearby errors (HAC)"}
    if kind not in against:
        return []
    return [f"The {model.name} model's standard errors are robust to {against[kind]}."]


def cautions(model: Model, errors: str, tests: Mapping[str, Test]) -> tuple[str, ...]:
    """The notes on tests that speak against the intervals."""
    notes = [
        f"In the {model.name} model the instruments for {key.partition('.')[2]} are weak "
        f"(first-stage F = {test.statistic:.3g}, under {WEAK}), so the estimates lean towards "
        "least squares and their intervals cannot be trusted. Find stronger instruments, or use "
        "maximum likelihood if only the lag is endogenous."
        for key, test in tests.items()
        if key.startswith("first_stage.") and test.statistic < WEAK
    ]
    if errors == "classical" and "koenker" in tests and tests["koenker"].p < 1 - LEVEL:
        notes.append(
            f"The {model.name} model's errors have unequal variance, which its classical standard "
            "errors ignore. Use --set errors=robust."
        )
    return tuple(notes)
