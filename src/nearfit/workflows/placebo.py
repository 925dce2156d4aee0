"""A placebo test: would noise with a regressor's spatial structure have done as well?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearfit.errors import DataError, suggestion
from nearfit.models.base import Fitted, Model
from nearfit.models.display import Displayable
from nearfit.models.newdata import with_sources
from nearfit.models.notes import data_notes
from nearfit.models.process.gp.fitted import FieldFit
from nearfit.models.process.gp.models import GP
from nearfit.models.regression.estimators.equation import endogenous_columns
from nearfit.models.regression.fitted import RegressionFit
from nearfit.models.regression.regressors import slope_columns
from nearfit.models.regression.settings import Regression
from nearfit.numerics.arrays import Floats
from nearfit.numerics.blas import one_blas_thread
from nearfit.progress import announce
from nearfit.resampling.sample import Sample
from nearfit.stats.inference import LEVEL, Quantity
from nearfit.stats.simulate_points import field_sampler
from nearfit.workflows.request import prepare

FEWEST_DRAWS, MOST_DRAWS = 20, 100_000
_VALUES_AT_ONCE = 2_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Placebo(Displayable):
    """A term's estimate, and the estimate of each noise that stood in for it.

    ``noise`` holds the parameters of the Matern covariance that was fitted to the term.
    """

    sample: Sample
    model: Model
    term: str
    observed: Quantity
    placebos: tuple[Quantity, ...]
    noise: dict[str, float]
    notes: tuple[str, ...]

    @property
    def t(self) -> float:
        return _t(self.observed)

    @property
    def placebo_t(self) -> Floats:
        return np.array([_t(estimate) for estimate in self.placebos])

    @property
    def as_strong(self) -> int:
        """How many placebos have a t at least as far from zero as the term's."""
        return int(np.sum(np.abs(self.placebo_t) >= abs(self.t)))

    @property
    def p(self) -> float:
        """The term counts as one of the draws, so this is never zero."""
        return (1 + self.as_strong) / (1 + len(self.placebos))

    @property
    def false_positive_rate(self) -> float:
        """The share of placebos that the model's own p-value calls significant at 5%."""
        return float(np.mean([e.p is not None and e.p < 1 - LEVEL for e in self.placebos]))


def _t(estimate: Quantity) -> float:
    return estimate.estimate / estimate.se if estimate.se else 0.0


@one_blas_thread()
def placebo(
    formula: str, data: Any, term: str, model: str | Model = "ols", draws: int = 999, **options: Any
) -> Placebo:
    """Refit with a term replaced by noise, many times.

    The noise follows a Gaussian process fitted to the term given the other terms, so it keeps the
    term's range, smoothness, nugget and correlation with them, and knows nothing of the outcome.

    Parameters
    ----------
    formula, data, model, options : as for :func:`fit`.
    term : the term to replace.
    draws : how many times.

    Examples
    --------
    >>> p = nf.placebo("CRIME ~ INC + HOVAL", "example:columbus", "HOVAL", draws=99).p
    """
    if not FEWEST_DRAWS <= draws <= MOST_DRAWS:
        raise DataError(f"draws must be from {FEWEST_DRAWS} to {MOST_DRAWS:,}, not {draws}.")
    (chosen,), sample = prepare(formula, data, [model], options)
    column = _column_of(sample, term)
    if isinstance(chosen, Regression) and chosen.by:
        raise DataError("A placebo tests one coefficient. Use `where=` in place of `by=`.")
    if isinstance(chosen, Regression) and endogenous_columns(chosen, sample)[column]:
        raise DataError(
            f"{term} is endogenous, and its instruments would not move a placebo, which would "
            "make any term look strong. Test an exogenous term, or the instrument in its place."
        )
    state = chosen.fit(sample)
    observed = state.summarise().coefficients.get(term)
    if observed is None or observed.se is None:
        raise DataError(
            f"The {chosen.name} model gives {term} no standard error to compare. "
            "Use one that does, such as ols, error or gp."
        )
    announce(f"Fitting the spatial structure of {term}")
    structure, placebos = _structure(sample, column), list[Quantity]()
    for values in _noises(structure, draws):
        announce("Fitting placebos", len(placebos), draws)
        placebos.append(_estimate(chosen.fit(_with_column(sample, column, values)), term))
    noise, notes = structure.covariance.parameters(), data_notes(sample, state.uses_graph)
    return Placebo(sample, chosen, term, observed, tuple(placebos), noise, notes)


def _estimate(fit: Fitted, term: str) -> Quantity:
    """A regression is spared the intervals of its other terms and impacts, which cost the most."""
    if not isinstance(fit, RegressionFit):
        return fit.summarise().coefficients[term]
    return fit.uncertainty.named(term)


def _column_of(sample: Sample, term: str) -> int:
    slopes = {sample.names[j]: j for j in slope_columns(sample.names)}
    if term not in slopes:
        raise DataError(
            f"{term!r} is not a term of the formula.{suggestion(term, slopes)} "
            f"Its terms are: {', '.join(slopes) or 'none'}."
        )
    variables = sample.design.encoder.variables_of
    sources = [{*each, *with_sources(sample.source, each)} for each in variables]
    own = set(variables[slopes[term]])
    if tied := [name for name, j in slopes.items() if name != term and own & sources[j]]:
        raise DataError(
            f"{term} shares a variable with {tied[0]}, so noise cannot replace it alone. "
            "Use a formula in which that variable has one column."
        )
    return slopes[term]


def _structure(sample: Sample, column: int) -> FieldFit:
    if len(sample.names) == 1:
        return GP().fit(sample.with_outcome(sample.X[:, column], terms=False))
    design, encoder = sample.design, sample.design.encoder
    encoder = replace(encoder, matrix=encoder.matrix[:column] + encoder.matrix[column + 1 :])
    others = replace(design, X=np.delete(design.X, column, 1), names=encoder.names, encoder=encoder)
    return GP().fit(replace(sample, design=others).with_outcome(sample.X[:, column]))


def _noises(structure: FieldFit, draws: int) -> Iterator[Floats]:
    sample, known, sites = structure.sample, structure.covariance, structure.columns.sites
    random = np.random.default_rng([sample.setting.seed, 11])
    sampler, trend = field_sampler(sites.points, known.correlation), structure.trend
    # A term that is constant within each place has its nugget there too. Otherwise the nuggets
    # are dealt out in an order that does not depend on the rows'.
    owner = sites.of_row
    if structure.columns.repeats:
        owner = np.argsort(np.lexsort([sample.y, *sample.X.T, sites.of_row]))
    step = max(_VALUES_AT_ONCE // sample.n, 1)
    for done in range(0, draws, step):
        for field in sampler(random, min(step, draws - done)):
            nugget = random.normal(0, known.nugget**0.5, sample.n)[owner]
            yield trend + known.partial_sill**0.5 * field[sites.of_row] + nugget


def _with_column(sample: Sample, column: int, values: Floats) -> Sample:
    X = sample.X.copy()
    X[:, column] = values
    changed = replace(sample, design=replace(sample.design, X=X))
    # The places, the graph and its determinants are the same for every draw.
    vars(changed).update({key: value for key, value in vars(sample).items() if key != "design"})
    vars(changed).update(bystanders=None, _surrounded=None)  # No noise was drawn for them.
    return changed
