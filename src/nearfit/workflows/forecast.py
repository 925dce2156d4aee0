"""Forecasts of a series or a panel, with the record of how the same method did in the past."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from nearfit.data.dates import parse_times
from nearfit.errors import DataError
from nearfit.models.display import Displayable
from nearfit.models.notes import data_notes
from nearfit.models.process.temporal.calendar import Calendar
from nearfit.models.process.temporal.walk import Issued, Plan, Walk, margins
from nearfit.models.regression.regressors import INTERCEPT
from nearfit.numerics.blas import one_blas_thread
from nearfit.resampling.sample import Sample
from nearfit.workflows.request import READ_OPTIONS, prepare


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Displayable):
    """``history`` holds every forecast, each made with what was known at its ``origin``.

    ``coefficients`` has a row for each step and origin.
    """

    sample: Sample
    plan: Plan
    history: pd.DataFrame
    coefficients: pd.DataFrame
    last: Any  # the data's last period

    @cached_property
    def forecasts(self) -> pd.DataFrame:
        """Those made at the last period."""
        made = self.history[self.history["origin"] == self.last]
        return made.drop(columns="actual").reset_index(drop=True)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """By step. ``skill`` is the share of the naive forecast's squared error that is saved."""
        scored = self.history.dropna(subset="actual")
        return pd.DataFrame(
            [{"step": step, **_scores(rows)} for step, rows in scored.groupby("step")]
        )

    @property
    def notes(self) -> tuple[str, ...]:
        notes, made = list(data_notes(self.sample, False)), self.forecasts
        units = 1 if self.sample.ids is None else int(self.sample.id_codes.max()) + 1
        if lacking := units * self.plan.horizon - len(made):
            notes.append(
                f"{lacking:,} of {units * self.plan.horizon:,} forecasts could not be made: the "
                "last period or one of its lags is missing, or the step has too short a past."
            )
        if _drops_latest_outcomes(self.sample):
            notes.append(
                "The latest outcomes are in rows that were dropped, so the forecasts start before "
                "them. Fill in those rows, or leave out the terms that are blank there."
            )
        if made["low"].isna().any():
            notes.append(
                f"A {self.plan.level:.0%} interval needs the errors of "
                f"{self.plan.periods_for_interval} past periods, and is blank without them. A "
                "lower `level=` needs fewer."
            )
        if len(self.scores) and (worse := self.scores["step"][self.scores["skill"] < 0]).size:
            notes.append(
                f"At step {', '.join(map(str, worse))} the naive forecast, the latest value, did "
                "better. Try fewer terms, no trend or a longer window."
            )
        return tuple(notes)


def _drops_latest_outcomes(sample: Sample) -> bool:
    source = sample.source
    later = parse_times(source[sample.setting.time]).values > sample.times.values.max()
    return bool(
        source.loc[later, list(sample.design.encoder.outcome_columns)].notna().all(axis=1).any()
    )


def _scores(rows: pd.DataFrame) -> dict[str, float]:
    errors, naive = rows["actual"] - rows["forecast"], rows["actual"] - rows["naive"]
    bounded = rows.dropna(subset="low")
    square, naive_square = float((errors**2).mean()), float((naive**2).mean())
    found = {
        "n": len(rows),
        "rmse": square**0.5,
        "mae": errors.abs().mean(),
        "naive_rmse": naive_square**0.5,
        "skill": 1 - square / naive_square if naive_square else np.nan,
        "coverage": bounded["actual"].between(bounded["low"], bounded["high"]).mean(),
    }
    if "seasonal_naive" in rows:
        found["seasonal_naive_rmse"] = (
            (rows["actual"] - rows["seasonal_naive"]) ** 2
        ).mean() ** 0.5
    return found


