"""The covariance of a Gaussian process or of kriging, and the field it finds."""

import numpy as np

from nearfit.models.process.gp.fitted import FieldFit
from nearfit.models.result import Result
from nearfit.report import colours
from nearfit.report.describe.maps import Atlas
from nearfit.report.describe.variogram import distance_unit
from nearfit.report.document import Block, Figure, Paragraph, Section
from nearfit.report.figures import Chart, Drawing, Line, Map, Points
from nearfit.report.shapes import Window
from nearfit.report.wording import number
from nearfit.resampling.ranges import residual_variogram
from nearfit.stats.variogram_fit import VariogramFit


def sections(result: Result, atlas: Atlas) -> list[Section]:
    state = result.state
    assert isinstance(state, FieldFit)
    k = state.covariance
    curve = VariogramFit(k.kind, k.nugget, k.partial_sill, k.range, k.smoothness, 0.0)
    unit = distance_unit(result.sample)
    blocks: list[Block] = [
        Paragraph(_sentences(state, curve, unit)),
        Figure("field", "What place adds to the trend", lambda: _field(state, atlas)),
        Figure("variogram", "The model's variogram", lambda: _variogram(state, curve, unit)),
    ]
    return [Section("The spatial field", blocks)]


def _sentences(state: FieldFit, curve: VariogramFit, unit: str) -> str:
    share = curve.partial_sill / (curve.partial_sill + curve.nugget)
    field = "The errors have next to no spatial field."
    if share >= 0.005:
        field = (
            f"{share:.0%} of the error variance is a spatial field ({curve.kind}), whose "
            f"correlation falls to 5% at {number(float(f'{curve.practical_range:.2g}'), 2)} {unit}."
        )
    source = "all the other rows" if state.exact else f"the nearest {state.neighbours} places"
    own = "its unit's outcomes" if state.sample.setting.id else "its own outcome"
    return f"{field} Fits, residuals and r2 predict each row from {source}, without {own}."


def _field(state: FieldFit, atlas: Atlas) -> Drawing:
    values = state.local_terms()["field"][atlas.shapes.positions]
    spread = float(np.std(state.sample.y - state.trend))
    caption = "Red places lie above what the formula's terms explain, and blue ones below."
    panel = Map(atlas.shapes, values, colours.diverging(values, spread))
    return Drawing([panel], f"{caption} {atlas.shapes.remark}".strip())


def _variogram(state: FieldFit, curve: VariogramFit, unit: str) -> Drawing:
    found = residual_variogram(state.sample)
    along = np.linspace(found.cutoff / 1000, found.cutoff, 300)
    top = 1.1 * max(found.gamma.max(initial=0), curve.gamma(along).max())
    layers = Line(along, curve.gamma(along), colours.ORANGE), Points(found.distance, found.gamma)
    window = Window(0, 1.04 * found.cutoff, 0, top)
    caption = (
        "A dot is half the mean squared difference between OLS residuals that lie that far apart, "
        "and the line is the model's. Short distances matter most to a prediction."
    )
    chart = Chart(
        layers if len(found.gamma) else layers[:1],
        f"Distance ({unit})",
        "Semivariance",
        window=window,
    )
    return Drawing([chart], caption)
