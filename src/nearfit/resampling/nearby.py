"""A sample's neighbour terms once its rows have changed, or new ones have joined them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nearfit.data import cells
from nearfit.data.dates import parse_times
from nearfit.data.neighbour_terms import NeighbourTerm, innermost_first
from nearfit.errors import DataError, NoLocationsError
from nearfit.numerics.arrays import Floats, Ints
from nearfit.resampling.sample import Sample
from nearfit.resampling.surroundings import NeighbourRows
from nearfit.space.locations import Locations
from nearfit.space.ordering import Ordering
from nearfit.space.periods import is_given


def recomputed(sample: Sample, source: pd.DataFrame) -> pd.DataFrame:
    """``source``, a changed copy of ``sample.source``, with the neighbour terms worked out afresh.

    The rows keep their order, places, units and periods, and an empty mean its fitted value.
    """
    return source if sample.neighbour_rules is None else sample.surroundings.worked_out(source)


def predicting_terms(sample: Sample) -> tuple[NeighbourTerm, ...]:
    """The neighbour terms that a prediction reads, innermost first."""
    terms = sample.neighbour_rules.terms if sample.neighbour_rules else ()
    return innermost_first(term for term in terms if term.text in sample.design.encoder.columns)


def with_neighbour_terms(
    sample: Sample, new: pd.DataFrame, alone: bool = False, weights: Any = None
) -> pd.DataFrame:
    """The new rows with their terms, from the training rows and, unless ``alone``, each other.

    A new row that is one of the training rows takes its place, and so is not its own neighbour.
    """
    if not (terms := predicting_terms(sample)):
        return new
    new = new.copy(deep=False)
    if new.empty:
        return new.assign(**{term.text: np.empty(0) for term in terms})
    around, frame, position = among_fitted(sample, new, terms, alone, weights)
    found = around.worked_out(frame, terms)
    for term in terms:
        new[term.text] = found[term.text].to_numpy()[position]
    return new


def among_fitted(
    sample: Sample,
    new: pd.DataFrame,
    terms: tuple[NeighbourTerm, ...],
    alone: bool = False,
    weights: Any = None,
) -> tuple[NeighbourRows, pd.DataFrame, Ints]:
    """The training rows and the new ones together, their table, and the new rows' places in it."""
    fitted, m = sample.surroundings, len(new)
    size, rules = fitted.size, fitted.rules
    setting = sample.setting if weights is None else replace(sample.setting, weights=weights)
    table, times = _table(sample, new, terms), _times(sample, new, terms, alone)
    places = _places(sample, new, table, terms)
    same = np.full(m, -1) if alone else same_rows(sample, new, rules.rows, rules.panel)
    if rules.panel and not alone:  # Rows of one unit and period are alternatives.
        cell = pd.DataFrame({"unit": table[setting.id].to_numpy()[size:], "time": times})
        leader = pd.Series(np.arange(m)).groupby([cell["unit"], cell["time"]], dropna=False)
        first = leader.transform("first").to_numpy()
    else:
        first = np.arange(m)
    added = np.flatnonzero((same < 0) & (first == np.arange(m)))
    position = np.where(same < 0, size + np.searchsorted(added, first), same)
    kept = np.append(np.arange(size), size + added)
    picked = kept.copy()
    taken, earliest = np.unique(position, return_index=True)
    picked[taken] = size + earliest
    frame = table.iloc[kept].copy()
    for name in table.columns.intersection(_present(sample, new)):
        frame[name] = table[name].iloc[picked].set_axis(frame.index)
    frame.attrs = sample.source.attrs
    usable = np.isfinite(times[added]) | (alone or not rules.by_period)
    if rules.panel:
        usable &= frame[setting.id].notna().to_numpy()[size:]
    by_order = len(added) and is_given(setting.weights) and not rules.panel
    around = NeighbourRows(
        frame,
        places and places.take(kept),
        np.append(fitted.times, times[added]),
        setting,
        rules,
        np.append(fitted.offered, usable & (not alone)),
        np.append(fitted.wanted, usable),
        fitted,
        Ordering.of_fitted_and_new(sample.source, new.iloc[added]) if by_order else None,
    )
    return around, frame, position


def same_rows(sample: Sample, new: pd.DataFrame, among: Ints, panel: bool) -> Ints:
    """For each new row, the row ``among`` those of the source that it is, or -1.

    In a panel it has that row's unit and period. Elsewhere it has its place and time, and its id,
    or else its index label or its values.
    """
    source, setting, keys = sample.source, sample.setting, []
    if setting.time in new.columns:
        keys.append([parse_times(part[setting.time]).values for part in (source, new)])
    places = None if panel or sample.places is None else Locations.from_frame(new)
    if places is not None and sample.places is not None:
        xy = places.to_crs(sample.places.crs).xy
        keys += map(list, zip(sample.places.xy.T, xy.T, strict=True))
    if setting.id in new.columns:
        return _matches([*keys, [source[setting.id], new[setting.id]]], among)
    made = sample.neighbour_rules.texts if sample.neighbour_rules else ()
    read = [*sample.design.encoder.columns, *_inputs(sample)]
    values = [
        [source[name], new[cells.find_column(new, name)]]
        for name in _present(sample, new)
        if name in read and name not in made
    ]
    labels = [[part.index.to_flat_index() for part in (source, new)]]
    if places is None:
        return _matches(keys + labels + values, among)
    found = _matches(keys + labels, among)
    return np.where(found < 0, _matches(keys + values, among), found)


