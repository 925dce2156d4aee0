"""The share of each source polygon's contents that lies in each target polygon."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike

from nearfit.errors import DataError
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.space.overlay import Geometries, Overlaps, cut, merged

SLIVER = 1e-3


@dataclass(frozen=True, eq=False)
class Crosswalk:
    """Piece k takes ``shares[k]`` of its source (``pieces.first``) to its target (``second``).

    ``placed`` is each source's share in any target, and ``coverage`` the share of each target's
    area in any source; both count an overlap once. ``by_area`` marks the unpopulated sources.
    """

    pieces: Overlaps
    shares: Floats
    slivers: Bools
    placed: Floats
    coverage: Floats
    by_area: Bools

    def total(self, values: Floats) -> Floats:
        """Each target's part of the sources' counts."""
        return self._summed(values[self.pieces.first], self.shares)

    def area_mean(self, values: Floats) -> Floats:
        """The mean of the sources' values over the covered part of each target."""
        found, areas = values[self.pieces.first], self.pieces.areas
        return self._summed(found, areas) / self._summed(np.where(np.isnan(found), found, 1), areas)

    def _summed(self, values: Floats, weights: Floats) -> Floats:
        """Blank where nothing is known, or where more than a sliver comes from a blank."""
        target, n, known = self.pieces.second, len(self.coverage), ~np.isnan(values)
        sums = np.bincount(target[known], (values * weights)[known], n)
        spoilt = np.bincount(target[~known & ~self.slivers & (weights > 0)], minlength=n) > 0
        return np.where(spoilt | (np.bincount(target[known], minlength=n) == 0), np.nan, sums)


def crosswalk(
    sources: Geometries, targets: Geometries, population: tuple[Geometries, Floats] | None = None
) -> Crosswalk:
    """Shares by area, or by the people of a layer of points or polygons, all on one plane."""
    pieces = cut(sources, targets)
    source, target = pieces.first, pieces.second
    if not len(source):
        raise DataError("The source and the target do not overlap anywhere. Check their CRSs.")
    source_areas, target_areas = shapely.area(sources), shapely.area(targets)
    tangled = _may_overlap(targets)[target]
    shares = pieces.areas / source_areas[source]
    placed = _once(pieces, pieces.areas, source, len(sources), tangled, shapely.area) / source_areas
    by_area = np.zeros(len(sources), bool)
    if population is not None:
        if shapely.get_dimensions(population[0]).max() == 0:
            inside, whole, reached = _at_points(pieces, sources, targets, *population)
        else:
            people = _spread_over(*population)
            inside, whole = people(pieces.shapes), people(sources)
            reached = _once(pieces, inside, source, len(sources), tangled, people)
        if not whole.any():
            raise DataError("None of the population lies in the source. Check its CRS and column.")
        by_area = whole == 0
        np.divide(inside, whole[source], out=shares, where=~by_area[source])
        np.divide(reached, whole, out=placed, where=~by_area)
    tangled = _may_overlap(sources)[source]
    covered = _once(pieces, pieces.areas, target, len(targets), tangled, shapely.area)
    slivers = (shares < SLIVER) & (pieces.areas < SLIVER * target_areas[target])
    coverage = np.nan_to_num(covered / target_areas).clip(0, 1).round(9)
    return Crosswalk(pieces, shares, slivers, np.nan_to_num(placed), coverage, by_area)


def _sums(groups: ArrayLike, values: ArrayLike, n: int) -> Floats:
    return np.bincount(np.asarray(groups), np.asarray(values), n).astype(float)


def _may_overlap(shapes: Geometries) -> Bools:
    """Marks at least one of any two polygons that overlap, and none in a clean tiling."""
    present = ~shapely.is_missing(shapes)
    marked = np.zeros(len(shapes), bool)
    marked[present] = ~shapely.is_empty(shapely.coverage_invalid_edges(shapes[present]))
    return marked


def _once(
    pieces: Overlaps,
    sizes: Floats,
    owners: Ints,
    n: int,
    tangled: Bools,
    measure: Callable[[Geometries], Floats],
) -> Floats:
    """The size of each owner's pieces together. Only those that may overlap need a union."""
    sums = _sums(owners, sizes, n)
    redone = (np.bincount(owners, tangled, n) > 0) & (np.bincount(owners, minlength=n) > 1)
    if redone.any():
        chosen = redone[owners]
        sums[redone] = measure(merged(pieces.shapes[chosen], owners[chosen], n)[redone])
    return sums


def _spread_over(cells: Geometries, people: Floats) -> Callable[[Geometries], Floats]:
    """Counts the people in any shapes, when they are spread evenly within each cell."""
    density = people / shapely.area(cells)

    def count(shapes: Geometries) -> Floats:
        parts = cut(shapes, cells)
        return _sums(parts.first, parts.areas * density[parts.second], len(shapes))

    return count


def _at_points(
    pieces: Overlaps, sources: Geometries, targets: Geometries, points: Geometries, people: Floats
) -> tuple[Floats, Floats, Floats]:
    """The people in each piece, in each source, and in each source's pieces together."""
    tree = shapely.STRtree(points)

    def within(polygons: Geometries, name: str) -> pd.DataFrame:
        polygon, point = tree.query(polygons, "intersects")
        shapely.prepare(polygons)
        border = ~shapely.contains_properly(polygons[polygon], points[point])
        return pd.DataFrame({name: polygon, "point": point, f"{name}_border": border})

    def split(rows: pd.DataFrame, border: str, keys: list[str]) -> pd.Series:
        """A point on a border is shared equally by the polygons that meet there."""
        return rows["people"] / rows.groupby(keys)[border].transform("sum").where(rows[border], 1)

    homes = within(sources, "source")
    homes["people"] = people[homes["point"]]
    homes["people"] = split(homes, "source_border", ["point"])
    # Going through the pieces keeps a source's people from a target that it only touches.
    pairs = pd.DataFrame({"source": pieces.first, "target": pieces.second})
    moves = homes.merge(within(targets, "target")).merge(pairs.reset_index(names="piece"))
    once = moves.drop_duplicates(["source", "point"])
    return (
        _sums(moves["piece"], split(moves, "target_border", ["source", "point"]), len(pairs)),
        _sums(homes["source"], homes["people"], len(sources)),
        _sums(once["source"], once["people"], len(sources)),
    )
