"""How often a counterfactual's 95% intervals cover: python benchmarks/counterfactual.py [DRAWS]."""

import sys

import numpy as np
import pandas as pd
from scipy import special
from scipy.spatial.distance import cdist

import nearfit as nf

N = 300
random = np.random.default_rng(0)
xy = random.uniform(0, 100, (N, 2))
field = np.linalg.cholesky(0.7 * np.exp(-cdist(xy, xy) / 15) + 0.3 * np.eye(N))
table = pd.DataFrame({"east": xy[:, 0], "north": xy[:, 1], "zone": np.arange(N) % 50})
table = nf.read(
    table.assign(x=field @ random.normal(size=N)), coords=("east", "north"), crs="planar"
)
graph = nf.weights(table, "knn:6")
W, x = graph.matrix.toarray(), table["x"].to_numpy()
changed = np.argsort(np.argsort(np.hypot(*(xy - 30).T))) < 15
S, levels = np.linalg.inv(np.eye(N) - 0.5 * W), random.normal(0.5, 0.3, 50)[table["zone"]]

# The formula, the model, its settings, the mean at x, and a draw about that mean.
DESIGNS = {
    "lag": ("y ~ x", "lag", {}, lambda x: S @ x, lambda m: m + S @ random.normal(size=N)),
    "slx, correlated errors": (
        "y ~ x",
        "slx",
        {},
        lambda x: x + 0.5 * W @ x,
        lambda m: m + field @ random.normal(size=N),
    ),
    "poisson, lagged x, 50 absorbed groups": (
        "y ~ x | zone",
        "poisson",
        {"lagged": "x"},
        lambda x: np.exp(levels + 0.4 * x + 0.2 * W @ x),
        random.poisson,
    ),
    "yes or no, lagged x": (
        "y ~ x",
        "binomial",
        {"lagged": "x"},
        lambda x: special.expit(0.8 * x + 0.4 * W @ x),
        lambda m: random.binomial(1, m),
    ),
}


def coverage(design, draws):
    formula, model, settings, mean, draw = design
    truth, hits = mean(x + changed) - mean(x), []
    reached = ~changed & (abs(truth) > 1e-12)
    sums = [truth[changed].sum(), truth[~changed].sum(), truth.sum()]
    for _ in range(draws):
        result = nf.fit(formula, table.assign(y=draw(mean(x))), model, weights=graph, **settings)
        found = result.counterfactual(table[["x"]].assign(x=x + changed))
        rows = found.to_frame()
        inside = (rows["low"].le(truth) & rows["high"].ge(truth))[rows["change"].notna()]
        in_sums = found.sums["low"].le(sums) & found.sums["high"].ge(sums)
        hits.append([inside[among[inside.index]].mean() for among in (changed, reached)])
        hits[-1] += in_sums.tolist()
    return 100 * np.mean(hits, axis=0)


if __name__ == "__main__":
    print("changed rows, other rows; sums over the changed, the rest and all")
    for name, design in DESIGNS.items():
        print(
            name, coverage(design, int(sys.argv[1]) if sys.argv[1:] else 150).round(1), flush=True
        )
