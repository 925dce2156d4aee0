"""Hot spots: how often they are false, and the time and memory of a large panel."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from harness import table

DRAWS, SIDE, PERIODS = 100, 20, 12
_MEASURED = """
import resource, sys, time
from nearfit.cli import main
status = main(sys.argv[1:])
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(time.process_time(), peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024))
sys.exit(status)
"""


def _designs(i, j):
    """By name: a function from a generator to the columns, the options, and the planted places."""
    n, spot, nowhere = len(i), (abs(i - 13) <= 1) & (abs(j - 13) <= 1), i < 0
    people = np.where(i < 5, 5.0, 2000.0)
    rates, timed = {"denominator": "people"}, {"id": "place", "time": "t"}
    place, t = np.indices((n, PERIODS)).reshape(2, -1)

    def cases(risk):
        return lambda r: {"y": r.poisson(people * risk(r)), "people": people}

    def panel(mean):
        return lambda r: {"y": r.poisson(mean[place]), "place": place, "t": t}

    return {
        "Lognormal values": (lambda r: {"y": r.lognormal(size=n)}, {}, nowhere),
        "Sparse counts": (lambda r: {"y": r.poisson(0.2, n)}, {}, nowhere),
        "Rates, one risk": (cases(lambda r: 0.01), rates, nowhere),
        "Rates, risks that vary at random": (
            cases(lambda r: r.gamma(9, 0.01 / 9, n)),
            rates,
            nowhere,
        ),
        "Rates, one spot of twice the risk": (cases(lambda r: 0.01 * (1 + spot)), rates, spot),
        f"Counts in {PERIODS} periods": (panel(np.full(n, 3)), timed, nowhere),
        "The same, one spot of three times the mean": (panel(3 + 6 * spot), timed, spot),
    }


def errors(_: Path, draws: int = DRAWS, chosen: slice = slice(None)) -> None:
    import geopandas
    import shapely

    import nearfit as nf

    i, j = np.indices((SIDE, SIDE)).reshape(2, -1)
    cells = geopandas.GeoDataFrame(geometry=shapely.box(i, j, i + 1, j + 1))
    graph = nf.weights(cells, crs="planar")
    row = table(
        f"Per cent, over {draws} maps of {SIDE} by {SIDE} squares, at a nominal rate of 5%",
        *("Design", "False among Gi*'s places", "False among local Moran's", "Spot's centre found"),
    )
    for name, (draw, options, planted) in [*_designs(i, j).items()][chosen]:
        random, false, found = np.random.default_rng(0), [], []
        untouched = ~planted & (graph.lag(planted) == 0)
        for seed in range(draws):
            rows = pd.DataFrame(draw(random))
            tests = nf.hotspots(rows, "y", weights=graph.raw, seed=seed, **options).tests
            called = [
                (tests[column] <= 0.05).to_numpy().reshape(len(i), -1).any(axis=1)
                for column in ("gi_p_adjusted", "moran_p_adjusted")
            ]
            false.append([(each & untouched).sum() / max(each.sum(), 1) for each in called])
            found.append(called[0][13 * SIDE + 13])
        shares = (f"{100 * share:.0f}" for share in np.mean(false, axis=0))
        row(name, *shares, f"{100 * np.mean(found):.0f}" if planted.any() else "")


def size(folder: Path, places: int = 100_000, periods: int = 24) -> None:
    random, (place, t) = np.random.default_rng(0), np.indices((places, periods)).reshape(2, -1)
    xy = random.uniform(0, 100_000, (places, 2)).round()
    first, second = (np.hypot(*(xy - at).T)[place] < 4_000 for at in (25_000, 70_000))
    rows = pd.DataFrame({"place": place, "month": t + 1, "x": xy[place, 0], "y": xy[place, 1]})
    rows["crimes"] = random.poisson(3 + 6 * (first | second & (t >= 0.75 * periods)))
    rows.astype(int).to_csv(folder / "rows.csv", index=False)
    del rows
    command = "hotspots rows.csv crimes --crs EPSG:32617 --id place --time month"
    command += " -o out.csv --report map.html"
    arguments = [sys.executable, "-c", _MEASURED, *command.split()]
    done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, check=True)
    seconds, peak = map(float, done.stdout.splitlines()[-1].split())
    row = table("From a CSV file to the rows and the maps", "Places", "Periods", "CPU s", "Peak GB")
    row(f"{places:,}", periods, f"{seconds:.0f}", f"{peak:.2f}")


CASES = {"hotspots-errors": errors, "hotspots-size": size}
