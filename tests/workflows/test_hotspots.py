"""Hot spots: against esda, enumeration and planted truth; incidents; files; bad input."""

from itertools import combinations

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from scipy import stats
from support import data_path, reference_cases

import nearfit as nf
from nearfit.stats.discoveries import DiscoveryRate
from nearfit.stats.rates import poisson_tails
from nearfit.stats.spells import PATTERNS, patterns
from nearfit.workflows.hotspots.job import added_columns

CASES = reference_cases("hotspots", python_peers=True)
CRS = "EPSG:32617"
CENTRES = {"persistent": (3, 3), "new": (3, 16), "fading": (16, 3), "sporadic": (16, 16)}
HOT_IN = {"persistent": range(8), "new": (5, 6, 7), "fading": (0, 1, 2), "sporadic": (1, 4, 6)}


def squares(side=20):
    i, j = np.indices((side, side)).reshape(2, -1)
    x, y = 500_000 + 100 * i, 4_000_000 + 100 * j
    columns = {"cell": [f"c{k}" for k in range(side**2)], "i": i, "j": j}
    return geopandas.GeoDataFrame(columns, geometry=shapely.box(x, y, x + 100, y + 100), crs=CRS)


def near(rows, centre):
    return ((abs(rows["i"] - centre[0]) <= 1) & (abs(rows["j"] - centre[1]) <= 1)).to_numpy()


@pytest.fixture(scope="module")
def panel():
    rows = pd.concat([squares().assign(year=2000 + t) for t in range(8)], ignore_index=True)
    t = rows["year"] - 2000
    hot = sum(near(rows, CENTRES[name]) & t.isin(when) for name, when in HOT_IN.items())
    return rows.assign(y=np.random.default_rng(0).poisson((2 + t / 2) * (1 + 4 * hot)))


@pytest.fixture(scope="module")
def incidents(panel):
    each = panel.loc[panel.index.repeat(panel["y"])]
    random = np.random.default_rng(1)
    x, y = (each.bounds.to_numpy()[:, :2] + random.uniform(1, 99, (len(each), 2))).T
    days = pd.to_timedelta(random.integers(365, size=len(x)), "D")
    when = pd.to_datetime(each["year"].astype(str)).to_numpy() + days
    return geopandas.GeoDataFrame({"when": when}, geometry=shapely.points(x, y), crs=CRS)


def planted(places):
    return {name: places["pattern"][f"c{20 * i + j}"] for name, (i, j) in CENTRES.items()}


@pytest.mark.parametrize("name", CASES)
def test_gi_star_and_smoothed_rates_equal_esdas(name):
    case = CASES[name]
    options = {key: case[key] for key in ("denominator", "weights")}
    rows = nf.hotspots(data_path(case["data"]), case["column"], **options).rows()
    for column in case.keys() & {"gi_z", "smoothed_rate"}:
        np.testing.assert_allclose(rows[column], case[column], rtol=1e-9)


def test_local_moran_is_the_public_functions():
    areas = nf.read("example:columbus")
    found, own = (
        nf.hotspots(areas, "CRIME").rows(),
        nf.local_moran(areas["CRIME"], nf.weights(areas)),
    )
    np.testing.assert_allclose(found["moran_i"], own.value)
    np.testing.assert_array_equal(found["moran_p_adjusted"], own.p_adjusted)
    assert list(found["cluster"]) == list(own.cluster)


def test_p_values_are_those_of_all_the_arrangements():
    values = np.random.default_rng(0).lognormal(size=12)
    ring = sum(np.roll(np.eye(12), step, axis=1) for step in (-1, 1))
    found = nf.hotspots(pd.DataFrame({"y": values}), "y", weights=ring).rows()
    sums, own = np.sum(list(combinations(values, 3)), axis=1), (values + ring @ values)[:, None]
    exact = 2 * np.minimum((sums >= own - 1e-9).mean(axis=1), (sums <= own + 1e-9).mean(axis=1))
    # Twice a share among 1,200 draws has a standard error of up to 0.03.
    np.testing.assert_allclose(found["gi_p"], exact.clip(max=1), atol=0.09)
    np.testing.assert_allclose(found["gi_z"], (own.ravel() - sums.mean()) / sums.std())


