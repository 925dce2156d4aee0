"""Awkward data, for every linear model."""

import numpy as np
import pandas as pd
import pytest
from support import data_path, scatter, spatial_outcome

import nearfit as nf

MODELS = ["ols", "slx", "lag", "error", "durbin", "durbin-error", "sac"]
every_model = pytest.mark.parametrize("model", MODELS)


@pytest.fixture
def frame():
    points = scatter(160, 1)
    W = nf.weights(points, "knn:6").matrix
    points["y"] = spatial_outcome(points, W, np.random.default_rng(2), rho=0.5)
    return pd.DataFrame(points.drop(columns="geometry"))


def fit(frame, model, formula="y ~ a + b", **options):
    return nf.fit(formula, frame, model, coords=("east", "north"), crs="planar", **options)


def z_values(result):
    """Under calibrated and classical errors."""
    table = pd.concat([result.coefficients, result.spatial])
    table = table.drop(["Intercept", "lag.Intercept"], errors="ignore")
    return table[["se", "textbook_se"]].rdiv(table["estimate"], axis=0).stack()


@every_model
def test_blank_rows_are_dropped_and_the_weights_rebuilt(frame, model):
    holes = frame.copy()
    holes.loc[3, "a"], holes.loc[9, "y"], holes.loc[20, "east"] = np.nan, np.inf, np.nan
    result = fit(holes, model)
    # A row that lacks only its outcome stays as a neighbour in lagged terms.
    rest = holes.drop([3, 20] if "lag.a" in result.coefficients.index else [3, 9, 20])
    pd.testing.assert_frame_equal(result.coefficients, fit(rest, model).coefficients)
    assert result.to_dict()["dropped"] == 3
    assert result.to_frame()["fitted"].isna().to_numpy().nonzero()[0].tolist() == [3, 9, 20]


@every_model
@pytest.mark.parametrize(
    "options", [{}, {"weights": "band:7"}, {"weights": "band:12", "scaling": "binary"}], ids=str
)
def test_units_and_origins_change_no_z_value(frame, model, options):
    moved = frame.assign(y=frame["y"] * 1e5 + 3e5, a=frame["a"] * 1e4 + 5e4)
    before, after = fit(frame, model, **options), fit(moved, model, **options)
    pd.testing.assert_series_equal(z_values(before), z_values(after), rtol=1e-4)
    lags_something = model not in ("ols", "error")
    assert ("lag.Intercept" in before.coefficients.index) == (bool(options) and lags_something)


@every_model
def test_shuffling_changes_nothing_when_many_rows_share_an_address(frame, model):
    frame.loc[:24, ["east", "north"]] = 50.0
    before, after = fit(frame, model), fit(frame.sample(frac=1, random_state=0), model)
    pd.testing.assert_series_equal(z_values(before), z_values(after), rtol=1e-5)
    pd.testing.assert_frame_equal(before.tests, after.tests, rtol=1e-4)


@every_model
@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("one ~ a", "one is constant"),
        ("y ~ a + b + twice", "twice"),
        ("twice ~ a", "exact function of Intercept, a"),
        ("y ~ log(a)", r"log\(a\) is undefined in \d+ rows"),
    ],
)
def test_a_fit_that_cannot_be_made_names_its_columns(frame, model, formula, message):
    with pytest.raises(nf.DataError, match=message):
        fit(frame.assign(one=1.0, twice=2 * frame["a"]), model, formula)


@every_model
def test_a_row_that_decides_a_result_is_named(frame, model):
    frame["code"] = [f"{i:05d}" for i in range(len(frame))]
    frame["age"] = 40 + 2 * np.sin(np.arange(len(frame)))
    frame.loc[30, ["age", "y"]] = 0.0, -12.0
    result = fit(frame, model, "y ~ a + b + age", id="code")
    decisive = result.diagnostics.decisive[0]
    without = fit(frame.drop(30), model, "y ~ a + b + age").coefficients.loc["age"]
    assert decisive.row == "code 00030"
    assert result.coefficients.loc["age", "textbook_p"] < 0.001
    assert result.coefficients.loc["age", "p"] < 0.05 < without["p"]
    assert decisive.without["age"].estimate == pytest.approx(without["estimate"])
    assert any("code 00030" in note for note in result.notes)
    assert not fit(frame.drop(30), model, "y ~ a + b + age").diagnostics.decisive


