"""SCPC against its published implementation, exact laws and simulation."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from support import data_path, scatter

import nearfit as nf
from nearfit.numerics.least_squares import ColumnSpace
from nearfit.space.locations import Locations
from nearfit.stats.covariance import cells as scpc_cells
from nearfit.stats.covariance.scpc import Null, WorstCase, components


@pytest.mark.parametrize("q", [1, 4, 20])
def test_independent_projections_give_students_t(q):
    null = Null.of(np.eye(q + 1)[None])
    for t in (0.5, 2, 30):
        assert null.p(t) == pytest.approx(2 * stats.t.sf(t, q), rel=1e-6, abs=0)
    assert WorstCase((null,), q).critical(1) ** 0.5 == pytest.approx(stats.t.isf(0.025, q))


def test_the_unconditional_version_matches_scpc_python():
    """scpc-python 0.1.2 with uncond=True; its c is found less precisely."""
    data = nf.read(data_path("baltimore.csv"), crs="planar")
    fit = nf.fit("PRICE ~ NROOM + AGE + PATIO", data, errors="classical").state
    found = components(fit.sample.locations)
    influence = fit.space.Q @ fit.space.root_inverse[1]
    se = found.meat((influence * fit.residuals)[:, None]).item() ** 0.5
    assert found.q == 9
    assert (found.critical, se) == pytest.approx((2.642040, 1.273672), rel=1e-3)
    assert found.null.p(fit.beta[1] / se) == pytest.approx(9.5858e-4, rel=1e-2)


def test_a_mean_has_exact_size_at_the_bound():
    points = np.random.default_rng(0).uniform(0, 1, (100, 2))
    found = components(Locations(points))
    kernel = found.kernels[0]
    assert (kernel.sum() - 100) / 9900 == pytest.approx(0.03)
    y = np.random.default_rng(1).normal(size=(40_000, 100)) @ np.linalg.cholesky(kernel).T
    t = y.sum(axis=1) / np.sqrt(np.mean((y @ found.patterns) ** 2, axis=1))
    assert np.mean(np.abs(t) > found.critical) == pytest.approx(0.05, abs=0.004)


def test_the_conditional_version_holds_for_a_small_region():
    random = np.random.default_rng(2)
    points = random.uniform(0, 1, (100, 2))
    found = components(Locations(points))
    space = ColumnSpace.of(np.column_stack([np.ones(100), points[:, 0] < 0.05]))
    u, order = space.Q @ space.root_inverse[1], found.cells.of_row
    noise, ts = random.normal(size=(100, 30_000)), []
    for kernel in found.kernels[::2]:
        y = np.sign(u)[:, None] * (np.linalg.cholesky(kernel)[order] @ noise)
        projections = (found.patterns[order].T * u) @ space.residuals(y)
        ts.append(np.abs(u @ y) / np.sqrt(np.mean(projections**2, axis=0)))
    one = found.regression(0.0, np.array([0.0, 1.0]), space, space.residuals(y[:, 0]))
    assert np.mean(np.array(ts) > found.critical, axis=1).max() > 0.1
    assert np.mean(np.array(ts) > one.high / one.se, axis=1).max() == pytest.approx(0.05, abs=0.004)


@pytest.mark.parametrize("metric", ["planar", "great-circle"])
def test_cells_keep_the_size_of_the_dense_model(metric):
    random = np.random.default_rng(3)
    points = random.normal(size=(1500, 2)) * random.choice([1, 15], (1500, 1))
    places = Locations(points, metric)
    found = components(places)
    assert len(found.patterns) == scpc_cells.MOST_CELLS
    scaled = found.cells.decay(0.03) * places.arc(cdist(places.points, places.points))
    weights = np.column_stack([np.ones(1500), found.patterns[found.cells.of_row]])
    dense = np.array([weights.T @ np.exp(-f * scaled) @ weights for f in (1, 2, 5, 10, 30, 1e3)])
    assert Null.of(dense).p(found.critical) == pytest.approx(0.05, abs=0.004)


@pytest.mark.parametrize("errors", ["scpc", "conley"])
def test_row_order_and_units_do_not_matter(errors):
    frame = scatter(900, 4)
    other = frame.sample(frac=1, random_state=0).eval("east = east * 8 + 512\nnorth = north * 8")
    first, second = (nf.fit("a ~ b", rows, errors=errors).coefficients for rows in (frame, other))
    np.testing.assert_allclose(first, second, rtol=1e-5)


def test_impacts_use_the_same_inference():
    result = nf.fit("y ~ a", scatter(150, 5, "ay"), "slx", errors="scpc")
    own, lagged = list(result.summarised.coefficients.values())[1:]
    impact = result.summarised.impacts["a"]
    assert vars(impact.direct) == pytest.approx(vars(own))
    assert vars(impact.indirect) == pytest.approx(vars(lagged))
    assert own.high - own.estimate > 2.2 * own.se


@pytest.mark.parametrize(
    "options",
    [
        {"errors": "robust", "cutoff": 5},
        {"errors": "conley", "cutoff": -1},
        {"errors": "scpc", "max_correlation": 1},
    ],
)
def test_bad_settings_are_refused(options):
    with pytest.raises(nf.DataError, match=list(options)[-1]):
        nf.OLS(**options)
