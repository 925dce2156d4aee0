"""python make.py [topic ...], from this folder, after make.R.

Adds the Python peers' cases to each topic file and prints how far each lies from its R twin.
"""

import contextlib
import io
import json
import os
import re
import sys
import warnings
from importlib.metadata import version
from pathlib import Path

import esda
import formulaic
import geopandas
import numpy as np
import pandas as pd
import spreg
from libpysal import weights
from mgwr.gwr import GWR, MGWR
from mgwr.sel_bw import Sel_BW

warnings.simplefilter("ignore")
HERE = Path(__file__).parent
DATA = (
    HERE / "../data",
    HERE / "../../src/nearfit/data/examples",
    Path(os.environ.get("NEARFIT_DATA", ".")),
)
ABOUT = (
    "data",
    "weights",
    "formula",
    "variable",
    "style",
    "n",
    "model",
    "coords",
    "lonlat",
    "unit",
    "time",
    "target",
)


def data_path(file):
    for folder in DATA:
        if (folder / file).exists():
            return folder / file
    sys.exit(f"{file} is not distributed with nearfit; see README.md")


def load(file):
    return (pd.read_csv if file.endswith("csv") else geopandas.read_file)(data_path(file))


def gal(recipe):
    lines = data_path(recipe.removeprefix("file:")).read_text().split("\n")
    w = weights.W(
        {i: [int(j) - 1 for j in lines[2 + 2 * i].split()] for i in range(int(lines[0]))},
        silence_warnings=True,
    )
    w.transform = "r"
    return w


def design(formula, d):
    """The response, the regressors without the intercept, and all the term names."""
    y, x = formulaic.model_matrix(formula, d)
    return y.to_numpy(float), x.to_numpy(float)[:, 1:], list(x.columns)


def save(path, content):
    text = json.dumps(content, indent=1, default=lambda v: v.tolist(), allow_nan=False)
    Path(path).write_text(
        re.sub(r"\[\s+([^\[\]{}\"]*?)\s+\]", lambda m: "[" + " ".join(m[1].split()) + "]", text)
        + "\n"
    )


def num(v):
    return float(np.ravel(v)[0])


def named(names, values):
    return dict(zip(names, np.ravel(values).tolist(), strict=False))


def estimates(m, names, *spatial):
    out = {"coef": named(names, m.betas), "se": named(names, m.std_err)}
    for i, p in enumerate(spatial, len(names)):
        out[p] = num(m.betas[i])
        if i < len(m.std_err):
            out[p + "_se"] = num(m.std_err[i])
    return out


def case(like, package, call, results, id=None, **more):
    about = {k: like[k] for k in ABOUT if k in like}
    return {
        "id": f"{id or like['id']}@{package}",
        **about,
        **more,
        "peer": f"{package} {version(package)}",
        "call": call,
        "results": results,
    }


def topic_weights(cases):
    for c in cases:
        kind, _, size = c["weights"].partition(":")
        if kind == "file" or c["id"].endswith("ellipsoid"):
            continue
        d = load(c["data"])
        if kind in ("queen", "rook"):
            w = getattr(weights, kind.title()).from_dataframe(
                d, use_index=False, silence_warnings=True
            )
        elif kind == "knn":
            w = weights.KNN(
                d[c["coords"]].to_numpy(),
                int(size),
                radius=6371.0 if c["lonlat"] else None,
                silence_warnings=True,
            )
        else:
            w = weights.DistanceBand(d[c["coords"]].to_numpy(), float(size), silence_warnings=True)
        i, j = (v.astype(np.int64) + 1 for v in w.sparse.nonzero())
        yield case(
            c,
            "libpysal",
            type(w).__name__ + "()",
            {"links": len(i), "sum_ij": int(i @ j), "components": w.n_components},
        )


