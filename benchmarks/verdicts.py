"""How often the verdicts of ``analyze`` find an effect, and how often their intervals miss.

``python benchmarks/verdicts.py [DRAWS] [DESIGNS]`` runs a part, with semicolons between names.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special
from scipy.spatial.distance import cdist

import nearfit as nf
from nearfit.models.base import Model
from nearfit.models.spill.fitted import fit_spill
from nearfit.models.spill.scales import nested_scales
from nearfit.numerics.blas import one_blas_thread
from nearfit.resampling.sample import Sample

DRAWS, _DRAWS_A_MAP = 100, 25


@dataclass(frozen=True)
class Design:
    """y = (I - rho W)^-1 (own x + nearby W x + error), on a 100 x 100 square.

    W is the mean over the ``k`` nearest. A field has unit variance, a range of 25 and a ``nugget``.
    """

    own: float = 1.0
    nearby: float = 0.0
    rho: float = 0.0
    k: int = 6
    n: int = 300
    smooth_x: bool = True
    smooth_error: bool = True
    nugget: float = 0.2
    kind: str = "ols"

    @property
    def model(self) -> Model:
        others = {"poisson": nf.Poisson(), "binomial": nf.Binomial(), "panel": nf.Panel()}
        return others.get(self.kind, nf.OLS())

    def outcome(self, random: np.random.Generator, mean: np.ndarray, e: np.ndarray) -> np.ndarray:
        if self.kind == "poisson":
            return 1.0 * random.poisson(np.exp(1.5 + mean + 0.4 * e))
        if self.kind == "binomial":
            return 1.0 * (random.random(len(e)) < special.expit(mean + 0.5 * e))
        return mean + e


DESIGNS = {
    "Neighbours only": Design(0, 2.5, smooth_error=False),
    "Neighbours only, over 20": Design(0, 2.5, k=20, smooth_error=False),
    "No effect": Design(0),
    "Own only": Design(),
    "Own only, rough x": Design(smooth_x=False),
    "Own of 0.4, 80 rows, no nugget": Design(0.4, n=80, nugget=0),
    "Both": Design(1, 1.5),
    "Both, rough x": Design(1, 1.5, smooth_x=False),
    "Both, over 20": Design(1, 1.5, k=20),
    "Both, over 20, rough x": Design(1, 1.5, k=20, smooth_x=False),
    "Lag of 0.6": Design(rho=0.6, smooth_error=False),
    "Lag of 0.6, rough x": Design(rho=0.6, smooth_x=False, smooth_error=False),
    "Weights alone, own only": Design(kind="graph"),
    "Instruments, own only": Design(kind="instruments"),
    "Counts, own only": Design(0.3, kind="poisson"),
    "Counts, neighbours only": Design(0, 0.7, kind="poisson"),
    "Yes or no, no effect": Design(0, n=500, kind="binomial"),
    "Panel, own only": Design(n=80, kind="panel"),
    "Panel, neighbours only": Design(0, 1.5, n=80, kind="panel"),
}


def _sample(design: Design, xy: np.ndarray, periods: int) -> Sample:
    """The rows of one map, whose x and y each draw replaces."""
    table = pd.DataFrame(np.tile(xy, (periods, 1)), columns=["east", "north"])
    table["year"], table["unit"] = np.divmod(np.arange(len(table)), len(xy))
    table[["x", "z", "y"]] = np.random.default_rng(0).integers(0, 2, (len(table), 3)) * 1.0
    table["z"] += table.x
    options: dict = {"coords": ("east", "north"), "crs": "planar"}
    if design.kind == "graph":
        options = {"weights": nf.weights(nf.read(table, **options), "knn:6").matrix}
        table = table.drop(columns=["east", "north"])
    options |= {"id": "unit", "time": "year"} if periods > 1 else {}
    formula = "y ~ 1 | x ~ z" if design.kind == "instruments" else "y ~ x"
    return nf.fit(formula, table, design.model, **options).sample


def _draws(design: Design, count: int) -> Iterator[tuple[Sample, list, float]]:
    """Each draw's rows, their scales, and the true own effect."""
    random, n, periods = np.random.default_rng(1), design.n, 5 if design.kind == "panel" else 1
    for start in range(0, count, _DRAWS_A_MAP):
        xy = random.uniform(0, 100, (n, 2))
        base, distances = _sample(design, xy, periods), cdist(xy, xy)
        scales, ranks = list(nested_scales(base)), distances.argsort(axis=1).argsort(axis=1)
        W, eye = ((ranks > 0) & (ranks <= design.k)) / design.k, np.eye(n)
        spread = np.linalg.inv(eye - design.rho * W)
        effects = spread @ (design.own * eye + design.nearby * W)
        root = np.linalg.cholesky(
            (1 - design.nugget) * np.exp(-distances / 25) + design.nugget * eye
        )
        shared = ("locations", "layout", "id_codes", "times", "graph", "unit_graph")
        for _ in range(min(_DRAWS_A_MAP, count - start)):
            z, e = random.normal(size=(2, periods, n))
            z, e = z @ root.T if design.smooth_x else z, e @ root.T if design.smooth_error else e
            instrumented = design.kind == "instruments"
            x = z + 0.5 * e if instrumented else z
            drawn = replace(
                base.design,
                y=design.outcome(random, (x @ effects.T).ravel(), (e @ spread.T).ravel()),
                X=np.column_stack([np.ones(x.size), x.ravel()]),
                instruments=z.reshape(-1, 1) if instrumented else None,
            )
            sample = replace(base, design=drawn, twins=None)
            vars(sample).update({key: vars(base)[key] for key in shared if key in vars(base)})
            yield sample, scales, effects.trace() / n


@one_blas_thread()
def measure(design: Design, count: int) -> np.ndarray:
    """The shares with an own effect and a spillover found, and with the own and total covered."""
    found, slope, whole = [], np.array([0.0, 1.0]), (design.own + design.nearby) / (1 - design.rho)
    for sample, scales, direct in _draws(design, count):
        fit = fit_spill(design.model.fit(sample), scales)
        own, nearby, total = fit.own(slope), fit.neighbours(slope), fit.total(slope)
        covered = own.low <= direct <= own.high, total.low <= whole <= total.high
        found.append((own.p < 0.05, nearby.p < 0.05, *covered))
    return np.mean(found, axis=0)


def publish(_folder: Path | None = None, count: int = DRAWS, only: tuple[str, ...] = ()) -> None:
    print("| Truth | Own effect found | Spillover found | Own covered | Total covered | Draws |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in only or DESIGNS:
        cells = " | ".join(f"{share:.0%}" for share in measure(DESIGNS[name], count))
        print(f"| {name} | {cells} | {count} |", flush=True)


CASES = {"verdicts": publish}

if __name__ == "__main__":
    names = tuple(filter(None, ";".join(sys.argv[2:]).split(";")))
    publish(count=int(sys.argv[1]) if len(sys.argv) > 1 else DRAWS, only=names)
