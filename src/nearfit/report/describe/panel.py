"""A panel's shape, how its errors were found, and its fixed effects."""

import numpy as np

from nearfit.models.panel.effects import WORDS
from nearfit.models.panel.fitted import PanelFit
from nearfit.models.result import Result
from nearfit.report import colours
from nearfit.report.describe.maps import Atlas
from nearfit.report.document import Block, Facts, Figure, Section
from nearfit.report.figures import Chart, Drawing, Line, Map, Points

_DAYS_IN_YEAR = 365.25


def sections(result: Result, atlas: Atlas) -> list[Section]:
    fit = result.state
    assert isinstance(fit, PanelFit)
    blocks: list[Block] = [Facts(_facts(result, fit))]
    if fit.effects.by_unit and fit.sample.places is not None:
        blocks.append(Figure("units", "The effect of each unit", lambda: _units(fit, atlas)))
    if fit.effects.by_period:
        blocks.append(Figure("periods", "The effect of each period", lambda: _periods(fit)))
    return [Section("The panel", blocks)]


def _facts(result: Result, fit: PanelFit) -> list[tuple[str, str]]:
    panel, setting = result.summarised.details["panel"], fit.sample.setting
    errors = {
        "cluster": f"clustered by {setting.id}",
        "classical": "from the information matrix" if fit.spatial else "classical",
        "driscoll-kraay": f"Driscoll-Kraay, {panel.get('time_lags')} lags",
    }[fit.model.errors]
    facts = [
        ("Units", f"{panel['units']:,} ({setting.id})"),
        ("Periods", f"{panel['periods']:,} ({setting.time})"),
        ("Balanced", "yes" if panel["balanced"] else "no"),
        ("Absorbed", WORDS[fit.model.effects]),
        ("Standard errors", errors),
    ]
    if "small_sample_factor" in panel:
        facts.append(("Small-sample factor", f"{panel['small_sample_factor']:.4f}"))
    if "lee_yu" in panel:
        facts.append(("Lee-Yu correction", "yes" if panel["lee_yu"] else "no"))
    return facts


def _units(fit: PanelFit, atlas: Atlas) -> Drawing:
    effects = fit.levels[0]
    values = (effects - effects.mean())[fit.sample.layout.unit[atlas.shapes.positions]]
    return Drawing(
        [Map(atlas.shapes, values, colours.diverging(values, float(effects.std())))],
        "Each unit's lasting level, given the terms, less the average unit's: red is higher and "
        "blue lower. It holds everything about a unit that does not change.",
    )


def _periods(fit: PanelFit) -> Drawing:
    times, effects = fit.sample.layout.times, fit.levels[1]
    if fit.sample.times.is_date:
        times = 1970 + times / _DAYS_IN_YEAR
    effects = effects - effects.mean()
    layers = Line(times, np.zeros_like(times)), Line(times, effects, colours.BLUE)
    return Drawing(
        [Chart((*layers, Points(times, effects)), str(fit.sample.setting.time), "Effect")],
        "What all units share in each period, given the terms, less the average period's.",
    )
