"""Calibrated errors: their level and width by simulation, on each kind of data."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.spatial.distance import cdist, pdist

import nearfit as nf
from nearfit.space.embedding import along_graph
from nearfit.stats.covariance.mixture import binned

XY = np.random.default_rng(0).uniform(0, 100, (90, 2))
ROOT = np.linalg.cholesky(np.exp(-cdist(XY, XY) / 25))
PLACED = {"coords": ("east", "north"), "crs": "planar"}


def fields(seed, periods=1):
    x, y = ROOT @ np.random.default_rng(seed).normal(size=(2, len(XY), periods))
    unit, year = np.divmod(np.arange(x.size), periods)
    places = {"east": XY[unit, 0], "north": XY[unit, 1], "unit": unit, "year": year}
    return pd.DataFrame({"x": x.ravel(), "y": y.ravel(), **places})


def slope(table, model="ols", formula="y ~ x", **options):
    found = nf.fit(formula, table, model, **options).summarised
    return found.coefficients["x"], found.textbook["x"]


@pytest.mark.parametrize(
    ("periods", "formula", "unequal"),
    [(1, "y ~ x", False), (1, "y ~ x", True), (20, "y ~ x | unit + year", False)],
)
def test_unrelated_maps_are_seldom_significant(periods, formula, unequal):
    rejected = []
    for table in (fields(seed, periods) for seed in range(50)):
        table["y"] *= np.exp(table.x / 2 * unequal)
        rejected.append([each.p < 0.05 for each in slope(table, formula=formula, **PLACED)])
    calibrated, textbook = np.sum(rejected, axis=0)
    assert calibrated <= 6
    assert textbook >= 13


def test_independent_errors_cost_little_width():
    ratios = []
    for seed in range(40):
        table = fields(seed).assign(y=np.random.default_rng([1, seed]).normal(size=len(XY)))
        own, plain = slope(table, **PLACED)
        ratios.append((own.high - own.low) / (plain.high - plain.low))
    assert min(ratios) >= 1 - 1e-9
    assert np.median(ratios) < 1.12


def test_the_textbook_errors_are_the_classical_ones():
    table = fields(1).assign(count=np.random.default_rng(1).poisson(4, len(XY)))
    for model, formula in (("ols", "y ~ x"), ("lag", "y ~ x"), ("poisson", "count ~ x")):
        own, plain = (
            nf.fit(formula, table, model, **PLACED, **errors).to_dict()["coefficients"]["x"]
            for errors in ({}, {"errors": "classical"})
        )
        assert own["estimate"] == pytest.approx(plain["estimate"])
        assert own["textbook"] == pytest.approx({"se": plain["se"], "p": plain["p"]})
        assert "textbook" not in plain


def test_the_interval_the_error_and_the_tests_agree():
    result = nf.fit("y ~ x", fields(2), **PLACED)
    found = result.summarised.coefficients["x"]
    assert found.high - found.estimate == pytest.approx(found.se * stats.t.ppf(0.975, 88))
    assert result.vcov().loc["x", "x"] == pytest.approx(found.se**2)
    assert result.test("x = 0").p == pytest.approx(found.p)
    assert result.test(f"x = {found.high}").p == pytest.approx(0.05)


def test_weights_alone_give_much_the_same_as_coordinates():
    graph = nf.weights(nf.read(fields(0), **PLACED), "knn:6").matrix
    ratios = [
        slope(table[["x", "y"]], weights=graph)[0].se / slope(table, **PLACED)[0].se
        for table in map(fields, range(15))
    ]
    assert 0.8 < np.median(ratios) < 1.25


def test_with_no_places_they_are_robust_or_clustered_by_unit():
    table = fields(3, periods=4)[["x", "y", "unit"]]
    for errors, options in (("robust", {}), ("cluster", {"id": "unit"})):
        named = nf.fit("y ~ x", table, errors=errors, **options).summarised.coefficients["x"]
        assert slope(table, **options)[0] == named


def test_distance_along_a_lattice_follows_its_geometry():
    grid = np.indices((15, 15)).reshape(2, -1).T
    links = sparse.csr_array(1.0 * (cdist(grid, grid, "chebyshev") == 1))
    both = sparse.block_diag([links, links, sparse.csr_array((1, 1))], format="csr")
    found = along_graph(both, np.arange(451))
    assert np.corrcoef(pdist(found[:225]), pdist(grid))[0, 1] > 0.9
    assert cdist(found[:225], found[225:]).min() > 1


def test_binning_keeps_a_distribution_s_mass_and_mean():
    random = np.random.default_rng(0)
    weights, values = random.dirichlet(np.ones(500)), random.lognormal(0, 2, 500)
    few, merged = binned(weights, values)
    assert len(few) < 100
    assert (few.sum(), few @ merged) == pytest.approx((1, weights @ values))
