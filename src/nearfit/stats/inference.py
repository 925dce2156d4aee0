"""An estimate with its uncertainty, and a test with its null hypothesis."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nearfit.numerics.arrays import Floats

LEVEL = 0.95


@dataclass(frozen=True)
class Quantity:
    """A value with its standard error, two-sided p-value and 95% interval, where it has them."""

    estimate: float
    se: float | None = None
    p: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def wald(cls, estimate: float, se: float, df: float | None = None) -> "Quantity":
        """Inference from Student's t on ``df`` degrees of freedom, or else from the normal."""
        estimate, se = float(estimate), float(se)
        if not (np.isfinite(se) and se > 0):
            return cls(estimate)
        tail, z = (1 + LEVEL) / 2, abs(estimate) / se
        if df is None:
            p, critical = 2 * special.ndtr(-z), special.ndtri(tail)
        else:
            p, critical = 2 * special.stdtr(df, -z), special.stdtrit(df, tail)
        margin = float(critical) * se
        return cls(estimate, se, float(p), estimate - margin, estimate + margin)

    def exponentiated(self) -> "Quantity":
        """From a logarithm; ``p`` stays that of a ratio of 1."""
        if self.se is None or self.low is None or self.high is None:
            return Quantity(float(np.exp(min(self.estimate, 700))))
        value, low, high = np.exp(np.minimum([self.estimate, self.low, self.high], 700)).tolist()
        return Quantity(value, value * self.se, self.p, low, high)

    @classmethod
    def of_draws(cls, draws: Floats) -> "Quantity":
        """A posterior's mean, sd and central interval; ``p`` is twice its mass beyond zero."""
        low, high = np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
        beyond = min(np.count_nonzero(draws <= 0), np.count_nonzero(draws >= 0))
        p = min(2 * (beyond + 1) / (len(draws) + 1), 1.0)
        return cls(float(draws.mean()), float(draws.std(ddof=1)), float(p), low, high)


@dataclass(frozen=True)
class Test:
    """A test statistic, the null hypothesis it speaks against, and its p-value."""

    __test__ = False  # pytest would otherwise collect the class by its name

    statistic: float
    p: float
    null: str
    df: float | None = None
    expected: float | None = None
    variance: float | None = None
    z: float | None = None

    @classmethod
    def chi_squared(cls, statistic: float | Floats, df: int, null: str) -> "Test":
        value = float(statistic)
        return cls(value, float(special.chdtrc(df, max(value, 0.0))), null, df)

    @classmethod
    def normal(cls, statistic: float, expected: float, variance: float, null: str) -> "Test":
        """A two-sided test of a statistic with known moments."""
        z = float((statistic - expected) / np.sqrt(variance))
        p = float(2 * special.ndtr(-abs(z)))
        return cls(float(statistic), p, null, None, float(expected), float(variance), z)
