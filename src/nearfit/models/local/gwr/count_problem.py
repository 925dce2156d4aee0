"""Counts, or yes and no, as the local regressions take them; and the choice of their bandwidth."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import special

from nearfit.errors import DataError
from nearfit.models.local.gwr.problem import LocalDesign
from nearfit.models.regression.counts.families import Distribution
from nearfit.models.regression.counts.response import Response
from nearfit.models.regression.counts.solver import Unbounded, solve
from nearfit.numerics.absorb import dummies, group_sums
from nearfit.numerics.arrays import Floats
from nearfit.numerics.windows.blocks import Anchors
from nearfit.numerics.windows.likelihoods import LocalLikelihood, Peaks
from nearfit.numerics.windows.regressions import LocalRegression, invert, times
from nearfit.numerics.windows.sums import FINE, in_space
from nearfit.progress import announce
from nearfit.resampling.sample import Sample

CountFamily = Literal["poisson", "binomial"]

EXACT_SEARCH_ROWS = 1_000
_SETTLED, _NEARLY_SETTLED = 1e-6, 1e-2
# AICc flatters windows so thin that they fit their events perfectly. For a bisquare kernel, this
# weight of events for each term is about ten events.
_EVENTS_A_TERM = 3
_FOLD_RIDGE = 2.5**-2
# With less of a window's information left, a step without the unit stays at the unit's own fit.
_LEAST_LEFT = 0.05


def counts_aicc(deviance: float, enp: float, n: int) -> float:
    """D + 2 k + 2 k (k + 1) / (n - k - 1), after Nakaya and others (2005)."""
    return deviance + 2 * enp * n / (n - enp - 1) if enp < n - 1 else np.inf


@dataclass(frozen=True, eq=False)
class LocalCounts:
    """The fit at one bandwidth: each row's ``distribution``, and the ``enp`` of each term."""

    anchors: Anchors
    peaks: Peaks
    distribution: Distribution
    enp: Floats


