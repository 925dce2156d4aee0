"""Arguments: DATA MODEL FAMILY."""

import sys

import pandas as pd
from stopwatch import report

import nearfit as nf

path, model, family = sys.argv[1:]
table = pd.read_csv(path)
settings = {"errors": "classical", "family": family}
settings |= {"exposure": "people"} if family == "poisson" else {}


def prepare(rows=None):
    return nf.read(table[:rows], coords=("east", "north"), crs="planar")


def fit(frame):
    return nf.fit("y ~ x1 + x2 + x3", frame, model, **settings).summarised.fit["aicc"]


fit(prepare(450))
report("nearfit", prepare, fit)
