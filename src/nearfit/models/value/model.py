"""A model of log sale prices that knows when each sale was made."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Literal

import numpy as np
from scipy import special

from nearfit.data import cells
from nearfit.data.dates import Times, parse_times
from nearfit.errors import DataError
from nearfit.models.base import Fitted, Model
from nearfit.models.learners.features.widen import free_names, widened_sample, widened_targets
from nearfit.models.summary import Summary
from nearfit.models.value.index import PriceIndex
from nearfit.models.value.screening import screen
from nearfit.numerics.arrays import Bools, Floats
from nearfit.resampling.conformal import Calibration, calibrate
from nearfit.resampling.protocol import Prediction, Predictor, Targets
from nearfit.resampling.sample import Sample

_DEFAULT_LEARNER: Any = "auto"
_DAYS_A_YEAR = 365.25
# A forecast further ahead than this share of the sales' own span rests on little.
_FAR_AHEAD = 0.5


@dataclass(frozen=True)
class Valuer(Model):
    """A model of sale prices that allows for their dates; see :func:`value`.

    Parameters
    ----------
    learner : the model that predicts log prices.
    timing : with ``index``, it learns prices net of a price index, and sees the date too. With
        ``date``, it only sees the date. With ``quarters``, it gets an effect for each region and
        year-quarter, which with ``ols`` is the baseline.
    region : a column of regions, which get their own index where the sales allow.

    Examples
    --------
    >>> model = nf.Valuer("ert", timing="date")
    """

    name: ClassVar[str] = "value"

    learner: Model = _DEFAULT_LEARNER
    timing: Literal["index", "date", "quarters"] = "index"
    region: str | None = None

    @property
    def title(self) -> str:
        added = {"index": "a price index", "date": "the date", "quarters": "fixed effects"}
        return f"{self.learner.title}, with {added[self.timing]}"

    @property
    def keeps_blank_predictors(self) -> bool:
        return self.learner.keeps_blank_predictors

    def columns(self) -> tuple[str, ...]:
        return (*self.learner.columns(), *filter(None, [self.region]))

    def fit(self, sample: Sample) -> "ValuerFit":
        return self.fit_by(self.learner.fit, sample)

    def fit_by(self, learn: Callable[[Sample], Fitted], sample: Sample) -> "ValuerFit":
        times, index, flags = sample.times, None, {}
        y, regions = sample.y, _regions(sample.frame, self.region)
        if self.timing == "index":
            years = in_years(times.values, times)
            screened = screen(sample, years, regions)
            index, flags = screened.index, screened.flags
            y = screened.y + sample.offset - index.at(years, regions)
        (name,) = free_names(["quarter" if self.timing == "quarters" else "sold"], sample.source)
        terms = [f"C({name})" if self.timing == "quarters" else name]
        if self.timing == "quarters" and self.region:
            terms.insert(0, f"C(`{cells.find_column(sample.source, self.region)}`)")
        net = replace(sample, design=replace(sample.design, y=y))
        wide = widened_sample(net, {name: _seen(times.values, times, self.timing)}, terms)
        return ValuerFit(sample, self, index, flags, name, learn(wide))


def in_years(values: Floats, sales: Times) -> Floats:
    """Dates by the day; numbered periods are years if they look so, and otherwise months."""
    if sales.is_date:
        return 1970 + np.floor(values) / _DAYS_A_YEAR
    return values if _are_years(sales) else values / 12


def _are_years(sales: Times) -> bool:
    return bool(1500 <= sales.values.min() <= sales.values.max() <= 2500)


def _seen(values: Floats, sales: Times, timing: str) -> Floats:
    """Time as the learner sees it, held within the sales: only the index looks beyond them."""
    held = np.clip(values, sales.values.min(), sales.values.max())
    if timing != "quarters":
        return held
    if not sales.is_date:
        decimal_years = (sales.values % 1).any() and _are_years(sales)
        return held // 1 * 10 + held % 1 // 0.25 + 1 if decimal_years else held
    months = np.floor(held).astype("datetime64[D]").astype("datetime64[M]").astype(int)
    return (1970 + months // 12) * 10.0 + months % 12 // 3 + 1


def _regions(frame: Any, column: str | None) -> np.ndarray | None:
    if column is None:
        return None
    labels = cells.as_labels(frame[cells.find_column(frame, column)])
    return np.array([*(level.casefold() for level in labels.levels), ""], dtype=object)[
        labels.codes
    ]


@dataclass(frozen=True, eq=False)
class ValuerFit(Fitted):
    """``part`` is the learner's own fit, to a sample that also has the column ``time_name``."""

    model: Valuer
    index: PriceIndex | None
    flags: dict[str, Bools]
    time_name: str
    part: Fitted

    @cached_property
    def residuals(self) -> Floats:
        level = self.level(self.sample.times.values, self.sample.frame)
        return self.sample.y - level - (self.part.sample.y - self.part.residuals)

    @property
    def needs_locations(self) -> bool:
        return self.part.needs_locations

    def parameters(self) -> dict[str, float]:
        return self.part.parameters()

    def times(self, targets: Targets) -> Floats:
        """When each target is valued: at its own time, or else at the last sale."""
        sales, column = self.sample.times, self.sample.setting.time
        if column not in targets.source.columns:
            return np.full(len(targets), sales.values.max())
        own = parse_times(targets.source[column])
        if own.is_date != sales.is_date and np.isfinite(own.values).any():
            kinds = ("numbered periods", "dates")
            raise DataError(
                f"The sales' {column!r} holds {kinds[sales.is_date]}, but the time to value at is "
                f"given in {kinds[own.is_date]}. Write both the same way."
            )
        return np.nan_to_num(own.values[targets.rows], nan=sales.values.max())

    def level(self, times: Floats, frame: Any) -> Floats:
        """The index for these rows, in logs."""
        if self.index is None:
            return np.zeros(len(times))
        regions = _regions(frame, self.model.region) if self.index.regions else None
        return self.index.at(in_years(times, self.sample.times), regions)

    def net_targets(self, targets: Targets) -> Targets:
        """The targets as the learner takes them."""
        seen = _seen(self.times(targets), self.sample.times, self.model.timing)
        return widened_targets(targets, {self.time_name: seen})

    def predict(self, targets: Targets) -> Prediction:
        times, sales = self.times(targets), self.sample.times.values
        net_targets = self.net_targets(targets)
        net = self.part.predict(net_targets)
        flags = net.flags | net_targets.encode(self.part.sample).flags
        reach = _FAR_AHEAD * np.ptp(sales)
        if (far := (times > sales.max() + reach) | (times < sales.min() - reach)).any():
            flags["valued at a time far from the sales"] = far
        return Prediction(net.mean + self.level(times, targets.frame), flags=flags)

    def own_calibration(self) -> Calibration:
        net = calibrate(self.model.learner, self.part)
        return TimedCalibration(net.difficulty, net.edges, net.scores, self)

    def refit(self, model: Model, sample: Sample) -> "ValuerFit":
        return self.model.fit_by(partial(self.part.refit, self.model.learner), sample)

    def summarise(self) -> Summary:
        own = self.part.summarise()
        flagged = {why: int(rows.sum()) for why, rows in self.flags.items()}
        notes = [*own.notes]
        if flagged:
            counts = "; ".join(f"{why}: {count:,}" for why, count in flagged.items())
            notes.append(
                f"Suspect sales were kept out of the index ({counts}). None was dropped: the model "
                "learns from a far price as if it lay at the edge of the plausible."
            )
        if self.model.timing == "quarters":
            notes.append(
                "A later quarter takes the last one's effect; an unseen region, the mean effect."
            )
        details = own.details | ({"suspect_sales": flagged} if flagged else {})
        return replace(own, impacts={}, details=details, notes=tuple(notes))


@dataclass(frozen=True, eq=False)
class TimedCalibration(Calibration):
    """The learner's errors, widened by those of the index where it is carried beyond the sales."""

    fit: ValuerFit

    def for_refit(self, refit: Predictor, sample: Sample, hidden: Bools) -> Calibration:
        assert isinstance(refit, ValuerFit)
        return Calibration.for_refit(replace(self, fit=refit), refit, sample, hidden)

    def quantiles(
        self, predicted: Floats, distances: Floats, targets: Targets, probabilities: Floats
    ) -> Floats:
        fit, times = self.fit, self.fit.times(targets)
        net = predicted - fit.level(times, targets.frame)
        gaps = super().quantiles(net, distances, targets, probabilities) - net[:, None]
        if fit.index is not None:
            variance = fit.index.variance(in_years(times, fit.sample.times))
            added = variance[:, None] * special.ndtri(probabilities) ** 2
            gaps = np.sign(gaps) * np.sqrt(gaps**2 + added)
        return predicted[:, None] + gaps
