"""Graphs against spdep's, from tests/reference/weights.json."""

import numpy as np
import pytest
from support import data_path, reference_cases

from nearfit.space.build import weights
from nearfit.stats.autocorrelation import moran_constants

CASES = {name: case for name, case in reference_cases("weights").items() if "ellipsoid" not in name}


@pytest.mark.parametrize("name", CASES)
def test_graph_matches_spdep(name):
    case, expected = CASES[name], CASES[name]["results"]
    recipe = case["weights"]
    if recipe.startswith("file:"):
        recipe = f"file:{data_path(recipe[5:])}"
    crs = ("EPSG:4326" if case["lonlat"] else "planar") if case["coords"] else None
    graph = weights(data_path(case["data"]), recipe, coords=case["coords"], crs=crs)
    summary, links = graph.summary(), graph.matrix.tocoo()
    for row, neighbours in enumerate(expected["neighbours"]):
        assert (links.col[links.row == row] + 1).tolist() == neighbours
    assert (graph.islands + 1).tolist() == expected["islands"]
    assert (summary.components, summary.symmetric) == (
        expected["components"],
        expected["symmetric"],
    )
    if expected.get("tied_rows"):
        # R breaks a tie by row order, so its graph lacks one of the tied links.
        theirs = weights(data_path(case["data"]), data_path("baltimore_knn6.gal"))
        differing = np.unique((abs(graph.matrix - theirs.matrix) > 1e-12).tocoo().row) + 1
        assert differing.tolist() == expected["tied_rows"]
        return
    assert graph.links == expected["links"]
    assert (summary.min_neighbours, summary.max_neighbours) == (expected["min"], expected["max"])
    assert (links.row + 1).astype(np.int64) @ (links.col + 1) == expected["sum_ij"]
    assert moran_constants(graph) == pytest.approx([expected[s] for s in ("S0", "S1", "S2")], 1e-10)
