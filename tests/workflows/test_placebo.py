"""The placebo test: its size and power, its noise, and its command."""

import json

import numpy as np
import pytest
from support import scatter

import nearfit as nf
from nearfit.cli import main


def fields(seed, slope=0.0, n=80):
    frame = scatter(n, seed)
    frame["x"], error = nf.simulate_field(frame, range=25, size=2, seed=seed + 1000)
    frame["y"] = slope * frame["x"] + error
    return frame


def test_it_passes_real_slopes_and_few_spurious_ones():
    options = {"draws": 39, "errors": "classical"}
    null, real = (
        [nf.placebo("y ~ x", fields(seed, slope), "x", **options) for seed in range(count)]
        for slope, count in ((0, 40), (1.5, 8))
    )
    assert sum(test.p <= 0.05 for test in null) <= 5 < 10 <= sum(t.observed.p < 0.05 for t in null)
    assert np.mean([test.false_positive_rate for test in null]) > 0.2
    assert all(test.p <= 0.05 for test in real)


def test_it_judges_the_errors_that_the_model_has():
    default, textbook = (
        nf.placebo("y ~ x", fields(0), "x", draws=99, errors=kind) for kind in (None, "classical")
    )
    assert default.observed.p == nf.fit("y ~ x", fields(0)).coefficients.loc["x", "p"]
    assert default.false_positive_rate < 0.12 < textbook.false_positive_rate


@pytest.mark.parametrize("model", ["ols", "error", "slx", "gp"])
def test_row_order_does_not_matter(model):
    frame = fields(1, n=40)
    first, second = (
        nf.placebo("y ~ a + x", rows, "x", model, draws=20) for rows in (frame, frame[::-1])
    )
    np.testing.assert_allclose(first.placebo_t, second.placebo_t, atol=0.02)
    assert np.ptp(first.placebo_t) > 1


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a", {}, "not a term"),
        ("y ~ x * a", {}, "shares a variable"),
        ("y ~ x", {"draws": 3}, "draws"),
        ("y ~ x", {"model": "knn"}, "no standard error"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(nf.DataError, match=message):
        nf.placebo(formula, fields(0), "x", **options)


def test_the_command(capsys, tmp_path):
    page = tmp_path / "placebo.html"
    tokens = ["example:columbus", "CRIME ~ INC", "--term", "INC", "--draws", "49", "--json"]
    assert main(["placebo", *tokens, "-o", str(page)]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["p"] == (1 + np.sum(np.abs(found["placebo_t"]) >= abs(found["t"]))) / 50
    assert "How well the noise did" in page.read_text()
