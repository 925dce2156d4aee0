"""Nearest neighbours and local regression, against scikit-learn loops and simulated truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from support import scatter

import nearfit as nf
from nearfit.numerics.windows.cohorts import Moments, Penalty, as_table, evaluate
from nearfit.resampling.protocol import Targets
from nearfit.space.locations import Locations
from nearfit.space.neighbours import nearest

FORMULA = "y ~ a + b"
VARIANTS = [
    nf.KNN(k=6),
    nf.KNN(k=6, kernel="inverse-distance", traits=True, place=2),
    nf.Local(k=20),
    nf.Local(radius=12, kernel="bisquare"),
    nf.Local(clusters=4),
    nf.Local(by="zone", kernel="exponential"),
    nf.Local(k=30, method="quadratic"),
    nf.Local(k=30, method="ols"),
    nf.Local(k=30, outcomes=2, second=8),
]


def surface(n, seed=0, noise=0.3):
    frame = scatter(n, seed)
    frame["slope"] = 1 + np.sin(frame["east"] / 25)
    errors = noise * np.random.default_rng(seed + 100).normal(size=n)
    frame["y"] = frame["slope"] * frame["a"] - frame["b"] + np.cos(frame["north"] / 15) + errors
    return frame.assign(zone=np.where(frame["east"] < 40, "west", "east"), unit=np.arange(n) // 2)


def placed(frame):
    table = pd.DataFrame(frame.drop(columns="geometry"))
    return nf.read(table, coords=("east", "north"), crs="planar")


def xy(frame):
    return frame[["east", "north"]].to_numpy()


def predictions(result, new):
    return result.predict(new, level=None)["prediction"].to_numpy()


def test_knn_matches_scikit_learn_and_chooses_the_k_of_least_error():
    frame, new = surface(200), surface(30, 1)
    result = nf.fit("y ~ 1", frame, "knn")
    errors = {}
    for row in result.to_dict()["neighbours"]["by_k"]:
        peer = KNeighborsRegressor(row["k"]).fit(xy(frame), frame["y"])
        errors[row["k"]] = np.sqrt(np.mean((peer.predict(None) - frame["y"]) ** 2))
        assert row["rmse"] == pytest.approx(errors[row["k"]])
    assert result.state.k == min(errors, key=errors.get)
    peer = KNeighborsRegressor(result.state.k).fit(xy(frame), frame["y"])
    np.testing.assert_allclose(result.fitted, peer.predict(None))
    np.testing.assert_allclose(predictions(result, new), peer.predict(xy(new)))


def test_knn_finds_whether_place_or_traits_matter():
    frame = scatter(500, 2)
    by_traits = nf.fit(FORMULA, frame.assign(y=frame["a"] * frame["b"]), "knn", traits=True)
    by_place = nf.fit(FORMULA, frame.assign(y=np.sin(frame["east"] / 8)), "knn", traits=True)
    assert by_traits.state.place <= 0.5
    assert by_place.state.place >= 8
    assert min(by_traits.statistics["r2"], by_place.statistics["r2"]) > 0.9


def test_rows_tied_at_the_edge_share_the_weight():
    table = pd.DataFrame({"east": [0, 1, 2, 2, -2, 9], "north": 0, "y": [0, 6, 1, 2, 6, 50]})
    frame = nf.read(table, coords=("east", "north"), crs="planar")
    assert nf.fit("y ~ 1", frame, nf.KNN(k=2)).fitted.iloc[0] == pytest.approx((6 + 3) / 2)


SHAPES = {
    "uniform": np.ones_like,
    "inverse-distance": lambda u: 1 / (1 + 10 * u),
    "gaussian": lambda u: np.exp(-3 * u**2),
    "exponential": lambda u: np.exp(-3 * u),
    "bisquare": lambda u: (1 - u**2) ** 2,
}


@pytest.mark.parametrize(
    "model",
    [
        *(nf.Local(k=25, kernel=kernel, shrink=2) for kernel in SHAPES),
        nf.Local(k=25, kernel="uniform", method="ols"),
        nf.Local(k=25, kernel="gaussian", method="lasso", shrink=1),
        nf.Local(k=40, kernel="uniform", method="quadratic", shrink=2),
        nf.Local(radius=45, kernel="bisquare", shrink=2),
        nf.Local(by="zone", kernel="uniform", shrink=2),
        nf.Local(by="zone", kernel="gaussian", shrink=2),
    ],
)
def test_local_matches_a_scikit_learn_loop(model):
    frame = surface(120)
    result = nf.fit(FORMULA, frame, replace(model, clip=False), id="unit")
    X, y = frame[["a", "b"]].to_numpy(), frame["y"].to_numpy()
    if model.method == "quadratic":
        a, b = (X - X.mean(axis=0)).T
        X = np.column_stack([X, a * a, a * b, b * b])
    Z, distances = (X - X.mean(axis=0)) / X.std(axis=0), cdist(xy(frame), xy(frame))
    for i in range(0, 120, 9):
        others, d = np.flatnonzero(frame["unit"] != frame["unit"][i]), distances[i]
        if model.k:
            cohort = others[np.argsort(d[others])[: model.k]]
        elif model.radius:
            cohort = others[d[others] <= model.radius]
        else:
            cohort = others[frame["zone"][others] == frame["zone"][i]]
        reach = model.radius or d[cohort].max() * (1 + 0.5 / len(cohort))
        w = SHAPES[model.kernel](d[cohort] / reach)
        prior = LinearRegression().fit(Z[others], y[others])
        left = y[cohort] - prior.predict(Z[cohort])
        local = Ridge(model.shrink or 0)
        if model.method == "lasso":
            local = Lasso(model.shrink * y.std() / w.sum(), tol=1e-12)
        local.fit(Z[cohort], left, w)
        level = result.state.penalty.level
        withheld = np.average(left, weights=w) * level / (w.sum() + level)
        expected = prior.predict(Z[[i]]) + local.predict(Z[[i]]) - withheld
        assert result.fitted[i] == pytest.approx(expected[0], abs=1e-6)
        slopes = (prior.coef_ + local.coef_) / X.std(axis=0)
        np.testing.assert_allclose(result.state.fits.coefficients[i, 1:], slopes, atol=1e-6)


def test_moments_solve_each_cohort_and_give_an_empty_one_its_prior():
    random = np.random.default_rng(0)
    X, y, targets = (
        random.normal(size=(90, 3)),
        random.normal(size=90),
        random.normal(size=(3000, 3)),
    )
    members, weights = random.integers(90, size=(3000, 20)), random.random((3000, 20))
    weights[0], prior = 0, random.normal(size=(3000, 4))
    coefficients = Moments.of(as_table(X, y), members, weights).solve(prior, Penalty(3.0))
    np.testing.assert_allclose(coefficients[0], prior[0])
    for i in (1, 1500, 2999):
        rows = members[i]
        peer = Ridge(3.0).fit(X[rows], y[rows] - X[rows] @ prior[i, 1:], weights[i])
        expected = peer.predict(targets[[i]])[0] + targets[i] @ prior[i, 1:]
        assert evaluate(coefficients, targets)[i] == pytest.approx(expected, abs=1e-7)


def test_local_recovers_a_varying_slope_and_keeps_a_fixed_one_fixed():
    frame = surface(2000)
    rows = nf.fit(FORMULA, frame, "local").to_frame()
    assert np.sqrt(np.mean((rows["coef.a"] - frame["slope"]) ** 2)) < 0.15
    np.testing.assert_allclose(
        rows["coef.Intercept"] + rows["coef.a"] * frame["a"] + rows["coef.b"] * frame["b"],
        nf.fit(FORMULA, frame, "local", clip=False).fitted,
        atol=1e-9,
    )
    flat = frame.assign(y=frame["a"] + np.random.default_rng(5).normal(size=2000))
    assert nf.fit(FORMULA, flat, "local").to_frame()["coef.a"].std() < 0.03


@pytest.mark.parametrize("model", VARIANTS)
def test_no_fitted_value_sees_the_outcomes_of_its_unit(model):
    frame = surface(150)
    before = nf.fit(FORMULA, frame, model, id="unit").state
    y = frame["y"].to_numpy() + 30 * (frame["unit"].to_numpy() == 7)
    # The penalties, a few numbers chosen on all rows, are held as they were.
    after = replace(before, sample=before.sample.with_outcome(y))
    moved = np.abs(after.leave_one_out() - before.leave_one_out())
    assert moved[14:16].max() < 1e-7 < moved.max()


@pytest.mark.parametrize("model", [nf.KNN(), nf.KNN(traits=True), nf.Local(), VARIANTS[-1]])
def test_fitted_values_explain_none_of_pure_noise(model):
    assert -0.05 < nf.fit(FORMULA, scatter(1000, 4, "aby"), model).statistics["r2"] < 0.01


@pytest.mark.parametrize("model", VARIANTS)
def test_neither_row_order_nor_units_matter_when_rows_share_places(model):
    frame = surface(600)
    frame[["east", "north"]] = (xy(frame) / 10).round() * 10
    frame.loc[:299, ["east", "north"]] = 50.0
    frame = placed(frame)
    other = frame.sample(frac=1, random_state=1)
    other = other.assign(y=other["y"] * 1e5 + 3e5, a=other["a"] * 1e4 + 5e4)
    first, second = (nf.fit(FORMULA, data, model).fitted for data in (frame, other))
    np.testing.assert_allclose((second.sort_index() - 3e5) / 1e5, first, atol=1e-6)


def test_a_crowd_at_one_place_is_stood_for_by_a_sample():
    frame = placed(surface(5000).assign(east=1.0, north=1.0))
    result = nf.fit("y ~ 1", frame, nf.KNN(k=6))
    np.testing.assert_allclose(result.fitted, frame["y"].mean(), atol=0.03)
    assert any("share a place" in note for note in result.notes)


def test_the_plain_search_is_exact_beside_a_crowd():
    random = np.random.default_rng(0)
    points = np.vstack([np.zeros((600, 2)), random.normal(size=(40, 2))])
    ids = np.append(np.zeros(597), np.arange(1, 44))
    distances, found = nearest(Locations(points), 5, ids=ids)
    allowed = np.where(ids[:, None] == ids, np.inf, cdist(points, points))
    np.testing.assert_allclose(distances, np.sort(allowed)[:, :5])
    np.testing.assert_allclose(distances, np.take_along_axis(allowed, found, axis=1))


def test_a_locally_constant_dummy_keeps_its_global_coefficient():
    frame = surface(400)
    result = nf.fit("y ~ a + b + zone", frame, "local", k=30, method="ols")
    rows, term = result.to_frame(), result.state.terms[-1]
    far = (frame["east"] - 40).abs() > 35
    assert rows["cohort_flag"][far].all()
    assert not rows["cohort_flag"].all()
    overall = nf.fit("y ~ a + b + zone", frame, "ols").coefficients["estimate"][term]
    np.testing.assert_allclose(rows[f"coef.{term}"][far], overall, atol=0.03)
    west = frame[frame["east"] < 5]
    for zone, flagged in (("west", False), ("east", True)):
        flags = result.predict(west.assign(zone=zone), level=None)["flags"]
        assert (flags.str.contains("constant in the cohort") == flagged).all()


@pytest.mark.parametrize(
    "settings", [{"radius": 1e-3}, {"by": "zone"}, {"by": "zone", "kernel": "gaussian"}]
)
def test_an_empty_cohort_gets_the_global_fit_and_a_flag(settings):
    frame, new = surface(100), surface(5, 1).assign(zone="north")
    found = nf.fit(FORMULA, frame, "local", **settings).predict(new, level=None)
    np.testing.assert_allclose(found["prediction"], predictions(nf.fit(FORMULA, frame, "ols"), new))
    assert found["flags"].str.contains("too few rows").all()


def test_collinear_columns_are_noted_and_predictions_stay_in_range():
    frame = surface(300)
    result = nf.fit("y ~ a + b + I(a - b)", frame, "local", method="ols")
    assert any("Other columns determine 'I(a - b)'" in note for note in result.notes)
    plain = nf.fit(FORMULA, frame, "local", method="ols")
    np.testing.assert_allclose(result.fitted, plain.fitted, atol=1e-6)
    found = result.predict(frame[:1].assign(b=-1e3), level=None).iloc[0]
    assert found["prediction"] == frame["y"].max()
    assert "training range" in found["flags"]


def test_nearest_outcomes_are_further_predictors():
    frame = surface(230)
    distances = cdist(xy(frame), xy(frame[:200]))
    np.fill_diagonal(distances, np.inf)
    frame[["first", "second"]] = frame["y"].to_numpy()[distances.argsort(axis=1)[:, :2]]
    built_in = nf.fit(FORMULA, frame[:200], "local", method="ols", outcomes=2)
    by_hand = nf.fit(f"{FORMULA} + first + second", frame[:200], "local", method="ols")
    np.testing.assert_allclose(*(predictions(fit, frame[200:]) for fit in (built_in, by_hand)))


def test_a_second_stage_catches_a_finer_pattern():
    frame = surface(1500)
    frame["y"] += np.sin(frame["east"] / 3) * np.sin(frame["north"] / 3) * 2
    plain, finer = (
        predictions(nf.fit(FORMULA, frame[:1200], "local", k=200, **each), frame[1200:])
        for each in ({}, {"second": 6})
    )
    assert np.var(finer - frame["y"][1200:]) < 0.7 * np.var(plain - frame["y"][1200:])


@pytest.mark.parametrize("model", [nf.KNN(), nf.Local(k=12), nf.Local(clusters=40)])
def test_they_smooth_residuals_along_time(model):
    frame = scatter(400, 6, "aby")
    sample = nf.fit(FORMULA, frame, "ols").sample
    wave = np.sin(frame["east"].to_numpy() / 8)
    sample = replace(sample, places=Locations(frame["east"].to_numpy()))
    bare = sample.with_outcome(wave + 0.2 * sample.y, terms=False)
    state = model.fit(bare.take(np.arange(350)))
    found = state.predict(Targets.held_out(sample, np.arange(350, 400))).mean
    assert np.std(found - wave[350:]) < 0.15


@pytest.mark.parametrize("model", [nf.KNN(k=6), nf.Local()])
def test_offsets_are_honoured_and_a_known_unit_is_predicted_as_it_was_fitted(model):
    frame = surface(150)
    result = nf.fit("y ~ a + offset(b)", frame, model, id="unit")
    net = nf.fit("y ~ a", frame.assign(y=frame["y"] - frame["b"]), model, id="unit")
    np.testing.assert_allclose(result.fitted, net.fitted + frame["b"])
    np.testing.assert_allclose(predictions(result, frame), result.fitted)


@pytest.mark.parametrize("model", [*VARIANTS, nf.KNN(), nf.Local(method="lasso")])
def test_a_handful_of_rows_is_fitted_saved_and_described(model, tmp_path):
    frame = surface(8)
    result = nf.fit(FORMULA, frame, model)
    assert np.isfinite(result.fitted).all()
    assert "no row sees" in str(result)
    result.save(tmp_path / "m.nearfit")
    loaded = nf.load(tmp_path / "m.nearfit")
    np.testing.assert_allclose(predictions(loaded, frame), predictions(result, frame))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("knn", {"k": 0}, "between 1 and"),
        ("knn", {"place": 2}, "traits=true"),
        ("local", {"k": 5, "radius": 2}, "only one"),
        ("local", {"radius": -1}, "above zero"),
        ("local", {"method": "ols", "shrink": 1}, "other than ols"),
        ("local", {"id": "same"}, "Every row has the same"),
    ],
)
def test_bad_settings_are_refused(name, settings, message):
    with pytest.raises(nf.DataError, match=message):
        nf.fit(FORMULA, surface(30).assign(same=1), name, **settings)
