"""Counts by unit and period: their effects, and the bias that those give to earlier counts."""

from dataclasses import replace

import numpy as np

from nearfit.data.design import build_design
from nearfit.data.parts import split
from nearfit.data.syntax import column_node, spelt
from nearfit.errors import DataError
from nearfit.models.regression.counts.families import Distribution
from nearfit.models.regression.problem import Problem
from nearfit.numerics.absorb import Effects
from nearfit.numerics.arrays import Floats
from nearfit.resampling.sample import Sample


def with_panel_effects(sample: Sample, effects: str) -> Sample:
    """The rows as a panel whose formula absorbs the effects of ``unit``, ``time`` or ``both``."""
    sample = sample.as_panel()
    layout, design, setting = sample.layout, sample.design, sample.setting
    if min(layout.units, layout.periods) < 2:
        raise DataError(
            f"There are {layout.units:,} units and {layout.periods:,} periods. A panel needs "
            "several units, each seen in several periods: check `id=` and `time=`."
        )
    absorbed = {each.columns for each in design.encoder.effects}
    wanted = [setting.id] * (effects != "time") + [setting.time] * (effects != "unit")
    if not (names := [spelt(column_node(str(n))) for n in wanted if (n,) not in absorbed]):
        return sample
    parts = split(design.encoder.formula)
    parts = replace(parts, effects=" + ".join(filter(None, [*names, parts.effects])))
    frame = sample.frame
    wider = build_design(parts.joined(), frame, keep_blank_predictors=True, fold=True)
    if len(wider.y) < sample.n:
        raise DataError(f"Some rows have no {' or '.join(names)}. Leave them out.")
    encoder = replace(
        design.encoder,
        formula=wider.encoder.formula,
        spellings={**wider.encoder.spellings, **design.encoder.spellings},
        effects=wider.encoder.effects,
    )
    return replace(sample, design=replace(design, encoder=encoder, groups=wider.groups))


def corrects_lags(problem: Problem) -> bool:
    return problem.model.debias and bool(problem.earlier_outcomes) and problem.absorbs_units


def lag_correction(problem: Problem, at: Distribution, Z: Floats, penalty: Floats) -> Floats:
    """What to add to the coefficients of ``Z`` for the bias of order 1 / T (Nickell 1981).

    A unit's effect rests on all its periods, so the score's mean is less than zero by the
    covariance of each period's score with the unit's later terms, over the unit's information.
    The first sqrt(T) lags estimate it, at the corrected coefficients and allowing for the part of
    each that the effect itself took.
    """
    sample, information = problem.sample, at.information
    roots = np.sqrt(information)
    within = Effects(problem.effects.groups, roots).remove(Z * roots[:, None])
    order = np.lexsort((sample.times.values, sample.id_codes))
    unit, weighted = sample.id_codes[order], (within * roots[:, None])[order]
    periods = np.bincount(unit)
    typical = float(np.median(periods[unit]))
    lags = np.arange(1, max(int(min(typical**0.5, typical / 3)), 1) + 1)
    later = np.zeros_like(weighted)
    for lag in lags:
        later[:-lag] += weighted[lag:] * (unit[lag:] == unit[:-lag])[:, None]
    left = 1 - np.maximum(periods[:, None] - lags, 0).sum(axis=1) / periods**2
    later /= (left * np.bincount(unit, information[order]))[unit, None]
    curvature = within.T @ within + np.diag(penalty) + later.T @ weighted
    return np.linalg.lstsq(curvature, later.T @ at.score[order])[0].astype(float)
