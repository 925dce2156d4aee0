"""Comparing models: the scores, what must not leak, failures, and the command."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from support import scatter, spatial_outcome

import nearfit as nf
from nearfit.models.base import Model
from nearfit.progress import listening
from nearfit.workflows.analysis import runner

FORMULA = "y ~ a + b"


@dataclass(frozen=True)
class Fragile(Model):
    """Least squares that cannot do without the first row, unless it has few rows."""

    name: ClassVar[str] = "fragile"
    title: ClassVar[str] = "Fragile"

    def fit(self, sample):
        if 0 not in sample.design.rows and sample.n >= 200:
            raise ZeroDivisionError("the first row is missing")
        return nf.OLS().fit(sample)


@pytest.fixture(scope="module")
def frame():
    made = scatter(300, 1)
    random = np.random.default_rng(2)
    made["y"] = spatial_outcome(made, nf.weights(made).matrix, random, lam=0.8)
    made["part"] = np.arange(300) % 3
    return made


@pytest.fixture(scope="module")
def found(frame):
    return nf.compare(FORMULA, frame, "ols,error")


def test_least_squares_matches_scikit_learn_on_the_same_folds(frame, found):
    X, y, xy = frame[["a", "b"]], frame["y"], frame[["east", "north"]].to_numpy()
    for split in ("random:5", "blocks:5"):
        chosen = f"model == 'ols' and split == '{split}'"
        rows, score = found.predictions.query(chosen), found.scores.query(chosen).iloc[0]
        assert rows.index.equals(frame.index)
        expected = cross_val_predict(LinearRegression(), X, y, cv=PredefinedSplit(rows["fold"]))
        assert rows["prediction"].to_numpy() == pytest.approx(expected)
        assert score["r2"] == pytest.approx(1 - np.mean((y - expected) ** 2) / y.var(ddof=0))
        assert score["moran"] == pytest.approx(nf.moran(y - expected, nf.weights(frame)).statistic)
        out = (rows["fold"] == 2).to_numpy()
        assert rows["distance"][out].to_numpy() == pytest.approx(cdist(xy[out], xy[~out]).min(1))
        peer = LinearRegression().fit(X[~out], y[~out])
        second = f"{chosen} and fold == 2"
        assert found.coefficients.query(second)["estimate"].tolist()[1:3] == pytest.approx(
            peer.coef_
        )
        fold = found.folds.query(second).iloc[0]
        assert fold["r2"] == pytest.approx(peer.score(X[out], y[out]))
        assert fold["train_r2"] == pytest.approx(peer.score(X[~out], y[~out]))


def test_neighbours_help_near_the_data_more_than_in_a_new_area(found):
    r2 = found.scores.set_index(["purpose", "model"])["r2"]
    assert r2["near the data", "error"] > r2["new area", "error"] + 0.1
    near = found.differences.iloc[0]
    assert (near["model"], near["best"], near["split"]) == ("ols", "error", "random:5")
    assert 0 < near["low"] < near["estimate"] < near["high"]
    assert "lambda" in set(found.coefficients["term"])


def test_a_folds_outcomes_do_not_reach_its_predictions(frame):
    changed = frame.assign(y=frame["y"].where(frame["part"] != 0, 50 * frame["a"]))
    before, after = (
        nf.compare(FORMULA, data, "ols,lag,error", "column:part").predictions
        for data in (frame, changed)
    )
    held, bounds = before.index % 3 == 0, ["prediction", "low", "high"]
    pd.testing.assert_frame_equal(before.loc[held, bounds], after.loc[held, bounds])
    assert (before["prediction"] != after["prediction"])[~held].all()


@pytest.mark.usefixtures("few_refits")
def test_pure_noise_scores_about_zero(frame):
    noise = frame.assign(y=np.random.default_rng(3).normal(size=300))
    assert nf.compare(FORMULA, noise, "ols,lag,durbin").scores["r2"].max() < 0.02


@pytest.mark.usefixtures("few_refits")
def test_the_thread_count_changes_nothing(frame, monkeypatch):
    answers = []
    for threads in "13":
        monkeypatch.setenv("NEARFIT_THREADS", threads)
        answers.append(nf.compare(FORMULA, frame, "ols,lag").to_dict())
    assert answers[0] == answers[1]


def test_one_result_validates_itself_and_tells_its_progress(frame, found):
    steps, result = [], nf.fit(FORMULA, frame, "error")
    with listening(lambda *step: steps.append(step)):
        alone = result.cross_validate()
    assert alone.scores["rmse"].tolist() == found.scores.query("model == 'error'")["rmse"].tolist()
    assert alone.differences.empty
    assert ("Validating on blocks:5", 4, 5) in steps
    assert result.cross_validate("random:3", level=0.5).scores["coverage"].item() < 0.6


def test_a_model_that_fails_in_one_fold_is_named_and_not_scored(frame):
    found = nf.compare(FORMULA, frame, ["ols", Fragile()], "column:part")
    assert found.scores["model"].tolist() == ["ols"]
    (failure,) = found.to_dict()["failures"]
    assert failure["cause"] == "ZeroDivisionError: the first row is missing"
    assert (failure["model"], len(failure["folds"])) == ("fragile", 1)
    assert any("fragile has no score" in note for note in found.notes)
    with pytest.raises(nf.DataError, match="first row is missing"):
        nf.compare(FORMULA, frame, [Fragile()])


def test_a_level_seen_once_is_scored_all_the_same(frame):
    data = frame.assign(kind=["rare", *np.resize(["p", "q"], 299)])
    found = nf.compare("y ~ a + kind", data, "ols", "random:5")
    assert found.scores["n"].item() == 300
    assert any("1 held-out row is flagged" in note for note in found.notes)


def test_without_locations_the_split_is_random_alone(frame):
    found = nf.compare(FORMULA, pd.DataFrame(frame[["y", "a", "b"]]), "ols")
    (score,) = found.to_dict()["scores"]
    assert score["split"] == "random:5"
    assert "moran" not in score
    assert any("No spatial split" in note for note in found.notes)
    with pytest.raises(nf.DataError, match="no figure"):
        found.plot()


def test_a_forward_split_says_which_rows_it_scores(frame):
    data = frame.assign(year=2000 + np.arange(300) % 6)
    found = nf.compare(FORMULA, data, "ols,error", "forward:3", time="year")
    assert found.to_frame()["forward_3_ols_prediction"][data["year"] == 2000].isna().all()
    assert any("only trained on" in note for note in found.notes)
    assert found.plot("folds").legends[0].get_texts()[-1].get_text() == "only trained on"


def test_the_command_writes_json_a_report_and_every_input_row(run, frame, tmp_path):
    data, rows, page = tmp_path / "data.csv", tmp_path / "rows.csv", tmp_path / "page.html"
    table = pd.DataFrame(frame[["y", "a", "b", "east", "north"]])
    table.assign(a=table["a"].mask(table.index == 7)).to_csv(data, index=False)
    command = ["compare", data, FORMULA, "--coords", "east,north", "--crs", "planar", "--models"]
    printed = run.json(*command, "ols,lag", "--predictions", rows, "-o", page)
    assert [score["split"] for score in printed["scores"]] == ["random:5"] * 2 + ["blocks:5"] * 2
    assert len(printed["folds"]) == 20
    assert "rho" in printed["folds"][-1]["parameters"]
    written = pd.read_csv(rows)
    errors = written["y"] - written["blocks_5_lag_prediction"]
    assert errors.index[errors.isna()].tolist() == [7]
    assert errors.abs().mean() == pytest.approx(printed["scores"][-1]["mae"])
    assert all(
        f"figure-{name}" in page.read_text() for name in ("folds", "distance", "differences")
    )
    assert "--level" in run.refused(*command, "ols", "--level", "90")
    assert "blocks" in run.refused(*command, "ols", "--split", "blokcs:5")


@pytest.mark.usefixtures("few_refits")
def test_a_spurious_regression_passes_a_random_split_and_fails_a_spatial_one():
    data, random = scatter(400, 4), np.random.default_rng(5)
    xy = data[["east", "north"]].to_numpy()
    root = np.linalg.cholesky(np.exp(-((cdist(xy, xy) / 40) ** 2)) + 0.01 * np.eye(400))
    r2 = []
    for _ in range(20):
        data["x"], data["y"] = (root @ random.normal(size=(400, 2))).T
        r2.append(nf.compare("y ~ x", data, "ols").scores["r2"])
    near, far = np.transpose(r2)
    assert np.mean(near > 0) >= 0.7
    assert np.mean(far[near > 0] < 0) > 0.5


def test_an_analysis_validates_its_choice_and_fits_a_variogram(frame, found):
    record = nf.analyze(frame, FORMULA).to_dict()
    scores = pd.DataFrame(record["validation"]["scores"])
    assert {"ols", record["recommended"]} < set(scores["model"])
    ours, theirs = (table.query("model == 'ols'")["rmse"] for table in (scores, found.scores))
    assert ours.tolist() == pytest.approx(theirs.tolist())
    assert 3 < record["variogram"]["fit"]["practical_range"] < 60
    assert "validation" not in nf.analyze(frame, FORMULA, validate=False).to_dict()


def test_a_large_analysis_validates_on_patches_as_dense_as_the_data(frame, found, monkeypatch):
    monkeypatch.setattr(runner, "MOST_REFITTED", 100)
    monkeypatch.setattr(runner, "PATCHES", 4)
    large = nf.analyze(frame, FORMULA)
    assert (large.validation.scores["n"] <= 100).all()
    assert any("of the 300 rows" in note for note in large.notes)
    part, whole = (
        c.predictions.query("split == 'random:5'")["distance"].median()
        for c in (large.validation, found)
    )
    assert part < 1.3 * whole


def test_an_analysis_survives_data_too_small_to_validate():
    small = nf.analyze(scatter(4, 7, columns="ya"), "y ~ a", weights="knn:1")
    assert small.validation is None
    assert any("not validated" in note for note in small.notes)
    assert small.recommended in repr(small)
