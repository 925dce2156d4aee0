"""``nearfit forecast``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from nearfit.cli.guard import check_outputs
from nearfit.cli.options import Data, Formula, Json, Level, ReadOptions, Report
from nearfit.cli.output import finish, showing_progress, write_report, write_rows


def forecast(
    data: Data,
    formula: Formula,
    /,
    *,
    time: Annotated[str, Parameter(help="The column of dates or periods.")],
    id: Annotated[str | None, Parameter(help="The column that names a panel's units.")] = None,
    horizon: Annotated[int, Parameter(help="How many periods ahead. Default: 1.")] = 1,
    window: Annotated[
        int | None, Parameter(help="How many past periods each fit uses. Default: 60 or more.")
    ] = None,
    lags: Annotated[int, Parameter(help="How many of the latest outcomes. Default: 1.")] = 1,
    season: Annotated[int | None, Parameter(help="Periods in a cycle, such as 12.")] = None,
    no_trend: Annotated[bool, Parameter(help="Leave out the linear trend.")] = False,
    level: Level = 0.9,
    output: Annotated[
        Path | None, Parameter(name=["--output", "-o"], help="The forecasts, with intervals.")
    ] = None,
    history: Annotated[Path | None, Parameter(help="Every past forecast and its outcome.")] = None,
    report: Report = None,
    json: Json = False,
    options: ReadOptions | None = None,
) -> None:
    """Forecast a series or a panel, and score the same method on its past."""
    from nearfit.data.write import UNPLACED_SUFFIXES
    from nearfit.report.show import REPORT_SUFFIXES
    from nearfit.workflows.forecast import forecast as run

    options = options or ReadOptions()
    tables = (output, UNPLACED_SUFFIXES), (history, UNPLACED_SUFFIXES)
    check_outputs([data, *options.files()], *tables, (report, REPORT_SUFFIXES))
    with showing_progress():
        found = run(
            formula,
            data,
            time=time,
            id=id,
            horizon=horizon,
            window=window,
            lags=lags,
            season=season,
            trend=not no_trend,
            level=level,
            **options.keywords(),
        )
        written = write_rows(found.forecasts, output), write_rows(found.history, history)
        write_report(found, report)
    finish(found, found.notes, json, *written, report)
