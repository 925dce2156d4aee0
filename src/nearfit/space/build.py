"""From whatever the user gave as weights to a graph on the rows in use."""

from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from nearfit.errors import DataError, NoLocationsError
from nearfit.numerics.arrays import Ints
from nearfit.space import align, distance
from nearfit.space.graph import Graph
from nearfit.space.knn import knn_links
from nearfit.space.lengths import in_map_units
from nearfit.space.links import (
    check_links,
    hash_content,
    keep_links,
    membership,
    origins_of,
    pattern,
    unit_codes,
    without_own,
)
from nearfit.space.locations import Locations
from nearfit.space.neighbours import nearest
from nearfit.space.ordering import Ordering
from nearfit.space.recipes import ISLAND_RULES, Recipe, check_choice

Built = tuple[sparse.csr_array, tuple[str, ...]]  # weights before scaling, and notes on them


def weights(
    data: Any,
    recipe: Any = None,
    *,
    coords: Any = None,
    crs: Any = None,
    id: str | None = None,
    weights_id: str | None = None,
    scaling: str | None = None,
    islands: str = "keep",
) -> Graph:
    """Build spatial weights for a file or frame: by default queen for polygons, else ``knn:6``.

    Rows with a blank location are left out, and ``Graph.ids`` says which rows remain.

    Parameters
    ----------
    data, coords, crs : as for :func:`read`.
    recipe : text such as ``"band:500"``, a :class:`Recipe`, a SciPy matrix or a libpysal object.
    id : a column of units; the rows of one unit are never neighbours.
    weights_id : the column that the ids of a weights file or object refer to, or ``order``.
    scaling : ``row``, ``binary``, ``spectral`` or ``none``.
    islands : ``keep``, ``attach`` or ``drop``, for rows without neighbours.

    Examples
    --------
    >>> graph = nf.weights("example:baltimore", "knn:4")
    """
    from nearfit.data.read import read

    frame = read(data, coords=coords, crs=crs)
    locations = Locations.from_frame(frame)
    rows = np.arange(len(frame)) if locations is None else np.flatnonzero(~locations.blank)
    blank = len(frame) - len(rows)
    options: dict[str, Any] = {"id": id, "weights_id": weights_id, "scaling": scaling}
    graph = build_graph(recipe, frame, locations, rows=rows, islands=islands, **options)
    notes = [f"{blank:,} rows with a blank location were left out."] if blank else []
    if _island_rule(recipe, islands) == "drop":
        while len(graph.islands):
            notes.append(f"{len(graph.islands):,} rows with no neighbours were left out.")
            rows = np.delete(rows, graph.islands)
            graph = build_graph(recipe, frame, locations, rows=rows, islands=islands, **options)
    return replace(graph, notes=(*notes, *graph.notes)) if notes else graph


def build_graph(
    weights: Any,
    frame: pd.DataFrame,
    locations: Locations | None,
    *,
    rows: Ints | None = None,
    id: str | None = None,
    weights_id: str | None = None,
    scaling: str | None = None,
    islands: str = "keep",
    ordering: Ordering | None = None,
    units: Ints | None = None,
) -> Graph:
    """The graph on ``rows``, which are positions in the whole ``frame`` and its ``locations``.

    A recipe is applied to those rows. A file, matrix or graph is matched to the whole frame, cut
    down to the rows and scaled again. Dropping islands is left to the caller. ``ordering``
    matches those that go by order, by default to the frame's rows as they were read. No row is
    linked to another with its number in ``units``, which has one for each of the ``rows`` and by
    default follows the ``id``.
    """
    check_choice("`islands=`", islands, ISLAND_RULES)
    everything = np.arange(len(frame))
    positions = everything if rows is None else everything[rows]
    kept = _Rows(frame, locations, positions, id, ordering, units)
    if not len(kept.positions):
        raise DataError("No rows are left to build weights on.")
    if weights is None:
        weights = "knn:6" if locations is None or locations.polygons is None else "queen"
    if isinstance(weights, str | PathLike):
        weights = Recipe.parse(weights if isinstance(weights, str) else f"file:{weights}")
    if isinstance(weights, Recipe):
        islands = _island_rule(weights, islands)
        recipe = replace(weights, scaling=scaling or weights.scaling, islands=islands)
        graph = _from_recipe(recipe, kept, weights_id)
    else:
        given = as_graph(weights)
        if given.n < len(frame) and given.keyed_by in ("column", "index"):
            # It may have been built without the rows that are now left out.
            positions = np.arange(len(kept.positions))
            kept = _Rows(frame.iloc[kept.positions], kept.locations, positions, id, None, units)
        match = align.match_graph(
            given, kept.frame, kept.all_locations, id, weights_id, kept.ordering
        )
        graph = _cut_down(given, match, kept, scaling or given.scaling)
    return _attach_islands(graph, kept) if islands == "attach" and len(graph.islands) else graph


