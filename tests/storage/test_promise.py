"""A model saved by a released version opens in every later one."""

import json

import numpy as np
import pytest
from storage.saved_samples import FOLDER, SAMPLES, answers

import nearfit as nf
from nearfit.models.catalogue import as_model
from nearfit.models.registry import MODELS
from nearfit.storage.migrations import VERSION, migrate
from nearfit.storage.tags import TAGS, class_of, stored_fields, tag_of


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("v*/*.nearfit")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_committed_sample_gives_its_recorded_answers(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    found = answers(nf.load(path), expected["example"])
    for name, values in expected["answers"].items():
        # Intervals rest on a finite difference, which magnifies another BLAS's rounding.
        np.testing.assert_allclose(found[name], values, rtol=1e-7, err_msg=name)


def test_every_sample_is_committed():
    assert SAMPLES.keys() <= {path.stem for path in FOLDER.glob(f"v{VERSION}/*.nearfit")}


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_stored_fields_change_only_with_a_migration(version):
    """``fields.json`` says of each field whether every file of that version has it."""
    recorded = json.loads((FOLDER / f"v{version}" / "fields.json").read_text())

    def migrated(only_certain):
        objects = [
            {
                "type": "object",
                "tag": tag,
                "fields": {name: None for name in fields if fields[name] or not only_certain},
            }
            for tag, fields in recorded.items()
        ]
        return migrate({"version": version, "objects": objects})["objects"]

    for record in migrated(only_certain=False):
        assert record["tag"] in TAGS, "A tag was removed without a migration."
        gone = record["fields"].keys() - stored_fields(class_of(record["tag"]))
        assert not gone, f"{record['tag']} lost {gone} without a migration."
    for record in migrated(only_certain=True):
        now = stored_fields(class_of(record["tag"]))
        lacking = {name for name in now if now[name]} - record["fields"].keys()
        assert not lacking, f"{record['tag']} needs a default or a migration for {lacking}."


def test_every_tag_is_recorded():
    recorded = json.loads((FOLDER / f"v{VERSION}" / "fields.json").read_text())
    assert TAGS.keys() <= recorded.keys(), "Run tests/storage/saved_samples.py."
    assert all(tag_of(class_of(tag)) == tag for tag in TAGS)


@pytest.mark.parametrize("name", MODELS)
def test_every_named_model_has_a_tag(name):
    assert tag_of(type(as_model(name))), "Add it to models/storage/tags.py."
