import json
import os
import zipfile

import geopandas
import numpy as np
import pandas as pd
import polars
import pytest
import shapely
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from nearfit.data import files
from nearfit.data.catalogue import EXAMPLES, default_formula
from nearfit.data.crs import PLANAR, UNSTATED
from nearfit.data.dates import parse_times
from nearfit.data.design import build_design
from nearfit.data.read import read
from nearfit.data.write import atomic_path, check_writable, with_columns, write_table
from nearfit.errors import DataError

CLEAN = """zip,town,price,area,lon,lat
00100,Töölö,1250000,51.5,24.92,60.17
00200,Käpylä,980,7.25,24.95,60.21
00310,Jätkäsaari,45000,,24.91,60.15
"""
EUROPEAN = """zip;town;price;area;lon;lat
00100;Töölö;1.250.000 €;51,5;24,92;60,17
00200;Käpylä;980 €;7,25;24,95;60,21
00310;Jätkäsaari;45.000 €;..;24,91;60,15
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8", name="sales [1]*.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.fixture
def squares():
    boxes = [shapely.box(i, 0, i + 1, 1) for i in (500, 501, 502)]
    table = {"code": ["00200", "00100", "00999"], "price": [1.5, 2.5, 3.5]}
    return geopandas.GeoDataFrame(table, geometry=boxes, crs="EPSG:3067")


def test_a_clean_file(saved):
    frame = read(saved(CLEAN))
    assert frame.zip.tolist() == ["00100", "00200", "00310"]
    assert frame.price.tolist() == [1_250_000, 980, 45_000]
    assert frame.geometry.y.tolist() == [60.17, 60.21, 60.15]
    assert frame.crs == "EPSG:4326"
    assert json.loads(json.dumps(frame.attrs))["nearfit"]["coords"] == ["lon", "lat"]
    assert read(frame) is frame


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (EUROPEAN, "cp1252"),
        (EUROPEAN.replace("1.250.000", "1\u00a0250\u00a0000").replace("45.", "45 "), "utf-8-sig"),
        (CLEAN.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        (CLEAN.replace("1250000", '"$1,250,000"').replace(",,", ",n/a,"), "utf-8"),
        (CLEAN.replace(",", " , "), "utf-8"),
        ("Sales of flats\n\n" + CLEAN + "\nSource: the register\n", "utf-8"),
        ("Sales,,,,,\n,,,,,\n" + CLEAN + "Total,,1295980,58.75,,\n", "utf-8"),
    ],
)
def test_files_as_people_save_them(saved, text, encoding):
    assert_frame_equal(read(saved(text, encoding)), read(saved(CLEAN)))


def test_pounds_in_a_windows_file(saved):
    frame = read(saved('price,beds\n"£303,000",4\n"£92,000",2\n', "cp1252"))
    assert frame.price.tolist() == [303_000, 92_000]


def test_an_accent_far_down_a_long_file(saved):
    text = "town,n\n" + "Espoo,1\n" * 40_000 + "Töölö,2\n"
    assert read(saved(text)).town.iloc[-1] == "Töölö"


def test_a_doubtful_cell_matters_only_when_its_column_is_used(saved):
    frame = read(saved("y;x;big;typo\n1;2;1.234;1\n2;1;2.500;2x\n4;7;3.100;3\n"))
    assert build_design("y ~ x", frame).y.tolist() == [1, 2, 4]
    with pytest.raises(DataError, match=r"'1\.234' in data row 1.*ambiguous"):
        build_design("y ~ big", frame)
    with pytest.raises(DataError, match="'2x' in data row 2"):
        build_design("y ~ typo", read(frame, define="z=x"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("a,b,c\n", "no rows"),
        ("1,2,3\n4,5,6\n", "column names"),
        ("a,b,c\n1,2,3\n4,5,000,6\n7,8,9\n", "row 2 .* more cells"),
        ("a,b,c\n1,2,3\n4,6\n7,8,9\n", "row 2 .* fewer cells"),
    ],
)
def test_broken_tables(saved, text, message):
    with pytest.raises(DataError, match=message):
        read(saved(text))


def test_workbooks_parquet_and_frames_agree(saved, tmp_path):
    expected = read(saved(CLEAN))
    table = pd.DataFrame(expected.drop(columns="geometry"))
    table.attrs = {}
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["Flats sold"]}).to_excel(book, sheet_name="Notes", index=False)
        table.to_excel(book, sheet_name="Sales", index=False, startrow=2)
    table.to_parquet(tmp_path / "a.parquet")
    for source in (tmp_path / "a.xlsx", tmp_path / "a.parquet", polars.from_pandas(table), table):
        assert_frame_equal(read(source), expected)


def test_the_callers_frame_is_untouched_and_its_index_kept():
    table = pd.DataFrame({"Longitud": [1.0, -9, 3], "LAT": [1.0, 2, 3]}, index=[7, 7, 2])
    before = table.copy()
    frame = read(table, missing=-9, define="twice=2*lat", where="twice < 5")
    assert_frame_equal(table, before)
    assert table.attrs == {}
    assert frame.index.tolist() == [7, 7]
    assert frame.geometry.isna().tolist() == [False, True]
    assert read(read(table), missing=-9).geometry.isna().tolist() == [False, True, False]


def test_reference_systems(squares):
    table = pd.DataFrame({"x": [25.0, 26], "y": [65.0, 66], "e": [4e5, 5e5], "n": [7e6, 8e6]})
    assert not isinstance(read(table), geopandas.GeoDataFrame)
    assert read(table, coords=("x", "y")).crs == UNSTATED
    assert read(table, coords=("e", "n")).crs == PLANAR
    assert read(read(table, coords=("x", "y")), crs="planar").crs == PLANAR
    both = read(squares.assign(x=25.0, y=65.0), coords=("x", "y"))
    assert both.geometry.equals(squares.geometry)
    assert both.attrs["nearfit"]["coords_crs"] == UNSTATED.to_wkt()
    with pytest.raises(DataError, match="does not convert"):
        read(squares, crs="EPSG:4326")
    with pytest.raises(DataError, match="longitude, then"):
        read(table.rename(columns={"x": "lon", "y": "lat"}), coords=("lat", "lon"))


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".gpkg", ".geojson"])
def test_polygons_and_text_come_back_unchanged(squares, tmp_path, suffix):
    squares["=note"] = ["=1+1", "'@x", "-a"]
    squares["fid"] = [5, 5, 1]
    path = tmp_path / f"areas! #1{suffix}"
    write_table(squares, path)
    back = read(path, crs="EPSG:3067" if suffix.endswith("sv") else None).to_crs(squares.crs)
    assert back.geom_equals_exact(squares, 1e-3).all()
    for column in ("code", "price", "=note", "fid"):
        assert back[column].tolist() == squares[column].tolist()
    assert os.listdir(tmp_path) == [path.name]


def test_spreadsheet_formulas_are_written_as_text(tmp_path):
    frame = read(pd.DataFrame({"@a": ["=1+1", "-2"], "lon": [-1.5, 2], "lat": [1.5, 2]}))
    write_table(frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "'@a,lon,lat\n'=1+1,-1.5,1.5\n-2,2.0,2.0\n"


@pytest.mark.parametrize("crs", [PLANAR, UNSTATED, None])
def test_planar_and_unstated_survive_a_geopackage(squares, tmp_path, crs):
    write_table(squares.set_crs(crs, allow_override=True), tmp_path / "a.gpkg")
    assert read(tmp_path / "a.gpkg").crs == crs


def test_layers_and_zipped_shapefiles(squares, tmp_path, monkeypatch):
    squares.to_file(tmp_path / "a.gpkg", layer="old")
    squares[:2].to_file(tmp_path / "a.gpkg", layer="new")
    with pytest.raises(DataError, match="`layer="):
        read(tmp_path / "a.gpkg")
    assert len(read(tmp_path / "a.gpkg", layer="new")) == 2
    squares.to_file(tmp_path / "b.shp")
    with zipfile.ZipFile(tmp_path / "c.zip", "w") as archive:
        for part in tmp_path.glob("b.*"):
            archive.write(part, f"inner/{part.name}")
    assert_frame_equal(read(tmp_path / "c.zip"), read(tmp_path / "b.shp"))
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(DataError, match="unpacks to"):
        read(tmp_path / "c.zip")


@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson", "a.parquet", "a.xlsx", "a.zip", "a.doc"])
def test_a_file_that_is_not_what_its_name_says(saved, name):
    with pytest.raises(DataError, match=name):
        read(saved(CLEAN, name=name))


def test_join_counts_the_unmatched_on_both_sides(squares):
    table = pd.DataFrame({"zip": [100, 200, 310, 100], "price": [1, 2, 3, 4]}, index=[3, 3, 1, 0])
    frame = read(table, join=squares, on="zip=code")
    assert_array_equal(frame.price_2, [2.5, 1.5, np.nan, 2.5])
    assert frame.crs == squares.crs
    assert frame.geometry.isna().tolist() == [False, False, True, False]
    assert "1 row of the data ('310') and 1 row of" in frame.attrs["nearfit"]["notes"][0]
    with pytest.raises(DataError, match="several rows"):
        read(squares, join=table, on="code=zip")


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ("n > 1 & n < 4", [2, 3]),
        ("not (gap > 1)", [1]),
        ("gap > 1 or n == 2", [2, 3, 4]),
        ("blank(gap)", [2]),
        ("kind in ['A', 'c']", [1, 3, 4]),
        ("kind != 'a'", [2, 3]),
        ("sold >= '2020-03-01'", [3, 4]),
        ("stamp < '2020-03-01'", [1, 2]),
    ],
)
def test_where(condition, kept):
    table = pd.DataFrame({"n": [1, 2, 3, 4], "gap": [1, None, 3, 4], "kind": list("abca")})
    table["sold"] = [f"15.{month}.2020" for month in table.n]
    table["stamp"] = 2020_00_15 + 100 * table.n
    assert read(table, where=condition).n.tolist() == kept


@pytest.mark.parametrize(
    "options",
    [
        {"where": "price = 1"},
        {"where": "price"},
        {"where": "price > 9"},
        {"define": "a=open('x')"},
        {"define": "PRICE=price*2"},
        {"missing": "prize=-1"},
        {"on": "code"},
        {"crs": "nonsense"},
    ],
)
def test_bad_options(squares, options):
    with pytest.raises(DataError):
        read(squares, **options)


@pytest.mark.parametrize(
    "cell",
    [
        *("2014-10-13", "20141013T000000", "20141013", 20141013, "2014/10/13", "13.10.2014"),
        *("10/13/2014", "13/10/14", "13 Oct 2014", "October 13, 2014", "13-Oct-14"),
        *("2014-10-13T02:00:00+02:00", pd.Timestamp("2014-10-13")),
    ],
)
def test_date_spellings(cell):
    times = parse_times(pd.Series([cell, None]))
    assert times.is_date
    assert_array_equal(times.values, [16356, np.nan])


@pytest.mark.parametrize(
    ("numbers", "dates"),
    [
        ([44709, None, 45000], ["2022-05-28", "NaT", "2023-03-15"]),
        ([202112, 202201], ["2021-12-01", "2022-01-01"]),
        (["20214", "20221"], ["2021-10-01", "2022-01-01"]),
        ([202112, 202113], None),
        ([1, 44709], None),
    ],
)
def test_numbers_that_stand_for_dates(numbers, dates):
    found = parse_times(pd.Series(numbers))
    assert found.is_date == bool(dates)
    assert_array_equal(
        found.values, parse_times(pd.Series(pd.to_datetime(dates))).values if dates else numbers
    )


def test_a_line_of_units_is_skipped_but_a_row_with_a_typo_is_not(saved):
    header, body = CLEAN.split("\n", 1)
    found = read(saved(f"{header}\n,,€,m2,-,-\n{body}"))
    assert "line of units" in found.attrs["nearfit"]["notes"][0]
    assert_frame_equal(found, read(saved(CLEAN)))
    assert len(read(saved(f"{header}\n,,-,-,-,-\n{body}"))) == 3
    for row in (",Pasila,secret,secret,,", "00400,,ask,,,"):
        assert len(read(saved(f"{header}\n{row}\n{body}"))) == 4


def test_full_width_digits_are_numbers(saved):
    found = read(saved(CLEAN.replace("51.5", "\uff15\uff11\uff0e\uff15").replace("980", "10²")))
    assert_array_equal(found["area"], [51.5, 7.25, np.nan])
    assert found["price"][1] == "10²"


def test_periods_and_doubtful_dates():
    periods = parse_times(pd.Series(["1970", "", "1971"]))
    assert not periods.is_date
    assert_array_equal(periods.values, [1970, np.nan, 1971])
    assert_array_equal(parse_times(pd.Series(["01/02/1970", "13/01/1970"])).values, [31, 12])
    with pytest.raises(DataError, match=r"'01/02/2024' in data row 2.*ambiguous"):
        parse_times(pd.Series(["01/01/2024", "01/02/2024"]))
    for odd in ("01/13/2024", "May", "31/02/2024"):
        with pytest.raises(DataError, match=f"'{odd}' in data row 2"):
            parse_times(pd.Series(["13/01/2024", odd]))


@pytest.mark.parametrize(("name", "rows"), {"baltimore": 211, "columbus": 49, "sids": 100}.items())
def test_examples_fit_their_default_formula(name, rows):
    design = build_design(default_formula(f"example:{name}"), read(f"example:{name}"))
    assert (len(design.y), design.notes) == (rows, ())
    assert default_formula(EXAMPLES[name].path) is None


def test_output_appears_whole_or_not_at_all(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")

    def interrupted():
        with atomic_path(path) as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["out.txt"])
    with atomic_path(tmp_path / "new.txt") as draft:
        draft.write_text("whole")
    assert (tmp_path / "new.txt").stat().st_mode == path.stat().st_mode
    with pytest.raises(DataError, match="does not exist"):
        check_writable(tmp_path / "nowhere/out.csv")


def test_an_added_column_never_overwrites_one(squares):
    added = pd.DataFrame({"Price": [7, 8, 9]})
    with pytest.raises(DataError, match="`prefix="):
        with_columns(squares, added)
    assert with_columns(squares, added, "fit_").fit_Price.tolist() == [7, 8, 9]
    assert "fit_Price" not in squares
