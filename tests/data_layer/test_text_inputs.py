"""Text tables and workbooks in the forms that offices, spreadsheets and R give them."""

import csv
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from nearfit.data.as_read import restored
from nearfit.data.cells import as_labels, as_numbers
from nearfit.data.design import build_design
from nearfit.data.read import read
from nearfit.data.tables import read_delimited, read_sheet
from nearfit.data.write import write_table
from nearfit.errors import DataError

INPUTS = Path(__file__).parents[1] / "inputs"
CLEAN = pd.read_csv(INPUTS / "clean.csv")


@pytest.fixture
def table(tmp_path):
    def read(text, saved_as="utf-8", **options):
        (tmp_path / "a.csv").write_bytes(text.encode(saved_as))
        return read_delimited(tmp_path / "a.csv", **options)

    return read


def notes(frame):
    return " ".join(frame.attrs["nearfit"]["notes"])


def column(cells):
    return "id;v\n" + "".join(f"r{i};{cell}\n" for i, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("name", "note"),
    {
        "bottom_coded.csv": "'1939-', read as that number, though it is only a bound",
        "two_headers.csv": "line of labels",
        "footer.csv": "2 lines of notes",
        "flags.tsv": "like '1046 p'",
        "spaces.txt": "",
        "row_names.csv": "",
    }.items(),
)
def test_the_same_as_the_clean_file(name, note):
    frame = read_delimited(INPUTS / name)
    assert_frame_equal(frame[CLEAN.columns], CLEAN)
    assert note in notes(frame) if note else not notes(frame)


def test_a_second_header_labels_the_columns(table):
    labels = read_delimited(INPUTS / "two_headers.csv").attrs["nearfit"]["labels"]
    assert (labels["area"], labels["rent"]) == ("Geography", "Estimate!!Median rent")
    assert len(table("area,a,b\nA,withheld,withheld\nB,1,2\nC,3,4\n")) == 3


@pytest.mark.parametrize(
    ("cells", "values", "note"),
    [
        (["$250,000+", "$2,500-", "$67,402.50"], [250_000, 2500, 67402.5], "bound"),
        (["1939 or earlier", "1950", "<1900"], [1939, 1950, 1900], "bound"),
        (["500-", "20-", "900"], [-500, -20, 900], "negative"),
        (["1.500,5-", "20,5", "900"], [-1500.5, 20.5, 900], "negative"),
        (["500,-", "900,-", "20,50"], [500, 900, 20.5], ""),
        (["12.5 ep", ": c", ":", "3*"], [12.5, np.nan, np.nan, 3], "flag"),
    ],
)
def test_bounds_minus_signs_and_flags(table, cells, values, note):
    frame = table(column(cells))
    assert_array_equal(as_numbers(frame.v), values)
    assert note in notes(frame)


@pytest.mark.parametrize(
    "cells", [["1", "2", "3+"], ["2 bed", "3 bed"], ["12 a", "12 b"], ["0-64", "65+"]]
)
def test_classes_keep_their_names(table, cells):
    assert list(as_labels(table(column(cells)).v).levels) == cells


def test_coordinates_settle_no_decimal_mark(table):
    with pytest.raises(DataError, match=r"'67\.402' in data row 1.*ambiguous"):
        build_design("rent ~ income", read_delimited(INPUTS / "dotted_thousands.csv"))
    frame = table("lon;lat;rate;income\n27.440;65.99;1,5;67.402\n27.463;66.9;2,25;43.518\n")
    assert frame.iloc[0].tolist() == [27.44, 65.99, 1.5, 67402]


def test_commas_that_separate_nothing(table):
    frame = read_delimited(INPUTS / "all_decimal_commas.csv")
    assert_frame_equal(frame, CLEAN[["lon", "lat", "rent"]].assign(rent=CLEAN.rent + 0.5))
    assert table("a b\n1,5 2,5\n3,5 4,25\n").b.tolist() == [2.5, 4.25]
    square = "POLYGON ((501 0, 501 1, 500 1, 500 0, 501 0))"
    for sign in "\t;|":
        assert table(f"a{sign}wkt\n" + f"1{sign}{square}\n" * 9).wkt.tolist() == [square] * 9


@pytest.mark.parametrize(
    "text",
    [
        '"town" "n"\n"1" "New  York" 2\n"2" "a ""b""" 3\n',
        'town, n\n"New  York", 2\n"a ""b""", 3',
        'n, town\n2, "New  York"\n3, "a ""b"""\n',
        'town,n\nNew  York,2\ntown,n\n"a ""b""",3\n\nSource: a, b, c\n',
    ],
)
def test_quotes_padding_and_repeated_headers(table, text):
    frame = table(text)
    assert (frame.town.tolist(), frame.n.tolist()) == (["New  York", 'a "b"'], [2, 3])