@dataclass(frozen=True)
class _Rows:
    """The rows that a graph is built on."""

    frame: pd.DataFrame
    all_locations: Locations | None
    positions: Ints
    id: str | None
    given_ordering: Ordering | None = None
    given_units: Ints | None = None

    @property
    def ordering(self) -> Ordering:
        return self.given_ordering or Ordering.of_rows(self.frame)

    @cached_property
    def whole(self) -> bool:
        return np.array_equal(self.positions, np.arange(len(self.frame)))

    @cached_property
    def index(self) -> pd.Index:
        return self.frame.index if self.whole else self.frame.index[self.positions]

    @cached_property
    def locations(self) -> Locations | None:
        if self.whole or self.all_locations is None:
            return self.all_locations
        return self.all_locations.take(self.positions)

    def places(self, purpose: str) -> Locations:
        if self.locations is None:
            raise NoLocationsError(
                f"{purpose} needs locations, and the data has none. Name its coordinate columns "
                "with `coords=X,Y`, or give `weights=file:PATH` or block:COLUMN."
            )
        if blank := self.locations.blank.sum():
            raise DataError(f"{blank:,} rows have a blank location. Drop them first.")
        return self.locations

    def column(self, name: str, option: str) -> pd.Series:
        return align.column_of(self.frame, name, option).iloc[self.positions]

    @cached_property
    def units(self) -> Ints | None:
        """A number for each row's id, or None when no id repeats."""
        if self.given_units is not None:
            return self.given_units
        if self.id is None:
            return None
        codes = unit_codes(self.column(self.id, "`id=`"))
        return codes if codes.max() + 1 < len(codes) else None

    def identity(self, column: str | None) -> dict[str, Any]:
        """The fields of a graph that say which rows it has: by ``column`` if that can tell."""
        values = None if column is None else align.column_of(self.frame, column, "`id=`")
        fields = {"index": self.index, "locations": self.locations}
        if values is None or not values.is_unique or values.hasnans:
            return fields | {"ids": self.index, "keyed_by": "index", "id_column": None}
        ids = pd.Index(values)[self.positions]
        return fields | {"ids": ids, "keyed_by": "column", "id_column": column}

    def content(self, rows: Ints) -> np.ndarray:
        """A hash of what each of these rows holds, whatever its position."""
        return hash_content(self.frame, self.positions[rows])


def _island_rule(weights: Any, islands: str) -> str:
    return weights.islands if isinstance(weights, Recipe) and islands == "keep" else islands


def as_graph(weights: Any) -> Graph:
    if isinstance(weights, Graph):
        return weights
    if sparse.issparse(weights) or isinstance(weights, np.ndarray):
        return Graph.from_scipy(weights)
    if hasattr(weights, "unique_ids") or hasattr(weights, "id_order"):
        return Graph.from_libpysal(weights)
    raise DataError(
        f"Cannot use a {type(weights).__name__} as weights. Give a recipe such as 'knn:6', a "
        "Graph, a SciPy matrix, or a libpysal W or Graph."
    )


