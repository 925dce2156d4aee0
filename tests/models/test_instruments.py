"""Instruments and their tests, against dense formulas and brute force."""

import numpy as np
import pytest
from scipy import optimize, stats
from support import scatter

import nearfit as nf

FORMULA = "y ~ a | price ~ tax + cost"


def market(strength=1.0, seed=0, invalid=0.0):
    rows = scatter(200, seed, ("a", "tax", "cost", "shock", "noise"))
    rows["town"] = np.arange(200) % 25
    rows["price"] = strength * (rows["tax"] + rows["cost"] / 2) + rows["shock"] + rows["noise"] / 2
    rows["y"] = rows["a"] - rows["price"] + rows["shock"] * (1 + rows["a"].abs() / 2)
    return rows.assign(y=rows["y"] + invalid * rows["cost"])


def joint_test(rows, y, errors):
    """The F and p of tax and cost, in the regression of y on all the instruments."""
    H = np.column_stack([np.ones(200), rows[["a", "tax", "cost"]]])
    inverse = np.linalg.pinv(H)
    e, slopes, df = y - H @ inverse @ y, inverse[2:] @ y, 196
    scores = inverse[2:] * e
    if errors == "cluster":
        sums, df = scores @ np.eye(25)[rows["town"]], 24
        V = sums @ sums.T * 25 / 24 * 199 / 196
    elif errors == "classical":
        V = inverse[2:] @ inverse[2:].T * (e @ e) / 196
    else:
        V = scores @ scores.T * (200 / 196 if errors == "robust" else 1)
    F = slopes @ np.linalg.solve(V, slopes) / 2
    return F, stats.f.sf(F, 2, df)


@pytest.mark.parametrize("errors", ["classical", "robust", "hc0", "cluster"])
@pytest.mark.parametrize(
    ("design", "shape"),
    [
        ({}, "interval"),
        ({"strength": 0.0, "seed": 1}, "unbounded"),
        ({"strength": 0.0, "seed": 1, "invalid": 0.5}, "outside"),
        ({"invalid": 2.0}, "empty"),
    ],
)
def test_the_anderson_rubin_set_holds_the_effects_that_are_not_rejected(design, shape, errors):
    rows = market(**design)
    result = nf.fit(FORMULA, rows, errors=errors, cluster="town" if errors == "cluster" else None)
    y, price = rows["y"].to_numpy(), rows["price"].to_numpy()
    found, tests = result.summarised.details["anderson_rubin"]["price"], result.state.tests()
    assert found["shape"] == shape
    ends = [found[end] for end in ("low", "high") if end in found]
    for end in ends:
        assert joint_test(rows, y - end * price, errors)[1] == pytest.approx(0.05)
    for effect in np.tan(np.linspace(-1.56, 1.56, 41)):
        between = bool(ends) and ends[0] < effect < ends[1]
        held = between != (shape in ("outside", "unbounded"))
        assert held == (joint_test(rows, y - effect * price, errors)[1] > 0.05)
    for name, outcome in {"anderson_rubin.price": y, "first_stage.price": price}.items():
        test = tests[name]
        assert (test.statistic, test.p) == pytest.approx(joint_test(rows, outcome, errors))
    assert (tests["weak_instruments.price"].p > 0.05) == ("strength" in design)


def test_the_calibrated_anderson_rubin_set_ends_where_its_test_rejects():
    rows = market()
    found = nf.fit(FORMULA, rows).summarised.details["anderson_rubin"]["price"]
    assert found["low"] < -1 < found["high"]
    for end in (found["low"], found["high"]):
        tests = nf.fit(FORMULA, rows.assign(y=rows["y"] - end * rows["price"])).state.tests()
        assert tests["anderson_rubin.price"].p == pytest.approx(0.05, rel=1e-4)


def test_overidentification_is_sargan_s_test_or_hansen_s():
    rows = market(invalid=0.2)
    H = np.column_stack([np.ones(200), rows[["a", "tax", "cost"]]])
    Z, y = np.column_stack([H[:, :2], rows["price"]]), rows["y"].to_numpy()
    e = y - Z @ np.linalg.lstsq(H @ np.linalg.pinv(H) @ Z, y, rcond=None)[0]
    for errors, squares in {"classical": np.mean(e**2), "robust": e**2}.items():
        root = np.linalg.inv(np.linalg.cholesky((H.T * squares) @ H)) @ H.T
        least = optimize.lsq_linear(root @ Z, root @ y).fun
        found = nf.fit(FORMULA, rows, errors=errors).tests.loc["overidentification"]
        assert (found["statistic"], found["df"]) == pytest.approx((least @ least, 1))


def two_stage(y, Z, H):
    return np.linalg.lstsq(H @ np.linalg.pinv(H) @ Z, y, rcond=None)[0]


@pytest.mark.parametrize("lags", [1, 2, 3])
def test_the_instruments_of_a_lag_reach_as_far_as_asked(lags):
    rows = market()
    result = nf.fit("y ~ a | price ~ tax", rows, "lag-iv", instrument_lags=lags)
    W, y, ones = result.graph.matrix.toarray(), rows["y"].to_numpy(), np.ones(200)
    powers = (np.linalg.matrix_power(W, k) @ rows[["a", "tax"]].to_numpy() for k in range(lags + 1))
    Z = np.column_stack([ones, rows[["a", "price"]], W @ y])
    expected = two_stage(y, Z, np.column_stack([ones, *powers]))
    assert list(result.state.parameters().values()) == pytest.approx(expected)


def test_the_lag_of_an_endogenous_term_is_instrumented_by_the_instrument_s_lag():
    rows = market()
    result = nf.fit("y ~ a | price ~ tax", rows, "slx")
    own, outside = (rows[["a", name]].to_numpy() for name in ("price", "tax"))
    Z, H = (np.column_stack([np.ones(200), X, result.graph.matrix @ X]) for X in (own, outside))
    np.testing.assert_allclose(result.coefficients["estimate"], two_stage(rows["y"], Z, H))


def test_the_formula_and_the_settings_name_the_same_instruments():
    rows, settings = market(), {"endogenous": "price", "instruments": "tax,cost"}
    for model in ("lag-iv", "sac-gmm"):
        found, named = (
            nf.fit(FORMULA, rows, model),
            nf.fit("y ~ a + price", rows, model, **settings),
        )
        np.testing.assert_allclose(found.coefficients, named.coefficients)


@pytest.mark.parametrize("options", [{"cluster": "half"}, {"errors": "scpc"}], ids=str)
def test_instruments_may_outnumber_the_clusters_or_patterns(options):
    rows = market().assign(half=np.arange(200) % 2)
    found = nf.fit("y ~ a | price ~ tax + cost + C(town)", rows, **options).to_dict()
    assert found["tests"]["first_stage.price"]["df"] < 10
    assert "shape" in found["anderson_rubin"]["price"]
