"""A model saved by a released version opens in every later one."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from storage.saved_samples import FOLDER, SAMPLES, answers, declared

import nearfit as nf
from nearfit.models.catalogue import as_model
from nearfit.models.registry import MODELS
from nearfit.models.regression import errors
from nearfit.models.regression.point import Point
from nearfit.models.regression.settings import Regression
from nearfit.storage import format1
from nearfit.storage.payloads import PAYLOADS, part_of


def assert_recorded(result, path):
    expected = json.loads(path.with_suffix(".json").read_text())
    found = answers(result, expected["example"], expected["answers"])
    for name, values in expected["answers"].items():
        # Intervals rest on a finite difference, which magnifies another BLAS's rounding. The
        # absolute part is for impacts that are zero but for rounding.
        zero = 1e-12 * (name in ("impacts", "orders", "effects"))
        np.testing.assert_allclose(found[name], values, rtol=1e-7, atol=zero, err_msg=name)


def specifications(model):
    return [model, *(inner for part in model.parts for inner in specifications(part))]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("v*/*.nearfit")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_committed_sample_gives_its_recorded_answers(path, tmp_path, monkeypatch):
    """It does so once saved again, and without asking for today's usual errors."""
    if path.parent.name == "v1":
        monkeypatch.setattr(errors, "calibrated_errors", None)
    result = nf.load(path)
    result.save(tmp_path / "again")
    assert_recorded(again := nf.load(tmp_path / "again"), path)
    assert again.to_markdown() == result.to_markdown()
    if path.parent.name == "v1":
        assert all(m.errors for m in specifications(again.model) if isinstance(m, Regression))


@pytest.mark.parametrize(
    ("name", "kind"),
    [("ols", "classical"), ("poisson-fractions", "quasi"), ("lag-iv-cutoff", "conley")],
)
def test_format_1_names_the_errors_that_it_left_to_the_default(name, kind):
    result = nf.load(FOLDER / "v1" / f"{name}.nearfit")
    assert result.model.errors == result.state.model.errors == kind


@pytest.mark.parametrize("name", ["ols-conley", "lag-iv-conley"])
def test_format_1_keeps_its_conley_errors_when_the_usual_cutoff_moves(name, monkeypatch):
    path = FOLDER / "v1" / f"{name}.nearfit"
    fit = nf.load(path).state
    moved = SimpleNamespace(practical_range=1.2 * fit.errors.cutoff)
    variogram = SimpleNamespace(fit=lambda: moved)
    monkeypatch.setattr(errors, "residual_variogram", lambda sample: variogram)
    result = nf.load(path)
    assert not np.allclose(result.state.errors.covariance(fit.estimate), fit.covariance)
    assert_recorded(result, path)


def test_a_loaded_model_keeps_its_covariance_and_residuals(tmp_path, monkeypatch):
    results = [
        nf.fit("CRIME ~ INC", "example:columbus", "lag", errors="conley"),
        nf.fit("CRIME ~ INC", "example:columbus", "drift-diffusion", diffusion="lm"),
    ]
    for at, result in enumerate(results):
        result.save(tmp_path / str(at))
    monkeypatch.setattr(Point.covariance, "func", lambda fit: pytest.fail("It was worked out."))
    assert nf.load(tmp_path / "0").vcov().equals(results[0].vcov())
    kept = vars(nf.load(tmp_path / "1").state)["residuals"]
    np.testing.assert_array_equal(kept, results[1].residuals)


def test_every_sample_is_committed():
    assert SAMPLES.keys() <= {path.stem for path in FOLDER.glob("v*/*.nearfit")}


def test_every_tag_of_format_1_has_a_part():
    for tag in json.loads((FOLDER / "v1" / "fields.json").read_text()):
        label = format1.PARTS.get(tag, f"specification/{tag}")
        if tag in format1.ESTIMATORS:
            label = f"regression/{format1.ESTIMATORS[tag]}"
        assert label in declared()


def test_stored_names_change_only_with_an_upgrade():
    """``parts.json`` has each part's names as they were when it first entered a file."""
    recorded = json.loads((FOLDER / "v2" / "parts.json").read_text())
    for label, (version, names) in recorded.items():
        group, name = label.split("/")
        values = dict.fromkeys(names)
        for upgrade in PAYLOADS[group].upgrades[version - 1 :]:
            name, values = upgrade(name, values)
        part = PAYLOADS[group].parts[name]
        assert values.keys() <= part.arguments.keys(), f"{label} lost a name without an upgrade."
        if group != "specification":
            lacking = part.arguments.keys() - values.keys() - part.added.keys()
            assert not lacking, f"Say in `added` what older files of {label} mean for {lacking}."
    unrecorded = {label for label in declared() - recorded.keys() if "specification" not in label}
    assert not unrecorded, "Run tests/storage/saved_samples.py."


def test_every_part_declares_all_that_its_class_takes():
    for payload in PAYLOADS.values():
        for part in payload.parts.values():
            assert not part.undeclared, part.home
            assert part_of(part.kind)[1] is part


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_stored_by_its_public_name(name):
    assert part_of(type(as_model(name)))[0] == f"specification/{name}"
