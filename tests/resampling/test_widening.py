"""Intervals widen by as much as new areas and later periods need, and nowhere else."""

import numpy as np
import pandas as pd
import pytest
from support import scatter

import nearfit as nf
from nearfit.resampling import intervals
from nearfit.resampling.away import area_folds, later_folds
from nearfit.resampling.widening import Widening, covering_size

ENDS = ["low", "high"]


def covered(found, truth):
    return truth.between(found["low"], found["high"]).mean()


def width(found):
    return (found["high"] - found["low"]).mean()


def town(seed, n=1200, field=1.0):
    """A smooth field, and which rows lie in three squares of the map."""
    frame, random = scatter(n, seed, "ae"), np.random.default_rng([seed, 1])
    waves = frame[["east", "north"]].to_numpy() @ random.normal(0, 0.2, (2, 40))
    smooth = np.cos(waves + random.uniform(0, 7, 40)).sum(axis=1) / np.sqrt(20)
    frame["y"] = frame["a"] + field * smooth + 0.3 * frame["e"]
    square = frame["east"] // 25 * 4 + frame["north"] // 25
    return frame, square.isin(random.choice(16, 3, replace=False))


def drifting(seed, units=60, periods=13):
    random, (unit, t) = np.random.default_rng(seed), np.indices((units, periods)).reshape(2, -1)
    x, noise = random.normal(size=(2, len(t)))
    trends = random.normal(0, 0.3, units)[unit] * t
    return pd.DataFrame({"unit": unit, "t": t, "x": x, "y": x + trends + noise / 2})


def test_a_new_area_is_covered_and_rows_near_the_data_keep_their_width():
    plain, wide, growth = [], [], []
    for seed in range(12):
        frame, new = town(seed)
        near = ~new & (frame.index % 8 == 0)
        result = nf.fit("y ~ a", frame[~new & ~near], "error")
        own, found = result.predict(frame, intervals="model"), result.predict(frame)
        plain.append(covered(own[new], frame["y"][new]))
        wide.append(covered(found[new], frame["y"][new]))
        growth.append(width(found[near]) / width(own[near]))
    assert np.mean(growth) < 1.02
    assert np.mean(plain) < 0.7
    assert 0.87 < np.mean(wide) < 0.93


def test_a_right_model_hardly_widens():
    ratios = []
    for seed in range(6):
        frame, new = town(seed, field=0)
        result = nf.fit("y ~ a", frame[~new])
        own = result.predict(frame[new], intervals="model")
        ratios.append(width(result.predict(frame[new])) / width(own))
    assert np.mean(ratios) < 1.1


@pytest.mark.parametrize(("formula", "model"), [("y ~ x", "panel"), ("y ~ x | unit", "ols")])
def test_later_periods_of_drifting_units_are_covered(formula, model):
    plain, wide = [], []
    for frame in map(drifting, range(8)):
        result = nf.fit(formula, frame[frame["t"] < 10], model, id="unit", time="t")
        own, found = result.predict(frame, intervals="model"), result.predict(frame)
        later = frame["t"] >= 10
        plain.append(covered(own[later], frame["y"][later]))
        wide.append(covered(found[later], frame["y"][later]))
        pd.testing.assert_frame_equal(found[~later], own[~later])
    assert np.mean(plain) < 0.85
    assert 0.87 < np.mean(wide) < 0.94


def test_later_sales_in_a_rising_market_are_covered():
    rates = []
    for seed in range(3):
        sales = scatter(1500, seed, "ae").assign(month=np.arange(1500) // 25)
        sales["price"] = np.exp(12 + 0.2 * sales["a"] + 0.1 * sales["e"] + 0.01 * sales["month"])
        earlier, later = sales[:1200], sales[1200:]
        options = {"time": "month", "model": "baseline", "cross_fit": False}
        found = nf.value("log(price) ~ a", earlier, parcels=later, **options).values
        rates.append(covered(found, later["price"]))
        widths = np.log(found["high"] / found["low"]).groupby(later["month"]).mean()
        assert widths.iloc[-1] > 1.2 * widths.iloc[0]
    assert 0.87 < np.mean(rates) < 0.94


def test_nothing_is_refitted_for_rows_among_the_data(monkeypatch):
    frame, new = town(0)
    monkeypatch.setattr(intervals, "learn_widening", lambda *_: pytest.fail("It refitted."))
    result = nf.fit("y ~ a", frame[~new].assign(t=frame.index[~new] % 5), "error", time="t")
    assert result.predict(frame[~new].assign(t=4))["low"].notna().all()


def test_a_row_has_one_interval_whatever_comes_with_it_and_after_saving(tmp_path):
    frame, new = town(1, n=600)
    first, second = (nf.fit("y ~ a", frame[~new], "error") for _ in range(2))
    second.save(tmp_path / "model")
    loaded = nf.load(tmp_path / "model")
    assert "model by remoteness" in vars(loaded)["widenings"]
    for kind in (None, "conformal"):
        some = first.predict(frame[new][::7], intervals=kind)[ENDS]
        np.testing.assert_allclose(loaded.predict(frame[new], intervals=kind)[ENDS][::7], some)


def test_widened_counts_stay_whole_and_possible():
    frame, new = town(2, n=600)
    frame["k"] = np.random.default_rng(0).binomial(20, 1 / (1 + np.exp(-frame["y"])))
    frame["n"] = 20
    result = nf.fit("k ~ a", frame[~new], "binomial", trials="n", filter="polynomial")
    found = result.predict(frame[new])[ENDS]
    assert width(found) > width(result.predict(frame[new], intervals="model"))
    assert found.isin(range(21)).all(axis=None)


def test_a_large_sample_is_tried_on_a_part():
    frame = scatter(30_000, 0).assign(t=np.arange(30_000) % 20)
    sample = nf.fit("a ~ b", frame, time="t").sample
    for fold in (*area_folds(sample), *later_folds(sample)):
        assert 7_000 < len(fold.train) + len(fold.test) + len(fold.control) < 9_000
        assert fold.hidden[fold.test].all()
        assert not fold.hidden[fold.train].any()


def test_rows_that_miss_together_count_as_one():
    sizes = np.arange(1.0, 20)
    assert covering_size(sizes, np.arange(19), 0.9) == 18
    assert covering_size(np.repeat(sizes, 50), np.repeat(np.arange(19), 50), 0.9) == 18
    assert covering_size(np.arange(1.0, 1000), np.arange(999) % 9, 0.9) == 900


def test_a_damaged_widening_is_refused():
    with pytest.raises(ValueError, match="no curve"):
        Widening(np.array([0.0, 2, 1]), np.ones(3)).check()
