"""vcov(), test() and effects(at=), against statsmodels and numerical derivatives."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, special
from support import scatter

import nearfit as nf


@pytest.fixture(scope="module")
def frame():
    rows, random = scatter(150, 1), np.random.default_rng(2)
    rows["kind"], rows["town"] = np.resize(["p", "q", "r"], 150), np.arange(150) // 10
    eta = 0.3 * rows["a"] - 0.2 * rows["b"] + 0.2 * rows["a"] * rows["b"]
    rows["y"], rows["count"] = eta + random.normal(size=150), random.poisson(np.exp(1 + eta))
    return rows.assign(yes=random.binomial(1, special.expit(eta)))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("a = b, a:b = 0.1", "a = b, a:b = 0.1"),
        ("2*a - b/2 == 1e-1", "2*a - 0.5*b = 0.1"),
        ("kind", "kind[T.q] = 0, kind[T.r] = 0"),
        ("a = b = kind[T.q], b = a", "a = b, a = kind[T.q]"),
    ],
)
def test_wald_tests_and_the_covariance_match_statsmodels(frame, ours, theirs):
    clusters = {"cov_type": "cluster", "cov_kwds": {"groups": frame["town"]}, "use_t": True}
    peer = smf.ols("y ~ a * b + kind", frame).fit(**clusters)
    result = nf.fit("y ~ a * b + kind", frame, cluster="town")
    found, expected, names = result.test(ours), peer.f_test(theirs), result.vcov().index
    assert (found.statistic / found.df, found.p) == pytest.approx(
        (expected.fvalue, expected.pvalue)
    )
    np.testing.assert_allclose(result.vcov(), peer.cov_params().loc[names, names])


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("c = 0", "'c' is not a term"),
        ("a > 0", "Cannot read"),
        ("a = 0, a = 1", "cannot all hold"),
        ("a = a", "restricts nothing"),
        ("a / 0 = 1", "divides by zero"),
    ],
)
def test_a_bad_hypothesis_is_refused(frame, hypothesis, message):
    with pytest.raises(nf.DataError, match=message):
        nf.fit("y ~ a + b", frame).test(hypothesis)


@pytest.mark.parametrize("at", [{"b": 0.7}, {"a": 0.1}, {"a": -1.3, "b": "mean"}, "mean"], ids=str)
@pytest.mark.parametrize(
    ("model", "y", "link"),
    [("ols", "y", np.array), ("poisson", "count", np.exp), ("binomial", "yes", special.expit)],
)
def test_effects_at_values_are_numerical_derivatives(frame, model, y, link, at):
    result = nf.fit(f"{y} ~ a + I(a**2) + b + a:b", frame, model, errors="robust")
    held = dict.fromkeys("ab", "mean") if at == "mean" else at
    rows = frame.assign(**{k: frame[k].mean() if v == "mean" else v for k, v in held.items()})

    def mean(beta, a):
        columns = {"Intercept": 1, "a": a, "I(a ** 2)": a**2, "b": rows["b"], "a:b": a * rows["b"]}
        return link(sum(x * columns[name] for name, x in zip(names, beta, strict=True))).mean()

    def effect(beta):
        return (mean(beta, rows["a"] + 1e-4) - mean(beta, rows["a"] - 1e-4)) / 2e-4

    names, beta = result.coefficients.index, result.coefficients["estimate"].to_numpy()
    found, slope = result.effects(at=at).loc[("a", "total")], optimize.approx_fprime
    gradient = slope(beta, effect, 1e-5)
    assert found["estimate"] == pytest.approx(effect(beta), rel=1e-6)
    assert found["se"] ** 2 == pytest.approx(gradient @ result.vcov() @ gradient, rel=1e-3)


def test_effects_take_lists_and_only_the_variables_of_terms(frame):
    result = nf.fit("count ~ a * b | town", frame, "poisson")
    found = result.effects(at={"b": [-1, 1]})
    np.testing.assert_allclose(found.loc[1], result.effects(at={"b": 1}))
    for name in ("town", "east"):
        with pytest.raises(nf.DataError, match="not a variable of any term"):
            result.effects(at={name: 1})
