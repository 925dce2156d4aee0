"""Joining new polygons, or points, to the polygons that they touch."""

from functools import cached_property

import numpy as np
import shapely
from scipy import sparse

from nearfit.errors import DataError
from nearfit.numerics.arrays import Bools, Ints
from nearfit.space.contiguity import contiguity_links, share_stretches, snap_distance
from nearfit.space.join_parts import Joined, JoinRows
from nearfit.space.links import check_links, from_pairs, keep_links, pattern
from nearfit.space.locations import Locations, metric_of
from nearfit.space.recipes import Recipe


class ContiguityJoin:
    """Only links to and from a target are added, though it may shorten paths between others.

    A point is linked to the polygon that it falls in, and to that polygon's neighbours.
    """

    def __init__(self, raw: sparse.csr_array, recipe: Recipe, rows: JoinRows) -> None:
        if rows.places.polygons is None:
            raise DataError(f"Joining new rows to {recipe} weights needs the fitted polygons.")
        self.raw, self.recipe, self.rows = raw, recipe, rows
        self.polygons, self.crs = rows.places.polygons, rows.places.polygon_crs
        self.tree = shapely.STRtree(self.polygons)
        self.snap = snap_distance(self.polygons, self.crs)

    def __call__(self, targets: JoinRows) -> Joined:
        new = targets.places
        links = self._of_points(new) if new.polygons is None else self._of_polygons(new)
        return Joined.mutual(keep_links(links, self.rows.strangers(links, targets)))

    def _of_points(self, new: Locations) -> sparse.csr_array:
        points = shapely.points(new.to_crs(self.crs).xy)
        target, row, _ = self._near(points)
        homes = from_pairs(target, row, len(new), columns=len(self.polygons))
        check_links(np.diff(self.raw.indptr)[row].sum())
        return pattern(homes + homes @ self.raw)

    def _of_polygons(self, new: Locations) -> sparse.csr_array:
        def move(xy: np.ndarray) -> np.ndarray:
            return (
                Locations(xy, metric_of(new.polygon_crs), crs=new.polygon_crs).to_crs(self.crs).xy
            )

        target, row, shapes = self._near(shapely.transform(new.polygons, move))
        if self.recipe.kind == "rook":
            sides = _share_sides(shapes, self.polygons[row], self.snap)
            target, row = target[sides], row[sides]
        within = frontier = from_pairs(target, row, len(new), columns=len(self.polygons))
        for _ in range(self.recipe.order - 1):
            if not frontier.nnz:
                break
            check_links(within.nnz + np.diff(self._steps.indptr)[frontier.indices].sum())
            reached = pattern(within + frontier @ self._steps)
            frontier, within = reached - within, reached
        return within if self.recipe.lower else frontier

    def _near(self, shapes: np.ndarray) -> tuple[Ints, Ints, np.ndarray]:
        """Pairs of a shape and a polygon that touch, and the shape on that side of 180 degrees."""
        owners, copies = [np.arange(len(shapes))], [shapes]
        if metric_of(self.crs) == "great-circle":
            west, _, east, _ = shapely.bounds(shapes).T
            for edge, turn in ((-west, 360), (east, -360)):
                owners.append(np.flatnonzero(edge >= 180 - self.snap))
                shift = np.array([turn, 0])
                copies.append(shapely.transform(shapes[owners[-1]], shift.__add__))
        shapes = np.concatenate(copies)
        shape, row = self.tree.query(shapes, predicate="dwithin", distance=self.snap)
        return np.concatenate(owners)[shape], row, shapes[shape]

    @cached_property
    def _steps(self) -> sparse.csr_array:
        return contiguity_links(self.polygons, self.crs, self.recipe.kind == "rook")


def _share_sides(first: np.ndarray, second: np.ndarray, snap: float) -> Bools:
    """Which pairs of touching polygons have more in common than corners."""
    contacts = []
    for one, other in ((first, second), (second, first)):
        xy, pair = shapely.get_coordinates(one, return_index=True)
        west, south, east, north = shapely.bounds(other)[pair].T
        boxed = ((xy >= np.c_[west, south] - snap) & (xy <= np.c_[east, north] + snap)).all(axis=1)
        xy, pair = xy[boxed], pair[boxed]
        near = shapely.dwithin(other[pair], shapely.points(xy), snap)
        contacts.append((pair[near], xy[near]))
    pair, xy = map(np.concatenate, zip(*contacts, strict=True))
    order = np.argsort(pair, kind="stable")
    return share_stretches(first, second, pair[order], xy[order], snap)
