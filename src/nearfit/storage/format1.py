"""Opening format 1, which was an image of release 0.1's classes. Nothing else knows of it.

Each of its objects becomes a part in the first version of today's payloads. What that release
worked out after loading is settled here as it would have been.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from nearfit.data.crs import PLANAR, UNSTATED
from nearfit.data.places import has_geometry
from nearfit.numerics.arrays import Floats, Ints
from nearfit.resampling.protocol import Targets
from nearfit.resampling.sample import Sample
from nearfit.resampling.splits_groups import deal
from nearfit.resampling.splits_rows import sorted_codes
from nearfit.space.links import hash_rows
from nearfit.stats.covariance.conley import spatial_meat
from nearfit.storage import arrays
from nearfit.storage.archive import Archive, Manifest
from nearfit.storage.arrays import Node
from nearfit.storage.codec import Reader
from nearfit.storage.parts import Values
from nearfit.storage.payloads import PAYLOADS, build

# Any tag that is neither here nor a regression's fit names a specification.
PARTS = {
    "sample": "rows/table",
    "setting": "rows/options",
    "design": "rows/design",
    "encoder": "rows/formula",
    "times": "rows/times",
    "locations": "rows/locations",
    "graph": "rows/graph",
    "recipe": "rows/recipe",
    "regressors": "regression/terms",
    "filter-background": "regression/filter",
    "filter-polynomial": "regression/polynomial",
    "filter-spline": "regression/spline",
    "probit-fit": "regression/probit",
    "probit-posterior": "regression/posterior",
    "field-fit": "field/process",
    "field-covariance": "field/covariance",
    "gaussian-car-fit": "field/gaussian-car",
    "count-car-fit": "field/count-car",
    "convergence": "field/convergence",
    "distance-fit": "field/distances",
    "shape-fit": "field/shape",
    "trees-fit": "trees/fit",
    "ensemble": "trees/ensemble",
    "lm-fit": "trees/baseline",
    "gwr-fit": "local/gwr",
    "mgwr-fit": "local/mgwr",
    "knn-fit": "local/knn",
    "local-fit": "local/cohorts",
    "cohort-penalty": "local/penalty",
    "stack-fit": "composite/stack",
    "featured-fit": "composite/featured",
    "feature-training": "composite/training",
    "found-centres": "composite/centres",
    "neighbour-means": "composite/neighbour-means",
    "target-encoding": "composite/target-encoding",
    "drift-diffusion-fit": "composite/drift-diffusion",
    "over-fit": "composite/over",
    "ruler": "composite/ruler",
    "auto-fit": "composite/auto",
    "auto-blend": "composite/blend",
    "auto-members": "composite/members",
    "auto-networks": "composite/networks",
    "auto-rows": "composite/comparables",
    "auto-surroundings": "composite/surroundings",
    "auto-traits": "composite/traits",
    "auto-ridge": "composite/ridge",
    "auto-scaler": "composite/scaler",
    "similarity": "composite/similarity",
    "value-fit": "composite/value",
    "price-index": "composite/price-index",
    "price-path": "composite/price-path",
    "price-periods": "composite/price-periods",
    "regional-fit": "composite/regional",
    "tiling": "composite/tiling",
    "result": "answers/result",
    "summary": "answers/summary",
    "diagnostics": "answers/diagnostics",
    "estimate": "answers/quantity",
    "test": "answers/test",
    "impact": "answers/impact",
    "decisive-row": "answers/decisive-row",
    "calibration": "answers/calibration",
    "timed-calibration": "answers/timed-calibration",
    "difficulty": "answers/difficulty",
}
_RENAMED = {
    "result": {"model": "specification", "state": "fit"},
    "gaussian-car-fit": {"lam": "lambda"},
}
_LACKING: dict[str, Values] = {
    "sample": {"wide": False, "twins": None},
    "setting": {"panel": False},
    "summary": {"details": {}},
    "design": {"instruments": None, "instrument_names": (), "groups": ()},
    "regressors": {"matrices": (), "through": ()},
    "filter-background": {"orthogonal": False},
    "ensemble": {"standard": None},
}
_FORMULA_LACKS: Values = {"effects": [], "endogenous": [], "instrument_columns": []}

ESTIMATORS = {
    "least-squares-fit": "least-squares",
    "filtered-fit": "least-squares",
    "autoregressive-fit": "likelihood",
    "panel-fit": "likelihood",
    "lag-iv-fit": "two-stage",
    "several-lags-fit": "two-stage",
    "gmm-fit": "moments",
    "count-fit": "generalised",
    "penalised-fit": "penalised",
}
_COUNTS = {"poisson", "negbin", "binomial"}
_BY_MOMENTS = {"lag-iv", "error-gmm", "sac-gmm"}
_REGRESSIONS = {
    *("ols", "slx", "lag", "error", "durbin", "durbin-error", "sac", *_COUNTS, *_BY_MOMENTS),
    *("panel", "panel-lag", "panel-error", "panel-durbin"),
}
_FOLDS = 5


def read(archive: Archive, manifest: Manifest) -> Any:
    return _Reader(archive, manifest).value(manifest["root"])


class _Reader(Reader):
    def __init__(self, archive: Archive, manifest: Manifest) -> None:
        self._manifest = manifest
        self._regressions: list[Any] = []
        super().__init__(archive, manifest["objects"], dict.fromkeys(PAYLOADS, 1))

    def _build(self, record: Node) -> Any:
        if record["type"] != "object":
            return super()._build(record)
        tag = record["tag"]
        values = self.value({"dict": record["fields"] | record.get("kept", {})})
        values = {_RENAMED.get(tag, {}).get(key, key): value for key, value in values.items()}
        values = _LACKING.get(tag, {}) | values
        if tag in ESTIMATORS:
            self._regressions.append(self._regression(tag, values))
            return self._regressions[-1]
        if tag in _REGRESSIONS:
            values |= _errors_named(tag, values, tag in _COUNTS and self._has_fractions())
        elif tag in ("gwr", "mgwr"):
            values["errors"] = "classical"
        elif tag == "sample":
            _name_the_plane(values["source"], values["places"])
        elif tag == "encoder":
            values["state"] |= _FORMULA_LACKS
        elif tag == "drift-diffusion-fit":
            values |= _two_stage_residuals(values["model"].diffusion, values["diffusion"])
        elif tag == "result" and "summary" in values:
            for fit in self._regressions:
                _settle_covariance(fit, values["summary"])
            if values["specification"].name in _BY_MOMENTS:
                details = values["summary"].details | {"estimator": "moments"}
                values["summary"] = replace(values["summary"], details=details)
        return self._part(PARTS.get(tag, f"specification/{tag}"), values)

    def _part(self, label: str, values: Values) -> Any:
        return build(label, values, self._versions)

    def _has_fractions(self) -> bool:
        """Whether the outcome has. Its record comes after the specifications'."""
        records, node = self._manifest["objects"], self._manifest["root"]
        for name in ("state", "sample", "design", "y"):
            node = records[node["ref"]]["fields"][name]
        y = arrays.read_array(records[node["ref"]], self._archive)
        return bool((y != np.round(y)).any())

    def _regression(self, tag: str, old: Values) -> Any:
        estimator, rho = ESTIMATORS[tag], old.pop("rho", None)
        for name in ("case_weights", "clusters"):  # They are read again from their columns.
            old.pop(name, None)
        plain = {"kept": np.empty(0, np.intp), "penalised": False, "orthogonal": False}
        plain |= dict.fromkeys(("surface", "means", "vectors"))
        new = {
            "rhos": () if rho is None else (rho,),
            "lambda": old.pop("lam", None),
            "background": self._part("regression/filter", plain),
            "gamma": np.empty(0),
            "views": (),
        }
        if "background" in old:
            old["background"] = replace(old["background"], orthogonal=bool(old["model"].orthogonal))
        match tag:
            case "panel-fit" if rho is None and new["lambda"] is None:
                estimator = "least-squares"
                del old["loglik"], old["null_loglik"], old["approximation"]
            case "penalised-fit":
                new["rmse"] = old.pop("errors")
            case "count-fit":
                beta = old.pop("scaling") @ old.pop("scaled")
                new |= {"beta": beta, "sigma2": 1.0, "absorbed_levels": ()}
            case "several-lags-fit":
                delta, pairs, count = old.pop("delta"), old.pop("lagged"), len(old["views"])
                terms = {
                    "own": old["sample"].names,
                    "lagged": tuple(column for _, column in pairs),
                    "notes": (),
                    "matrices": tuple(lag.name for lag in old["model"].lags),
                    "through": tuple(matrix for matrix, _ in pairs),
                }
                new["regressors"] = self._part("regression/terms", terms)
                new |= {"beta": delta[:-count], "rhos": tuple(delta[-count:].tolist())}
        if estimator == "least-squares":
            new["penalty"] = np.empty(0)
        return self._part(f"regression/{estimator}", new | old)


