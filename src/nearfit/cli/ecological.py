"""``nearfit ecological``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from nearfit.cli import added
from nearfit.cli.guard import check_outputs, foreseeing
from nearfit.cli.options import Data, Json, Prefix, ReadOptions, Report, Seed
from nearfit.cli.output import finish, showing_progress, write_report, write_rows


def ecological(
    data: Data,
    /,
    *,
    group: Annotated[str, Parameter(help="The group's share of each area's people, 0 to 1.")],
    outcome: Annotated[str, Parameter(help="The share who have the outcome, 0 to 1.")],
    total: Annotated[str, Parameter(help="The number of people in each area.")],
    counts: Annotated[
        bool, Parameter(help="The group and the outcome are numbers of people.")
    ] = False,
    output: Annotated[
        Path | None, Parameter(name=["--output", "-o"], help="The rows with rates and bounds.")
    ] = None,
    report: Report = None,
    prefix: Prefix = "",
    seed: Seed = 0,
    json: Json = False,
    options: ReadOptions | None = None,
) -> None:
    """Bound and estimate two groups' rates from shares that are known only by area."""
    from nearfit.data.write import TABLE_SUFFIXES
    from nearfit.report.show import REPORT_SUFFIXES
    from nearfit.workflows.ecological import ecological as run

    options = options or ReadOptions()
    check_outputs([data, *options.files()], (output, TABLE_SUFFIXES), (report, REPORT_SUFFIXES))
    with showing_progress(), foreseeing(data, output, added.by_ecological, prefix):
        found = run(
            data,
            group=group,
            outcome=outcome,
            total=total,
            counts=counts,
            seed=seed,
            **options.keywords(),
        )
        written = output and write_rows(found.rows(prefix), output)
        write_report(found, report)
    finish(found, found.notes, json, written, report)
