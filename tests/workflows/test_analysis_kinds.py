"""analyze with absorbed effects, instruments, case weights and any kind of errors."""

import numpy as np
import pytest
from support import county_panel, scatter, spatial_outcome

import nearfit as nf

KEYS = {"id": "county", "time": "year"}
FULL = "y ~ x | county + state:year | price ~ tax"


def test_an_instrumented_panel_is_the_fit_of_its_formula():
    options = {"case_weights": "people", "cluster": "county", **KEYS}
    found = nf.analyze(county_panel(), FULL, **options)
    expected = nf.fit(FULL, county_panel(), **options).coefficients["estimate"]
    np.testing.assert_allclose(found.best.coefficients["estimate"], expected, rtol=1e-7)
    assert found.recommendation.adequate
    assert found.validation.scores["split"].str.startswith("forward").all()
    assert found.verdicts["price"].own.high < 0


def test_weak_instruments_and_unheeded_correlation_call_for_caution():
    def advice(frame, **options):
        return nf.analyze(frame, FULL, validate=False, **KEYS, **options).recommendation

    weak = advice(county_panel(strength=0.05))
    assert not weak.adequate
    assert any("price are weak" in reason for reason in weak.reasons)
    assert not advice(county_panel(rho=0.8), cluster="county").adequate
    assert advice(county_panel(rho=0.8)).adequate
    assert advice(county_panel(rho=0.8), cutoff=3).adequate


@pytest.mark.parametrize(("rho", "expected"), [(0, "panel"), (0.6, "panel-lag")])
def test_a_formulas_effects_become_the_panels(rho, expected):
    formula = "y ~ x + price | county + year"
    found = nf.analyze(county_panel(rho=rho, states=1), formula, validate=False, cutoff=1, **KEYS)
    assert (found.recommended, found.best.model.effects) == (expected, "both")
    assert {fit.to_dict()["errors"] for fit in found.models.values()} == {"conley"}


def test_a_places_own_years_are_not_taken_for_its_neighbours():
    found = nf.analyze(county_panel(), "y ~ x | county", validate=False)
    assert list(found.models) == ["ols"]
    assert "`id=UNIT` `time=PERIOD`" in found.reasons[0]


def simulated(**process):
    frame, random = scatter(300, 1), np.random.default_rng(1)
    frame["y"] = spatial_outcome(frame, nf.weights(frame, "knn:6").matrix, random, **process)
    return frame.assign(z=frame["b"] + random.normal(size=300), w=random.uniform(1, 2, 300))


@pytest.mark.parametrize(
    ("process", "expected"), [({}, "ols"), ({"rho": 0.6}, "lag-iv"), ({"lam": 0.7}, "error-gmm")]
)
def test_with_instruments_the_process_is_found(process, expected):
    found = nf.analyze(simulated(**process), "y ~ a | b ~ z", validate=False)
    assert found.recommended == expected
    assert "Anderson-Rubin 95% set" in found.to_markdown()


def test_models_that_keep_a_singleton_are_drawn_beside_one_that_drops_it():
    frame = simulated(rho=0.6).assign(kind=np.minimum(np.arange(300), 1) * (1 + np.arange(300) % 5))
    found = nf.analyze(frame, "y ~ a + b | kind", validate=False)
    assert (found.recommended, found.best.n, found.models["ols"].n) == ("lag", 300, 299)
    assert all(found.plot(name).axes for name in ("residuals", "moran"))


def test_case_weights_and_errors_reach_every_model():
    found = nf.analyze(simulated(), "y ~ a + b", validate=False, case_weights="w", errors="robust")
    assert [(fit.model.case_weights, fit.model.errors) for fit in found.models.values()] == [
        ("w", "robust")
    ] * 7


def test_counts_with_unit_effects_get_no_filter_and_are_scored_on_later_years():
    formula = "cases ~ x | county + year"
    found = nf.analyze(county_panel(), formula, family="poisson", cluster="county", **KEYS)
    assert list(found.models) == ["poisson"]
    assert found.best.dropped == {"separated group": 6}
    assert found.validation.scores["split"].str.startswith("forward").all()
    assert not any("no fixed effects" in note for note in found.notes)
