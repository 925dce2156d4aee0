"""``nearfit hotspots``."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from nearfit.cli.guard import check_outputs, files_in, foreseeing
from nearfit.cli.options import Data, Json, Prefix, ReadOptions, Report, Seed
from nearfit.cli.output import finish, showing_progress, write_report, write_rows
from nearfit.errors import DataError

Text = str | None
_WEIGHTS = "Such as rook, knn:K, band:D or file:PATH. Default: queen for polygons, else knn:6."


def hotspots(
    data: Data,
    column: Annotated[Text, Parameter(help="The values. Incidents need none.")] = None,
    /,
    *,
    denominator: Annotated[Text, Parameter(help="The population at risk, to test rates.")] = None,
    id: Annotated[Text, Parameter(help="The column that names each place.")] = None,
    time: Annotated[Text, Parameter(help="The column of dates or periods.")] = None,
    into: Annotated[Text, Parameter(help="Count the rows into these polygons.")] = None,
    into_layer: Annotated[Text, Parameter(help="The polygons' layer.")] = None,
    hexagons: Annotated[Text, Parameter(help="Count the rows into hexagons, such as 500m.")] = None,
    period: Annotated[
        Literal["day", "week", "month", "quarter", "year"] | None,
        Parameter(help="Count incidents by this. Default: the shortest that gives at most 36."),
    ] = None,
    fdr: Annotated[float, Parameter(help="The false discovery rate. Default: 0.05.")] = 0.05,
    weights: Annotated[Text, Parameter(help=_WEIGHTS)] = None,
    weights_id: Annotated[
        Text, Parameter(help="The column that a weights file's ids refer to, or order.")
    ] = None,
    islands: Annotated[
        Literal["keep", "attach", "drop"],
        Parameter(help="What to do with places that have no neighbours. Default: keep."),
    ] = "keep",
    output: Annotated[
        Path | None, Parameter(name=["--output", "-o"], help="The rows or polygons, classed.")
    ] = None,
    history: Annotated[Path | None, Parameter(help="Each place's tests in each period.")] = None,
    report: Report = None,
    prefix: Prefix = "",
    seed: Seed = 0,
    json: Json = False,
    options: ReadOptions | None = None,
) -> None:
    """Find hot and cold spots, and how they change. --report FILE.html draws the maps."""
    from nearfit.data.write import TABLE_SUFFIXES, UNPLACED_SUFFIXES
    from nearfit.report.show import REPORT_SUFFIXES
    from nearfit.workflows.hotspots import job

    options = options or ReadOptions()
    if history and not time:
        raise DataError("--history needs the column of dates or periods: --time COL.")
    check_outputs(
        [data, into, *options.files(), *files_in(weights)],
        (output, TABLE_SUFFIXES),
        (history, UNPLACED_SUFFIXES),
        (report, REPORT_SUFFIXES),
    )
    names = job.added_columns(column, bool(into or hexagons), bool(denominator), bool(time))
    extended = None if hexagons else output  # Hexagons are new rows, with no names to clash.
    with showing_progress(), foreseeing(into or data, extended, lambda _: names, prefix):
        found = job.hotspots(
            data,
            column,
            denominator=denominator,
            id=id,
            time=time,
            into=into,
            into_layer=into_layer,
            hexagons=hexagons,
            period=period,
            fdr=fdr,
            weights=weights,
            weights_id=weights_id,
            islands=islands,
            seed=seed,
            **options.keywords(),
        )
        rows = output and write_rows(found.rows(prefix), output)
        periods = history and write_rows(found.history(prefix), history)
        write_report(found, report)
    finish(found, found.notes, json, rows, periods, report)
