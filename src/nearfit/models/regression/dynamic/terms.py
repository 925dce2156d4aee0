"""The two terms of a dynamic panel, and the outcomes that its neighbours' pull rests on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from nearfit.data import parts
from nearfit.data.formula import parse_outcome, parse_variable
from nearfit.errors import DataError
from nearfit.models.base import Model
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.sparse.system import SpatialSystem
from nearfit.resampling.sample import Sample
from nearfit.space.periods import links_within_periods, side_by_side


def past_terms(formula: str, has_neighbours: bool) -> tuple[str, ...]:
    """The names of L(y) and, given neighbours, of L(W(y))."""
    y = parse_outcome(formula).text
    texts = [f"L({y})", f"L(W({y}))"][: 1 + has_neighbours]
    return tuple(parse_variable(text).text for text in texts)


def past_terms_of(sample: Sample) -> tuple[str, ...]:
    return past_terms(sample.design.encoder.formula, sample.has_neighbours)


def with_past_terms(formula: str, models: Sequence[Model], has_neighbours: bool) -> str:
    """Models of one call share a formula, so it grows only if they all ask for that."""
    static = [model.name for model in models if not getattr(model, "dynamic", False)]
    if not isinstance(formula, str):  # The sample refuses it.
        return formula
    written = "".join(parts.split(formula).terms.split()).split("+")
    terms = past_terms(formula, has_neighbours)
    missing = [term for term in terms if "".join(term.split()) not in written]
    if static and missing:
        raise DataError(
            f"dynamic=true adds {' and '.join(missing)} to the formula, which "
            f"{', '.join(static)} would share. Use only panel, panel-lag and panel-durbin, with "
            "fit, table or compare; or write the terms in the formula, for every model."
        )
    return parts.with_terms(formula, missing)


def clock(times: Floats, step: float) -> Ints:
    """For rising times, the periods since the first. As in L, those that no row has count too."""
    steps = np.clip(np.rint(np.diff(times) / step), 1, 1e6).astype(np.intp)
    return np.append(0, steps.cumsum())


@dataclass(frozen=True, eq=False)
class ObservedOutcomes:
    """The fitted rows, and then the others of their units and periods that have an outcome.

    A row that follows a gap has no past to be fitted by, but it still moves its neighbours.
    """

    sample: Sample
    unit: Ints
    period: Ints
    y: Floats

    @classmethod
    def of(cls, sample: Sample) -> "ObservedOutcomes":
        layout, around, rows = sample.layout, sample.surroundings, sample.bystanders
        if layout.balanced or rows is None:
            return cls(sample, layout.unit, layout.period, sample.y)
        (term,) = parse_variable(past_terms_of(sample)[0]).neighbour_terms
        y = around.argument(term, sample.source)[rows]
        fitted = pd.Index(around.units[sample.design.rows[layout.earliest]])
        unit = fitted.get_indexer(pd.Index(around.units[rows]))
        period = pd.Index(layout.times).get_indexer(pd.Index(around.times[rows]))
        kept = np.isfinite(y) & (unit >= 0) & (period >= 0)
        pairs = (layout.unit, unit), (layout.period, period), (sample.y, y)
        return cls(sample, *(np.append(own, other[kept]) for own, other in pairs))

    def latest(self) -> Floats:
        """Each unit's outcome in the last period, or NaN."""
        layout = self.sample.layout
        found, last = np.full(layout.units, np.nan), self.period == layout.periods - 1
        found[self.unit[last]] = self.y[last]
        return found

    def neighbours(self) -> tuple[Floats, SpatialSystem]:
        """The fitted rows' Wy, and the system of all these rows."""
        sample, cells = self.sample, (self.unit, self.period)
        if len(self.y) == sample.n:
            return sample.graph.lag(sample.y), sample.system
        W: sparse.csr_array = links_within_periods(sample.unit_graph, cells, cells)
        # The level keeps to the fitted rows' links, which are those that lag.Intercept follows.
        level = sample.y.mean() * (sample.graph.scaling == "row")
        lag = (W @ (self.y - level))[: sample.n] + level * sample.graph.row_sums
        if sample.places is None:
            return lag, SpatialSystem(W)
        flat = sample.locations.flat[sample.layout.earliest][self.unit]
        return lag, SpatialSystem(W, side_by_side(flat, self.period))
