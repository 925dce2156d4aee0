"""Absorbed effects, instruments and their errors against R's fixest (tests/reference/fixest.R)."""

import numpy as np
import pytest
from support import data_path, reference_cases

import nearfit as nf
from nearfit.numerics import absorb
from nearfit.space.locations import EARTH_RADIUS

CASES = reference_cases("fixest")
ERRORS = {
    "iid": {"errors": "classical"},
    "hetero": {"errors": "robust"},
    "county": {"cluster": "county"},
    "state": {"cluster": "state"},
    "two_ways": {"cluster": "county,year"},
    "driscoll_kraay": {"errors": "driscoll-kraay", "time": "year", "time_lags": 2},
    # fixest's Earth has a radius of 6,376 km.
    "conley": {"cutoff": 40e3 * EARTH_RADIUS / 6376e3, "cutoff_kernel": "uniform"},
}


@pytest.fixture(scope="module")
def counties():
    return nf.read(data_path("counties.csv"))


def fit(case, data, errors):
    model = {"feols": "ols", "fepois": "poisson"}[case["call"]]
    weights = "people" if case["weighted"] else None
    formula = case["formula"].replace("^", ":")
    return nf.fit(formula, data, model, case_weights=weights, **ERRORS[errors])


def renamed(values):
    return {name.removeprefix("fit_").strip("()"): value for name, value in values.items()}


@pytest.mark.parametrize("solver", ["factorised", "conjugate gradients"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_estimates_and_rows_match(counties, case, solver, monkeypatch):
    if solver != "factorised":
        monkeypatch.setattr(absorb, "_MOST_DENSE_LEVELS", 0)
    result, expected = fit(case, counties, "iid"), case["results"]
    found = result.coefficients["estimate"].to_dict()
    assert found == pytest.approx(renamed(expected["coef"]), rel=1e-6)
    assert result.n == expected["n"] == len(counties) - sum(result.dropped.values())
    for name, value in expected.get("fit", {}).items():
        assert result.statistics[name] == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_errors_match(counties, case):
    answers = {kind: each for kind, each in case["results"]["errors"].items() if each["definite"]}
    assert len(answers) >= len(ERRORS) - 2
    for kind, expected in answers.items():
        state = fit(case, counties, kind).state
        found = state.uncertainty.quantities()
        for name, se in renamed(expected["se"]).items():
            assert found[name].se == pytest.approx(se, rel=1e-4), kind
        # For counts fixest takes the normal distribution, however few the clusters.
        if case["call"] == "feols" or kind == "iid":
            for name, p in renamed(expected["p"]).items():
                assert found[name].p == pytest.approx(p, rel=1e-4, abs=1e-100), kind
        if first := expected["first_stage"]:
            statistic = state.instrument_checks.tests()["first_stage.price"].statistic
            assert statistic == pytest.approx(first["stat"], rel=1e-4), kind


def test_dropped_rows_are_counted_by_reason(counties):
    groups = counties.groupby("county")["count"]
    empty, alone = groups.transform("sum") == 0, groups.transform("size") == 1
    result = nf.fit("count ~ a | county", counties, "poisson")
    expected = {"separated group": empty.sum(), "singleton group": (alone & ~empty).sum()}
    assert result.dropped == expected
    np.testing.assert_array_equal(result.to_frame()["fitted"].isna(), empty | alone)


@pytest.mark.parametrize("workers", [900, 3000], ids=["factorised", "conjugate gradients"])
def test_a_long_chain_of_weakly_linked_effects_is_solved(workers, monkeypatch):
    """Only the gap between a worker's two rows at one plant is free of the effects."""
    monkeypatch.setattr(absorb, "_FEW_CELLS", 1_000_000)
    rows, random = np.arange(3 * workers), np.random.default_rng(0)
    worker, plant = rows // 3, (rows + 1) // 3
    values, expected = random.normal(size=len(rows)), np.zeros(len(rows))
    expected[0::3] = (values[0::3] - values[1::3]) / 2
    expected[1::3] = -expected[0::3]
    effects = absorb.Effects([worker, plant])
    np.testing.assert_allclose(effects.remove(values + 0.1 * plant), expected, atol=1e-6)
    assert effects.rank == 2 * workers
