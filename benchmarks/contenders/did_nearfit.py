"""Arguments: DATA JOB. The time includes reading and the event study; the answer is the effect."""

import sys

from stopwatch import report_cpu

from nearfit import did

path, job = sys.argv[1:]
options = {} if job == "default" else {"rings": "none", "errors": "cluster"}


def fit():
    found = did("y ~ 1", path, treated="treated", id="unit", time="t", **options)
    return found.to_dict()["direct"]["estimate"]


report_cpu("nearfit", fit)
