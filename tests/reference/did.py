"""Simulates ../data/rollout.csv and writes did.json, with pyfixest's did2s."""

import json
from functools import partialmethod
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pyfixest as pf
from pyfixest.estimation.models.feols_ import Feols

# By default pyfixest stops solving for the effects early, which moves estimates by up to 1e-5.
Feols.fixef = partialmethod(Feols.fixef, atol=1e-12, btol=1e-12)

HERE = Path(__file__).parent
random, (unit, t) = np.random.default_rng(0), np.indices((60, 8)).reshape(2, -1)
since = t - random.choice([3, 4, 6, 1000], 60, p=[0.15, 0.15, 0.1, 0.6])[unit]
east, north = random.uniform(0, 100, (2, 60))[:, unit]
rows = pd.DataFrame({"unit": unit, "year": 2000 + t, "east": east, "north": north})
rows = rows.assign(state=unit % 12, zone=unit % 2, shift=unit * t % 3, treated=1 * (since >= 0))
rows["people"], rows["x"] = random.uniform(1, 5, len(t)), random.normal(0.1 * t)
effect = rows["treated"] * (random.normal(1, 0.5, 60)[unit] + 0.3 * since)
rows["y"] = random.normal(size=60)[unit] + np.sin(t) + rows["x"] + random.normal(effect)
rows["since"] = np.where(since < -100, -100, since)
rows = rows[(random.random(len(t)) > 0.1) | (t < 2) | (since == 0)].round(5)
rows.drop(columns="since").to_csv(HERE.parent / "data/rollout.csv", index=False)
rows = rows.reset_index(drop=True)

cases = []
for formula, first, options in [
    ("y ~ 1", "~ 0 | unit + year", {"cluster": "unit"}),
    ("y ~ x", "~ x | unit + year", {"cluster": "state"}),
    ("y ~ x", "~ x | unit + year", {"cluster": "unit", "case_weights": "people"}),
    ("y ~ x | shift", "~ x | unit + year + shift", {"cluster": "unit"}),
]:
    case = {"formula": formula, "options": options}
    for key, second in ("direct", "~ treated"), ("events", "~ i(since, ref=-100)"):
        settings = options["cluster"], options.get("case_weights")
        fit = pf.did2s(rows.copy(), "y", first, second, "treated", *settings)
        case[key] = {name: [fit.coef()[name], fit.se()[name]] for name in fit.coef().index}
    cases.append(case)
answers = {"peer": f"pyfixest {version('pyfixest')}", "cases": cases}
(HERE / "did.json").write_text(json.dumps(answers, indent=1) + "\n")
