"""Joining new rows to a graph, each on its own, as the graph's recipe would have linked it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import sparse

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats
from nearfit.space.align import column_of
from nearfit.space.graph import Graph
from nearfit.space.join_distance import BandJoin, InverseJoin
from nearfit.space.join_knn import Nearest, NearestJoin
from nearfit.space.join_parts import Groups, Joined, JoinRows, scaled_rows
from nearfit.space.links import check_links, keep_links, membership, pattern
from nearfit.space.locations import Locations
from nearfit.space.recipes import Recipe

__all__ = ["Joined", "join_alone"]

_JOINERS: "WeakKeyDictionary[Graph, _Joiner]" = WeakKeyDictionary()


def join_alone(
    graph: Graph,
    locations: Locations | None,
    targets: Locations | None,
    *,
    frame: pd.DataFrame,
    target_frame: pd.DataFrame,
    ids: Any = None,
    target_ids: Any = None,
) -> Joined:
    """The weights that the recipe gives the graph's rows and one target, for each target.

    ``locations``, ``frame`` and ``ids`` are those of the graph's n rows, and are read once for each
    graph. What was learned from the whole graph stays as it was: the spectral radius, the distance
    of a bare ``band``, and the attachments of islands.
    """
    if graph.recipe is None or graph.recipe.kind == "file":
        raise DataError(
            f"The weights {graph.label} have no rule for linking new rows. "
            "Use a recipe such as knn:6, or give weights that cover the old and new rows."
        )
    m = len(target_frame if targets is None else targets)
    if not m:
        return Joined.mutual(sparse.csr_array((0, graph.n)))
    joiner = _JOINERS.get(graph)
    if joiner is None or (joiner.ids is None) != (ids is None):
        joiner = _JOINERS[graph] = _Joiner(graph, graph.recipe, locations, frame, ids)
    units = (
        np.full(m, -1) if joiner.ids is None or target_ids is None else joiner.ids.find(target_ids)
    )
    return joiner.join(JoinRows(target_frame, targets, units))


class _Joiner:
    """What joining needs of one graph. It does not hold the graph, so it is freed with it."""

    def __init__(
        self,
        graph: Graph,
        recipe: Recipe,
        locations: Locations | None,
        frame: pd.DataFrame,
        ids: Any,
    ) -> None:
        self.ids = None if ids is None else Groups(ids)
        units = np.arange(graph.n) if self.ids is None else self.ids.codes
        self.rows = JoinRows(frame, locations, units)
        self.recipe, self.scaling = recipe, graph.scaling
        self.link = _linker(recipe)(graph.raw, recipe, self.rows)
        self.sums: Floats = graph.raw.sum(axis=1)
        self.weakest = graph.raw.data.min() if graph.links else 1.0
        spectral = graph.scaling == "spectral" and graph.links
        self.radius = graph.raw.data[0] / graph.matrix.data[0] if spectral else 1.0

    def join(self, targets: JoinRows) -> Joined:
        joined = self.link(targets)
        if self.recipe.islands == "attach":
            joined = self._attached(joined, targets)
        return self._scaled(joined)

    @cached_property
    def _nearest(self) -> Nearest:
        return Nearest(self.rows, 1)

    def _attached(self, joined: Joined, targets: JoinRows) -> Joined:
        islands = np.flatnonzero(np.diff(joined.out.indptr) == 0)
        if not len(islands):
            return joined
        new = targets.places.to_crs(self.rows.places.crs)
        closest = self._nearest.links(new, targets.units, islands)
        added = Joined.mutual(pattern(closest) * self.weakest)
        order = np.argsort(np.append(joined.target, added.target), kind="stable")
        pairs = {
            name: np.append(getattr(joined, name), getattr(added, name))[order]
            for name in ("target", "row", "weight", "scale")
        }
        change = sparse.vstack([joined.change, added.change], format="csr")[order]
        return Joined(joined.out + added.out, change=change, **pairs)

    def _scaled(self, raw: Joined) -> Joined:
        """The same steps as ``Graph.matrix``, for the rows that change."""
        if self.scaling == "row":
            kept = raw.scale * self.sums[raw.row]
            shrink = _reciprocal(kept + raw.change.sum(axis=1) + raw.weight)
            out = scaled_rows(raw.out, _reciprocal(raw.out.sum(axis=1)))
            change = scaled_rows(raw.change, shrink)
            return Joined(out, raw.target, raw.row, raw.weight * shrink, kept * shrink, change)
        if self.scaling == "binary" and self.recipe.kind != "knn":
            # Links are only ever lost from a row that is given afresh, with a scale of zero.
            change = pattern(scaled_rows(raw.change, (raw.scale == 0).astype(float)))
            weight, scale = np.sign(raw.weight), np.sign(raw.scale)
            return Joined(pattern(raw.out), raw.target, raw.row, weight, scale, change)
        radius = self.radius
        return replace(
            raw, out=raw.out / radius, weight=raw.weight / radius, change=raw.change / radius
        )


class _BlockJoin:
    def __init__(self, raw: sparse.csr_array, recipe: Recipe, rows: JoinRows) -> None:
        self.rows, self.column = rows, str(recipe.source)
        self.groups = Groups(column_of(rows.frame, self.column, "`weights=`"))
        self.members = membership(self.groups.codes).T.tocsr()

    def __call__(self, targets: JoinRows) -> Joined:
        group = self.groups.find(column_of(targets.frame, self.column, "`weights=`"))
        check_links(np.diff(self.members.indptr)[group[group >= 0]].sum())
        links = scaled_rows(self.members, (group >= 0).astype(float), group)
        return Joined.mutual(keep_links(links, self.rows.strangers(links, targets)))


def _linker(
    recipe: Recipe,
) -> Callable[[sparse.csr_array, Recipe, JoinRows], Callable[[JoinRows], Joined]]:
    """The class that joins targets to this kind of weights, before they are scaled."""
    if recipe.kind in ("queen", "rook"):
        from nearfit.space.join_contiguity import ContiguityJoin

        return ContiguityJoin
    if recipe.kind == "block":
        return _BlockJoin
    if recipe.k is not None:
        return NearestJoin
    return InverseJoin if recipe.kind == "inverse" else BandJoin


def _reciprocal(sums: Floats) -> Floats:
    return 1 / np.where(sums > 0, sums, np.inf)
