"""Arguments: DATA. The time includes reading; the answer is the effect."""

import sys

import pandas as pd
import pyfixest as pf
from stopwatch import report_cpu


def fit(rows):
    return pf.did2s(rows, "y", "~ 0 | unit + t", "~ treated", "treated", "unit").coef().iloc[0]


fit(pd.read_csv(sys.argv[1], nrows=20_000))  # Whatever is compiled on first use is not counted.
report_cpu("pyfixest", lambda: fit(pd.read_csv(sys.argv[1])))
