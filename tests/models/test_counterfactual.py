"""Counterfactuals against dense inverses and predictions, and the tables that users give them."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import county_panel, scatter, spatial_outcome

import nearfit as nf
from nearfit.models.whatif import intervals
from nearfit.report.describe.pages import describe

AT = [3, 7, 40, 41]


@cache
def places(n=120):
    frame, random = scatter(n, 1), np.random.default_rng(2)
    frame["size"], frame["kind"] = random.uniform(1, 9, n), random.choice(["p", "q"], n)
    frame["code"], frame["zone"] = [f"{i:05}" for i in range(n)], np.arange(n) % 6
    frame["y"] = spatial_outcome(frame, nf.weights(frame, "knn:5").matrix, random, 0.5, theta=0.5)
    frame["count"] = random.poisson(frame["size"] * np.exp(0.4 * frame["a"] + frame["zone"] / 6))
    return frame


def raised(frame, at=AT):
    return frame.assign(a=frame["a"] + np.isin(np.arange(len(frame)), at))


def slopes(function, at):
    steps = 1e-6 * np.eye(len(at))
    return np.column_stack([(function(at + h) - function(at - h)) / 2e-6 for h in steps])


def estimates(result):
    return pd.concat([result.coefficients, result.spatial])["estimate"]


@pytest.mark.parametrize("model", ["ols", "slx", "lag", "error", "durbin", "sac", "lag-iv"])
def test_changes_and_errors_follow_the_dense_inverse(model):
    old = places()
    new = raised(old)
    new.loc[[7, 9], ["size", "kind"]] = 4.0, "q"
    result = nf.fit("y ~ a * b + log(size) + kind + offset(size)", old, model, errors="classical")
    W, named = result.graph.matrix.toarray(), estimates(result)

    def expected(frame, p):
        terms = {"a": frame.a, "a:b": frame.a * frame.b, "log(size)": np.log(frame["size"])}
        terms[next(name for name in p.index if name.startswith("kind"))] = frame.kind == "q"
        trend = sum(p[k] * x + p.get(f"lag.{k}", 0) * (W @ x) for k, x in terms.items())
        return np.linalg.solve(np.eye(len(W)) - p.get("rho", 0) * W, trend + frame["size"])

    def change(p):
        return expected(new, p) - expected(old, p)

    found, G, V = result.counterfactual(new), slopes(change, named), result.vcov().to_numpy()
    np.testing.assert_allclose(found.rows["change"], change(named), atol=1e-10)
    np.testing.assert_allclose(found.rows["se"], np.sqrt((G @ V * G).sum(1)), atol=1e-7)
    mask = old.index.isin([*AT, 9])
    assert (found.rows["changed"] == mask).all()
    for name, among in {"changed": mask, "rest": ~mask, "total": mask | ~mask}.items():
        g = among @ G
        assert found.parts[name].estimate == pytest.approx(among @ change(named), abs=1e-9)
        assert (found.parts[name].se or 0) == pytest.approx(np.sqrt(g @ V @ g), abs=1e-6)


def test_a_rise_everywhere_is_the_total_impact_with_its_calibrated_interval():
    result = nf.fit("y ~ a + b", places(), "durbin")
    total = result.counterfactual(places()[["a"]] + 1).sums.loc["total"]
    wanted = result.impacts().loc["a", "total"]
    np.testing.assert_allclose(total.drop("p") / result.n, wanted.drop("p"), rtol=1e-6)


def test_several_lags_and_a_spline():
    old, new = places(), raised(places())
    result = nf.fit("y ~ bs(a, df=4) + b", old, "lag-iv", lags="near=knn:5,far=knn:20")
    rho = result.spatial["estimate"]
    M = sum(r * nf.weights(old, f"knn:{k}").matrix for r, k in zip(rho, (5, 20), strict=True))
    encode = result.sample.design.encoder.encode
    push = (encode(new).X - encode(old).X) @ result.coefficients["estimate"].to_numpy()
    rows = result.counterfactual(new).rows
    np.testing.assert_allclose(rows["change"], np.linalg.solve(np.eye(120) - M, push), atol=1e-10)
    assert ((rows["low"] < rows["change"]) & (rows["change"] < rows["high"])).all()


def test_counts_are_in_events_and_absorbed_levels_keep_their_error():
    old = places()
    new = raised(old).assign(size=old["size"] * (1 + (old.index == 7)))
    options = {"exposure": "size", "errors": "classical", "lagged": "a"}
    dummies = nf.fit("count ~ a + C(zone)", old, "poisson", **options)
    W, beta = dummies.graph.matrix, estimates(dummies).to_numpy()

    def change(p):
        def mean(f):
            X = np.column_stack([np.ones(120), f.a, np.eye(6)[f.zone][:, 1:], W @ f.a])
            return f["size"].to_numpy() * np.exp(X @ p)

        return mean(new) - mean(old)

    G, V = slopes(change, beta), dummies.vcov().to_numpy()
    absorbed = nf.fit("count ~ a | zone", old, "poisson", **options)
    for result, small_sample in ((dummies, 1e-5), (absorbed, 0.035)):
        found = result.counterfactual(new)
        np.testing.assert_allclose(found.rows["change"], change(beta), atol=1e-5)
        errors = np.sqrt((G @ V * G).sum(1))
        np.testing.assert_allclose(found.rows["se"], errors, rtol=small_sample, atol=1e-7)
        assert found.parts["total"].se == pytest.approx((G @ V @ G.T).sum() ** 0.5, small_sample)


def test_a_yes_or_no_changes_by_its_chance():
    old = places().assign(yes=lambda f: f.y > f.y.median())
    result = nf.fit("yes ~ a", old, "binomial")
    level, slope = result.coefficients["estimate"]
    wanted = special.expit(level + slope * raised(old).a) - special.expit(level + slope * old.a)
    np.testing.assert_allclose(result.counterfactual(raised(old)).rows["change"], wanted, atol=1e-9)


def test_a_panel_is_matched_by_unit_and_period():
    panel = county_panel(rho=0.4)
    result = nf.fit("y ~ x", panel, "panel-lag", id="county", time="year")
    given = pd.DataFrame({"County": [5], "year": ["2012"], "x": [3.0]})
    here = ((panel.county == 5) & (panel.year == 2012)).to_numpy()
    p, W = estimates(result), result.sample.graph.matrix.toarray()
    wanted = np.linalg.solve(np.eye(len(W)) - p["rho"] * W, here * (3 - panel.x) * p["x"])
    found = result.counterfactual(given)
    np.testing.assert_allclose(found.rows["change"], wanted, atol=1e-10)
    (drawn,) = describe(found).figures["change"].draw().panels
    assert (len(drawn.values), drawn.values.sum()) == (48, pytest.approx(wanted.sum()))
    with pytest.raises(nf.DataError, match=r"any of several fitted rows.*'year'"):
        result.counterfactual(given.drop(columns="year"))


@pytest.mark.parametrize("blank", [0, 30])
def test_a_neighbour_term_moves_as_a_lagged_one_does(blank, tmp_path):
    """Rows without an outcome are still neighbours, and so their change counts."""
    old = places().assign(y=lambda f: f.y.mask(f.index < blank))
    W = nf.weights(old, "knn:6").matrix
    step = (raised(old).a - old.a).to_numpy()
    nf.fit("y ~ a + W(a)", old).save(tmp_path / "model")
    fits = [nf.fit("y ~ a + W(a)", old), nf.fit("y ~ a", old, "slx"), nf.load(tmp_path / "model")]
    _, own, lagged = fits[0].coefficients["estimate"]
    found = [result.counterfactual(raised(old)) for result in fits]
    for each in found:
        np.testing.assert_allclose(
            each.rows["change"], (own * step + lagged * (W @ step))[blank:], atol=1e-9
        )
        np.testing.assert_allclose(each.sums, found[0].sums, rtol=1e-5)
    np.testing.assert_allclose(*(each.spillover("a", [40, 41]) for each in fits[:2]), atol=1e-6)


def test_an_earlier_outcome_carries_the_change_on():
    panel = county_panel()
    result = nf.fit("y ~ x + L(y)", panel, id="county", time="year", errors="classical")
    given = pd.DataFrame({"county": [5], "year": [2012], "x": [3.0]})
    rows = result.sample.frame
    since = (rows.year - 2012).where((rows.county == 5) & (rows.year >= 2012)).to_numpy()
    step = 3 - rows.x[since == 0].item()

    def change(p):
        return np.nan_to_num(step * p[1] * p[2] ** since)

    beta, found = estimates(result).to_numpy(), result.counterfactual(given)
    G, V = slopes(change, beta), result.vcov().to_numpy()
    np.testing.assert_allclose(found.rows["change"], change(beta), atol=1e-10)
    np.testing.assert_allclose(found.rows["se"], np.sqrt((G @ V * G).sum(1)), atol=1e-6)


def test_what_the_effects_absorb_cannot_be_changed():
    old = places().assign(rate=lambda f: f.zone**2)
    result = nf.fit("y ~ a + rate | zone", old)
    with pytest.raises(nf.DataError, match="'rate', which the fixed effects absorb"):
        result.counterfactual(old[["rate"]] + 1)
    with pytest.raises(nf.DataError, match="another zone"):
        result.counterfactual(old.loc[[3], ["zone"]] + 1)


def test_every_form_of_the_table_gives_one_answer(tmp_path):
    old = places().drop(columns="geometry").assign(y=lambda f: f.y.mask(f.index == 1))
    options = {"coords": ("east", "north"), "crs": "planar", "id": "code", "where": "zone < 5"}
    result = nf.fit("y ~ dense + b", old, "lag", define="dense = scale(a / size)", **options)
    new = raised(old, [3, 7, 40])
    wanted = result.counterfactual(new).rows
    assert wanted.index[wanted["changed"]].tolist() == [3, 7, 40]
    p, ratio = estimates(result), (old.a / old["size"]).std()
    push = (p["dense"] * (new.a - old.a) / old["size"] / ratio)[wanted.index]
    pulled = wanted["change"] - p["rho"] * result.graph.lag(wanted["change"].to_numpy())
    np.testing.assert_allclose(pulled, push, atol=1e-9)
    few = new.loc[[40, 3, 7]]
    few[["code", "a"]].astype({"code": int}).to_csv(tmp_path / "few.csv", sep=";", index=False)
    new.drop(columns="code").to_csv(tmp_path / "all.csv", index=False)
    stale = result.sample.source.assign(a=new.a)
    forms = [few, few[["a"]], few["a"], few.set_index("code")[["a"]], new[::-1], stale]
    for given in [*forms, tmp_path / "few.csv", tmp_path / "all.csv"]:
        pd.testing.assert_frame_equal(result.counterfactual(given).rows, wanted)
    result.save(tmp_path / "model")
    loaded = nf.load(tmp_path / "model")
    for given in (few, new):
        pd.testing.assert_frame_equal(loaded.counterfactual(given).rows, wanted)
    with pytest.raises(nf.DataError, match="does not hold 'size'"):
        loaded.counterfactual(few[["code", "a"]])
    with pytest.raises(nf.DataError, match="dense was changed at code 00003"):
        result.counterfactual(few.assign(dense=9.0).sort_index())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda f: f.loc[[3], ["a"]].set_axis([999]), "999.*cannot be found"),
        (lambda f: f.loc[[3, 3], ["a"]], "twice"),
        (lambda f: f.loc[AT].reset_index(drop=True), "numbered afresh"),
        (lambda f: f.loc[AT, ["a", "y"]].reset_index(drop=True), "numbered afresh"),
        (lambda f: f.loc[AT].assign(east=0.0), "keep their places"),
        (lambda f: f.loc[AT].assign(a=np.nan), "a is blank in 4"),
        (lambda f: f.loc[AT].assign(kind="new"), "unseen level"),
        (lambda f: f.loc[AT].assign(size=0), "undefined log"),
        (lambda f: f.loc[AT, ["a"]].assign(a="many"), "where a number is needed"),
        (lambda f: f.loc[AT, ["a"]].assign(sizes=3), "Did you mean 'size'"),
        (lambda f: f.loc[AT, ["zone"]], "none of the model's columns"),
        (lambda f: f[:0], "empty"),
    ],
)
def test_what_is_unmatched_or_ambiguous_is_refused(given, message):
    with pytest.raises(nf.DataError, match=message):
        nf.fit("y ~ a + log(size) + kind", places()).counterfactual(given(places()))


def test_a_part_of_a_file_needs_an_id(tmp_path):
    places().loc[AT, ["a"]].to_csv(tmp_path / "few.csv", index=False)
    with pytest.raises(nf.DataError, match="nothing says which is which"):
        nf.fit("y ~ a", places()).counterfactual(tmp_path / "few.csv")


def test_spillover_is_a_counterfactual_at_any_number_of_places():
    result = nf.fit("y ~ a + b", places(), "durbin", id="code")
    codes = places()["code"][AT]
    wanted = result.counterfactual(raised(places())).rows["change"]
    for at in (codes, codes.tolist(), places().index.isin(AT)):
        np.testing.assert_allclose(result.spillover("a", at), wanted, atol=1e-8)
    assert "each of 4 places" in result.plot("spillover", name="a", at=codes).get_suptitle()


def test_rows_that_borrow_a_law_are_close_to_their_own(monkeypatch):
    old = places()
    result = nf.fit("y ~ a * b + size", old, "slx")
    found = result.counterfactual(old[["a", "b", "size"]] * 1.5)
    monkeypatch.setattr(intervals, "_MOST_LAWS", 24)
    exact = [found.uncertainty.quantity(0.0, g).high for g in found.reaction.gradients]
    ratios = (found.rows["high"] - found.rows["change"]) / exact
    assert np.quantile(ratios, 0.05) > 0.97
    assert ratios.median() < 1.25


def test_intervals_cover_near_and_far():
    old, random = places(), np.random.default_rng(0)
    graph = nf.weights(old, "knn:5")
    truth = np.linalg.solve(np.eye(120) - 0.5 * graph.matrix, raised(old).a - old.a)
    far, covered = (truth > 0) & (truth < 1e-3), []
    for _ in range(40):
        drawn = old.assign(y=spatial_outcome(old, graph.matrix, random, 0.5))
        result = nf.fit("y ~ a + b", drawn, "lag", weights=graph, errors="classical")
        found = result.counterfactual(raised(old)[["a"]])
        inside = found.rows["low"].le(truth) & found.rows["high"].ge(truth)
        rest = found.parts["rest"]
        rest = rest.low < np.delete(truth, AT).sum() < rest.high
        covered.append([inside[AT].mean(), inside[far].mean(), rest])
    assert np.sum(covered, axis=0).min() >= stats.binom.ppf(0.005, 40, 0.95)


def test_it_prints_draws_and_reports(tmp_path):
    found = nf.fit("y ~ a + b", places(), "lag").counterfactual(raised(places()))
    assert "in the 4 rows changed" in " ".join(str(found).split())
    record = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert record["rest"]["low"] == found.sums.loc["rest", "low"]
    assert len(describe(found).figures["change"].draw().panels[0].marked) == 4
    found.report(tmp_path / "page.html")
    assert 'id="figure-change"' in (tmp_path / "page.html").read_text("utf-8")
