"""``nearfit did``."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from nearfit.cli.options import Data, Fitting, Formula, Json, MainReport
from nearfit.cli.output import run_and_report
from nearfit.errors import DataError

_RINGS = "The rings' outer edges, such as 10km,25km, or none. Default: chosen from the data."


def did(
    data: Data,
    formula: Formula,
    /,
    *,
    treated: Annotated[str, Parameter(help="Yes or no: has the unit the policy in that period?")],
    rings: Annotated[str, Parameter(help=_RINGS)] = "auto",
    output: MainReport = None,
    json: Json = False,
    options: Fitting | None = None,
) -> None:
    """Estimate a policy's effect where it applies and nearby. Needs --id and --time."""
    from nearfit.workflows.did import did as run

    options = options or Fitting()
    if not (options.id and options.time):
        raise DataError("did needs the columns of units and periods: --id COL --time COL.")
    if twice := {"treated", "rings"} & (keywords := options.keywords()).keys():
        raise DataError(f"{(name := min(twice))} is not a field of a model; use --{name}.")
    work = partial(run, formula, data, treated=treated, rings=rings, **keywords)
    run_and_report(work, [data, *options.files()], output, json)
