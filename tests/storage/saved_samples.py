"""Saved models that every later release must open. Run this file to write those that are missing.

It never rewrites a sample, and only ever adds to the record of stored fields.
"""

import json
from pathlib import Path

import nearfit as nf
from nearfit.models.value.regional import Regional
from nearfit.storage.migrations import VERSION
from nearfit.storage.tags import TAGS, class_of, stored_fields

FOLDER = Path(__file__).parent / "samples"
FEATURES = "rotated:1,centres:2,neighbours:4,density:4,target:CP,distance:example:columbus"
PANEL = {"define": ["unit=POLYID % 12", "period=POLYID // 12"], "id": "unit", "time": "period"}
FEW_COUNTS = {"family": "poisson", "where": "POLYID <= 16"}
IN_TIME = {"time": "POLYID", "distance": "time", "diffusion": "regimes"}
REGIONAL = nf.Valuer(Regional(nf.ExtraTrees(trees=5), sales_per_model=200))
LARGE_HOMES = {"time": "sdate", "where": "TLA > 3600"}

# name: (example, formula, model, options). Every tenth row is held back, to be predicted.
SAMPLES = {
    "lag-knn": ("baltimore", "log(PRICE) ~ bs(AGE, df=4) + C(BMENT) + SQFT", "lag", {}),
    "error-queen": ("columbus", "CRIME ~ INC + HOVAL", "error", {"id": "POLYID"}),
    "lag-lasso": ("columbus", "CRIME ~ INC + HOVAL + OPEN", "lag", {"penalty": "lasso"}),
    "gwr-adaptive": ("baltimore", "log(PRICE) ~ AGE + SQFT", "gwr", {}),
    "mgwr-adaptive": ("baltimore", "log(PRICE) ~ AGE + SQFT", "mgwr", {}),
    "ols-clustered": ("baltimore", "PRICE ~ NROOM + log(SQFT)", "ols", {"cluster": "NSTOR"}),
    "knn-traits": ("baltimore", "log(PRICE) ~ AGE + log(SQFT)", "knn", {"traits": True}),
    "local-clusters": ("baltimore", "log(PRICE) ~ AGE", "local", {"clusters": 4, "second": 8}),
    "lag-iv": ("columbus", "CRIME ~ INC + HOVAL", "lag-iv", {"errors": "robust"}),
    "lag-iv-several": ("columbus", "CRIME ~ INC + HOVAL", "lag-iv", {"lags": "queen,block:NSA"}),
    "sac-gmm": ("columbus", "CRIME ~ INC + HOVAL", "sac-gmm", {}),
    "panel-lag": ("columbus", "CRIME ~ INC", "panel-lag", PANEL),
    "regimes-in-time": ("columbus", "CRIME ~ INC", "drift-diffusion", IN_TIME),
    "car": ("columbus", "CRIME ~ INC + HOVAL", "car", {}),
    "car-poisson": ("columbus", "I(CRIME // 5) ~ INC", "car", FEW_COUNTS),
    "lag-probit": ("baltimore", "AC ~ log(PRICE)", "lag-probit", {}),
    "negbin-spline": ("columbus", "I(CRIME // 1) ~ INC", "negbin", {"filter": "spline"}),
    "ols-eigenvectors": ("columbus", "CRIME ~ INC", "ols", {"filter": "eigenvectors"}),
    "gp": ("baltimore", "log(PRICE) ~ SQFT", "gp", {}),
    "drift-diffusion": ("columbus", "CRIME ~ INC", "drift-diffusion", {"diffusion": "kriging"}),
    "distance-lasso": ("columbus", "CRIME ~ INC", "distance-lasso", {}),
    "ert": ("columbus", "CRIME ~ INC", "ert", {"trees": 5}),
    "featured": ("columbus", "CRIME ~ INC", "featured", {"learner.trees": 8, "features": FEATURES}),
    "stack": ("columbus", "CRIME ~ INC", "stack", {"members": "lm,gbr", "members.trees": 20}),
    "auto": ("columbus", "CRIME ~ INC", "auto", {}),
    "value-regional": ("lucas", "log(price) ~ TLA", REGIONAL, LARGE_HOMES),
}


def answers(result, example):
    """The numbers that must never move."""
    new = nf.read(f"example:{example}").iloc[:300:10]
    numbers = ["prediction", "low", "high"]
    return {
        "coefficients": result.coefficients.to_numpy().tolist(),
        "spatial": result.spatial.to_numpy().tolist(),
        "residuals": result.residuals.iloc[:10].tolist(),
        "predictions": result.predict(new)[numbers].to_numpy().tolist(),
        "conformal": result.predict(new, intervals="conformal")[numbers].to_numpy().tolist(),
    }


def write_missing(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, (example, formula, model, options) in SAMPLES.items():
        if not (path := folder / f"{name}.nearfit").exists():
            data = nf.read(f"example:{example}")
            result = nf.fit(formula, data.drop(data.index[::10]), model, **options)
            expected = {"example": example, "answers": answers(result, example)}
            result.save(path)
            path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
    record = folder / "fields.json"
    fields = json.loads(record.read_text()) if record.exists() else {}
    for tag in TAGS:
        now = stored_fields(class_of(tag))
        before = fields.get(tag, now)
        fields[tag] = dict.fromkeys(now, False) | before
    lines = (f' "{tag}": {json.dumps(names)}' for tag, names in fields.items())
    record.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    write_missing(FOLDER / f"v{VERSION}")
