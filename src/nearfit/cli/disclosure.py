"""``nearfit disclosure``."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from cyclopts import Parameter

from nearfit.cli.options import Formula, Json, MainReport, ReadOptions, Seed
from nearfit.cli.output import run_and_report
from nearfit.errors import DataError


def disclosure(
    sales: Annotated[str, Parameter(help="The sales: a file, or example:lucas.")],
    formula: Formula,
    /,
    *,
    time: Annotated[str, Parameter(help="The column of sale dates.")],
    id: Annotated[str | None, Parameter(help="The column that names each parcel.")] = None,
    region: Annotated[str | None, Parameter(help="The column of market regions.")] = None,
    leaf_sizes: Annotated[
        str | None, Parameter(help="Parcels a leaf, with commas. Default: 1,3,10,20,50.")
    ] = None,
    trees: Annotated[
        str | None, Parameter(help="Numbers of trees, with commas. Default: 50,200.")
    ] = None,
    seed: Seed = 0,
    output: MainReport = None,
    json: Json = False,
    options: ReadOptions | None = None,
) -> None:
    """Choose value's --publish: accuracy, time, memory and disclosure by leaf size."""
    from nearfit.workflows.valuation import disclosure as job

    options = options or ReadOptions()
    work = partial(
        job.disclosure,
        formula,
        sales,
        time=time,
        id=id,
        region=region,
        leaf_sizes=_counts("--leaf-sizes", leaf_sizes, job.LEAF_SIZES),
        trees=_counts("--trees", trees, job.TREES),
        seed=seed,
        **options.keywords(),
    )
    run_and_report(work, [sales, *options.files()], output, json)


def _counts(option: str, text: str | None, default: Sequence[int]) -> Sequence[int]:
    if text is None:
        return default
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise DataError(f"{option} takes whole numbers, like 10,20, not {text!r}.") from None