def _matches(keys: list[list[Any]], among: Ints) -> Ints:
    """Each key is a pair: its values in the source, and in the new rows."""
    both = [
        pd.concat(
            [pd.Series(np.asarray(old)[among]), pd.Series(np.asarray(new))], ignore_index=True
        )
        for old, new in keys
    ]
    codes = pd.DataFrame(dict(enumerate(pd.factorize(each)[0] for each in both)))
    group = codes.groupby(list(codes.columns)).ngroup().to_numpy()
    row = np.full(len(group), -1)
    row[group[: len(among)][::-1]] = among[::-1]
    return row[group[len(among) :]]


def _inputs(sample: Sample) -> list[Any]:
    names = sample.neighbour_rules.inputs if sample.neighbour_rules else ()
    return [cells.find_column(sample.source, name) for name in names]


def _present(sample: Sample, new: pd.DataFrame) -> list[Any]:
    """The source's columns that the new rows have too, in any letter case."""
    names = set(map(cells.folded, new.columns))
    kinds = sample.source.dtypes.items()
    return [n for n, dtype in kinds if cells.folded(n) in names and dtype.name != "geometry"]


def _table(sample: Sample, new: pd.DataFrame, terms: tuple[NeighbourTerm, ...]) -> pd.DataFrame:
    """The training rows and then the new ones, in the columns that terms and weights read."""
    source, setting, present = sample.source, sample.setting, _present(sample, new)
    has_lags = any(term.kind == "L" for term in terms)
    if setting.id and (has_lags or sample.surroundings.rules.panel) and setting.id not in present:
        raise DataError(f"The new rows need the column {setting.id!r}, the panel's `id=`.")
    names = [*_inputs(sample), *(cells.find_column(source, name) for name in setting.columns)]
    names = list(dict.fromkeys([*names, *(present if is_given(setting.weights) else ())]))
    own = {}
    for name in (name for name in names if name in present):
        column = new[cells.find_column(new, name)]
        own[name] = (
            column if name in setting.columns else column.mask(sample.codes_in(name, column))
        )
    return pd.concat([pd.DataFrame(source[names]), pd.DataFrame(own, index=new.index)])


def _times(
    sample: Sample, new: pd.DataFrame, terms: tuple[NeighbourTerm, ...], alone: bool
) -> Floats:
    time = sample.setting.time
    if not (sample.surroundings.rules.by_period or any(term.kind == "L" for term in terms)):
        return np.zeros(len(new))
    if time not in new.columns:
        if alone:
            return np.full(len(new), np.nan)
        raise DataError(f"The new rows need the column {time!r}, for {terms[-1].text}.")
    times = parse_times(new[time])
    if times.is_date != sample.times.is_date and np.isfinite(times.values).any():
        kind = "dates" if sample.times.is_date else "numbered periods"
        raise DataError(f"{time!r} must hold {kind}, as it did in the fit.")
    return times.values


def _places(
    sample: Sample, new: pd.DataFrame, table: pd.DataFrame, terms: tuple[NeighbourTerm, ...]
) -> Locations | None:
    """Those of ``table``. A panel's unit that gives no place stays where it last was."""
    old, fitted = sample.places, sample.surroundings
    if old is None or all(term.kind == "L" for term in terms):
        return None
    places = Locations.from_frame(new)
    if places is None and not fitted.rules.panel:
        if is_given(sample.setting.weights) and not any("ring" in term.kind for term in terms):
            return None
        raise NoLocationsError(
            "The new rows have no locations. Name their coordinate columns with `coords=X,Y`."
        )
    if places is None:
        places = Locations(np.full((len(new), 2), np.nan), old.metric, crs=old.crs)
    both = _stacked(old, places.to_crs(old.crs))
    if not fitted.rules.panel:
        return both
    units, rows = pd.factorize(table[sample.setting.id])[0], np.arange(len(table))
    placed = np.flatnonzero(~old.blank & fitted.offered)
    placed = placed[np.argsort(fitted.times[placed], kind="stable")]
    latest = np.full(len(table) + 1, -1)
    latest[units[placed]] = placed
    return both.take(
        np.where(both.blank & (rows >= len(old)) & (latest[units] >= 0), latest[units], rows)
    )


def _stacked(old: Locations, new: Locations) -> Locations:
    polygons, xy = new.polygons, np.vstack([old.xy, new.xy])
    if polygons is None and new.blank.all():
        polygons = np.full(len(new), None)
    elif (
        polygons is not None and old.polygon_crs and new.polygon_crs not in (None, old.polygon_crs)
    ):
        from geopandas import GeoSeries

        polygons = GeoSeries(polygons, crs=new.polygon_crs).to_crs(old.polygon_crs).to_numpy()
    if old.polygons is None or polygons is None:
        return Locations(xy, old.metric, crs=old.crs)
    return Locations(xy, old.metric, np.append(old.polygons, polygons), old.crs, old.polygon_crs)
