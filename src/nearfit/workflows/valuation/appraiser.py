"""Models learned from sales, and the values they give to any table of parcels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nearfit.data import cells
from nearfit.models.known_ids import id_keys
from nearfit.models.newdata import read_like
from nearfit.models.prediction import prediction_table
from nearfit.models.result import Result
from nearfit.models.spans import screened
from nearfit.models.value.model import Valuer
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.blas import one_blas_thread
from nearfit.numerics.threads import each
from nearfit.resampling.sample import Sample
from nearfit.workflows.valuation.learning import fit_folds
from nearfit.workflows.valuation.scheduler import Runner

FOLDS = 4


@dataclass(frozen=True)
class Terms:
    """What is asked for: the date, the intervals' coverage, and the mean in place of the median."""

    as_of: str | None = None
    level: float = 0.9
    mean: bool = False


@dataclass(frozen=True, eq=False)
class Appraiser:
    """``result`` saw every sale; ``without[f]`` saw none of the sales whose ``fold`` is f."""

    result: Result
    without: tuple[Result, ...]
    fold: Ints

    @classmethod
    def learn(
        cls, model: Valuer, sample: Sample, cross_fit: bool = True, run: Runner = each
    ) -> "Appraiser":
        fold = sample.random_folds(FOLDS)
        whole, *without = fit_folds(model, sample, fold, FOLDS if cross_fit else 0, run)
        return cls(whole, tuple(without), fold)

    @one_blas_thread()
    def values(self, parcels: pd.DataFrame, terms: Terms, fold: Ints | None = None) -> pd.DataFrame:
        """``value``, ``low`` and ``high`` in money for every row; no row depends on another.

        A sold parcel, known by its id or its ``fold``, also gets ``value_cross_fitted``.
        """
        sample = self.result.sample
        frame = read_like(sample, parcels, columns=self.result.model.columns(), as_of=terms.as_of)
        if cells.recorded(frame, "added_geometry") and cells.recorded(frame, "coords"):
            # The points only repeat two columns, and would be copied at every step.
            facts, frame = frame.attrs, frame.drop(columns=frame.geometry.name)
            frame.attrs = facts
        found = _predicted(self.result, frame, terms.level, terms.mean)
        price = sample.design.encoder.log_outcome
        names = {f"{price}_{'mean' if terms.mean else 'median'}": "value"}
        names |= {f"{price}_{end}": end for end in ("low", "high")}
        table = found[list(names)].rename(columns=names)
        fold = self.folds_of(frame) if fold is None else fold
        if self.without and fold is not None:
            # The mean stands to the median in the same ratio, whichever model gives the median.
            ratio = table["value"] / found[f"{price}_median"]
            table["value_cross_fitted"] = ratio * np.exp(self._cross_fitted(frame, fold))
        kept = [name for name in ("distance", "outside", "flags") if name in found]
        return table.assign(**{name: found[name].to_numpy() for name in kept})

    def folds_of(self, frame: pd.DataFrame) -> Ints | None:
        """Each parcel's fold, or -1 if it was never sold; None when there are no ids to tell by."""
        sample = self.result.sample
        if sample.ids is None or sample.setting.id not in frame.columns:
            return None
        known = self._fold_by_id
        found = known.index.get_indexer(id_keys(frame[sample.setting.id]))
        return np.where(found < 0, -1, known.to_numpy()[found])

    @cached_property
    def _fold_by_id(self) -> pd.Series:
        sample = self.result.sample
        known = pd.Series(self.fold, index=id_keys(sample.column(str(sample.setting.id))))
        known = known[~known.index.duplicated()]
        _ = known.index.is_unique  # Builds its hash table, which threads must not race to do.
        return known

    def _cross_fitted(self, frame: pd.DataFrame, fold: Ints) -> Floats:
        logs = np.full(len(frame), np.nan)
        frame = screened(self.result.sample, self.result.spans, frame)[0]
        for index, result in enumerate(self.without):
            if (rows := np.flatnonzero(fold == index)).size:
                logs[rows] = _predicted(result, frame.iloc[rows], screen=False)["prediction"]
        return logs


def _predicted(
    result: Result,
    frame: pd.DataFrame,
    level: float | None = None,
    means: bool = False,
    screen: bool = True,
) -> pd.DataFrame:
    return prediction_table(result, frame, result.state.predict, level, None, None, means, screen)
