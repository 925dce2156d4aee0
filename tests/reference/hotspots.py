"""Writes hotspots.json, with the Gi* and empirical Bayes rates of esda."""

import json
from importlib.metadata import version
from pathlib import Path

import geopandas
from esda import G_Local
from esda.smoothing import Empirical_Bayes, assuncao_rate
from libpysal.weights import KNN, Queen

HERE = Path(__file__).parent
EXAMPLES = HERE.parent.parent / "src/nearfit/data/examples"

cases = []
for data, column, denominator, weights in [
    ("columbus.gpkg", "CRIME", None, "queen"),
    ("columbus.gpkg", "HOVAL", None, "knn:4"),
    ("sids.gpkg", "SID74", "BIR74", "queen"),
]:
    areas = geopandas.read_file(EXAMPLES / data)
    w = Queen.from_dataframe(areas, use_index=False)
    w = w if weights == "queen" else KNN.from_dataframe(areas, k=4)
    values, case = areas[column].to_numpy(float), {}
    if denominator:
        at_risk = areas[denominator].to_numpy(float)
        case["smoothed_rate"] = Empirical_Bayes(values, at_risk).r.ravel().tolist()
        # esda's z needs a positive sum, and does not depend on the origin.
        values = assuncao_rate(values, at_risk) + 10
    case["gi_z"] = G_Local(values, w, transform="B", permutations=0, star=True).Zs.tolist()
    described = {"data": data, "column": column, "denominator": denominator, "weights": weights}
    peer = {"peer": f"esda {version('esda')}", "call": "G_Local(transform='B', star=True)"}
    cases.append({"id": f"{data}/{column}@esda", **described, **peer, **case})
(HERE / "hotspots.json").write_text(json.dumps({"cases": cases}) + "\n")
