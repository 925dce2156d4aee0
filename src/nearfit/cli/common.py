"""``nearfit common``."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from nearfit.cli.guard import check_outputs, foreseeing
from nearfit.cli.options import ENCODING, Json
from nearfit.cli.output import finish, showing_progress, write_rows


def common(
    *vintages: Annotated[str, Parameter(help="Two or more files, one for each vintage.")],
    output: Annotated[
        Path | None, Parameter(name=["--output", "-o"], help="The zones, with their counts.")
    ] = None,
    keys: Annotated[Path | None, Parameter(help="The zone of each vintage's areas.")] = None,
    id: Annotated[str, Parameter(help="The column of ids, or one for each vintage, as A,B.")] = "",
    counts: Annotated[list[str] | None, Parameter(help="Columns to sum, as A,B.")] = None,
    names: Annotated[str, Parameter(help="Such as 2010,2020. Default: the files' names.")] = "",
    table: Annotated[
        str | None, Parameter(help="A correspondence table to use in place of the shapes.")
    ] = None,
    columns: Annotated[str, Parameter(help="The table's column for each vintage, as A,B.")] = "",
    tolerance: Annotated[
        float, Parameter(help="Ignore overlaps up to this share of an area. Default: 0.01.")
    ] = 0.01,
    layer: Annotated[str, Parameter(help="The layer or sheet, or one for each vintage.")] = "",
    encoding: Annotated[str | None, Parameter(help=ENCODING)] = None,
    crs: Annotated[str | None, Parameter(help="The CRS of files that have none.")] = None,
    missing: Annotated[
        list[str] | None,
        Parameter(help="CODE or COL=CODE that means blank; repeatable.", allow_leading_hyphen=True),
    ] = None,
    json: Json = False,
) -> None:
    """Find the finest common geography of boundary vintages, and sum counts on it."""
    from nearfit.data.write import TABLE_SUFFIXES, UNPLACED_SUFFIXES
    from nearfit.workflows.common import common_geography

    zones = TABLE_SUFFIXES if vintages else UNPLACED_SUFFIXES
    check_outputs([*vintages, table], (output, zones), (keys, UNPLACED_SUFFIXES))
    with showing_progress(), foreseeing(next(iter(vintages), ""), output):
        found = common_geography(
            vintages,
            id=id,
            counts=",".join(counts or ()),
            names=names,
            table=table,
            columns=columns,
            tolerance=tolerance,
            layer=layer,
            encoding=encoding,
            crs=crs,
            missing=missing or (),
        )
        written = write_rows(found.zones, output), write_rows(found.keys, keys)
    finish(found, found.notes, json, *written)
