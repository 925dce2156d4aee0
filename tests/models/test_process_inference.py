"""vcov, test and effects of the regressions with a field, a CAR effect or a latent lag."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from support import scatter

import nearfit as nf

KRIGING = nf.Kriging(kind="exponential", range=20, partial_sill=0.5, nugget=1)
GAUSSIAN = [nf.GP(), nf.GP(errors="model"), KRIGING, nf.CAR()]


@pytest.fixture(scope="module")
def rows():
    frame, random = scatter(120, 0), np.random.default_rng(1)
    frame["d"] = random.integers(0, 2, 120)
    signal = frame.a * (1 + frame.b / 3) + frame.d + np.sin(frame.east / 15)
    frame["y"] = signal + random.normal(size=120)
    return frame.assign(yes=1 * (frame.y > 0.5), count=random.poisson(np.exp(2 + signal / 4)))


def assert_vcov_has_the_tables_errors(result):
    covariance = result.vcov()
    table = pd.concat([result.coefficients, result.spatial]).loc[covariance.index]
    np.testing.assert_allclose(np.sqrt(np.diag(covariance)), table.se)
    assert np.linalg.eigvalsh(covariance).min() > 0


@pytest.mark.parametrize("model", GAUSSIAN)
def test_an_effect_at_a_value_is_the_slope_when_centred_there(rows, model):
    result = nf.fit("y ~ a * b", rows, model)
    centred = nf.fit("y ~ a * b", rows.assign(b=rows.b - 2), model).coefficients.loc["a"]
    assert_vcov_has_the_tables_errors(result)
    effect = result.effects(at={"b": 2}).loc["a", "total"]
    np.testing.assert_allclose(effect, centred[effect.index], rtol=1e-4)
    assert result.test("a + 2 * a:b = 0").p == pytest.approx(centred.p, rel=1e-4)
    assert result.test("a, b").df == 2


def test_probit_effects_follow_their_definition(rows):
    result = nf.fit("yes ~ a + d", rows, "lag-probit")
    assert_vcov_has_the_tables_errors(result)
    W, X, jumps = result.graph.matrix.toarray(), result.sample.X, []
    for *beta, rho in result.state.posterior.draws[::10]:
        S = np.linalg.inv(np.eye(120) - rho * W)
        S /= np.linalg.norm(S, axis=1)[:, None]
        without = X[:, :2] @ beta[:2]
        jumps.append(np.mean(ndtr(S @ (without + beta[2])) - ndtr(S @ without)))
    effects = result.effects()
    assert effects.estimate["d", "total"] == pytest.approx(np.mean(jumps), abs=0.01)
    np.testing.assert_allclose(effects.loc["a"], result.impacts().loc["a"], rtol=1e-6)
    far = result.effects(at={"a": 6})
    assert far.estimate["d", "total"] < effects.estimate["d", "total"] / 10


def test_count_effects_are_the_mean_count_times_the_slope(rows):
    result = nf.fit("count ~ a + d", rows, nf.CAR(family="poisson", prior="leroux", draws=400))
    assert_vcov_has_the_tables_errors(result)
    slopes, mean, effects = result.coefficients.estimate, rows["count"].mean(), result.effects()
    assert effects.estimate["a", "total"] == pytest.approx(mean * slopes["a"], rel=0.03)
    at = result.effects(at={"a": [0, 1]}).estimate
    ratio = at[1, "d", "total"] / at[0, "d", "total"]
    assert ratio == pytest.approx(np.exp(slopes["a"]), rel=0.02)
    assert result.test("a").p < 1e-6
