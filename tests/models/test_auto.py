"""``auto`` and the Gaussian process inside it."""

import numpy as np
import pytest
from support import scatter

import nearfit as nf
from nearfit.models.learners.auto.blend import Blend
from nearfit.models.learners.auto.network import Networks
from nearfit.numerics.fields.similarity import Similarity, first_guess
from nearfit.numerics.fields.similarity_kernels import loss_gradient


def dense_kriging(known, target, similarity):
    rows = np.vstack([known, target]) - target
    squares = (rows[:, None] - rows[None]) ** 2
    *heights, level, nugget = similarity.heights
    K = level + nugget * np.eye(len(rows)) + (rows * similarity.linear) @ rows.T
    for height, weights in zip(heights, similarity.inverse_squares, strict=True):
        K += height / (1 + np.sqrt(squares @ weights))
    weights = np.linalg.solve(K[:-1, :-1], K[:-1, -1])
    return weights, K[-1, -1] - weights @ K[:-1, -1]


@pytest.fixture
def problem():
    random = np.random.default_rng(0)
    U, y = random.normal(size=(40, 5)), random.normal(size=40)
    U[1] = U[0]
    return U, y, np.array([np.arange(t, t + 12) for t in range(4)]), U[30:34], y[30:34]


def test_kriging_weights_solve_the_dense_system(problem):
    U, _, cohorts, targets, _ = problem
    weights, spreads = first_guess(2, 3).weights(U, cohorts, targets)
    for t, cohort in enumerate(cohorts):
        expected, variance = dense_kriging(U[cohort], targets[t], first_guess(2, 3))
        np.testing.assert_allclose(weights[t], expected, rtol=1e-8)
        assert spreads[t] ** 2 == pytest.approx(variance)


def test_the_gradient_is_that_of_the_loss(problem):
    U, y, cohorts, targets, outcomes = problem
    start, df = list(vars(first_guess(2, 3)).values()), 8.0

    def loss(parameters):
        total = 0
        for cohort, target, outcome in zip(cohorts, targets, outcomes, strict=True):
            weights, variance = dense_kriging(U[cohort], target, Similarity(*parameters))
            error = outcome - weights @ y[cohort]
            total += np.log(variance) / 2 + (df + 1) / 2 * np.log1p(error**2 / variance / df)
        return total

    for part, gradient in enumerate(loss_gradient(U, cohorts, targets, *start, y, outcomes, df)):
        for index in np.ndindex(gradient.shape):
            up, down = ([array.copy() for array in start] for _ in range(2))
            up[part][index] += 1e-6
            down[part][index] -= 1e-6
            assert gradient[index] == pytest.approx((loss(up) - loss(down)) / 2e-6, 1e-5, 1e-7)


def test_the_blend_trusts_each_member_where_it_is_right():
    random = np.random.default_rng(1)
    y, single = random.normal(size=4000), np.arange(4000) < 2000
    isolation = np.where(single, 1.0, 8.0)
    noise = random.normal(size=(2, 4000))
    members = {"close": y + noise[0] * np.where(single, 0.1, 2), "steady": y + 0.5 * noise[1]}
    blend = Blend.fit(members, y, isolation, single)
    # Independent errors are best weighted by their precisions.
    assert blend.near[0] == pytest.approx(100 / 104, abs=0.03)
    assert blend.far[0] == pytest.approx(0.25 / 4.25, abs=0.03)


def test_it_beats_boosted_trees_on_a_fine_pattern():
    frame, random = scatter(2200, 2), np.random.default_rng(3)
    waves = frame[["east", "north"]].to_numpy() @ random.normal(0, 0.3, (2, 40))
    field = np.cos(waves + random.uniform(0, 7, 40)).sum(axis=1) / np.sqrt(20)
    frame["y"] = frame["a"].abs() + field + 0.3 * random.normal(size=len(frame))
    train, test = frame[:700], frame[700:]
    auto, trees = (
        np.mean((nf.fit("y ~ a + b", train, m).predict(test, None)["prediction"] - test["y"]) ** 2)
        for m in ("auto", "lightgbm")
    )
    assert auto < 0.8 * trees


def test_it_works_without_locations_and_with_an_offset():
    frame = scatter(300, 4, columns="abe")[["a", "b", "e"]].eval("y = a + 10 * b + e / 10")
    result = nf.fit("y ~ a + offset(10 * b)", frame[:200], "auto")
    assert (result.predict(frame[200:])["prediction"] - frame["y"][200:]).std() < 0.2
    with pytest.raises(nf.DataError, match="at least 30 units"):
        nf.fit("y ~ a", frame[:20], "auto")


def test_the_networks_learn_a_smooth_surface_in_the_outcomes_units():
    X = np.random.default_rng(5).normal(size=(3000, 3))
    y = 500 + 40 * X[:, 0] * np.tanh(X[:, 1])
    errors = Networks.fit(X[:2500], y[:2500], seed=0).predict(X[2500:]) - y[2500:]
    assert np.mean(errors**2) < 0.1 * y.var()


def test_beyond_the_tested_isolation_half_the_weight_needs_no_neighbours():
    only_neighbours = np.array([1.0, 0.0])
    blend = Blend(("neighbours", "trees"), only_neighbours, only_neighbours, 1.0, 3.0)
    members = {"neighbours": np.zeros(4), "trees": np.ones(4)}
    assert blend.uses("trees")
    np.testing.assert_allclose(blend.combine(members, np.array([1, 3, 6, 50])), [0, 0, 0.5, 0.5])
