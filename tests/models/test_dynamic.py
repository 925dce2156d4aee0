"""Dynamic panels against dense formulas and simulated truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import nearfit as nf
from nearfit.models.regression.dynamic import bias

KEYS = {"id": "unit", "time": "period", "coords": ("east", "north"), "crs": "planar"}


def simulate(units=20, periods=7, seed=0, tau=0.5, eta=-0.1, rho=0.3):
    random = np.random.default_rng(seed)
    places = pd.DataFrame(random.uniform(0, 100, (units, 2)), columns=["east", "north"])
    W = nf.weights(places, "knn:6", coords=KEYS["coords"], crs="planar").matrix.toarray()
    S, level = np.linalg.inv(np.eye(units) - rho * W), random.normal(size=units)
    x, y = random.normal(size=(2, periods, units)) + level
    for t in range(1, periods):
        y[t] = S @ (tau * y[t - 1] + eta * W @ y[t - 1] + x[t] + level + random.normal(size=units))
    period, unit = np.indices(y.shape).reshape(2, -1)
    frame = places.iloc[unit].reset_index(drop=True)
    return frame.assign(unit=unit, period=period, x=x.ravel(), y=y.ravel()), W


def fit(frame, model="panel-lag", formula="y ~ x", **options):
    return nf.fit(formula, frame, model, dynamic=True, **KEYS | {"errors": "classical"} | options)


def estimates(result):
    return pd.Series(result.state.parameters())


@pytest.mark.parametrize("effects", ["unit", "time", "both"])
def test_the_estimates_give_the_scores_their_exact_mean(effects):
    frame, W = simulate(seed=2)  # So few rows do not always give the scores a root.
    n, T = len(W), 6
    y, x = (frame[name].to_numpy().reshape(-1, n) for name in "yx")
    M = np.kron(np.eye(T) - (effects != "time") / T, np.eye(n) - (effects != "unit") / n)
    shifts = [
        np.kron(np.eye(T, k=-1), np.eye(n)),
        np.kron(np.eye(T, k=-1), W),
        np.kron(np.eye(T), W),
    ]
    columns = x[1:], y[:-1], y[:-1] @ W.T, x[1:] @ W.T, y[1:] @ W.T
    Z = np.column_stack([each.ravel() for each in columns])

    def scores(values):
        e = M @ (y[1:].ravel() - Z @ values)
        response = np.linalg.inv(np.eye(n * T) - np.tensordot(values[[1, 2, 4]], shifts, 1))
        tau, eta, rho = (np.trace(M @ shift @ response) for shift in shifts)
        return Z.T @ e / (e @ e) * np.trace(M) - [0, tau, eta, 0, rho]

    found = estimates(fit(frame.sample(frac=1, random_state=0), "panel-durbin", effects=effects))
    assert list(found.index) == ["x", "L(y)", "L(W(y))", "lag.x", "rho"]
    np.testing.assert_allclose(found, optimize.fsolve(scores, found + 0.01), atol=1e-7)


def test_scores_without_a_root_are_reported():
    assert any(
        "No estimates remove the whole bias" in n for n in fit(simulate()[0], "panel-durbin").notes
    )


def test_impacts_and_stability_equal_the_dense_ones():
    frame, W = simulate(seed=1)
    result, eye = fit(frame, "panel-durbin"), np.eye(len(W))
    found, values = result.to_dict(), estimates(result).to_numpy()

    def dense(values, lasting=1):
        beta, tau, eta, theta, rho = values
        A = eye - rho * W - lasting * (tau * eye + eta * W)
        effect = np.linalg.solve(A, beta * eye + theta * W) / len(W)
        return np.array([effect.trace(), effect.sum() - effect.trace(), effect.sum()])

    short, long = (pd.DataFrame(found[key]["x"]) for key in ("impacts", "long_run"))
    assert list(found["impacts"]) == list(found["long_run"]) == ["x"]
    np.testing.assert_allclose(short.loc["estimate"], dense(values, 0))
    np.testing.assert_allclose(long.loc["estimate"], dense(values))
    slopes = optimize.approx_fprime(values, dense)
    variances = np.diag(slopes @ result.vcov().to_numpy() @ slopes.T)
    np.testing.assert_allclose(long.loc["se"], variances**0.5, rtol=1e-5)
    _, tau, eta, _, rho = values
    largest = abs(np.linalg.eigvals(np.linalg.solve(eye - rho * W, tau * eye + eta * W))).max()
    assert found["stability"]["persistence"]["estimate"] == pytest.approx(largest)
    assert "Long-run impacts" in result.to_markdown()


def test_an_explosive_panel_has_no_long_run():
    found = fit(simulate(tau=0.9, eta=0.1)[0]).to_dict()
    assert not found["stability"]["stable"]
    assert "long_run" not in found
    assert any("not stable" in note for note in found["notes"])


def test_traces_of_powers_stand_in_for_eigenvalues(monkeypatch):
    frame = simulate(units=40)[0]
    exact = estimates(fit(frame, effects="both"))
    monkeypatch.setattr(bias, "EIGENVALUE_UNITS", 0)
    np.testing.assert_allclose(estimates(fit(frame, effects="both")), exact, atol=1e-7)


def test_an_unbalanced_panel_without_neighbours_loses_its_bias():
    random = np.random.default_rng(0)
    y, level = random.normal(size=(8, 3000)), random.normal(size=3000)
    for t in range(1, 8):
        y[t] += 0.4 * y[t - 1] + level
    period, unit = np.indices(y.shape).reshape(2, -1)
    frame = pd.DataFrame({"unit": unit, "period": period, "y": y.ravel()})
    frame = frame.sample(frac=0.85, random_state=0)
    result = nf.fit("y ~ 1", frame, "panel", id="unit", time="period", dynamic=True)
    assert result.state.uncorrected[0] < 0.33
    assert estimates(result)["L(y)"] == pytest.approx(0.4, abs=0.025)


def test_an_unbalanced_fit_ignores_the_outcomes_origin_and_scale():
    frame = simulate(units=30)[0].sample(frac=0.8, random_state=1)
    plain, moved = (
        estimates(fit(rows, weights="knn:3"))[["L(y)", "L(W(y))", "rho"]]
        for rows in (frame, frame.assign(y=frame["y"] * 1e5 + 3e7))
    )
    np.testing.assert_allclose(moved, plain, atol=1e-6)


def test_gaps_do_not_hide_the_neighbours_pull():
    frame = simulate(units=60, periods=9)[0]
    whole = estimates(fit(frame))
    # Lasting levels say nothing of rho, however they differ among the neighbours that have gaps.
    gaps = frame[
        ~(frame["period"].between(2, 6) & ((frame["unit"] + 3 * frame["period"]) % 11 == 0))
    ]
    plain, spread = (estimates(fit(gaps.assign(y=gaps["y"] + k * gaps["unit"]))) for k in (0, 5))
    np.testing.assert_allclose(spread, plain, atol=1e-4)
    assert plain["rho"] == pytest.approx(whole["rho"], abs=0.05)


def test_forecasts_follow_the_recursion_and_survive_saving(tmp_path):
    frame, W = simulate(periods=10)
    result, future = fit(frame[frame["period"] < 7]), frame[frame["period"] >= 7]
    beta, tau, eta, rho = estimates(result)
    level = result.to_frame()["unit_effect"].to_numpy()[-len(W) :]
    y, expected = frame.loc[frame["period"] == 6, "y"].to_numpy(), []
    for x in future["x"].to_numpy().reshape(3, -1):
        y = np.linalg.solve(np.eye(len(W)) - rho * W, tau * y + eta * W @ y + beta * x + level)
        expected.append(y)
    shuffled = future.drop(columns="y").sample(frac=1, random_state=0)
    found = result.predict(shuffled, intervals="model").sort_index()
    np.testing.assert_allclose(found["prediction"], np.ravel(expected))
    assert (np.diff((found["high"] - found["low"]).to_numpy().reshape(3, -1), axis=0) > 0).all()
    result.save(tmp_path / "model")
    again = nf.load(tmp_path / "model")
    assert again.to_dict() == result.to_dict()
    # The new rows' own outcomes are not read.
    whole = again.predict(frame, intervals="model").loc[future.index, ["low", "high"]]
    np.testing.assert_allclose(whole, found[["low", "high"]])


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ x + L(y, 2)", {}, "Leave out L"),
        ("y ~ x + x:L(y)", {}, "Leave out x:L"),
        ("y ~ x | I(unit // 2)", {"effects": "time"}, "span periods"),
        ("y ~ x", {"case_weights": "east"}, "case weights"),
    ],
)
def test_what_the_correction_does_not_cover_is_refused(formula, options, words):
    with pytest.raises(nf.DataError, match=words):
        fit(simulate()[0], formula=formula, **options)


def test_a_static_model_is_not_handed_the_terms_unasked():
    with pytest.raises(nf.DataError, match="ols would share"):
        nf.table("y ~ x", simulate()[0], "panel,ols", dynamic=True, **KEYS)
