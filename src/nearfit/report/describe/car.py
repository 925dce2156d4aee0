"""Smoothed risk from a sampled CAR model, and how well its chains agree."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from nearfit.models.process.car.counts import CountCARFit
from nearfit.models.result import Result
from nearfit.numerics.arrays import Floats
from nearfit.numerics.sampling.car_sampler import CHAINS
from nearfit.report import colours
from nearfit.report.describe.maps import Atlas
from nearfit.report.document import Block, Column, Figure, Paragraph, Row, Section, Table
from nearfit.report.figures import Drawing, Map
from nearfit.report.wording import interval, number

_RISK_EDGES = (0.5, 0.8, 0.95, 1.05, 1.25, 2.0)
_CHANCE_EDGES = (0.01, 0.05, 0.2, 0.8, 0.95, 0.99)
_SURE = 0.95
_LISTED = 5
_MEANINGS = {
    "sigma": "sigma is the scale of the areas' effects",
    "mixing": "mixing is the share of their variance that is spatial",
    "alpha": "alpha is how closely they follow their neighbours', from 0 to 1",
    "tau": "tau is 1 / sigma^2",
    "dispersion": "a count of mean m has variance m + dispersion m^2",
}


def sections(result: Result, atlas: Atlas) -> list[Section]:
    state = result.state
    assert isinstance(state, CountCARFit)
    return [
        Section("The posterior", _posterior(state)),
        Section("Smoothed risk", _risk(state, atlas)),
    ]


def _posterior(state: CountCARFit) -> list[Block]:
    found, names = state.convergence, [*state.coefficients, *state.spatial]
    text = (
        "Estimates are posterior means, with their standard deviations and central 95% intervals; "
        f"{'; '.join(_MEANINGS[name] for name in state.spatial)}."
    )
    rows = [
        Row([name, f"{rhat:.3f}", f"{bulk:,.0f}", f"{tail:,.0f}"])
        for name, (rhat, bulk, tail) in zip(names, found.by_parameter, strict=True)
    ]
    worst = f"{found.rhat:.3f}", f"{found.ess_bulk:,.0f}", f"{found.ess_tail:,.0f}"
    rows.append(Row(["Worst, with the areas", *worst], ruled=True))
    columns = [Column("Term", numeric=False), *map(Column, ("R-hat", "Bulk ESS", "Tail ESS"))]
    note = (
        f"{CHAINS} chains of {found.draws:,} draws; divergences: {found.divergences:,}. "
        "ESS is the effective sample size."
    )
    return [Paragraph(text), Table(columns, rows, note=note)]


def _risk(state: CountCARFit, atlas: Atlas) -> list[Block]:
    sample, (risk, low, high, chance) = state.sample, state.local_terms().values()
    text = (
        "Risk is an area's smoothed rate over the overall rate. With a probability of "
        f"{_SURE:.0%} or more it is above 1 in {(chance >= _SURE).sum():,} of the {sample.n:,} "
        f"areas, and below 1 in {(1 - chance >= _SURE).sum():,}."
    )
    rows = [
        Row([_area(state, i), number(risk[i], 3), interval(low[i], high[i], 3), f"{chance[i]:.3f}"])
        for i in np.argsort(-risk, kind="stable")[:_LISTED]
    ]
    columns = [Column("Area", numeric=False), *map(Column, ("Risk", "95% interval", "P(risk > 1)"))]
    blocks: list[Block] = [Paragraph(text), Table(columns, rows, "The highest risks")]
    if sample.places is None:
        return blocks
    above = "Red areas have a rate above the overall one, and blue areas below it."
    sure = "Red areas are very likely above the overall rate, blue below; grey ones are in doubt."
    return [
        *blocks,
        Figure("risk", "Smoothed relative risk", lambda: _map(atlas, risk, _RISK_EDGES, above)),
        Figure(
            "exceedance",
            "Probability that the risk exceeds 1",
            lambda: _map(atlas, chance, _CHANCE_EDGES, sure),
        ),
    ]


def _area(state: CountCARFit, position: int) -> str:
    return state.sample.label(position).removeprefix(f"{state.sample.setting.id} ")


def _map(atlas: Atlas, values: Floats, edges: Sequence[float], caption: str) -> Drawing:
    shown = values[atlas.shapes.positions]
    between = [f"{low:g} to {high:g}" for low, high in pairwise(edges)]
    labels = [f"below {edges[0]:g}", *between, f"above {edges[-1]:g}"]
    legend = list(zip(labels, colours.DIVERGING, strict=True))
    panel = Map(atlas.shapes, shown, colours.Classes(np.digitize(shown, edges), legend))
    return Drawing([panel], f"{caption} {atlas.shapes.remark}".strip())
