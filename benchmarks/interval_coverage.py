"""How often 90% prediction intervals cover, and how wide they are, away from the data.

Files that nearfit does not ship are looked for in the folder named by NEARFIT_DATA.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import outside_file
from harness import remark, table

import nearfit as nf
from nearfit.data.dates import parse_times

LUCAS = "log(price) ~ age + I(age**2) + log(lotsize) + rooms + log(TLA) + beds + baths"
KING_COUNTY = (
    "log(price) ~ bedrooms + bathrooms + log(sqft_living) + log(sqft_lot) + waterfront + view"
    " + condition + grade + yr_built"
)
CALIFORNIA = "log(median_house_value) ~ median_income + housing_median_age"
PRODUC = "log(gsp) ~ log(pcap) + log(pc) + log(emp) + unemp"
QUICK = {"model": "lightgbm", "trees": 100}
# Each model with the most rows that it learns from.
IN_AREAS = [({"model": "lag"}, None), ({"model": "gp"}, 3_000), (QUICK, 5_000)]
LATER_SALES = {
    "baseline": {"model": "baseline"},
    "`lightgbm`, with the date": QUICK | {"timing": "date"},
    "`lightgbm`, with the index": QUICK,
}
PANELS = {
    "`panel`": ("", "panel", {}),
    "`panel`, both effects": ("", "panel", {"effects": "both"}),
    "`panel-lag`": ("", "panel-lag", {}),
    "`lag-iv`, unit effects": (" | state", "lag-iv", {}),
}


def counties() -> Iterator[tuple[str, str, pd.DataFrame, str | None]]:
    """Each with its formula and its column of dates."""
    yield "Lucas County", f"{LUCAS} + C(syear)", nf.read("example:lucas"), "sdate"
    for title, formula, name, time in (
        ("King County", KING_COUNTY, "kc_house_data.csv", "date"),
        ("California", CALIFORNIA, "california_original.csv", None),
    ):
        if path := outside_file(name):
            yield title, formula, nf.read(path), time
        else:
            remark(f"Skipping {title}: set NEARFIT_DATA to the folder that holds it.")


def shown(y: pd.Series, low: pd.Series, high: pd.Series) -> str:
    return f"{y.between(low, high).mean():.1%} ({(high - low).mean():.3f})"


def validated(result: nf.Result, split: str) -> str:
    scores = result.cross_validate(split).scores
    return f"{scores['coverage'].item():.1%} ({scores['width'].item():.3f})"


def in_new_areas(folder: Path) -> None:
    row = table("Coverage (mean width, in logs)", "", "Rows", "Near the data", "New area")
    for title, formula, data, _ in counties():
        shuffled = data.sample(frac=1, random_state=0)
        near, rest = shuffled[:4_000], shuffled[4_000:]
        y = np.log(near[formula[4 : formula.index(")")]])
        for options, rows in IN_AREAS:
            result = nf.fit(formula, rest[:rows], **options)
            found = result.predict(near)
            cells = shown(y, found["low"], found["high"]), validated(result, "blocks:5")
            row(f"{title}, `{options['model']}`", f"{result.n:,}", *cells)


def drifting_panel(seed: int) -> pd.DataFrame:
    """100 states over 15 years, each on a random walk of its own."""
    random, (state, year) = np.random.default_rng(seed), np.indices((100, 15)).reshape(2, -1)
    x, noise = random.normal(size=(2, len(year)))
    walks = random.normal(size=(100, 15)).cumsum(axis=1).ravel()
    return pd.DataFrame({"state": state, "year": year, "x": x, "y": x + walks + noise / 2})


def in_later_periods(folder: Path) -> None:
    row = table("Coverage (mean width, in logs for real data)", "", "Later periods")
    draws = []
    for frame in map(drifting_panel, range(20)):
        later = frame[frame["year"] >= 12]
        result = nf.fit("y ~ x", frame.drop(later.index), "panel", id="state", time="year")
        draws.append(result.predict(later).assign(y=later["y"]))
    found = pd.concat(draws, ignore_index=True)
    row("Simulated drifting units, `panel`", shown(found["y"], found["low"], found["high"]))
    if (produc := outside_file("produc.csv")) and (links := outside_file("produc_states.gal")):
        panel = {"id": "state", "time": "year"}
        found = nf.forecast("log(gsp) ~ 1", produc, **panel).history.dropna()
        row("`produc`, `forecast`", shown(found["actual"], found["low"], found["high"]))
        for label, (effects, model, options) in PANELS.items():
            options = panel | options | {"weights": f"file:{links}"}
            result = nf.fit(PRODUC + effects, produc, model, **options)
            row(f"`produc`, {label}", validated(result, "forward:5"))
    else:
        remark("Skipping produc: set NEARFIT_DATA to the folder that holds it.")
    for title, formula, sales, time in (county for county in counties() if county[3]):
        days = parse_times(sales[time]).values
        later = sales[days > np.quantile(days, 0.8)]
        earlier, formula = sales.drop(later.index), formula.removesuffix(" + C(syear)")
        for label, options in LATER_SALES.items():
            valued = nf.value(
                formula, earlier, parcels=later, time=time, cross_fit=False, **options
            )
            ends = (np.log(valued.values[end]) for end in ("low", "high"))
            row(f"{title}, `value`, {label}", shown(np.log(later["price"]), *ends))


CASES = {"coverage-areas": in_new_areas, "coverage-later": in_later_periods}