def _name_the_plane(table: Any, places: Any) -> None:
    """A table had no reference system where today's have a stand-in. Samples share their table."""
    if places is not None and has_geometry(table) and table.crs is None:
        table.set_crs(UNSTATED if places.metric == "unstated" else PLANAR, inplace=True)


def _errors_named(model: str, settings: Values, has_fractions: bool) -> Values:
    """The standard errors that the release gave, in settings that leave nothing to a default."""
    cluster, reach = settings.get("cluster"), settings.get("cutoff") or settings.get("neighbours")
    usual = "quasi" if has_fractions else "classical"
    kind = settings.get("errors") or ("cluster" if cluster else "conley" if reach else usual)
    corrected: Values = {"robust": model not in _BY_MOMENTS, "conley": False}
    corrected |= dict.fromkeys(("cluster", "driscoll-kraay"), settings.get("small_sample", True))
    found = {"errors": kind, "small_sample": corrected.get(kind)}
    found["cluster"] = (cluster,) if cluster else None
    if kind == "conley":
        found["cutoff_kernel"] = "triangular"
    if kind == "scpc":
        found["max_correlation"] = settings["max_correlation"] or 0.1
    if model in ("lag-iv", "sac-gmm"):
        found |= {"instrument_lags": 2, "lag_instruments": True}
    return found


