"""Arguments: DATA JOB. The time includes the checks; the answer is the log of x1's error."""

import sys

import numpy as np
import pandas as pd
from stopwatch import report

import nearfit as nf
from nearfit.space.locations import EARTH_RADIUS

path, job = sys.argv[1:]
table = pd.read_csv(path)
formula, options = "y ~ x1 + x2 + x3 + x4 + x5", {"cluster": "a"}
if job == "clustered":
    formula += " | a + b"
else:
    # fixest's Earth has a radius of 6,376 km, and it applies a small-sample factor.
    options = {"cutoff": 1e5 * EARTH_RADIUS / 6376e3, "cutoff_kernel": "uniform"}
    options["small_sample"] = True


def fit(frame):
    return np.log(nf.fit(formula, frame, **options).to_dict()["coefficients"]["x1"]["se"])


fit(table)
report("nearfit", lambda: table, fit)
