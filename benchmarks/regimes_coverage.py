"""How often the intervals and Chow tests of regimes err: regimes_coverage.py [DRAWS [DESIGN ...]].

Three bands of a map hold 30, 70 and 100 rows, with the same coefficients and unequal variances.
"""

import sys

import numpy as np
import pandas as pd

import nearfit as nf
from nearfit.models.regression.regimes.inference import chow_tests

N, SLOPE, PULL = 200, 0.5, 0.5
CODES = np.repeat([0, 1, 2], [30, 70, 100])
SD, THETA = np.array([2, 1, 0.5])[CODES], np.array([2, 5, 20])[CODES]
DESIGNS = "ols", "ols field", "ols field classical", "ols one field", "lag", "error", "negbin"


def main(draws: int, designs: list[str]) -> None:
    random = np.random.default_rng(0)
    xy = np.column_stack([np.sort(random.random(N)), random.random(N)])
    rows = pd.DataFrame(xy, columns=["lon", "lat"]).assign(g=CODES)
    graph = nf.weights(nf.read(rows), "knn:6")
    spread = np.linalg.inv(np.eye(N) - PULL * graph.matrix.toarray())
    apart = np.linalg.norm(xy[:, None] - xy, axis=2)
    field = np.linalg.cholesky(0.7 * np.exp(-apart / 0.2) + 0.3 * np.eye(N))
    print("design, and per cent: slope missed in the smallest and largest regime; chow; chow.x")
    for design in designs or DESIGNS:
        model, errs, random = design.split()[0], [], np.random.default_rng(1)
        for _ in range(draws):
            x, e = random.normal(size=(2, N))
            x, e = (field @ x, field @ e) if "field" in design else (x, e)
            if "one" in design:
                e = e / SD + random.normal(size=N)
            trend = 1 + SLOPE * x
            y = {
                "ols": trend + SD * e,
                "lag": spread @ (trend + SD * e),
                "error": trend + spread @ (SD * e),
                "negbin": random.poisson(np.exp(trend) * random.gamma(THETA, 1 / THETA)),
            }[model]
            errors = "classical" if "classical" in design else "calibrated"
            table = rows.assign(x=x, y=y)
            fit = nf.fit("y ~ x", table, model, by="g", errors=errors, weights=graph).state
            found = fit.uncertainty
            slopes, tests = map(found.named, ("g[0]:x", "g[2]:x")), chow_tests(fit.regimes, found)
            missed = [not slope.low < SLOPE < slope.high for slope in slopes]
            errs.append([*missed, tests["chow"].p < 0.05, tests["chow.x"].p < 0.05])
        print(f"{design:20}", np.round(100 * np.mean(errs, axis=0), 1), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100, sys.argv[2:])
