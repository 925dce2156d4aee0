"""Which of their rows weights that go by order give to each row, or unit, of a frame."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from nearfit.data.order import rows_as_read, units_as_read
from nearfit.errors import DataError
from nearfit.numerics.arrays import Ints

_BY_ID = "Give the weights ids, and name their column with `weights_id=`."


@dataclass(frozen=True)
class Ordering:
    """For each size that such weights may have: the ``positions`` in them, and any doubt."""

    positions: dict[int, Ints]
    doubts: dict[int, str] = field(default_factory=dict)

    def require(self, size: int, way_out: str) -> Ints:
        if size in self.doubts:
            raise DataError(f"The weights cannot be matched by order: {self.doubts[size]}")
        if size not in self.positions:
            sizes = " or ".join(f"{n:,}" for n in sorted(self.positions))
            raise DataError(
                f"The weights have {size:,} rows and the data {sizes}, so they cannot be matched "
                f"by order. {way_out}"
            )
        return self.positions[size]

    @classmethod
    def of_rows(cls, frame: pd.DataFrame) -> "Ordering":
        """The weights list the rows as they were read, or only those that `where=` kept."""
        size, positions = rows_as_read(frame)
        return cls({len(frame): np.arange(len(frame)), size: positions})

    @classmethod
    def of_fitted_and_new(cls, fitted: pd.DataFrame, new: pd.DataFrame) -> "Ordering":
        """The weights list one table and then the other, or the table that both are parts of."""
        (size, own), (new_size, others) = rows_as_read(fitted), rows_as_read(new)
        kept = len(fitted) + len(new)
        positions = {kept: np.arange(kept), size + new_size: np.concatenate([own, size + others])}
        if size == new_size and not np.intersect1d(own, others).size:
            return cls(positions | {size: np.concatenate([own, others])})
        doubt = (
            "they have as many rows as one table had before `where=`, and where the other table's "
            f"rows stand in it is unknown. {_BY_ID}"
        )
        return cls(positions, {kept: doubt} if kept in (size, new_size) else {})

    @classmethod
    def of_units(cls, frame: pd.DataFrame, id: str, time: str, rows: Ints) -> "Ordering":
        """The weights list units as they first appeared. ``rows`` hold one row for each unit."""
        doubt, read = "", units_as_read(frame, id)
        if read is None:
            read = len(rows), pd.factorize(frame[id])[0]
            if (np.diff(read[1][read[1] >= 0]) < 0).any():
                doubt = (
                    "rows were left out by where, which may have changed the order in which units "
                    f"first appear. Pass id={id!r} to read, or where to the fit."
                )
        count, units = read
        if _periods_disagree(units, pd.factorize(frame[time])[0]):
            doubt = doubt or (
                f"the rows are sorted by {time}, and some units are missing from the first period, "
                f"so they first appear out of turn. Sort the rows by {id} in the weights' order, "
                "or give the weights ids."
            )
        positions = {len(rows): units[rows].argsort().argsort(), count: units[rows]}
        return cls(positions, dict.fromkeys(positions, doubt) if doubt else {})


def _periods_disagree(units: Ints, periods: Ints) -> bool:
    """Whether rows that come period by period list the units in an order other than theirs."""
    known = (units >= 0) & (periods >= 0)
    units, periods = units[known], periods[known]
    steps = np.diff(periods)
    if (steps < 0).any() or np.array_equal(units[periods == periods[0]], np.unique(units)):
        return False
    return bool((np.diff(units)[steps == 0] < 0).any())
