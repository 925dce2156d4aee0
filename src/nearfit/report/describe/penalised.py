"""What a penalty adds to a report: its strength, and the path that led there."""

from typing import Any

import numpy as np

from nearfit.models.result import Result
from nearfit.numerics.arrays import Floats
from nearfit.report.colours import BLUE, FAINT, GREY, SERIES
from nearfit.report.describe.maps import Atlas
from nearfit.report.document import Facts, Figure, Section
from nearfit.report.figures import Chart, Drawing, Line
from nearfit.report.wording import number

_RELAXED = {"spatial": "spatial parameter", "all": "all estimates", "none": "nothing"}
_CAPTION = (
    "The penalty grows to the right. Coefficients are per standard deviation of their terms, and "
    "the largest are named."
)


def sections(result: Result, atlas: Atlas) -> list[Section]:
    found, (parameter,) = result.summarised.details["penalty"], result.summarised.spatial
    facts = [("Penalty", found["kind"]), ("Strength", number(found["strength"], 3))]
    if found["kind"] == "elastic-net":
        facts.append(("Lasso's share", f"{found['mix']:g}"))
    if "validation" in found:
        facts.append(("Validated on", found["validation"]["split"]))
    facts += [
        ("Terms kept", f"{len(found['kept']):,} of {len(found['path']['standardised']):,}"),
        ("Refitted unshrunk", _RELAXED[found["relax"]]),
    ]
    figure = Figure("path", "Estimates against the strength", lambda: _draw(found, parameter))
    return [Section("Penalty", [Facts(facts), figure])]


def _draw(found: dict[str, Any], parameter: str) -> Drawing:
    path, strength = found["path"], found["strength"]
    x = np.log10(path["strength"])

    def chart(curves: list[tuple[Floats, str]], label: str) -> Chart:
        lines = [Line(x, y, colour) for y, colour in curves]
        ends = np.array([min(y.min() for y, _ in curves), max(y.max() for y, _ in curves)])
        used = [Line(np.full(2, np.log10(strength)), ends, GREY)] if strength else []
        return Chart([*used, *lines], "log10 of the strength", label)

    sizes = {term: np.array(values) for term, values in path["standardised"].items()}
    ranked = sorted(sizes, key=lambda term: -np.abs(sizes[term]).sum())
    colours = dict(zip(ranked, SERIES, strict=False))
    charts = [
        chart([(sizes[term], colours.get(term, FAINT)) for term in ranked[::-1]], "Coefficient"),
        chart([(np.array(path[parameter]), BLUE)], parameter),
    ]
    if "validation" in found:
        charts.append(chart([(np.array(found["validation"]["rmse"]), BLUE)], "Held-out rmse"))
    key = [(f"strength {number(strength, 3)}, as fitted", GREY)] if strength else []
    return Drawing(charts, _CAPTION, [*colours.items(), *key])
