"""From a regression's settings to its kind of standard errors."""

import numpy as np
import pandas as pd

from nearfit.errors import DataError
from nearfit.models.calibration import calibrated_errors
from nearfit.models.regression.problem import Problem
from nearfit.numerics.absorb import is_nested, singletons
from nearfit.numerics.arrays import Floats, Ints
from nearfit.resampling.ranges import residual_variogram
from nearfit.resampling.sample import Sample
from nearfit.space.lengths import in_map_units
from nearfit.stats.covariance.sandwich import (
    SCPC,
    Clustered,
    Conley,
    DriscollKraay,
    Errors,
    Robust,
)


def errors_of(problem: Problem, precision: Floats) -> Errors:
    """``precision`` holds the rows' weights in the working regression."""
    model, sample = problem.model, problem.sample

    def corrected(usually: bool) -> bool:
        return usually if model.small_sample is None else model.small_sample

    absorbs, spatial = bool(problem.effects), model.has_rho or model.has_lambda
    kind = model.errors
    if kind == "calibrated":
        for view in (sample, *problem.views):
            if found := calibrated_errors(view, problem.effects.groups, precision):
                return found
        repeated = sample.setting.id and 1 < sample.id_codes.max() + 1 < sample.n
        kind = "cluster" if repeated else "robust"
    match kind:
        case "robust":  # As in spatialreg, sphet and spreg, a spatial cross-section takes HC0.
            return Robust(small_sample=corrected(absorbs or not spatial))
        case "hc0" | "hc1":
            return Robust(small_sample=model.errors == "hc1")
        case "hc2" | "hc3":
            inflation, absorbed = int(kind[2]) - 1, _leverage(problem, precision)
            return Robust(small_sample=False, inflation=inflation, absorbed=absorbed)
        case "cluster":
            return _clustered(problem, corrected(True))
        case "driscoll-kraay":
            periods = _periods(sample)
            if (count := int(periods.max()) + 1) < 2:
                raise DataError(
                    f"Driscoll-Kraay errors need several values of {sample.setting.time}."
                )
            # Unless given, the lags follow Newey and West's (1994) rule.
            lags = int(4 * (count / 100) ** (2 / 9)) if model.time_lags is None else model.time_lags
            ways = {str(sample.setting.time): periods}
            return DriscollKraay(
                ways=ways, counts=(count,), lags=lags, small_sample=corrected(True)
            )
        case "conley":
            # Conley's own formula has no factor. With effects or instruments it is fixest's.
            instrumented = bool(sample.design.encoder.endogenous) and not spatial
            return _conley(problem, corrected(absorbs or instrumented))
        case "scpc":
            _ = sample.locations.points  # Data without distances is refused now.
            return SCPC(locations=sample.locations, bound=model.max_correlation or SCPC.usual_bound)
    return Errors()


def _periods(sample: Sample) -> Ints:
    return np.unique(sample.times.values, return_inverse=True)[1]


def _leverage(problem: Problem, weights: Floats) -> Floats | float:
    if len(groups := problem.effects.groups) > 1:
        raise DataError(
            "hc2 and hc3 take one set of absorbed effects at most. Use `errors=robust`."
        )
    return weights / np.bincount(groups[0], weights)[groups[0]] if groups else 0.0


def _clustered(problem: Problem, small_sample: bool) -> Clustered:
    sample, effects = problem.sample, problem.effects
    if not (columns := problem.model.cluster or tuple(filter(None, [sample.setting.id]))):
        raise DataError("Clustered errors need their groups: `cluster=COLUMN`, or `id=`.")
    ways = {
        name: problem.groups[name]
        if name in problem.groups
        else pd.factorize(sample.column(name))[0]
        for name in columns
    }
    # A row that an effect fits exactly has no residual, and so makes no cluster.
    informative = ~singletons(effects.groups, np.ones(sample.n, bool))
    counts = tuple(int(np.count_nonzero(np.bincount(way, informative))) for way in ways.values())
    for name, count in zip(ways, counts, strict=True):
        if count < 2:
            raise DataError(f"Clustered errors need several groups, but {name!r} has one value.")
    nested = sum(
        size - 1
        for size, groups in zip(effects.sizes, effects.groups, strict=True)
        if any(groups is way or is_nested(groups, way) for way in ways.values())
    )
    return Clustered(ways=ways, counts=counts, nested=nested, small_sample=small_sample)


def _conley(problem: Problem, small_sample: bool) -> Conley:
    model, sample, places = problem.model, problem.sample, problem.sample.locations
    _ = places.points  # Data without distances is refused now.
    cutoff = None if model.cutoff is None else in_map_units(model.cutoff, places)
    if estimated := not (cutoff or model.neighbours):
        # With no sign of dependence, only rows at one place are taken to be alike.
        cutoff = residual_variogram(sample).fit().practical_range or places.resolution
    return Conley(
        locations=places,
        cutoff=cutoff,
        neighbours=model.neighbours,
        kernel=model.cutoff_kernel or "triangular",
        periods=None if model.time_lags is None else _periods(sample),
        time_lags=model.time_lags,
        estimated=estimated,
        small_sample=small_sample,
    )
