"""Conley's sum over pairs, by blocks and by the compiled tree, against the dense formula."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nearfit.errors import DataError
from nearfit.space.locations import EARTH_RADIUS, Locations
from nearfit.stats.covariance import conley
from nearfit.stats.covariance.conley import spatial_meat

N = 1_200
_random = np.random.default_rng(0)
_unit = _random.uniform(-1, 1, (N, 2))
_towns = _unit[_random.integers(0, 5, N)] * 3 + _random.normal(0, 0.1, (N, 2))
MAPS = {
    "plane": (_unit + 1e3, "planar", 0.9),
    "line": (_unit[:, :1], "planar", 0.1),
    "lattice with pairs at the cutoff": (np.round(_unit * 15), "planar", 5),
    "one place": (np.ones((N, 2)), "planar", 1),
    "all within reach": (_unit, "planar", 1e200),
    "towns": (_towns, "great-circle", 1e5),
    "date line": (np.c_[(_unit[:, 0] + 360) % 360 - 180, _unit[:, 1]], "great-circle", 5e4),
    "pole": (np.c_[_unit[:, 0] * 180, np.minimum(89 + 2 * _unit[:, 1], 90)], "great-circle", 1e5),
    "continent": (_unit * 20, "great-circle", 2e6),
    "globe": (_unit * [180, 90], "great-circle", 9e6),
    "past the antipodes": (_unit * [180, 90], "great-circle", 3e7),
}


@pytest.fixture(params=["blocks", "tree"])
def either_way(request, monkeypatch):
    if request.param == "tree":
        monkeypatch.setattr(conley, "_FEW_PAIRS", -1)
        monkeypatch.setattr(conley, "_FEW_ROWS", 0)


def distances(xy, metric):
    if metric == "planar":
        return cdist(xy, xy)
    lon, lat = np.radians(xy).T
    across = np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon[:, None] - lon) / 2) ** 2
    haversine = np.sin((lat[:, None] - lat) / 2) ** 2 + across
    return 2 * EARTH_RADIUS * np.arcsin(np.sqrt(np.minimum(haversine, 1)))


def bartlett(periods, lags):
    return 1 if lags is None else np.maximum(1 - abs(periods[:, None] - periods) / (lags + 1), 0)


def assert_same(found, expected):
    assert np.abs(found - expected).max() <= 1e-11 * np.abs(expected).max()


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("name", MAPS)
def test_the_sum_equals_the_dense_formula(name):
    xy, metric, cutoff = MAPS[name]
    random, u = np.random.default_rng(1), distances(xy, metric) / cutoff
    periods = random.choice([2000, 2001, 2003, 2010], N)
    for lags, columns in [(None, 8), (0, 1), (3, 6)]:
        scores = random.normal(size=(N, columns))
        for kernel, weights in {"triangular": np.maximum(1 - u, 0), "uniform": u <= 1}.items():
            found = spatial_meat(scores, Locations(xy, metric), cutoff, None, kernel, periods, lags)
            assert_same(found, scores.T @ (weights * bartlett(periods, lags)) @ scores)


@pytest.mark.parametrize("lags", [None, 1])
def test_the_adaptive_form_on_repeated_places(lags):
    xy, periods = _unit[:200].repeat(4, axis=0), np.tile([0, 0, 1, 2], 200)
    scores, apart = np.random.default_rng(2).normal(size=(800, 3)), cdist(xy, xy)
    weights = np.maximum(1 - apart / (np.sort(apart)[:, [13]] * 1.0000001), 0)
    expected = scores.T @ (weights * bartlett(periods, lags)) @ scores
    found = spatial_meat(scores, Locations(xy), neighbours=13, periods=periods, time_lags=lags)
    assert_same(found, (expected + expected.T) / 2)


@pytest.mark.parametrize("kernel", conley.KERNELS)
def test_threads_change_no_digit_and_the_blocks_agree(kernel, monkeypatch):
    random = np.random.default_rng(3)
    places, scores = Locations(random.uniform(size=(15_000, 2))), random.normal(size=(15_000, 3))
    by_blocks, found = spatial_meat(scores, places, 0.03, kernel=kernel), []
    monkeypatch.setattr(conley, "_FEW_ROWS", 0)
    for threads in "13":
        monkeypatch.setenv("NEARFIT_THREADS", threads)
        found.append(spatial_meat(scores, places, 0.03, kernel=kernel))
    assert np.array_equal(*found)
    assert_same(found[0], by_blocks)


def test_small_problems_load_no_compiler():
    script = (
        "import sys, numpy as np\n"
        "from nearfit.stats.covariance.conley import Locations, spatial_meat\n"
        "spatial_meat(np.ones((4000, 2)), Locations(np.arange(4000.0)), 50)\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_limit_counts_only_pairs_that_are_close_in_time(monkeypatch):
    monkeypatch.setattr(conley, "MOST_PAIRS", 1e5)
    scores, places = np.ones((N, 1)), Locations(_unit)
    with pytest.raises(DataError, match="shorter cutoff"):
        spatial_meat(scores, places, 5)
    assert spatial_meat(scores, places, 5, periods=np.arange(N), time_lags=0) == N


@pytest.mark.parametrize("time", [{"time_lags": 1}, {"time_lags": -1, "periods": np.arange(3)}])
def test_time_lags_need_periods_and_a_count(time):
    with pytest.raises(DataError, match="time_lags"):
        spatial_meat(np.ones((3, 1)), Locations(np.arange(3.0)), 1, **time)
