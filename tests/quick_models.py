"""Each named model made quick, with a table and the options that suit it."""

from dataclasses import replace
from functools import cache

import numpy as np
from support import scatter

import nearfit as nf
from nearfit.models.catalogue import as_model
from nearfit.models.registry import MODELS

FORMULA = "y ~ a + b + kind"
TRAINING = 240

PENALISED = {"lag+lasso": {"split": "blocks:2"}, "durbin-error+elastic-net": {"strength": 0.02}}
EVERY_MODEL = [*MODELS, "car+poisson", *PENALISED]


def quick(model):
    """The named model with few trees: the contract is the same, and the suite far quicker."""
    if model in PENALISED:
        name, penalty = model.split("+")
        return replace(as_model(name), penalty=penalty, **PENALISED[model])
    if model == "car+poisson":
        return nf.CAR(family="poisson", prior="leroux", draws=700)
    found = as_model(model)
    if hasattr(found, "members"):
        return replace(found, members=[quick(each) for each in found.members], split="random:2")
    if hasattr(found, "learner"):
        return replace(found, learner=quick(found.learner))
    if (vars(found).get("leaf") or 0) > 20:  # The tables here would hold only four such leaves.
        found = replace(found, leaf=20)
    return replace(found, trees=40) if hasattr(found, "trees") else found


# How the simulated outcome, which is about 5 +- 1.6, becomes one that a model can take.
OUTCOMES = {
    "poisson": lambda y: np.random.default_rng(5).poisson(np.exp(0.4 * y)),
    "negbin": lambda y: np.random.default_rng(5).poisson(np.exp(0.4 * y)),
    "binomial": lambda y: np.random.default_rng(5).binomial(30, 1 / (1 + np.exp(2.5 - y / 2))),
    "car+poisson": lambda y: np.random.default_rng(5).poisson(np.exp(0.4 * y)),
    "lag-probit": lambda y: (y > 5.3).astype(int),
}
# Options that a model cannot do without.
OPTIONS = {}
OPTIONS["negbin"] = {"filter": "spline"}
OPTIONS["binomial"] = {"trials": "tries", "define": ["tries = 30"], "filter": "eigenvectors"}
PANELS = [name for name in MODELS if name.startswith("panel")]
OPTIONS |= {name: {"id": "unit", "time": "period"} for name in PANELS}
OPTIONS["regimes"] = {"time": "east"}
OPTIONS["over"] = {"embedding": "east,north", "learner": "trend"}


def outcome(model, frame):
    return frame.assign(y=OUTCOMES[model](frame["y"])) if model in OUTCOMES else frame


@cache
def table(model):
    frame, random = scatter(640, 1), np.random.default_rng(2)
    if model in PANELS:
        # Forty fixed places; the training rows hold each of them in 6 of the 16 periods.
        turn, unit = np.divmod(np.arange(len(frame)), 40)
        places = frame[["east", "north", "geometry"]].iloc[unit].set_axis(frame.index)
        frame = frame.assign(**places, unit=unit, period=(turn + unit) % 16)
    frame["kind"] = random.choice(["flat", "house", "villa"], len(frame))
    surface = np.sin(frame["east"] / 18) + np.cos(frame["north"] / 22)
    signal = frame["a"] - 0.5 * frame["b"] + (frame["kind"] == "villa") + surface
    frame["y"] = 5 + signal + 0.5 * random.normal(size=len(frame))
    return outcome(model, frame).set_axis([f"r{i}" for i in range(len(frame))])
