"""Count models: how often their tests and intervals err, and what a filter costs at scale."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import nearfit as nf

SLOPE = 0.3
# name: (model, log rate, theta of the gamma noise, options)
WORLDS = {
    "poisson": ("poisson", 1.5, None, {}),
    "rare events": ("poisson", -2.0, None, {}),
    "overdispersed, poisson": ("poisson", 1.5, 1.0, {}),
    "overdispersed, negbin": ("negbin", 1.5, 1.0, {}),
    "yes or no": ("binomial", -1.0, None, {}),
    "poisson, spline": ("poisson", 1.5, None, {"filter": "spline"}),
}


def places(n: int) -> pd.DataFrame:
    """Exposure rises twentyfold from west to east, so the counts' variances cluster."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.uniform(0, 1, (n, 2)), columns=["east", "north"])
    frame["a"], frame["people"] = random.normal(size=n), np.exp(3 * frame["east"] - 1.5)
    frame["hill"] = 0.5 * np.sin(5 * frame["east"]) * np.cos(4 * frame["north"])
    return nf.read(frame, coords=("east", "north"), crs="planar")


def error_rates(_: Path, draws: int = 1000) -> None:
    frame = places(200)
    graph = nf.weights(frame, "knn:6")
    print("Share of rejections at 5%: Moran's test, overdispersion, the true slope")
    for name, (model, level, theta, options) in WORLDS.items():
        random, found = np.random.default_rng(1), []
        eta = (level + SLOPE * frame["a"] + ("filter" in options) * frame["hill"]).to_numpy()
        options = options | ({} if model == "binomial" else {"exposure": "people"})
        for _draw in range(draws):
            noise = random.gamma(theta, 1 / theta, len(frame)) if theta else 1
            y = random.poisson(frame["people"] * np.exp(eta) * noise)
            y = random.binomial(1, special.expit(eta)) if model == "binomial" else y
            result = nf.fit("y ~ a", frame.assign(y=y), model, weights=graph, **options)
            tests, slope = result.diagnostics.tests, result.summarised.coefficients["a"]
            extra = tests["overdispersion"].p < 0.05 if "overdispersion" in tests else np.nan
            found.append([tests["moran"].p < 0.05, extra, not slope.low < SLOPE < slope.high])
        print(f"{name:24}", *(f"{share:6.3f}" for share in np.mean(found, axis=0)))


def filters_at_scale(_: Path, n: int = 100_000) -> None:
    frame, random = places(n), np.random.default_rng(1)
    frame["y"] = random.poisson(frame["people"] * np.exp(SLOPE * frame["a"] + frame["hill"]))
    for kind in ("none", "polynomial", "spline", "eigenvectors"):
        start = time.process_time()
        result = nf.fit("y ~ a", frame, "poisson", exposure="people", filter=kind)
        spent, moran = time.process_time() - start, result.diagnostics.tests["moran"]
        print(f"{n:,} rows, filter={kind}: {spent:.1f} CPU s to fit; Moran's z {moran.z:.1f}")


CASES = {"count-error-rates": error_rates, "count-filters": filters_at_scale}
