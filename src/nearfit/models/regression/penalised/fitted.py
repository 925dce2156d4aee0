"""Fitting a penalised lag or error model, with its strength chosen by validation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nearfit.errors import DataError
from nearfit.models.linear import impacts
from nearfit.models.linear.autoregressive import Penalisable, estimation_notes
from nearfit.models.linear.fitted import LinearFit, read_case_weights, total_squares
from nearfit.models.regression.penalised.path import Exact, follow, solve, strengths_for
from nearfit.models.regression.penalised.problem import Problem, penalised_columns
from nearfit.models.regression.regressors import Regressors, choose_regressors, linked_graph
from nearfit.models.summary import Diagnostics, Summary
from nearfit.numerics.arrays import Floats
from nearfit.progress import announce
from nearfit.resampling.protocol import Fold, Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.resampling.splits import parse_split

MOST_TERMS = 1_000
_NO_INFERENCE = (
    "The penalty shrinks the coefficients and the same rows chose it or its terms, so the usual "
    "standard errors, p-values, intervals, tests and AIC would be wrong, and none are given. To "
    "test the terms, fit them without a penalty on other rows."
)


def fit_penalised(model: Penalisable, sample: Sample) -> "PenalisedFit":
    regressors, problem = _set_up(model, sample)
    if not problem.penalised.any() and not sample.is_fold:
        raise DataError("The formula has no terms to penalise. Add some, or leave out the penalty.")
    if model.hold is not None and sample.system.at_bound(model.hold):
        low, high = sample.system.bounds
        raise DataError(f"With these weights hold must lie between {low:.4g} and {high:.4g}.")
    strength, strengths, errors = model.strength or 0.0, None, None
    if model.strength is None and problem.penalised.any():
        strengths = strengths_for(model, problem)
        errors = _validate(model, sample, strengths)
        # Relaxed fits of the same terms tie but for rounding; take the strongest penalty.
        strength = float(strengths[np.argmax(errors <= errors.min() * (1 + 1e-9))])
    search = Exact(problem)
    found = solve(model, search, strength)
    fit = PenalisedFit(
        sample,
        model=model,
        regressors=regressors,
        beta=found.beta,
        sigma2=0.0,
        rho=found.a if model.has_rho else None,
        lam=found.a if model.has_lambda else None,
        case_weights=read_case_weights(sample, model.weights_column()),
        strength=strength,
        strengths=strengths,
        errors=errors,
        relaxed=found.relaxed,
        approximation=search.error,
    )
    return replace(fit, sigma2=float(np.mean(fit.innovations**2)))


def _set_up(model: Penalisable, sample: Sample) -> tuple[Regressors, Problem]:
    linked_graph(sample)
    regressors = choose_regressors(
        sample, model.lagged_terms(), model.lags_intercept, keep_aliased=True
    )
    if (count := penalised_columns(regressors).sum()) > MOST_TERMS:
        raise DataError(
            f"A penalised model takes at most {MOST_TERMS:,} terms, lags included, and this one "
            f"has {count:,}. Use fewer terms, or group rare categories."
        )
    weights = read_case_weights(sample, model.weights_column())
    return regressors, Problem.of(sample, regressors, model.has_rho, weights)


def _split(model: Penalisable, sample: Sample) -> str:
    return model.split or ("blocks:5" if sample.has_distances else "random:5")


def _validate(model: Penalisable, sample: Sample, strengths: Floats) -> Floats:
    """The root mean squared error on held-out rows at each strength."""
    split = _split(model, sample)
    # Blocks are sized by least squares residuals, of which so many terms would leave nothing.
    crowded = 2 * len(sample.names) > sample.n
    rows = sample.with_outcome(sample.y - sample.offset, terms=False) if crowded else sample
    squares = []
    try:
        folds = parse_split(split).folds(rows)
        for done, fold in enumerate(folds):
            if not sample.is_fold:
                announce("Choosing the penalty's strength", done, len(folds))
            squares.append(_held_out_squares(model, sample, fold, strengths))
    except DataError as error:
        raise DataError(
            f"The strength could not be validated on {split}. {error} Choose other folds with "
            "--set split=..., or give --set strength=NUMBER."
        ) from None
    total = np.sum(squares, axis=0)
    return np.sqrt(total[:, 0] / total[:, 1])


def _held_out_squares(model: Penalisable, sample: Sample, fold: Fold, strengths: Floats) -> Floats:
    """The weighted sum of squared errors and the sum of weights, shape (strengths, 2).

    All is estimated without the held-out rows. Each is then predicted from its own terms and all
    other rows on the whole graph: with A = I - aW, that misses by (A'De)_i / (A'DA)_ii.
    """
    training = sample.take(fold.train)
    regressors, problem = _set_up(model, training)
    W, y, test = sample.graph.matrix, sample.y, fold.test
    X = regressors.widen(training.design.encoder.encode(sample.frame).X, W)
    weights = read_case_weights(sample, model.weights_column())
    D = np.ones(sample.n) if weights is None else weights
    into = W.T.tocsr()[test]
    echo, found = into.power(2) @ D, []
    for each in follow(model, problem, strengths):
        gap = y - sample.offset - X @ each.beta
        weighted = D * (gap - each.a * (W @ (y if model.has_rho else gap)))
        misses = (weighted[test] - each.a * (into @ weighted)) / (D[test] + each.a**2 * echo)
        found.append((D[test] @ misses**2, D[test].sum()))
    return np.array(found)


@dataclass(frozen=True, eq=False, kw_only=True)
class PenalisedFit(LinearFit):
    """``errors`` holds the held-out rmse at each of ``strengths``, if validation chose one."""

    model: Penalisable
    strength: float
    strengths: Floats | None
    errors: Floats | None
    relaxed: bool
    approximation: float

    @property
    def weights_column(self) -> str | None:
        return self.model.weights_column()

    @cached_property
    def covariance(self) -> Floats:
        """Zero, from which no estimate or impact takes a standard error."""
        return np.zeros((len(self.beta) + 1,) * 2)

    def predict(self, targets: Targets, method: str = "best") -> Prediction:
        return replace(super().predict(targets, method), sd=None)

    def summarise(self) -> Summary:
        coefficients, spatial = self.estimates
        has_impacts = self.spills_over and "rho" not in self.at_bound
        return Summary(
            coefficients=coefficients,
            spatial=spatial,
            fit={
                "sigma2": self.sigma2,
                "r2": 1 - self.sample.n * self.sigma2 / total_squares(self),
            },
            impacts=impacts.by_term(self) if has_impacts else {},
            details={"penalty": self._penalty()},
            notes=(
                *self.regressors.notes,
                _NO_INFERENCE,
                *self._notes(),
                *estimation_notes(self, self.model.name, self.approximation),
            ),
        )

    def diagnose(self) -> Diagnostics:
        return Diagnostics(effects=impacts.by_variable(self, several_terms_only=True))

    def check(self) -> None:
        shapes = {None if part is None else part.shape for part in (self.strengths, self.errors)}
        if len(shapes) != 1 or len(self.spatial) != 1:
            raise ValueError("the parts of its penalty do not fit together")

    def _penalty(self) -> dict[str, Any]:
        model, (name,) = self.model, self.spatial
        problem, strengths = _set_up(model, self.sample)[1], self.strengths
        if strengths is None:
            strengths = strengths_for(model, problem)
        path = follow(model, problem, strengths)
        terms = np.array(self.regressors.names)[problem.penalised]
        sizes = np.array([each.standardised for each in path]).T
        betas = np.array([each.beta for each in path]).T
        found = {
            "kind": model.penalty,
            "mix": model.lasso_share,
            "strength": self.strength,
            "relax": model.relax if self.relaxed else "none",
            "kept": terms[self.beta[problem.penalised] != 0].tolist(),
            "path": {
                "strength": strengths.tolist(),
                name: [each.a for each in path],
                "coefficients": dict(zip(self.regressors.names, betas.tolist(), strict=True)),
                "standardised": dict(zip(terms.tolist(), sizes.tolist(), strict=True)),
            },
        }
        if self.errors is not None:
            found["validation"] = {
                "split": _split(model, self.sample),
                "rmse": self.errors.tolist(),
            }
        return found

    def _notes(self) -> list[str]:
        model, (name,), notes = self.model, self.spatial, []
        if model.hold is not None:
            notes.append(f"{name} was held at {model.hold:g}, not estimated.")
        if model.relax != "none" and not self.relaxed:
            notes.append(
                "The terms kept number over half the rows, too many to refit without the penalty, "
                f"so nothing was relaxed. An estimated {name} may take up what shrinkage removed."
            )
        if self.strengths is not None and self.strength == self.strengths[-1]:
            notes.append("The weakest penalty tried validated best: these rows may need none.")
        return notes
