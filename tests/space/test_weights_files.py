"""Weights files as other programs write them."""

import struct
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearfit as nf
from nearfit.space.build import build_graph
from nearfit.space.locations import Locations

INPUTS = Path(__file__).parents[1] / "inputs"
XY = np.random.default_rng(0).uniform(0, 1000, (60, 2))
XY[1] = XY[0]
APART = np.linalg.norm(XY[:, None] - XY, axis=2)
NEAR = (APART < 300) & ~np.eye(60, dtype=bool)
CODES = 100 + np.random.default_rng(1).permutation(60)


def read(path, placed=True):
    frame = pd.DataFrame({"code": CODES})
    return build_graph(str(path), frame, Locations(XY) if placed else None)


def write_gwt(path, values):
    lines = [f"{CODES[i]} {CODES[j]} {values[i, j]:.6g}" for i, j in np.argwhere(NEAR)]
    path.write_text("\n".join(["0 60 map code", *lines]))
    return path


@pytest.mark.parametrize(
    ("table", "file", "id"),
    [("gwt_points.csv", "gwt_distances.gwt", "id"), ("gal_points.csv", "quoted_layer.gal", None)],
)
def test_geoda_files_give_the_right_rho_and_are_saved_so(tmp_path, table, file, id):
    result = nf.fit("y ~ x", INPUTS / table, model="lag", id=id, weights=INPUTS / file)
    assert result.state.rho == pytest.approx(0.73434, abs=1e-5)
    assert any("holds distances" in note for note in result.notes) == file.endswith("gwt")
    result.save(tmp_path / "model.nearfit")
    assert (
        nf.load(tmp_path / "model.nearfit").sample.graph.raw != result.sample.graph.raw
    ).nnz == 0


@pytest.mark.parametrize(
    ("values", "placed"), [(APART, True), (APART / 1609, False), (APART**2, True)]
)
def test_distances_are_links_even_when_zero(tmp_path, values, placed):
    graph = read(write_gwt(tmp_path / "w.gwt", values), placed)
    assert (graph.raw.toarray() == NEAR).all()
    assert "holds distances" in graph.notes[0]
    kept = read(write_gwt(tmp_path / "w.kwt", values), placed)
    assert kept.raw.toarray() == pytest.approx(values * NEAR, rel=1e-5)


@pytest.mark.parametrize("placed", [True, False])
@pytest.mark.parametrize(
    "values",
    [
        1 / (1 + APART),
        1 - APART / 300,
        np.exp(-APART / 300),
        np.exp(-((APART / 300) ** 2) / 2),
        1.0 + (APART > 150),
        np.ones((60, 60)) / NEAR.sum(axis=1, keepdims=True),
        np.random.default_rng(2).lognormal(size=(60, 60)),
    ],
)
def test_real_weights_stay(tmp_path, values, placed):
    graph = read(write_gwt(tmp_path / "w.gwt", values), placed)
    assert graph.raw.toarray() == pytest.approx(values * NEAR, rel=1e-5)
    assert not graph.notes


@pytest.mark.parametrize(
    "names",
    ['"my points" my id', "my points MY ID", '"a b" "my id"', '"C:\\Töölö\'s map.shp"\t"My Id"'],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_headers_name_their_column(tmp_path, names, newline):
    text = f"0 3 {names}\n1 1\n2\n2 2\n1 3\n3 1\n2\n".replace("\n", newline)
    (tmp_path / "w.gal").write_bytes(text.encode())
    graph = build_graph(tmp_path / "w.gal", pd.DataFrame({"my id": [2, 1, 3]}), None)
    assert graph.counts.tolist() == [2, 1, 1]


@pytest.mark.parametrize("name", ["w.kwt", "w.swm"])
def test_what_libpysal_writes(tmp_path, name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        libpysal = pytest.importorskip("libpysal")
        dense = (1 - APART / 300) * (APART < 300)  # A kernel weighs each row itself too.
        dense[5], dense[:, 5] = 0, 0
        file = libpysal.io.open(str(tmp_path / name), "w")
        file.varName = "CODE"
        file.write(libpysal.weights.full2W(dense[::-1, ::-1], CODES[::-1].tolist()))
        file.close()
    assert read(tmp_path / name).raw.toarray() == pytest.approx(dense * NEAR, rel=1e-5)


def test_two_shared_corners_are_no_shared_edge():
    assert nf.weights(INPUTS / "rook_two_points.geojson", "rook").counts.tolist() == [1, 1, 2]


def test_swm_with_one_weight_a_row_and_cut_short(tmp_path):
    raw = b"VERSION@10.1;UNIQUEID@Code;SPATIALREFNAME@Unknown;FIXEDWEIGHTS@True\n"
    raw += struct.pack("<2i", 4, 1) + struct.pack("<4i2d", 7, 2, 8, 9, 0.5, 2)
    raw += struct.pack("<2i", 6, 0) + b"".join(struct.pack("<3i2d", i, 1, 7, 1, 1) for i in (8, 9))
    path, frame = tmp_path / "w.swm", pd.DataFrame({"code": [6, 7, 8, 9]})
    path.write_bytes(raw)
    found = build_graph(path, frame, None).raw.toarray().tolist()
    assert found == [[0, 0, 0, 0], [0, 0, 0.5, 0.5], [0, 1, 0, 0], [0, 1, 0, 0]]
    for broken in [raw + b"more", *(raw[:size] for size in range(0, len(raw), 3))]:
        path.write_bytes(broken)
        with pytest.raises(nf.DataError, match="not a valid SWM"):
            build_graph(path, frame, None)
