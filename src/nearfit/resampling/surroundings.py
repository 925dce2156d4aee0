"""Working out a formula's neighbour terms among the rows of a table."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from nearfit.data import cells
from nearfit.data.encoder import finite
from nearfit.data.evaluate import Scope
from nearfit.data.formula import parse_variable
from nearfit.data.neighbour_terms import NeighbourTerm
from nearfit.errors import DataError, NoLocationsError
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.numerics.windows.annuli import Events, annulus_sums
from nearfit.resampling.other_tables import OtherTable
from nearfit.resampling.setting import NO_LOCATION, Setting
from nearfit.space.build import build_graph
from nearfit.space.distance import band_reach
from nearfit.space.join import join_alone
from nearfit.space.lengths import check_length, in_map_units
from nearfit.space.links import unit_codes
from nearfit.space.locations import Locations
from nearfit.space.ordering import Ordering
from nearfit.space.periods import Layout, graph_of_units, is_given, links_within_periods
from nearfit.space.recipes import Recipe, as_recipe, reaches_to_range

Block = tuple[Ints, Ints, sparse.csr_array]  # origins, ends, and the weights between them
Links = tuple[list[Block], bool]  # and whether they give a mean


@dataclass(frozen=True, eq=False)
class NeighbourRules:
    """What the training data decided about the terms, which are spelt by ``texts``.

    ``rows`` are those that may be neighbours. In a ``panel``, weights are among units. Rings keep
    to a period if ``by_period``, and ``step`` is the usual time between two. ``fills`` holds what
    each mean is when it has no rows; missing ones are learnt.
    """

    texts: tuple[str, ...]
    rows: Ints
    panel: bool
    by_period: bool
    step: float
    fills: dict[str, float]

    @cached_property
    def terms(self) -> tuple[NeighbourTerm, ...]:
        return tuple(parse_variable(text).neighbour_terms[0] for text in self.texts)

    def check(self) -> None:
        if tuple(term.text for term in self.terms) != self.texts or not self.step > 0:
            raise ValueError("its neighbour terms do not fit together")

    @property
    def inputs(self) -> tuple[str, ...]:
        """The data's columns that the terms read, or by which their recipes group the rows."""
        recipes = filter(None, map(recipe_of, self.terms))
        blocks = [str(recipe.source) for recipe in recipes if recipe.kind == "block"]
        return tuple(dict.fromkeys([*(n for term in self.terms for n in term.inputs()), *blocks]))


def recipe_of(term: NeighbourTerm) -> Recipe | None:
    """The weights that a W names for itself."""
    if (text := term.options.get("weights")) is None:
        return None
    if (recipe := as_recipe(text)) is None or recipe.kind == "file":
        raise DataError(
            f"{term.text} takes a recipe such as 'knn:20' or 'band:2km'. Give a file as "
            "`weights=file:PATH`, and write W(x)."
        )
    return recipe


