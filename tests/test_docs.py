"""Every example in the manual runs: Python blocks, and the nearfit commands in bash blocks."""

import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from wfs_server import Remote

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAAVO = "https://geo.stat.fi/geoserver/postialue/wfs"


def name(page):
    return str(page.relative_to(ROOT))


def simulated_california(as_frame):
    """The loader's columns, since the real data is a download."""
    random = np.random.default_rng(0)
    traits = ["MedInc", "HouseAge", "AveRooms", "AveBedrms", "Population", "AveOccup"]
    frame = pd.DataFrame(random.lognormal(1, 0.3, (200, 6)), columns=traits)
    frame["Longitude"], frame["Latitude"] = random.uniform([-122, 34], [-118, 38], (200, 2)).T
    frame["MedHouseVal"] = frame["MedInc"] + np.sin(frame["Latitude"]) + random.random(200)
    return SimpleNamespace(frame=frame)


def simulated_produc():
    """The panel's columns that the tutorial uses, since the real data is not ours to share."""
    random, (state, t) = np.random.default_rng(0), np.indices((12, 17)).reshape(2, -1)
    size = random.normal(8, 1, 12)[state] + 0.02 * t
    frame = pd.DataFrame({"state": [f"S{i}" for i in state], "year": 1970 + t, "region": state % 4})
    for column in ("pcap", "pc", "emp", "gsp"):
        frame[column] = np.exp(size + random.normal(0, 0.05, len(t)))
    return frame.assign(unemp=random.uniform(3, 10, len(t)))


@pytest.fixture(scope="module")
def simulated_paavo():
    with Remote() as service:
        yield service.url


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=name)
@pytest.mark.usefixtures("few_refits")
def test_examples_run(page, run, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sklearn.datasets.fetch_california_housing", simulated_california)
    if page.stem == "produc":
        simulated_produc().to_csv("produc.csv", index=False)
    namespace = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text()):
        if PAAVO in code:
            code = code.replace(PAAVO, request.getfixturevalue("simulated_paavo"))
        assert "geo.stat.fi" not in code, "Tests must not reach the live service."
        if language == "python":
            exec(compile(code, name(page), "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("nearfit "):
                run(*shlex.split(line, comments=True)[1:])


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


def test_the_reference_names_every_function_model_and_command():
    import nearfit as nf
    from nearfit.cli import _COMMANDS
    from nearfit.models.registry import MODELS

    api, cli = ((ROOT / "docs" / page).read_text() for page in ("api.md", "cli.md"))
    assert set(re.findall(r"`nf\.(\w+)", api)) == set(nf.__all__)
    assert set(MODELS) <= set(re.findall(r"`([\w-]+)`", api))
    assert {c.__name__ for c in _COMMANDS} == set(re.findall(r"\| `nearfit (\w+)", cli))