def test_uneven_weights_that_reach_every_place():
    rows = squares(4).assign(y=np.random.default_rng(0).normal(size=16))
    w = nf.weights(rows, "inverse:10km").matrix.toarray()
    w += np.diag(w.max(axis=1))
    shuffled = np.random.default_rng(1).permuted(np.tile(rows["y"], (20_000, 1)), axis=1) @ w.T
    expected = (w @ rows["y"] - shuffled.mean(axis=0)) / shuffled.std(axis=0)
    found = nf.hotspots(rows, "y", weights="inverse:10km").rows()
    np.testing.assert_allclose(found["gi_z"], expected, atol=0.05)


def test_the_discovery_rate_is_held_among_places_too():
    p = np.random.default_rng(0).uniform(size=(30, 4)) ** 4
    simes = stats.false_discovery_control(p, axis=1).min(axis=1)
    rows, places = (stats.false_discovery_control(each) for each in (p.ravel(), simes))
    found = DiscoveryRate(0.05, np.repeat(np.arange(30), 4)).adjusted(p.ravel())
    np.testing.assert_allclose(found, np.maximum(rows, np.repeat(places, 4)))


def test_poisson_tails_are_exact_for_even_weights():
    graph, random = nf.weights(squares(5)), np.random.default_rng(0)
    events, at_risk = random.poisson(0.4, 25).astype(float), random.uniform(1, 9, 25)
    count, mean = graph.raw @ events, graph.raw @ at_risk * events.sum() / at_risk.sum()
    exact = np.column_stack([stats.poisson.sf(count - 1, mean), stats.poisson.cdf(count, mean)])
    np.testing.assert_allclose(poisson_tails(events, at_risk, graph.matrix), exact)


def test_tiny_areas_do_not_lead():
    rows = squares()
    rows["people"] = np.where(rows["i"] < 5, 5, 2000)
    risk = 0.01 * (1 + 1.5 * near(rows, (14, 14)))
    rows["cases"] = np.random.default_rng(0).poisson(risk * rows["people"])
    # Three cases side by side, where 0.45 are expected, happen once in a hundred neighbourhoods.
    rows.loc[rows["i"] < 5, "cases"] = 0
    rows.loc[near(rows, (2, 10)) & (rows["j"] == 10), "cases"] = 1
    raw = nf.hotspots(rows.eval("rate = cases / people"), "rate").rows()
    assert raw["people"][raw["gi_z"].idxmax()] == 5
    found = nf.hotspots(rows, "cases", denominator="people").rows()
    assert found["spot"][20 * 14 + 14] == "hot"
    assert set(found.query("spot == 'hot'")["people"]) == {2000}
    assert found["people"][found["smoothed_rate"].idxmax()] == 2000


@pytest.mark.parametrize(
    ("course", "pattern"),
    [
        ("HHHHHHHHHH", "persistent"),
        (".HHHH.HHH.", "persistent"),
        (".........H", "new"),
        ("......HH.H", "new"),
        ("HHHH......", "fading"),
        ("H.H.H.H.H.", "sporadic"),
        ("...HHHH...", "sporadic"),
        ("..........", "never hot"),
        ("HHH???????", "persistent"),
        ("H?????????", "not tested"),
        (".H", "new"),
    ],
)
def test_patterns(course, pattern):
    marks = np.array([list(course)])
    assert PATTERNS[patterns(marks == "H", marks != "?")[0]] == pattern


def test_planted_patterns_are_found_in_a_shuffled_panel_with_gaps(panel):
    rows = panel.sample(frac=1, random_state=0)
    rows = rows.assign(y=rows["y"].mask((rows["i"] == 10) & (rows["year"] == 2003)))
    found = nf.hotspots(rows, "Y", id="cell", time="year")
    assert planted(found.places) == {name: name for name in CENTRES}
    written = found.rows()
    assert written.index.equals(rows.index)
    assert written["spot"].isna().equals(rows["y"].isna())
    assert list(written.columns[rows.shape[1] :]) == added_columns("y", False, False, True)
    assert set(written.query("6 < i < 13")["pattern"].dropna()) == {"never hot"}
    alone = nf.hotspots(rows.query("year == 2003"), "y").rows()
    np.testing.assert_allclose(written["gi_z"][alone.index], alone["gi_z"])


def test_incidents_are_counted_into_polygons_of_another_crs(panel, incidents):
    found = nf.hotspots(incidents.to_crs(4326), into=squares(), id="cell", time="when")
    assert "counted by quarter" in " ".join(found.notes)
    history = found.history()
    counts = history.groupby([history["when"].str[:4].astype(int), "cell"])["incidents"].sum()
    assert counts.to_dict() == panel.set_index(["year", "cell"])["y"].to_dict()
    assert found.rows()["incidents"].sum() == len(incidents)
    assert list(found.rows().columns[4:]) == added_columns(None, True, False, True)


