"""Incidents counted into polygons or hexagons, and into periods."""

import numpy as np
import pandas as pd
from geopandas import GeoDataFrame

from nearfit.data import cells
from nearfit.data.dates import Times, coded_dates_note, parse_times
from nearfit.errors import DataError, NoLocationsError
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.resampling.setting import NO_LOCATION, Setting
from nearfit.space.build import build_graph
from nearfit.space.graph import Graph
from nearfit.space.locations import Locations
from nearfit.space.overlay import repaired
from nearfit.space.periods import Layout
from nearfit.space.tally import containing, hexagons_over
from nearfit.workflows.amounts import amounts
from nearfit.workflows.hotspots import places as common

PERIODS = ("day", "week", "month", "quarter", "year")
MAX_COUNTS = 10_000_000
_MOST_CHOSEN_PERIODS = 36
_MOST_IN_OVERLAPS = 0.05  # Slivers between badly drawn polygons hold far fewer of the points.


def tally_name(column: str | None) -> str:
    """The name of what is counted into the polygons."""
    return "incidents" if column is None else f"{column}_sum"


def of_incidents(
    frame: pd.DataFrame,
    column: str | None,
    areas: pd.DataFrame | None,
    hexagons: float | str | None,
    period: str | None,
    denominator: str | None,
    setting: Setting,
) -> common.PlaceValues:
    """The rows' number, or the sum of ``column``, in each area or hexagon and in each period."""
    located = Locations.from_frame(frame)
    if located is None:
        raise NoLocationsError(NO_LOCATION)
    points = Locations(located.xy, located.metric, crs=located.crs)
    notes = [n for each in (frame, areas) if each is not None for n in _notes_of(each)]
    unusable, sizes = {"blank location": points.blank}, np.ones(len(frame))
    if column is not None:
        name = cells.find_column(frame, column)
        sizes = common.events_in(frame, name) if denominator else amounts(frame, name)
        unusable[f"blank {name}"] = np.isnan(sizes)
    time = setting.time and cells.find_column(frame, setting.time)
    times = parse_times(frame[time]) if time else Times(np.zeros(len(frame)), False)
    if time:
        unusable[f"blank {time}"] = np.isnan(times.values)
        notes += coded_dates_note(frame[time])
    table, owner = _gathered(points, areas, hexagons, unusable, notes)
    used, lost = common.without(unusable)
    when, periods = _periods(Times(times.values[used], times.is_date), time, period, notes)
    if (size := len(table) * len(periods)) > MAX_COUNTS:
        raise DataError(
            f"{len(table):,} places in {len(periods):,} periods are {size:,} counts; the limit is "
            f"{MAX_COUNTS:,}. Use larger places, or a longer `period=`."
        )
    counts = np.bincount(owner[used] * len(periods) + when, sizes[used], size)

    places = Locations.from_frame(table)
    id = "hexagon" if hexagons else setting.id and cells.find_column(table, setting.id)
    if id and table[id].dropna().duplicated().any():
        raise DataError(f"The polygons' column {id!r} repeats. Give each its own id.")
    denominator, at_risk, unfit = common.screened(table, places, id, denominator)

    def arranged(rows: Ints) -> tuple[Layout, Graph]:
        once = Layout(np.arange(len(rows)), np.zeros(len(rows), np.intp), np.zeros(1))
        return once, common.graph_on(build_graph, table, places, rows, id, setting)

    kept, _, graph, dropped = common.usable(unfit, arranged, setting.islands)
    notes += [*common.dropped_notes(lost, "incident"), *common.dropped_notes(dropped, "polygon")]
    if within := len(used) - int(np.isin(owner[used], kept).sum()):
        lost["in a dropped polygon"] = within
        notes.append(f"The dropped polygons hold {cells.counted(within, 'incident')}.")
    unit, turn = np.indices((len(kept), len(periods))).reshape(2, -1)
    return common.PlaceValues(
        table=table,
        rows=kept[unit],
        column=tally_name(column),
        values=counts.reshape(len(table), -1)[kept].ravel().astype(float),
        denominator=denominator,
        at_risk=None if at_risk is None else at_risk[kept[unit]],
        layout=Layout(unit, turn, np.arange(len(periods), dtype=float)),
        graph=graph,
        locations=None if places is None else places.take(kept),
        id=str(id or "row"),
        labels=common.labels_of(table, id, kept),
        time=str(time) if time else None,
        periods=periods,
        counted=True,
        dropped=lost,
        notes=tuple(notes),
    )


