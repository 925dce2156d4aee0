"""``nearfit spillover``."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from nearfit.cli.options import Data, Fitting, Formula, Json, MainReport
from nearfit.cli.output import run_and_report


def spillover(
    data: Data,
    formula: Formula,
    /,
    *,
    term: Annotated[str, Parameter(help="The term whose effect may spill over.")],
    model: Annotated[
        str | None, Parameter(help="ols (default), panel, poisson, negbin or binomial.")
    ] = None,
    within: Annotated[
        str | None,
        Parameter(help="How far to look, such as 5km. Default: until the effect has died out."),
    ] = None,
    output: MainReport = None,
    json: Json = False,
    options: Fitting | None = None,
) -> None:
    """Estimate how much of a term's effect spills over to other places, and how far."""
    from nearfit.workflows.spillover import spillover as run

    options = options or Fitting()
    keywords = {"model": model, "within": within} | options.keywords()
    work = partial(run, formula, data, term, **keywords)
    run_and_report(work, [data, *options.files()], output, json)
