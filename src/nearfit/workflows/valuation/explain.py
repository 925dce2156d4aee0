"""One parcel's value: what raised or lowered it, and the sales most like it."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nearfit.data import cells
from nearfit.errors import DataError
from nearfit.models.display import Displayable
from nearfit.models.newdata import read_like
from nearfit.models.result import Result
from nearfit.models.spans import screened
from nearfit.models.value.model import ValuerFit, in_years
from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.blas import one_blas_thread
from nearfit.resampling.protocol import Targets
from nearfit.resampling.sample import Sample
from nearfit.space.locations import Locations
from nearfit.workflows.valuation.trials import spelt_time
from nearfit.workflows.valuation.variables import LOCATION, mixed, variables

_BACKGROUND, _CANDIDATES, _COMPARABLES = 200, 200, 6
# In log price: what it costs a comparable to be the furthest candidate, and a year older.
_FURTHEST, _A_YEAR = 0.2, 0.02


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Displayable):
    """``typical`` plus the column ``amount`` of ``contributions`` is ``value``."""

    parcel: str
    as_of: str
    value: float
    low: float
    high: float
    level: float
    typical: float
    contributions: pd.DataFrame
    comparables: pd.DataFrame


def find_parcel(parcels: pd.DataFrame, id_column: str | None, key: Hashable) -> int:
    """The position of the last row with this id; without ids, the key counts rows from 1."""
    if id_column is None or cells.folded(id_column) not in map(cells.folded, parcels.columns):
        if not (str(key).isdecimal() and 1 <= int(str(key)) <= len(parcels)):
            raise DataError(
                f"The parcels have no `id=`, so `explain=` takes a row's number from 1 to "
                f"{len(parcels):,}, not {key!r}."
            )
        return int(str(key)) - 1
    ids = parcels[cells.find_column(parcels, id_column)]
    if not (found := np.flatnonzero(_is(ids, key))).size:
        raise DataError(f"No parcel has {id_column} {key!r}. Give `explain=` one that is valued.")
    return int(found[-1])


def _is(ids: pd.Series, key: object) -> np.ndarray:
    labels = cells.as_labels(ids)
    wanted = str(key).strip() if isinstance(key, str) else cells.label_of(key)
    return np.array([*(level == wanted for level in labels.levels), False])[labels.codes]


@one_blas_thread()
def explain(
    result: Result,
    parcel: pd.DataFrame,
    valued: pd.Series,
    name: str,
    as_of: str | None,
    level: float,
) -> Explanation:
    """``parcel`` is one row, and ``valued`` holds its ``value``, ``low`` and ``high``."""
    state, sample = result.state, result.sample
    assert isinstance(state, ValuerFit)
    if not np.isfinite(value := float(valued["value"])):
        raise DataError(f"{name} has no value to explain: {valued.get('flags', 'a blank trait')}.")
    own = read_like(sample, parcel, columns=result.model.columns(), as_of=as_of)
    own = screened(sample, result.spans, own)[0]
    place = Locations.from_frame(own) if sample.places is not None else None
    place = place and place.to_crs(sample.locations.crs)
    subject = Targets(own, place, np.arange(1))
    when = float(state.times(subject)[0])

    random = np.random.default_rng([sample.setting.seed, 2])
    background = random.choice(sample.order, min(sample.n, _BACKGROUND), replace=False)
    start, shares = _shapley(result, *_beside(result, subject, background, when), random)
    if abs(rest := np.log(value) - start - sum(shares.values())) > 1e-6:
        shares["(mean over median)"] = rest
    logs = pd.Series(shares).sort_values(key=np.abs, ascending=False)
    # The logarithmic mean of the two ends turns shares of a log into amounts that add up.
    typical, total = float(np.exp(start)), np.log(value) - start
    rate = typical * (np.expm1(total) / total if total else 1.0)
    traits = {v: cells.label_of(own[c].iloc[0]) for v in logs.index for c in _named(own, v)}
    contributions = pd.DataFrame(
        {
            "own": pd.Series(traits, dtype=object),
            "percent": 100 * np.expm1(logs),
            "amount": rate * logs,
        }
    ).loc[logs.index]
    return Explanation(
        name,
        spelt_time(when, sample.times),
        value,
        float(valued["low"]),
        float(valued["high"]),
        level,
        typical,
        contributions.fillna({"own": ""}).rename_axis("variable"),
        _comparables(result, subject, when),
    )


def _named(frame: pd.DataFrame, name: str) -> list[str]:
    return [column for column in frame.columns if cells.folded(column) == cells.folded(name)][:1]


def _beside(
    result: Result, subject: Targets, sales: Ints, when: float
) -> tuple[pd.DataFrame, Locations | None]:
    """The subject in row 0 and then the ``sales``, all dated ``when``."""
    sample, own = result.sample, subject.frame
    wanted = [column for group in variables(result).values() for column in group]
    wanted += filter(None, [sample.setting.id])
    frame = pd.DataFrame(
        {
            name: pd.concat([own[found], sample.frame[name].iloc[sales]], ignore_index=True)
            for name in wanted
            for found in _named(own, name)
        },
        index=range(len(sales) + 1),
    )
    frame[sample.setting.time] = pd.Timestamp(when, unit="D") if sample.times.is_date else when
    frame.attrs = sample.source.attrs
    if subject.places is None:
        return frame, None
    known = sample.locations
    xy = np.vstack([subject.locations.xy, known.xy[sales]])
    return frame, Locations(xy, known.metric, crs=known.crs)


def _shapley(
    result: Result, frame: pd.DataFrame, places: Locations | None, random: np.random.Generator
) -> tuple[float, dict[str, float]]:
    """The mean log value of the other rows, and each variable's share of the way to row 0.

    Every other row is turned into row 0 one variable at a time, in a random order and in its
    reverse. Each walk's steps add up exactly, and so do their means.
    """
    groups = variables(result)
    count, others = len(groups), np.tile(np.arange(1, len(frame)), 2)
    turns = random.permuted(np.tile(np.arange(count), (len(frame) - 1, 1)), axis=1)
    turns, steps = np.vstack([turns, count - 1 - turns]), np.arange(count + 1)
    donors = {
        name: np.where(turns[:, [j]] < steps, 0, others[:, None]).ravel()
        for j, name in enumerate(groups)
    }
    base = np.where(steps == count, 0, others[:, None]).ravel()
    logs = result.state.predict(mixed(frame, places, groups, base, donors)).mean
    logs = logs.reshape(len(others), count + 1)
    shares = np.take_along_axis(np.diff(logs, axis=1), turns, axis=1).mean(axis=0)
    return float(logs[:, 0].mean()), dict(zip(groups, shares.tolist(), strict=True))


def _comparables(result: Result, subject: Targets, when: float) -> pd.DataFrame:
    state, sample = result.state, result.sample
    assert isinstance(state, ValuerFit)
    distance = np.zeros(sample.n)
    if located := subject.places is not None and not subject.locations.blank[0]:
        chords = np.linalg.norm(sample.locations.points - subject.locations.points, axis=1)
        distance = sample.locations.arc(chords)
    unlike = _unlikeness(sample, subject)
    ids = subject.ids(sample)
    if ids is not None:
        barred = _is(sample.column(str(sample.setting.id)), ids[0])
    else:  # With no id to go by, any sale that might be its own.
        barred = distance <= sample.locations.resolution if located else unlike == 0
    rows = np.flatnonzero(~np.any([barred, *state.flags.values()], axis=0))
    rows = rows[np.lexsort((unlike[rows], distance[rows]))[:_CANDIDATES]]
    years = in_years(np.append(sample.times.values[rows], when), sample.times)
    cost = unlike[rows] + _A_YEAR * np.abs(years[:-1] - years[-1])
    cost += _FURTHEST * distance[rows] / (distance[rows].max(initial=0) or 1)
    rows = rows[np.argsort(cost, kind="stable")]
    rows = rows[~pd.Series(sample.units[rows]).duplicated().to_numpy()][:_COMPARABLES]
    if not len(rows):
        return pd.DataFrame()

    frame, places = _beside(result, subject, rows, when)
    now = state.predict(Targets(frame, places, np.arange(len(frame)))).mean
    sold, then = sample.frame.iloc[rows], sample.times.values[rows]
    if state.index is None:
        carried = now[1:] - state.predict(Targets.held_out(sample, rows)).mean
    else:
        carried = state.level(np.full(len(rows), when), sold) - state.level(then, sold)
    table = pd.DataFrame(
        {
            "sale": [sample.label(row) for row in rows],
            "date": [spelt_time(time, sample.times) for time in then],
            **({"distance": distance[rows]} if located and sample.has_distances else {}),
            "price": np.exp(sample.y[rows]).round(6),
            "time_adjusted": np.exp(sample.y[rows] + carried),
            "fully_adjusted": np.exp(sample.y[rows] + carried + now[0] - now[1:]),
        },
        index=sold.index,
    )
    traits = [name for name in variables(result) if name != LOCATION]
    return table.assign(traits=sold[traits].to_dict("records") if traits else [{}] * len(rows))


def _unlikeness(sample: Sample, subject: Targets) -> Floats:
    """The root sum of squares of the adjustments, in log price, that a linear model would make."""
    both = pd.DataFrame(np.vstack([subject.encode(sample).X, sample.X]))
    scaled = ((both - both[1:].mean()) / both[1:].std().replace(0, 1)).fillna(0).to_numpy()
    X = scaled[1:]
    slopes = np.linalg.solve(X.T @ X + np.eye(X.shape[1]), X.T @ (sample.y - sample.y.mean()))
    owners = pd.factorize(pd.Series(sample.design.encoder.variables_of))[0]
    by_variable = (X - scaled[0]) * slopes @ np.eye(owners.max() + 1)[owners]
    return np.linalg.norm(by_variable, axis=1)
