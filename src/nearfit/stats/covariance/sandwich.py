"""The one sandwich. A kind of errors says only which rows' scores may move together."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import pandas as pd

from nearfit.numerics.absorb import group_sums
from nearfit.numerics.arrays import Floats, Ints
from nearfit.space.lengths import length_text
from nearfit.space.links import origins_of
from nearfit.space.locations import Locations
from nearfit.stats.covariance import conley, scpc
from nearfit.stats.covariance.estimate import Estimate
from nearfit.stats.covariance.laws import Law, Student, Uncertainty

_FEW_CLUSTERS, _FEW_PERIODS = 30, 50


@dataclass(frozen=True, eq=False, kw_only=True)
class Errors:
    """Classical errors, which trust the model. ``small_sample`` is for the kinds that do not."""

    small_sample: bool = True
    is_quadratic: ClassVar[bool] = True  # whether the filling is so in the residuals

    def filling(self, estimate: Estimate) -> Floats:
        """The variance of the sum of the scores, shape (q, q)."""
        return estimate.information

    def covariance(self, estimate: Estimate) -> Floats:
        return estimate.bread @ self.filling(estimate) @ estimate.bread.T

    def factor(self, estimate: Estimate) -> float:
        return 1.0

    def df(self, estimate: Estimate) -> float | None:
        return estimate.df

    def law(self, estimate: Estimate, jacobian: Floats, variance: Floats) -> Law:
        return Student(self.df(estimate))

    def uncertainty(self, estimate: Estimate) -> Uncertainty:
        law = partial(self.law, estimate)
        return Uncertainty({}, estimate.parameters, self.covariance(estimate), law)

    @property
    def note(self) -> str | None:
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class Robust(Errors):
    """White's errors. ``inflation`` 1 and 2 give HC2 and HC3 (MacKinnon and White 1985).

    ``absorbed`` is each row's leverage through the absorbed effects.
    """

    inflation: int = 0
    absorbed: Floats | float = 0.0

    def meat(self, scores: Floats) -> Floats:
        return scores.T @ scores

    def together(self, rows: Ints, others: Ints) -> Floats:
        """The weight with which the product of two rows' scores counts."""
        return np.zeros(len(rows))

    def factor(self, estimate: Estimate) -> float:
        return estimate.n / (estimate.n - estimate.size) if self.small_sample else 1.0

    def filling(self, estimate: Estimate) -> Floats:
        scores = estimate.scores
        if self.inflation:
            # A row with a dummy of its own has no residual to inflate.
            room = 1 - estimate.space.leverage - self.absorbed
            scores /= np.where(room > 1e-10, room, np.inf)[:, None] ** (self.inflation / 2)
        meat = self.meat(scores)
        if estimate.quadratic is not None and (links := estimate.links) is not None:
            # A pair whose rows are not counted together shows only half its variance.
            pairs = self.together(origins_of(links), links.indices)
            meat += self.meat(estimate.quadratic) * 2 / (1 + np.average(pairs, None, links.data**2))
        return self.factor(estimate) * meat

    @property
    def note(self) -> str:
        kind = self.inflation + 1 if self.inflation else int(self.small_sample)
        return f"Standard errors are robust to unequal variance (HC{kind})."


def positive(meat: Floats, like: Floats | None = None) -> Floats:
    """A direction with a negative variance counts as zero.

    Directions are taken where the variance ``like`` is the identity, so that the answer does not
    depend on the scores' basis.
    """
    if like is not None:
        units = np.sqrt(np.where(like.diagonal() > 0, like.diagonal(), 1.0))
        sizes, axes = np.linalg.eigh(like / units / units[:, None])
        lengths = np.sqrt(np.maximum(abs(sizes), 1e-12))
        root, inverse = units[:, None] * axes * lengths, axes / lengths / units[:, None]
        return root @ positive(inverse.T @ meat @ inverse) @ root.T
    sizes, axes = np.linalg.eigh(meat)
    return meat if sizes[0] >= 0 else (axes * np.maximum(sizes, 0)) @ axes.T


