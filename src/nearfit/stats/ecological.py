"""What areas' margins say about two groups' rates: bounds, Goodman's line and a check for bias.

In each area t = x b + (1 - x) w, where x is the group's share of the people, t the outcome's
share, and b and w the unseen rates in the group and in the rest. Pairs are ordered (b, w).
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from nearfit.numerics.arrays import Floats
from nearfit.stats.inference import LEVEL, Quantity, Test


@dataclass(frozen=True, eq=False)
class AreaShares:
    """``x``, ``t`` and the number of ``people``, each of shape (n,)."""

    x: Floats
    t: Floats
    people: Floats

    @property
    def shares(self) -> Floats:
        return np.array([self.x, 1 - self.x])

    @property
    def weights(self) -> Floats:
        """Each area's part of all the people of each group, (2, n)."""
        sizes = self.shares * self.people
        return sizes / sizes.sum(axis=1, keepdims=True)

    def overall(self, rates: Floats) -> Floats:
        """The two groups' rates over all areas, from each area's."""
        return (self.weights * rates).sum(axis=1)

    def bounds(self) -> tuple[Floats, Floats]:
        """Duncan and Davis's least and greatest rates, each (2, n); 0 and 1 for an absent group."""
        own = self.shares
        low = np.divide(self.t - own[::-1], own, out=np.zeros_like(own), where=own > 0)
        high = np.divide(self.t, own, out=np.ones_like(own), where=own > 0)
        return low.clip(0, 1), high.clip(0, 1)


def goodman(margins: AreaShares) -> list[Quantity]:
    """Least squares of t on x and 1 - x, weighted by people."""
    return _regression(margins.shares.T, margins.t, margins.people)


def bias_tests(margins: AreaShares) -> dict[str, Test]:
    """Two things that cannot happen when the groups' rates are unrelated to x."""
    low, high = map(margins.overall, margins.bounds())
    line = goodman(margins)[0]
    # The weighted line passes through the overall shares, so both groups give this one test.
    excess = max(low[0] - line.estimate, line.estimate - high[0], 0.0)
    z = excess / line.se if line.se and excess > 1e-9 else 0.0
    p = float(2 * special.stdtr(len(margins.x) - 2, -z))
    tests = {"bounds": Test(float(z), p, "Goodman's rates lie within the bounds")}
    if len(np.unique(margins.x)) > 2:
        x = (margins.x - margins.x.mean()) / margins.x.std()
        bend = _regression(np.vander(x, 3), margins.t, np.ones_like(x))[0]
        if bend.se and bend.p is not None:
            z = bend.estimate / bend.se
            tests["curvature"] = Test(z, bend.p, "the outcome is linear in the group's share")
    return tests


def shows_bias(tests: dict[str, Test]) -> bool:
    """Whether any test rejects, with the 5% divided between them."""
    return any(test.p < (1 - LEVEL) / len(tests) for test in tests.values())


def _regression(X: Floats, y: Floats, weights: Floats) -> list[Quantity]:
    """With HC3 errors, since the variance of t changes with x by construction."""
    root = np.sqrt(weights)
    X, y = X * root[:, None], y * root
    solver = np.linalg.pinv(X)
    beta, leverage = solver @ y, (X * solver.T).sum(axis=1)
    se = np.linalg.norm(solver * (y - X @ beta) / np.maximum(1 - leverage, 1e-12), axis=1)
    se = np.maximum(se, 1e-12)  # An exact fit leaves only rounding, which must test as nothing.
    return [Quantity.wald(b, s, len(y) - len(beta)) for b, s in zip(beta, se, strict=True)]
