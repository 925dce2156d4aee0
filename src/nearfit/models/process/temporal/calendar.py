"""Dates or numbered periods as whole steps, so that a lag is a subtraction."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from nearfit.data.dates import Times
from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats, Ints

_MOST_PERIODS = 20_000
_LEAST_FILLED = 0.25
_DAY = np.timedelta64(1, "D")
_SECONDS_A_DAY = 86_400
# The part of a year; what makes its code whole; the base that holds it; how many a year has.
_YEAR_CODES = (
    ("quarter", 10, 10, 4),
    ("month or week", 100, 100, 53),
    ("week", 1, 100, 53),
    ("day", 1, 1000, 366),
)

Unit = Literal["number", "second", "day", "weekday", "month", "month-end"]


@dataclass(frozen=True, eq=False)
class Calendar:
    """Each row's period is ``first`` + ``periods`` * ``step``, counted in ``unit``."""

    unit: Unit
    first: float
    step: float
    periods: Ints
    day: int = 0  # days into the month

    @classmethod
    def of(cls, times: Times, name: str) -> "Calendar":
        unit: Unit = "number"
        counts, day = times.values, 0
        if times.is_date:
            unit, counts, day = _counted(times.values)
        distinct = np.unique(counts)
        if len(distinct) < 2:
            raise DataError(f"{name} has a single period, so there is no past to learn from.")
        if not times.is_date:
            _refuse_parts_of_years(distinct, name)
        span = distinct[-1] - distinct[0]
        steps = np.round(span / np.diff(distinct).min())
        exact = (counts - distinct[0]) * steps / span
        if np.abs(exact - exact.round()).max() > 0.02 or len(distinct) < _LEAST_FILLED * steps:
            raise DataError(
                f"The times in {name} are not evenly spaced, even allowing for gaps. Gather the "
                "rows into days, months or years first."
            )
        if steps >= _MOST_PERIODS:
            raise DataError(f"{name} spans over {_MOST_PERIODS:,} periods. Keep the latest ones.")
        return cls(unit, distinct[0], span / steps, exact.round().astype(np.intp), day)

    def times(self, periods: Ints) -> np.ndarray:
        """Periods as dates or as the user's numbers."""
        counts = self.first + periods * self.step
        whole = counts.round().astype(np.int64)
        match self.unit:
            case "number":
                return whole if self.first % 1 == self.step % 1 == 0 else counts.round(9)
            case "second":
                return whole.astype("datetime64[s]")
            case "day":
                dates = whole.astype("datetime64[D]")
            case "weekday":
                dates = np.busday_offset(np.datetime64("1970-01-01"), whole)
            case "month":
                dates = whole.astype("datetime64[M]").astype("datetime64[D]") + self.day * _DAY
            case "month-end":
                dates = (whole + 1).astype("datetime64[M]").astype("datetime64[D]") - _DAY
        return dates.astype("datetime64[s]")


def _refuse_parts_of_years(distinct: Floats, name: str) -> None:
    """Codes such as 2020.4 and 202052 jump at New Year, which would pass for a gap."""
    for kind, scale, base, most in _YEAR_CODES:
        codes = distinct * scale
        year, part = np.divmod(codes.round(), base)
        coded = (year >= 1700) & (year <= 2200) & (part >= 1) & (part <= most)
        if (
            coded.all()
            and np.abs(codes - codes.round()).max() < 0.05
            and np.ptp(year)
            and np.ptp(part)
        ):
            raise DataError(
                f"{name} looks like a year and its {kind}, such as {distinct[-1]:.7g}, and those "
                "numbers are not evenly spaced. Give dates, or number the periods from 1."
            )


def _counted(days: Floats) -> tuple[Unit, Floats, int]:
    if np.ptp(days % 1) > 1e-7:
        return "second", (days * _SECONDS_A_DAY).round(), 0
    dates = np.floor(days).astype(np.int64).astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    into = (dates - months).astype(int)
    if ((dates + _DAY).astype("datetime64[M]") != months).all():
        return "month-end", months.astype(float), 0
    if np.ptp(into) == 0:
        return "month", months.astype(float), int(into[0])
    if np.is_busday(dates).all():
        return "weekday", np.busday_count("1970-01-01", dates).astype(float), 0
    return "day", np.floor(days), 0
