"""Gi* and local Moran for every place in every period, each period against its own map."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from nearfit.data.cells import counted, listed
from nearfit.errors import DataError
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.progress import announce
from nearfit.space.graph import Graph
from nearfit.stats.autocorrelation import standardised
from nearfit.stats.discoveries import DiscoveryRate
from nearfit.stats.getis_ord import gi_star, with_self
from nearfit.stats.local_moran import CLUSTERS, cluster_codes
from nearfit.stats.local_permutation import NeighbourSampler, permutation_p
from nearfit.stats.rates import poisson_tails, smoothed_rates, standardised_rates
from nearfit.workflows.hotspots.places import FEWEST_PLACES, PlaceValues

SPOTS = ("hot", "cold", "not significant", "no neighbours")
RATE_COLUMNS = ("raw_rate", "smoothed_rate")
TEST_COLUMNS = (
    *("gi_z", "gi_p", "gi_p_adjusted", "spot"),
    *("moran_i", "moran_p", "moran_p_adjusted", "cluster"),
)
_PERMUTATIONS = 999  # Only a start: rows draw on while they may be discoveries.


@dataclass(frozen=True, eq=False)
class _OneMap:
    """One period's positions among the values, in the order of the places, and their scores."""

    at: Ints
    z: Floats


@dataclass(frozen=True, eq=False)
class _LocalTest:
    """For each value; NaN where it has no test. ``above`` says that its neighbourhood is high."""

    statistic: Floats
    p: Floats
    adjusted: Floats
    above: Bools


def local_tests(observed: PlaceValues, fdr: float, seed: int) -> tuple[pd.DataFrame, list[str]]:
    """A row for each of the values, and notes."""
    layout, n = observed.layout, len(observed.values)
    order = np.argsort(layout.period * layout.units + layout.unit)
    by_period = np.split(order, np.bincount(layout.period).cumsum()[:-1])
    maps, notes = _maps(observed, by_period)
    gi = _tested(observed, maps, gi_star, fdr, seed, held=False)
    if not np.nan_to_num(gi.statistic).any():
        raise DataError("These weights link every place to every other. Use narrower `weights=`.")
    moran = _tested(observed, maps, lambda z, w: z * (w @ z), fdr, seed, held=True)
    mapped, high = np.zeros(n, bool), np.zeros(n, bool)
    for one in maps:
        mapped[one.at], high[one.at] = True, one.z > 0
    spot = np.select([np.isnan(gi.p), gi.adjusted > fdr, gi.above], [3, 2, 0], 1)
    cluster = cluster_codes(high, moran.above, moran.adjusted, fdr)

    def columns(test: _LocalTest, codes: Ints, names: tuple[str, ...]) -> list[object]:
        labels = pd.Categorical.from_codes(np.where(mapped, codes, -1), pd.Index(names))
        return [test.statistic, test.p, test.adjusted, labels]

    found = [*columns(gi, spot, SPOTS), *columns(moran, cluster, CLUSTERS)]
    table = dict(zip(TEST_COLUMNS, found, strict=True))
    if (at_risk := observed.at_risk) is not None:
        smoothed = np.empty(n)
        for at in by_period:
            smoothed[at] = smoothed_rates(observed.values[at], at_risk[at])
        table = dict(zip(RATE_COLUMNS, (observed.values / at_risk, smoothed), strict=True)) | table
    return pd.DataFrame(table, copy=False), notes


def _graph_at(observed: PlaceValues, at: Ints) -> Graph:
    """Made afresh at each use, since a graph for every period would take much memory."""
    graph = observed.graph
    return graph if len(at) == graph.n else graph.take(observed.layout.unit[at])


def _maps(observed: PlaceValues, by_period: Sequence[Ints]) -> tuple[list[_OneMap], list[str]]:
    """The periods that can be tested, and notes on the others."""
    sparse_map = f"fewer than {FEWEST_PLACES} places have neighbours"
    what = "the rate" if observed.denominator else observed.column
    flat_map = f"{what} is the same in every place"
    maps, skipped = [], dict[str, list[str]]()
    for period, at in zip(observed.periods, by_period, strict=True):
        graph, values = _graph_at(observed, at), observed.values[at]
        at_risk = None if observed.at_risk is None else observed.at_risk[at]
        levels = values if at_risk is None else values / at_risk
        if graph.n - len(graph.islands) < FEWEST_PLACES:
            skipped.setdefault(sparse_map, []).append(str(period))
        elif np.ptp(levels) <= 1e-14 * np.abs(levels).max():
            skipped.setdefault(flat_map, []).append(str(period))
        else:
            scores = values if at_risk is None else standardised_rates(values, at_risk)
            maps.append(_OneMap(at, standardised(scores, graph)))
    if not maps:
        way_out = "Use wider `weights=`, such as knn:6."
        if sparse_map not in skipped:
            way_out = "To count incidents, give `hexagons=SIZE` or `into=FILE`."
        said = "" if observed.counted and sparse_map not in skipped else f" {way_out}"
        raise DataError(f"There is nothing to test: {' or '.join(skipped)}.{said}")
    return maps, [
        f"No test was made in {counted(len(periods), 'period')} ({listed(periods, 3)}): {why}."
        for why, periods in skipped.items()
    ]


def _tested(
    observed: PlaceValues,
    maps: list[_OneMap],
    statistic_of: Callable[[Floats, sparse.csr_array], Floats],
    fdr: float,
    seed: int,
    held: bool,
) -> _LocalTest:
    """A place's own value is either ``held`` out of its neighbourhood, or is a part of it."""
    unit, samplers, statistics, floors = observed.layout.unit, list[NeighbourSampler](), [], []
    for done, one in enumerate(maps):
        announce("Finding each neighbourhood's value", done, len(maps))
        same_places = done > 0 and np.array_equal(unit[one.at], unit[maps[done - 1].at])
        if not same_places:
            w = _graph_at(observed, one.at).matrix
            w = w if held else with_self(w)
        samplers.append(NeighbourSampler.of(one.z, w, held, samplers[-1] if same_places else None))
        statistics.append(np.where(np.diff(w.indptr) > 0, statistic_of(one.z, w), np.nan))
        if observed.at_risk is not None:
            # Standardised rates of tiny areas are skewed, so shuffling alone would favour them.
            floors.append(2 * poisson_tails(observed.values[one.at], observed.at_risk[one.at], w))
    at = np.concatenate([one.at for one in maps])
    rate = DiscoveryRate(fdr, unit[at] if observed.time else None)
    least = np.minimum(np.vstack(floors), 1) if floors else None
    p, above = permutation_p(samplers, _PERMUTATIONS, rate, seed, least)
    del samplers, floors, least

    def placed(values: np.ndarray, absent: float) -> np.ndarray:
        whole = np.full(len(observed.values), absent, values.dtype)
        whole[at] = values
        return whole

    numbers = np.concatenate(statistics), p, rate.adjusted(p)
    statistic, p, adjusted = (placed(each, np.nan) for each in numbers)
    return _LocalTest(statistic, p, adjusted, placed(above, False))
