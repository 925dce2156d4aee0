"""``nearfit compare``."""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from nearfit.cli import added
from nearfit.cli.guard import check_outputs, files_in, foreseeing
from nearfit.cli.options import Data, Fitting, Formula, Json, Level, MainReport, Models, Prefix
from nearfit.cli.output import finish, showing_progress, write_report, write_rows


def compare(
    data: Data,
    formula: Formula,
    /,
    *,
    models: Models,
    split: Annotated[
        list[str] | None,
        Parameter(
            help="How rows are held out, such as random:K, blocks:K, forward:K or column:NAME; "
            "repeatable. Default: random:5 (near the data) and blocks:5 (new area)."
        ),
    ] = None,
    level: Level = 0.9,
    output: MainReport = None,
    predictions: Annotated[
        Path | None, Parameter(help="The rows with their folds and held-out predictions.")
    ] = None,
    prefix: Prefix = "",
    json: Json = False,
    options: Fitting | None = None,
) -> None:
    """Score models on rows they never saw, near the data and in a new area."""
    from nearfit.data.write import TABLE_SUFFIXES, with_columns
    from nearfit.report.show import REPORT_SUFFIXES
    from nearfit.workflows import comparison

    options = options or Fitting()
    inputs = [data, *options.files(), *files_in(*split or ())]
    check_outputs(inputs, (output, REPORT_SUFFIXES), (predictions, TABLE_SUFFIXES))
    names = partial(added.by_compare, prefix=prefix, splits=split)
    with showing_progress(), foreseeing(data, predictions, names, prefix):
        found = comparison.compare(formula, data, models, split, level, **options.keywords())
        written = predictions and write_rows(
            with_columns(found.sample.source, found.to_frame(), prefix), predictions
        )
        write_report(found, output)
    finish(found, found.notes, json, output, written)
