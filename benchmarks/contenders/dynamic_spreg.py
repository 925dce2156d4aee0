"""Arguments: DATA K. The rows are sorted by period, then by unit."""

import contextlib
import io
import sys

import libpysal
import numpy as np
import pandas as pd
import spreg
from stopwatch import report

path, k = sys.argv[1:]
table = pd.read_csv(path)


def prepare(units=None):
    part = table if units is None else table[table["unit"] < units]
    places = part.loc[part["period"] == 0, ["east", "north"]].to_numpy()
    weights = libpysal.weights.KNN.from_array(places, k=int(k))
    weights.transform = "r"
    y, x = (part[name].to_numpy().reshape(-1, len(places)) for name in ("y", "x"))
    columns = x[1:], y[:-1], (weights.sparse @ y[:-1].T).T
    return y[1:].reshape(-1, 1), np.column_stack([each.ravel() for each in columns]), weights


def fit(prepared):
    with contextlib.redirect_stdout(io.StringIO()):
        return spreg.ML_LagFE(*prepared).rho


fit(prepare(50))
report("spreg", prepare, fit)
