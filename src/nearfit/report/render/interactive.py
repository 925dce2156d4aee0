"""Maps and charts as bokeh plots, with everything they need inline.

Titles and legends are the page's own HTML. Bokeh reads TeX in labels and ``@{}`` in tooltips, so
users' text reaches it only as ``PlainText`` or as data.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from bokeh import models
from bokeh.embed import components
from bokeh.resources import Resources
from markupsafe import Markup

from nearfit.numerics.arrays import Floats
from nearfit.report.colours import GREY, INK, MARK
from nearfit.report.figures import Band, Chart, Layer, Line, Map, Panel, Points
from nearfit.report.shapes import Shapes, Window, rings
from nearfit.report.wording import printable

# Bokeh's annotations leave out the properties that its constructors take.
bk: Any = models

_CHART_ASPECT = 1.4
# A moving map shows a sample. WebGL would show all, but takes seconds a frame without a GPU.
_DRAWN_WHILE_MOVING = 1000
_TOOLBAR_STYLE = ":host { height: 120px !important } @media print { :host { display: none } }"
# In whole steps, since setting a size, even the same one, makes bokeh index the points again.
_GROW_WITH_ZOOM = """
    const doublings = Math.max(0, Math.round(Math.log2(whole / (range.end - range.start))));
    const size = Math.min(12, base * Math.SQRT2 ** doublings);
    if (size !== (range.drawn_size ?? base)) glyph.size = size;
    range.drawn_size = size;
"""
# Only once a move has ended, so that a drag repaints one map and not all.
_BRING_ALONG = """
    for (const other of others) {
        other.x_range.setv({start: cb_obj.x0, end: cb_obj.x1});
        other.y_range.setv({start: cb_obj.y0, end: cb_obj.y1});
    }
