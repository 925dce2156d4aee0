"""The moment estimators against spatialreg and spreg; tests/reference/README.md has the sources."""

from functools import cache

import pytest
from support import data_path, reference_cases

import nearfit as nf

ESTIMATORS = {
    "s2sls": ("lag-iv", {"errors": "classical"}),
    "s2sls-white": ("lag-iv", {"errors": "robust"}),
    "s2sls-hac@spreg": ("lag-iv", {"errors": "conley", "neighbours": 12}),
    "gm-error": ("error-gmm", {"errors": "classical"}),
    "gm-combo": ("sac-gmm", {"errors": "classical"}),
    "gmm-error-het@spreg": ("error-gmm", {"errors": "robust"}),
    "gmm-error-het-1c@spreg": ("error-gmm", {"errors": "robust", "step1c": True}),
    "gmm-combo-het@spreg": ("sac-gmm", {"errors": "robust"}),
}
CASES = {
    key: case
    for key, case in reference_cases("gmm", python_peers=True).items()
    if key.partition("/")[2] in ESTIMATORS
}


@cache
def table(name, coords):
    frame = nf.read(data_path(name))
    if coords:
        frame = nf.read(
            frame.drop(columns="geometry", errors="ignore"), coords=coords, crs="planar"
        )
    return frame


@pytest.mark.parametrize("key", CASES)
def test_it_matches_its_peer(key):
    case, kind = CASES[key], key.partition("/")[2]
    (model, options), expected = ESTIMATORS[kind], case["results"]
    weights = f"file:{data_path(case['weights'].removeprefix('file:'))}"
    data = table(case["data"], tuple(case.get("coords", ())))
    fit = nf.fit(
        case["formula"], data, model, weights=weights, lag_intercept=False, **options
    ).state
    # The peers search for lambda, to about 1e-5; two-stage least squares has a closed form.
    tolerance = 1e-6 if model == "lag-iv" else 1e-4
    coefficients = fit.uncertainty.quantities()
    spatial = {name: coefficients.pop(name) for name in fit.spatial}
    assert coefficients.keys() == expected["coef"].keys()
    for term, found in coefficients.items():
        assert found.estimate == pytest.approx(expected["coef"][term], abs=tolerance * found.se)
        assert found.se == pytest.approx(expected["se"][term], rel=tolerance)
    for name, found in spatial.items():
        assert found.estimate == pytest.approx(expected[name], abs=tolerance / 10)
        # R's standard error of lambda is not the estimator's; see docs/peers.md.
        if f"{name}_se" in expected and kind != "gm-error":
            assert found.se == pytest.approx(expected[f"{name}_se"], rel=tolerance)
    if "sigma2" in expected:
        assert fit.sigma2 == pytest.approx(expected["sigma2"], rel=tolerance)
    if "residuals" in expected:
        assert fit.residuals[:5] == pytest.approx(expected["residuals"], rel=tolerance)
        found = fit.tests()["anselin_kelejian"].statistic
        assert found == pytest.approx(expected["anselin_kelejian"], rel=tolerance)
