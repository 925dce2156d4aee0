"""Second tables, such as shops or wells, whose rows a formula's rings count or sum."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nearfit.data import cells
from nearfit.data.dates import Times, parse_times
from nearfit.data.neighbour_terms import NeighbourTerm
from nearfit.data.read import read
from nearfit.errors import DataError, NoLocationsError, suggestion
from nearfit.space.locations import Locations


@dataclass(frozen=True, eq=False)
class OtherTable:
    """The columns that the formula reads. ``times`` is None if the rows count in every period."""

    name: str
    table: pd.DataFrame
    places: Locations
    times: Times | None

    def check(self) -> None:
        sizes = {len(self.table), len(self.places), len((self.times or self.table).values)}
        if len(sizes) > 1:
            raise ValueError("the parts of a second table differ in length")


def read_others(
    given: Any, terms: Sequence[NeighbourTerm], data: pd.DataFrame, time: str | None
) -> tuple[OtherTable, ...]:
    """``given`` maps names to files or frames, or is one or several ``NAME=FILE``."""
    sources, wanted = _by_name(given), dict.fromkeys(term.of for term in terms if term.of)
    for name in wanted.keys() - sources.keys():
        raise DataError(
            f"The formula reads the rows of {name!r}.{suggestion(name, sources)} Give that table "
            f"with `others={name}=FILE`."
        )
    for name in sources.keys() - wanted.keys():
        raise DataError(
            f"No term reads the table {name!r}. Add one, such as ring_count(0, '1km', "
            f"of={name!r}), or leave out `others=`."
        )
    found = []
    for name in wanted:
        columns = [column for term in terms if term.of == name for column in term.columns]
        try:
            found.append(_read(name, sources[name], columns, data, time))
        except DataError as error:
            raise DataError(f"In the table {name!r}: {error}") from None
    return tuple(found)


def _by_name(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return dict(given)
    texts = given if isinstance(given, list | tuple) else [] if given is None else [given]
    if not all(isinstance(text, str) and "=" in text for text in texts):
        raise DataError("`others=` takes NAME=FILE, such as shops=shops.csv, or a dict of tables.")
    return {name.strip(): path for name, _, path in (text.partition("=") for text in texts)}


def _read(
    name: str, source: Any, columns: list[str], data: pd.DataFrame, time: str | None
) -> OtherTable:
    frame, coords = read(source), cells.recorded(data, "coords") or ()
    present = set(map(cells.folded, frame.columns))
    if Locations.from_frame(frame) is None and coords and {*map(cells.folded, coords)} <= present:
        frame = read(frame, coords=coords, crs=cells.recorded(data, "coords_crs"))
    places, own = Locations.from_frame(frame), Locations.from_frame(data)
    if places is None:
        raise NoLocationsError(
            "It has no locations. It needs a geometry, columns of longitude and latitude, or "
            "coordinate columns named as the data's are."
        )
    places = places if own is None else places.to_crs(own.crs)
    xy = np.where(places.blank[:, None], np.nan, places.xy)
    table = pd.DataFrame(frame[list(dict.fromkeys(cells.find_column(frame, c) for c in columns))])
    facts = {key: cells.recorded(frame, key) for key in ("decimal", "free_of_codes")}
    table.attrs = {"nearfit": {key: fact for key, fact in facts.items() if fact}}
    times = None
    if time and cells.folded(time) in present:
        times = parse_times(frame[cells.find_column(frame, time)])
        if times.is_date != parse_times(data[time]).is_date:
            raise DataError(f"Its {time} must be written as the data's is: dates, or periods.")
    return OtherTable(name, table, Locations(xy, places.metric, crs=places.crs), times)
