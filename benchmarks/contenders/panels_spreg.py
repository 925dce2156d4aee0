"""Arguments: DATA MODEL K [random]. The rows are sorted by period, then by unit."""

import contextlib
import io
import sys

import libpysal
import pandas as pd
import spreg
from stopwatch import report

path, model, k, *random = sys.argv[1:]
table = pd.read_csv(path)


def prepare(units=None):
    part = table if units is None else table[table["unit"] < units]
    places = part.loc[part["period"] == 0, ["east", "north"]].to_numpy()
    weights = libpysal.weights.KNN.from_array(places, k=int(k))
    weights.transform = "r"
    return part[["y"]].to_numpy(), part[["x1", "x2"]].to_numpy(), weights


def fit(prepared):
    with contextlib.redirect_stdout(io.StringIO()):
        if random:
            return spreg.Panel_RE_Lag(*prepared).rho
        if model == "panel-lag":
            return spreg.ML_LagFE(*prepared).rho
        return spreg.ML_ErrorFE(*prepared).lam


fit(prepare(50))
report("spreg", prepare, fit)
