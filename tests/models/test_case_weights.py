"""Case weights, against statsmodels and dense likelihoods."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, special
from support import scatter, spatial_outcome

import nearfit as nf


@pytest.fixture(scope="module")
def frame():
    rows, random = scatter(120, 1), np.random.default_rng(2)
    rows["w"], rows["town"] = random.integers(1, 6, 120), np.arange(120) % 15
    rows["y"] = spatial_outcome(rows, nf.weights(rows).matrix, random, rho=0.4, lam=0.2)
    rows["count"] = random.poisson(np.exp(1 + rows["a"] / 2) * random.gamma(3, 1 / 3, 120))
    rows["yes"] = random.binomial(1, special.expit(rows["a"]))
    return rows


@pytest.mark.parametrize("errors", ["classical", "quasi", "hc0"])
@pytest.mark.parametrize(
    ("model", "y", "family"),
    [("poisson", "count", sm.families.Poisson()), ("binomial", "yes", sm.families.Binomial())],
)
def test_a_weighted_glm_matches_statsmodels(frame, model, y, family, errors):
    X = sm.add_constant(frame[["a", "b"]].to_numpy())
    how = {"quasi": {"scale": "X2"}, "hc0": {"cov_type": "HC0"}}.get(errors, {})
    peer = sm.GLM(frame[y].to_numpy(), X, family, var_weights=frame["w"].to_numpy())
    peer = peer.fit(tol=1e-13, **how)
    result = nf.fit(f"{y} ~ a + b", frame, model, case_weights="w", errors=errors)
    np.testing.assert_allclose(result.coefficients["estimate"], peer.params, rtol=1e-7)
    np.testing.assert_allclose(result.coefficients["se"], peer.bse, rtol=1e-6)
    assert result.statistics["deviance"] == pytest.approx(peer.deviance)


def test_a_weighted_negative_binomial_is_that_of_repeated_rows(frame):
    weighted = nf.fit("count ~ a", frame, "negbin", case_weights="w", errors="classical")
    rows = frame.loc[frame.index.repeat(frame["w"])].reset_index(drop=True)
    repeated = nf.fit("count ~ a", rows, "negbin", errors="classical")
    np.testing.assert_allclose(weighted.coefficients, repeated.coefficients, rtol=1e-6)
    thetas = [vars(each.summarised.details["theta"]) for each in (weighted, repeated)]
    assert thetas[0] == pytest.approx(thetas[1])


@pytest.mark.parametrize("model", ["lag", "sac"])
def test_a_weighted_spatial_model_has_the_dense_likelihood_and_information(frame, model):
    result = nf.fit("y ~ a + b", frame, model, case_weights="w", errors="classical")
    W, y, X = result.graph.matrix.toarray(), frame["y"].to_numpy(), result.sample.X
    roots = np.sqrt(frame[["w"]].to_numpy())

    def moments(point):
        """The mean of y, and the root of its precision."""
        A, B = (np.eye(120) - a * W for a in (point[3], point[4] if model == "sac" else 0))
        return np.linalg.solve(A, X @ point[:3]), roots * (B @ A) / np.sqrt(point[-1])

    def loglik(point):
        mean, root = moments(point)
        e = root @ (y - mean)
        return np.linalg.slogdet(root)[1] - e @ e / 2 - 60 * np.log(2 * np.pi)

    peak = np.append(result.state.values, result.statistics["sigma2"])
    assert result.statistics["loglik"] == pytest.approx(loglik(peak))
    np.testing.assert_allclose(optimize.approx_fprime(peak, loglik), 0, atol=1e-3)
    mean, root = moments(peak)
    moved = [moments(peak + step) for step in 1e-7 * np.eye(len(peak))]
    shifts = np.array([root @ (other - mean) for other, _ in moved]) / 1e-7
    turns = [(other - root) @ np.linalg.inv(root) / 1e-7 for _, other in moved]
    turns = np.array([(turn + turn.T).ravel() for turn in turns])
    expected = np.linalg.inv(shifts @ shifts.T + turns @ turns.T / 2)[:-1, :-1]
    np.testing.assert_allclose(result.vcov(), expected, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("model", ["slx", "durbin", "sac", "lag-iv", "error-gmm", "sac-gmm"])
def test_equal_weights_change_nothing(frame, model):
    plain = nf.fit("y ~ a + b", frame, model, cluster="town")
    weighted = nf.fit("y ~ a + b", frame.assign(w=7.0), model, cluster="town", case_weights="w")
    np.testing.assert_allclose(weighted.vcov(), plain.vcov(), rtol=1e-4)
    np.testing.assert_allclose(weighted.coefficients, plain.coefficients, rtol=1e-4, atol=1e-9)
