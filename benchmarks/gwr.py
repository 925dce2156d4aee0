"""GWR and MGWR with bandwidth search and local standard errors, against mgwr. Answers are AICc."""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Contender, compare, python_with

import nearfit as nf


@dataclass(frozen=True)
class Problem:
    n: int
    model: str = "gwr"
    varying: bool = True

    def __str__(self) -> str:
        kind = "varying" if self.varying else "constant"
        return f"{self.model} with search, {self.n:,} points, {kind} coefficients"

    def table(self, seed: int = 0) -> pd.DataFrame:
        """The intercept and the slopes of x1 and x2 may vary; that of x3 never does."""
        rng = np.random.default_rng(seed)
        (east, north), X = rng.random((2, self.n)), rng.normal(size=(3, self.n))
        waves = np.sin(6 * east) * np.cos(5 * north) + (east + north) * X[0]
        y = X.sum(axis=0) + self.varying * (waves + np.sin(9 * north) * X[1])
        y += rng.normal(size=self.n)
        names = ["east", "north", "y", "x1", "x2", "x3"]
        return pd.DataFrame(np.column_stack([east, north, y, X.T]), columns=names)


def race(problem: Problem, folder: Path, peer: bool = True) -> None:
    problem.table().to_csv(folder / "data.csv", index=False)
    contenders = [Contender("nearfit", sys.executable, "gwr_nearfit.py")]
    if peer:
        contenders.append(Contender("mgwr", python_with("mgwr"), "gwr_mgwr.py", approximate=True))
    compare(str(problem), contenders, (folder / "data.csv", problem.model), 0.0)


@dataclass(frozen=True)
class Design:
    """y = 0 a + 0 b + an error, on a 100 x 100 square. The error and a are unrelated fields with
    correlation exp(-d / 25) and a 30% nugget; b is independent from row to row."""

    n: int = 200
    model: str = "gwr"
    range: float = 25.0
    smoothness: float = 0.5
    nugget: float = 0.3
    wave: float = 0.0  # both slopes are this times a wave with one crest and one trough
    draws: int = 200

    def draw(self, seed: int) -> pd.DataFrame:
        random = np.random.default_rng([seed, 1])
        places = random.uniform(0, 100, (self.n, 2))
        a = nf.simulate_field(places, range=25, partial_sill=0.7, nugget=0.3, seed=random)
        y = nf.simulate_field(
            places, kind="matern", range=self.range, smoothness=self.smoothness,
            partial_sill=1 - self.nugget, nugget=self.nugget, seed=random,
        )  # fmt: skip
        b, (east, north) = random.normal(size=self.n), places.T
        y += self.wave * (a * np.sin(np.pi * east / 50) + b * np.sin(np.pi * north / 50))
        table = pd.DataFrame({"east": east, "north": north, "a": a, "b": b, "y": y})
        return nf.read(table, coords=("east", "north"), crs="planar")

    def rejections(self, draws: int, errors: str = "calibrated") -> np.ndarray:
        """For the intercept, a and b: how often any site is significant, and the term varies."""
        found = []
        for seed in range(draws):
            result = nf.fit("y ~ a + b", self.draw(seed), self.model, errors=errors, seed=seed)
            found.append([result.state.significant.any(axis=0), result.tests["p"] <= 0.05])
        return np.mean(found, axis=0)


DESIGNS = {
    "range 25, 30% nugget": Design(),
    "independent errors": Design(nugget=1.0),
    "90% nugget": Design(nugget=0.9),
    "range 5, no nugget": Design(range=5, nugget=0.0),
    "Matern 5/2, 5% nugget": Design(smoothness=2.5, range=11, nugget=0.05),
    "n = 1,000": Design(n=1000, draws=150),
    "mgwr": Design(model="mgwr", draws=60),
    "power, slopes of 0.6 sin": Design(wave=0.6, draws=60),
}


def calibration(_: Path | None = None) -> None:
    print("| Design | Draws | Any site significant | Varies |\n|---|---|---|---|")
    for name, errors in (next(iter(DESIGNS)), "classical"), *((n, "calibrated") for n in DESIGNS):
        design, label = DESIGNS[name], name + ", `errors=classical`" * (errors == "classical")
        rates = design.rejections(design.draws, errors)
        cells = (" / ".join(f"{100 * rate:.0f}" for rate in row) for row in rates)
        print(f"| {label} | {design.draws} | {' | '.join(cells)} |", flush=True)


CASES = {
    "gwr-5k": partial(race, Problem(5_000)),
    "gwr-5k-constant": partial(race, Problem(5_000, varying=False)),
    "mgwr-2k": partial(race, Problem(2_000, "mgwr")),
    "gwr-200k": partial(race, Problem(200_000), peer=False),
    "gwr-1m": partial(race, Problem(1_000_000), peer=False),
    "gwr-1m-constant": partial(race, Problem(1_000_000, varying=False), peer=False),
    "gwr-calibration": calibration,
}
