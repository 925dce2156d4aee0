"""Stacks: their weights, and the honesty of their scores."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from support import scatter

import nearfit as nf
from nearfit.models.learners.stack import blend_weights


def rows(n=240):
    frame = scatter(n, 0, columns="abe")
    frame["y"] = 6 * frame.a + 2 * np.sin(frame.east / 12) + frame.e / 3
    return frame


def test_the_weights_are_the_best_that_are_not_negative_and_sum_to_one():
    random = np.random.default_rng(0)
    errors = random.normal(size=(200, 3)) * [1, 2, 3]
    errors = np.column_stack([errors, 2 * errors[:, 0]])
    peer = minimize(
        lambda w: np.mean((errors @ w) ** 2),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    )
    for unit in (1e-9, 1, 1e9):
        np.testing.assert_allclose(blend_weights(errors * unit), peer.x, atol=1e-5)
    assert blend_weights(errors)[3] == 0


def test_it_blends_its_members_and_reports_their_held_out_scores():
    old, new = rows()[:200], rows()[200:]
    members = ["ols", nf.ExtraTrees(trees=20), nf.ExtraTrees(trees=5, leaf=90)]
    result = nf.fit("y ~ a + b", old, nf.Stack(members))
    found = result.to_dict()["members"]
    assert list(found) == ["ols", "ert", "ert (2)"]
    assert (found["ert (2)"]["weight"], len(result.state.parts)) == (0, 2)
    scores = nf.compare("y ~ a + b", old, ["ols"], split="random:5").scores
    assert found["ols"]["r2"] == pytest.approx(scores["r2"].iloc[0])
    alone = [nf.fit("y ~ a + b", old, m).predict(new, level=None)["prediction"] for m in members]
    expected = np.average(alone, axis=0, weights=[own["weight"] for own in found.values()])
    np.testing.assert_allclose(result.predict(new, level=None)["prediction"], expected)
    assert "(out-of-fold)" in str(result)


def test_a_units_outcomes_do_not_move_its_members_fitted_values():
    frame = rows().assign(unit=np.arange(240) // 2)
    own, model = (frame.unit == 7).to_numpy(), nf.Stack(["ols", nf.RandomForest(trees=5)])
    before, after = (
        nf.fit("y ~ a + b", data, model, id="unit").state.held_out
        for data in (frame, frame.assign(y=frame.y + 50 * own))
    )
    np.testing.assert_allclose(after[own], before[own])


def test_rows_that_are_never_held_out_are_not_scored():
    frame = rows().assign(year=2000 + np.arange(240) // 20)
    result = nf.fit("y ~ a + b", frame, nf.Stack("ols,lm", split="forward:3"), time="year")
    assert result.fitted.notna().all()
    assert any("never held out" in note for note in result.notes)


def test_a_stack_split_by_a_column_saves_it(tmp_path):
    frame = rows().assign(town=np.arange(240) % 3)
    result = nf.fit("y ~ a", frame, nf.Stack("ols,lm", split="column:town"))
    result.save(path := tmp_path / "m.nearfit")
    assert nf.load(path).cross_validate("random:2").scores["r2"].min() > 0.5


def test_a_member_that_fails_is_named():
    unplaced = pd.DataFrame(rows()[["y", "a"]].to_numpy(), columns=["y", "a"])
    with pytest.raises(nf.DataError, match="member lag"):
        nf.fit("y ~ a", unplaced, nf.Stack("ols,lag"))
    with pytest.raises(nf.DataError, match="needs members"):
        nf.Stack([])
