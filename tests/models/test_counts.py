"""Count and binary regression, against R, textbook formulas and simulated truth."""

import numpy as np
import pytest
from scipy import optimize, special, stats
from support import data_path, reference_cases, scatter

import nearfit as nf
from nearfit.models.regression.counts.response import _NODES, CountPrediction
from nearfit.report.describe.pages import describe
from nearfit.report.document import Figure
from nearfit.stats.rates import standardised_rates

CASES = reference_cases("counts")


def places(n=300, seed=0):
    frame = scatter(n, seed)
    frame["people"] = np.random.default_rng(seed).integers(20, 400, n)
    frame["hill"] = np.sin(frame["east"] / 20) * np.cos(frame["north"] / 25)
    return frame


def counted(frame, seed=1, hill=0.0, theta=None):
    random = np.random.default_rng(seed)
    mean = frame["people"] * np.exp(-4 + 0.3 * frame["a"] + hill * frame["hill"])
    if theta:
        mean = mean * random.gamma(theta, 1 / theta, len(frame))
    return frame.assign(y=random.poisson(mean))


@pytest.mark.parametrize("name", CASES)
def test_it_matches_r(name):
    case, (model, *smooth) = CASES[name], name.split("/")[1].split("-")
    options, expected = {"errors": "classical"}, case["results"]
    if smooth:
        options |= {"filter": "spline", "coords": ("x", "y"), "crs": "planar"}
        options |= {"knots": 3, "penalised": False} if len(smooth) == 2 else {"knots": 5}
    formula = f"{case['formula']} + offset({case['offset']})"
    result = nf.fit(formula, data_path(case["data"]), model, **options)
    # mgcv maximises the Laplace form of REML, and nearfit that of the working regression.
    close = 0.03 if smooth == ["te"] else 1e-4 if smooth else 1e-6
    for column, key in (("estimate", "coef"), ("se", "se")):
        assert result.coefficients[column].to_dict() == pytest.approx(expected[key], rel=close)
    assert list(result.fitted[:5]) == pytest.approx(expected["fitted"], rel=close)
    for key in ("loglik", "aic", "deviance"):
        assert result.statistics[key] == pytest.approx(expected[key], rel=close)
    if "theta_se" in expected:
        theta = result.summarised.details["theta"]
        assert theta.estimate == pytest.approx(expected["theta"], rel=1e-6)
        assert theta.se == pytest.approx(expected["theta_se"], rel=1e-4)


def test_binomial_and_its_errors_match_the_textbook():
    frame = places(120)
    m, X = frame["people"].to_numpy(), np.column_stack([np.ones(120), frame["a"]])
    y = np.random.default_rng(1).binomial(m, special.expit(X @ [-1, 0.5] + 0.3 * frame["b"]))
    beta = optimize.root(lambda b: X.T @ (y - m * special.expit(X @ b)), [0, 0], tol=1e-13).x
    p = special.expit(X @ beta)
    e, v = y - m * p, m * p * (1 - p)
    bread = np.linalg.inv((X.T * v) @ X)
    expected = {
        "classical": bread,
        "quasi": bread * np.sum(e**2 / v) / 118,
        "robust": bread @ (X.T * e**2) @ X @ bread * 120 / 118,
    }
    for errors, covariance in expected.items():
        result = nf.fit("y ~ a", frame.assign(y=y), "binomial", trials="people", errors=errors)
        np.testing.assert_allclose(result.coefficients["estimate"], beta, rtol=1e-8)
        np.testing.assert_allclose(result.coefficients["se"], np.diag(covariance) ** 0.5, rtol=1e-7)
        assert ("too small" in " ".join(result.notes)) == (errors == "classical")
    assert result.statistics["loglik"] == pytest.approx(stats.binom.logpmf(y, m, p).sum())
    assert result.to_dict()["odds_ratios"]["a"]["estimate"] == pytest.approx(np.exp(beta[1]))


