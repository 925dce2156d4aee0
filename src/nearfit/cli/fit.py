"""``nearfit fit``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from nearfit.cli import added
from nearfit.cli.guard import check_outputs, foreseeing
from nearfit.cli.options import Data, Fitting, Formula, Json, Prefix, Report, Save
from nearfit.cli.output import finish, showing_progress, write_report, write_rows
from nearfit.errors import DataError

if TYPE_CHECKING:
    from pandas import DataFrame

    from nearfit.models.result import Result


def fit(
    data: Data,
    formula: Formula,
    /,
    *,
    model: Annotated[
        str,
        Parameter(
            help="Such as ols (default), lag, error, gp, gwr or auto. A wrong name lists all."
        ),
    ] = "ols",
    output: Annotated[
        Path | None,
        Parameter(name=["--output", "-o"], help="The rows with their fits and residuals."),
    ] = None,
    save: Save = None,
    report: Report = None,
    orders: Annotated[
        int | None, Parameter(help="Split the impacts by order of neighbour, up to this one.")
    ] = None,
    spillover: Annotated[
        str | None,
        Parameter(
            help="NAME@PLACE: how a unit rise in a term or variable at one place spreads, as a "
            "map in --report and a column in -o. PLACE is an --id, or else a row counted from 1."
        ),
    ] = None,
    prefix: Prefix = "",
    json: Json = False,
    options: Fitting | None = None,
) -> None:
    """Fit one model."""
    from nearfit.data.write import TABLE_SUFFIXES, with_columns
    from nearfit.report.show import REPORT_SUFFIXES
    from nearfit.report.view import OneChange, ResultView
    from nearfit.storage.files import holdings
    from nearfit.workflows import fitting

    options = options or Fitting()
    check_outputs(
        [data, *options.files()], (output, TABLE_SUFFIXES), (report, REPORT_SUFFIXES), (save, None)
    )
    keywords = options.keywords()

    def names(frame: "DataFrame") -> list[str]:
        own = added.by_fit(frame, prefix, model, keywords, formula)
        return own + ["spillover"] * bool(spillover)

    with showing_progress(), foreseeing(data, output, names, prefix):
        result = fitting.fit(formula, data, model, **keywords)
        notes, columns, change = result.notes, result.to_frame(), None
        if orders is not None:
            result.impacts(orders)  # Refused before anything is written.
        if spillover is not None:
            change = OneChange(*_name_and_place(result, spillover))
            columns["spillover"] = result.spillover(change.name, change.at)
        view = ResultView(result, orders, change)
        written = output and write_rows(with_columns(result.sample.source, columns, prefix), output)
        write_report(view, report)
        if save is not None:
            result.save(save)
            notes = (*notes, holdings(result))
    finish(view, notes, json, written, report, save)


def _name_and_place(result: "Result", text: str) -> tuple[str, str]:
    name, _, place = text.partition("@")
    if not place:
        raise DataError(f"--spillover takes NAME@PLACE, such as income@12, not {text!r}.")
    if result.sample.setting.id:
        return name, place
    rows = result.sample.source.index
    if not (place.isdecimal() and 1 <= int(place) <= len(rows)):
        raise DataError(f"Without --id, a place is a row from 1 to {len(rows)}, not {place!r}.")
    return name, rows[int(place) - 1]
