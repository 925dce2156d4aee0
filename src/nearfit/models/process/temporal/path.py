"""The mean of some values period by period, and what can be told from it.

Rows of one period share shocks, and shocks persist, so the evidence lies in the periods and not in
the rows. A period's mean is taken as a shock with correlation exp(-gap / range), plus noise that
falls with its number of rows. Neither the range nor the noise's share is assumed to be known.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nearfit.numerics.absorb import group_sums
from nearfit.numerics.arrays import Floats, Ints
from nearfit.stats.inference import Quantity

_FEWEST_PERIODS = 5
_MOST_PERIODS = 150
_RANGES = 12
_PLAUSIBLE = 2.71  # a one-sided likelihood-ratio test at 5%
_NOISES = np.array([0.0, 0.3, 1.0, 4.0, 16.0])  # over the variance of a shock's step


def stretches(times: Floats, most: int) -> Ints:
    """Each row's period counted from 0, with neighbouring ones merged until ``most`` are left."""
    distinct, codes = np.unique(times, return_inverse=True)
    return codes * min(most, len(distinct)) // len(distinct)


@dataclass(frozen=True, eq=False)
class _PathFits:
    """Generalised least squares under each covariance: log |V|, log |X'V^-1 X| and e'V^-1 e."""

    log_det: Floats
    log_information: Floats
    squares: Floats


@dataclass(frozen=True, eq=False)
class TimePath:
    """``times`` has a value for each row."""

    times: Floats

    @cached_property
    def _codes(self) -> Ints:
        return stretches(self.times, _MOST_PERIODS)

    @cached_property
    def _counts(self) -> Ints:
        return np.bincount(self._codes)

    def __len__(self) -> int:
        return len(self._counts)

    def _means(self, columns: Floats) -> Floats:
        """From (rows, k) to (periods, k), scaled so that the noise has one variance."""
        return group_sums(columns, self._codes) / np.sqrt(self._counts)[:, None]

    @cached_property
    def _covariances(self) -> list[tuple[Floats, Floats]]:
        """For each range: eigenvectors (T, T), and eigenvalues (noises, T)."""
        at, root = np.bincount(self._codes, self.times) / self._counts, np.sqrt(self._counts)
        step = np.ptp(at) / (len(at) - 1)
        gaps, found = np.abs(at[:, None] - at) / step, []
        for reach in np.geomspace(0.3, 20 * len(at), _RANGES):
            values, vectors = np.linalg.eigh(np.exp(-gaps / reach) * np.outer(root, root))
            noises = _NOISES * -np.expm1(-2 / reach) * self._counts.mean()
            found.append((vectors, np.maximum(values, 1e-12 * values[-1]) + noises[:, None]))
        return found

    def _fits(self, design: Floats, values: Floats) -> _PathFits:
        table = self._means(np.column_stack([design, values]))

        def each() -> Iterator[Floats]:
            for vectors, variances in self._covariances:
                white = (vectors.T @ table) / np.sqrt(variances)[..., None]
                sizes = np.einsum("ijj->ij", np.linalg.qr(white, mode="r")) ** 2 + 1e-300
                logs = np.log(variances).sum(axis=1), np.log(sizes[:, :-1]).sum(axis=1)
                yield np.array([*logs, sizes[:, -1]])

        return _PathFits(*np.hstack(list(each())))

    def deviance(self, design: Floats, values: Floats) -> float:
        """Minus twice the highest log-likelihood of a regression, up to a constant."""
        fits = self._fits(design, values)
        # An exact fit must not be bettered by one that only rounds differently.
        squares = np.maximum(fits.squares, 1e-16 * self._fits(design[:, :0], values).squares)
        return float((len(self) * np.log(squares) + fits.log_det).min())

    def slope(self, values: Floats) -> Quantity:
        """The least-squares slope on time.

        Its standard error is the largest under any covariance that the restricted likelihood does
        not reject. A few dozen periods cannot pin the covariance down, and the likeliest one
        understates how long shocks last.
        """
        centred = self.times - self.times.mean()
        if len(self) < 2:
            return Quantity(0.0)
        weights = centred / (centred @ centred)
        slope, df = float(weights @ values), len(self) - 2
        if len(self) < _FEWEST_PERIODS:
            return Quantity(slope)
        fits = self._fits(np.column_stack([np.ones(len(values)), centred]), values)
        on_means = self._means(weights[:, None])[:, 0]
        factors = np.concatenate([v @ (on_means @ q) ** 2 for q, v in self._covariances])
        deviances = fits.log_det + fits.log_information + df * np.log(fits.squares)
        plausible = deviances <= deviances.min() + _PLAUSIBLE
        return Quantity.wald(slope, np.sqrt((factors * fits.squares)[plausible].max() / df), df)
