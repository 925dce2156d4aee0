"""A count model with a CAR effect, laid out for the compiled density and read back from draws."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from nearfit.numerics.arrays import Floats
from nearfit.numerics.canonical import rounded
from nearfit.numerics.sampling.car_structure import Structure

_FAMILIES = ("poisson", "negbin", "binomial")
_SLOPE_SD, _INTERCEPT_SD = 2.5, 5.0
# Far finer than the sampling error, and far coarser than what an origin or a unit changes.
_BITS = 18


@dataclass(frozen=True)
class Priors:
    """See :class:`nearfit.models.process.car.model.CAR`."""

    coefficient_sd: float | None
    sigma_sd: float
    precision_gamma: tuple[float, ...] | None
    mixing_beta: tuple[float, ...]
    dispersion_sd: float


@dataclass(frozen=True, eq=False)
class CARPosterior:
    """``X`` (n, k) starts with the intercept. ``trials`` matters only to the binomial."""

    family: str
    bym2: bool
    y: Floats
    trials: Floats
    offset: Floats
    X: Floats
    structure: Structure
    priors: Priors

    @property
    def parameters(self) -> int:
        """How many entries of a position or a draw come before the effects."""
        return self.X.shape[1] + 2 + (self.family == "negbin")

    @property
    def size(self) -> int:
        return self.parameters + len(self.y) * (1 + self.bym2)

    @property
    def width(self) -> int:
        """The length of a recorded draw."""
        return self.parameters + 2 + 2 * len(self.y)

    @cached_property
    def basis(self) -> Floats:
        """B (k, k), such that X B has a column of ones and then orthogonal ones of variance 1."""
        means, sds = self.X[:, 1:].mean(axis=0), self.X[:, 1:].std(axis=0)
        R = np.linalg.qr((self.X[:, 1:] - means) / sds / np.sqrt(len(self.y)), mode="r")
        basis = np.eye(self.X.shape[1])
        basis[1:, 1:] = np.linalg.inv(R) / sds[:, None]
        basis[0, 1:] = -means @ basis[1:, 1:]
        return basis

    @cached_property
    def overall(self) -> float:
        """The link of the overall rate."""
        if self.family == "binomial":
            share = (self.y.sum() + 0.5) / (self.trials.sum() + 1)
            return float(special.logit(share) - self.offset.mean())
        return float(np.log(self.y.sum() + 0.5) - special.logsumexp(self.offset))

    def start(self, seed: int) -> Floats:
        random = np.random.default_rng(seed)
        position = random.uniform(-1, 1, self.size)
        position[: self.X.shape[1]] *= 0.3
        position[0] += self.overall
        position[self.X.shape[1]] -= 1
        return position

    def _stand_in(self) -> tuple[Floats, Floats]:
        """The mean and variance of a normal curve like each area's likelihood of its link."""
        if self.family == "binomial":
            usual = special.expit(self.overall + self.offset)
            strength = 1 / np.minimum(usual, 1 - usual)
            share = (self.y + strength * usual) / (self.trials + strength)
            link, mean = special.logit(share), self.trials * share
            information = mean * (1 - share)
        else:
            usual = np.exp(self.overall + self.offset)
            information = mean = usual * (self.y + 1) / (usual + 1)
            link = np.log(mean)
        return link - self.offset + (self.y - mean) / information, 1 / information

    @cached_property
    def _coefficient_prior(self) -> tuple[Floats, Floats, Floats]:
        """Rows that turn a position's coefficients into independent normals, with their means and
        variances. The first is an intercept."""
        k = len(self.basis)
        if (sd := self.priors.coefficient_sd) is not None:
            return self.basis, np.zeros(k), np.full(k, sd**2)
        rows = self.X.std(axis=0)[:, None] * self.basis
        rows[0] = np.eye(k)[0]
        sds = np.append(_INTERCEPT_SD, np.full(k - 1, _SLOPE_SD))
        return rounded(rows, _BITS), self.overall * rows[0], sds**2

    @cached_property
    def packed(self) -> Floats:
        """Everything the density reads, in one block: its length, where each part starts, and the
        parts. Whole numbers keep their bits."""
        graph, priors, (n, k) = self.structure, self.priors, self.X.shape
        # The density of log sigma is power * log sigma - rate * sigma2 - inverse_rate / sigma2.
        sigma = [1.0, 0.5 / priors.sigma_sd**2, 0.0]
        if priors.precision_gamma:
            sigma = [-2 * priors.precision_gamma[0], 0.0, priors.precision_gamma[1]]
        counts, repeats = np.unique(self.y, return_counts=True)
        rank = n - np.count_nonzero(graph.shares)
        parts = [
            _bits([n, k, _FAMILIES.index(self.family), self.bym2, rank]),
            [*sigma, *priors.mixing_beta, 0.5 / priors.dispersion_sd**2],
            *(self.y, self.trials, self.offset, counts, repeats),  # 2 to 6
            *(*self._stand_in(), rounded(self.X @ self.basis, _BITS).T),  # 7 to 9
            *(graph.base, graph.diagonal, np.diff(graph.links.indptr) == 0),  # 10 to 12
            *(_bits(graph.links.indptr), _bits(graph.links.indices), graph.links.data),  # 13 to 15
            *(_bits(graph.group), graph.shares, graph.knots, graph.pieces),  # 16 to 19
            *self._coefficient_prior,  # 20 to 22
        ]
        flat = [np.asarray(part, dtype=float).ravel() for part in parts]
        starts = np.cumsum([len(flat) + 2, *map(len, flat)])
        return np.concatenate([_bits([starts[-1], *starts]), *flat])

    def coefficients(self, draws: Floats, seed: int) -> tuple[Floats, Floats]:
        """From draws (..., parameters + 2): the coefficients (..., k) and the field's level.

        The sampler's intercept includes that level, so the two are parted by an exact draw.
        """
        rows, centres, variances = self._coefficient_prior
        sampled, mean, variance = draws[..., : len(rows)], draws[..., -2], draws[..., -1]
        share = variance / (variance + variances[0])
        noise = np.random.default_rng(seed).normal(size=mean.shape)
        level = mean + share * (sampled @ rows[0] - centres[0] - mean)
        level += np.sqrt(share * variances[0]) * noise
        beta = sampled @ self.basis.T
        beta[..., 0] -= level
        return beta, level


def _bits(values: object) -> Floats:
    return np.array(values, dtype=np.int64).view(float)
