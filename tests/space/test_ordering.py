"""Weights that go by order give the answer that the same weights give by id, whatever rows go."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import scatter, spatial_outcome

import nearfit as nf
from nearfit import DataError

PANEL = {"id": "name", "time": "year"}


@pytest.fixture(scope="module")
def places():
    frame = scatter(40, 0)
    frame["name"] = [f"unit {i}" for i in range(40)]
    frame["y"] = spatial_outcome(frame, nf.weights(frame).matrix, np.random.default_rng(0), 0.5)
    return frame


@pytest.fixture(scope="module")
def named(places):
    return nf.Graph.from_scipy(nf.weights(places).raw, places["name"])


@pytest.fixture(params=["matrix", "gal"])
def numbered(request, named, tmp_path):
    if request.param == "matrix":
        return named.raw
    nf.Graph.from_scipy(named.raw, range(1, 41)).write(path := tmp_path / f"w.{request.param}")
    return f"file:{path}"


@pytest.fixture(scope="module")
def panel(places):
    frame = pd.concat([places[["name"]].assign(year=year) for year in range(4)], ignore_index=True)
    return frame.assign(
        **dict(zip("ay", np.random.default_rng(1).normal(size=(2, 160)), strict=True))
    )


def rho(result):
    return result.summarised.spatial["rho"].estimate


def test_where_keeps_the_order_through_fit_save_and_predict(places, named, numbered, tmp_path):
    data, where = places.set_axis([7] * 40), ["b > -1", "a < 1"]
    expected = nf.fit("y ~ a", places, "lag", weights=named, id="name", where=where)
    found = nf.fit("y ~ a", nf.read(data, where=where[0]), "lag", weights=numbered, where=where[1])
    assert rho(found) == pytest.approx(rho(expected))
    found.save(tmp_path / "m.nearfit")
    rest = nf.read(places, where="b <= -1 or a >= 1")
    for result in found, nf.load(tmp_path / "m.nearfit"):
        predicted = result.predict(rest, None)["prediction"]
        assert_allclose(predicted, expected.predict(rest, None)["prediction"])
    with pytest.raises(DataError, match="before `where=`"):
        found.predict(rest.reset_index(drop=True), None)


def test_folds_keep_the_order(places, named):
    found, expected = (
        nf.compare("y ~ a", places, "lag", "random:2", where="b > -1", **options).scores["rmse"]
        for options in ({"weights": named.raw, "id": "name"}, {"weights": named, "id": "name"})
    )
    assert_allclose(found, expected)


def test_weights_may_list_only_the_kept_rows_and_a_sorted_frame_forgets(places):
    kept = nf.read(places, where="b > -1")
    graph = nf.weights(kept)
    assert (nf.weights(kept, graph.raw).raw != graph.raw).nnz == 0
    with pytest.raises(DataError, match="cannot be matched by order"):
        nf.weights(kept.sort_values("a"), nf.weights(places).raw)


@pytest.mark.parametrize("where", ["a > -1", "name != 'unit 0'"])
def test_a_panels_units_keep_the_order_of_the_file(panel, named, numbered, where, tmp_path):
    expected = nf.fit("y ~ a", panel, "panel-lag", weights=named, where=where, **PANEL)
    found = nf.fit("y ~ a", panel, "panel-lag", weights=numbered, where=where, **PANEL)
    assert rho(found) == pytest.approx(rho(expected))
    found.save(tmp_path / "m.nearfit")
    new = panel.tail(5).assign(year=4)
    predicted = nf.load(tmp_path / "m.nearfit").predict(new, None)["prediction"]
    assert_allclose(predicted, expected.predict(new, None)["prediction"])


def test_a_panel_whose_order_is_lost_is_refused(panel, named):
    def fit(data, weights=named.raw, **options):
        return nf.fit("y ~ a", data, "panel-lag", weights=weights, **PANEL, **options)

    for options in {}, {"where": "year > 0"}:
        with pytest.raises(DataError, match="missing from the first period"):
            fit(panel[1:], **options)
    with pytest.raises(DataError, match="left out by where"):
        fit(nf.read(panel, where="a > -1"))
    expected = rho(fit(panel[panel["a"] > -1], named))
    assert rho(fit(nf.read(panel, where="a > -1", id="name"))) == pytest.approx(expected)
