import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from support import data_path

import nearfit as nf


def strips(*edges, **columns):
    return gpd.GeoDataFrame(columns, geometry=shapely.box(edges[:-1], 0, edges[1:], 1), crs=3067)


def same(column, *values):
    np.testing.assert_allclose(column, values)


def test_splits_mergers_and_slivers_in_three_vintages():
    vintages = {
        "a": strips(0, 1, 2, 3, 4, 5, n=[1, 2, 3, 4, 5]),
        "b": strips(0, 2.004, 3, 4, 4.5, 5, n=[10, 20, 30, 40, np.nan]),
        "c": strips(0, 1, 2, 3.5, 3.997, 5, 6, n=[1, 1, 2, 2, 3, 9]).to_crs(4326),
    }
    found = nf.common_geography(vintages, counts="n")
    same(found.keys["zone"], *[1, 1, 2, 2, 3], *[1, 2, 2, 3, 3], *[1, 1, 2, 2, 3, 4])
    same(found.zones["n_a"], 3, 7, 5, np.nan)
    same(found.zones["n_b"], 10, 50, np.nan, np.nan)
    same(found.zones["n_c"], 2, 4, 3, 9)
    assert tuple(found.zones.area) == pytest.approx((2, 2, 1, 1), rel=1e-4)
    assert found.zones["mismatch"][0] == pytest.approx(0.004 / 2.004, rel=1e-3)
    strict = nf.common_geography(vintages, tolerance=0)
    assert strict.vintages["a"]["largest_zone"] == 5
    assert any("`tolerance=`" in note for note in strict.notes)


def test_nested_zones_give_back_their_parents(run, tmp_path):
    files = data_path("congruent.gpkg"), data_path("aggregating_zones.gpkg")
    outputs = "-o", tmp_path / "zones.gpkg", "--keys", tmp_path / "keys.csv"
    assert run.json("common", *files, "--counts", "value", *outputs)["zones"] == 2
    small, large = map(nf.read, files)
    parents = gpd.sjoin(small.set_geometry(small.representative_point()), large)
    expected = parents.groupby("index_right")["value"].sum()
    same(sorted(nf.read(tmp_path / "zones.gpkg")["value_congruent"]), *sorted(expected))
    assert len(pd.read_csv(tmp_path / "keys.csv")) == 11


def test_a_table_of_changes_with_lost_zeros_and_absent_areas():
    old = pd.DataFrame({"id": ["01", "02", "03", "04"], "n": [1, 2, 3, 4]})
    new = pd.DataFrame({"id": ["02", "03", "07", "08"], "n": [10, 20, 30, 40]})
    table = pd.DataFrame({"from": [1, 4, 5, None], "to": [2, 7, 7, 8]})
    options = {"id": "id", "table": table, "columns": "from,to", "counts": "n"}
    found = nf.common_geography([old, new], **options)
    same(found.zones["n_from"], 3, 3, np.nan, np.nan)
    same(found.zones["n_to"], 10, 20, 30, 40)
    assert list(found.keys["id"][:5]) == ["01", "02", "03", "04", "5"]
    assert "lacks 1 id" in str(found)
    same(nf.common_geography(table=table, columns="from,to").keys["zone"], 1, 2, 2, 1, 2, 3)
    with pytest.raises(nf.DataError, match="repeats"):
        nf.common_geography([pd.concat([old, old]), new], **options)


def test_codes_and_refusals():
    pair = [strips(0, 1, 2, n=[5, -1]), strips(0, 2, m=[3])]
    assert nf.common_geography(pair, counts="n,m", missing="n=-1").zones["n_1"].isna().all()
    for options, message in (
        ({"counts": "n"}, "`missing="),
        ({"counts": "q"}, "No vintage has"),
        ({"names": "a,A"}, "different names"),
        ({"id": "a,b,c"}, "one for each"),
        ({"tolerance": 5}, "share"),
    ):
        with pytest.raises(nf.DataError, match=message):
            nf.common_geography(pair, **options)
    with pytest.raises(nf.DataError, match="two or more"):
        nf.common_geography(pair[:1])
