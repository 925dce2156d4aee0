"""A dynamic panel's stability, its correction, and where a lasting change ends."""

from nearfit.models.result import Result
from nearfit.report.describe.estimates import estimate_cells, estimate_table
from nearfit.report.describe.maps import Atlas
from nearfit.report.document import Block, Column, Paragraph, Row, Section, Table
from nearfit.report.wording import interval, number


def sections(result: Result, atlas: Atlas) -> list[Section]:
    summary = result.summarised
    details, estimates = summary.details, summary.coefficients | summary.spatial
    share = details["stability"]["persistence"]
    bounds = interval(share.low, share.high, 3)
    opening = (
        f"The model is {'stable' if details['stability']['stable'] else 'not stable'}: in the "
        f"end, each period keeps up to {number(share.estimate, 3)} of the change in the one before"
        f"{f' (95% interval {bounds})' if bounds else ''}. Stability needs less than 1."
    )
    moved = [
        Row([name, number(before), number(estimates[name].estimate)])
        for name, before in details["uncorrected"].items()
    ]
    columns = [Column("Term", numeric=False), Column("Uncorrected"), Column("Corrected")]
    blocks: list[Block] = [Paragraph(opening), Table(columns, moved, "The bias correction")]
    rows = [
        Row([name if at == 0 else "", kind, *estimate_cells(estimate)], ruled=at == 0)
        for name, impact in details.get("long_run", {}).items()
        for at, (kind, estimate) in enumerate(vars(impact).items())
    ]
    if rows:
        note = (
            "Where the outcome settles after a lasting change. The other impacts are of the "
            "short run: the period of the change."
        )
        blocks.append(estimate_table(["Term", "Impact"], rows, "Long-run impacts", note))
    return [Section("Dynamics", blocks)]
