"""``nearfit check``."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from nearfit.cli.options import Data, Fitting, Json, MainReport
from nearfit.cli.output import run_and_report


def check(
    data: Data,
    formula: Annotated[str | None, Parameter(help="A formula to check too, in quotes.")] = None,
    /,
    *,
    output: MainReport = None,
    json: Json = False,
    options: Fitting | None = None,
) -> None:
    """Show what was read, and list the problems that would stop or mislead a fit."""
    from nearfit.workflows.check import check as run

    options = options or Fitting()
    work = partial(run, data, formula, **options.keywords())
    run_and_report(work, [data, *options.files()], output, json)
