"""Drift and diffusion, and sparse regression on distances."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import lars_path
from sklearn.tree import DecisionTreeRegressor
from support import data_path, scatter

import nearfit as nf
from nearfit.models.process.diffusion.path import least_angle_path
from nearfit.report.describe.pages import describe


def hills(n=400, seed=0):
    frame = scatter(n, seed)
    surface = np.sin(frame["east"] / 15) + np.cos(frame["north"] / 20)
    return frame.assign(y=2 + frame["a"] + surface + 0.3 * frame["b"])


def test_it_is_its_two_stages_run_by_hand():
    train, new = hills(200), hills(50, 1)
    result, first = nf.fit("y ~ a", train, "drift-diffusion"), nf.fit("y ~ a", train, "ols")
    second = nf.fit("e ~ 1", train.assign(e=first.residuals), "gp")
    both, *parts = (fit.predict(new, None)["prediction"] for fit in (result, first, second))
    np.testing.assert_allclose(both, sum(parts), atol=1e-6)
    assert result.statistics["r2_drift"] == pytest.approx(first.statistics["r2"])
    np.testing.assert_allclose(result.coefficients["estimate"], first.coefficients["estimate"])
    assert result.coefficients["p"].isna().all()
    rows = result.to_frame()
    np.testing.assert_allclose(rows["drift"] + rows["diffusion"], rows["fitted"])
    gain = first.residuals.abs() - second.residuals.abs()
    np.testing.assert_allclose(rows["gain"], gain, atol=1e-6)


@pytest.mark.parametrize("diffusion", ["gp", "kriging", "distance-lasso", "distance-lars"])
def test_the_reported_r2_is_what_new_rows_get(diffusion):
    result, new = nf.fit("y ~ a", hills(), nf.DriftDiffusion("ols", diffusion)), hills(2000, 1)
    errors = result.predict(new, None)["prediction"] - new["y"]
    r2 = 1 - np.mean(errors**2) / new["y"].var()
    assert r2 > 0.9 > 0.6 > result.statistics["r2_drift"]
    assert result.statistics["r2"] == pytest.approx(r2, abs=0.025)


@pytest.mark.parametrize("diffusion", ["gp", "distance-lasso"])
def test_noise_scores_nothing_though_the_drift_memorises_and_units_repeat(diffusion):
    units = scatter(150, 3, columns="ay").assign(unit=np.arange(150))
    sales = units.iloc[np.repeat(np.arange(150), 2)].reset_index(drop=True)
    sales["y"] += 0.05 * np.random.default_rng(4).normal(size=300)
    model = nf.DriftDiffusion(DecisionTreeRegressor(), diffusion)
    result = nf.fit("y ~ a", sales, model, id="unit")
    assert result.state.drift.estimator.n_features_in_ == 1
    assert result.statistics[["r2_drift", "r2"]].max() < 0.05


def test_an_offset_counts_once():
    train, new = hills(150), hills(30, 1)
    for model in ("drift-diffusion", "gp", "kriging", "distance-lasso"):
        found, less = (
            nf.fit(formula, train, model).predict(new, None)["prediction"]
            for formula in ("y ~ b + offset(a)", "I(y - a) ~ b")
        )
        np.testing.assert_allclose(found, less + new["a"], atol=1e-5)


def test_a_drift_that_needs_geography_is_refused():
    for drift in ("lag", "gp"):
        with pytest.raises(nf.DataError, match="without geography"):
            nf.fit("y ~ a", hills(50), nf.DriftDiffusion(drift))


@pytest.mark.parametrize(
    ("palette", "best"), [("traffic-light", "#1a9641"), ("colour-blind", "#1f6aa5")]
)
def test_the_map_colours_the_rows_that_gained(palette, best):
    result = nf.fit("y ~ a", hills(100), "drift-diffusion", palette=palette)
    panel = describe(result).figures["gain"].draw().panels[0]
    assert panel.classes.legend[panel.classes.codes[panel.values.argmax()]] == ("better", best)


def test_the_lasso_path_is_scikit_learns_and_both_keep_their_level():
    random = np.random.default_rng(0)
    X = cdist(points := random.random((200, 2)), points[:25])
    X -= X.mean(axis=0)
    y = np.sin(6 * points[:, 0]) + 0.2 * random.normal(size=200)
    alphas, _, expected = lars_path(X, y, method="lasso")
    levels = 200 * alphas[:-1]
    lasso, lars = (least_angle_path(X.T @ X, X.T @ y, levels, drop) for drop in (True, False))
    np.testing.assert_allclose(lasso, expected.T[:-1], atol=1e-6)
    np.testing.assert_allclose(np.abs((y - lars @ X.T) @ X).max(axis=1), levels, rtol=1e-6)
    assert (np.diff(np.count_nonzero(lars, axis=1)) >= 0).all()
    assert not np.allclose(lasso, lars)


def test_income_then_diffusion_in_california():
    data = data_path("outside/california_original.csv")
    result = nf.fit("median_house_value ~ median_income", data, "drift-diffusion")
    assert result.statistics["r2_drift"] == pytest.approx(0.473, abs=1e-3)
    assert result.statistics["r2"] > 0.79
