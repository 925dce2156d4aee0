"""How often each method finds a slope between two unrelated fields, and how often a real one.

``python benchmarks/false_positives.py [MULTIPLE]`` runs that multiple of the draws.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import nearfit as nf


@dataclass(frozen=True)
class Design:
    """Fields of unit variance on a 100 x 100 square, by default with correlation exp(-d / 25)."""

    n: int = 80
    range: float = 25.0
    smoothness: float = 0.5
    nugget: float = 0.0
    slope: float = 0.0
    unequal: bool = False  # the error's sd is exp(x / 2)
    clustered: bool = False  # places lie round eight towns of unequal size
    warped: bool = False  # from west to east the range falls ninefold and the sd triples
    draws: int = 1000

    def draw(self, seed: int) -> pd.DataFrame:
        random = np.random.default_rng(seed)
        places = random.uniform(0, 100, (self.n, 2))
        if self.clustered:
            towns = random.choice(8, self.n, p=random.dirichlet(np.full(8, 2.0)))
            places = places[towns] + random.normal(0, 3, (self.n, 2))
        east, north = places.T
        stretch = 3 ** (east / 50 - 1)
        # A conformal map, so the field stays isotropic at each place.
        angle = np.log(3) * north / 50
        warped = 50 / np.log(3) * stretch[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
        x, error = nf.simulate_field(
            warped if self.warped else places,
            kind="matern",
            range=self.range,
            smoothness=self.smoothness,
            partial_sill=1 - self.nugget,
            nugget=self.nugget,
            size=2,
            seed=random,
        )
        error *= np.exp(x / 2) if self.unequal else np.sqrt(stretch) if self.warped else 1
        table = pd.DataFrame({"east": east, "north": north, "x": x, "y": self.slope * x + error})
        return nf.read(table, coords=("east", "north"), crs="planar")


DESIGNS = {
    "n = 80": Design(),
    "n = 500": Design(n=500, draws=30),
    "30% nugget": Design(nugget=0.3, draws=300),
    "Matern 5/2": Design(smoothness=2.5, range=25 / 5**0.5, draws=200),
    "independent": Design(nugget=1.0, draws=300),
    "error sd exp(x/2)": Design(unequal=True),
    "clustered places": Design(clustered=True, draws=200),
    "non-stationary": Design(warped=True, draws=300),
    "Vecchia, n = 1,000": Design(n=1000, draws=20),
    "error sd exp(x/2), n = 500": Design(n=500, unequal=True, draws=50),
    "power at slope 0.4": Design(slope=0.4),
}
METHODS = {
    "OLS, classical": {"errors": "classical"},
    "Conley": {"errors": "conley", "cutoff": 25},
    "OLS, SCPC": {"errors": "scpc"},
    "GLS": {"model": "gp", "errors": "model"},
    "gp": {"model": "gp"},
}


def rejections(design: Design, draws: int, methods: dict[str, dict]) -> list[float]:
    """The share of draws in which each method's p-value for x is under 5%."""
    found = [
        [
            nf.fit("y ~ x", data, **how).summarised.coefficients["x"].p < 0.05
            for how in methods.values()
        ]
        for data in map(design.draw, range(draws))
    ]
    return np.mean(found, axis=0).tolist()


def publish(_folder: Path | None = None, share: float = 1.0) -> None:
    print(f"| Design | Draws | {' | '.join(METHODS)} |\n{'|---' * (len(METHODS) + 2)}|")
    for name, design in DESIGNS.items():
        draws = max(round(share * design.draws), 1)
        rates = rejections(design, draws, METHODS)
        cells = [f"{100 * r:.1f} ± {100 * (r * (1 - r) / draws) ** 0.5:.1f}" for r in rates]
        print(f"| {name} | {draws:,} | {' | '.join(cells)} |", flush=True)


CASES = {"false-positives": publish}

if __name__ == "__main__":
    publish(share=float(sys.argv[1]) if len(sys.argv) > 1 else 1.0)
