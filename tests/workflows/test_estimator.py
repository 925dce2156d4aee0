"""Models inside scikit-learn's tools give what they give outside."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearfit as nf

PLACE = {"coords": ("east", "north"), "crs": "planar"}
COLUMNS = ["a", "b", "east", "north"]


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(150, 4)), columns=COLUMNS)
    W = nf.weights(frame, "knn:4", **PLACE).matrix.toarray()
    signal = frame.a - frame.b + rng.normal(size=150) / 3
    return frame.assign(price=np.linalg.solve(np.eye(150) - 0.7 * W, signal))


def directly(rows, train, test, model="lag", **options):
    result = nf.fit("price ~ a + b", rows.iloc[train], model, **PLACE, **options)
    return result.predict(rows.iloc[test], level=None)["prediction"]


def refused(estimator):
    exact = (
        "regressors_no_decision_function",
        "sample_weights_shape",
        "sample_weights_not_overwritten",
    )
    wide = {"check_sample_weight_equivalence_on_dense_data": "It has more terms than rows."}
    reason = "Its y is an exact function of X, which OLS refuses."
    return wide | {f"check_{name}": reason for name in exact if estimator.model == "ols"}


@parametrize_with_checks(
    [nf.Estimator("ols"), nf.Estimator(Ridge())], expected_failed_checks=refused
)
def test_the_checks_of_scikit_learn(estimator, check):
    check(estimator)


@pytest.mark.parametrize("located", [False, True])
def test_cross_validation_leaves_the_outcome_and_places_out_of_the_terms(rows, located):
    X = nf.read(rows, **PLACE) if located else rows
    before = X.copy()
    estimator = nf.Estimator() if located else nf.Estimator(**PLACE)
    predicted = cross_val_predict(estimator, X, X.price, cv=3)
    for train, test in KFold(3).split(rows):
        np.testing.assert_allclose(predicted[test], directly(rows, train, test))
    assert list(estimator.fit(X, X.price).result_.coefficients.index) == ["Intercept", "a", "b"]
    assert X.equals(before)


def test_an_array_in_a_pipeline_is_located_by_position(rows):
    scale = make_column_transformer((StandardScaler(), ["a", "b"]), remainder="passthrough")
    pipeline = make_pipeline(scale, nf.Estimator("error", coords=(-2, -1), crs="planar"))
    predicted = pipeline.fit(rows[COLUMNS][:100], rows.price[:100]).predict(rows[COLUMNS][100:])
    expected = directly(rows, slice(100), slice(100, None), "error")
    np.testing.assert_allclose(predicted, expected, atol=1e-6)


def test_a_search_finds_the_true_model_and_sets_its_fields(rows):
    grid = [
        {"weights": ["knn:4", "knn:12"], "model": ["lag", "error"]},
        {"model": ["slx"], "model__lagged": [("a",), ("b",)]},
        {"model": [Ridge()], "model__alpha": [1, 1e4], "model__coordinates": [False]},
    ]
    search = GridSearchCV(nf.Estimator(**PLACE), grid, cv=5, error_score="raise")
    search.fit(rows[COLUMNS], rows.price)
    assert search.best_params_ == {"model": "lag", "weights": "knn:4"}
    assert len(set(search.cv_results_["mean_test_score"])) == 8


@pytest.mark.parametrize("model", ["slx", "durbin", nf.DurbinError()])
def test_clones_and_pickles_keep_settings_and_predictions(rows, model):
    estimator = clone(nf.Estimator(model, "a + b", **PLACE).set_params(model__lagged=["a"]))
    predicted = estimator.fit(rows[:100], rows.price[:100]).predict(rows[100:])
    assert estimator.result_.model.lagged == ("a",)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(estimator)).predict(rows[100:]), predicted)


def test_defined_columns_need_not_bring_their_sources(rows):
    X = nf.read(rows, define="c=a*2", **PLACE)[["c", "b", "east", "north"]]
    predicted = nf.Estimator().fit(X[:100], rows.price[:100]).predict(X[100:])
    np.testing.assert_allclose(predicted, directly(rows, slice(100), slice(100, None)), atol=1e-6)


@pytest.mark.parametrize(
    ("params", "message"),
    [({"formula": "y ~ a"}, "right side"), ({"coords": (4, 5)}, "4 col"), ({"model__k": 1}, "'k'")],
)
def test_bad_parameters_are_named(rows, params, message):
    with pytest.raises(nf.DataError, match=message):
        nf.Estimator().set_params(**params).fit(rows[COLUMNS], rows.price)


WEIGHTS = np.random.default_rng(1).integers(0, 5, 150).astype(float)


@pytest.mark.parametrize("formula", [None, "."])
@pytest.mark.parametrize("model", ["ols", LinearRegression()])
def test_sample_weight_gives_weighted_least_squares(rows, model, formula):
    X, y = rows[["a", "b"]], rows.price
    own = nf.Estimator(model, formula).fit(X, y, sample_weight=WEIGHTS)
    peer = LinearRegression().fit(X, y, sample_weight=WEIGHTS).predict(X)
    np.testing.assert_allclose(own.predict(X), peer)
    assert own.score(X, y, WEIGHTS) == pytest.approx(r2_score(y, peer, sample_weight=WEIGHTS))


def test_sample_weight_is_routed_to_each_fold(rows):
    with config_context(enable_metadata_routing=True):
        last = nf.Estimator("error", **PLACE).set_fit_request(sample_weight=True)
        pipeline, params = make_pipeline("passthrough", last), {"sample_weight": WEIGHTS + 1}
        predicted = cross_val_predict(pipeline, rows[COLUMNS], rows.price, cv=2, params=params)
    for train, test in KFold(2).split(rows):
        known = rows.assign(w=WEIGHTS + 1).iloc[train]
        result = nf.fit("price ~ a + b", known, "error", case_weights="w", **PLACE)
        expected = result.predict(rows.iloc[test], level=None)["prediction"]
        np.testing.assert_allclose(predicted[test], expected, rtol=0.0, atol=1e-8)


@pytest.mark.parametrize("routed", [False, True])
def test_sample_weight_reaches_the_end_of_a_users_pipeline(rows, routed):
    X, y = rows[["a", "b"]], rows.price
    with config_context(enable_metadata_routing=routed):
        last = Ridge().set_fit_request(sample_weight=True) if routed else Ridge()
        own = nf.Estimator(make_pipeline("passthrough", last)).fit(X, y, WEIGHTS)
    np.testing.assert_allclose(own.predict(X), Ridge().fit(X, y, WEIGHTS).predict(X))


@pytest.mark.parametrize(
    ("model", "weights", "message"),
    [
        ("knn", WEIGHTS, "knn model has no case weights"),
        (KNeighborsRegressor(), WEIGHTS, "KNeighborsRegressor takes no sample_weight"),
        (nf.OLS(case_weights="a"), WEIGHTS, "only one"),
        ("ols", WEIGHTS - 1, "not negative"),
        ("ols", WEIGHTS[1:], "each of 150 rows"),
    ],
)
def test_weights_that_cannot_be_used_are_refused(rows, model, weights, message):
    with pytest.raises(nf.DataError, match=message):
        nf.Estimator(model, **PLACE).fit(rows[COLUMNS], rows.price, weights)
