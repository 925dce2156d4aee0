"""A count or binary outcome with its exposure or trials, and predictions of one."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy import special

from nearfit.data import cells
from nearfit.errors import DataError
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.resampling.sample import Sample

FamilyName = Literal["poisson", "negbin", "binomial"]

# Equally likely values of a standard normal, stretched to have its variance.
_NODES = special.ndtri((np.arange(64) + 0.5) / 64)
_NODES /= _NODES.std()
# exp() of this is about the largest count that a float holds exactly.
LARGEST_PREDICTOR = 34.0
# An offset this near to the log exposure, as a share of its spread, is a rounded copy of it.
_COPY = 0.05


@dataclass(frozen=True, eq=False)
class Response:
    """Counts or successes ``y``, shape (n,).

    ``offset`` is the formula's offsets plus log exposure; ``trials`` is all ones unless given.
    Case ``weights`` average 1.
    """

    y: Floats
    offset: Floats
    trials: Floats
    fractional: bool
    weights: Floats | float = 1.0

    @property
    def binary(self) -> bool:
        """Whether this is one yes or no a row, if the family is binomial."""
        return not self.fractional and bool((self.trials == 1).all())

    def at_risk(self, family: str) -> Floats | None:
        sizes = self.trials if family == "binomial" else np.exp(self.offset)
        return sizes if np.ptp(sizes) else None


@dataclass(frozen=True, eq=False)
class TargetResponse:
    """New rows' ``offset`` and ``trials``: NaN, with a flag, where the row gives none."""

    offset: Floats
    trials: Floats
    flags: dict[str, Bools] = field(default_factory=dict)


def read_response(
    sample: Sample, family: str, exposure: str | None = None, trials: str | None = None
) -> Response:
    """The sample's outcome, checked for the family. Fractions are kept as they are."""
    if family == "binomial" and exposure:
        raise DataError(f"A binomial model has trials, not exposure: `trials={exposure}`.")
    if family != "binomial" and trials:
        raise DataError(f"A {family} model has exposure, not trials: `exposure={trials}`.")
    y, name = sample.y, sample.design.encoder.outcome
    fractional = bool((y != np.round(y)).any())
    _refuse(sample, y < 0, f"{name} is negative", "A count cannot be; model it with ols.")
    offset, tries = sample.offset, np.ones(sample.n)
    if exposure:
        offset = offset + np.log(positive_column(sample, exposure, "exposure"))
        _refuse_counting_twice(sample, "exposure", exposure)
    if trials:
        tries = positive_column(sample, trials, "number of trials")
        _refuse_counting_twice(sample, "trials", trials)
        _refuse(sample, tries % 1 != 0, f"{trials!r} is not a whole number", "Trials must be.")
        _refuse(sample, y > tries, f"{name} exceeds its trials, {trials!r},", "Check both columns.")
        if fractional and y.max() <= 1 < tries.max():
            raise DataError(
                f"{name} looks like a share, but with trials the outcome is the number of "
                f"successes. Write I({name} * {trials}) on the left of the formula."
            )
    elif family == "binomial":
        way_out = (
            "Name the column of trials with `trials=COLUMN`, or make the outcome 0 or 1 "
            f"with a comparison, such as I({name} == {y.max():g})."
        )
        _refuse(sample, y > 1, f"{name} is above 1", way_out)
    return Response(y, offset, tries, fractional)


def _refuse_counting_twice(sample: Sample, setting: str, column: str) -> None:
    """An offset may rest on the column by name or through a definition, or be a copy of its log."""
    offsets = sample.design.encoder.offsets
    if not offsets or sample.is_fold:
        return
    origins = cells.recorded(sample.source, "defined_from", {})

    def sources(name: str) -> set[str]:
        found = str(cells.find_column(sample.source, name))
        return {found, *origins.get(found, ())}

    used = {source for offset in offsets for name in offset.columns for source in sources(name)}
    logs = np.log(sample.numbers(column))
    copied = np.ptp(logs) > 0 and np.std(sample.offset - logs) < _COPY * np.std(logs)
    if copied or used & sources(column):
        other = f", or put the whole of it in the offset and leave out {setting}"
        raise DataError(
            f"The formula's offset and {setting}={column} both hold {column}, which would count "
            f"it twice. Remove the offset{other if setting == 'exposure' else ''}."
        )


def positive_column(sample: Sample, column: str, role: str) -> Floats:
    values = sample.numbers(column)
    way_out = f"Leave them out with `where='{column} > 0'`."
    _refuse(sample, ~(values > 0), f"The {role}, {column!r}, is zero or negative", way_out)
    return values


def _refuse(sample: Sample, rows: Bools, fault: str, way_out: str) -> None:
    if (bad := np.flatnonzero(rows)).size:
        where = f"{cells.counted(bad.size)} (first: {sample.label(bad[0])})"
        raise DataError(f"{fault} in {where}. {way_out}")


