"""``nearfit analyze``."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from nearfit.cli.options import Data, Fitting, Json, MainReport
from nearfit.cli.output import run_and_report


def analyze(
    data: Data,
    formula: Annotated[
        str | None, Parameter(help="Such as 'y ~ a + log(b)'. An example has its own.")
    ] = None,
    /,
    *,
    output: MainReport = None,
    no_validate: Annotated[
        bool, Parameter(help="Leave out the held-out scores, variogram and other weights.")
    ] = False,
    json: Json = False,
    options: Fitting | None = None,
) -> None:
    """Fit OLS and the spatial models, test them, and recommend one."""
    from nearfit.workflows import analysis

    options = options or Fitting()
    work = partial(analysis.analyze, data, formula, validate=not no_validate, **options.keywords())
    run_and_report(work, [data, *options.files()], output, json)
