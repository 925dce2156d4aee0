"""What was read, its problems and a map of its neighbours."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nearfit.data.cells import counted, recorded
from nearfit.data.profile import Profile
from nearfit.numerics.arrays import Ints
from nearfit.report import colours
from nearfit.report.document import (
    Block,
    Bullets,
    Column,
    Document,
    Facts,
    Figure,
    Finding,
    Row,
    Section,
    Table,
)
from nearfit.report.figures import Drawing, Map
from nearfit.report.shapes import MAX_POINTS, shapes_at, thinned
from nearfit.report.wording import number
from nearfit.workflows.check import Check

_MOST_LINKED_ROWS = 2_000
_MOST_LINKS = 20_000
_MOST_NAMED = 1_000
_HEADLINES = {
    "stops": ("Stops the fit", "to settle first"),
    "if used": ("Stops a fit that uses the column", "to settle if needed"),
    "warning": ("May mislead", "to look at"),
}
_PARTS = {"largest group": "#9cc3e0", "smaller group": "#e69f00", "island": "#b2182b"}


def document(found: Check) -> Document:
    facts = [("Rows", f"{len(found.frame):,}"), ("Columns", f"{len(found.columns):,}")]
    if (design := found.design) is not None:
        facts += [("Rows to fit", f"{len(design.rows):,}"), ("Terms", f"{len(design.names):,}")]
    dropped = [f"{why}: {counted(n)}" for why, n in (design.dropped if design else {}).items()]
    sections = [
        Section("", [Facts(facts), *_findings(found)]),
        Section("Rows that a fit drops", [Bullets(dropped)] if dropped else []),
        Section("Locations", _locations(found)),
        Section("Neighbours", _neighbours(found)),
        Section("Columns", [_columns(found.columns)]),
        Section("Notes", [Bullets(found.notes)] if found.notes else [], aside=True),
    ]
    return Document("Data check", found.formula or "", sections, "graph")


def record(found: Check) -> dict[str, Any]:
    design, graph = found.design, found.graph
    return {
        "source": recorded(found.frame, "source"),
        "rows": len(found.frame),
        "ready": found.ready,
        "problems": found.problems,
        "columns": [
            vars(column)
            | {"error": None, "codes": [{"code": c, "cells": n} for c, n in column.codes.items()]}
            | {
                "outliers": len(column.outliers),
                "outlier_ids": found.labels(column.outliers[:_MOST_NAMED]),
            }
            for column in found.columns
        ],
        "formula": design
        and {
            "text": found.formula,
            "n": len(design.rows),
            "terms": design.names,
            "dropped": design.dropped,
        },
        "locations": found.extent
        and vars(found.extent)
        | {"strays": len(found.strays), "stray_ids": found.labels(found.strays[:_MOST_NAMED])},
        "weights": graph
        and {
            "recipe": graph.label,
            "links": graph.links,
            "islands": len(graph.islands),
            "island_ids": found.labels(found.rows[graph.islands[:_MOST_NAMED]]),
            "components": graph.components,
            "min_neighbours": graph.counts.min(),
            "max_neighbours": graph.counts.max(),
        },
        "notes": found.notes,
    }


def _findings(found: Check) -> list[Block]:
    blocks: list[Block] = []
    if found.ready and found.formula:
        blocks.append(Finding("Result", "Nothing was found that stops this fit.", []))
    elif found.ready:
        blocks.append(Finding("Result", "The data was read.", ["Give a formula to check it too."]))
    for level, (label, purpose) in _HEADLINES.items():
        if messages := [problem.message for problem in found.problems if problem.level == level]:
            headline = f"{counted(len(messages), 'thing')} {purpose}"
            blocks.append(Finding(label, headline, messages, warning=level == "stops"))
    return blocks


def _locations(found: Check) -> list[Block]:
    if (extent := found.extent) is None:
        return []
    west, south, east, north = (f"{edge:,.8g}" for edge in extent.bounds)
    origin = f", placed by {' and '.join(extent.columns)}" if extent.columns else ""
    rows = {
        "Shapes": extent.shape + origin,
        "Reference system": extent.crs,
        "West to east": f"{west} to {east}",
        "South to north": f"{south} to {north}",
        "Distinct locations": f"{extent.distinct:,}",
        "Rows that share one": f"{extent.rows_sharing:,}",
        "Rows with none": f"{extent.blank:,}",
    }
    blocks: list[Block] = [Bullets([f"{label}: {text}" for label, text in rows.items()])]
    if found.graph is None or len(found.rows) > _MOST_LINKED_ROWS:
        blocks.append(Figure("places", "Where the rows are", lambda: _places(found)))
    return blocks


def _neighbours(found: Check) -> list[Block]:
    if (graph := found.graph) is None:
        return []
    facts = [
        ("Weights", graph.label),
        ("Links", f"{graph.links:,}"),
        ("Neighbours", f"{graph.counts.min():,} to {graph.counts.max():,}"),
        ("Islands", f"{len(graph.islands):,}"),
        ("Components", f"{graph.components:,}"),
    ]
    figure = Figure("graph", "The graph of neighbours", lambda: _graph(found))
    return [Facts(facts), *([figure] if found.places is not None else [])]


def _columns(columns: list[Profile]) -> Table:
    def edge(value: float | str | None) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        return f"{value:,.0f}" if value.is_integer() and abs(value) < 1e15 else number(value)

    def remarks(column: Profile) -> str:
        said = [f"code {code:.12g} in {count:,}" for code, count in column.codes.items()]
        if column.error:
            said.append(f"{column.mistyped:,} mistyped" if column.mistyped else "unreadable")
        if len(column.outliers):
            said.append(counted(len(column.outliers), "outlier"))
        if column.top_coded:
            said.append(f"{column.top_coded:,} at the top")
        return ", ".join(said + ["constant"] * (column.distinct == 1))

    rows = [
        Row([c.name, c.kind, f"{c.blanks:,}", distinct, edge(c.low), edge(c.high), remarks(c)])
        for c in columns
        for distinct in ["" if c.distinct is None else f"{c.distinct:,}"]
    ]
    heads = [Column("Column", numeric=False), Column("Type", numeric=False), Column("Blank")]
    heads += [Column("Distinct", secondary=True), Column("Lowest"), Column("Highest")]
    return Table([*heads, Column("Mind", numeric=False)], rows)


def _map(found: Check, shown: Ints, linked: bool) -> tuple[Map, str]:
    """The rows at ``shown``, coloured by the part of the graph that they are in."""
    assert found.places is not None
    labels = np.array(found.labels(found.rows[shown]), object)
    shapes, graph = shapes_at(found.places, shown, found.id or "row", labels), found.graph
    if graph is None:
        classes = colours.categorical(np.full(len(shown), "row"), {"row": colours.BLUE})
        return Map(shapes, np.ones(len(shown)), classes), shapes.remark
    part = connected_components(graph.raw, directed=False)[1]
    kinds = np.where(part[shown] == np.bincount(part).argmax(), "largest group", "smaller group")
    classes = colours.categorical(np.where(graph.counts[shown] == 0, "island", kinds), _PARTS)
    links, remark = None, shapes.remark
    if linked:
        among = graph.raw[shown][:, shown]
        pairs = sparse.triu(among + among.T, format="coo")
        drawn = thinned(pairs.nnz, _MOST_LINKS, 0)
        links = np.hstack([shapes.xy[pairs.row[drawn]], shapes.xy[pairs.col[drawn]]])
        if len(drawn) < pairs.nnz:
            remark += f" A random {len(drawn):,} of their {pairs.nnz:,} links are drawn."
    return Map(shapes, graph.counts[shown].astype(float), classes, links=links), remark


def _places(found: Check) -> Drawing:
    n = len(found.rows)
    shown, caption = thinned(n, MAX_POINTS, 0), "A row far from the rest may have a wrong location."
    if len(shown) < n:
        caption += f" A random {len(shown):,} of the {n:,} rows are drawn."
    if found.graph is not None:  # Islands go on top, even those that the sample missed.
        islands = found.graph.islands[:_MOST_NAMED]
        shown = np.append(shown[~np.isin(shown, islands)], islands)
    panel, remark = _map(found, shown, linked=False)
    return Drawing([panel], f"{caption} {remark}".strip())


def _graph(found: Check) -> Drawing:
    assert found.places is not None
    shown = np.arange(len(found.rows))
    caption = "A line joins neighbours. A row's value is its number of neighbours."
    if len(shown) > _MOST_LINKED_ROWS:
        xy = found.places.flat
        middle = xy[np.hypot(*(xy - np.median(xy, axis=0)).T).argmin()]
        reach = np.abs(xy - middle).max(axis=1)
        shown = np.argpartition(reach, _MOST_LINKED_ROWS)[:_MOST_LINKED_ROWS]
        caption += f" These are the {len(shown):,} rows nearest the middle of the map."
    panel, remark = _map(found, shown, linked=True)
    return Drawing([panel], f"{caption} {remark}".strip())
