"""Only the command line knows how a flag is spelt."""

import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearfit as nf
from nearfit import cli
from nearfit.cli.spelling import Spelling
from nearfit.errors import UndefinedError

PACKAGE = Path(nf.__file__).parent


def library_lines():
    for path in PACKAGE.rglob("*.py"):
        if (name := path.relative_to(PACKAGE)).parts[0] != "cli":
            for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
                yield f"{name}:{number}", line


def spelt(text, command=cli.fit.fit, typed=()):
    return Spelling(cli._COMMANDS, command, typed)(text)


def test_no_flag_is_spelt_outside_the_command_line():
    flag = re.compile(r"(?<![\w-])--[a-z]|[a-z;] -o\b")
    assert [where for where, line in library_lines() if flag.search(line)] == []


def test_every_option_that_a_message_names_can_be_typed():
    mention = re.compile(r'".*?(?<!`)`([a-z_]+)=')
    keys = {
        key for _, line in library_lines() if '"""' not in line for key in mention.findall(line)
    }
    assert len(keys) > 30
    assert [key for key in keys if "`" in spelt(f"Give `{key}=`.")] == []


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ("`coords=X,Y` or `time=`", "--coords X,Y or --time"),
        ("`where='`my col` > 0'` or `id=`", "--where '`my col` > 0' or --id"),
        ("`missing=-1`, `weights_id=order`", "--missing=-1, --weights-id order"),
        ("`model=lag` `errors=robust`", "--model lag --set errors=robust"),
        ("`adaptive=False`, `counts=True`", "--set adaptive=false, --counts"),
        ("`compare(split=forward)`", "nearfit compare --split forward"),
        ("`transfer()`", "nearfit transfer"),
        ("`result.save(path)`", "nearfit fit --save"),
        ("`sex=male` + `log(a)` in `backticks`", "`sex=male` + `log(a)` in `backticks`"),
    ],
)
def test_keywords_become_flags(python, shell):
    assert spelt(f"Use {python}.") == f"Use {shell}."


def test_a_name_that_is_both_flag_and_setting_follows_the_command():
    assert spelt("Use `draws=9`.") == "Use --set draws=9."
    assert spelt("Use `draws=9`.", cli.placebo.placebo) == "Use --draws 9."
    assert spelt("Use `CAR(draws=9)`.", cli.placebo.placebo) == "Use --set draws=9."


def test_a_name_that_the_user_typed_stays():
    assert spelt("`time=1` is constant.", typed=["y ~ `time=1`"]) == "`time=1` is constant."


@pytest.fixture
def table(tmp_path):
    values = np.random.default_rng(0).normal(size=(40, 2))
    pd.DataFrame(values, columns=["y", "time=1"]).to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


def test_every_medium_names_flags_and_keeps_the_users_names(run, table, tmp_path):
    command = "fit", table, "y ~ `time=1`", "--where", "y > -1"
    printed = run(*command)
    assert "--where 'y > -1': kept" in printed.err
    assert "--time" not in printed.out
    found = run.json(*command)
    assert any(note.startswith("--where 'y > -1': kept") for note in found["notes"])
    assert "time=1" in found["formula"]
    for name in ("r.html", "r.txt", "r.md", "r.json"):
        run(*command, "--report", tmp_path / name)
        text = (tmp_path / name).read_text("utf-8")
        assert re.search(r"--where \S+y \S+ -1\S+: kept", text)
        assert "time=1" in text
        assert "--time" not in text


def test_python_keeps_its_keywords_after_a_command(run, table):
    assert "--where takes" in run.refused("fit", table, "y ~ 1", "--where", "y")
    with pytest.raises(nf.DataError, match="`where=` takes"):
        nf.read(table, where="y")


def test_an_undefined_call_survives_the_trip_from_a_worker():
    error = pickle.loads(pickle.dumps(UndefinedError("It is undefined", "log(y)", "log1p(y)")))
    assert (str(error), error.call) == ("It is undefined, or use log1p(y).", "log(y)")
