"""From a problem to the peak of a count model's likelihood, or the reason that it has none."""

from dataclasses import replace
from functools import partial

import numpy as np

from nearfit.errors import DataError
from nearfit.models.regression.counts.panels import corrects_lags, lag_correction
from nearfit.models.regression.counts.response import Response, read_response
from nearfit.models.regression.counts.solver import Solution, Unbounded, solve
from nearfit.models.regression.filters.background import Background
from nearfit.models.regression.filters.smoothing import standardising, widened
from nearfit.models.regression.gaussian import read_case_weights
from nearfit.models.regression.problem import Problem
from nearfit.models.regression.regressors import INTERCEPT
from nearfit.models.regression.settings import Regression
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.resampling.sample import Sample

# For a fold that chance has separated: a prior with standard deviation 2.5 on each scaled slope.
_FOLD_RIDGE = 2.5**-2


def response_of(model: Regression, sample: Sample) -> Response:
    response = read_response(sample, model.family, model.exposure, model.trials)
    if response.fractional and (model.family == "negbin" or model.errors == "classical"):
        what = "A negative binomial needs" if model.family == "negbin" else "Classical errors need"
        raise DataError(
            f"{sample.design.encoder.outcome} has fractions. {what} whole numbers; poisson and "
            "binomial take fractions by quasi-likelihood, with any other kind of errors."
        )
    weights = read_case_weights(sample, model.case_weights)
    return response if weights is None else replace(response, weights=weights / weights.mean())


def extreme_groups(model: Regression, response: Response, groups: Ints, used: Bools) -> Bools:
    """Which groups have no events in the rows ``used``, and which nothing else: shape (2, L)."""
    failures = response.trials - response.y if model.family == "binomial" else 1.0
    return np.array([np.bincount(groups, used * count) == 0 for count in (response.y, failures)])


def scaled_columns(problem: Problem, background: Background) -> tuple[Floats, Floats]:
    """Z = [B, X T], on which the fit is made, and T. Absorbed effects let X be centred."""
    X = problem.X[:, problem.estimated]
    X = X - X.mean(axis=0) if problem.effects else X
    scaling = standardising(X)
    return np.hstack([background.columns(problem.sample), X @ scaling]), scaling


def maximise(
    problem: Problem, response: Response, background: Background
) -> tuple[Solution, Floats]:
    model, (Z, scaling) = problem.model, scaled_columns(problem, background)
    quasi = response.fractional or not model.trusts_variance
    quasi = quasi and not (model.family == "binomial" and response.binary)
    penalties = widened(background.penalties, len(scaling))
    attempt = partial(solve, Z, response, model.family, penalties, quasi, problem.effects.groups)
    try:
        return _debiased(problem, Z, attempt()), scaling
    except Unbounded as found:
        refusal = _separation(problem, Z, scaling, found.direction)
    try:
        if problem.sample.is_fold:
            return attempt(_FOLD_RIDGE * (np.ptp(Z, axis=0) > 1e-9)), scaling
    except Unbounded:
        pass
    raise refusal


def _debiased(problem: Problem, Z: Floats, found: Solution) -> Solution:
    """With corrected slopes, and the effects and theta that are likeliest beside them."""
    if not corrects_lags(problem):
        return found
    at = found.distribution
    beta = found.coefficients + lag_correction(problem, at, Z, found.penalty)
    given = replace(at.response, offset=at.response.offset + Z @ beta)
    nothing, family = np.zeros((len(Z), 1)), problem.model.family
    rest = solve(nothing, given, family, nothing[:0], False, problem.effects.groups, 1.0)
    return Solution(beta, found.penalty, replace(rest.distribution, response=at.response))


def _separation(problem: Problem, Z: Floats, scaling: Floats, direction: Floats) -> DataError:
    """Name the terms that take part in the direction along which the likelihood has no peak."""
    count, names = Z.shape[1] - len(scaling), np.array(problem.regressors.names)
    sizes = np.abs(scaling @ direction[count:]) * problem.X[:, problem.estimated].std(axis=0)
    named = dict(zip(names[problem.estimated], sizes, strict=True))
    named["the filter"] = np.std(Z[:, :count] @ direction[:count])
    culprits = [term for term, size in named.items() if size > max(0.1 * max(named.values()), 1e-4)]
    others = f"the {problem.effects_in_words}" if problem.effects else INTERCEPT
    return DataError(
        f"Separation: {problem.sample.design.encoder.outcome} is predicted perfectly in some rows "
        f"by {', '.join(culprits) or others}, as when a category has no events or nothing but "
        "events, so there is no finite estimate. Remove or simplify that, merge categories, or "
        "leave those rows out."
    )