def test_an_outcome_on_the_unit_root_is_flagged_and_gets_no_impacts(frame):
    W = nf.weights(frame, "knn:6", coords=("east", "north"), crs="planar").matrix
    frame["y"] = 1e-9 * frame["y"] + frame["east"]
    frame["a"] = frame["y"] - W @ frame["y"] + 1e-8 * frame["b"]
    result = fit(frame, "lag", "y ~ a")
    assert "impacts" not in result.to_dict()
    assert any("edge of its range" in note for note in result.notes)
    with pytest.raises(nf.DataError, match="no impacts"):
        result.impacts()


def test_chosen_terms_are_lagged(frame):
    frame["kind"] = np.resize(["p", "q", "r"], len(frame))
    result = fit(frame, "durbin", "y ~ a + I(b**2) + kind", lagged="kind, I(b**2)")
    lags = [name for name in result.coefficients.index if name.startswith("lag.")]
    assert lags == ["lag.I(b ** 2)", "lag.kind[T.q]", "lag.kind[T.r]"]
    for wrong in ("kinds", "k"):
        with pytest.raises(nf.DataError, match="not a term or variable"):
            fit(frame, "durbin", "y ~ a + kind", lagged=wrong)


def test_lags_that_repeat_their_column_are_left_out(frame):
    frame["town"] = np.arange(len(frame)) % 20
    frame["tax"] = np.sin(frame["town"])
    result = fit(frame, "slx", "y ~ a + tax", weights="block:town")
    assert list(result.coefficients.index) == ["Intercept", "a", "tax", "lag.a"]
    assert any("lag.tax" in note for note in result.notes)


@every_model
def test_an_offset_is_a_term_with_coefficient_one(frame, model):
    options = {"lagged": "a"} if model in ("slx", "durbin", "durbin-error") else {}
    plain = fit(frame, model, **options).coefficients["estimate"]
    shifted = fit(frame, model, "y ~ a + b + offset(b)", **options).coefficients["estimate"]
    assert shifted.to_dict() == pytest.approx(plain.to_dict() | {"b": plain["b"] - 1}, abs=1e-5)


def test_islands_can_be_dropped(frame):
    islands = len(fit(frame, "lag", weights="band:7").graph.islands)
    result = fit(frame, "lag", weights="band:7", islands="drop")
    assert result.dropped == {"no neighbours": islands}
    assert islands > 0 == len(result.graph.islands)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "lagg"}, "Did you mean 'lag'"),
        ({"model": "lag", "lag_intercep": False}, "Did you mean 'lag_intercept'"),
        ({"model": "lag", "lag_intercept": "maybe"}, "true or false"),
        ({"model": "ols", "errors": "white"}, "one of calibrated, classical, robust"),
        ({"model": "ols", "errors": "cluster"}, "cluster=COLUMN"),
        ({"model": "error", "case_weights": "a"}, "must be positive, but 'a'"),
        ({"model": "lag", "weights": "band:0.0001"}, "link"),
    ],
)
def test_bad_options_say_what_to_do(frame, options, message):
    with pytest.raises(nf.DataError, match=message):
        fit(frame, **options)


def test_helsinki_rho_does_not_depend_on_the_outcomes_origin():
    areas = nf.read(
        data_path("outside/paavo_helsinki.gpkg"),
        join=str(data_path("outside/paavo_helsinki_2020.csv")),
        on="postal_code",
        where="`Inhabitants, total (HE)` > 100",
    )
    areas["income"] = np.log(areas["Average income of inhabitants (HR)"].astype(float))
    areas["centred"] = areas["income"] - areas["income"].mean()
    raw, centred = (
        nf.fit(f"{y} ~ `Average age of inhabitants (HE)`", areas, "lag").spatial.loc["rho"]
        for y in ("income", "centred")
    )
    assert raw["estimate"] == pytest.approx(centred["estimate"], abs=1e-6)
    assert raw["estimate"] > 0.3