def topic_autocorrelation(cases):
    for c in cases:
        y, w = design(c["variable"] + " ~ 1", load(c["data"]))[0].ravel(), gal(c["weights"])
        m, g = esda.Moran(y, w, permutations=0), esda.Geary(y, w, permutations=0)
        yield case(
            c,
            "esda",
            "Moran(), Geary(), Moran_Local()",
            {
                "moran": {
                    "normal": {
                        "value": m.I,
                        "expected": m.EI,
                        "variance": m.VI_norm,
                        "z": m.z_norm,
                    },
                    "randomisation": {"variance": m.VI_rand, "z": m.z_rand},
                },
                "geary": {
                    "normal": {"value": g.C, "variance": g.VC_norm, "z": g.z_norm},
                    "randomisation": {"variance": g.VC_rand, "z": g.z_rand},
                },
                "local_moran": {"value": esda.Moran_Local(y, w, permutations=0).Is[:50]},
            },
        )


def topic_ols(cases):
    def tests(pairs):
        return {k: {"statistic": num(v)} for k, v in pairs.items()}

    for c in cases:
        (y, x, names), w = design(c["formula"], load(c["data"])), gal(c["weights"])
        m = spreg.OLS(y, x)
        t, moran = spreg.LMtests(m, w), spreg.MoranRes(m, w, z=True)
        yield case(
            c,
            "spreg",
            "OLS(), MoranRes(), LMtests()",
            {
                **estimates(m, names),
                "sigma2": m.sig2,
                "loglik": m.logll,
                "aic": m.aic,
                "bic": m.schwarz,
                "moran": {
                    "value": num(moran.I),
                    "expected": num(moran.eI),
                    "variance": num(moran.vI),
                    "z": num(moran.zI),
                },
                "rs": tests(
                    {
                        "RSerr": t.lme,
                        "RSlag": t.lml,
                        "adjRSerr": t.rlme,
                        "adjRSlag": t.rlml,
                        "SARMA": t.sarma,
                    }
                ),
                "sd_rs": tests(
                    {
                        "SDM_RSWX": t.lmwx,
                        "SDM_adjRSWX": t.rlmwx,
                        "SDM_adjRSlag": t.rlmdurlag,
                        "SDM_Joint": t.lmspdurbin,
                        "SDEM_Joint": t.lmslxerr,
                    }
                ),
                **tests(
                    {
                        "breusch_pagan": m.breusch_pagan["bp"],
                        "koenker": m.koenker_bassett["kb"],
                        "jarque_bera": m.jarque_bera["jb"],
                    }
                ),
            },
        )


def topic_ml(cases):
    for c in cases:
        if (
            c["n"] > 5000
            or "case_weights" in c
            or c["model"] in ("sac", "car")
            or (c["n"] > 1000 and "durbin" in c["model"])
        ):
            continue
        (y, x, names), w = design(c["formula"], load(c["data"])), gal(c["weights"])
        slx = int(c["model"] not in ("lag", "error"))
        terms = names + ["lag." + t for t in names[1:]] * slx
        method = "full" if c["n"] < 1000 else "LU"
        if c["model"] == "slx":
            m = spreg.OLS(y, x, w, slx_lags=1)
            r = estimates(m, terms)
        elif "error" in c["model"]:
            m = spreg.ML_Error(y, x, w, slx_lags=slx, method=method, epsilon=1e-10)
            r = estimates(m, terms, "lambda")
        else:
            m = spreg.ML_Lag(y, x, w, slx_lags=slx, method=method, epsilon=1e-10, spat_impacts=None)
            r = estimates(m, terms, "rho")
        r.update(
            sigma2=num(m.sig2),
            loglik=num(m.logll),
            aic=num(m.aic),
            residuals=m.u[:5, 0],
            fitted=m.predy[:5, 0],
        )
        yield case(c, "spreg", f"{type(m).__name__}(slx_lags={slx})", r)