def test_a_nul_that_pads_a_cell(table):
    assert as_labels(table("town,n\nEspoo\0,1\nEspoo,2\n").town).levels == ("Espoo",)


def test_a_title_of_two_cells_above_years(table):
    assert list(table("Table 1,Rents\narea,2019,2020\nx,2,3\ny,5,6\n")) == ["area", "2019", "2020"]


def test_a_guarded_formula_is_not_guarded_twice(table, tmp_path):
    write_table(table("a,b\n'=1+1,1\n x ,2\n"), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "a,b\n'=1+1,1\n x ,2\n"


def test_odd_lines_keep_their_place_among_cells_of_several_lines(table):
    frame = table('Title\n\na,b,c\n1,"x\n\ny",2\n\n3,z,4,\n5,w,6\n')
    assert frame.b.tolist() == ["x\n\ny", "z", "w"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,b\n1,"x\n2,y\n3,z\n', "quotes"),
        ('a,b\n1,"x\n2,"y\n3,z\n', "quotes"),
        ("id,rent\n1,1163,5\n2,1046,5\n3,1031,5\n", "more cells"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8\n", "fewer cells"),
    ],
)
def test_damage_is_refused(table, text, message):
    with pytest.raises(DataError, match=message):
        table(text)


@pytest.mark.parametrize(
    ("encoding", "names"),
    {
        "cp1252": ["köyhyys", "año", "Größe", "São João", "m²", "price €", "Ísafjörður", "città"],
        "cp1251": ["площадь квартиры"],
        "cp932": ["東京都の価格"],
        "utf-16-le": ["köyhyys"],
        "utf-8-sig": ["köyhyys"],
    }.items(),
)
def test_one_word_shows_the_encoding(table, encoding, names):
    for name in names:
        assert table(f"id;{name}\n" + "1;27,44\n" * 80, encoding).columns[1] == name


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1250", "Łódź Kraków Gdańsk Wrocław Poznań Białystok Częstochowa"),
        ("cp1250", "Plzeň Ústí Havířov Zlín Děčín Třebíč Přerov"),
        ("cp1253", "Αθήνα Θεσσαλονίκη Πάτρα Ηράκλειο"),
        ("cp1254", "İstanbul İzmir Şanlıurfa Muğla Eskişehir"),  # noqa: RUF001
        ("cp1252", "Orléans Besançon Nîmes Sète Béziers"),
        ("cp1252", "Málaga Córdoba Coruña León Logroño"),
        ("cp850", "München Köln Düsseldorf Gießen"),
    ],
)
def test_a_few_towns_show_the_code_page(table, encoding, towns):
    assert table(column(towns.split() * 10), encoding).v.tolist() == towns.split() * 10


def test_a_named_encoding(table):
    assert "köyhyys" in (guessed := read_delimited(INPUTS / "one_accent_cp1252.csv"))
    assert "`encoding=`" in notes(guessed)
    assert table("a,b\nŁódź,1\n", "cp1250", encoding="cp1250").a[0] == "Łódź"
    with pytest.raises(DataError, match=r"Line 2 .* utf-8"):
        table("a,b\nŁódź,1\n", "cp1250", encoding="utf-8")
    for name in ("klingon", "hex"):
        with pytest.raises(DataError, match=f"no encoding '{name}'"):
            table("a,b\n1,2\n", encoding=name)


def test_a_total_at_the_top():
    frame = read_delimited(INPUTS / "total_first.csv")
    assert_frame_equal(frame, CLEAN[["area", "income", "rent"]])


@pytest.mark.parametrize("above", [False, True])
@pytest.mark.parametrize("label", ["{} total,", "{},Total", "Subtotal,", "Total,"])
def test_subtotals_wherever_they_stand(table, label, above):
    rng = np.random.default_rng(0)
    values = rng.integers(100, 999, (10, 2))
    lines = []
    for region, rows in {"N": range(4), "E": range(4, 5), "S": range(5, 10)}.items():
        block = [f"{region},A{i},{values[i, 0]},{values[i, 1]}" for i in rows]
        total = label.format(region) + ",{},{}".format(*values[rows].sum(axis=0))
        lines += [total, *block] if above else [*block, total]
    lines.insert(0 if above else len(lines), "Finland,,{},{}".format(*values.sum(axis=0)))
    frame = table("region,area,a,b\n" + "\n".join(lines))
    assert_array_equal(frame[["a", "b"]], values)


