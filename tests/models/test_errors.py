"""Every kind of errors on every regression, and the coverage of the spatial models' sandwiches."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import scatter, spatial_outcome

import nearfit as nf
from nearfit.models.catalogue import specify
from nearfit.models.hypotheses import wald_test
from nearfit.models.regression.errors import errors_of
from nearfit.models.regression.problem import Problem

KINDS = {
    **{name: {} for name in ("classical", "robust", "hc0", "hc1", "hc2", "hc3", "scpc")},
    "calibrated": {},
    "cluster": {"cluster": "unit,period"},
    "conley": {"cutoff": 15, "time_lags": 1},
    "driscoll-kraay": {},
}
FORMULAS = dict.fromkeys(["poisson", "negbin"], "count ~ a + b") | {"binomial": "I(y > 1) ~ a + b"}
REGRESSIONS = [
    *("ols", "slx", "lag", "error", "durbin", "durbin-error", "sac"),
    *("lag-iv", "error-gmm", "sac-gmm", "panel", "panel-lag", "panel-error", "panel-durbin"),
    *FORMULAS,
]
CASES = [
    *((name, FORMULAS.get(name, "y ~ a + b")) for name in REGRESSIONS),
    *((name, "y ~ a | unit | b ~ z") for name in ("ols", "lag-iv")),
    *((name, "count ~ a + b | period") for name in ("poisson", "sac")),
    ("error-gmm", "y ~ a | b ~ z"),
]


@pytest.fixture(scope="module")
def panel():
    rows, random = scatter(240, 1, "abz"), np.random.default_rng(2)
    rows["period"], rows["unit"] = np.divmod(np.arange(240), 20)
    rows["b"] += rows["z"]
    rows["y"] = spatial_outcome(rows, nf.weights(rows).matrix, random, rho=0.2)
    rows["count"] = random.poisson(np.exp(1 + rows["a"] / 3))
    return rows.assign(w=random.uniform(0.8, 1.2, 240))


@pytest.mark.parametrize(("name", "formula"), CASES)
def test_every_kind_of_errors_serves_every_regression(panel, name, formula):
    """The errors are independent and alike, so all kinds estimate about the same variance."""
    keys = {"time": "period"} | ({"id": "unit"} if name.startswith("panel") else {})
    sample, found = nf.fit(formula, panel, name, case_weights="w", **keys).sample, {}
    for kind, settings in KINDS.items():
        fit = specify([name], {"errors": kind, "case_weights": "w"} | settings)[0].fit(sample)
        summary = fit.summarise()
        impacts = {f"total.{term}": each.total for term, each in summary.impacts.items()}
        quantities = summary.coefficients | summary.spatial | impacts
        assert all(each.low < each.estimate < each.high for each in quantities.values()), kind
        found[kind] = {term: each.se for term, each in quantities.items()}
    found = pd.DataFrame(found)
    ratios = found.drop(columns="classical").div(found["classical"], axis=0)
    assert (abs(np.log(ratios.filter(regex="hc|robust"))) < np.log(1.5)).all(axis=None), ratios
    assert (abs(np.log(ratios)) < np.log(5)).all(axis=None), ratios
    assert (ratios != 1).all(axis=None)


PROCESSES = {
    "lag": {"rho": 0.4},
    "error": {"lambda": 0.4},
    "sac": {"rho": 0.4, "lambda": 0.3},
    "lag-iv": {"rho": 0.4},
    "error-gmm": {"lambda": 0.4},
    "sac-gmm": {"rho": 0.4, "lambda": 0.3},
}
SANDWICHES = {
    "robust": {},
    "cluster": {"cluster": "block"},
    "conley": {"cutoff": 12},
    "scpc": {},
}
ROWS, DRAWS = 250, 80
# Over hundreds of draws, 95% intervals of rho and lambda cover 92% to 95%, and about 91% in sac.
LOWEST_RATE = 0.92


@pytest.mark.parametrize("name", PROCESSES)
def test_intervals_cover_when_the_variance_follows_a_regressor(name):
    rows, random, truth = scatter(ROWS, 3, "aby"), np.random.default_rng(4), PROCESSES[name]
    rows["block"] = rows["east"] // 15 * 10 + rows["north"] // 15
    sample = nf.fit("y ~ a + b", rows).sample
    W, X = sample.graph.matrix.toarray(), sample.X
    lag, error = (np.linalg.inv(np.eye(ROWS) - truth.get(a, 0) * W) for a in ("rho", "lambda"))
    models = [specify([name], {"errors": kind} | more)[0] for kind, more in SANDWICHES.items()]
    kinds = [errors_of(Problem.of(model, sample), np.ones(ROWS)) for model in models]
    # The last is the slope or, with a lag, the total impact.
    nulls = [f"{parameter} = {value}" for parameter, value in truth.items()]
    nulls.append(f"a / (1 - rho) = 1 / (1 - {truth['rho']})" if "rho" in truth else "a = 1")
    covered = []
    for _ in range(DRAWS):
        e = (0.3 + abs(X[:, 1])) * random.normal(size=ROWS)
        drawn = sample.with_outcome(lag @ (X @ [1, 1, -1] + error @ e))
        vars(drawn).update(graph=sample.graph, system=sample.system)
        fit = models[0].fit(drawn)
        if fit.at_bound:  # It has no interval there, which counts as a miss.
            covered.append(np.zeros((len(kinds), len(nulls))))
            continue
        each = (replace(fit).knowing(estimate=fit.estimate, errors=k).uncertainty for k in kinds)
        covered.append([[wald_test(null, u, {}).p > 0.05 for null in nulls] for u in each])
    # SCPC is conservative by design, so only the lower side is held, at three standard errors.
    se = np.sqrt(LOWEST_RATE * (1 - LOWEST_RATE) / DRAWS)
    assert np.mean(covered, axis=0).min() >= LOWEST_RATE - 3 * se


@pytest.mark.parametrize("kind", ["calibrated", *SANDWICHES])
def test_an_impact_has_the_inference_of_its_formula(panel, kind):
    rows = panel.assign(block=panel["unit"])
    result = nf.fit("y ~ a", rows, "sac", errors=kind, **SANDWICHES.get(kind, {}))
    total = result.summarised.impacts["a"].total
    assert result.test(f"a / (1 - rho) = {total.high}").p == pytest.approx(0.05, rel=1e-4)


@pytest.mark.parametrize("name", ["ols", "lag", "lag-iv", "poisson", "panel"])
def test_the_default_shows_the_textbook_and_agrees_with_itself_once_saved(panel, name, tmp_path):
    keys = {"id": "unit", "time": "period"} if name == "panel" else {}
    formula = FORMULAS.get(name, "y ~ a + b")
    result, plain = (nf.fit(formula, panel, name, errors=e, **keys) for e in (None, "classical"))
    found, expected = (pd.concat([r.coefficients, r.spatial]) for r in (result, plain))
    assert list(found) == [*expected, "textbook_se", "textbook_p"]
    np.testing.assert_allclose(found[["textbook_se", "textbook_p"]], expected[["se", "p"]])
    result.save(tmp_path / "model")
    for each in (result, nf.load(tmp_path / "model")):
        np.testing.assert_allclose(np.diag(each.vcov()), found["se"] ** 2)
        assert each.test("b = 0").p == pytest.approx(found["p"]["b"])


def test_a_small_sample_factor_needs_errors_that_have_one(panel):
    with pytest.raises(nf.DataError, match="goes with errors=robust, cluster"):
        nf.fit("y ~ a", panel, "panel", id="unit", time="period", small_sample=False)