def topic_gmm(cases):
    for c in (c for c in cases if c["id"].endswith("/s2sls")):
        d, name = load(c["data"]), c["id"].split("/")[0]
        (y, x, names), w = design(c["formula"], d), gal(c["weights"])
        runs = [
            ("s2sls", "GM_Lag", {"w_lags": 2}, ["rho"]),
            ("s2sls-white", "GM_Lag", {"w_lags": 2, "robust": "white"}, ["rho"]),
            ("gm-error", "GM_Error", {}, ["lambda"]),
            ("gm-combo", "GM_Combo", {"w_lags": 2}, ["rho", "lambda"]),
            ("gmm-error-het", "GM_Error_Het", {"step1c": False}, ["lambda"]),
            ("gmm-error-het-1c", "GM_Error_Het", {"step1c": True}, ["lambda"]),
            ("gmm-combo-het", "GM_Combo_Het", {"w_lags": 2, "step1c": False}, ["rho", "lambda"]),
        ]
        for id, fun, options, spatial in runs:
            m = getattr(spreg, fun)(y, x, w=w, **options)
            r = estimates(m, names, *spatial)
            if "het" not in id:
                r["sigma2"] = num(m.sig2)
            if id == "s2sls":
                r["anselin_kelejian"] = num(m.ak_test)
            yield case(
                c,
                "spreg",
                f"{fun}({', '.join(f'{k}={v!r}' for k, v in options.items())})",
                r,
                f"{name}/{id}",
            )
        if name in ("columbus", "baltimore"):
            kernel = weights.Kernel(
                d[["X", "Y"]].to_numpy(), k=12, fixed=False, function="triangular", diagonal=True
            )
            about = {
                "coords": ["X", "Y"],
                "kernel": "K_ij = max(0, 1 - d_ij / h_i); "
                "h_i = 1.0000001 * distance from i to its 12th nearest other point",
            }
            m = spreg.OLS(y, x, robust="hac", gwk=kernel)
            yield case(
                c, "spreg", "OLS(robust='hac')", estimates(m, names), f"{name}/ols-hac", **about
            )
            m = spreg.GM_Lag(y, x, w=w, w_lags=2, robust="hac", gwk=kernel)
            yield case(
                c,
                "spreg",
                "GM_Lag(w_lags=2, robust='hac')",
                estimates(m, names, "rho"),
                f"{name}/s2sls-hac",
                **about,
            )


def topic_panel(cases):
    for c in (c for c in cases if "/fe-" in c["id"]):
        y, x, names = design(c["formula"], load(c["data"]).sort_values(["year", "state"]))
        lag = c["id"].endswith("lag")
        for fun in ("Panel_FE_Lag", "ML_LagFE") if lag else ("Panel_FE_Error", "ML_ErrorFE"):
            m = getattr(spreg, fun)(y, x, gal(c["weights"]), epsilon=1e-10)
            terms = names if len(m.betas) > len(names) else names[1:]
            r = {
                **estimates(m, terms, "rho" if lag else "lambda"),
                "sigma2": num(m.sig2),
                "loglik": num(m.logll),
            }
            out = case(c, "spreg", fun + "()", r)
            yield {**out, "id": f"{out['id']}.{fun}"}


def gwr_summary(xy, y, x, names, bandwidth, kernel, fixed):
    m = GWR(xy, y, x, bandwidth, kernel=kernel, fixed=fixed, n_jobs=1).fit()
    return {
        "bandwidth": float(bandwidth),
        "aicc": num(m.aicc),
        "enp": num(m.tr_S),
        "rss": num(m.resid_ss),
        "sigma2": num(m.sigma2),
        "r2": num(m.R2),
        "coef": dict(zip(names, m.params[:5].T, strict=False)),
        "se": dict(zip(names, m.bse[:5].T, strict=False)),
        "coef_mean": named(names, m.params.mean(0)),
        "fitted": m.predy[:5, 0],
        "local_r2": m.localR2[:5, 0],
    }


