import geopandas as gpd
import numpy as np
import pytest
import shapely
from pyproj import Geod
from shapely import Point, Polygon, box
from support import data_path, reference_cases

import nearfit as nf


def strips(*edges, crs=None, **columns):
    shapes = shapely.box(edges[:-1], 0, edges[1:], 1)
    return gpd.GeoDataFrame(columns, geometry=shapes, crs=crs)


def layer(*shapes, crs=None, **columns):
    return gpd.GeoDataFrame(columns, geometry=list(shapes), crs=crs)


def near(*values, **tolerance):
    return pytest.approx(values, nan_ok=True, **tolerance)


def moved(source, target, **options):
    found = nf.transfer(source, target, counts="n", **options)
    m = found.mass["n"]
    assert m.mass_out == pytest.approx(m.mass_in - m.outside - m.withheld + m.repeated)
    return tuple(found.table["n"]), found


@pytest.mark.parametrize("case", reference_cases("areal").values(), ids=lambda case: case["id"])
def test_matches_sf(case, run, tmp_path):
    files, out = (data_path(case["data"]), data_path(case["target"])), tmp_path / "out.gpkg"
    options = "--counts", "value", "--define", "d=value", "--densities", "d", "--prefix", "to_"
    mass = run.json("transfer", *files, *options, "-o", out)["mass"]["value"]
    table, expected = nf.read(out), case["results"]
    assert tuple(table["to_value"]) == near(*expected["extensive"], rel=1e-8)
    assert tuple(table["to_d"]) == near(*expected["intensive"], rel=1e-8)
    assert mass["mass_in"] == pytest.approx(expected["source_total"])
    assert mass["mass_out"] == pytest.approx(sum(expected["extensive"]))


def test_rates_go_by_their_denominators():
    source = strips(0, 1, 2, 3, rate=[0.1, 0.5, np.nan], people=[900, 200, 0])
    found = nf.transfer(source, strips(0, 1.5, 2, 3), rates="rate:people")
    assert tuple(found.table["rate"]) == near(140 / 1000, 0.5, np.nan)
    assert nf.transfer(source, strips(0, 3), rates="rate:people").table["rate"][0] == 190 / 1100
    assert found.mass["rate * people"].mass_out == pytest.approx(190)


def test_a_blank_is_never_a_zero_but_its_sliver_does_no_harm():
    source = strips(0, 1, 2, 3, n=[10, -1, 30])
    with pytest.raises(nf.DataError, match="`missing="):
        moved(source, source[["geometry"]])
    values, found = moved(source, strips(0, 1.0001, 2.5, 4, 5), missing=-1)
    assert values == near(10, np.nan, 15, np.nan)
    assert found.mass["n"].withheld == pytest.approx(15)
    assert tuple(found.table["coverage"]) == near(1, 1, 1 / 3, 0)
    assert (found.coverage["partly_covered"], found.coverage["uncovered"]) == (1, 1)


def test_an_overlap_does_not_hide_a_gap_of_the_same_size():
    source, target = strips(0, 4, n=[40]), layer(box(0, 0, 2, 1), box(1, 0, 3, 1))
    points = layer(*shapely.points([0.5, 1.5, 2.5, 3.5], 0.5))
    cells = {"population": strips(0, 2, 4, p=[7, 7]), "population_column": "p"}
    for options in ({}, {"population": points}, cells):
        values, found = moved(source, target, **options)
        assert values == near(20, 20)
        assert (found.mass["n"].outside, found.mass["n"].repeated) == near(10, 10)
        assert "Targets overlap" in str(found)


@pytest.mark.parametrize("second", [box(0, 0, 1, 1), box(0.2, 0.2, 0.4, 0.4)])
def test_repeated_or_nested_sources_cover_their_ground_once(second):
    _, found = moved(layer(box(0, 0, 1, 1), second, n=[1, 2]), strips(0, 2))
    assert found.table["coverage"][0] == pytest.approx(0.5)
    assert any("Sources overlap" in note for note in found.notes)


def test_points_on_borders_count_once_and_empty_sources_go_by_area():
    source = strips(0, 2, 4, 6, n=[60, 10, 8])
    people = layer(Point(0.5, 0.5), Point(1, 0.5), Point(2, 0.5), p=[3, 2, 2])
    target = strips(0, 1, 2, 3, 4.5, 6)
    values, found = moved(source, target, population=people, population_column="p")
    assert values == near(40, 20, 10, 2, 6)
    assert any("No population lies in 1 source" in note for note in found.notes)


def test_population_polygons():
    cells = strips(0, 1, 3, p=[30, 20])
    options = {"population": cells, "population_column": "p"}
    assert moved(strips(0, 2, n=[80]), strips(0, 0.5, 2), **options)[0] == near(30, 50)
    cells.loc[0, "p"] = None
    with pytest.raises(nf.DataError, match="not a zero"):
        moved(strips(0, 2, n=[80]), strips(0, 2), **options)


@pytest.mark.parametrize("crs", [4326, 3857])
def test_areas_are_true_areas(crs):
    halves = layer(box(10, 0, 20, 40), box(10, 40, 20, 80), crs=4326)
    geod = Geod(ellps="WGS84")
    areas = np.array([geod.geometry_area_perimeter(s)[0] for s in halves.segmentize(0.1)])
    source = layer(box(10, 0, 20, 80), crs=4326, n=[1.0]).to_crs(crs)
    assert moved(source, halves)[0] == near(*areas / areas.sum(), rel=1e-5)


def test_across_the_date_line_and_between_crss():
    source = strips(179, 181, crs=4326, n=[10])
    target = layer(box(179, 0, 180, 1), box(-180, 0, -179, 1), crs=4326)
    assert moved(source, target)[0] == near(5, 5)
    values, found = moved(source, target.to_crs(3832))
    assert values == near(5, 5, rel=1e-3)
    assert found.table.crs == 3832


def test_invalid_and_missing_shapes():
    bow_tie = Polygon([(0, 0), (2, 1), (2, 0), (0, 1)])
    values, found = moved(layer(bow_tie, None, n=[10, 3]), layer(*strips(0, 1, 2).geometry, None))
    assert values == near(5, 5, np.nan)
    assert found.mass["n"].outside == 3
    assert "Repaired 1 invalid polygon of the source." in found.notes


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (strips(0, 1, N=[1]), {"counts": "n"}, "`prefix="),
        (strips(0, 1), {"counts": "n", "densities": "n"}, "twice"),
        (strips(0, 1), {"rates": "n"}, "DENOMINATOR"),
        (strips(0, 1), {}, "`counts="),
        (strips(5, 6), {"counts": "n"}, "do not overlap"),
        (strips(0, 1, crs=4326), {"counts": "n"}, "No CRS is known for the source"),
        (strips(0, 1), {"counts": "n", "crs": "nonsense"}, "no known reference system"),
        (layer(Point(0, 0)), {"counts": "n"}, "polygons"),
    ],
)
def test_refusals(target, options, message):
    with pytest.raises(nf.DataError, match=message):
        nf.transfer(strips(0, 1, n=[1]), target, **options)


def test_crs_labels_the_layer_that_has_none():
    assert moved(strips(0, 2, n=[4]), strips(0, 1, crs=4326), crs=4326)[0] == near(2)
