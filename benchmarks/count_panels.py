"""How often the intervals of count panels hold the truth, and their forecasts the outcome."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from harness import table
from scipy.spatial import cKDTree

import nearfit as nf

STATIC = "crimes ~ patrols + W(patrols)"
DYNAMIC = "crimes ~ patrols + log1p(L(crimes)) + log1p(L(W(crimes)))"
KEYS = {"id": "area", "time": "month", "exposure": "people", "effects": "both"}
AHEAD = 3


@dataclass(frozen=True)
class Design:
    """Areas by months, with a season and a wandering level, and about five crimes a row."""

    formula: str
    slopes: tuple[float, ...]
    model: str = "poisson"
    theta: float | None = None
    areas: int = 100
    months: int = 36

    def draw(self, seed: int) -> pd.DataFrame:
        random, n, warm = np.random.default_rng(seed), self.areas, 10
        places, people = random.uniform(0, 100, (n, 2)), random.lognormal(7, 0.5, n)
        near = cKDTree(places).query(places, 7)[1][:, 1:]
        level, count = random.normal(0, 0.4, n), self.months + AHEAD
        t = np.arange(count + warm)
        path = 0.2 * np.sin(np.pi * t / 6) + random.normal(0, 0.03, len(t)).cumsum()
        crimes, rows = np.full(n, 5), []
        for shock in path:
            patrols = level + random.normal(size=n)
            terms = [patrols, patrols[near].mean(axis=1)]
            if self.formula == DYNAMIC:
                terms = [patrols, np.log1p(crimes) - 1.7, np.log1p(crimes[near].mean(axis=1)) - 1.7]
            mean = people * np.exp(-5.5 + level + shock + np.array(self.slopes) @ terms)
            if self.theta:
                mean *= random.gamma(self.theta, 1 / self.theta, n)
            crimes = random.poisson(mean)
            rows.append(np.column_stack([np.arange(n), places, people, patrols, crimes]))
        names = ["area", "east", "north", "people", "patrols", "crimes"]
        frame = pd.DataFrame(np.vstack(rows[warm:]), columns=names).astype({"area": int})
        frame["month"] = pd.date_range("2020-01-01", periods=count, freq="MS").repeat(n)
        return nf.read(frame, coords=("east", "north"), crs="planar")

    def trial(self, seed: int, **settings: object) -> np.ndarray:
        """The slopes, whether their intervals held, and the share held in each month ahead."""
        frame, known = self.draw(seed), self.areas * self.months
        result = nf.fit(self.formula, frame[:known], self.model, **KEYS, **settings)
        found, later = result.coefficients, frame[known:]
        held = (found["low"] <= self.slopes) & (found["high"] >= self.slopes)
        ahead = result.predict(later.drop(columns="crimes"))
        inside = later["crimes"].between(ahead["low"], ahead["high"]).to_numpy()
        return np.hstack([found["estimate"], held, inside.reshape(AHEAD, -1).mean(axis=1)])


DESIGNS = {
    "`poisson`, `W(x)`": Design(STATIC, (-0.2, 0.1)),
    "`poisson`, earlier counts": Design(DYNAMIC, (-0.2, 0.4, 0.2)),
    "`negbin`, earlier counts, theta 5": Design(DYNAMIC, (-0.2, 0.4, 0.2), "negbin", 5.0),
    "`poisson`, earlier counts, 12 months": Design(DYNAMIC, (-0.2, 0.4, 0.2), months=12),
}


def coverage(_: Path | None = None, draws: int = 200) -> None:
    row = table(
        f"{draws} panels of 100 areas by 36 months",
        *("Design", "True slopes", "Mean estimates", "95% intervals held", "90% forecasts held"),
    )
    for name, design in DESIGNS.items():
        means, k = np.mean([design.trial(seed) for seed in range(draws)], 0), len(design.slopes)
        slopes = (" / ".join(f"{b:.3f}" for b in each) for each in (design.slopes, means[:k]))
        shares = (" / ".join(f"{s:.0%}" for s in each) for each in np.split(means[k:], [k]))
        row(name, *slopes, *shares)


CASES = {"count-panel-coverage": coverage}