def _cut_down(
    graph: Graph, match: align.Match, kept: _Rows, scaling: str, column: str | None = None
) -> Graph:
    positions, notes = match[0][kept.positions], match[1]
    in_place = np.array_equal(positions, np.arange(graph.n))
    raw = graph.raw if in_place else graph.raw[positions][:, positions]
    if kept.units is not None:
        raw = without_own(raw, kept.units)
    same_rows = kept.index.equals(graph.ids if graph.keyed_by == "order" else graph.index)
    if raw is graph.raw and scaling == graph.scaling and same_rows and not notes:
        return graph
    identity = kept.identity(column or graph.id_column or kept.id)
    recipe = graph.recipe and replace(graph.recipe, scaling=scaling)
    notes = (*graph.notes, *notes)
    return replace(graph, raw=raw, scaling=scaling, recipe=recipe, notes=notes, **identity)


def _from_recipe(recipe: Recipe, kept: _Rows, weights_id: str | None) -> Graph:
    if recipe.kind == "file":
        graph, match = align.file_graph(
            str(recipe.source), kept.frame, kept.all_locations, kept.id, weights_id, kept.ordering
        )
        column = None if weights_id == "order" else weights_id
        return _cut_down(graph, match, kept, recipe.scaling, column)
    notes: tuple[str, ...] = ()
    if recipe.kind == "block":
        raw = _blocks(kept.column(str(recipe.source), "`weights=`"))
    elif recipe.kind in ("queen", "rook"):
        raw = _contiguity(recipe, kept)
    else:
        raw, notes = _by_distance(recipe, kept)
    if kept.units is not None:
        raw = without_own(raw, kept.units)
    identity = kept.identity(kept.id)
    return Graph(
        raw, scaling=recipe.scaling, label=str(recipe), recipe=recipe, notes=notes, **identity
    )


def _blocks(groups: pd.Series) -> sparse.csr_array:
    codes = unit_codes(groups)
    sizes = np.bincount(codes)
    check_links(int(sizes @ (sizes - 1)))
    members = membership(codes)
    return without_own(members @ members.T)


def _contiguity(recipe: Recipe, kept: _Rows) -> sparse.csr_array:
    from nearfit.space.contiguity import contiguity_links, higher_order

    places = kept.places(f"`weights={recipe}`")
    if places.polygons is None:
        raise DataError(
            f"`weights={recipe}` needs polygons. For points use knn:6 or band:DISTANCE."
        )
    links = contiguity_links(places.polygons, places.polygon_crs, recipe.kind == "rook")
    return links if recipe.order == 1 else higher_order(links, recipe.order, recipe.lower)


def _by_distance(recipe: Recipe, kept: _Rows) -> Built:
    places = kept.places(f"`weights={recipe}`")
    notes: tuple[str, ...] = ()
    band = None if recipe.distance is None else in_map_units(recipe.distance, places)
    if recipe.k is not None:
        links, notes = knn_links(places, recipe.k, kept.units, kept.content)
    elif band is None:
        reach = float(nearest(places, 1, ids=kept.units)[0].max())
        links = distance.band_links(places, reach)
        notes = (f"The shortest band that leaves no islands is {reach:,.6g}.",)
    elif recipe.kind == "inverse":
        links = distance.inverse_weights(places, band, recipe.power)
    else:
        links = distance.band_links(places, band)
    if recipe.kernel:
        links = distance.kernel_weights(links, places, recipe.kernel, band)
    return links, notes


def _attach_islands(graph: Graph, kept: _Rows) -> Graph:
    """Link each island and its nearest rows both ways, as weakly as the weakest link there is."""
    closest = knn_links(kept.places("`islands=attach`"), 1, kept.units, kept.content)[0]
    added = keep_links(closest, graph.counts[origins_of(closest)] == 0)
    added = pattern(added + added.T) * (graph.raw.data.min() if graph.links else 1)
    note = f"{len(graph.islands):,} rows with no neighbours were attached to the nearest row."
    return replace(graph, raw=graph.raw.maximum(added), notes=(*graph.notes, note))
