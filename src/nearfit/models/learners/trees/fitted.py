"""What all tree models share: their common fields, and the state that they fit."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

from nearfit.errors import DataError
from nearfit.models.base import Fitted, Model
from nearfit.models.learners import regressor
from nearfit.models.learners.trees.ensemble import Ensemble, Grown, standardised
from nearfit.models.summary import Summary
from nearfit.numerics.arrays import Floats
from nearfit.numerics.canonical import inverse
from nearfit.resampling.protocol import Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.stats.scores import fit_figures

MAX_TREES = 100_000
_MOST = {"trees": MAX_TREES, "leaf": 10**9, "depth": 1_000}


@dataclass(frozen=True, kw_only=True)
class Trees(Model):
    """``trees`` of at most ``depth`` levels, with at least ``leaf`` rows in every leaf."""

    keeps_blank_predictors: ClassVar[bool] = True

    trees: int | None = None
    leaf: int | None = None
    depth: int | None = None
    coordinates: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, most in _MOST.items():
            if (value := getattr(self, name)) is not None and not 1 <= value <= most:
                raise DataError(f"{name} must lie between 1 and {most:,}, not {value}.")

    @abstractmethod
    def grow(self, X: Floats, y: Floats, sample: Sample) -> Grown:
        """``X`` and ``y`` are in the sample's ``order``."""

    def fit(self, sample: Sample) -> "TreesFit":
        X = regressor.training_features(self.name, sample, self.coordinates)
        order, grow = sample.order, partial(self.grow, sample=sample)
        ensemble, unseen = standardised(grow, X[order], sample.net[order])
        return TreesFit(sample, self, ensemble, None if unseen is None else unseen[inverse(order)])


@dataclass(frozen=True, eq=False)
class TreesFit(Fitted):
    """``ensemble`` and ``out_of_bag`` predict the outcome less offsets."""

    model: Trees
    ensemble: Ensemble
    out_of_bag: Floats | None = None

    @cached_property
    def residuals(self) -> Floats:
        learned = self._learned(None) if self.out_of_bag is None else self.out_of_bag
        return self.sample.y - self.sample.offset - learned

    @property
    def needs_locations(self) -> bool:
        return self.model.coordinates and super().needs_locations

    def leave_one_out(self) -> Floats | None:
        return None if self.out_of_bag is None else self.out_of_bag + self.sample.offset

    def predict(self, targets: Targets) -> Prediction:
        return Prediction(self._learned(targets) + targets.offset(self.sample))

    def importance(self) -> dict[str, float]:
        """Each term's share of the fall in squared error over all splits, the largest first."""
        shares: dict[str, float] = {}
        columns = regressor.feature_columns(self.sample, self.model.coordinates)
        gains = self.ensemble.gains / (self.ensemble.gains.sum() or 1.0)
        for (_, term), gain in zip(columns, gains.tolist(), strict=True):
            shares[term] = shares.get(term, 0.0) + gain
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    def summarise(self) -> Summary:
        bagged = self.out_of_bag is not None
        unseen = f"no row of its {self.sample.setting.id}" if self.sample.setting.id else "it"
        drew = "drew" if self.sample.setting.id else "did not draw"
        note = f"Fitted values are out-of-bag: each row's is from the trees that {drew} {unseen}."
        return Summary(
            fit=fit_figures(self.sample.net, self.residuals),
            details={
                "scored": "out-of-bag" if bagged else "in-sample",
                "trees": self.ensemble.trees,
                "leaves": self.ensemble.leaves,
                "importance": self.importance(),
            },
            notes=(note if bagged else regressor.IN_SAMPLE,),
        )

    def check(self) -> None:
        columns = regressor.feature_columns(self.sample, self.model.coordinates)
        rows_agree = self.out_of_bag is None or self.out_of_bag.shape == (self.sample.n,)
        if not rows_agree or self.ensemble.width != len(columns):
            raise ValueError("its trees were not grown on its rows")

    def _learned(self, targets: Targets | None) -> Floats:
        X = regressor.features(self.sample, targets, self.model.coordinates)
        return self.ensemble.predict(X)
