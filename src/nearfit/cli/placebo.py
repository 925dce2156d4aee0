"""``nearfit placebo``."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from nearfit.cli.options import Data, Fitting, Formula, Json, MainReport
from nearfit.cli.output import run_and_report


def placebo(
    data: Data,
    formula: Formula,
    /,
    *,
    term: Annotated[str, Parameter(help="The term to replace, as the coefficients name it.")],
    model: Annotated[str, Parameter(help="Such as ols (default), error or gp.")] = "ols",
    draws: Annotated[int, Parameter(help="How many placebos to fit. Default: 999.")] = 999,
    output: MainReport = None,
    json: Json = False,
    options: Fitting | None = None,
) -> None:
    """See how often noise with a regressor's spatial structure does as well as it."""
    from nearfit.workflows.placebo import placebo as run

    options = options or Fitting()
    work = partial(run, formula, data, term, model, draws, **options.keywords())
    run_and_report(work, [data, *options.files()], output, json)