def test_added_events_are_changes_in_the_total_with_delta_method_errors():
    frame = counted(places()).assign(kind=lambda f: np.where(f["b"] > 0, "town", "farm"))
    result = nf.fit(
        "y ~ a + kind", frame, "poisson", exposure="people", lagged="all", errors="quasi"
    )
    W, people = result.graph.matrix, frame["people"].to_numpy()
    a, town = frame["a"].to_numpy(), (frame["kind"] == "town").to_numpy(float)
    assert list(result.coefficients.index[:3]) == ["Intercept", "a", "kind[T.town]"]

    def total(beta, a, town):
        return people @ np.exp(np.column_stack([a**0, a, town, W @ a, W @ town]) @ beta)

    effects = {
        "a": lambda b: (total(b, a + 1e-4, town) - total(b, a - 1e-4, town)) / 2e-4,
        "kind[town]": lambda b: total(b, a, a**0) - total(b, a, 0 * a),
    }
    beta = result.state.beta
    for name, effect in effects.items():
        found, gradient = result.to_dict()["added_events"][name], optimize.approx_fprime
        slope = gradient(beta, effect, 1e-5)
        assert found["estimate"] == pytest.approx(effect(beta), rel=1e-6)
        assert found["se"] ** 2 == pytest.approx(slope @ result.state.covariance @ slope, rel=1e-3)


def test_the_population_at_risk_gets_no_added_events_of_its_own():
    frame = counted(places()).assign(poor=lambda f: f["people"] * special.expit(f["a"]))
    share = "y ~ I(poor / people)"
    for result in (
        nf.fit(share, frame, "poisson", exposure="people"),
        nf.fit(f"{share} + offset(log(people))", frame, "poisson"),
        nf.fit(share, frame, "binomial", trials="people"),
        nf.fit("I(y / people) ~ I(poor / people)", frame, population="people"),
    ):
        assert list(result.to_dict()["added_events"]) == ["poor"]


def test_standardised_rates_vary_alike_in_small_and_large_places():
    random, people = np.random.default_rng(0), np.repeat([200.0, 20_000.0], 2000)
    z = standardised_rates(random.poisson(people * random.gamma(20, 0.01 / 20, 4000)), people)
    assert z.reshape(2, -1).std(axis=1) == pytest.approx([1, 1], abs=0.07)


def test_the_report_maps_rates_and_does_not_ask_counts_to_be_normal():
    frame = counted(places())
    document = describe(nf.fit("y ~ a", frame, "poisson", exposure="people"))
    figures = {b.name: b for s in document.sections for b in s.blocks if isinstance(b, Figure)}
    assert figures["outcome"].title == "The outcome, y per 100 at risk"
    drawn = figures["outcome"].draw().panels[0].values
    assert np.sort(drawn) == pytest.approx(np.sort(100 * frame["y"] / frame["people"]))
    assert "qq" not in figures


def test_a_family_without_its_model_points_to_the_model():
    with pytest.raises(nf.DataError, match="`model=poisson`"):
        nf.fit("y ~ a", counted(places()), family="poisson")


def test_the_tests_keep_their_size_and_intervals_cover():
    frame, found = places(150), []
    graph = nf.weights(frame, "knn:6")
    for seed in range(100):
        result = nf.fit(
            "y ~ a",
            counted(frame, seed),
            "poisson",
            exposure="people",
            weights=graph,
            errors="classical",
        )
        low, high = result.coefficients.loc["a", ["low", "high"]]
        found.append([*(result.tests["p"] < 0.05), not low < 0.3 < high])
    assert np.mean(found, axis=0).max() <= 0.1


def test_the_tests_find_what_is_there():
    tests = nf.fit("y ~ a", counted(places(), hill=0.8), "poisson", exposure="people").tests
    assert tests.loc[["moran", "overdispersion"], "p"].max() < 1e-4


