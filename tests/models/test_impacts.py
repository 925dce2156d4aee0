"""Impacts, whole effects and spillovers against the dense matrices that define them."""

from dataclasses import replace

import numpy as np
import pytest
from support import scatter, spatial_outcome

import nearfit as nf
from nearfit.models.regression import impacts

FORMULA = "y ~ a + I(a**2) + a:b + b + log(size) + kind + kind:b"


def fitted(n, model="durbin", **options):
    frame, random = scatter(n, 1), np.random.default_rng(2)
    frame["size"], frame["kind"] = random.uniform(1, 9, n), random.choice(["p", "q"], n)
    W = nf.weights(frame, "knn:5").matrix
    frame["y"] = spatial_outcome(frame, W, random, rho=0.6, theta=0.5) + frame["a"] ** 2
    return nf.fit(FORMULA, frame, model, errors="classical", **options)


def dense_effect(result, slopes):
    """S for a change that moves each named column by its slope at every row."""
    W, estimate = result.graph.matrix.toarray(), result.coefficients["estimate"]
    ones = np.ones(len(W))
    own = sum(estimate[name] * slope * ones for name, slope in slopes.items())
    lagged = sum(estimate.get(f"lag.{name}", 0) * slope * ones for name, slope in slopes.items())
    rho = result.spatial["estimate"].get("rho", 0)
    return np.linalg.solve(np.eye(len(W)) - rho * W, np.diag(own) + W * lagged)


def averages(S):
    direct, total = np.trace(S) / len(S), S.sum() / len(S)
    return [direct, total - direct, total]


@pytest.mark.parametrize("model", ["slx", "lag", "durbin", "durbin-error", "sac"])
@pytest.mark.parametrize(
    "options", [{}, {"weights": "band:9"}, {"weights": "band:12", "scaling": "binary"}], ids=str
)
def test_impacts_follow_their_definition(model, options):
    result = fitted(120, model, **options)
    found = result.impacts().loc["b", "estimate"]
    assert found.tolist() == pytest.approx(averages(dense_effect(result, {"b": 1})))


# Above 1,000 rows the diagonal of G is estimated; the error is judged in standard errors.
@pytest.mark.parametrize(("n", "standard_errors"), [(120, 1e-6), (1500, 2e-3)])
def test_whole_effects_add_up_a_variables_terms(n, standard_errors):
    result = fitted(n)
    frame = result.sample.frame
    a, b, size = (frame[name].to_numpy() for name in ("a", "b", "size"))
    interaction = next(name for name in result.sample.names if "kind" in name and ":" in name)
    slopes = {
        "a": {"a": 1, "I(a ** 2)": 2 * a, "a:b": b},
        "size": {"log(size)": 1 / size},
        "kind[q]": {"kind[T.q]": 1, interaction: b},
    }
    for name, slope in slopes.items():
        found = result.effects().loc[name]
        error = found["estimate"] - averages(dense_effect(result, slope))
        assert (error.abs() < standard_errors * found["se"]).all()
    assert set(result.to_dict()["effects"]) == {"a", "b", "kind[q]"}


def test_standard_errors_equal_those_from_a_numerical_gradient():
    result = fitted(100, weights="band:14")
    state = result.state
    centre = np.append(state.beta, state.rho)

    def values(point):
        moved = replace(state, beta=point[:-1], rhos=(point[-1],))
        found = (impacts.by_term(moved)["b"], impacts.by_variable(moved, result.sample.frame)["a"])
        found += (impacts.by_order(moved, 3)["b", "2"], impacts.by_order(moved, 3)["b", "beyond"])
        return [estimate for impact in found for estimate in vars(impact).values()]

    def estimates(point):
        return np.array([found.estimate for found in values(point)])

    steps = 1e-5 * np.eye(len(centre))
    gradient = np.array([estimates(centre + h) - estimates(centre - h) for h in steps]) / 2e-5
    expected = np.sqrt(np.diag(gradient.T @ state.covariance @ gradient))
    assert [found.se for found in values(centre)] == pytest.approx(expected, rel=1e-5)


def test_orders_of_neighbour_add_up_to_the_impact():
    result = fitted(120)
    split = result.impacts(orders=3).xs("b")["estimate"].unstack()
    assert split.sum().to_dict() == pytest.approx(result.impacts().loc["b", "estimate"].to_dict())
    W, estimate = result.graph.matrix.toarray(), result.coefficients["estimate"]
    rho = result.spatial.loc["rho", "estimate"]
    second = (rho**2 * estimate["b"] + rho * estimate["lag.b"]) * W @ W
    assert split.loc["2", ["direct", "indirect", "total"]].tolist() == pytest.approx(
        averages(second)
    )


def test_spillover_is_one_column_of_the_effect_matrix():
    result = fitted(120)
    size = result.sample.frame["size"].to_numpy()
    for name, slope in {"log(size)": 1, "size": 1 / size}.items():
        expected = 2 * dense_effect(result, {"log(size)": slope})[:, 7]
        np.testing.assert_allclose(result.spillover(name, 7, 2), expected, rtol=1e-6, atol=1e-12)
    with pytest.raises(nf.DataError, match="Did you mean 'size'"):
        result.spillover("sizes", 7)
