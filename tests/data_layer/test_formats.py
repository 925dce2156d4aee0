"""Binary and geographic formats give the table that was saved, to the last digit and letter."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pyogrio
import pyreadstat
import pytest
import shapely
from geopandas import GeoDataFrame
from wfs_server import Remote

import nearfit as nf
from nearfit.data.as_read import record_of
from nearfit.data.crs import PLANAR
from nearfit.data.files import files_of, read_file
from nearfit.data.write import write_table

INPUTS = Path(__file__).parents[1] / "inputs"
CLEAN = pd.read_csv(INPUTS / "clean.csv")
POINTS = GeoDataFrame(CLEAN, geometry=shapely.points(CLEAN[["lon", "lat"]]), crs=4326)
FORMULA = "rent ~ built + income"
KEYS = [None, *range(2**53 + 1, 2**53 + len(CLEAN))]
TOWNS = ["Jyväskylä", "Hämeenlinna", "Mäntsälä", "Ylöjärvi", "Äänekoski", "Närpiö", "Seinäjoki"]


def save(frame, path):
    if path.suffix == ".zip":
        inner = save(frame, path.with_name("inner.gdb"))
        shutil.make_archive(path.with_suffix(""), "zip", inner.parent, inner.name)
    elif path.suffix in (".sav", ".dta"):
        writer = pyreadstat.write_sav if path.suffix == ".sav" else pyreadstat.write_dta
        writer(pd.DataFrame(frame.drop(columns="geometry")), path)
    elif path.suffix == ".dbf":
        pyogrio.write_dataframe(pd.DataFrame(frame.drop(columns="geometry")), path)
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
        # As other programs write it, with no word of pandas' types.
        table = pyarrow.parquet.read_table(path)
        geo = {b"geo": table.schema.metadata[b"geo"]}
        pyarrow.parquet.write_table(table.replace_schema_metadata(geo), path)
    elif path.suffix == ".gdb":
        options = {"TARGET_ARCGIS_VERSION": "ARCGIS_PRO_3_2_OR_LATER"}
        pyogrio.write_dataframe(frame, path, driver="OpenFileGDB", layer_options=options)
    else:
        options = {"SPATIAL_INDEX": "NO"} if path.suffix == ".fgb" else {}
        pyogrio.write_dataframe(frame, path, layer_options=options)
    return path


@pytest.mark.parametrize("suffix", [".dta", ".sav", ".dbf", ".gml", ".fgb", ".gdb", ".zip"])
def test_each_format_gives_the_clean_table(tmp_path, suffix):
    (tmp_path / "a").mkdir()
    save(POINTS, tmp_path / "a" / f"rents{suffix}")
    folder = (tmp_path / "a").rename(tmp_path / "odd!; name")
    before = set(tmp_path.rglob("*"))
    found = nf.read(folder / f"rents{suffix}")
    for name in CLEAN:
        assert found[name].tolist() == CLEAN[name].tolist()
    assert set(found) <= {*POINTS, "gml_id", "OBJECTID"}
    np.testing.assert_allclose(found.bounds, POINTS.bounds, atol=1e-7)
    assert found.crs.equals(4326, ignore_axis_order=True)
    assert set(tmp_path.rglob("*")) == before


def test_a_stata_file_fits_as_the_csv_does():
    slopes = nf.fit(FORMULA, INPUTS / "clean.dta", model="ols").coefficients["estimate"]
    assert slopes["built"] == pytest.approx(3.9003, abs=5e-5)


@pytest.mark.parametrize("suffix", [".dta", ".sav"])
def test_labels_are_recorded_and_values_stay_numbers(tmp_path, suffix):
    writer = pyreadstat.write_sav if suffix == ".sav" else pyreadstat.write_dta
    path = tmp_path / f"a{suffix}"
    table = pd.DataFrame({"q1": [1, 2, 2], "q2": [0.5, np.nan, 2]})
    writer(table, path, column_labels={"q2": "Köyhyys"}, variable_value_labels={"q1": {1: "own"}})
    found = nf.read(path)
    pd.testing.assert_frame_equal(found, table, check_dtype=False)
    assert found.attrs["nearfit"]["labels"] == {"q2": "Köyhyys"}
    assert "'q1' have labels" in found.attrs["nearfit"]["notes"][0]


@pytest.mark.parametrize("suffix", [".dta", ".sav", ".dbf", ".gml", ".fgb", ".gdb"])
def test_a_file_that_points_to_another_is_refused(tmp_path, suffix):
    (path := tmp_path / f"a{suffix}").write_text(
        '<OGRVRTDataSource xmlns:gml="http://www.opengis.net/gml"><OGRVRTLayer name="clean">'
        f"<SrcDataSource>{INPUTS / 'clean.csv'}</SrcDataSource></OGRVRTLayer></OGRVRTDataSource>"
    )
    with pytest.raises(nf.DataError, match=path.name):
        nf.read(path)


def test_gml_fetches_nothing_and_keeps_its_codes(tmp_path):
    with Remote() as remote:
        schema = f"{remote.url}?SERVICE=WFS&amp;REQUEST=DescribeFeatureType&amp;VERSION=1.1.0"
        schema += "&amp;TYPENAME=postialue:areas"
        members = "".join(
            f"<gml:featureMember><p:areas><p:zip>{code}</p:zip><p:rate>{rate}</p:rate>"
            f'<p:owner xlink:href="{schema}#a"/></p:areas></gml:featureMember>'
            for code, rate in [("00100", 2), ("20100", 2.5)]
        )
        (tmp_path / "a.gml").write_text(
            '<wfs:FeatureCollection xmlns:wfs="http://www.opengis.net/wfs" xmlns:p="urn:test" '
            'xmlns:gml="http://www.opengis.net/gml" xmlns:xlink="http://www.w3.org/1999/xlink" '
            'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" '
            f'xsi:schemaLocation="urn:test {schema}">{members}</wfs:FeatureCollection>'
        )
        found = nf.read(tmp_path / "a.gml")
        (tmp_path / "a.xsd").write_text(
            f'<schema xmlns="http://www.w3.org/2001/XMLSchema"><include schemaLocation="{schema}"/>'
            "</schema>"
        )
        nf.read(tmp_path / "a.gml")
        assert remote.behave() == []
    assert found[["zip", "rate"]].to_numpy().tolist() == [["00100", 2], ["20100", 2.5]]
    assert set(tmp_path.iterdir()) == set(files_of(tmp_path / "a.gml"))


@pytest.mark.parametrize("encoding", ["utf-8", "cp850", "cp1252"])
def test_a_shapefile_that_states_no_encoding(tmp_path, encoding):
    towns = POINTS[: len(TOWNS)].assign(pitäjä=TOWNS)
    pyogrio.write_dataframe(towns, path := tmp_path / "a.shp", encoding=encoding)
    assert nf.read(path)["pitäjä"].tolist() == TOWNS
    path.with_suffix(".cpg").unlink()
    assert nf.read(path)["pitäjä"].tolist() == TOWNS
    path.with_suffix(".cpg").write_text("1251")
    assert read_file(path, None, encoding)["pitäjä"].tolist() == TOWNS


@pytest.mark.parametrize("encoding", ["cp850", "cp1252"])
@pytest.mark.parametrize("town", ["köyhyys", "Tromsø", "Doña Ana"])
def test_one_accent_is_not_taken_for_another_script(tmp_path, town, encoding):
    pyogrio.write_dataframe(POINTS[:1].assign(town=town), tmp_path / "a.shp", encoding=encoding)
    (tmp_path / "a.cpg").unlink()
    assert nf.read(tmp_path / "a.shp")["town"][0] == town


@pytest.mark.parametrize("suffix", [".gml", ".fgb", ".geojson", ".dbf", ".shp", ".dta", ".sav"])
def test_a_file_that_breaks_off_is_refused(tmp_path, suffix):
    path = save(POINTS, tmp_path / f"a{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(nf.DataError, match=path.name):
        nf.read(path)


def test_an_encoding_is_refused_where_it_means_nothing(tmp_path):
    with pytest.raises(nf.DataError, match="Leave out `encoding=`"):
        read_file(INPUTS / "long_ids.parquet", None, "cp850")
    with pytest.raises(nf.DataError, match="no known encoding"):
        read_file(INPUTS / "no_prj.shp", None, "finnish")


def test_every_part_of_an_input_is_listed(tmp_path):
    save(POINTS, tmp_path / "a.shp")
    (tmp_path / "a.dbf").rename(tmp_path / "a.DBF")
    parts = set(tmp_path.iterdir())
    (tmp_path / "a.csv").touch()
    assert set(files_of(tmp_path / "a.shp")) == parts
    database = save(POINTS, tmp_path / "b.gdb")
    assert set(files_of(database)) == set(database.iterdir())


def test_geojson_leaves_as_it_came(tmp_path):
    rows = [
        {"id": "a", "lot": "2020/01/02", "at": "12:30:00", "tags": ["x", 1], "mixed": 1, "n": 1},
        {"id": "b", "lot": "2020-01-03", "at": None, "tags": {"k": None}, "mixed": "1", "n": None},
    ]
    point = {"type": "Point", "coordinates": [25.0, 60.0]}
    features = [
        {"type": "Feature", "id": id, "properties": row, "geometry": point}
        for id, row in zip([70, 30], rows, strict=True)
    ]
    content = {"type": "FeatureCollection", "features": features}
    (tmp_path / "a.geojson").write_text(json.dumps(content))
    found = nf.read(tmp_path / "a.geojson")
    assert found["lot"].tolist() == ["2020/01/02", "2020-01-03"]
    assert found[record_of(found).feature_id].tolist() == [70, 30]
    write_table(found, tmp_path / "b.geojson")
    assert json.loads((tmp_path / "b.geojson").read_text())["features"] == features


def test_geojson_text_among_numbers_is_understood(tmp_path):
    content = json.loads(POINTS.to_json())
    first, second = (feature["properties"] for feature in content["features"][:2])
    first["income"], second["income"] = "n/a", str(second["income"])
    (path := tmp_path / "a.geojson").write_text(json.dumps(content))
    expected = nf.fit(FORMULA, POINTS[1:], model="ols").coefficients
    pd.testing.assert_frame_equal(nf.fit(FORMULA, path, model="ols").coefficients, expected)
    for suffix in (".csv", ".gpkg", ".parquet"):
        write_table(nf.read(path), copy := path.with_suffix(suffix))
        again = nf.fit(FORMULA, nf.read(copy, crs=4326), model="ols")
        pd.testing.assert_frame_equal(again.coefficients, expected)
    content["features"][5]["type"] = "feature"
    path.write_text(json.dumps(content))
    with pytest.raises(nf.DataError, match="type 'feature'"):
        nf.read(path)


@pytest.mark.parametrize(("suffix", "name"), [(".gpkg", "fid"), (".gdb", "OBJECTID")])
def test_a_formats_own_ids_are_a_column(tmp_path, suffix, name):
    ids = np.array([3, 7, 40], np.int32)
    found = nf.read(save(POINTS[:3].assign(**{name: ids}), tmp_path / f"a{suffix}"))
    assert found[name].tolist() == [3, 7, 40]
    assert record_of(found).feature_id == name


@pytest.mark.parametrize(
    "suffix", [".parquet", ".gpkg", ".geojson", ".gml", ".fgb", ".gdb", ".shp"]
)
def test_long_ids_with_a_blank_stay_exact(tmp_path, suffix):
    path = save(POINTS.assign(key=pd.array(KEYS, "Int64")), tmp_path / f"a{suffix}")
    assert nf.read(path)["key"].tolist() == [pd.NA, *KEYS[1:]]


def test_long_ids_stay_exact_through_a_join_and_a_fit():
    ids = nf.read(INPUTS / "long_ids.parquet")
    keys = pyarrow.parquet.read_table(INPUTS / "long_ids.parquet")["key"].to_pylist()[1:]
    other = pd.DataFrame({"key": keys[::-1], "twin": keys[::-1]})
    assert nf.read(ids, join=other, on="key")["twin"].tolist() == [pd.NA, *keys]
    by_id = nf.fit(FORMULA, ids[1:], model="lag", weights="knn:4", id="key")
    by_row = nf.fit(FORMULA, ids[1:], model="lag", weights="knn:4")
    pd.testing.assert_frame_equal(by_id.coefficients, by_row.coefficients)


def test_geometry_that_could_be_degrees_asks_for_its_system():
    options = {"model": "ols", "errors": "conley", "cutoff": 150_000}
    with pytest.raises(nf.DataError, match="`crs="):
        nf.fit(FORMULA, INPUTS / "no_prj.shp", **options)
    placed = nf.fit(FORMULA, nf.read(INPUTS / "no_prj.shp", crs="EPSG:4326"), **options)
    assert placed.coefficients.loc["built", "se"] == pytest.approx(0.147, abs=5e-4)


def test_contiguity_and_a_cartesian_geopackage_need_no_system():
    columbus = nf.read("example:columbus")
    assert columbus.crs == PLANAR
    bare = columbus.set_crs(None, allow_override=True)
    fits = [nf.fit("CRIME ~ INC", data, model="lag", weights="queen") for data in (columbus, bare)]
    pd.testing.assert_frame_equal(fits[0].coefficients, fits[1].coefficients)


def test_long_ids_with_a_blank_in_polars():
    polars = pytest.importorskip("polars")
    ids = [2**60 + 1, None, 2**60 + 2]
    found = nf.read(polars.DataFrame({"id": ids, "rent": [1.5, 2, 3]}).lazy())
    assert found["id"].dropna().tolist() == ids[::2]
