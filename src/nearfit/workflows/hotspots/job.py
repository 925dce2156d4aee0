"""Where values are high, and how those places change over time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nearfit.data.cells import counted, listed
from nearfit.data.places import has_geometry
from nearfit.data.read import read
from nearfit.data.write import with_columns
from nearfit.errors import DataError
from nearfit.models.display import Displayable
from nearfit.numerics.arrays import Bools
from nearfit.progress import announce
from nearfit.resampling.setting import Setting
from nearfit.space.lengths import check_length
from nearfit.space.recipes import check_choice
from nearfit.stats.discoveries import DiscoveryRate
from nearfit.stats.spells import PATTERNS, patterns
from nearfit.workflows.hotspots.incidents import PERIODS, of_incidents, tally_name
from nearfit.workflows.hotspots.local_tests import RATE_COLUMNS, TEST_COLUMNS, local_tests
from nearfit.workflows.hotspots.places import PlaceValues, of_rows

_COURSE_COLUMNS = ("hot_periods", "cold_periods", "pattern")


@dataclass(frozen=True, eq=False, repr=False)
class Hotspots(Displayable):
    """``tests`` has a row for each value of ``observed``: a place in a period."""

    observed: PlaceValues
    tests: pd.DataFrame
    fdr: float
    notes: tuple[str, ...]

    @cached_property
    def places(self) -> pd.DataFrame:
        """A row for each place, by id: its tests or, with a time, its pattern."""
        observed = self.observed
        index = observed.labels.rename(observed.id)
        if not observed.time:
            return self.tests.set_axis(index)
        hot, cold = self.where("hot"), self.where("cold")
        tested = observed.on_grid(self.tests["gi_p"].notna().to_numpy(), False)
        pattern = pd.Categorical.from_codes(patterns(hot, tested), pd.Index(PATTERNS))
        columns = hot.sum(axis=1), cold.sum(axis=1), pattern
        return pd.DataFrame(dict(zip(_COURSE_COLUMNS, columns, strict=True)), index)

    def where(self, spot: str) -> Bools:
        """Which places are ``hot``, or ``cold``, in which periods."""
        return self.observed.on_grid((self.tests["spot"] == spot).to_numpy(), False)

    def rows(self, prefix: str = "") -> pd.DataFrame:
        """The input's rows, or the polygons that it was counted into, with what was found."""
        observed, unit = self.observed, self.observed.layout.unit
        added, at = self.tests, observed.rows
        if observed.counted:
            added, at = self.places.reset_index(drop=True), at[:: observed.layout.periods]
            added.insert(0, observed.column, _whole_if_so(np.bincount(unit, observed.values)))
        elif observed.time:
            added = pd.concat([added, self.places.iloc[unit].reset_index(drop=True)], axis=1)
        table = observed.table
        if len(at) < len(table):
            whole = {name: "Int64" for name, kind in added.dtypes.items() if kind.kind == "i"}
            added = added.astype(whole).set_axis(at).reindex(range(len(table)))
        return with_columns(table, added.set_axis(table.index), prefix)

    def history(self, prefix: str = "") -> pd.DataFrame:
        """A row for each place in each period, with its value and tests, and no shapes."""
        observed, layout = self.observed, self.observed.layout
        if not observed.time:
            raise DataError("A history needs the column of dates or periods: give `time=`.")
        keys = [
            pd.Series(observed.labels[layout.unit], name=observed.id),
            pd.Series(observed.periods[layout.period], name=observed.time),
            pd.Series(_whole_if_so(observed.values), name=observed.column),
        ]
        return with_columns(pd.concat(keys, axis=1), self.tests, prefix)


def _whole_if_so(values: np.ndarray) -> np.ndarray:
    return values if (values % 1).any() or np.abs(values).max() > 2**53 else values.astype(np.int64)