def _notes_of(frame: pd.DataFrame) -> list[str]:
    return list(cells.recorded(frame, "notes", ()))


def _gathered(
    points: Locations,
    areas: pd.DataFrame | None,
    hexagons: float | str | None,
    unusable: dict[str, Bools],
    notes: list[str],
) -> tuple[pd.DataFrame, Ints]:
    """The polygons, and the one of each point. Points that have none join the ``unusable``."""
    owner, polygons = np.full(len(points), -1), None
    if areas is not None:
        shapes = Locations.from_frame(areas)
        if shapes is None or shapes.polygons is None:
            raise DataError("The shapes of `into=` must be polygons. Give a file that holds them.")
        points, polygons = points.to_crs(shapes.polygon_crs), repaired(shapes.polygons)
        rows = common.without(unusable)[0]
        found = containing(points.xy[rows], polygons)
        owner[rows] = found.polygon
        if (owner < 0).all():
            raise DataError(
                "No incident lies in a polygon of `into=`. Check `crs=` and the order of `coords=`."
            )
        unusable["in no polygon"] = owner < 0
        if hexagons is None:
            if found.in_overlaps > _MOST_IN_OVERLAPS * np.count_nonzero(owner >= 0):
                raise DataError(
                    f"The polygons of `into=` overlap: {found.in_overlaps:,} incidents lie inside "
                    "more than one. Give each place one polygon."
                )
            if found.shared:
                notes.append(
                    f"Found {cells.counted(found.shared, 'incident')} on a border between "
                    "polygons. Each is counted once, in the one that reaches furthest west."
                )
            return areas, owner
    assert hexagons is not None
    rows = common.without(unusable)[0]
    grid, owner[rows] = hexagons_over(points.take(rows), hexagons, polygons)
    if areas is None:
        notes.append(
            "The hexagons cover the incidents' convex hull. Where that holds water or empty land, "
            "the rest looks hot beside it: give the study area with `into=FILE`."
        )
    return GeoDataFrame({"hexagon": np.arange(1, len(grid) + 1)}, geometry=grid), owner


def _periods(
    times: Times, time: str | None, period: str | None, notes: list[str]
) -> tuple[Ints, pd.Index]:
    """Each incident's period, and the periods that have any: their first days, or numbers."""
    values = times.values
    if times.is_date:
        days, day_of = np.unique(np.floor(values), return_inverse=True)
        if period is None:
            few = (p for p in PERIODS if len(np.unique(_starts(days, p))) <= _MOST_CHOSEN_PERIODS)
            period = next(few, "year")
            notes.append(f"Incidents are counted by {period}. Choose otherwise with `period=`.")
        starts, when = np.unique(_starts(days, period), return_inverse=True)
        when, periods = when[day_of], pd.Index(starts.astype(str))
    elif period is not None:
        raise DataError(f"{time} holds numbered periods, and no dates. Leave out `period=`.")
    else:
        numbers, when = np.unique(values, return_inverse=True)
        periods = pd.Index(numbers if (numbers % 1).any() else numbers.astype(np.int64))
    if time:
        common.check_periods(len(periods), time, "Give dates, and a longer `period=`.")
    return when, periods


def _starts(days: Floats, period: str) -> np.ndarray:
    """The first day of the period of each day since 1970. Weeks begin on Monday."""
    whole = days.astype(np.int64)
    if period in ("day", "week"):
        return (whole - (whole + 3) % 7 * (period == "week")).astype("datetime64[D]")
    months = whole.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    months -= months % {"month": 1, "quarter": 3, "year": 12}[period]
    return months.astype("datetime64[M]").astype("datetime64[D]")
