"""``nearfit table``."""

from functools import partial

from nearfit.cli.options import Data, Fitting, Formula, Json, MainReport, Models
from nearfit.cli.output import run_and_report


def table(
    data: Data,
    formula: Formula,
    /,
    *,
    models: Models,
    output: MainReport = None,
    json: Json = False,
    options: Fitting | None = None,
) -> None:
    """Set the estimates of several models side by side, for a paper."""
    from nearfit.workflows import fitting

    options = options or Fitting()
    work = partial(fitting.table, formula, data, models, **options.keywords())
    run_and_report(work, [data, *options.files()], output, json)
