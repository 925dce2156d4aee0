"""Control of the false discovery rate among many tests (Benjamini and Hochberg 1995)."""

from dataclasses import dataclass

import numpy as np

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class DiscoveryRate:
    """The share ``fdr`` of discoveries that may be false. A p-value of NaN is no test.

    Where each ``place`` has several tests, the rate is held among the places too, each judged by
    Simes's combination of its p-values. Otherwise a few places that are real in every period would
    pay for as many false ones, each found once.
    """

    fdr: float
    place: Ints | None = None

    def __post_init__(self) -> None:
        if not 0 < self.fdr < 1:
            raise DataError(f"fdr is a share between 0 and 1, such as 0.05, not {self.fdr!r}.")

    def adjusted(self, p: Floats) -> Floats:
        """The lowest rate at which each test is a discovery."""
        if self.place is None:
            return _adjusted(p)
        return np.maximum(_adjusted(p), _adjusted(_simes(p, self.place, 1.0)[0])[self.place])

    def cutoffs(self, p: Floats) -> Floats:
        """The p-value up to which each test would be a discovery, the others being as they are."""
        overall = _cutoff(p, self.fdr)
        if self.place is None:
            return np.broadcast_to(overall, p.shape)
        combined, tests = _simes(p, self.place, self.fdr)
        among_places = _cutoff(combined, self.fdr)
        alone = np.minimum(overall, among_places / np.maximum(tests, 1))
        return np.where(combined <= among_places, overall, alone)[self.place]


def _adjusted(p: Floats) -> Floats:
    tested = np.flatnonzero(~np.isnan(p))
    order, count = tested[np.argsort(p[tested])[::-1]], len(tested)
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum.accumulate(p[order] * count / np.arange(count, 0, -1))
    return adjusted


def _cutoff(p: Floats, fdr: float) -> float:
    small, count = np.sort(p[p <= fdr]), np.count_nonzero(~np.isnan(p))
    steps = fdr * np.arange(1, len(small) + 1) / count
    return float(steps[small <= steps].max(initial=fdr / count))


def _simes(p: Floats, place: Ints, up_to: float) -> tuple[Floats, Floats]:
    """Each place's combined p-value, exact where it is at most ``up_to``, and its tests."""
    tests, rows = np.bincount(place, ~np.isnan(p)).astype(float), np.flatnonzero(p <= up_to)
    rows = rows[np.lexsort((p[rows], place[rows]))]
    owner, combined = place[rows], np.where(tests > 0, 1.0, np.nan)
    rank = np.arange(1, len(rows) + 1) - np.searchsorted(owner, owner)
    np.minimum.at(combined, owner, p[rows] * tests[owner] / rank)
    return combined, tests
