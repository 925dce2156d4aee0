"""Files, matrices and built graphs must find the right rows, or be refused."""

import warnings

import numpy as np
import pandas as pd
import pytest
from support import data_path

from nearfit.data.read import read
from nearfit.errors import DataError
from nearfit.space.build import build_graph, weights
from nearfit.space.locations import Locations

CHAIN = "3\n2 1\n10\n00100 1\n10\n10 2\n2 00100\n"
NUMBERED = "3\n1 1\n2\n2 2\n1 3\n3 1\n2\n"


@pytest.fixture(scope="module")
def columbus():
    frame = read(data_path("columbus.gpkg"))
    return frame.assign(code=[f"{7 * i:05}" for i in range(len(frame))])


def build(given, frame, **options):
    return build_graph(given, frame, Locations.from_frame(frame), **options)


def same(first, second):
    return abs(first.matrix - second.matrix).max() < 1e-14


def counts(tmp_path, text, codes, name="w.gal", **options):
    (tmp_path / name).write_text(text)
    return build(tmp_path / name, pd.DataFrame({"code": codes}), **options).counts.tolist()


def test_files_join_by_id(tmp_path):
    assert counts(tmp_path, CHAIN, ["10", "2", "00100"], id="code") == [2, 1, 1]
    assert counts(tmp_path, CHAIN, [100, 2, 10], id="code") == [1, 1, 2]
    with pytest.raises(DataError, match="first: '100'"):
        counts(tmp_path, CHAIN, ["10", "2", "100"], id="code")
    with pytest.raises(DataError, match="repeats '2'"):
        counts(tmp_path, CHAIN, ["10", "2", "2"], id="code")
    with pytest.raises(DataError, match="`weights_id="):
        counts(tmp_path, CHAIN, ["10", "2", "00100"])


def test_numbered_files_mean_order_unless_the_id_fits_too(tmp_path):
    assert counts(tmp_path, NUMBERED, ["b", "a", "c"], id="code") == [1, 2, 1]
    with pytest.raises(DataError, match="`weights_id=order` or `weights_id=code`"):
        counts(tmp_path, NUMBERED, [2, 1, 3], id="code")
    assert counts(tmp_path, NUMBERED, [2, 1, 3], id="code", weights_id="order") == [1, 2, 1]
    assert counts(tmp_path, NUMBERED, [2, 1, 3], weights_id="code") == [2, 1, 1]


def test_gwt_files_may_leave_islands_out(tmp_path):
    assert counts(tmp_path, "3\n1 3 2\n3 1 2\n", list("abc"), "w.gwt") == [1, 0, 1]
    assert counts(tmp_path, "0 3 f code\nb c 2\nc b 2\n", list("abc"), "w.gwt") == [0, 1, 1]


@pytest.mark.parametrize(
    "text", ["", "x", CHAIN[:-7], "3\n1 1\n2\n", "3\n1 0\n1 0\n2 0", NUMBERED.replace("1 3", "1 9")]
)
def test_broken_files_are_refused(tmp_path, text):
    with pytest.raises(DataError, match="not a valid GAL"):
        counts(tmp_path, text, [1, 2, 3])


@pytest.mark.parametrize(("recipe", "name"), [("band:0.5", "w.gal"), ("inverse:0.5", "w.gwt")])
@pytest.mark.parametrize("id", [None, "code"])
def test_files_round_trip(tmp_path, columbus, recipe, name, id):
    graph = weights(columbus, recipe, id=id)
    assert len(graph.islands)
    graph.write(tmp_path / name)
    frame = columbus[::-1] if id else columbus
    assert same(build(tmp_path / name, frame), build(recipe, frame))


def test_gal_does_not_lose_weights_silently(tmp_path, columbus):
    with pytest.raises(DataError, match="gwt"):
        weights(columbus, "inverse:1").write(tmp_path / "w.gal")


@pytest.mark.parametrize("id", [None, "code"])
@pytest.mark.parametrize("renumber", [False, True])
@pytest.mark.parametrize("share", [1, 0.6])
@pytest.mark.parametrize("recipe", ["queen", "band:0.8"])
def test_a_built_graph_follows_its_rows(columbus, recipe, id, renumber, share):
    whole = columbus if recipe == "queen" else columbus.set_geometry(columbus.centroid)
    frame = whole.sample(frac=share, random_state=0, ignore_index=renumber)
    rows = np.arange(3, len(frame))
    assert same(build(weights(whole, recipe, id=id), frame, rows=rows), build(recipe, frame[3:]))


def test_a_graph_that_fits_is_returned_and_one_for_other_rows_refused(columbus):
    graph = weights(columbus)
    assert build(graph, columbus) is graph
    with pytest.raises(DataError, match="other rows"):
        build(graph, columbus.set_geometry(columbus.translate(1, 0)))
    with pytest.raises(DataError, match="49 rows and the data 48"):
        build(graph.raw, columbus[1:])


def test_a_graph_built_without_blank_places_fits_the_whole_frame(columbus):
    frame = columbus.copy()
    frame.loc[frame.index[0], frame.active_geometry_name] = None
    graph = weights(frame)
    assert build(graph, frame, rows=np.arange(1, 49)) is graph


def test_matrices_are_cut_down_and_scaled_again(columbus):
    rows = np.arange(0, 49, 2)
    assert same(build(weights(columbus).matrix, columbus, rows=rows), weights(columbus[::2]))


def test_libpysal_objects_join_by_id(columbus):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        libpysal = pytest.importorskip("libpysal")
    shuffled = columbus.sample(frac=1, random_state=1)
    by_index = libpysal.graph.Graph.build_contiguity(shuffled, rook=False)
    by_code = libpysal.weights.Queen.from_dataframe(shuffled, ids="code")
    assert same(build(by_index, columbus), weights(columbus))
    assert same(build(by_code, columbus, id="code"), weights(columbus))


def test_a_header_that_names_its_column_beats_row_order(tmp_path):
    (tmp_path / "w.gal").write_text("0 3 map code" + NUMBERED[1:])
    frame = pd.DataFrame({"code": [2, 1, 3], "name": list("abc")})
    assert build(tmp_path / "w.gal", frame, id="name").counts.tolist() == [2, 1, 1]
