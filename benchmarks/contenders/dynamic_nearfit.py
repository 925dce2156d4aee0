"""Arguments: DATA K. The time includes the weights, the lags, the correction and the impacts."""

import sys

import pandas as pd
from stopwatch import report

import nearfit as nf

path, k = sys.argv[1:]
table = pd.read_csv(path)


def prepare():
    return nf.read(table, coords=("east", "north"), crs="planar")


def fit(frame):
    options = {"id": "unit", "time": "period", "weights": f"knn:{k}", "errors": "classical"}
    details = nf.fit("y ~ x", frame, "panel-lag", dynamic=True, **options).summarised.details
    assert details["long_run"]["x"].total.se
    return details["uncorrected"]["rho"]


fit(prepare())
report("nearfit", prepare, fit)