def test_a_point_on_a_border_counts_once_and_one_outside_is_dropped():
    xy = np.array([(100, 100), (150, 50), (-5, 0), (np.nan, 0)]) + np.array([500_000, 4_000_000])
    points = pd.DataFrame(xy, columns=["x", "y"]).assign(harm=[2, 3, 5, 7])
    found = nf.hotspots(points, "harm", into=squares(3).iloc[::-1], crs=CRS)
    assert found.rows().query("harm_sum > 0")["harm_sum"].to_dict() == {0: 2, 3: 3}
    assert found.to_dict()["dropped"] == 2


@pytest.mark.parametrize("crs", [CRS, "EPSG:4326"])
def test_hexagons_tile_the_map_and_hold_their_points(incidents, crs):
    points = incidents.iloc[::10].to_crs(crs)
    found = nf.hotspots(points, hexagons="0.2km")
    cells = found.rows()
    inside = points.sindex.query(cells.geometry, "contains")[0]
    np.testing.assert_array_equal(cells["incidents"], np.bincount(inside, minlength=len(cells)))
    np.testing.assert_allclose(cells.to_crs(CRS).area, 200**2 * 3**0.5 / 2, rtol=2e-3)
    assert found.observed.graph.counts.max() == np.median(found.observed.graph.counts) == 6


def test_hexagons_cover_a_study_area_where_nothing_happened(incidents):
    west = incidents[incidents.geometry.x < 501_000]
    cells = nf.hotspots(west, hexagons=200, into=squares()).rows()
    assert cells.area.sum() == pytest.approx(2000**2, rel=0.15)
    assert set(cells["incidents"][cells.centroid.x > 501_200]) == {0}


def test_islands_and_flat_periods_are_not_tested(panel):
    rows = panel.query("year < 2003 and i < 6 or year < 2003 and cell == 'c399'")
    rows = rows.assign(y=rows["y"].where(rows["year"] != 2001, 0))
    found = nf.hotspots(rows, "y", id="cell", time="year")
    assert found.places["pattern"][["c63", "c399"]].tolist() == ["persistent", "not tested"]
    assert "No test was made in 1 period ('2001')" in " ".join(found.notes)
    assert len(nf.hotspots(rows, "y", id="cell", time="year", islands="drop").places) == 120


def test_the_command_writes_rows_history_and_maps(run, incidents, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    incidents.to_parquet("in.parquet")
    squares().assign(people=50).to_parquet("cells.parquet")
    command = "hotspots in.parquet --into cells.parquet --id cell --denominator people --time when"
    files = "--period year -o out.gpkg --history history.csv --report map.html"
    record = run.json(*command.split(), *files.split())
    written = geopandas.read_file("out.gpkg").set_index("cell")
    assert planted(written) == {name: name for name in CENTRES}
    assert record["patterns"]["new"] == (written["pattern"] == "new").sum()
    assert record["spots"]["hot"] == (pd.read_csv("history.csv")["spot"] == "hot").sum()
    assert "Hot spots over time" in (tmp_path / "map.html").read_text("utf-8")
    assert "already used" in run.refused(*command.split(), "-o", "cells.parquet")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name the column"),
        ({"column": "y", "time": "year"}, "column of places"),
        ({"column": "y", "id": "cell"}, "more than one row"),
        ({"column": "y", "id": "cell", "time": "year", "where": "year == 2000"}, "one period"),
        ({"column": "year", "where": "year == 2000"}, "same in every place"),
        ({"column": "y", "where": "year == 2000", "weights": "block:year"}, "every other"),
        ({"column": "h", "define": "h=y / 2", "denominator": "year"}, "whole numbers"),
        ({"column": "y", "fdr": 5}, "between 0 and 1"),
        ({"column": "y", "period": "month"}, "dates of incidents"),
        ({"hexagons": "0.01m"}, "the limit is"),
        ({"hexagons": "100km"}, "at least 4 places"),
        ({"hexagons": 200, "denominator": "y"}, "no column for"),
        ({"hexagons": 200, "time": "year", "period": "month"}, "no dates"),
        ({"into": pd.concat([squares(3)] * 2)}, "overlap"),
        ({"into": squares(3).set_crs("EPSG:32610", allow_override=True)}, "No incident lies"),
    ],
)
def test_bad_input_is_refused(panel, options, message):
    with pytest.raises(nf.DataError, match=message):
        nf.hotspots(panel, **options)
