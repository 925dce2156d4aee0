"""The Gaussian process's default intervals, and a quick version of the false-positive study."""

import runpy

import numpy as np
import pandas as pd
import pytest
from support import TESTS, scatter

import nearfit as nf

STUDY = runpy.run_path(str(TESTS.parent / "benchmarks/false_positives.py"))


def rates(design, draws, *methods):
    chosen = {name: STUDY["METHODS"][name] for name in methods}
    return STUDY["rejections"](STUDY["DESIGNS"][design], draws, chosen)


def test_unequal_spread_fools_gls_and_not_the_default():
    gls, default = rates("error sd exp(x/2)", 40, "GLS", "gp")
    assert default <= 0.16 < gls


def test_unrelated_fields_fool_ols_and_not_the_default():
    ols, scpc, default = rates("n = 80", 40, "OLS, classical", "OLS, SCPC", "gp")
    assert max(scpc, default) <= 0.1 < 0.2 < ols


def test_a_real_slope_is_found():
    assert rates("power at slope 0.4", 30, "gp")[0] >= 0.72  # 85%, less two standard errors


@pytest.mark.parametrize("exact", [True, False])
def test_rare_levels_and_shared_places_get_intervals_no_narrower_than_gls(exact):
    frame = pd.DataFrame(scatter(120, 0))
    frame.loc[60:, ["east", "north"]] = frame.loc[:59, ["east", "north"]].to_numpy()
    frame["kind"] = ["lone", "pair", "pair", *["usual", "common", "common"] * 39]
    frame = nf.read(frame, coords=("east", "north"), crs="planar")
    frame["y"] = frame["a"] + nf.simulate_field(frame, range=20, nugget=0.3, seed=1)
    result, trusting = (
        nf.fit("y ~ a + kind", frame, "gp", exact=exact, errors=errors)
        for errors in ("calibrated", "model")
    )
    assert result.summarised.textbook == trusting.summarised.coefficients
    default, gls = result.coefficients, trusting.coefficients
    np.testing.assert_array_equal(default["estimate"], gls["estimate"])
    widening = (default["high"] - default["low"]) / (gls["high"] - gls["low"])
    assert widening.between(1, 10).all()
    assert (default["p"] >= gls["p"]).all()
    assert ((default["p"] < 0.05) == (default["low"] * default["high"] > 0)).all()
    assert default.loc["a", "p"] < 0.01
