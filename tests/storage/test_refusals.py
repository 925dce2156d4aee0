import io
import json
import subprocess
import sys
import zipfile
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytest
from storage.saved_samples import FOLDER

import nearfit as nf
from nearfit.storage import archive

SAMPLE = FOLDER / "v2" / "lag-knn.nearfit"


class Parts:
    """The sample, unpacked to be altered."""

    def __init__(self, path, original=SAMPLE):
        with zipfile.ZipFile(original) as sample:
            self.members = {name: sample.read(name) for name in sample.namelist()}
        self.path, self.manifest = path, json.loads(self.members.pop("manifest.json"))

    def record(self, name):
        """The fields of the first part with this name or tag, or a record of this type."""
        for record in self.manifest["objects"]:
            if name in (record.get("payload"), record.get("tag"), record.get("type")):
                return record.get("fields", record)
        return self.manifest["root"][name]

    def change(self, member, how):
        content = io.BytesIO()
        np.save(content, how(np.load(io.BytesIO(self.members[member]))))
        self.members[member] = content.getvalue()

    def member_of(self, tag, field):
        return self.manifest["objects"][self.record(tag)[field]["ref"]]["file"]

    def load(self):
        with zipfile.ZipFile(self.path, "w", zipfile.ZIP_DEFLATED) as altered:
            for name, content in {
                "manifest.json": json.dumps(self.manifest),
                **self.members,
            }.items():
                altered.writestr(name, content)
        return nf.load(self.path)

    def refused(self, cause):
        with pytest.raises(nf.DataError, match=cause):
            self.load()


@pytest.fixture
def parts(tmp_path):
    return Parts(tmp_path / "altered.nearfit")


def test_every_setting_is_spelt_out_and_one_added_later_takes_its_default(tmp_path):
    nf.fit("CRIME ~ INC", "example:columbus", "lag").save(tmp_path / "new.nearfit")
    parts = Parts(tmp_path / "altered.nearfit", tmp_path / "new.nearfit")
    settings = parts.record("specification")
    assert settings.keys() == {"payload", *vars(nf.Lag())}
    del settings["lag_intercept"]
    assert parts.load().model == nf.Lag()


def test_a_missing_field_is_not_given_a_default(parts):
    del parts.record("regression/likelihood")["rhos"]
    parts.refused("'rhos' is missing")


def test_other_files_are_refused(parts):
    with pytest.raises(nf.DataError, match="no such file"):
        nf.load(parts.path)
    parts.path.write_text("price,size\n1,2\n")
    with pytest.raises(nf.DataError, match="not a nearfit model"):
        nf.load(parts.path)
    parts.manifest = {"name": "another program's"}
    parts.refused("not a nearfit model")


def test_a_truncated_or_corrupt_file_is_refused(tmp_path):
    whole, path = SAMPLE.read_bytes(), tmp_path / "model"
    for length in (100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(nf.DataError, match="truncated"):
            nf.load(path)
    with zipfile.ZipFile(SAMPLE) as sample:
        members = sample.infolist()
    for member in members:
        at = member.header_offset + 30 + len(member.filename) + member.compress_size // 2
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        with pytest.raises(nf.DataError, match="damaged"):
            nf.load(path)


def test_a_newer_file_is_refused(parts):
    parts.record("specification")["novelty"] = 1
    parts.refused("unknown field 'novelty'")
    parts.record("specification")["payload"] = "collections:Counter"
    parts.refused("unknown payload 'collections:Counter'")
    parts.manifest["payloads"]["rows"] = 99
    parts.refused("unknown version 99 of the payload 'rows'")
    parts.manifest["version"] = 99
    parts.refused("newer nearfit .format version 99")


def test_sizes_are_checked_before_allocating(parts, monkeypatch):
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, claim)
    parts.members["arrays/0.npy"] = header.getvalue()
    parts.refused("its header claims")
    monkeypatch.setattr(archive, "MAX_MANIFEST_BYTES", 1000)
    parts.refused("too large: its manifest")
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    parts.refused("too large: it would take over 1,000 bytes")
    parts.members["zeros"] = bytes(40 << 20)
    parts.refused("too large: it would unpack")


