"""check names gross outliers, and leaves long tails alone."""

import json

import numpy as np
import pandas as pd
import pytest
from support import TESTS

import nearfit as nf
from nearfit.cli import main
from nearfit.data.outliers import gross_outliers, stray_places


def test_outliers_are_named_in_the_terminal_the_json_and_the_page(tmp_path, capsys):
    rows = pd.read_csv(TESTS / "inputs/clean.csv")
    assert not nf.check(rows).problems
    rows["rate"] = np.random.default_rng(0).lognormal(2, 0.6, len(rows)).round(1)
    rows.loc[4, "rate"], rows.loc[9, "built"], rows.loc[19, ["lon", "lat"]] = 4500, 1196, 0
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    main(["check", str(path), "-o", str(tmp_path / "page.html")])
    terminal = " ".join(capsys.readouterr().out.split())
    for said in ("4500 (row 5)", "1196 (row 10)", "0,0 (row 20)"):
        assert said in terminal
        assert said in (tmp_path / "page.html").read_text("utf-8")
    main(["check", str(path), "--json"])
    record = json.loads(capsys.readouterr().out)
    named = {c["name"]: c["outlier_ids"] for c in record["columns"] if c["outliers"]}
    assert named == {"built": ["10"], "rate": ["5"]}
    assert record["locations"]["stray_ids"] == ["20"]
    assert record["ready"]


@pytest.mark.parametrize("n", [30, 300, 3000])
def test_long_tails_are_seldom_named(n):
    random = np.random.default_rng(n)
    for draw in (
        lambda: random.normal(size=n),
        lambda: random.lognormal(0, 2, n),
        lambda: random.pareto(1.5, n),
        lambda: random.negative_binomial(0.3, 0.1, n),
        lambda: random.lognormal(6, 1, n) * (random.random(n) < 0.2),
    ):
        assert sum(gross_outliers(draw().astype(float)).any() for _ in range(100)) <= 3


def test_a_price_of_one_is_an_outlier():
    prices = np.append(np.random.default_rng(0).lognormal(12, 0.5, 500), 1)
    assert np.flatnonzero(gross_outliers(prices)).tolist() == [500]


def test_the_corner_of_a_grid_is_no_stray():
    grid = np.indices((9, 9)).reshape(2, -1).T.astype(float)
    assert not stray_places(grid, grid).any()
    grid[40] = 400, 4
    assert np.flatnonzero(stray_places(grid, grid)).tolist() == [40]
