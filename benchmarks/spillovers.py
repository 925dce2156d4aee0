"""Whether ``spillover`` covers the truth and finds it, and how long it takes.

``python benchmarks/spillovers.py [DRAWS] [DESIGNS]`` runs a part, with semicolons between names.
"""

import sys
import time
import tracemalloc
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist

import nearfit as nf
from nearfit.models.spill.fitted import fit_spill
from nearfit.models.spill.scales import Linked
from nearfit.numerics.blas import one_blas_thread

DRAWS, _DRAWS_A_MAP = 45, 15
PLACED = {"coords": ("east", "north"), "crs": "planar"}


@dataclass(frozen=True)
class Design:
    """y = own x + nearby W x + error, on a 100 x 100 square. W has a ``shape`` of some ``size``,
    which is none of those that the method tries. A field has a range of 25 and a 20% nugget."""

    shape: str = "step"
    size: float = 11
    nearby: float = 1.0
    own: float = 1.0
    smooth_x: bool = False
    smooth_error: bool = True
    clustered: bool = False
    counts: bool = False
    n: int = 400

    def places(self, random: np.random.Generator) -> np.ndarray:
        if not self.clustered:
            return random.uniform(0, 100, (self.n, 2))
        towns = random.uniform(0, 100, (12, 2))
        return towns[random.integers(0, 12, self.n)] + random.normal(0, 5, (self.n, 2))

    def weights(self, distances: np.ndarray) -> np.ndarray:
        W = {
            "step": 1.0 * (distances <= self.size),
            "exponential": np.exp(-distances / self.size),
            "nearest": 1.0 * (distances.argsort(axis=1).argsort(axis=1) <= self.size),
        }[self.shape] * (1 - np.eye(self.n))
        return W / np.maximum(W.sum(axis=1, keepdims=True), 1e-300)


DESIGNS = {
    "None, independent errors": Design(nearby=0, smooth_error=False),
    "None": Design(nearby=0),
    "None, smooth x, towns": Design(nearby=0, smooth_x=True, clustered=True),
    "Step at 11": Design(),
    "Step at 11, independent errors": Design(smooth_error=False),
    "Step at 11, smooth x": Design(smooth_x=True),
    "Step at 5.5, towns": Design(size=5.5, clustered=True),
    "Exponential, range 3": Design("exponential", 3, 1.5),
    "Nearest 7": Design("nearest", 7),
    "Nearest 17, towns": Design("nearest", 17, 1.5, clustered=True),
    "Counts, step at 11": Design(own=0.3, nearby=0.6, counts=True),
}


def _draws(design: Design, count: int) -> Iterator[tuple[pd.DataFrame, np.ndarray, np.ndarray]]:
    """Each draw's rows, true weights and distances."""
    random, n = np.random.default_rng(1), design.n
    for start in range(0, count, _DRAWS_A_MAP):
        xy = design.places(random)
        W = design.weights(distances := cdist(xy, xy))
        root = np.linalg.cholesky(0.8 * np.exp(-distances / 25) + 0.2 * np.eye(n))
        for _ in range(min(_DRAWS_A_MAP, count - start)):
            x, e = random.normal(size=(2, n))
            x, e = root @ x if design.smooth_x else x, root @ e if design.smooth_error else e
            mean = design.own * x + design.nearby * W @ x
            y = random.poisson(np.exp(1.5 + mean + 0.4 * e)) if design.counts else mean + e
            yield pd.DataFrame({"east": xy[:, 0], "north": xy[:, 1], "x": x, "y": y}), W, distances


def _covers(effect, truth: float) -> bool:
    return effect.low <= truth <= effect.high


@one_blas_thread()
def measure(design: Design, count: int) -> np.ndarray:
    """The shares of draws in the order of the table's columns."""
    found, model = [], "poisson" if design.counts else "ols"
    for rows, W, distances in _draws(design, count):
        fit = nf.spillover("y ~ x", rows, "x", model, **PLACED)
        told = fit_spill(fit.model.fit(fit.sample), [Linked.of("true", sparse.csr_array(W))])
        weights, edges = np.histogram(distances, 2000, weights=W / design.n)
        inside = np.append(0, weights.cumsum())
        rings = [
            _covers(r.effect, design.nearby * np.ptp(np.interp([r.start, r.end], edges, inside)))
            for r in fit.rings
        ]
        reach = min(np.interp(0.9 * inside[-1], inside, edges), fit.limit)
        found.append(
            (
                _covers(fit.own, design.own),
                _covers(fit.total, design.own + design.nearby * inside[-1]),
                np.mean(rings),
                _covers(fit.reach, reach) if design.nearby else np.nan,
                fit.spills,
                told.neighbours(np.array([0.0, 1.0])).p < 0.05,
            )
        )
    return np.mean(found, axis=0)


def publish(_folder: Path | None = None, count: int = DRAWS, only: tuple[str, ...] = ()) -> None:
    covered = "Own covered | Total covered | Rings covered | Reach covered"
    print(f"| Spillover | {covered} | Found | Found when told the weights | Draws |")
    print("|---" + "|--:" * 7 + "|")
    for name in only or DESIGNS:
        shares = measure(DESIGNS[name], count)
        cells = " | ".join("" if np.isnan(share) else f"{share:.0%}" for share in shares)
        print(f"| {name} | {cells} | {count} |", flush=True)


def _many(n: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(n, 3)), columns=["x", "a", "b"])
    rows["east"], rows["north"] = random.uniform(0, 100, (2, n))
    nearby = nf.weights(rows, "knn:7", **PLACED).matrix @ rows.x
    field = np.sin(rows.east / 3) * np.cos(rows.north / 5)
    return rows.assign(y=rows.x + nearby + rows.a + field + random.normal(size=n))


def speed(_folder: Path | None = None, sizes: tuple[int, ...] = (25_000, 100_000)) -> None:
    jobs = (
        lambda rows: nf.fit("y ~ x + a + b", rows, "lag", **PLACED).to_dict(),
        lambda rows: nf.spillover("y ~ x + a + b", rows, "x", **PLACED).to_dict(),
    )
    for job in jobs:  # Compiled kernels are loaded before the clock starts.
        job(_many(5000))
    print("| Rows | Lag fit with its checks, CPU s | spillover, CPU s | Ratio | Its arrays, MB |")
    print("|--:" * 5 + "|")
    for n in sizes:
        rows, seconds = _many(n), []
        for job in jobs:
            start = time.process_time()
            job(rows)
            seconds.append(time.process_time() - start)
        tracemalloc.start()
        jobs[1](rows)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        lag, own = seconds
        print(f"| {n:,} | {lag:.1f} | {own:.1f} | {own / lag:.1f} | {peak:.0f} |", flush=True)


CASES = {"spillovers": publish, "spillover-speed": speed}

if __name__ == "__main__":
    names = tuple(filter(None, ";".join(sys.argv[2:]).split(";")))
    publish(count=int(sys.argv[1]) if len(sys.argv) > 1 else DRAWS, only=names)
