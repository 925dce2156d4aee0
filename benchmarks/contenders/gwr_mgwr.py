"""Arguments: DATA MODEL FAMILY. Every core is used."""

import sys

import pandas as pd
from mgwr.gwr import GWR, MGWR
from mgwr.sel_bw import Sel_BW
from spglm.family import Binomial, Poisson
from stopwatch import report

path, model, family = sys.argv[1:]
table = pd.read_csv(path)


def prepare(rows=None):
    part = table[:rows]
    X = part.filter(regex="^x").to_numpy()
    return part[["east", "north"]].to_numpy(), part[["y"]].to_numpy(), (X - X.mean(0)) / X.std(0)


def fit(prepared, multiscale=model == "mgwr"):
    kind = {"family": Binomial()} if family == "binomial" else {}
    if family == "poisson":
        kind = {"family": Poisson(), "offset": table[["people"]].to_numpy()[: len(prepared[1])]}
    search = Sel_BW(*prepared, multi=multiscale, n_jobs=-1, **kind)
    bandwidth = search.search()
    if multiscale:
        return MGWR(*prepared, search, n_jobs=-1).fit().aicc
    return GWR(*prepared, bandwidth, n_jobs=-1, **kind).fit().aicc


fit(prepare(200), multiscale=False)
report("mgwr", prepare, fit)
