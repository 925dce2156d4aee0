"""Spatial HAC against PySAL and against the dense formula."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from support import data_path, reference_cases

import nearfit as nf
from nearfit.errors import DataError
from nearfit.space.locations import Locations
from nearfit.stats.covariance.conley import KERNELS, spatial_meat


@pytest.mark.parametrize("name", ["columbus", "baltimore"])
def test_the_adaptive_form_matches_spreg(name):
    case = reference_cases("gmm", python_peers=True)[f"{name}/ols-hac@spreg"]
    data = nf.read(data_path(case["data"]), crs="planar")
    fit = nf.fit(case["formula"], data, errors="classical").state
    places = Locations(pd.DataFrame(data)[case["coords"]].to_numpy())
    meat = spatial_meat(fit.space.Q * fit.residuals[:, None], places, neighbours=12)
    errors = np.sqrt(np.diag(fit.space.root_inverse @ meat @ fit.space.root_inverse.T))
    assert errors == pytest.approx(list(case["results"]["se"].values()), rel=1e-9)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("metric", "cutoff"), [("planar", 30), ("great-circle", 4e6)])
def test_streaming_equals_the_dense_sum(kernel, metric, cutoff):
    random = np.random.default_rng(0)
    places = Locations(random.uniform(-80, 80, (400, 2)).repeat(2, axis=0), metric)
    scores = random.normal(size=(800, 3))
    weights = KERNELS[kernel](places.arc(cdist(places.points, places.points)) / cutoff)
    found = spatial_meat(scores, places, cutoff, kernel=kernel)
    assert found == pytest.approx(scores.T @ weights @ scores)


@pytest.mark.parametrize("window", [{}, {"cutoff": 0}, {"cutoff": 1, "neighbours": 2}])
def test_a_window_must_be_given_once(window):
    with pytest.raises(DataError, match="cutoff"):
        spatial_meat(np.ones((5, 1)), Locations(np.arange(5.0)), **window)


def test_ols_takes_its_default_cutoff_from_the_variogram():
    data, formula = nf.read("example:baltimore"), "log(PRICE) ~ SQFT"
    result = nf.fit(formula, data, errors="conley")
    fit, reach = result.state, nf.variogram(formula, data).fit().practical_range
    points = fit.sample.locations.points
    scores = np.linalg.pinv(fit.X) * fit.residuals
    dense = scores @ np.maximum(1 - cdist(points, points) / reach, 0) @ scores.T
    assert result.coefficients["se"].to_numpy() == pytest.approx(np.sqrt(dense.diagonal()))
