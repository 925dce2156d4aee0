"""Matching the rows of weights made elsewhere to the rows of a frame."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nearfit.errors import DataError, suggestion
from nearfit.numerics.arrays import Ints
from nearfit.space.file_distances import are_distances
from nearfit.space.files import read_weights
from nearfit.space.graph import Graph
from nearfit.space.links import hash_rows, pattern, without_own
from nearfit.space.locations import Locations
from nearfit.space.ordering import Ordering

Match = tuple[Ints, tuple[str, ...]]  # the graph's row for each row of the frame, and notes
_DISTANCES = (
    "The GWT file's third column holds distances, so only its links are used, each with a weight "
    "of 1. To use the numbers as weights, give the file the ending .kwt."
)


def column_of(frame: pd.DataFrame, name: str, option: str) -> pd.Series:
    if name not in frame.columns:
        hint = suggestion(name, map(str, frame.columns))
        raise DataError(f"{option} names the column {name!r}, which the data does not have.{hint}")
    return frame[name]


def file_graph(
    path: str,
    frame: pd.DataFrame,
    places: Locations | None,
    id: str | None,
    weights_id: str | None,
    ordering: Ordering,
) -> tuple[Graph, Match]:
    """The graph in a weights file, and how it matches the frame."""
    file = read_weights(path)
    if weights_id is None and (named := file.column_in(frame)) is not None:
        # The header knows better than row order does, but an id that fits comes first.
        fits = id and (positions_in(file.ids, pd.Index(column_of(frame, id, "`id=`"))) >= 0).all()
        weights_id = None if fits and id != named else named
    ids, matrix = file.ids, file.matrix
    if len(ids) < file.n and file.n in ordering.positions:
        column = id if weights_id is None else None if weights_id == "order" else weights_id
        ids = _with_islands(ids, file.n, frame, column)
        matrix.resize((len(ids), len(ids)))
    match = _match_labels(ids, frame, id, weights_id, ordering, use_index=False)
    graph = Graph.from_scipy(matrix, ids)
    if file.format == "GWT" and are_distances(graph.raw, match[0], places):
        # A distance of zero is a link too.
        graph = replace(graph, raw=pattern(without_own(matrix)), notes=(_DISTANCES, *graph.notes))
    return replace(graph, label=f"file:{path}"), match


def match_graph(
    graph: Graph,
    frame: pd.DataFrame,
    locations: Locations | None,
    id: str | None,
    weights_id: str | None,
    ordering: Ordering,
) -> Match:
    """How a graph that is already built matches the frame."""
    if graph.keyed_by == "order" or (weights_id == "order" and graph.keyed_by != "labels"):
        return ordering.require(graph.n, "Give the weights ids, or use a recipe such as knn:6."), ()
    if graph.keyed_by == "column":
        column = weights_id or (graph.id_column if graph.id_column in frame.columns else id)
        return _match_labels(
            graph.ids, frame, None, column or graph.id_column, ordering, use_index=False
        )
    if graph.keyed_by == "index" and weights_id is None:
        positions = positions_in(graph.ids, frame.index)
        if (by_place := _match_places(graph.locations, locations, positions)) is not None:
            return by_place, ()
        if (positions >= 0).all():
            return positions, ()
    return _match_labels(graph.ids, frame, id, weights_id, ordering, use_index=True)


def _match_labels(
    labels: pd.Index,
    frame: pd.DataFrame,
    id: str | None,
    weights_id: str | None,
    ordering: Ordering,
    use_index: bool,
) -> Match:
    """Join by the id column, or by order when the labels only number the rows."""
    way_out = "Name the column of their ids with `weights_id=`."
    if weights_id == "order":
        return listing(labels)[ordering.require(len(labels), way_out)], ()
    numbers = _numbering(labels) if len(labels) in ordering.positions else None
    by_order = None if numbers is None else numbers[ordering.positions[len(labels)]]
    column = weights_id or id
    keys = {}
    if column:
        keys[f"the column {column!r}"] = pd.Index(column_of(frame, column, "`weights_id=`"))
    if use_index and not weights_id:
        keys["the data's index"] = frame.index
    by_order = None if weights_id else by_order
    for name, values in keys.items():
        positions = positions_in(labels, values)
        if (positions < 0).any():
            continue
        if by_order is not None and (positions != by_order).any():
            raise DataError(
                f"The weights' ids could be row numbers or the values of {name}, and the two "
                f"differ. Say which with `weights_id=order` or `weights_id={column or 'COLUMN'}`."
            )
        spare = len(labels) - len(frame)
        note = f"{spare:,} ids in the weights are not in the data; their links were left out."
        return positions, (note,) if spare else ()
    if by_order is not None:
        ordering.require(len(labels), way_out)
        why = f"do not match the column {column!r}" if column else "are row numbers"
        return by_order, (f"The weights' ids {why}, so rows were matched by their order.",)
    raise _unmatched(labels, keys, len(frame))


def _unmatched(labels: pd.Index, keys: dict[str, pd.Index], n: int) -> DataError:
    way_out = "Name the column that holds the weights' ids with `weights_id=`."
    if not keys:
        return DataError(
            f"The weights have {len(labels):,} ids (first: {labels[0]!r}), which do not number "
            f"the data's {n:,} rows. {way_out}"
        )
    name, values = next(iter(keys.items()))
    if values.has_duplicates:
        repeated = values[values.duplicated()].tolist()[0]
        return DataError(
            f"Given weights need one row for each id, but {name} repeats {repeated!r}. "
            "Keep one row for each id, or use a recipe such as knn:6."
        )
    absent = values[positions_in(labels, values) < 0].tolist()
    return DataError(
        f"{len(absent):,} values of {name} are not among the weights' ids (first: {absent[0]!r}; "
        f"the weights start with {labels.tolist()[0]!r}). {way_out}"
    )


def positions_in(labels: pd.Index, values: pd.Index) -> Ints:
    """Where each value is among the labels; -1 where it is absent or repeats."""
    if labels.equals(values):
        return np.arange(len(labels))
    labels, values = _comparable(labels, values)
    if labels.has_duplicates or values.has_duplicates:
        return np.full(len(values), -1)
    return labels.get_indexer(values)


def _comparable(labels: pd.Index, values: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Text meets text exactly; it is read as numbers only to meet ids that are numbers already."""
    if isinstance(values, pd.CategoricalIndex):
        values = pd.Index(np.asarray(values))
    if pd.api.types.is_numeric_dtype(labels) or pd.api.types.is_numeric_dtype(values):
        return pd.to_numeric(labels, errors="coerce"), pd.to_numeric(values, errors="coerce")
    return labels.map(str), values.map(str)