@one_blas_thread()
def forecast(
    formula: str,
    data: Any,
    *,
    time: str,
    id: str | None = None,
    horizon: int = 1,
    window: int | None = None,
    lags: int = 1,
    season: int | None = None,
    trend: bool = True,
    level: float = 0.9,
    **reading: Any,
) -> Forecast:
    """Forecast ahead of every period, from the periods before it.

    Parameters
    ----------
    formula, data : as for :func:`fit`. The terms enter with their values at the origin.
    time, id : the columns of periods and, for several series, of units.
    horizon, window : how many periods to look ahead, and how many to learn from.
    lags, trend, season : the latest outcomes that enter, whether a trend does, and the length of a
        season whose periods each get a level.
    level : the share of outcomes that the intervals should cover.
    reading : the options of :func:`read`.

    Examples
    --------
    >>> import pandas as pd
    >>> shop = pd.DataFrame({"year": range(1990, 2020), "sales": [t * t % 7 for t in range(30)]})
    >>> ahead = nf.forecast("sales ~ 1", shop, time="year", window=12).forecasts
    """
    plan = Plan(horizon=horizon, window=window, lags=lags, season=season, trend=trend, level=level)
    for name in reading.keys() - set(READ_OPTIONS):
        raise DataError(f"{name!r} is not an option of forecast.")
    _, sample = prepare(formula, data, ["ols"], reading | {"time": time, "id": id})
    encoder = sample.design.encoder
    if encoder.offsets or any(f"{f}(" in encoder.left.text for f in ("center", "scale")):
        raise DataError(
            "An offset, or a centred or scaled outcome, needs values from the future. Put the "
            "plain outcome, its log or a rate on the left, and only terms on the right."
        )
    if encoder.effects or encoder.endogenous:
        raise DataError(
            "A forecast takes no absorbed effects or instruments. Leave out everything from the "
            "first |, and write C(g) for categories."
        )
    if INTERCEPT not in sample.names:
        raise DataError("A forecast always has an intercept. Take 0 + or - 1 out of the formula.")
    calendar = Calendar.of(sample.times, time)
    walk = Walk(sample, calendar.periods, plan)
    issued = sorted(walk, key=lambda made: (made.step, made.origin))
    if not issued:
        raise DataError(
            "No window has enough past: it needs two rows for each coefficient, and two periods "
            "for each level of the season. Use fewer terms or lags, or a longer window."
        )
    steps, origins = np.array([(made.step, made.origin) for made in issued]).T
    index = pd.MultiIndex.from_arrays([steps, calendar.times(origins)], names=["step", "origin"])
    coefficients = pd.DataFrame([made.coefficients for made in issued], index)
    last = calendar.times(calendar.periods.max(keepdims=True))[0]
    return Forecast(sample, plan, _history(walk, calendar, issued), coefficients, last)


def _history(walk: Walk, calendar: Calendar, issued: list[Issued]) -> pd.DataFrame:
    sample, plan = walk.sample, walk.plan
    rows = np.concatenate([made.rows for made in issued])
    steps = np.concatenate([np.full(len(made.rows), made.step) for made in issued])
    mean = np.concatenate([made.forecasts for made in issued])
    origins, actual = walk.periods[rows], walk.outcome(rows, steps)
    margin = np.concatenate(
        [
            margins(origins[steps == s], s, (actual - mean)[steps == s], plan)
            for s in np.unique(steps)
        ]
    )
    columns = {
        **({} if sample.ids is None else {"unit": sample.ids[rows]}),
        "origin": calendar.times(origins),
        "step": steps,
        "time": calendar.times(origins + steps),
        "forecast": mean,
        "low": mean - margin,
        "high": mean + margin,
        "actual": actual,
        "naive": sample.y[rows],
    }
    if plan.season:
        columns["seasonal_naive"] = walk.outcome(rows, -(-steps % plan.season))
    if name := sample.design.encoder.log_outcome:
        logs = {"median": mean, "low": mean - margin, "high": mean + margin}
        with np.errstate(over="ignore"):
            columns |= {f"{name}_{kind}": np.exp(values) for kind, values in logs.items()}
    order = np.lexsort([steps, origins, walk.units[rows]])
    return pd.DataFrame(columns).iloc[order].reset_index(drop=True)