"""


@dataclass(frozen=True)
class Embedded:
    """The element for each panel, and the scripts that fill them."""

    elements: dict[Panel, Markup] = field(default_factory=dict)
    scripts: Markup = field(default_factory=Markup)


def embed(panels: Sequence[Panel]) -> Embedded:
    plots: dict[Panel, Any] = {p: _chart(p) for p in panels if isinstance(p, Chart)}
    maps = [panel for panel in panels if isinstance(panel, Map)]
    for shapes in dict.fromkeys(panel.shapes for panel in maps):
        plots |= _linked_maps(shapes, [panel for panel in maps if panel.shapes is shapes])
    if not plots:
        return Embedded()
    script, elements = components(list(plots.values()))
    library = Resources(mode="inline", components=["bokeh"], log_level="warn")
    return Embedded(
        dict(zip(plots, map(Markup, elements), strict=True)), Markup(library.render_js() + script)
    )


def _plot(aspect: float, **options: Any) -> Any:
    plot = bk.Plot(sizing_mode="scale_width", aspect_ratio=aspect, width=440, **options)
    plot.height = round(plot.width / aspect)
    plot.title = plot.toolbar.logo = plot.outline_line_color = None
    return plot


def _ranges(window: Window) -> dict[str, Any]:
    return {
        "x_range": bk.Range1d(window.left, window.right),
        "y_range": bk.Range1d(window.bottom, window.top),
    }


def _light(values: Floats) -> Any:
    return values.astype(np.float32)


def _linked_maps(shapes: Shapes, maps: list[Map]) -> dict[Panel, Any]:
    """The geometry is written once, whatever the number of maps."""
    source, window = bk.ColumnDataSource(_geometry(shapes)), shapes.window
    plots: dict[Panel, Any] = {}
    for at, panel in enumerate(maps):
        source.data[f"value{at}"] = panel.values
        source.data[f"class{at}"] = panel.classes.codes.astype(np.uint8)
        glyph = _map_glyph(panel, f"class{at}")
        # With no axes or borders the frame has the window's aspect, so distances are true.
        plot = plots[panel] = _plot(
            window.aspect,
            min_border=0,
            lod_threshold=_DRAWN_WHILE_MOVING,
            lod_interval=600_000,  # Milliseconds; by default a drag stalls for full redraws.
            lod_factor=len(shapes.xy) // _DRAWN_WHILE_MOVING + 1,
            **_ranges(window),
        )
        _add_map_tools(plot, plot.add_glyph(source, glyph), panel, at)
        if panel.links is not None:
            ends = dict(zip(("x0", "y0", "x1", "y1"), _light(panel.links).T.copy(), strict=True))
            lines = bk.Segment(**{end: end for end in ends}, line_color=INK, line_alpha=0.45)
            plot.add_glyph(bk.ColumnDataSource(ends), lines)
        if panel.marked is not None:
            ring = bk.Scatter(x="x", y="y", size=22, fill_color=None, line_color=MARK, line_width=3)
            plot.add_glyph(bk.ColumnDataSource(dict(zip("xy", panel.marked.T, strict=True))), ring)
        if shapes.polygons is None:
            whole, base = window.right - window.left, shapes.point_size
            given = {"range": plot.x_range, "glyph": glyph, "base": base, "whole": whole}
            plot.x_range.js_on_change("end", bk.CustomJS(args=given, code=_GROW_WITH_ZOOM))
    for plot in plots.values():
        others = [other for other in plots.values() if other is not plot]
        # Plots as arguments would refer to each other in a circle, which bokeh cannot write.
        ranges = [{"x_range": other.x_range, "y_range": other.y_range} for other in others]
        plot.js_on_event("rangesupdate", bk.CustomJS(args={"others": ranges}, code=_BRING_ALONG))
    return plots


def _geometry(shapes: Shapes) -> dict[str, Any]:
    labels = shapes.labels
    columns = {"label": [printable(text) for text in labels] if labels.dtype == object else labels}
    if shapes.polygons is None:
        return columns | {"x": _light(shapes.xy[:, 0]), "y": _light(shapes.xy[:, 1])}
    areas = [rings(polygon) for polygon in shapes.polygons]
    return columns | {
        name: [[[_light(ring[:, axis]) for ring in part] for part in area] for area in areas]
        for axis, name in enumerate("xy")
    }


def _map_glyph(panel: Map, column: str) -> Any:
    palette, shapes = panel.classes.palette, panel.shapes
    mapper = bk.LinearColorMapper(palette=palette, low=-0.5, high=len(palette) - 0.5)
    colour = {"field": column, "transform": mapper}
    if shapes.polygons is None:
        return bk.Scatter(x="x", y="y", size=shapes.point_size, fill_color=colour, line_color=None)
    return bk.MultiPolygons(
        xs="x", ys="y", fill_color=colour, line_color="white", line_width=shapes.outline_width
    )


def _add_map_tools(plot: Any, renderer: Any, panel: Map, at: int) -> None:
    def lookup(names: list[str], index: str) -> Any:
        texts = [printable(name) for name in names]
        return bk.CustomJSHover(args={"texts": texts}, code=f"return {index}")

    hover = bk.HoverTool(
        renderers=[renderer],
        tooltips=[
            ("place", "@label{custom}"),
            ("value", f"@value{at}{{custom}}"),
            ("class", f"@class{at}{{custom}}"),
        ],
        formatters={
            "@label": lookup([panel.shapes.label_name], "texts[0] + ' ' + value"),
            f"@value{at}": lookup([], "String(Number(value.toPrecision(6)))"),
            f"@class{at}": lookup([label for label, _ in panel.classes.legend], "texts[value]"),
        },
        point_policy="follow_mouse",
        visible=False,
    )
    if "limit" in hover.properties():  # Older bokeh lists every place under the pointer.
        hover.limit = 1
    # A bare wheel must go on scrolling the page.
    wheel = bk.WheelZoomTool(modifiers={"ctrl": True}, zoom_on_axis=False, visible=False)
    zooms = bk.ZoomInTool(factor=0.4), bk.ZoomOutTool(factor=0.4)
    plot.add_tools(bk.PanTool(visible=False), wheel, *zooms, bk.ResetTool(), hover)
    plot.toolbar.active_scroll = wheel
    plot.toolbar_inner, plot.toolbar_location = True, "right"
    plot.toolbar.stylesheets = [_TOOLBAR_STYLE]


def _chart(chart: Chart) -> Any:
    ranges = _ranges(chart.window) if chart.window else {}
    plot = _plot(_CHART_ASPECT, toolbar_location=None, **ranges)
    for dimension, (side, label) in enumerate([("below", chart.x_label), ("left", chart.y_label)]):
        axis = bk.LinearAxis(
            axis_label=bk.PlainText(printable(label)),
            axis_label_text_font_style="normal",
            axis_line_color=GREY,
            major_tick_line_color=GREY,
            major_tick_in=0,
            minor_tick_line_color=None,
        )
        plot.add_layout(axis, side)
        plot.add_layout(bk.Grid(axis=axis, dimension=dimension, grid_line_color="#eef0f2"))
    for layer in chart.layers:
        columns = {k: _light(v) for k, v in vars(layer).items() if isinstance(v, np.ndarray)}
        plot.add_glyph(bk.ColumnDataSource(columns), _layer_glyph(layer))
    return plot


def _layer_glyph(layer: Layer) -> Any:
    if isinstance(layer, Line):
        return bk.Line(x="x", y="y", line_color=layer.colour, line_width=1.6)
    fill = {"fill_color": layer.colour, "fill_alpha": layer.opacity}
    match layer:
        case Points():
            return bk.Scatter(x="x", y="y", size=layer.size, line_color=None, **fill)
        case Band():
            return bk.VArea(x="x", y1="low", y2="high", **fill)