def added_columns(column: str | None, counting: bool, rates: bool, timed: bool) -> list[str]:
    """The names that :meth:`Hotspots.rows` will add."""
    tests = () if counting and timed else (*RATE_COLUMNS * rates, *TEST_COLUMNS)
    return [*[tally_name(column)] * counting, *tests, *_COURSE_COLUMNS * timed]


def hotspots(
    data: Any,
    column: str | None = None,
    *,
    denominator: str | None = None,
    id: str | None = None,
    time: str | None = None,
    into: Any = None,
    into_layer: str | None = None,
    hexagons: float | str | None = None,
    period: str | None = None,
    fdr: float = 0.05,
    weights: Any = None,
    weights_id: str | None = None,
    islands: str = "keep",
    seed: int = 0,
    **reading: Any,
) -> Hotspots:
    """Find hot and cold spots by Getis-Ord Gi*, and clusters and outliers by local Moran.

    Parameters
    ----------
    data, reading : as for :func:`read`.
    column : the values. For incidents, what to sum; without it they are counted.
    denominator : the population at risk, of which ``column`` counts the events.
    id, time : the columns of places and periods. With a time, each place is classed as a new,
        persistent, fading or sporadic hot spot.
    into, into_layer : polygons to count the rows into, which then hold ``id`` and ``denominator``.
    hexagons : count the rows into hexagons this wide, such as ``"500m"``, over any ``into``.
    period : ``day``, ``week``, ``month``, ``quarter`` or ``year``, for incidents with dates.
    fdr : the false discovery rate at which places are called significant.
    weights, weights_id, islands : as for :func:`weights`.
    seed : for the permutations.

    Examples
    --------
    >>> counties = nf.hotspots("example:sids", "SID74", denominator="BIR74").rows()
    """
    DiscoveryRate(fdr)  # Refuses a bad one before the reading.
    counting = into is not None or hexagons is not None
    if hexagons is not None:
        hexagons = check_length(hexagons, "`hexagons=`")
        if denominator or id:
            raise DataError(
                "New hexagons have no column for `denominator=` or `id=`. Leave it out, or count "
                "into polygons that have it, with `into=FILE` alone."
            )
    if into_layer is not None and into is None:
        raise DataError("`into_layer=` names a layer of `into=`. Give that file too.")
    if period is not None:
        check_choice("`period=`", period, PERIODS)
        if not (counting and time):
            raise DataError(
                "`period=` groups the dates of incidents, so it needs `time=`, and `hexagons=` or "
                "`into=`."
            )
    setting = Setting(weights=weights, weights_id=weights_id, islands=islands, id=id, time=time)
    announce("Reading the data")
    frame = read(data, id=id if time and not counting else None, **reading)
    if counting:
        areas = None if into is None else _read_areas(into, into_layer, reading)
        announce("Counting the incidents")
        observed = of_incidents(frame, column, areas, hexagons, period, denominator, setting)
    elif column is None:
        raise DataError(
            "Name the column to test. To count the rows as incidents, give `hexagons=SIZE` or "
            "`into=FILE`."
        )
    else:
        observed = of_rows(frame, column, denominator, setting)
    tests, notes = local_tests(observed, fdr, seed)
    said = *observed.notes, *observed.graph.notes, *_island_notes(observed), *notes
    return Hotspots(observed, tests, fdr, said)


def _read_areas(source: Any, layer: str | None, reading: dict[str, Any]) -> pd.DataFrame:
    """The incidents' `crs=` labels polygons that have none."""
    areas = read(source, layer=layer, encoding=reading.get("encoding"))
    unplaced = has_geometry(areas) and (areas.crs is None or areas.crs.is_engineering)
    return read(areas, crs=reading.get("crs")) if unplaced else areas


def _island_notes(observed: PlaceValues) -> list[str]:
    if not len(islands := observed.graph.islands):
        return []
    return [
        f"No test was made of {counted(len(islands), 'place')} with no neighbours: {observed.id} "
        f"{listed(map(str, observed.labels[islands]))}. To link them, use `islands=attach`."
    ]
