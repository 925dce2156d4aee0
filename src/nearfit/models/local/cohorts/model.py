"""Local regression: the specification, and what is kept of a fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from nearfit.data import cells
from nearfit.errors import DataError
from nearfit.models.base import Fitted, Model
from nearfit.models.local.cohorts.recipe import CohortPlan, TrainedCohorts
from nearfit.models.local.cohorts.rows import CohortRows, check_size, slope_names
from nearfit.models.local.cohorts.stage import CohortRule, LocalFits
from nearfit.models.summary import Summary
from nearfit.numerics.arrays import Floats
from nearfit.numerics.least_squares import new_directions
from nearfit.numerics.windows.cohorts import Penalty
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.resampling.splits_groups import kmeans_centres, place_codes
from nearfit.space.cohorts import Kernel
from nearfit.space.lengths import check_length_setting, in_map_units
from nearfit.space.locations import Locations
from nearfit.stats.scores import fit_figures

MAX_COLUMNS = 250
_DEFAULT_K = 64
_QUANTILES = {"min": 0, "p5": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95, "max": 1}
_THIN = "too few rows in the cohort, so it leans on the global fit"
_FLAT = "a term is constant in the cohort, so it has the global coefficient"


@dataclass(frozen=True, kw_only=True)
class Local(Model):
    """One regression for each target on its cohort, shrunk towards the global regression.

    Parameters
    ----------
    k, radius, clusters, by : the cohort is the ``k`` nearest rows (64 unless something is given),
        those within ``radius``, one of so many k-means clusters, or the rows with the target's
        value of the column ``by``.
    kernel : how weight falls with distance, as for :class:`KNN`.
    method : ``ridge``, ``ols``, ``lasso`` or ``quadratic``.
    shrink : the penalty on slopes; chosen by leave-one-out error unless given.
    outcomes : adds that many nearest outcomes as predictors.
    second : adds the shrunk mean leave-one-out residual of that many nearest rows.
    clip : whether predictions are held to the training range.

    Examples
    --------
    >>> fit = nf.fit("PRICE ~ SQFT", "example:baltimore", nf.Local(k=32))
    """

    name: ClassVar[str] = "local"
    title: ClassVar[str] = "local regression"

    k: int | None = None
    radius: float | str | None = None
    clusters: int | None = None
    by: str | None = None
    kernel: Kernel | None = None
    method: Literal["ridge", "ols", "lasso", "quadratic"] = "ridge"
    shrink: float | None = None
    outcomes: int = 0
    second: int = 0
    clip: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_length_setting(self, "radius")
        ways = [way for way in ("k", "radius", "clusters", "by") if getattr(self, way) is not None]
        if len(ways) > 1:
            raise DataError(f"{' and '.join(ways)} each choose the cohort. Give only one.")
        check_size("k", self.k)
        check_size("clusters", self.clusters, most=1_000)
        check_size("outcomes", self.outcomes, 0, 32)
        check_size("second", self.second, 0)
        if self.shrink is not None and (self.shrink < 0 or self.method == "ols"):
            raise DataError("shrink must be 0 or more, and needs a method other than ols.")

    def columns(self) -> tuple[str, ...]:
        return () if self.by is None else (self.by,)

    def recipe(self, sample: Sample) -> CohortPlan:
        if self.clusters is not None or self.by is not None:
            window = CohortRule(self.kernel or "uniform")
        else:
            k = None if self.radius else self.k or _DEFAULT_K
            radius = in_map_units(self.radius, sample.locations) if self.radius else None
            window = CohortRule(self.kernel or "gaussian", k, radius)
        return CohortPlan(window, self.method, self.shrink, self.outcomes, self.second, self.clip)

    def fit(self, sample: Sample) -> "LocalFit":
        centres = None
        if self.clusters is not None:
            points, seed = sample.locations.points, sample.setting.seed
            count = min(self.clusters, int(place_codes(points).max()) + 1)
            centres = kmeans_centres(points, count, seed, np.random.default_rng(seed))
        layout = _Layout(sample, self, centres)
        learned = self.recipe(sample).learn(layout.training())
        fitted = LocalFit(sample, self, centres, learned.penalty, learned.second_level)
        vars(fitted).update(_layout=layout, _learned=learned)
        return fitted


@dataclass(frozen=True, eq=False)
class LocalFit(Fitted):
    """The regressions are run when asked for; ``centres`` are those of k-means clusters."""

    topic = "local"

    model: Local
    centres: Floats | None
    penalty: Penalty
    second_level: float

    def check(self) -> None:
        wanted = None if self.model.clusters is None else self.sample.locations.points.shape[1:]
        if (None if self.centres is None else self.centres.shape[1:]) != wanted:
            raise ValueError("its cluster centres do not fit its locations")
        if not min(self.penalty.slopes, self.penalty.level, self.second_level) >= 0:
            raise ValueError("a penalty is negative")

    @property
    def _recipe(self) -> CohortPlan:
        return self.model.recipe(self.sample)

    @cached_property
    def _layout(self) -> "_Layout":
        return _Layout(self.sample, self.model, self.centres)

    @cached_property
    def _learned(self) -> TrainedCohorts:
        return TrainedCohorts(
            self._recipe, self._layout.training(), self.penalty, self.second_level
        )

    @property
    def fits(self) -> LocalFits:
        """Each training row's regression, made without the outcomes of its unit."""
        return self._learned.held_out

    @property
    def terms(self) -> list[str]:
        return self._layout.terms

    @property
    def residuals(self) -> Floats:
        return self.sample.y - self.leave_one_out()

    def leave_one_out(self) -> Floats:
        return self.sample.offset + self.fits.predictions

    def local_terms(self) -> dict[str, Floats]:
        fits = self.fits
        columns = {f"coef.{t}": b for t, b in zip(self.terms, fits.coefficients.T, strict=True)}
        return columns | {
            "cohort_size": fits.sizes,
            "cohort_flag": (fits.thin | fits.flat).astype(float),
        }

    def predict(self, targets: Targets) -> Prediction:
        new, offset = CohortRows.to_predict(self.sample, targets)
        fits, clipped = self._learned.predict(self._layout.complete(new, targets.frame))
        flags = {_THIN: fits.thin, _FLAT: fits.unlike, "held to the training range": clipped}
        return Prediction(offset + fits.predictions, flags=flags)

    def summarise(self) -> Summary:
        fits, model = self.fits, self.model
        table = np.quantile(fits.coefficients, list(_QUANTILES.values()), axis=0).T.tolist()
        overall = self._learned.stage.global_coefficients.tolist()
        details = vars(self._recipe.window) | {
            "clusters": None if self.centres is None else len(self.centres),
            "by": model.by,
            "method": model.method,
            "shrink": self.penalty.slopes,
            "shrink_level": self.penalty.level,
            "median_cohort": float(np.median(fits.sizes)),
            "spread": {
                term: {"global": value} | dict(zip(_QUANTILES, row, strict=True))
                for term, value, row in zip(self.terms, overall, table, strict=True)
            },
        }
        fit = fit_figures(self.sample.net, self.residuals)
        scored = "out-of-fold" if self._recipe.is_chained else "leave-one-out"
        return Summary(fit=fit, details={"local": details, "scored": scored}, notes=self._notes())

    def _notes(self) -> tuple[str, ...]:
        rows, names = self._learned.rows, slope_names(self.sample)
        how = "held out in ten folds" if self._recipe.is_chained else "leave-one-out"
        notes = [f"Fitted values, r2 and rmse are {how}: no row sees its own unit's outcomes."]
        kept = (
            set(new_directions(np.ones((len(rows), 1)), self._layout.plain.X)) if names else set()
        )
        if aliased := [name for j, name in enumerate(names) if j not in kept]:
            notes.append(
                f"Other columns determine {cells.listed(aliased)}. Predictions are sound, but the "
                "collinear columns share their effect, so do not read their coefficients singly."
            )
        for reason, marked in ((_THIN, self.fits.thin), (_FLAT, self.fits.flat)):
            if marked.any():
                notes.append(f"For {cells.counted(int(marked.sum()))}: {reason}.")
        return (*notes, *rows.crowd_notes())


