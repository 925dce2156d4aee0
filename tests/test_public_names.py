"""Every public name is known to editors, and has its parameters and an example that runs."""

import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import nearfit as nf

METHODS = [name for name, _ in inspect.getmembers(nf.Result, inspect.isfunction) if name[0] != "_"]
PUBLIC = [*nf.__all__, *(f"Result.{name}" for name in METHODS)]


def named(name):
    return getattr(nf.Result if "." in name else nf, name.rpartition(".")[2])


@pytest.mark.parametrize("name", [name for name in PUBLIC if name != "DataError"])
def test_every_parameter_is_described(name):
    """A class may leave those that it inherits to its base."""
    thing = named(name)
    text = "\n".join(inspect.getdoc(each) or "" for each in getattr(thing, "__mro__", [thing]))
    described = re.findall(r"\w+", " ".join(re.findall(r"^([\w, ]+) : \S", text, re.MULTILINE)))
    assert set(inspect.signature(thing).parameters) - {"self", *described} == set()


@pytest.mark.parametrize("name", PUBLIC)
@pytest.mark.usefixtures("few_refits")
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = named(name).__doc__.partition("Examples\n")[2]
    code = "".join(example.source for example in doctest.DocTestParser().get_examples(text))
    assert f".{name.rpartition('.')[2]}" in code or (code and name in ("Graph", "Result"))
    exec(code, {"nf": nf})


def test_editors_see_the_names_that_exist():
    """A stub exports only what it imports as `name as name`."""
    stub = Path(nf.__file__).with_suffix(".pyi").read_text(encoding="utf-8")
    assert sorted(re.findall(r"(\w+) as \1\b", stub)) == dir(nf)
    assert [getattr(nf, name).__name__ for name in nf.__all__] == nf.__all__


def test_importing_the_package_imports_nothing_heavy():
    code = "import sys, nearfit; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
