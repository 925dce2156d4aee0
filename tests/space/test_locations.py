import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from pyproj import CRS, Geod

from nearfit.data.read import read
from nearfit.errors import DataError
from nearfit.space.locations import EARTH_RADIUS, Locations
from nearfit.space.neighbours import nearest

SPHERE = Geod(a=EARTH_RADIUS, b=EARTH_RADIUS)


def degrees(*places):
    return Locations(np.array(places, float), "great-circle", crs=CRS(4326).to_wkt())


def test_degrees_use_great_circles():
    distances, found = nearest(degrees((25, 65), (26, 65), (25, 65.6)), 1)
    assert found[0, 0] == 1
    assert distances[0, 0] == pytest.approx(SPHERE.inv(25, 65, 26, 65)[2], rel=1e-9)


def test_there_is_no_seam_at_180():
    places = degrees((179.9, 10), (-179.9, 10), (179, 10))
    assert nearest(places, 1)[1][0, 0] == 1
    gap = places.flat[1] - places.flat[0]
    assert gap == pytest.approx([SPHERE.inv(179.9, 10, -179.9, 10)[2], 0], abs=30)
    assert places.flatten(degrees((-179.9, 10)))[0] == pytest.approx(places.flat[1])


def test_a_polygon_cut_at_180_stands_there():
    halves = shapely.MultiPolygon([shapely.box(179, 0, 180, 1), shapely.box(-180, 0, -179, 1)])
    places = Locations.from_frame(gpd.GeoDataFrame(geometry=[halves], crs=4326))
    assert places.xy[0] == pytest.approx([180, 0.5])


def test_an_invalid_polygon_is_repaired_for_its_centroid():
    bow_tie = shapely.Polygon([(0, 0), (3, 2), (3, -1), (0, 1)])
    places = Locations.from_frame(gpd.GeoDataFrame(geometry=[bow_tie]))
    # Triangles of area 3/8 and 27/8 meet at x = 3/4.
    assert places.xy[0] == pytest.approx([0.1 * 0.25 + 0.9 * 2.25, 0.5])


def test_swapped_columns_are_pointed_out():
    with pytest.raises(DataError, match="swapped"):
        degrees((41, -120))


def test_unstated_coordinates_fail_only_when_a_distance_is_needed():
    frame = read(pd.DataFrame({"a": [1.5, 2.5], "b": [50.5, 51.5]}), coords=("a", "b"))
    places = Locations.from_frame(frame)
    assert places.flat.tolist() == [[1.5, 50.5], [2.5, 51.5]]
    with pytest.raises(DataError, match="`crs="):
        nearest(places, 1)


def test_blank_shapes_and_frames_with_no_place():
    frame = gpd.GeoDataFrame(geometry=[None, shapely.Point(1, 2), shapely.Point()])
    places = Locations.from_frame(frame)
    assert places.blank.tolist() == [True, False, True]
    assert places.take(~places.blank).xy.tolist() == [[1, 2]]
    assert Locations.from_frame(pd.DataFrame({"a": [1]})) is None


def test_reprojected_points_overrule_their_columns():
    frame = read(pd.DataFrame({"lon": [25.0, 26.0], "lat": [65.0, 65.0]}))
    moved = Locations.from_frame(frame.to_crs(3067))
    assert moved.metric == "planar"
    assert Locations.from_frame(frame).to_crs(moved.crs).xy == pytest.approx(moved.xy)


@pytest.mark.parametrize("dimensions", [1, 2])
def test_nearest_matches_brute_force_and_leaves_out_ids(dimensions):
    random = np.random.default_rng(0)
    xy, new = random.random((200, dimensions)), random.random((50, dimensions))
    ids, new_ids = random.integers(3, size=200), random.integers(5, size=50)
    for targets, at, own in ((None, xy, ids), (Locations(new), new, new_ids)):
        apart = np.linalg.norm(at[:, None] - xy, axis=2)
        apart[own[:, None] == ids] = np.inf
        distances, found = nearest(Locations(xy), 4, targets, ids, own)
        assert (found == apart.argsort(axis=1)[:, :4]).all()
        assert distances == pytest.approx(np.sort(apart, axis=1)[:, :4])