@dataclass(frozen=True, eq=False)
class _Layout:
    """Gives training rows and targets the same columns and clusters."""

    sample: Sample
    model: Local
    centres: Floats | None

    @cached_property
    def plain(self) -> CohortRows:
        return CohortRows.of(self.sample)

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """A quadratic's squares and products, of the columns that have more than two values."""
        X, curved = self.plain.X, []
        if self.model.method == "quadratic":
            curved = np.flatnonzero(
                ((X.min(axis=0) < X) & (X.max(axis=0) > X)).any(axis=0)
            ).tolist()
        count = X.shape[1] + len(curved) * (len(curved) + 1) // 2 + self.model.outcomes
        if count > MAX_COLUMNS:
            raise DataError(
                f"Each local regression would have {count:,} columns; the limit is {MAX_COLUMNS}. "
                "Use fewer terms or categories, or by=COLUMN for a category of place."
            )
        return [(i, j) for i in curved for j in curved if i <= j]

    @property
    def terms(self) -> list[str]:
        names = slope_names(self.sample)
        products = [
            f"{names[i]}^2" if i == j else f"{names[i]} x {names[j]}" for i, j in self.pairs
        ]
        nearest = [f"nearest.{j + 1}" for j in range(self.model.outcomes)]
        return ["Intercept", *names, *products, *nearest]

    def training(self) -> CohortRows:
        return self.complete(self.plain, self.sample.frame)

    def complete(self, rows: CohortRows, frame: pd.DataFrame) -> CohortRows:
        """``rows``, which are those of ``frame``, with their products and clusters."""
        if self.pairs:
            centred = rows.X - self.plain.scaling[0]
            products = (centred[:, i] * centred[:, j] for i, j in self.pairs)
            rows = replace(rows, X=np.column_stack([rows.X, *products]))
        if self.centres is not None:
            return replace(rows, clusters=Locations(self.centres).tree.query(rows.places.points)[1])
        if (by := self.model.by) is None:
            return rows
        known = cells.as_labels(self.sample.column(by))
        own = cells.as_labels(frame[cells.find_column(frame, by)])
        codes = np.append(pd.Index(known.levels).get_indexer(pd.Index(own.levels)), -1)
        return replace(rows, clusters=codes[own.codes])
