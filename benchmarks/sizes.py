"""How often the default test rejects a true null, in every family of regression.

``python benchmarks/sizes.py [DRAWS] [FAMILIES] [DESIGNS]`` runs a part, with commas between names.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from scipy import special
from scipy.spatial.distance import cdist

import nearfit as nf
from nearfit.models.base import Model
from nearfit.numerics.blas import one_blas_thread
from nearfit.resampling.sample import Sample

DRAWS, _DRAWS_A_MAP, _PERIODS = 1000, 100, 6


@dataclass(frozen=True)
class Design:
    """x and the error are unrelated fields of unit variance on a 100 x 100 square."""

    n: int = 80
    range: float = 25.0
    smooth: bool = False  # Matern 5/2 and not exponential
    nugget: float = 0.0
    clustered: bool = False  # places lie round eight towns of unequal size
    areas: bool = False  # the fit sees only which polygons touch, and no coordinates
    persistence: float = 0.0  # of both fields, from one period of a panel to the next
    unequal: bool = False  # the error's sd is exp(x / 2)
    independent: bool = False  # the error, but not x

    def places(self, random: np.random.Generator, n: int) -> np.ndarray:
        xy = random.uniform(0, 100, (n, 2))
        if self.clustered:
            towns = random.choice(8, n, p=random.dirichlet(np.full(8, 2.0)))
            xy = xy[towns] + random.normal(0, 3, (n, 2))
        return xy

    def fields(self, xy: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """``noise`` has shape (periods, places, draws)."""
        d = cdist(xy, xy) / self.range * (5**0.5 if self.smooth else 1)
        kernel = np.exp(-d) * (1 + d + d * d / 3 if self.smooth else 1) * (1 - self.nugget)
        np.fill_diagonal(kernel, 1 + 1e-8)
        found, kept = np.linalg.cholesky(kernel) @ noise, self.persistence
        for period in range(1, len(found)):
            found[period] = kept * found[period - 1] + (1 - kept**2) ** 0.5 * found[period]
        return found


DESIGNS = {
    "range 25": Design(),
    "range 4": Design(n=500, range=4),
    "nugget": Design(n=250, nugget=0.5),
    "smooth": Design(smooth=True),
    "clustered": Design(n=200, clustered=True),
    "polygons": Design(n=200, areas=True),
    "persistent": Design(persistence=0.8),
    "n = 5000": Design(n=5000, range=10),
    "range 60": Design(n=150, range=60),
    "unequal": Design(n=150, unequal=True),
    "independent": Design(n=250, independent=True),
}


@dataclass(frozen=True)
class Family:
    model: Model
    formula: str = "y ~ x"

    @property
    def periods(self) -> int:
        return _PERIODS if self.model.is_panel else 1

    def outcome(self, random: np.random.Generator, error: np.ndarray, plain: bool) -> np.ndarray:
        """Counts and events are independent given ``error``; ``plain`` ones have no other noise."""
        if self.model.name == "poisson":
            return 1.0 * random.poisson(np.exp(1.5 + 0.5 * np.clip(error, -6, 6) * (not plain)))
        if self.model.name == "binomial":
            return 1.0 * (random.random(len(error)) < special.expit(error * (not plain)))
        return error


FAMILIES = {
    "ols": Family(nf.OLS()),
    "instrumented": Family(nf.OLS(), "y ~ 1 | x ~ z"),
    "absorbed": Family(nf.OLS(), "y ~ x | region"),
    "poisson": Family(nf.Poisson()),
    "binomial": Family(nf.Binomial()),
    "lag": Family(nf.Lag()),
    "error": Family(nf.Error()),
    "error-gmm": Family(nf.ErrorGMM()),
    "panel": Family(nf.Panel(effects="both")),
    "panel-error": Family(nf.PanelError()),
}


def _sample(design: Design, family: Family, xy: np.ndarray) -> Sample:
    """The rows of one map, whose x, z and y each draw replaces."""
    n, periods = len(xy), family.periods
    table = pd.DataFrame(np.tile(xy, (periods, 1)), columns=["east", "north"])
    table["region"] = (table.east // 34 + 10 * (table.north // 34)).astype(int)
    table["unit"], table["year"] = np.tile(np.arange(n), periods), np.repeat(range(periods), n)
    table[["x", "z", "y"]] = np.random.default_rng(0).integers(0, 2, (len(table), 3)) * 1.0
    table["z"] += table.x
    options: dict = {"id": "unit", "time": "year"} if periods > 1 else {}
    if design.areas:
        import geopandas

        cells = shapely.voronoi_polygons(shapely.MultiPoint(xy), ordered=True).geoms
        areas = geopandas.GeoDataFrame(geometry=list(cells)).clip_by_rect(0, 0, 100, 100)
        graph = nf.weights(nf.read(areas.to_frame("geometry"), crs="planar"), "queen")
        options["weights"] = graph.matrix
        table = table.drop(columns=["east", "north"])
    else:
        options |= {"coords": ("east", "north"), "crs": "planar"}
    return nf.fit(family.formula, table, family.model, **options).sample


def draws(design: Design, family: Family, count: int) -> Iterator[Sample]:
    random, periods = np.random.default_rng(1), family.periods
    n = design.n if design.n < 1000 else design.n // periods
    each = min(count, _DRAWS_A_MAP) if n < 1000 else count
    for _ in range(count // each):
        xy = design.places(random, n)
        base, noise = _sample(design, family, xy), random.normal(size=(periods, n, 2 * each))
        fields = design.fields(xy, noise)
        if design.independent:
            fields[..., each:] = noise[..., each:]
        fields = fields.reshape(-1, 2 * each)[base.design.rows]
        shared = ("locations", "layout", "id_codes", "times", "graph", "unit_graph", "system")
        for z, error in zip(fields.T[:each], fields.T[each:], strict=True):
            error = error * np.exp(z / 2) if design.unequal else error
            instrumented = base.design.instruments is not None
            x = z + 0.5 * error + 0.5 * random.normal(size=len(z)) if instrumented else z
            drawn = replace(
                base.design,
                y=family.outcome(random, error, design.independent),
                X=np.column_stack([np.ones(len(x)), x]),
                instruments=z[:, None] if instrumented else None,
            )
            sample = replace(base, design=drawn, twins=None)
            vars(sample).update({key: vars(base)[key] for key in shared if key in vars(base)})
            yield sample


@one_blas_thread()
def measure(design: Design, family: Family, count: int) -> tuple[float, float, float]:
    """The shares rejected at 5% by default and by the textbook, and the median ratio of widths."""
    found = []
    for sample in draws(design, family, count):
        fit, slope = family.model.fit(sample), np.array([0.0, 1.0])
        own, plain = (each.quantity(fit.beta[1], slope) for each in (fit.uncertainty, fit.textbook))
        width = (own.high - own.low) / (plain.high - plain.low)
        found.append((own.p < 0.05, plain.p < 0.05, width))
    rejected, by_textbook, widths = np.transpose(found)
    return rejected.mean(), by_textbook.mean(), np.median(widths)


def publish(_folder: Path | None = None, count: int = DRAWS, only: tuple[str, ...] = ()) -> None:
    families, designs = (
        [name for name in names if name in only] or list(names) for names in (FAMILIES, DESIGNS)
    )
    print(f"| Family | {' | '.join(designs)} | Width |\n{'|---' * (len(designs) + 2)}|")
    for name in families:
        cells, width = [], ""
        for design in (DESIGNS[key] for key in designs):
            if design.persistence and FAMILIES[name].periods == 1:
                cells.append("")
                continue
            own, plain, ratio = measure(design, FAMILIES[name], count)
            cells.append(f"{100 * own:.1f} ({100 * plain:.0f})")
            width = f"{ratio:.2f}" if design.independent else width
        print(f"| `{name}` | {' | '.join(cells)} | {width} |", flush=True)


CASES = {"sizes": publish}

if __name__ == "__main__":
    names = tuple(",".join(sys.argv[2:]).split(","))
    publish(count=int(sys.argv[1]) if len(sys.argv) > 1 else DRAWS, only=names)
