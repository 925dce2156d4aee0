"""Fitting a penalised lag or error model, with its strength chosen by validation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nearfit.errors import DataError
from nearfit.models.regression.estimators.likelihood import estimation_notes
from nearfit.models.regression.fitted import RegressionFit
from nearfit.models.regression.gaussian import read_case_weights
from nearfit.models.regression.penalised.path import Exact, follow, solve, strengths_for
from nearfit.models.regression.penalised.problem import Grams, penalised_columns
from nearfit.models.regression.penalised.settings import Penalisable
from nearfit.models.regression.problem import Problem
from nearfit.numerics.arrays import Floats
from nearfit.progress import announce
from nearfit.resampling.protocol import Fold, Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.resampling.splits import parse_split
from nearfit.stats.covariance.estimate import Estimate
from nearfit.stats.inference import Test

MOST_TERMS = 1_000
_NO_INFERENCE = (
    "The penalty shrinks the coefficients and the same rows chose it or its terms, so the usual "
    "standard errors, p-values, intervals, tests and AIC would be wrong, and none are given. To "
    "test the terms, fit them without a penalty on other rows."
)


def _set_up(model: Penalisable, sample: Sample) -> tuple[Problem, Grams]:
    if sample.design.groups:
        raise DataError("A penalised model absorbs no effects. Write them as C(group) terms.")
    problem = Problem.of(model, sample)
    if (count := penalised_columns(problem.regressors).sum()) > MOST_TERMS:
        raise DataError(
            f"A penalised model takes at most {MOST_TERMS:,} terms, lags included, and this one "
            f"has {count:,}. Use fewer terms, or group rare categories."
        )
    return problem, Grams.of(problem)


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
            "`Lag(split=...)`, or give `strength=NUMBER`."
        ) from None
    total = np.sum(squares, axis=0)
    return np.sqrt(total[:, 0] / total[:, 1])


def _held_out_squares(model: Penalisable, sample: Sample, fold: Fold, strengths: Floats) -> Floats:
    """The weighted sum of squared errors and the sum of weights, shape (strengths, 2).

    All is estimated without the held-out rows. Each is then predicted from its own terms and all
    other rows on the whole graph: with A = I - aW, that misses by (A'De)_i / (A'DA)_ii.
    """
    training, grams = _set_up(model, sample.take(fold.train))
    W, y, test = sample.graph.matrix, sample.y, fold.test
    terms = training.regressors
    X = training.sample.design.encoder.encode(terms.reached([sample]).frame).X
    if terms.lagged:
        X = np.hstack([X[: sample.n], terms.lags_among([sample], model.has_rho, X)])
    weights = read_case_weights(sample, model.case_weights)
    D = np.ones(sample.n) if weights is None else weights
    into = W.T.tocsr()[test]
    echo, found = into.power(2) @ D, []
    for each in follow(model, grams, strengths):
        gap = y - sample.offset - X @ each.beta
        weighted = D * (gap - each.a * (W @ (y if model.has_rho else gap)))
        misses = (weighted[test] - each.a * (into @ weighted)) / (D[test] + each.a**2 * echo)
        found.append((D[test] @ misses**2, D[test].sum()))
    return np.array(found)


@dataclass(frozen=True, eq=False, kw_only=True)
class PenalisedFit(RegressionFit):
    """``rmse`` holds the held-out rmse at each of ``strengths``, if validation chose one."""

    model: Penalisable
    strength: float
    strengths: Floats | None
    rmse: Floats | None
    relaxed: bool
    approximation: float

    @classmethod
    def of(cls, model: Penalisable, sample: Sample) -> "PenalisedFit":
        problem, grams = _set_up(model, sample)
        sample, penalised = problem.sample, grams.penalised.any()
        if not penalised and not sample.is_fold:
            raise DataError("The formula has no terms to penalise. Add some, or drop the penalty.")
        if model.hold is not None and sample.system.at_bound(model.hold):
            low, high = sample.system.bounds
            raise DataError(f"With these weights hold must lie between {low:.4g} and {high:.4g}.")
        strength, strengths, rmse = model.strength or 0.0, None, None
        if model.strength is None and penalised:
            strengths = strengths_for(model, grams)
            rmse = _validate(model, sample, strengths)
            # Relaxed fits of the same terms tie but for rounding; take the strongest penalty.
            strength = float(strengths[np.argmax(rmse <= rmse.min() * (1 + 1e-9))])
        found = solve(model, search := Exact(grams), strength)
        fit = cls.at(
            problem,
            found.beta,
            sigma2=0.0,
            rhos=(found.a,) if model.has_rho else (),
            lam=found.a if model.has_lambda else None,
            strength=strength,
            strengths=strengths,
            rmse=rmse,
            relaxed=found.relaxed,
            approximation=search.error,
        )
        return replace(fit, sigma2=float(np.mean(fit.innovations**2)))

    @property
    def estimate(self) -> Estimate:
        raise DataError(_NO_INFERENCE)

    @cached_property
    def covariance(self) -> Floats:
        """Zero, from which no estimate or impact takes a standard error."""
        return np.zeros((len(self.values),) * 2)

    def forecast_covariance(self) -> tuple[Floats, None]:
        return self.covariance, None

    def predict_by(self, targets: Targets, method: str) -> Prediction:
        return replace(super().predict_by(targets, method), sd=None)

    def figures(self) -> dict[str, float]:
        unexplained = self.sample.n * self.sigma2 / self.total_squares(within=False)
        return {"sigma2": self.sigma2, "r2": 1 - unexplained}

    def tests(self) -> dict[str, Test]:
        return {}

    def influential_rows(self) -> list[int]:
        return []

    def check(self) -> None:
        super().check()
        shapes = {None if part is None else part.shape for part in (self.strengths, self.rmse)}
        if len(shapes) != 1 or len(self.spatial) != 1:
            raise ValueError("the parts of its penalty do not fit together")

    def details(self) -> dict[str, Any]:
        model, (name,) = self.model, self.spatial
        problem, strengths = Grams.of(self.problem), self.strengths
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
        if self.rmse is not None:
            found["validation"] = {
                "split": _split(model, self.sample),
                "rmse": self.rmse.tolist(),
            }
        return {"penalty": found}

    def notes(self) -> list[str]:
        model, (name,), notes = self.model, self.spatial, [_NO_INFERENCE]
        if model.hold is not None:
            notes.append(f"{name} was held at {model.hold:g}, not estimated.")
        if model.relax != "none" and not self.relaxed:
            notes.append(
                "The terms kept number over half the rows, too many to refit without the penalty, "
                f"so nothing was relaxed. An estimated {name} may take up what shrinkage removed."
            )
        if self.strengths is not None and self.strength == self.strengths[-1]:
            notes.append("The weakest penalty tried validated best: these rows may need none.")
        return notes + estimation_notes(self, self.approximation)
