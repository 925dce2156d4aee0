"""GWR of counts and of yes or no, against statsmodels' weighted GLM in each window."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special
from scipy.spatial.distance import cdist
from support import scatter

import nearfit as nf

FORMULA = "y ~ a + b"
SETTINGS = {
    "poisson": {"family": "poisson", "exposure": "size"},
    "binomial": {"family": "binomial", "trials": "size"},
    "binary": {"family": "binomial"},
}


def draw(kind, n=150, seed=0, wave=0.5):
    frame, random = scatter(n, seed, columns="ab"), np.random.default_rng([seed, 9])
    frame["size"] = 1 if kind == "binary" else random.integers(2, 12, n)
    eta = frame["a"] * wave * np.sin(frame["east"] / 15) - 0.3 * frame["b"]
    if kind == "poisson":
        return frame.assign(y=random.poisson(frame["size"] * np.exp(eta)))
    return frame.assign(y=random.binomial(frame["size"], special.expit(eta)))


def in_window(frame, kind, place, bandwidth, without=()):
    """The coefficients, their covariance, and each row's leverage."""
    X = np.column_stack([np.ones(len(frame)), frame[["a", "b"]]])
    y, size = frame["y"].to_numpy(), frame["size"].to_numpy()
    apart = cdist([place], frame[["east", "north"]])[0]
    w = np.clip(1 - (apart / np.sort(apart)[bandwidth - 1] / 1.0000001) ** 2, 0, None) ** 2
    w[list(without)] = 0
    if kind == "poisson":
        fit = sm.GLM(y, X, sm.families.Poisson(), exposure=size, freq_weights=w).fit(tol=1e-12)
        information = fit.mu
    else:
        fit = sm.GLM(y / size, X, sm.families.Binomial(), freq_weights=w * size).fit(tol=1e-12)
        information = size * fit.mu * (1 - fit.mu)
    inverse = np.linalg.inv(X.T * w * information @ X)
    covariance = inverse @ (X.T * w**2 * information @ X) @ inverse
    return fit.params, covariance, w * information * np.sum(X @ inverse * X, axis=1)


@pytest.mark.parametrize("kind", SETTINGS)
def test_each_window_has_its_own_weighted_glm(kind):
    frame = draw(kind, 61)
    fitted, places = frame[:60], frame[["east", "north"]].to_numpy()
    result = nf.fit(FORMULA, fitted, "gwr", bandwidth=50, errors="classical", **SETTINGS[kind])
    for row in 0, 17, 59:
        beta, covariance, _ = in_window(fitted, kind, places[row], 50)
        assert result.state.coefficients[row] == pytest.approx(beta, abs=1e-7)
        assert result.state.standard_errors[row] == pytest.approx(covariance.diagonal() ** 0.5)
    new, beta = frame.iloc[60], in_window(fitted, kind, places[60], 50)[0]
    eta = beta @ [1, new["a"], new["b"]]
    expected = new["size"] * (np.exp(eta) if kind == "poisson" else special.expit(eta))
    assert result.predict(frame[60:], None)["prediction"].item() == pytest.approx(expected)


def test_effective_parameters_and_leaving_units_out():
    frame = draw("poisson", 40).assign(unit=np.arange(40) // 2)
    state = nf.fit(FORMULA, frame, "gwr", bandwidth=38, id="unit", **SETTINGS["poisson"]).state
    places, X = frame[["east", "north"]].to_numpy(), state.sample.X
    leverages = [in_window(frame, "poisson", places[i], 38)[2][i] for i in range(40)]
    assert state.enp == pytest.approx(sum(leverages))
    exact = [X[i] @ in_window(frame, "poisson", places[i], 38, [i, i ^ 1])[0] for i in range(10)]
    own, found = (
        state.problem.windows.restored(at.eta - at.response.offset)[:10]
        for at in (state._local.distribution, state.problem.left_out(state._local))
    )
    # One Newton step goes most of the way.
    assert np.linalg.norm(found - exact) < 0.25 * np.linalg.norm(own - exact)


def test_the_search_follows_a_wave_but_not_overdispersion():
    frame = draw("poisson", 250)
    state = nf.fit(FORMULA, frame, "gwr", **SETTINGS["poisson"]).state
    assert np.corrcoef(state.coefficients[:, 1], np.sin(frame["east"] / 15))[0, 1] > 0.9
    random = np.random.default_rng(1)
    frame["y"] = random.poisson(5 * frame["size"] * random.gamma(4, 1 / 4, 250))
    quasi, trusting = (
        nf.fit(FORMULA, frame, "gwr", errors=errors, **SETTINGS["poisson"]).state.bandwidth
        for errors in ("calibrated", "classical")
    )
    assert trusting < 50 < 100 < quasi


@pytest.mark.parametrize("kind", ["poisson", "binary"])
def test_windows_without_events_are_shrunk_and_flagged(kind):
    frame = draw(kind, 200)
    frame.loc[frame["east"] < 50, "y"] = 0
    rows = nf.fit(FORMULA, frame, "gwr", bandwidth=40, **SETTINGS[kind]).to_frame()
    nearest = np.argsort(cdist(*[frame[["east", "north"]]] * 2))[:, :40]
    empty = rows[frame["y"].to_numpy()[nearest].sum(axis=1) == 0]
    assert len(empty) > 10
    assert empty["shrunk"].all()
    assert not empty["significant.Intercept"].any()
    assert rows[["coef.a", "coef.Intercept"]].abs().median().max() < 5
    assert not rows["shrunk"][frame["east"] > 75].all()


def test_it_saves_reports_and_predicts_whole_intervals(tmp_path):
    frame = draw("poisson", 400)
    result = nf.fit(FORMULA, frame[:100], "gwr", bandwidth=60, **SETTINGS["poisson"])
    result.save(tmp_path / "m")
    found = nf.load(tmp_path / "m").predict(frame[100:])
    assert found.equals(result.predict(frame[100:]))
    assert 0.87 < frame["y"][100:].between(found["low"], found["high"]).mean() < 0.99
    assert "rate ratios" in " ".join(result.summary().split())
    assert result.to_dict()["family"] == "poisson"


def test_an_exposure_needs_a_family():
    with pytest.raises(nf.DataError, match="family=poisson"):
        nf.fit(FORMULA, draw("poisson"), "gwr", exposure="size")


@pytest.mark.parametrize("model", [nf.GWR(), nf.GWR(family="poisson"), nf.MGWR()])
def test_repeated_units_do_not_get_a_regression_each(model):
    random, unit = np.random.default_rng(0), np.repeat(np.arange(30), 9)
    frame = scatter(30, 0, columns="ab").iloc[unit].reset_index(drop=True)
    frame = frame.assign(unit=unit, a=random.normal(size=len(unit)))
    frame["y"] = random.poisson(np.exp(2 + 0.3 * frame["a"] + random.normal(0, 0.3, 30)[unit]))
    places = {"coords": ("east", "north"), "crs": "planar", "id": "unit"}
    found = nf.fit("y ~ a", frame, model, errors="classical", **places).to_dict()["bandwidth"]
    assert (found["a"] if isinstance(found, dict) else found) > 27
