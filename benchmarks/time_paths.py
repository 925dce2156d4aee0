"""How often a slope on time, or a break, is found in noise; and how often a true jump is."""

from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from nearfit.models.process.temporal.breaks import find_breaks
from nearfit.models.process.temporal.path import TimePath

DRAWS, BREAK_DRAWS = 400, 100
# (autocorrelation of the shocks, standard deviation of independent noise on top)
NOISES = ((0, 0), (0.6, 0), (0.9, 0), (0.9, 1.5), (1, 0))


def shares(periods: int, rho: float, noise: float) -> dict[str, float]:
    random, t = np.random.default_rng(0), np.arange(float(periods))
    paths = lfilter([1], [1, -rho], random.normal(size=(DRAWS, periods + 50)))[:, 50:]
    paths += noise * random.normal(size=paths.shape)
    path, few, jump = TimePath(t), paths[:BREAK_DRAWS], 4 * (t > periods / 2)
    found = {
        "false slope": [(path.slope(y).p or 0) < 0.05 for y in paths],
        "false break": [len(find_breaks(t, y, False)) > 0 for y in few],
        "jump of 4 found": [len(find_breaks(t, y + jump, False)) > 0 for y in few[:50]],
    }
    return {name: round(float(np.mean(hits)), 3) for name, hits in found.items()}


def error_rates(_: Path | None = None) -> None:
    print("periods, autocorrelation, noise: shares of draws")
    for periods in (17, 60):
        for rho, noise in NOISES:
            print(periods, rho, noise, shares(periods, rho, noise), flush=True)


CASES = {"time-paths": error_rates}
