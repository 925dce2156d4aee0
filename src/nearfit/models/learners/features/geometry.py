"""Features of place alone: rotated coordinates, and distances to centres and to given shapes."""

from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import shapely
from scipy.cluster.vq import vq

from nearfit.data.crs import check_crs
from nearfit.errors import DataError
from nearfit.models.learners.features.base import Feature, Learned, Query, Training
from nearfit.numerics.arrays import Floats
from nearfit.space.locations import Locations, metric_of
from nearfit.space.neighbours import nearest
from nearfit.stats.scores import compact_groups

_MOST_COLUMNS = 100
_LLOYD_STEPS = 15
_PIECES_ACROSS = 100


def _check_count(kind: str, count: int) -> None:
    if not 1 <= count <= _MOST_COLUMNS:
        raise DataError(f"{kind} takes a count from 1 to {_MOST_COLUMNS}, not {count}.")


@dataclass(frozen=True)
class Rotated(Feature, Learned):
    """Coordinates on turned axes, so that trees can cut along diagonals.

    Parameters
    ----------
    count : the number of pairs of axes.

    Examples
    --------
    >>> model = nf.Featured("ert", [nf.Rotated(4)])
    """

    count: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_count("rotated", self.count)

    def learn(self, training: Training) -> "Rotated":
        return self

    def compute(self, query: Query) -> dict[str, Floats]:
        east, north = query.flat.T
        turns = 90 * np.arange(1, self.count + 1) / (self.count + 1)
        return {
            f"axis_{angle:.3g}": east * np.cos(np.radians(angle))
            + north * np.sin(np.radians(angle))
            for angle in (*turns, *turns + 90)
        }


@dataclass(frozen=True)
class Centres(Feature):
    """The distance to each of some centres, found by k-means on the training locations.

    Parameters
    ----------
    count : the number of centres.

    Examples
    --------
    >>> fit = nf.fit("PRICE ~ SQFT", "example:baltimore", nf.Featured("ols", [nf.Centres(3)]))
    """

    count: int = 6

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_count("centres", self.count)

    def learn(self, training: Training) -> "FoundCentres":
        _ = training.sample.locations.points  # which refuses coordinates of unknown kind
        flat = training.sample.locations.flat
        middle = flat.mean(axis=0)
        flat = flat - middle
        labels = compact_groups(flat, self.count)
        for _ in range(_LLOYD_STEPS):
            sizes = np.bincount(labels)
            sums = np.column_stack([np.bincount(labels, axis) for axis in flat.T])
            centres = sums[sizes > 0] / sizes[sizes > 0, None]
            labels = vq(flat, centres)[0]
        return FoundCentres(centres + middle)


@dataclass(frozen=True, eq=False)
class FoundCentres(Learned):
    centres: Floats  # on the sample's plane

    def compute(self, query: Query) -> dict[str, Floats]:
        flat = query.flat
        return {f"to_centre_{i}": np.hypot(*(flat - xy).T) for i, xy in enumerate(self.centres, 1)}


@dataclass(frozen=True, eq=False)
class Distance(Feature, Learned):
    """The distance to the nearest of some points, lines or polygons; zero inside a polygon.

    Make one with :meth:`to`. It holds the shapes themselves, and never a path.

    Parameters
    ----------
    shapes, crs : an array of Shapely shapes, and their reference system if it is not the data's.
    label : the feature's column is named ``to_LABEL``.

    Examples
    --------
    >>> centre = nf.Distance.to(nf.read("example:baltimore")[:1], "centre")
    >>> fit = nf.fit("PRICE ~ SQFT", "example:baltimore", nf.Featured("ols", [centre]))
    """

    shapes: np.ndarray
    crs: str | None
    label: str

    @classmethod
    def to(cls, source: Any, label: str | None = None) -> "Distance":
        """``source`` is a file, a GeoDataFrame, a GeoSeries, or shapes in the data's own CRS."""
        from geopandas import GeoSeries

        from nearfit.data.places import has_geometry
        from nearfit.data.read import read

        if isinstance(source, str | PathLike):
            label = label or PureWindowsPath(fspath(source)).stem
        if isinstance(source, str | PathLike) or hasattr(source, "columns"):
            if not has_geometry(source := read(source)):
                raise DataError(
                    f"There are no locations in {label or 'the table'} to measure distance to. "
                    "Use a file with a geometry, or with longitude and latitude columns."
                )
            source = source.geometry
        found = GeoSeries(source)
        shapes = np.array(found.array, dtype=object)
        shapes = shapes[~(shapely.is_missing(shapes) | shapely.is_empty(shapes))]
        if not len(shapes):
            raise DataError(f"There are no shapes in {label or 'the list'} to measure distance to.")
        crs = None if found.crs is None else found.crs.to_wkt()
        return cls(shapely.force_2d(shapes), crs, label or "shapes")

    def learn(self, training: Training) -> "Distance":
        return self

    def compute(self, query: Query) -> dict[str, Floats]:
        places = query.training.sample.locations
        _ = places.points  # which refuses coordinates of unknown kind
        if shapely.get_dimensions(self.shapes).max() == 0:
            points = self._located(shapely.get_coordinates(self.shapes), places)
            return {f"to_{self.label}": nearest(points, 1, query.locations)[0][:, 0]}
        # A straight edge bends in another projection, so it is cut into short pieces first.
        west, south, east, north = shapely.total_bounds(self.shapes)
        piece = np.hypot(east - west, north - south) / _PIECES_ACROSS or 1.0
        shapes = shapely.transform(
            shapely.segmentize(shapely.get_parts(self.shapes), piece),
            lambda xy: places.flatten(self._located(xy, places)),
        )
        (rows, _), found = shapely.STRtree(shapes).query_nearest(
            shapely.points(query.flat), return_distance=True, all_matches=False
        )
        return {f"to_{self.label}": found[np.argsort(rows)]}

    def _located(self, xy: Floats, places: Locations) -> Locations:
        crs = self.crs or places.crs
        moved = Locations(xy, metric_of(crs), crs=crs).to_crs(places.crs)
        if moved.blank.any():
            raise DataError(f"Parts of {self.label} lie outside the data's CRS. Clip them first.")
        return moved

    def check(self) -> None:
        check_crs(self.crs)
        if self.shapes.ndim != 1 or not shapely.is_geometry(self.shapes).all():
            raise ValueError("its distances are not to shapes")
