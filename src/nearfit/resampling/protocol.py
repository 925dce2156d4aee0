"""All that validation knows of a model: it is fitted to a sample, and then predicts targets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy import special

from nearfit.data.encoder import Encoded
from nearfit.errors import NoLocationsError
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.resampling.sample import Sample
from nearfit.space.locations import Locations


@dataclass(frozen=True, eq=False)
class Targets:
    """The ``rows`` of ``source`` to predict. They have locations, if the training rows had.

    Models never read their outcomes. ``weights`` replaces the model's own for this prediction.
    """

    source: pd.DataFrame
    places: Locations | None
    rows: Ints
    weights: Any = None

    @classmethod
    def held_out(cls, sample: Sample, positions: Ints) -> "Targets":
        return cls(sample.source, sample.places, sample.design.rows[positions])

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def frame(self) -> pd.DataFrame:
        return self.source.iloc[self.rows]

    @cached_property
    def locations(self) -> Locations:
        if self.places is None:
            raise NoLocationsError(
                "The new rows have no locations. Name their coordinate columns with `coords=X,Y`."
            )
        return self.places.take(self.rows)

    def encode(self, sample: Sample) -> Encoded:
        """These rows in the columns of the sample's formula."""
        return sample.design.encoder.encode(self.frame)

    def offset(self, sample: Sample) -> Floats:
        found = self.encode(sample).offset if sample.design.encoder.offsets else None
        return np.zeros(len(self)) if found is None else found

    def ids(self, sample: Sample) -> np.ndarray | None:
        """The units these rows belong to, if they and the sample both say."""
        column = sample.setting.id
        return self.frame[column].to_numpy() if column in self.frame.columns else None

    def units(self, sample: Sample) -> Ints:
        """The sample's unit that each row's id names, or -1."""
        if (ids := self.ids(sample)) is None or sample.ids is None:
            return np.full(len(self), -1)
        first = np.unique(sample.id_codes, return_index=True)[1]
        found = pd.Index(sample.ids[first], dtype=object).get_indexer(ids.astype(object))
        return np.append(sample.units[first], -1)[found]

    def take(self, positions: Ints | Bools | slice) -> "Targets":
        return Targets(self.source, self.places, self.rows[positions], self.weights)


@dataclass(frozen=True, eq=False)
class Prediction:
    """A ``mean`` for each target, on the scale of the formula's left side.

    ``sd`` is the standard deviation of a new observation about it, for a model that has one;
    ``df`` makes that a t distribution. ``flags`` marks targets by reason.
    """

    mean: Floats
    sd: Floats | None = None
    df: float | None = None
    flags: dict[str, Bools] = field(default_factory=dict)

    @classmethod
    def joined(cls, parts: Sequence["Prediction"]) -> "Prediction":
        """The predictions of consecutive groups of targets, as one."""
        spreads = [part.sd for part in parts if part.sd is not None]
        flags = {
            reason: np.concatenate(
                [p.flags.get(reason, np.zeros(len(p.mean), bool)) for p in parts]
            )
            for reason in dict.fromkeys(reason for part in parts for reason in part.flags)
        }
        mean = np.concatenate([part.mean for part in parts])
        return cls(mean, np.concatenate(spreads) if spreads else None, parts[0].df, flags)

    def interval(self, level: float) -> tuple[Floats, Floats]:
        assert self.sd is not None
        tail = (1 + level) / 2
        critical = special.ndtri(tail) if self.df is None else special.stdtrit(self.df, tail)
        return self.mean - critical * self.sd, self.mean + critical * self.sd


class Predictor(Protocol):
    @property
    def sample(self) -> Sample: ...

    def predict(self, targets: Targets) -> Prediction: ...

    def own_calibration(self) -> Any: ...

    def refit(self, model: Any, sample: Sample) -> "Predictor": ...


class Learner(Protocol):
    @property
    def is_private(self) -> bool: ...

    def fit(self, sample: Sample) -> Predictor: ...


@dataclass(frozen=True, eq=False)
class Fold:
    """Positions in a sample. Rows in neither part are a buffer, or lie in the future."""

    train: Ints
    test: Ints
