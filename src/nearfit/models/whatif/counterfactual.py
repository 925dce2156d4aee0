"""A counterfactual, as users hold it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nearfit.models.base import Fitted, Model
from nearfit.models.display import Displayable
from nearfit.models.whatif import intervals
from nearfit.models.whatif.scenario import Reaction, Scenario
from nearfit.numerics.arrays import Floats
from nearfit.numerics.blas import one_blas_thread
from nearfit.resampling.sample import Sample
from nearfit.stats.covariance.laws import Uncertainty
from nearfit.stats.inference import Quantity


@dataclass(frozen=True, eq=False, repr=False)
class Counterfactual(Displayable):
    """How the expected outcomes would differ. It comes from :meth:`Result.counterfactual`."""

    model: Model
    state: Fitted
    scenario: Scenario
    reaction: Reaction

    @property
    def sample(self) -> Sample:
        return self.state.sample

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.scenario.notes, *self.reaction.notes)

    @cached_property
    def uncertainty(self) -> Uncertainty | None:
        found = None if self.reaction.gradients is None else self.state.uncertainty
        return found if found is not None and found.covariance.any() else None

    @cached_property
    @one_blas_thread()
    def rows(self) -> pd.DataFrame:
        """Each fitted row's ``change``, ``se``, ``low`` and ``high``, and if it was ``changed``."""
        se = low = high = np.full(self.sample.n, np.nan)
        if self.uncertainty is not None:
            se, low, high = intervals.by_row(self.reaction, self.uncertainty)
        columns = {"change": self.reaction.values, "se": se, "low": low, "high": high}
        return pd.DataFrame(columns | {"changed": self.scenario.changed}, self.sample.frame.index)

    def to_frame(self) -> pd.DataFrame:
        """As ``rows``, for every input row; blank where it was dropped."""
        source = self.sample.source
        table = self.rows.set_axis(self.sample.design.rows).reindex(range(len(source)))
        return table.assign(changed=table["changed"].eq(True)).set_axis(source.index)

    @cached_property
    def parts(self) -> dict[str, Quantity]:
        """The change summed over the ``changed`` rows, over the ``rest``, and in ``total``."""
        return self._split(np.ones(self.sample.n))

    @cached_property
    def events(self) -> dict[str, Quantity]:
        """The same in events, for a rate with a ``population``."""
        return {} if self.reaction.people is None else self._split(self.reaction.people)

    @property
    def sums(self) -> pd.DataFrame:
        """``changed``, ``rest`` and ``total``; for a rate, also ``events.changed`` and so on."""
        found = self.parts | {f"events.{name}": each for name, each in self.events.items()}
        table = pd.DataFrame([vars(each) for each in found.values()], list(found), dtype=float)
        return table.rename_axis("rows")

    @one_blas_thread()
    def _split(self, weights: Floats) -> dict[str, Quantity]:
        changed = self.scenario.changed
        among = {"changed": weights * changed, "rest": weights * ~changed, "total": weights}
        return {k: intervals.summed(self.reaction, self.uncertainty, w) for k, w in among.items()}