def target_response(
    sample: Sample, targets: Targets, exposure: str | None = None, trials: str | None = None
) -> TargetResponse:
    offset, tries, flags = targets.offset(sample), np.ones(len(targets)), {}
    for column in filter(None, (exposure, trials)):
        values = cells.as_numbers(targets.frame[cells.find_column(targets.frame, column)])
        usable = np.isfinite(values) & (values > 0)
        if column == trials:
            usable &= values == np.round(values)
            tries = np.where(usable, values, np.nan)
        else:
            offset = offset + np.log(np.where(usable, values, np.nan))
        if not usable.all():
            flags[f"blank or impossible {column}"] = ~usable
    return TargetResponse(offset, tries, flags)


@dataclass(frozen=True, eq=False, kw_only=True)
class CountPrediction(Prediction):
    """A mixture of count distributions, one for each of D equally likely values of a row's mean.

    ``draws``, shape (m, D), are Poisson means; with ``theta``, shape (m, D), negative binomial
    ones; with ``trials``, shape (m,), the chances of success. Build it with a named constructor.
    """

    draws: Floats
    theta: Floats | None = None
    trials: Floats | None = None

    @classmethod
    def from_draws(
        cls,
        family: str,
        predictors: Floats,
        *,
        trials: Floats | None = None,
        theta: float | Floats | None = None,
        mean: Floats | None = None,
        flags: dict[str, Bools] | None = None,
    ) -> "CountPrediction":
        """From draws of the log mean or log odds, offset included, shape (m, D).

        ``theta`` broadcasts against them. ``mean`` defaults to the mean over the draws.
        """
        if family == "binomial":
            trials = np.ones(len(predictors)) if trials is None else trials
            draws, sizes = special.expit(predictors), None
            counts = trials[:, None] * draws
            noise = counts * (1 - draws)
        else:
            counts = draws = np.exp(np.minimum(predictors, LARGEST_PREDICTOR))
            trials, sizes = None, None if theta is None else np.broadcast_to(theta, draws.shape)
            noise = counts if sizes is None else counts + counts**2 / sizes
        mean = counts.mean(axis=1) if mean is None else mean
        sd = np.sqrt(noise.mean(axis=1) + counts.var(axis=1))
        return cls(mean, sd, None, flags or {}, draws=draws, theta=sizes, trials=trials)

    @classmethod
    def of_regression(
        cls,
        family: str,
        eta: Floats,
        variance: Floats,
        new: TargetResponse,
        theta: Floats | float | None,
        extra: float,
    ) -> "CountPrediction":
        """From a normal predictor, with ``extra`` times the family's variance added."""
        if family == "binomial":
            mean = new.trials * (chance := special.expit(eta))
            # Noise in the log odds, which stays bounded where hardly any events are expected.
            noise = np.log1p(extra / np.maximum(mean * (1 - chance), 0.1))
            variance = variance + (new.trials > 1) * noise
        else:
            mean = np.exp(np.minimum(eta, LARGEST_PREDICTOR))
            theta = np.maximum(mean[:, None], 1e-12) / extra if extra > 1e-6 else theta
        draws = eta[:, None] + np.sqrt(np.maximum(variance, 0))[:, None] * _NODES
        return cls.from_draws(
            family, draws, trials=new.trials, theta=theta, mean=mean, flags=new.flags
        )

    def interval(self, level: float) -> tuple[Floats, Floats]:
        """Whole-number quantiles, so the interval holds at least ``level`` of the chance."""
        return self._quantile((1 - level) / 2), self._quantile((1 + level) / 2)

    def _quantile(self, chance: float) -> Floats:
        assert self.sd is not None
        known = np.isfinite(self.mean + self.sd)
        centre = self.draws.mean(axis=1) * (1 if self.trials is None else self.trials)
        # Cantelli's inequality brackets the quantile of any distribution.
        low = np.maximum(np.floor(centre - self.sd * np.sqrt((1 - chance) / chance)), 0)
        high = np.minimum(np.ceil(centre + self.sd * np.sqrt(chance / (1 - chance))), 2.0**52)
        high = high if self.trials is None else np.minimum(high, self.trials)
        while (rows := np.flatnonzero(known & (low < high))).size:
            middle = (low[rows] + high[rows]) // 2
            enough = self._chance_up_to(middle[:, None], rows).mean(axis=1) >= chance
            high[rows[enough]], low[rows[~enough]] = middle[enough], middle[~enough] + 1
        return np.where(known, high, np.nan)

    def _chance_up_to(self, count: Floats, rows: Ints) -> Floats:
        draws = self.draws[rows]
        if self.trials is not None:
            return special.betainc(self.trials[rows, None] - count, count + 1, 1 - draws)
        if self.theta is None:
            return special.pdtr(count, draws)
        theta = self.theta[rows]
        return special.betainc(theta, count + 1, theta / (theta + draws))
