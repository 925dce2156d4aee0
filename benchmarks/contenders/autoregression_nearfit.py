"""Arguments: DATA MODEL WEIGHTS [with-weights]. The weights are knn:K or a GAL file.

The errors are classical, like the peers'.
"""

import sys

import pandas as pd
from stopwatch import report

import nearfit as nf

path, model, recipe, *with_weights = sys.argv[1:]
table = pd.read_csv(path)


def prepare(rows=None):
    frame = nf.read(table[:rows], coords=("east", "north"), crs="planar")
    weights = recipe if recipe.startswith("knn:") else "knn:6" if rows else f"file:{recipe}"
    return frame, weights if with_weights else nf.weights(frame, weights)


def fit(prepared):
    frame, weights = prepared
    result = nf.fit("y ~ x1 + x2 + x3 + x4 + x5", frame, model, weights=weights, errors="classical")
    assert result.coefficients["se"].notna().all()
    if model == "lag":
        result.impacts()
    return result.spatial["estimate"].iloc[0]


fit(prepare(30_000))
report("nearfit", prepare, fit)