def topic_gwr(_):
    c = {
        "data": "georgia.csv",
        "formula": "PctBach ~ PctRural + PctPov + PctBlack",
        "coords": ["X", "Y"],
    }
    d = load(c["data"])
    xy, (y, x, names) = d[c["coords"]].to_numpy(), design(c["formula"], d)
    for kernel, fixed, given in ("bisquare", False, 90), ("gaussian", True, 87308.29847):
        id, about = (
            f"georgia/{'fixed' if fixed else 'adaptive'}-{kernel}",
            {"kernel": kernel, "adaptive": not fixed},
        )
        found = Sel_BW(xy, y, x, kernel=kernel, fixed=fixed, n_jobs=1).search(criterion="AICc")
        r = gwr_summary(xy, y, x, names, found, kernel, fixed)
        if not fixed:
            scan = {k: num(GWR(xy, y, x, k, n_jobs=1).fit().aicc) for k in range(20, 160)}
            r["exhaustive"] = {"bandwidth": min(scan, key=scan.get), "aicc": min(scan.values())}
        yield case(
            c,
            "mgwr",
            "Sel_BW().search(criterion='AICc'), GWR().fit(): first 5 rows",
            r,
            id,
            **about,
        )
        yield case(
            c,
            "mgwr",
            "GWR().fit() at the bandwidth GWR4 chose",
            gwr_summary(xy, y, x, names, given, kernel, fixed),
            id + "-given",
            **about,
        )
    c["formula"] = "PctBach ~ PctFB + PctBlack + PctRural"
    y, x, names = design(c["formula"], d)
    y, x = ((v - v.mean(0)) / v.std(0) for v in (y, x))
    search = Sel_BW(xy, y, x, multi=True, n_jobs=1)
    found = search.search(multi_bw_min=[2])
    m = MGWR(xy, y, x, search, n_jobs=1).fit()
    yield case(
        c,
        "mgwr",
        "Sel_BW(multi=True).search(multi_bw_min=[2]), MGWR().fit(); "
        "y and X standardised, sd over n",
        {
            "bandwidth": named(names, found),
            "aicc": num(m.aicc),
            "enp": num(m.tr_S),
            "enp_by_term": named(names, m.ENP_j),
            "rss": num(m.resid_ss),
            "coef": dict(zip(names, m.params[:5].T, strict=False)),
            "se": dict(zip(names, m.bse[:5].T, strict=False)),
        },
        "georgia/mgwr",
        kernel="bisquare",
        adaptive=True,
    )


def topic_areal(cases):
    from tobler.area_weighted import area_interpolate

    for c in cases:
        pair = load(c["data"]), load(c["target"])
        yield case(
            c,
            "tobler",
            "area_interpolate(); extensive: allocate_total=False",
            {
                "extensive": area_interpolate(
                    *pair, extensive_variables=["value"], allocate_total=False
                ).value.to_numpy(),
                "extensive_allocate_total": area_interpolate(
                    *pair, extensive_variables=["value"]
                ).value.to_numpy(),
                "intensive": area_interpolate(
                    *pair, intensive_variables=["value"]
                ).value.to_numpy(),
            },
        )


def gaps(a, b, path=""):
    """The largest relative gap under each key that two sets of results share."""
    for k in a.keys() & b.keys():
        if isinstance(a[k], dict) and k not in ("coef", "se"):
            yield from gaps(a[k], b[k], f"{path}{k}.")
        elif a[k] is not None and b[k] is not None:
            u, v = ([r[k][t] for t in b[k]] if isinstance(r[k], dict) else r[k] for r in (a, b))
            yield path + k, np.max(np.abs(np.subtract(u, v)) / np.maximum(np.abs(v), 1e-12))


if __name__ == "__main__":
    for name in sys.argv[1:] or [k[6:] for k in list(globals()) if k.startswith("topic_")]:
        path = Path(name + ".json")
        from_r = (
            {c["id"]: c for c in json.loads(path.read_text())["cases"] if "@" not in c["id"]}
            if path.exists()
            else {}
        )
        with contextlib.redirect_stdout(io.StringIO()):
            new = list(globals()["topic_" + name](list(from_r.values())))
        save(path, {"topic": name, "cases": [*from_r.values(), *new]})
        for c in new:
            if twin := from_r.get(c["id"].split("@")[0]):
                print(
                    name,
                    c["id"],
                    {
                        k: f"{v:.1e}"
                        for k, v in sorted(gaps(c["results"], twin["results"]))
                        if v > 1e-6
                    }
                    or "agrees to 1e-6",
                )