def test_fractions_are_never_rounded():
    data, formula = nf.read(data_path("ny8.gpkg")), "Cases ~ PCTAGE65P"
    result = nf.fit(formula, data, "poisson", exposure="POP8", errors="quasi")
    assert result.fitted.sum() == pytest.approx(data["Cases"].sum())
    assert "aic" not in result.statistics
    assert "quasi-likelihood" in " ".join(result.notes)
    with pytest.raises(nf.DataError, match="Cases has fractions"):
        nf.fit(formula, data, "negbin", exposure="POP8")


@pytest.mark.parametrize(
    ("formula", "model", "options", "message"),
    [
        ("I(y - 1) ~ a", "poisson", {}, "is negative"),
        ("y ~ a", "poisson", {"exposure": "b"}, "exposure, 'b', is zero or negative"),
        ("y ~ a", "binomial", {}, "y is above 1"),
        ("people ~ a", "binomial", {"trials": "t", "define": ["t = y + 1"]}, "exceeds its trials"),
        ("I(y / people) ~ a", "binomial", {"trials": "people"}, "looks like a share"),
        ("I(b > 0) ~ a + c", "binomial", {"define": ["c = 1000 * b"]}, "Separation.* by c,"),
        ("I(y * (b < 1)) ~ a + c", "poisson", {"define": ["c = b >= 1"]}, "Separation.* by c"),
        ("I(y * (b < 1)) ~ a + c", "negbin", {"define": ["c = b >= 1"]}, "Separation.* by c"),
        ("y ~ a", "poisson", {"degree": 3}, "only with filter=polynomial"),
    ],
)
def test_bad_input_is_refused_by_name(formula, model, options, message):
    with pytest.raises(nf.DataError, match=message):
        nf.fit(formula, counted(places()), model, **options)


def test_negbin_without_extra_variance_is_the_poisson():
    frame = places().assign(y=lambda f: np.round(np.exp(2 + 0.3 * f["a"])))
    plain, wider = (
        nf.fit("y ~ a", frame, model, errors="classical") for model in ("poisson", "negbin")
    )
    np.testing.assert_allclose(wider.coefficients, plain.coefficients, rtol=1e-7)
    assert "that model is the Poisson fit" in " ".join(wider.notes)


def test_new_rows_bring_their_own_exposure():
    frame = counted(places())
    result = nf.fit("y ~ a", frame, "poisson", exposure="people")
    found = result.predict(frame[:3].assign(people=frame["people"][:3] * [2, 0, np.nan]))
    assert found["prediction"].iloc[0] == pytest.approx(2 * result.fitted.iloc[0])
    assert found[["prediction", "low", "high"]][1:].isna().all(axis=None)
    assert found["flags"].str.contains("people").tolist() == [False, True, True]


def test_intervals_are_quantiles_of_the_mixture():
    random, centre = np.random.default_rng(0), np.log([3.0, 200.0])
    found = CountPrediction.from_draws("poisson", centre[:, None] + 0.5 * _NODES)
    drawn = random.poisson(np.exp(random.normal(centre, 0.5, (200_000, 2))))
    np.testing.assert_allclose(found.interval(0.9), np.quantile(drawn, [0.05, 0.95], 0), rtol=0.02)


@pytest.mark.parametrize(
    ("hill", "theta", "expected"),
    [(0, None, "poisson"), (0, 2, "negbin"), (1.0, 4, "negbin+spline")],
)
def test_the_analysis_recommends_the_truth(hill, theta, expected, tmp_path):
    frame = counted(places(), hill=hill, theta=theta)
    found = nf.analyze(frame, "y ~ a", family="poisson", exposure="people", validate=bool(hill))
    assert found.to_dict()["recommended"] == expected
    assert len(found.models) == 5
    found.report(tmp_path / "report.md")
    assert "Rate ratio" in (tmp_path / "report.md").read_text()


def test_the_gaussian_analysis_points_to_family():
    found = nf.analyze(counted(places(80)), "y ~ a", validate=False, lagged="a")
    assert "`family=poisson`" in " ".join(found.notes)
    assert "lag.a" not in found.models["ols"].coefficients.index