def test_deep_nesting_and_long_ranges_are_refused(parts):
    parts.manifest["root"] = json.loads("[" * 40 + "]" * 40)
    parts.refused("nested over 32 deep")
    parts.record("frame")["index"] = {"names": [None], "range": [0, 10**13, 1]}
    parts.refused("too large")


@pytest.mark.parametrize(
    ("part", "how"),
    [
        ("indices", lambda a: a + 1),
        ("indices", lambda a: a - 1),
        ("indptr", lambda a: np.r_[a[0], a[2], a[1], a[3:]]),
        ("data", lambda a: a[1:]),
    ],
)
def test_sparse_structure_is_checked(parts, part, how):
    parts.change(parts.record("sparse")[part], how)
    parts.refused("indices out of range")


@pytest.mark.parametrize(
    ("tag", "field", "how", "cause"),
    [
        ("regression/likelihood", "beta", lambda a: a[1:], "do not fit its terms"),
        ("regression/likelihood", "covariance", lambda a: a[1:], "do not fit together"),
        ("rows/design", "X", lambda a: a[:, 1:], "do not fit together"),
        ("rows/design", "rows", lambda a: a + 1000, "do not fit together"),
        ("rows/design", "rows", lambda a: a / 2, "Design.rows cannot be"),
        ("rows/design", "y", lambda a: a.astype(object), "object values, which are never read"),
    ],
)
def test_arrays_must_fit_their_fields(parts, tag, field, how, cause):
    parts.change(parts.member_of(tag, field), how)
    parts.refused(cause)


@pytest.mark.parametrize(
    ("tag", "fields", "cause"),
    [
        ("regression/likelihood", {"sigma2": "large"}, "sigma2 cannot be this str"),
        ("regression/likelihood", {"sample": {"ref": 10**6}}, "damaged"),
        ("rows/options", {"weights": "file:links.gal"}, "name a file"),
        ("rows/recipe", {"kind": "file", "source": "links.gal"}, "name a file"),
        ("rows/locations", {"crs": "+init=grids/local:1"}, "not WKT"),
    ],
)
def test_wrong_values_and_paths_are_refused(parts, tag, fields, cause):
    parts.record(tag).update(fields)
    parts.refused(cause)


@pytest.mark.parametrize(
    ("tag", "fields", "cause"),
    [
        ("autoregressive-fit", {"rho": "large"}, "rhos cannot be"),
        ("autoregressive-fit", {"novelty": 1}, "unknown field 'novelty'"),
        ("setting", {"weights": "file:links.gal"}, "name a file"),
        ("locations", {"crs": "+init=grids/local:1"}, "not WKT"),
    ],
)
def test_format_1_passes_the_same_checks(tmp_path, tag, fields, cause):
    parts = Parts(tmp_path / "altered.nearfit", FOLDER / "v1" / SAMPLE.name)
    parts.record(tag).update(fields)
    parts.refused(cause)


def test_the_formula_is_not_run(parts, tmp_path):
    state = parts.record("rows/formula")["state"]["dict"]
    state["outcome"] = f"open({str(tmp_path / 'ran')!r}, 'w')"
    parts.refused("open")
    assert not (tmp_path / "ran").exists()


class OwnForest:
    def get_params(self):
        return {}


@dataclass(frozen=True, kw_only=True)
class Wrapped(nf.OLS):
    estimator: Any


def test_a_users_own_regressor_is_refused_by_name(tmp_path):
    with pytest.raises(nf.DataError, match="holds a OwnForest"):
        replace(nf.load(SAMPLE), model=Wrapped(estimator=OwnForest())).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


STALLED_SAVE = """
import sys, zipfile, nearfit

def stall(self, *arguments, write=zipfile.ZipFile.writestr, **options):
    write(self, *arguments, **options)
    self.fp.flush()
    print("writing", flush=True)
    sys.stdin.read()

result = nearfit.load(sys.argv[1])
zipfile.ZipFile.writestr = stall
result.save(sys.argv[1])
"""


def test_a_killed_write_leaves_the_old_file_whole(tmp_path):
    (path := tmp_path / "model").write_bytes(SAMPLE.read_bytes())
    command = [sys.executable, "-c", STALLED_SAVE, str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        said = writer.stdout.readline()
        writer.kill()
    assert said.strip() == b"writing"
    assert path.read_bytes() == SAMPLE.read_bytes()
