"""Counts by area and month: effects, earlier counts, forecasts and the analysis."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import nearfit as nf
from nearfit.stats.extrapolation import extrapolate

KEYS = {"id": "area", "time": "month", "exposure": "people"}
LAGGED = "crimes ~ x + log1p(L(crimes))"


def draw(areas=20, months=8, lag=0.0, season=0.2, seed=0):
    random = np.random.default_rng(seed)
    level, people = random.normal(1, 0.3, areas), random.uniform(3, 9, areas)
    crimes, rows = np.full(areas, 15), []
    for month in range(-5, months):
        x = random.normal(size=areas)
        eta = level - 0.2 * x + lag * (np.log1p(crimes) - 2.8) + season * np.sin(np.pi * month / 6)
        crimes = random.poisson(people * np.exp(eta))
        columns = {"area": range(areas), "month": month, "people": people, "x": x, "crimes": crimes}
        rows.append(pd.DataFrame(columns))
    return pd.concat(rows[5:], ignore_index=True)


@pytest.mark.parametrize(
    ("effects", "dummies"),
    [("unit", "C(area)"), ("time", "C(month)"), ("both", "C(area)+C(month)")],
)
def test_effects_equal_dummies(effects, dummies):
    frame = draw()
    expected = smf.poisson(f"crimes ~ x + {dummies}", frame, exposure=frame["people"]).fit(disp=0)
    result = nf.fit("crimes ~ x", frame, "poisson", effects=effects, **KEYS)
    assert result.coefficients.loc["x", "estimate"] == pytest.approx(expected.params["x"])
    assert result.fitted.to_numpy() == pytest.approx(np.asarray(expected.predict()), rel=1e-5)


def test_the_bias_of_earlier_counts_is_corrected():
    frame = draw(1500, 12, lag=0.4)
    corrected, plain = (
        nf.fit(LAGGED, frame, "poisson", effects="both", debias=debias, **KEYS).state.beta[-1]
        for debias in (True, False)
    )
    assert plain < 0.35
    assert corrected == pytest.approx(0.4, abs=0.03)


def test_forecasts_follow_the_season_and_roll_earlier_counts_forward():
    frame = draw(30, 27, lag=0.4, season=0.4)
    known, later = frame[frame["month"] < 24], frame[frame["month"] >= 24]
    result = nf.fit(LAGGED, known, "poisson", effects="both", **KEYS)
    new = later.drop(columns="crimes")
    found = result.predict(new, intervals="model")
    totals = found["prediction"].groupby(later["month"]).sum()
    assert totals.to_numpy() == pytest.approx(later.groupby("month")["crimes"].sum(), rel=0.12)
    assert 0.8 < later["crimes"].between(found["low"], found["high"]).mean() < 1
    assert found["flags"].str.contains("are forecasts").equals(later["month"] > 24)
    shuffled = result.predict(new.sample(frac=1, random_state=0), intervals="model")
    assert shuffled["prediction"].sort_index().to_numpy() == pytest.approx(found["prediction"])


def test_a_series_intervals_cover():
    random, t, held = np.random.default_rng(0), np.arange(16.0), []
    for _ in range(100):
        series = random.normal(size=16).cumsum() + random.normal(size=16)
        mean, variance = extrapolate(t[:14], series[:14], t[14:])
        held.append(np.abs(series[14:] - mean) < 1.645 * np.sqrt(variance))
    assert 0.83 < np.mean(held) < 0.97


@pytest.mark.parametrize(("terms", "effects"), [("x", "both"), ("x + month", "unit")])
def test_the_analysis_chooses_the_effects(terms, effects):
    frame = draw().eval("east = area % 5").eval("north = area // 5")
    places = {"coords": ("east", "north"), "crs": "planar"}
    found = nf.analyze(frame, f"crimes ~ {terms}", validate=False, **KEYS, **places)
    assert (found.best.model.name, found.best.model.effects) == ("poisson", effects)


def test_effects_need_their_columns():
    with pytest.raises(nf.DataError, match="`id=COL` `time=COL`"):
        nf.fit("crimes ~ x", draw(), "negbin", effects="unit")
