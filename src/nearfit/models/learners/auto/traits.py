"""What a row's own traits say, before its surroundings are asked."""

from dataclasses import dataclass

import numpy as np

from nearfit.models.learners.trees.boosting import boost_standardised
from nearfit.models.learners.trees.ensemble import Ensemble
from nearfit.numerics.arrays import Floats, Ints

_FOLDS = 3
_MOST_CHOSEN = 12


@dataclass(frozen=True, eq=False)
class Scaler:
    """Standardises columns, holding them to their training range; a blank becomes the mean."""

    low: Floats
    high: Floats
    centre: Floats
    spread: Floats

    @classmethod
    def of(cls, X: Floats) -> "Scaler":
        known = np.ma.masked_invalid(X)
        low, high, centre, spread = (
            np.ma.filled(statistic(axis=0), 0.0)
            for statistic in (known.min, known.max, known.mean, known.std)
        )
        return cls(low, high, centre, np.where(high > low, spread, 1.0))

    def __call__(self, X: Floats) -> Floats:
        return np.nan_to_num((np.clip(X, self.low, self.high) - self.centre) / self.spread)

    def squashed(self, X: Floats) -> Floats:
        """With the tails drawn in, so that one far value does not make a row unlike every other."""
        return 2 * np.arcsinh(self(X) / 2)


@dataclass(frozen=True, eq=False)
class Ridge:
    """Ridge regression on standardised columns, its penalty by generalised cross-validation."""

    scaler: Scaler
    level: float
    slopes: Floats

    @classmethod
    def fit(cls, X: Floats, y: Floats) -> "Ridge":
        scaler, n = Scaler.of(X), len(y)
        Z, centred = scaler(X), y - y.mean()
        values, vectors = np.linalg.eigh(Z.T @ Z)
        along = vectors.T @ (Z.T @ centred)
        inverse = 1 / (values + n * np.logspace(-6, 3, 37)[:, None])
        squares = centred @ centred - (along**2 * inverse * (2 - values * inverse)).sum(axis=1)
        freedom = np.maximum(n - 1 - (values * inverse).sum(axis=1), 1e-3)
        best = inverse[np.argmin(squares / freedom**2)]
        return cls(scaler, float(y.mean()), vectors @ (best * along))

    def predict(self, X: Floats) -> Floats:
        return self.level + self.scaler(X) @ self.slopes


@dataclass(frozen=True, eq=False)
class Traits:
    """A few boosted models of the traits alone, and the columns they found most useful."""

    ensembles: tuple[Ensemble, ...]
    chosen: Ints

    @classmethod
    def fit(cls, X: Floats, y: Floats, units: Ints, seed: int) -> tuple["Traits", Floats]:
        """Also each row's worth by its traits, from the model that did not see its unit."""
        worth = np.full(len(y), y.mean())
        if not X.shape[1]:
            return cls((), np.empty(0, dtype=int)), np.zeros(len(y))
        fold = (np.random.default_rng(seed).permutation(units.max() + 1) % _FOLDS)[units]
        settings = {"learning_rate": 0.1, "num_leaves": 15, "min_data_in_leaf": leaf_rows(len(y))}
        ensembles = []
        for out in (fold == index for index in range(_FOLDS)):
            rounds = int(np.clip(1.2 * np.sqrt(len(y)), 20, 200))
            ensembles.append(boost_standardised(X[~out], y[~out], settings, rounds, seed))
            worth[out] = ensembles[-1].predict(X[out])
        gains = np.sum([ensemble.gains for ensemble in ensembles], axis=0)
        return cls(tuple(ensembles), np.argsort(-gains, kind="stable")[:_MOST_CHOSEN]), worth

    def worth(self, X: Floats) -> Floats:
        total = sum((ensemble.predict(X) for ensemble in self.ensembles), np.zeros(len(X)))
        return total / max(len(self.ensembles), 1)


def leaf_rows(n: int) -> int:
    return int(np.clip(np.sqrt(n) / 4, 3, 20))
