"""Penalised lag and error models against glmnet, dense optimisers and a simulated truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from support import fit_case, reference_cases, scatter

import nearfit as nf
from nearfit.errors import DataError
from nearfit.models.regression.penalised.solver import elastic_net

TRUTH = {"x0": 1.0, "x1": -1.0, "x2": 0.7}


def sparse_truth(n, terms, model="lag", seed=0):
    """Three of the terms matter, and rho or lambda is 0.5."""
    names = [f"x{j}" for j in range(terms)]
    frame = scatter(n, seed, names)
    W = nf.fit("x0 ~ x1", frame, "lag").graph.matrix.toarray()
    spread, noise = np.linalg.inv(np.eye(n) - 0.5 * W), np.random.default_rng(seed + 99).normal
    signal = 2 + sum(b * frame[name] for name, b in TRUTH.items()).to_numpy()
    frame["y"] = (spread @ signal if model == "lag" else signal) + spread @ noise(0, 0.7, n)
    return f"y ~ {' + '.join(names)}", frame


def estimates(result):
    return np.array([*result.state.parameters().values()])


@pytest.mark.parametrize("name", ["boston/lasso-0.02", "boston/lasso-0.005"])
def test_a_held_lambda_gives_glmnets_lasso(name):
    case = reference_cases("filtering")[name]
    result = fit_case(case, "error", penalty="lasso", strength=case["penalty"], hold=case["filter"])
    expected = np.array([*case["results"]["coef"].values()])
    expected[0] /= 1 - case["filter"]  # glmnet's intercept is that of the filtered outcome
    assert_allclose(result.state.beta, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "penalty", "mix", "options"),
    [
        ("lag", "lasso", 1, {}),
        ("error", "lasso", 1, {"case_weights": "w"}),
        ("durbin", "elastic-net", 0.5, {"scaling": "binary"}),
        ("durbin-error", "ridge", 0, {}),
    ],
)
def test_it_maximises_the_dense_penalised_likelihood(model, penalty, mix, options):
    formula, frame = sparse_truth(60, 4)
    frame["w"] = np.linspace(0.5, 1.5, 60)
    options = options | ({"weights": "band:25"} if "scaling" in options else {})
    result = nf.fit(formula, frame, model, penalty=penalty, strength=0.1, relax="none", **options)
    W, y = result.graph.matrix.toarray(), frame["y"].to_numpy()
    root = np.sqrt(frame["w"].to_numpy()) if "case_weights" in options else np.ones(60)
    free = np.array(["Intercept" in name for name in result.coefficients.index])
    k = np.sum(~free)

    def loss(point):
        A, up, down = np.eye(60) - point[0] * W, point[1 : k + 1], point[k + 1 :]
        X = root[:, None] * (A @ result.state.X if "error" in model else result.state.X)
        Z = np.column_stack([X[:, ~free], root * (A @ y)])
        Z -= X[:, free] @ np.linalg.lstsq(X[:, free], Z, rcond=None)[0]
        sd, e = np.sqrt(np.mean(Z**2, axis=0)), Z[:, -1] - Z[:, :-1] @ (up - down)
        ridge = np.sum((sd[:-1] * (up - down)) ** 2) / (2 * sd[-1])
        Q = e @ e / 120 + 0.1 * (mix * sd[:-1] @ (up + down) + (1 - mix) * ridge)
        return 30 * np.log(Q) - np.linalg.slogdet(A)[1]

    limit = 0.95 / np.abs(np.linalg.eigvals(W)).max()
    bounds = [(-limit, limit)] + [(0, None)] * (2 * k)
    best = optimize.minimize(
        loss, np.zeros(2 * k + 1), jac="3-point", bounds=bounds, tol=1e-14, method="L-BFGS-B"
    ).x
    assert result.spatial["estimate"].item() == pytest.approx(best[0], abs=1e-5)
    assert_allclose(result.state.beta[~free], best[1 : k + 1] - best[k + 1 :], atol=1e-5)
    assert_allclose(
        result.state.whiten(result.state.X)[:, free].T @ result.state.innovations, 0, atol=1e-8
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_solver_meets_the_optimality_conditions_on_wide_collinear_columns(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(20, 50)) + random.normal(size=(20, 1))
    X[:, 1], X[:, 2] = X[:, 0], X[:, 3] - X[:, 4]
    X /= np.linalg.norm(X, axis=0)
    gram, products = X.T @ X, X.T @ (3 * X[:, 0] + 0.2 * random.normal(size=20))
    b = elastic_net(gram, products, 0.01, 0.0, random.normal(size=50))
    pull = products - gram @ b
    assert_allclose(pull[b != 0], 0.01 * np.sign(b[b != 0]), atol=1e-8)
    assert np.abs(pull).max() < 0.01 + 1e-8
    assert b[0] == pytest.approx(b[1], abs=1e-4)


@pytest.mark.parametrize("model", ["lag", "error"])
def test_a_sparse_truth_is_recovered_and_relaxing_is_maximum_likelihood(model):
    formula, frame = sparse_truth(300, 30, model)
    result = nf.fit(formula, frame, model, penalty="lasso", relax="all")
    kept = result.to_dict()["penalty"]["kept"]
    assert set(TRUTH) <= set(kept)
    assert len(kept) <= 6
    assert_allclose(result.state.beta[1:4], [*TRUTH.values()], atol=0.12)
    plain = nf.fit(f"y ~ {' + '.join(kept)}", frame, model)
    assert_allclose(estimates(result)[estimates(result) != 0], estimates(plain), atol=1e-6)


def test_shrinkage_does_not_inflate_rho():
    formula, frame = sparse_truth(300, 5)
    W = nf.fit(formula, frame, "lag").graph.matrix
    # A smooth term, for which Wy can stand in.
    frame["x0"] = 4 * (W @ (W @ frame["x0"].to_numpy()))
    noise = np.random.default_rng(1).normal(size=300)
    frame["y"] = np.linalg.solve(np.eye(300) - 0.4 * W.toarray(), 2 * frame["x0"] + noise)
    relaxed, joint = (
        nf.fit(formula, frame, "lag", penalty="lasso", strength=0.3, **options).state.rho
        for options in ({}, {"relax": "none"})
    )
    assert relaxed == pytest.approx(nf.fit("y ~ x0", frame, "lag").state.rho, abs=1e-6)
    assert joint > relaxed + 0.05


@pytest.mark.parametrize(("model", "penalty"), [("durbin", "lasso"), ("error", "ridge")])
def test_terms_may_outnumber_rows_and_be_collinear(model, penalty):
    formula, frame = sparse_truth(60, 70, "lag" if model == "durbin" else "error")
    frame = frame.assign(copy=3 * frame["x0"] + 1, flat=7.0)
    result = nf.fit(f"{formula} + copy + flat", frame, model, penalty=penalty, split="blocks:3")
    found = result.state.parameters()
    assert found["x0"] == pytest.approx(3 * found["copy"], rel=1e-3)
    assert found["x0"] > 0 > found["x1"]
    assert found["flat"] == 0
    with pytest.raises(DataError, match="more rows than terms"):
        nf.fit(formula, frame, model)


def test_units_origins_and_row_order_change_nothing():
    formula, frame = sparse_truth(120, 5)
    moved = frame.assign(y=1e3 * frame["y"] + 1e7, x0=frame["x0"] / 1e4 + 50)[::-1]
    one, two = (nf.fit(formula, data, "durbin", penalty="elastic-net") for data in (frame, moved))
    assert two.state.strength == pytest.approx(1e3 * one.state.strength, rel=1e-5)
    assert_allclose(two.residuals[::-1], 1e3 * one.residuals, atol=1e-2)


def test_the_validation_curve_is_that_of_dense_conditional_means():
    formula, frame = sparse_truth(80, 4, "error")
    frame["half"] = (frame["east"] > 50).astype(int)
    result = nf.fit(formula, frame, "error", penalty="lasso", split="column:half")
    strength, misses = result.state.strengths[8], []
    for half in (0, 1):
        out = (frame["half"] == half).to_numpy()
        part = nf.fit(formula, frame[~out], "error", penalty="lasso", strength=strength).state
        A = np.eye(80) - part.lam * result.graph.matrix.toarray()
        gap = frame["y"].to_numpy() - result.state.X @ part.beta
        misses += (A.T @ A @ gap / np.diag(A.T @ A))[out].tolist()
    # The path interpolates lambda between nodes.
    assert result.state.rmse[8] == pytest.approx(np.sqrt(np.mean(np.square(misses))), rel=1e-3)


def test_nothing_claims_inference_and_the_path_is_reported():
    formula, frame = sparse_truth(100, 4)
    result = nf.fit(f"{formula} + I(x0**2)", frame, "durbin", penalty="lasso")
    for table in (result.coefficients, result.spatial, result.impacts(2), result.effects()):
        assert table["estimate"].notna().all()
        assert table[["se", "p", "low", "high"]].isna().all(axis=None)
    found = result.to_dict()
    assert "tests" not in found
    assert "alibrated" not in str(result)
    assert set(found["fit"]) == {"sigma2", "r2"}
    path, best = found["penalty"]["path"], np.argmin(found["penalty"]["validation"]["rmse"])
    assert path["strength"][best] == found["penalty"]["strength"]
    assert path["rho"][best] == pytest.approx(result.state.rho, abs=2e-3)
    assert not any(values[0] for values in path["standardised"].values())
    assert len(result.plot("path").axes) >= 3
    with pytest.raises(DataError, match="no intervals of its own"):
        result.predict(frame[:3], method="trend")


def test_analyze_refuses_a_penalty():
    with pytest.raises(DataError, match="rests on tests"):
        nf.analyze(scatter(40, 0), "a ~ b", penalty="lasso")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strength": 1}, "need a penalty"),
        ({"penalty": "l1"}, "lasso, ridge, elastic-net"),
        ({"penalty": "lasso", "strength": -1}, "0 or more"),
        ({"penalty": "lasso", "mix": 0.3}, "elastic-net"),
        ({"penalty": "ridge", "relax": "all"}, "keeps every term"),
        ({"penalty": "lasso", "hold": 1}, "hold must lie between"),
        ({"penalty": "lasso", "split": "knndm:5:x.csv"}, "knndm"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(DataError, match=message):
        nf.fit("a ~ b", scatter(40, 0), "lag", **options)
