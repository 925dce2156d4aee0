"""What was instrumented, and the effects that the data allow however weak the instruments."""

from collections.abc import Mapping
from typing import Any

from nearfit.models.result import Result
from nearfit.report.describe.maps import Atlas
from nearfit.report.document import Column, Paragraph, Row, Section, Table
from nearfit.report.wording import interval, number

_SHAPES = {
    "interval": ("{low} to {high}", ""),
    "outside": ("up to {low}, or from {high}", "The data rule out only the effects between."),
    "unbounded": ("unbounded", "The instruments are too weak to bound the effect."),
    "empty": ("empty", "No effect passes the test: the instruments contradict each other."),
}
_MEANING = "The Anderson-Rubin set holds its level however weak the instruments are."


def sections(result: Result, atlas: Atlas) -> list[Section]:
    summary, tests = result.summarised, result.diagnostics.tests
    if not (sets := summary.details["anderson_rubin"]):
        return []
    rows = []
    for term, found in sets.items():
        e, first = summary.coefficients[term], tests.get(f"first_stage.{term}")
        strength = number(first.statistic, 3) if first else ""
        rows.append(Row([term, strength, interval(e.low, e.high, 3), _in_words(found)]))
    titles = ("First-stage F", "95% interval", "Anderson-Rubin 95% set")
    remarks = dict.fromkeys(_SHAPES[found["shape"]][1] for found in sets.values())
    note = " ".join(filter(None, (_MEANING, *remarks)))
    table = Table([Column("Term", numeric=False), *map(Column, titles)], rows, note=note)
    named = (
        *result.sample.design.encoder.instrument_columns,
        *vars(result.model).get("instruments", ()),
    )
    sentence = Paragraph(f"Instrumented by {', '.join(named)}: {', '.join(sets)}.")
    return [Section("Instruments", [sentence, table])]


def _in_words(found: Mapping[str, Any]) -> str:
    ends = {end: number(found.get(end), 3) for end in ("low", "high")}
    return _SHAPES[found["shape"]][0].format(**ends)
