"""Arguments: DATA MODEL."""

import sys

import pandas as pd
from stopwatch import report

import nearfit as nf

path, model = sys.argv[1:]
table = pd.read_csv(path)


def prepare(rows=None):
    return nf.read(table[:rows], coords=("east", "north"), crs="planar")


def fit(frame):
    return nf.fit("y ~ x1 + x2 + x3", frame, model, errors="classical").summarised.fit["aicc"]


fit(prepare(450))
report("nearfit", prepare, fit)
