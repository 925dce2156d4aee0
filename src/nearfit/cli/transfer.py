"""``nearfit transfer``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from nearfit.cli.guard import check_outputs, foreseeing
from nearfit.cli.options import Json, Prefix, ReadOptions
from nearfit.cli.output import finish, showing_progress, write_rows

Listed = list[str] | None


def transfer(
    source: Annotated[str, Parameter(help="The polygons that hold the values.")],
    target: Annotated[str, Parameter(help="The polygons that are to get them.")],
    /,
    *,
    output: Annotated[
        Path, Parameter(name=["--output", "-o"], help="The target with the moved columns.")
    ],
    counts: Annotated[Listed, Parameter(help="Columns to split and sum, as A,B.")] = None,
    rates: Annotated[Listed, Parameter(help="Rates or means, as C:DENOMINATOR,...")] = None,
    densities: Annotated[Listed, Parameter(help="Columns to average by area, as A,B.")] = None,
    population: Annotated[
        str | None, Parameter(help="Points or polygons to split by. Default: split by area.")
    ] = None,
    population_column: Annotated[
        str | None, Parameter(help="How many people each holds. Default: one a point.")
    ] = None,
    population_layer: Annotated[str | None, Parameter(help="The population's layer.")] = None,
    target_layer: Annotated[str | None, Parameter(help="The target's layer.")] = None,
    prefix: Prefix = "",
    json: Json = False,
    options: ReadOptions | None = None,
) -> None:
    """Move counts and rates from one set of polygons to another."""
    from nearfit.data.write import TABLE_SUFFIXES
    from nearfit.workflows.transfer import transfer as run

    options = options or ReadOptions()
    inputs = [source, target, *options.files(), population]
    check_outputs(inputs, (output, TABLE_SUFFIXES))
    # The transfer checks the names that it adds.
    with showing_progress(), foreseeing(target, output, lambda _: ()):
        found = run(
            source,
            target,
            counts=",".join(counts or ()),
            rates=",".join(rates or ()),
            densities=",".join(densities or ()),
            population=population,
            population_column=population_column,
            population_layer=population_layer,
            target_layer=target_layer,
            prefix=prefix,
            **options.keywords(),
        )
        written = write_rows(found.table, output)
    finish(found, found.notes, json, written)
