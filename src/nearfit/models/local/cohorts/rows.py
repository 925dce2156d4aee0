"""Training rows and targets as plain arrays, for the models that learn from nearby rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from nearfit.errors import DataError
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.resampling.protocol import Targets
from nearfit.resampling.sample import Sample
from nearfit.space.cohorts import Cohorts, Kernel, Search
from nearfit.space.locations import Locations
from nearfit.space.neighbours import CROWD


@dataclass(frozen=True, eq=False)
class CohortRows:
    """``X`` has no intercept, and ``y`` is the outcome less offsets (NaN for targets).

    ``units`` and ``clusters`` count from 0 among the training rows; -1 is one not among them.
    """

    places: Locations
    X: Floats
    y: Floats
    units: Ints
    clusters: Ints

    @classmethod
    def of(cls, sample: Sample) -> "CohortRows":
        units = sample.units
        if not units.any():
            raise DataError(
                f"Every row has the same {sample.setting.id}, and a row never learns from its own "
                "unit. Name another column with `id=`, or none."
            )
        X, y = sample.X[:, _slopes(sample)], sample.y - sample.offset
        return cls(sample.locations, X, y, units, np.zeros(sample.n, np.intp))

    @classmethod
    def to_predict(cls, sample: Sample, targets: Targets) -> tuple["CohortRows", Floats]:
        """The targets, and their offsets."""
        encoded, units, m = targets.encode(sample), targets.units(sample), len(targets)
        places, X = targets.locations.to_crs(sample.locations.crs), encoded.X[:, _slopes(sample)]
        offset = np.zeros(m) if encoded.offset is None else encoded.offset
        return cls(places, X, np.full(m, np.nan), units, np.zeros(m, np.intp)), offset

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Ints | Bools) -> "CohortRows":
        parts = self.X[rows], self.y[rows], self.units[rows], self.clusters[rows]
        return CohortRows(self.places.take(rows), *parts)

    def split(self, held_out: Bools) -> tuple["CohortRows", "CohortRows"]:
        """The other rows, and as targets those ``held_out``, which are whole units."""
        rest, targets = self.take(~held_out), self.take(held_out)
        return rest, replace(targets, units=np.full(len(targets), -1))

    @cached_property
    def scaling(self) -> tuple[Floats, Floats]:
        """The means and standard deviations of X; 1 for a constant column."""
        return self.X.mean(axis=0), np.where(np.ptp(self.X, axis=0) > 0, self.X.std(axis=0), 1)

    def standardised(self, X: Floats) -> Floats:
        return (X - self.scaling[0]) / self.scaling[1]

    @cached_property
    def search(self) -> Search:
        return Search(self.places, self.units, self.arranged)

    def arranged(self, rows: Ints) -> Ints:
        """These rows in an order that depends only on what they hold."""
        blend = np.zeros(len(rows))
        for j, column in enumerate(self.standardised(self.X[rows]).T):
            blend += column * np.exp(-(j**0.5))
        return rows[np.lexsort((self.y[rows], blend, *self.places.xy[rows].T))]

    def probes(self, most: int) -> "CohortRows":
        """No more than ``most`` rows, spread over the map, on which to choose a setting."""
        if len(self) <= most:
            return self
        return self.take(self.arranged(np.arange(len(self)))[np.arange(most) * len(self) // most])

    def folds(self, count: int) -> Ints:
        """Each row's fold. Units are dealt in turn across the map, so every area keeps most."""
        order = self.arranged(np.arange(len(self)))
        folds = np.empty(len(self), np.intp)
        folds[order] = pd.factorize(self.units[order])[0] % count
        return folds

    def crowd_notes(self) -> tuple[str, ...]:
        if not self.search.is_thinned:
            return ()
        return (
            f"Where more than {CROWD} rows share a place, an evenly spaced sample of {CROWD} "
            "stands for them among a row's neighbours, whatever the order of the rows.",
        )


def _slopes(sample: Sample) -> list[int]:
    return [j for j, column in enumerate(sample.design.encoder.matrix) if column.parts]


def slope_names(sample: Sample) -> list[str]:
    return [sample.names[j] for j in _slopes(sample)]


def first_best(errors: Floats) -> int:
    """The flat position of the least error; the first of those that only rounding tells apart."""
    return int(np.argmax(errors.ravel() <= errors.min() * (1 + 1e-9)))


def neighbour_means(
    rows: CohortRows, targets: CohortRows, sizes: list[int], kernel: Kernel
) -> Floats:
    """The mean outcome near each target for each of the rising ``sizes``, from one search."""
    means = np.empty((len(targets), len(sizes)))

    def average(positions: Ints, cohorts: Cohorts) -> None:
        for column, k in reversed(list(enumerate(sizes))):
            cohorts = cohorts if k == sizes[-1] else cohorts.nearest(k)
            weights = cohorts.weights(kernel)
            total = weights.sum(axis=1)
            sums = np.einsum("ij,ij->i", weights, rows.y[cohorts.members])
            means[positions, column] = sums / np.where(total > 0, total, np.nan)

    rows.search.visit(targets.places, targets.units, average, sizes[-1])
    # A crowd's sample may hold nothing but the target's own unit.
    for unit in np.unique(targets.units[np.isnan(means[:, 0])]):
        others = rows.y[rows.units != unit]
        means[targets.units == unit] = others.mean() if others.size else rows.y.mean()
    return means


def check_size(name: str, value: int | None, least: int = 1, most: int = 10_000) -> None:
    if value is not None and not least <= value <= most:
        raise DataError(f"{name} must lie between {least} and {most:,}, not {value:,}.")
