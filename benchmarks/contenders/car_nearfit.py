"""Arguments: DATA WEIGHTS. The whole fit is timed, with its determinants and diagnostics."""

import sys

import pandas as pd
from scipy import sparse
from stopwatch import report_sampling

import nearfit as nf

table, W = pd.read_csv(sys.argv[1]), sparse.load_npz(sys.argv[2])
model = nf.CAR(
    family="poisson", prior="proper", exposure="expected", coefficient_sd=1, precision_gamma=(2, 2)
)


def sample(rows=None):
    found = nf.fit("y ~ x", table[:rows], model, weights=W[:rows, :rows]).summarised
    sizes = [each["ess_bulk"] for each in found.details["mcmc"]["parameters"].values()]
    return found.coefficients["x"].estimate, min(sizes), 0.0


sample(30)
report_sampling("nearfit", sample)