@dataclass(frozen=True, eq=False)
class NeighbourRows:
    """The ``wanted`` rows of ``frame`` get terms, from those that are ``offered`` as neighbours.

    With new rows, ``frame`` begins with the rows of ``fitted``.
    """

    frame: pd.DataFrame
    places: Locations | None
    times: Floats
    setting: Setting
    rules: NeighbourRules
    offered: Bools
    wanted: Bools
    fitted: "NeighbourRows | None" = None
    ordering: Ordering | None = None
    _links: dict[tuple[Any, bytes], Links] = field(default_factory=dict)

    def worked_out(
        self, frame: pd.DataFrame, terms: Iterable[NeighbourTerm] | None = None
    ) -> pd.DataFrame:
        """A copy of ``frame``, which holds these rows, with a fresh column for each term."""
        frame = frame.copy(deep=False)
        for term in self.rules.terms if terms is None else terms:
            frame[term.text] = self.column(term, self.argument(term, frame))[0]
        return frame

    def argument(self, term: NeighbourTerm, frame: pd.DataFrame) -> Floats:
        """What the term reads from each row, of ``frame`` or of its second table."""
        table = self.other(term).table if term.of else frame
        if term.expression is None:
            return np.ones(len(table))
        return finite(Scope(table).numbers(term.expression))

    def other(self, term: NeighbourTerm) -> OtherTable:
        return next(table for table in self.setting.others if table.name == term.of)

    def column(self, term: NeighbourTerm, values: Floats) -> tuple[Floats, Bools]:
        """The term for every row, and which rows' means were of nothing."""
        known = self.known(term, values)
        if not known.any():
            raise DataError(f"No row has both the values and the place that {term.text} needs.")
        found, empty = self.gather(term, values[:, None], known)
        if empty.any() and not term.of:  # In a period with no values, a mean is unknown, not empty.
            unknown = empty & ~np.isin(self._periods, self._periods[known])
            found[unknown], empty = np.nan, empty & ~unknown
        mean = self.rules.fills.setdefault(term.text, float(values[known].mean()))
        fill = term.options.get("empty", mean)
        return np.where(empty, np.nan if fill == "drop" else fill, found[:, 0]), empty

    def known(self, term: NeighbourTerm, values: Floats) -> Bools:
        """The rows that can give the term a value."""
        if term.of:
            other = self.other(term)
            dated = np.isfinite(other.times.values) if other.times else True
            return np.isfinite(values) & ~other.places.blank & dated
        return np.isfinite(values) & self.offered & (self._placed | (term.kind == "L"))

    def gather(self, term: NeighbourTerm, values: Floats, known: Bools) -> tuple[Floats, Bools]:
        """The linear map behind `column`, for ``values`` (rows, p). An empty mean is 0."""
        values = np.where(known[:, None], values, 0.0)
        if term.kind == "L":
            earlier = self._earlier(term)
            found = np.where((known[earlier] & (earlier >= 0))[:, None], values[earlier], np.nan)
            return found, np.zeros(len(found), bool)
        both = np.column_stack([values, known])
        sums = np.full((len(self.frame), both.shape[1]), np.nan)
        if term.kind == "W":
            blocks, is_mean = self._weights(term, known)
            for origins, ends, links in blocks:
                sums[origins] = links @ both[ends]
        else:
            asked, is_mean = self.wanted & self._placed, term.kind == "ring"
            sums[asked] = self._ring_sums(term, both[known], known, asked)
        empty = (sums[:, -1] == 0) & is_mean
        return sums[:, :-1] / (np.where(empty, 1, sums[:, -1])[:, None] if is_mean else 1), empty

    @cached_property
    def _placed(self) -> Bools:
        return np.ones(len(self.frame), bool) if self.places is None else ~self.places.blank

    @cached_property
    def units(self) -> Ints:
        return unit_codes(self.frame[self.setting.id]) if self.setting.id else np.arange(self.size)

    @property
    def size(self) -> int:
        return len(self.frame)

    @cached_property
    def _periods(self) -> Ints:
        """A row whose period has no neighbours to offer stands in the latest that has."""
        if not self.rules.by_period:
            return np.zeros(self.size, np.intp)
        offered = np.unique(self.times[self.offered])
        return np.maximum(np.searchsorted(offered, self.times, side="right") - 1, 0)

    def _earlier(self, term: NeighbourTerm) -> Ints:
        """Each row's own unit some periods before, or -1. Periods that no row has count too."""
        id, time = self.setting.id, self.setting.time
        if not time:
            raise DataError(f"{term.text} needs the units and periods: `id=COL` `time=COL`.")
        dated = np.flatnonzero(np.isfinite(self.times) & self.wanted)
        distinct, period = np.unique(self.times[dated], return_inverse=True)
        steps = np.clip(np.rint(np.diff(distinct) / self.rules.step), 1, 1e6).astype(np.int64)
        clock, units = np.append(0, steps.cumsum())[period], self.units[dated] * bool(id)
        ends = self.offered[dated]
        cell = pd.MultiIndex.from_arrays([units[ends], clock[ends]])
        if cell.has_duplicates:
            row = self.frame.iloc[dated[ends][cell.duplicated().argmax()]]
            who = f"{id} {cells.label_of(row[id])}" if id else "the data"
            raise DataError(
                f"{term.text} needs one row for each unit and period, but {who} has several for "
                f"{time} {cells.label_of(row[time])}. "
                + ("Remove the repeats, or average them." if id else "Name the units with `id=`.")
            )
        asked = pd.MultiIndex.from_arrays([units, clock - term.options.get("periods", 1)])
        earlier = np.full(self.size, -1)
        earlier[dated] = np.append(dated[ends], -1)[cell.get_indexer(asked)]
        return earlier

    def _ring_sums(self, term: NeighbourTerm, values: Floats, known: Bools, asked: Bools) -> Floats:
        if self.places is None:
            raise NoLocationsError(NO_LOCATION)
        here = self.places.take(asked)
        ends = [term.options["inner"], term.options["outer"]]
        inner, outer = (
            0.0 if _is_zero(end) else in_map_units(check_length(end, f"In {term.text}, each"), here)
            for end in ends
        )
        if inner >= outer:
            raise DataError(f"In {term.text}, the inner distance comes first and is the shorter.")
        periods = self._periods.astype(float)
        if term.of:
            other, count = self.other(term), len(values)
            dated = other.times if self.rules.by_period else None
            periods = np.nan_to_num(self.times) if dated else np.zeros(self.size)
            there, when = (
                other.places.take(known),
                dated.values[known] if dated else np.zeros(count),
            )
            members = Events(there.points, when, np.full(count, self.size))
            own: Ints = np.zeros(self.size, np.intp)
        else:
            there, own = self.places.take(known), self.units
            members = Events(there.points, periods[known], own[known])
        targets = Events(here.points, periods[asked], own[asked])
        reaches = band_reach(there, inner) if inner else -1.0, band_reach(there, outer)
        return annulus_sums(values, members, targets, *reaches)

    def _weights(self, term: NeighbourTerm, known: Bools) -> Links:
        recipe, setting = recipe_of(term), self.setting
        if recipe is None and reaches_to_range(setting.weights):
            raise DataError(
                f"`weights={setting.weights}` comes from residuals, which need {term.text} first. "
                "Give the term its own recipe, as in W(x, 'knn:6')."
            )
        if (key := (recipe, np.packbits(known).tobytes())) not in self._links:
            link = self._among_units if self.rules.panel else self._among_rows
            options: dict[str, Any] = {"islands": setting.islands}
            if recipe is None:
                options |= {"weights_id": setting.weights_id, "scaling": setting.scaling}
            self._links[key] = link(recipe or self._own_weights, known, options)
        return self._links[key]

    @property
    def _own_weights(self) -> Any:
        if self.setting.weights is not None:
            return self.setting.weights
        places = (self.fitted or self).places
        return "knn:6" if places is None or places.polygons is None else "queen"

    def _table(self, weights: Any) -> pd.DataFrame:
        """Rows in a crowd are told apart by their content, so by what a saved model keeps."""
        if is_given(weights):
            return self.frame
        names = [cells.find_column(self.frame, name) for name in self.rules.inputs]
        names += [name for name in self.setting.columns if name in self.frame.columns]
        return self.frame[list(dict.fromkeys(names))]

    def _among_rows(self, weights: Any, known: Bools, options: dict[str, Any]) -> Links:
        asked, frame, id = self.wanted & self._placed, self._table(weights), self.setting.id
        rows = np.flatnonzero(asked if is_given(weights) else known)
        try:
            graph = build_graph(
                weights, frame, self.places, rows=rows, id=id, ordering=self.ordering, **options
            )
        except DataError as error:
            if not (self.fitted and is_given(weights)):
                raise
            if (recipe := getattr(weights, "recipe", None)) and recipe.kind != "file":
                return self._among_rows(recipe, known, options)
            raise DataError(
                "W(...) uses weights that were given, not made by a recipe, so they must hold the "
                f"new rows beside the fitted ones. Predict with `weights=file:PATH`. ({error})"
            ) from None
        blocks: list[Block] = [(rows, rows, graph.matrix)]
        rest = np.setdiff1d(np.flatnonzero(asked), rows)
        if len(rest):  # Rows that offer no value take their neighbours' all the same.
            joined = join_alone(
                graph,
                self.places and self.places.take(rows),
                self.places and self.places.take(rest),
                frame=frame.iloc[rows],
                target_frame=frame.iloc[rest],
                ids=self.units[rows],
                target_ids=self.units[rest],
            )
            blocks.append((rest, rows, joined.out))
        return blocks, graph.scaling == "row"

    def _among_units(self, weights: Any, known: Bools, options: dict[str, Any]) -> Links:
        base = self.fitted if self.fitted and is_given(weights) else self
        rows = np.flatnonzero(known[: base.size])
        first = rows[Layout.of(pd.factorize(self.units[rows])[0], self.times[rows]).earliest]
        id, time = str(self.setting.id), str(self.setting.time)
        among = graph_of_units(
            weights, base._table(weights), base.places, first, id, time, **options
        )
        unit, period = pd.Index(self.units[first]).get_indexer(pd.Index(self.units)), self._periods
        origins, ends = (np.flatnonzero(some & (unit >= 0)) for some in (self.wanted, known))
        links = links_within_periods(
            among, (unit[origins], period[origins]), (unit[ends], period[ends])
        )
        return [(origins, ends, links)], among.scaling == "row"


def _is_zero(length: Any) -> bool:
    return str(length).lower().rstrip("kmfti ") in ("0", "0.0")
