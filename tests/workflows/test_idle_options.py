"""An option that would change nothing is refused, so that nobody believes it did."""

import pytest
from quick_models import EVERY_MODEL, FORMULA, OPTIONS, quick, table
from support import scatter

import nearfit as nf

ROWS = scatter(60, 0, columns="aby")


@pytest.mark.parametrize("model", [name for name in EVERY_MODEL if not quick(name).uses_weights])
@pytest.mark.parametrize("option", [{"weights": "knn:9"}, {"scaling": "binary"}])
def test_a_model_without_weights_refuses_them(model, option):
    with pytest.raises(nf.DataError, match="uses no spatial weights"):
        nf.fit(FORMULA, table(model), quick(model), **OPTIONS.get(model, {}), **option)


def test_weights_are_taken_where_a_part_or_the_job_uses_them():
    assert nf.fit("y ~ a", ROWS, nf.Stack(["lag", "knn"]), weights="knn:9").graph.links == 540
    assert len(nf.compare("y ~ a", ROWS, ["knn"], "random:2", weights="knn:9").scores) == 1
    with pytest.raises(nf.DataError, match="uses no spatial weights"):
        nf.fit("y ~ a", ROWS, "knn").predict(ROWS, weights="knn:9")


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("gwr", {"bandwidth": 30, "criterion": "cv"}),
        ("gp", {"exact": True, "neighbours": 10}),
        ("lag", {"split": "random:3"}),
        ("lag", {"penalty": "lasso", "strength": 0.1, "split": "random:3"}),
        ("drift-diffusion", {"diffusion.exact": True, "diffusion.neighbours": 10}),
    ],
)
def test_a_setting_that_others_leave_idle_is_refused(model, settings):
    with pytest.raises(nf.DataError, match="has no effect on"):
        nf.fit("y ~ a", ROWS, model, **settings)