def listing(labels: pd.Index) -> Ints:
    """The weights' rows in order: by their numbers if they are numbered, else as they stand."""
    numbers = _numbering(labels)
    return np.arange(len(labels)) if numbers is None else numbers


def _numbering(labels: pd.Index) -> Ints | None:
    """The positions of labels 1..n or 0..n-1 in order, if that is what the labels are."""
    text, n = labels.map(str), len(labels)
    first = 0 if "0" in text else 1
    positions = text.get_indexer(pd.RangeIndex(first, first + n).map(str))
    return positions if (positions >= 0).all() else None


def _with_islands(ids: pd.Index, size: int, frame: pd.DataFrame, column: str | None) -> pd.Index:
    """Add the ids that a GWT file leaves out because they have no links."""
    first = 0 if "0" in ids else 1
    candidates = [pd.RangeIndex(first, first + size)]
    if column:
        candidates.insert(0, pd.Index(column_of(frame, column, "`weights_id=`")))
    for values in candidates:
        absent = values[positions_in(ids, values) < 0]
        if len(ids) + len(absent) == size:
            return ids.append(absent.map(str))
    return ids


def _match_places(built: Locations | None, now: Locations | None, positions: Ints) -> Ints | None:
    """Match rows by where they are, when the index does not bring the same places together.

    An index is easily renumbered, and a graph trusted on that alone would link the wrong rows.
    """
    if built is None or now is None:
        return None
    if built.polygons is not None and now.polygons is not None:
        if built.polygons[positions].tobytes() == now.polygons.tobytes():  # the very same objects
            return None
        import shapely

        before, after = shapely.bounds(built.polygons), shapely.bounds(now.polygons)
        comparable = built.polygon_crs == now.polygon_crs
    else:
        before, after, comparable = built.xy, now.xy, built.crs == now.crs
    if not comparable:
        return None
    if (positions >= 0).all() and np.array_equal(before.take(positions, axis=0), after, True):
        return None
    found = positions_in(pd.Index(hash_rows(before)), pd.Index(hash_rows(after)))
    if (found < 0).any():
        raise DataError(
            "These weights were built for other rows: neither the data's index nor its locations "
            "match them. Build them again, with id= if rows will be renumbered, or pass a recipe."
        )
    return found