class CountDesign(LocalDesign):
    """``Z`` and ``e`` are the working regression of the global fit, whose residuals are Pearson's.
    ``plain`` holds the standardised columns without its weights."""

    def __init__(
        self, sample: Sample, kernel: str, adaptive: bool, family: CountFamily, response: Response
    ) -> None:
        super().__init__(sample, kernel, adaptive)
        order, self.plain, self.binomial = self.windows.order, self.Z, family == "binomial"
        self.y, trials = response.y[order], response.trials[order]
        self.response = replace(response, y=self.y, offset=response.offset[order], trials=trials)
        self.beta, self.overall = self._global_fit(sample, family)
        information = self.overall.information
        self.loadings = np.sqrt(information / information.mean())
        self.Z, self.e = self.plain * np.sqrt(information)[:, None], self.overall.pearson
        self.likelihood = LocalLikelihood(
            self.windows, self.plain, self.y, trials if self.binomial else None, self.overall.eta,
            information,
        )  # fmt: skip
        failures = trials - self.y if self.binomial else self.y
        self._events = self.windows.columns(np.column_stack([self.y, failures, np.ones(sample.n)]))

    def _global_fit(self, sample: Sample, family: CountFamily) -> tuple[Floats, Distribution]:
        free = np.zeros((0, self.plain.shape[1]))
        for ridge in (0.0, _FOLD_RIDGE)[: 1 + sample.is_fold]:
            try:
                found = solve(self.plain, self.response, family, free, ridge=ridge)
            except Unbounded:
                continue
            return found.coefficients, found.distribution
        raise DataError(
            f"Separation: {sample.design.encoder.outcome} is predicted perfectly in some rows, so "
            f"there is no finite estimate. `model={family}` names the terms that do so."
        )

    @property
    def can_overdisperse(self) -> bool:
        return not (self.binomial and (self.response.trials == 1).all())

    @cached_property
    def regression(self) -> LocalRegression:
        """For the columns' collinearity alone."""
        return LocalRegression(self.units, self.plain, self.e)

    def _extents(
        self, bandwidth: float, grain: float, targets: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Each window's squared radius, and its weight of events, of failures or of rows, whichever
        is least."""
        parts = self.windows.visit(
            self._events, bandwidth, lambda sums: np.vstack([sums.radii2, sums.plain.min(axis=0)]),
            grain=grain, targets=targets,
        )  # fmt: skip
        radii2, least = np.hstack(parts)
        return radii2, least

    def fit(self, bandwidth: float) -> LocalCounts:
        grain = self.windows.grain(bandwidth)
        anchors = Anchors.of(self.windows.points, self._extents(bandwidth, grain)[0], grain)
        peaks = self.likelihood.peaks(anchors.sites, anchors.radii2, _SETTLED, covariance=True)
        return self._at_rows(anchors, peaks)

    def peaks_at(self, bandwidth: float, points: Floats) -> Peaks:
        radii2 = self._extents(bandwidth, self.windows.grain(bandwidth), points)[0]
        return self.likelihood.peaks(in_space(points), radii2, _SETTLED, covariance=True)

    def _at_rows(self, anchors: Anchors, peaks: Peaks) -> LocalCounts:
        site, z = anchors.of_row, self.plain.T
        at = self._moved((z * peaks.departures[:, site]).sum(axis=0))
        own = anchors.weights(self.windows, site, np.arange(len(site))) * at.information
        return LocalCounts(anchors, peaks, at, (times(peaks.inverse[..., site], z) * z) @ own)

    def _moved(self, change: Floats) -> Distribution:
        return replace(self.overall, eta=self.overall.eta + change)

    def left_out(self, fit: LocalCounts) -> Distribution:
        """Each row's distribution after one Newton step towards its window without its unit.

        A unit that has its window to itself gets the global fit.
        """
        anchors, peaks, n = fit.anchors, fit.peaks, len(self.y)
        units = np.arange(n) if self.units.codes is None else self.units.codes
        # A stop is one unit at one site.
        stops, stop_of_row = np.unique(anchors.of_row * n + units, return_inverse=True)
        site = stops // n
        pairs = (dummies(stops % n) @ dummies(units).T).tocoo()
        stop, rows = pairs.row, pairs.col
        z, response = self.plain[rows], self.response
        at = Distribution(
            Response(response.y[rows], response.offset[rows], response.trials[rows], False),
            self.overall.eta[rows] + (z * peaks.departures.T[site[stop]]).sum(axis=1),
            self.binomial,
        )
        weighted = z * anchors.weights(self.windows, site[stop], rows)[:, None]
        own = [group_sums(weighted * (at.information * each)[:, None], stop).T for each in z.T]
        whole = np.linalg.inv(peaks.inverse.T).T[..., site]
        rest = whole - np.array(own)
        inverse = invert(rest, np.trace(whole))[0]
        step = times(inverse, group_sums(weighted * at.score[:, None], stop).T)
        alone = np.trace(rest) < _LEAST_LEFT * np.trace(whole)
        departures = np.where(alone, 0.0, peaks.departures[:, site] - step)
        return self._moved((departures.T[stop_of_row] * self.plain).sum(axis=1))

    def searched_bandwidth(self, criterion: str, quasi: bool) -> float:
        """With ``quasi``, AICc allows for overdispersion, which narrow windows would chase."""
        announce("Choosing a bandwidth")
        (n, p), windows = self.plain.shape, self.windows
        tried: dict[float, Floats] = {}

        def score(bandwidth: float, grain: float) -> float:
            grain = max(grain, FINE) if n > EXACT_SEARCH_ROWS else 0.0
            radii2, events = self._extents(bandwidth, grain)
            if np.median(events) < _EVENTS_A_TERM * p:
                return np.inf
            anchors = Anchors.of(windows.points, radii2, grain)
            start = np.zeros((p, len(anchors.sites)))
            if tried:
                nearest = min(tried, key=lambda other: abs(np.log(other / bandwidth)))
                start[:, anchors.of_row] = tried[nearest]
            peaks = self.likelihood.peaks(anchors.sites, anchors.radii2, _NEARLY_SETTLED, start)
            tried[bandwidth] = peaks.departures[:, anchors.of_row].astype(np.float32)
            fit = self._at_rows(anchors, peaks)
            if self.by_cv(criterion):
                return self.left_out(fit).deviance
            deviance = fit.distribution.deviance
            scale = max(deviance / n, 1) if quasi and self.can_overdisperse else 1
            return counts_aicc(deviance / scale + n * np.log(scale), float(fit.enp.sum()), n)

        return self.units.best_bandwidth(p, score, thorough=windows.dense)

    def explained_deviance(self, fit: LocalCounts, bandwidth: float) -> Floats:
        """In each window, the share of the deviance about its one rate that the fit explains."""
        at, y, xlogy = fit.distribution, self.y, special.xlogy
        size = self.response.trials if self.binomial else np.exp(self.response.offset)

        def best(events: Floats, sizes: Floats) -> Floats:
            """The log-likelihood at the observed rate, but for a constant."""
            rest = np.maximum(sizes - events, 0)
            other = xlogy(rest, rest / sizes) if self.binomial else -events
            return xlogy(events, events / sizes) + other

        if self.binomial:
            fitted = y * at.eta - size * np.logaddexp(0, at.eta)
        else:
            fitted = y * (at.eta - self.response.offset) - at.mean
        values = np.column_stack([y, size, best(y, size), fitted])
        events, sizes, saturated, local = self.windows.sums(values, bandwidth).T
        null = saturated - best(events, sizes)
        return 1 - (saturated - local) / np.where(null > 1e-9, null, np.nan)
