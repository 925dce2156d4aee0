"""Walk-forward forecasts."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import nearfit as nf


def panel(periods, units, seed=0):
    """y[t] = 0.6 y[t - 1] + x[t - 1] + a shock that the units share + one of their own."""
    random = np.random.default_rng(seed)
    x, own = random.normal(size=(2, units, periods))
    y = lfilter([1], [1, -0.6], np.roll(x, 1, axis=1) + 0.5 * (own + random.normal(size=periods)))
    unit, t = np.indices(y.shape).reshape(2, -1)
    return pd.DataFrame({"unit": unit, "t": t, "x": x.ravel(), "y": y.ravel()})


def test_a_forecast_is_least_squares_on_the_window_despite_gaps_and_order():
    frame = panel(40, 3).drop([5, 25, 66, 67, 110]).query("t != 30").sample(frac=1, random_state=0)
    options = {"horizon": 2, "window": 20, "lags": 2, "season": 2}
    found = nf.forecast("y ~ x", frame, time="t", id="unit", **options)
    rows = frame.set_index(["unit", "t"]).reindex(pd.MultiIndex.from_product([range(3), range(40)]))
    by_unit, t = rows.groupby(level=0)["y"], rows.index.get_level_values(1)
    X = np.column_stack([t**0, rows["x"], rows["y"], by_unit.shift(1), t, t % 2])
    target = by_unit.shift(-2).to_numpy()
    train = np.isfinite(X).all(axis=1) & np.isfinite(target) & (t + 2 > 39 - 20)
    beta = np.linalg.lstsq(X[train], target[train])[0]
    made = found.forecasts.query("step == 2")
    np.testing.assert_allclose(made["forecast"], X[t == 39] @ beta, atol=1e-7)
    assert made["time"].tolist() == [41] * 3
    assert found.coefficients.loc[(2, 39), "x"] == pytest.approx(beta[1], abs=1e-7)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ bs(x, df=4) + kind"])
def test_nothing_depends_on_the_future(formula):
    frame = panel(36, 4).assign(kind=lambda f: np.where(f["x"] > 1, "b", "c"))
    later = frame["t"] > 28
    other = frame.copy()
    other.loc[later, ["x", "y"]] *= 50
    other.loc[later, "kind"] = "a"
    first, *rest = (
        nf.forecast(formula, data, time="t", id="unit", horizon=3, lags=2, season=2)
        .history.query("origin <= 28")[["unit", "time", "forecast", "low", "high"]]
        .reset_index(drop=True)
        for data in (frame, other, frame[~later])
    )
    assert first["low"].notna().sum() > 50
    for made in rest:
        pd.testing.assert_frame_equal(made, first, rtol=1e-10)


@pytest.mark.parametrize(("periods", "units", "draws"), [(300, 1, 2), (50, 20, 5)])
def test_intervals_cover_and_the_naive_forecast_is_beaten(periods, units, draws):
    scores = pd.concat(
        nf.forecast("y ~ x", panel(periods, units, seed), time="t", id="unit", horizon=2).scores
        for seed in range(draws)
    )
    by_step = scores.groupby("step").mean()
    assert by_step["coverage"].between(0.87, 0.96).all()
    assert by_step.loc[1, "skill"] > 0.5


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS", "YS", "W", "D", "B", "h"])
def test_dates_continue_as_they_came(frequency):
    dates = pd.date_range("2001-01-01", periods=19, freq=frequency)
    frame = panel(16, 1).assign(t=dates[:16].astype(str)).drop(3)
    found = nf.forecast("y ~ 1", frame, time="t", horizon=3)
    assert found.forecasts["time"].tolist() == dates[16:].tolist()
    assert found.forecasts["low"].isna().all()
    assert "needs the errors of 9" in " ".join(found.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"id": None}, "`id="),
        ({"horizon": 0}, "horizon must be"),
        ({"level": 90}, "between 0 and 1"),
        ({"season": 12}, "enough past"),
        ({"time": "x"}, "evenly spaced"),
        ({"weights": "queen"}, "not an option"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(nf.DataError, match=message):
        nf.forecast("y ~ 1", panel(15, 2), **{"time": "t", "id": "unit"} | options)


def test_the_command_writes_forecasts_a_report_and_json(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    months = pd.date_range("2020-01-01", periods=30, freq="MS")
    panel(30, 2).assign(t=np.tile(months, 2)).to_csv("rows.csv", index=False)
    options = "--time t --id unit --horizon 2 -o next.csv --report next.html"
    found = run.json("forecast", "rows.csv", "y ~ x", *options.split())
    written = pd.read_csv("next.csv")
    assert written["time"].tolist() == ["2022-07-01", "2022-08-01"] * 2
    np.testing.assert_allclose([row["high"] for row in found["forecasts"]], written["high"])
    assert "How it did in the past" in (tmp_path / "next.html").read_text()