@dataclass(frozen=True, eq=False, kw_only=True)
class Clustered(Robust):
    """One way (Liang and Zeger 1986) or two (Cameron, Gelbach and Miller 2011).

    ``counts`` are the numbers of clusters, and ``nested`` absorbed effects lie within clusters.
    """

    ways: dict[str, Ints]
    counts: tuple[int, ...]
    nested: int = 0

    def meat(self, scores: Floats) -> Floats:
        first, *others = self.ways.values()
        sums = [group_sums(scores, groups) for groups in (first, *others)]
        meat = np.sum([each.T @ each for each in sums], axis=0)
        if not others:
            return meat
        both = group_sums(scores, pd.factorize(first * len(sums[1]) + others[0])[0])
        return positive(meat - both.T @ both)

    def together(self, rows: Ints, others: Ints) -> Floats:
        return 1.0 * np.any([way[rows] == way[others] for way in self.ways.values()], axis=0)

    def df(self, estimate: Estimate) -> float:
        return max(min(self.counts) - 1, 1)

    def factor(self, estimate: Estimate) -> float:
        n, df = estimate.n, self.df(estimate)
        factor = (df + 1) / df * (n - 1) / (n - estimate.size + self.nested)
        return factor if self.small_sample else 1.0

    @property
    def note(self) -> str:
        ways = (f"{way} ({n:,} groups)" for way, n in zip(self.ways, self.counts, strict=True))
        few = " With so few they tend to be too small." * (min(self.counts) < _FEW_CLUSTERS)
        return f"Standard errors are clustered by {' and '.join(ways)}.{few}"


@dataclass(frozen=True, eq=False, kw_only=True)
class DriscollKraay(Clustered):
    """Clustered by period, with Bartlett's kernel over ``lags`` periods."""

    lags: int

    def meat(self, scores: Floats) -> Floats:
        sums = group_sums(scores, *self.ways.values())
        meat = sums.T @ sums
        for lag in range(1, min(self.lags, len(sums) - 1) + 1):
            products = sums[lag:].T @ sums[:-lag]
            meat += (1 - lag / (self.lags + 1)) * (products + products.T)
        return meat

    @property
    def note(self) -> str:
        few = f" From {self.counts[0]} periods they tend to be too small."
        text = f"Standard errors are Driscoll and Kraay's, with {self.lags} lags."
        return text + few * (self.counts[0] < _FEW_PERIODS)


@dataclass(frozen=True, eq=False, kw_only=True)
class Conley(Robust):
    """Rows count together out to a ``cutoff``, or to each one's k-th of ``neighbours``."""

    locations: Locations
    cutoff: float | None
    neighbours: int | None = None
    kernel: str = "triangular"
    periods: Ints | None = None
    time_lags: int | None = None
    estimated: bool = False  # whether the cutoff is the range of the residuals' variogram

    def meat(self, scores: Floats) -> Floats:
        reach = self.cutoff, self.neighbours, self.kernel, self.periods, self.time_lags
        return positive(conley.spatial_meat(scores, self.locations, *reach))

    def together(self, rows: Ints, others: Ints) -> Floats:
        points = self.locations.points
        widths = conley.window_widths(self.locations, self.cutoff, self.neighbours)
        apart = self.locations.arc(np.linalg.norm(points[rows] - points[others], axis=1))
        return conley.KERNELS[self.kernel](apart / widths[rows])

    @property
    def note(self) -> str:
        if self.cutoff is None:
            return f"Standard errors are Conley's, out to each row's {self.neighbours} nearest."
        if self.cutoff == self.locations.resolution:
            return (
                "The residuals' variogram shows no range, so Conley's standard errors allow "
                "correlation only between rows at one place. Give a distance with `cutoff=D`."
            )
        source = ", the range of the residuals' variogram" * self.estimated
        time = "" if self.time_lags is None else f" and {self.time_lags} lags in time"
        return (
            f"Standard errors are Conley's, with a cutoff of "
            f"{length_text(self.cutoff, self.locations)}{source}{time}. They are too small where "
            "correlation reaches far; `errors=calibrated`, the default, is safer."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class SCPC(Robust):
    """For an average correlation between places of at most ``bound``."""

    # Mueller and Watson suggest 0.03, which smooth maps often exceed: see docs/inference.md.
    usual_bound: ClassVar[float] = 0.1

    locations: Locations
    bound: float

    @cached_property
    def components(self) -> scpc.Components:
        return scpc.components(self.locations, self.bound)

    def meat(self, scores: Floats) -> Floats:
        return self.components.meat(scores)

    def together(self, rows: Ints, others: Ints) -> Floats:
        return np.ones(len(rows))

    def factor(self, estimate: Estimate) -> float:
        return 1.0

    def law(self, estimate: Estimate, jacobian: Floats, variance: Floats) -> Law:
        weights = estimate.columns @ (jacobian @ estimate.bread).T
        return self.components.law(weights, estimate.left_of)

    @property
    def note(self) -> str:
        return (
            f"Intervals and p-values allow an average correlation of {self.bound:g} between "
            f"places (SCPC, {self.components.q} components)."
        )