def _settle_covariance(fit: Any, summary: Any) -> None:
    """If the summary is this regression's, give it the covariance behind those standard errors.

    Only they were stored. A small-sample factor that has changed since scales them all alike.
    """
    stored, own = summary.coefficients | summary.spatial, fit.parameters()
    shared = [name for name in own if name in stored and stored[name].se]
    if not shared or any(not np.isclose(own[n], stored[n].estimate, 1e-9, 0) for n in shared):
        return
    names, wanted = fit.uncertainty.names, np.array([stored[name].se for name in shared])
    at, covariance = [names[name] for name in shared], fit.covariance
    if fit.model.errors == "conley":
        covariance = _conley(fit, at, wanted, summary.notes)
    scales, found = np.ones(len(covariance)), covariance.diagonal()[at]
    scales[at] = wanted / np.sqrt(np.where(found > 0, found, wanted**2))
    vars(fit)["covariance"] = covariance * np.outer(scales, scales)


def _conley(fit: Any, at: list[int], wanted: Floats, notes: tuple[str, ...]) -> Floats:
    """A default cutoff came from a random subsample, and is found again from the errors it gave."""
    errors, estimate = fit.errors, fit.estimate

    def covariance(cutoff: float | None) -> Floats:
        if not fit.rhos:
            return replace(errors, cutoff=cutoff).covariance(estimate)
        # With a lag, negative eigenvalues were not clipped.
        meat = spatial_meat(estimate.scores, errors.locations, cutoff, errors.neighbours)
        return estimate.bread @ meat @ estimate.bread.T

    def misfit(log_cutoff: Floats) -> Floats:
        return covariance(float(np.exp(log_cutoff[0]))).diagonal()[at] / wanted**2 - 1

    if not errors.estimated:
        return covariance(errors.cutoff)
    noted = re.search(r"with a cutoff of (\d[\d,]*\.?\d*(?:e[+-]\d+)?)", " ".join(notes))
    starts = [float(noted[1].replace(",", ""))] if noted else []
    starts += [errors.cutoff * factor for factor in (1, 0.7, 1.4, 0.4, 2.5)]
    tried = []
    for start in np.log([*starts, errors.locations.resolution]):
        within = start - 2, start + 2
        tried.append(least_squares(misfit, [start], bounds=within, gtol=1e-14, max_nfev=12))
        if tried[-1].cost < 1e-16:
            break
    return covariance(float(np.exp(min(tried, key=lambda found: found.cost).x[0])))


def _two_stage_residuals(model: Any, second: Any) -> Values:
    """A second stage with no leave-one-out formula was refitted on the release's random folds."""
    left, fitted = second.sample.y, getattr(second, "inner", second)
    if (predicted := fitted.leave_one_out()) is None:
        sample, predicted = fitted.sample, np.empty(len(left))
        folds = deal(_units(sample), _FOLDS, np.random.default_rng(sample.setting.seed % 2**64))
        for fold in np.unique(folds):
            train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            refit = model.fit(sample.take(train))
            predicted[test] = refit.predict(Targets.held_out(sample, test)).mean
    return {"residuals": left - predicted}


def _units(sample: Sample) -> Ints:
    """Rows without ids were numbered by a hash of their place, and of their rank at that place."""
    if sample.ids is not None:
        return sorted_codes(sample.ids, "The id")
    content = np.zeros(sample.n)
    for j, column in enumerate(sample.X.T):
        known = np.isfinite(column)
        if known.any() and (spread := np.ptp(column[known])):
            content += np.where(known, column - column[known].min(), 0) / spread / (j + np.pi)
    keys = hash_rows(np.zeros((sample.n, 1)) if sample.places is None else sample.locations.xy)
    order = np.lexsort((content, keys))
    rank = np.arange(sample.n) - np.searchsorted(keys[order], keys[order])
    keys[order] += rank.astype(np.uint64)
    salt = np.zeros_like(keys)
    return np.argsort(np.argsort(hash_rows(np.column_stack([salt, keys, salt]))))