@pytest.mark.parametrize("name", ["Total", "Sum", "Total Wine", "All Saints"])
def test_an_ordinary_row_is_never_a_total(table, name):
    for row in (1, 2, 3, 40, 78) + (0, 79) * (" " in name):
        named = CLEAN.assign(area=CLEAN.area.mask(CLEAN.index == row, name), id=range(1, 81))
        frame = table(named.to_csv(index=False))
        assert len(frame) == 80
        assert ("`where=`" in notes(frame)) == (" " not in name)


def test_a_total_of_rates(table):
    assert len(table("a,lon,lat,rate\nx,5,1,0.5\ny,6,2,0.7\nz,7,2,0.3\nTotal,,,0.52\n")) == 3


@pytest.mark.parametrize("total", ["Total,27.5,66,1960,52000,1200", "TOTAL:,1,1,1,1,1"])
def test_a_total_at_either_end_need_not_add_up(table, total):
    header, *rows = CLEAN.to_csv(index=False).splitlines()
    for lines in ([header, total, *rows], [header, *rows, total, "", "Source: a, b"]):
        assert_frame_equal(frame := table("\n".join(lines)), CLEAN)
        assert "1 line of totals" in notes(frame)


def test_long_is_also_a_word(table, tmp_path):
    frame = table('lon,lat,long,long_term\n27.44,65.99,"1,200","2,500"\n27.5,66.1,"3,400",900\n')
    assert (frame.long.tolist(), frame.long_term.tolist()) == ([1200, 3400], [2500, 900])
    assert read(tmp_path / "a.csv").geometry.x.tolist() == [27.44, 27.5]
    table("long;lat;rate\n27.440;65.990;1,5\n27.463;66.901;2,25\n")
    assert read(tmp_path / "a.csv").geometry.x.tolist() == [27.44, 27.463]


def test_total_as_a_level_stays(table):
    rows = "".join(f"{a},Men,100\n{a},Women,200\n{a},Total,300\n" for a in "ABC")
    assert len(table("area,sex,n\n" + rows)) == 9


def test_a_last_row_with_few_cells_filled_is_no_remark(table):
    text = CLEAN.to_csv(index=False)
    assert len(table(text + "The old town,,,1950,,\n")) == 81
    assert len(table(text + "\nA80,,,1950,,\n")) == 81
    assert len(table(text + "\nLatest update:\nrent:,20240101\n\nUnits,euro\n")) == 80


def test_codes_are_not_numbers():
    frame = read_delimited(INPUTS / "codes.csv")
    assert as_labels(frame.lot).levels == ("12.1", "12.10")
    assert frame.loc[0, ["block", "folio", "phone"]].tolist() == ["12E3", "001 002", "+15555550100"]
    with (INPUTS / "codes.csv").open() as file:
        cells = list(csv.reader(file))[1:]
    assert restored(frame, as_text=True).astype("string").fillna("").to_numpy().tolist() == cells


@pytest.mark.parametrize("suffix", [".xlsx", ".xls"])
def test_a_sheet_as_it_is_shown(suffix):
    frame = read_sheet(INPUTS / f"formatted{suffix}", None)
    assert frame.region.tolist() == ["North"] * 6 + ["South"] * 6
    assert frame.zip.tolist()[:2] == ["00100", "00110"]
    assert frame.share.tolist()[:6] == [0.1, 0.15, 0.2, 0.25, 0.25, 0.35]


def test_long_numbers_merged_titles_and_percentages_in_a_sheet(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.append([])
    sheet.append([None, "Sales"])
    sheet.merge_cells("B2:F2")
    sheet.append([None, "parcel", "geoid", "zip", "points", "rate"])
    sheet.append([None, 1.23456789012345e20, 390950001001001, 21341234, 10, 1.234])
    sheet.append([None, 1.23456789012346e20, None, 981011234, "25%", 2.345])
    sheet["D4"].number_format = sheet["D5"].number_format = r"00000\-0000"
    book.save(tmp_path / "a.xlsx")
    frame = read_sheet(tmp_path / "a.xlsx", None)
    assert frame.parcel.tolist() == ["123456789012345000000", "123456789012346000000"]
    assert "2 numbers of more than 15 digits" in notes(frame)
    assert frame.zip.tolist() == ["02134-1234", "98101-1234"]
    assert (frame.points.tolist(), frame.rate.tolist()) == ([10, 25], [1.234, 2.345])
    written = restored(frame, as_text=True)
    assert (written.geoid[0], written.rate[0]) == ("390950001001001", "1.234")
