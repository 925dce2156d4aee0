"""The linear models against spatialreg and spdep; tests/reference/README.md has the sources."""

import pytest
from support import fit_case, reference_cases

OLS_CASES = reference_cases("ols")
ML_CASES = {key: case for key, case in reference_cases("ml").items() if case["model"] != "car"}
RAO_NAMES = {
    "RSerr": "lm_error",
    "RSlag": "lm_lag",
    "adjRSerr": "robust_lm_error",
    "adjRSlag": "robust_lm_lag",
    "SARMA": "sarma",
    "SDM_RSlag": "lm_lag",
    "SDM_adjRSlag": "robust_lm_lag_durbin",
    "SDM_RSWX": "lm_wx",
    "SDM_adjRSWX": "robust_lm_wx",
    "SDM_Joint": "lm_durbin",
    "SDEM_RSerr": "lm_error",
    "SDEM_RSWX": "lm_wx",
    "SDEM_Joint": "lm_durbin_error",
}


def assert_test_matches(found, expected, rel):
    assert found.statistic == pytest.approx(expected["statistic"], rel=rel)
    assert found.df == expected["df"]


@pytest.mark.parametrize("case", OLS_CASES.values(), ids=OLS_CASES)
def test_ols_matches_r(case):
    result, expected = fit_case(case, "ols", errors="classical"), case["results"]
    assert result.coefficients["estimate"].to_dict() == pytest.approx(expected["coef"], rel=1e-8)
    assert result.coefficients["se"].to_dict() == pytest.approx(expected["se"], rel=1e-8)
    for key in ("sigma2", "r2", "adj_r2", "loglik", "aic", "bic"):
        assert result.statistics[key] == pytest.approx(expected[key], rel=1e-9)
    assert result.residuals[:5].tolist() == pytest.approx(expected["residuals"], rel=1e-7)
    tests = result.diagnostics.tests
    moran = expected["moran"]
    assert tests["moran"].statistic == pytest.approx(moran["value"], rel=1e-8)
    for key in ("expected", "variance", "z"):
        assert getattr(tests["moran"], key) == pytest.approx(moran[key], rel=1e-7)
    for key, test in (expected["rs"] | expected["sd_rs"]).items():
        assert_test_matches(tests[RAO_NAMES[key]], test, 1e-7)
        assert tests[RAO_NAMES[key]].p == pytest.approx(test["p"], rel=1e-4, abs=1e-15)
    for key in ("breusch_pagan", "koenker", "jarque_bera"):
        assert_test_matches(tests[key], expected[key], 1e-8)


@pytest.mark.parametrize("case", ML_CASES.values(), ids=ML_CASES)
def test_spatial_model_matches_spatialreg(case):
    result, expected = fit_case(case, errors="classical"), case["results"]
    parameters = [name for name in ("rho", "lambda") if name in expected]
    assert list(result.spatial.index) == parameters
    for name in parameters:
        assert result.spatial.loc[name, "estimate"] == pytest.approx(expected[name], abs=1e-6)
    assert result.coefficients["estimate"].to_dict() == pytest.approx(expected["coef"], rel=1e-4)
    for key in ("sigma2", "loglik", "aic"):
        assert result.statistics[key] == pytest.approx(expected[key], rel=1e-6)
    assert result.residuals[:5].tolist() == pytest.approx(expected["residuals"], rel=1e-4, abs=1e-6)
    assert result.fitted[:5].tolist() == pytest.approx(expected["fitted"], rel=1e-4)

    # On lucas spatialreg has only a numerical Hessian, and with case weights it ignores them in
    # lambda's standard error; the information matrix is the answer in both.
    rel = 1e-2 if "se_information" in expected else 1e-4
    errors = expected.get("se_information") or expected["se"] | {
        name: expected[f"{name}_se"] for name in parameters
    }
    found = result.coefficients["se"].to_dict() | result.spatial["se"].to_dict()
    if "case_weights" in case:
        assert found.pop("lambda") == pytest.approx(0.0714, abs=5e-5)
        del errors["lambda"]
    assert found == pytest.approx(errors, rel=rel)

    tests = result.diagnostics.tests
    for key in expected.keys() & {"lr", "hausman", "lm_residual"}:
        assert_test_matches(tests[key], expected[key], 1e-3 if key == "lm_residual" else 1e-4)
    if "wald" in expected and "case_weights" not in case:
        z = expected[parameters[0]] / errors[parameters[0]]
        assert tests["wald"].statistic == pytest.approx(z**2, rel=2 * rel)
    for kind, values in expected.get("impacts", {}).items():
        found = result.impacts().xs(kind, level="impact")["estimate"].to_dict()
        assert found == pytest.approx(values, rel=1e-4)
    if case["model"] == "slx" and not len(result.graph.islands):
        for kind, values in expected["impacts_spatialreg_se"].items():
            found = result.impacts().xs(kind, level="impact")["se"].to_dict()
            assert found == pytest.approx(values, rel=1e-6)
