"""The rings' outer edges: as the user gave them, or from how the units lie."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearfit.errors import DataError
from nearfit.models.policy.rollout import Rollout
from nearfit.numerics.arrays import Floats
from nearfit.space.lengths import check_length, in_map_units
from nearfit.space.locations import Locations

RingsOption = str | float | Sequence[str | float] | None

MOST_RINGS = 12
_MOST_CHOSEN, _FEWEST_UNITS, _ENOUGH_UNITS = 5, 5, 20
# Shares of the untreated units that the rings hold: at first, and when widened.
_USUAL, _WIDER = (2 / 3, 1 / 2, 1 / 3), (0.85, 0.93)


def parse_rings(rings: RingsOption) -> list[float | str] | None:
    """The distances as written, or None if they are to be chosen."""
    if rings is None or (word := str(rings).strip().casefold()) == "auto":
        return None
    if word == "none":
        return []
    parts = rings.split(",") if isinstance(rings, str) else np.atleast_1d(np.array(rings, object))
    if len(parts) > MOST_RINGS:
        raise DataError(f"`rings=` takes at most {MOST_RINGS} distances, not {len(parts):,}.")
    return [check_length(part, "Each of `rings=`") for part in parts]


def given_edges(lengths: Sequence[float | str], places: Locations) -> tuple[float, ...]:
    return tuple(sorted({in_map_units(length, places) for length in lengths}))


@dataclass(frozen=True)
class RingPlan:
    """``edges`` know nothing of the outcome, so they cost no coverage. ``spare`` ones lie further
    out, for an effect that has not died away by the last."""

    edges: tuple[float, ...]
    spare: tuple[float, ...]

    @classmethod
    def of(cls, rollout: Rollout) -> "RingPlan":
        distances = _latest_distances(rollout)
        fewest = min(_FEWEST_UNITS, max(len(distances) // 4, 1))

        def holds_enough(low: float, high: float) -> bool:
            return int(np.count_nonzero((distances > low) & (distances <= high))) >= fewest

        def edges_at(shares: Sequence[float]) -> list[float]:
            found = np.quantile(distances, shares, method="lower") if len(distances) else ()
            edges = (_rounded_up(each) for each in found if each > 0)
            return [edge for edge in edges if holds_enough(edge, np.inf)]

        if not (edges := edges_at(_USUAL)[:1]):
            raise DataError(
                "No rings can be chosen that leave comparison rows: too few untreated units lie "
                "further than others from the treated ones. Give `rings=D1,D2`, or `rings=none`."
            )
        outer = edges[:]
        for edge in edges_at(_WIDER):
            if holds_enough(outer[-1], edge):
                outer.append(edge)
        for edge in (_rounded_up(outer[0] / 2**j) for j in range(1, _MOST_CHOSEN)):
            if holds_enough(-1, edge) and holds_enough(edge, edges[0]):
                edges.insert(0, edge)
        return cls(tuple(edges), tuple(outer[1:]))


def _latest_distances(rollout: Rollout) -> Floats:
    """Those of the last period that still has a fair number of untreated units."""
    rows = np.flatnonzero(np.isfinite(rollout.distances))
    if not len(rows):
        return np.empty(0)
    periods, counts = np.unique(rollout.period[rows], return_counts=True)
    latest = periods[counts >= min(_ENOUGH_UNITS, counts.max())][-1]
    return rollout.distances[rows[rollout.period[rows] == latest]]


def _rounded_up(distance: float) -> float:
    """To two significant digits."""
    step = 10.0 ** (np.floor(np.log10(distance)) - 1)
    return float(f"{np.ceil(distance / step - 1e-9) * step:.2g}")
