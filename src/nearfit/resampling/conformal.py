"""Intervals for a model that has none of its own, from its errors on held-out rows.

Rows are held out singly and in holes of several sizes, so that there are errors at every distance
from the training data. Each error is divided by how hard its row was expected to be, and a new row
takes the quantiles of those that lay about as far from the data as it does.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

import numpy as np
from scipy import special

from nearfit.errors import DataError
from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.numerics.threads import each
from nearfit.progress import announce
from nearfit.resampling.protocol import Fold, Learner, Prediction, Predictor, Targets
from nearfit.resampling.sample import Sample
from nearfit.space.locations import Locations
from nearfit.space.neighbours import nearest

Output = TypeVar("Output")

_SINGLE_SHARE = 0.12
_HOLE_SIZES = (1 / 400, 1 / 100, 1 / 30)  # as shares of the rows
_SHARE_BY_HOLE_SIZE = 0.035
_WANTED_ERRORS = 7_000
_MOST_ROUNDS = 8
_FEWEST_IN_BAND, _MOST_BANDS = 400, 6
_LOCAL_ROWS = 30
_FEWEST_TO_SCALE = 300
_FEWEST_ROWS = 12


def distance_to_data(sample: Sample, targets: Targets) -> Floats:
    """From each target to the nearest training row of another unit; NaN without distances."""
    found = np.full(len(targets), np.nan)
    if sample.has_distances and targets.places is not None:
        placed = np.flatnonzero(~targets.locations.blank)
        if placed.size:
            rest = targets.take(placed)
            distances = nearest(sample.locations, 1, rest.locations, sample.ids, rest.ids(sample))
            found[placed] = distances[0][:, 0]
    return found


@dataclass(frozen=True, eq=False)
class _Round:
    fold: Fold
    in_hole: Bools  # for every row of the sample


def _rounds(sample: Sample, wanted: float = _WANTED_ERRORS) -> list[_Round]:
    n, random = sample.n, np.random.default_rng([sample.setting.seed, 1])
    units = sample.in_order(sample.units)
    share = _SINGLE_SHARE + _SHARE_BY_HOLE_SIZE * len(_HOLE_SIZES)
    count = int(min(np.ceil(wanted / (share * n)), _MOST_ROUNDS))
    # Units take turns, so that few are held out singly twice.
    turn = random.permutation(units.max() + 1) / (units.max() + 1)
    rounds = []
    for index in range(count):
        hole = np.zeros(len(turn), dtype=bool)
        for size in _HOLE_SIZES if sample.has_distances else ():
            if (rows := int(size * n)) >= 3:
                centres = random.choice(sample.order, round(_SHARE_BY_HOLE_SIZE / size), False)
                places = sample.locations
                hole[units[places.tree.query(places.points[centres], rows)[1]]] = True
        out = (hole | ((turn - index * _SINGLE_SHARE) % 1 < _SINGLE_SHARE))[units]
        if out.any() and not out.all():
            rounds.append(_Round(Fold(np.flatnonzero(~out), np.flatnonzero(out)), hole[units]))
    return rounds


def validated_reach(sample: Sample) -> float | None:
    """The distance from the training data within which 99% of held-out rows lie."""
    if not sample.has_distances or not (rounds := _rounds(sample)):
        return None
    places = sample.locations
    gaps = [nearest(places.take(r.fold.train), 1, places.take(r.fold.test))[0] for r in rounds]
    return float(np.quantile(np.concatenate(gaps), 0.99))


@dataclass(frozen=True, eq=False)
class Difficulty:
    """The size of error to expect, from the errors nearby, the distance and the prediction.

    Its logarithm is linear in the features, which are held to the range ``low`` to ``high``.
    """

    places: Locations | None
    sizes: Floats
    predictions: Floats  # a grid of quantiles, to rank a prediction by
    unit_distance: float
    slopes: Floats
    low: Floats
    high: Floats

    def features(self, predicted: Floats, distances: Floats, local: Floats) -> Floats:
        rank = np.interp(predicted, self.predictions, np.linspace(-1, 1, len(self.predictions)))
        far = np.log1p(np.nan_to_num(distances) / self.unit_distance)
        nearby = np.log(local / self.sizes.mean() + 0.05)
        return np.column_stack([np.ones(len(rank)), rank, rank**2, far, nearby])

    def scale(self, features: Floats) -> Floats:
        return np.exp(np.clip(features, self.low, self.high) @ self.slopes)


def _local_size(
    places: Locations,
    sizes: Floats,
    targets: Locations,
    ids: tuple[Ints, Ints] | tuple[None, None] = (None, None),
) -> Floats:
    return sizes[nearest(places, _LOCAL_ROWS, targets, *ids)[1]].mean(axis=1)


@dataclass(frozen=True, eq=False)
class Calibration:
    """Held-out errors over their difficulty, sorted, in bands of distance divided at ``edges``."""

    difficulty: Difficulty
    edges: Floats
    scores: tuple[Floats, ...]

    def quantiles(
        self, predicted: Floats, distances: Floats, targets: Targets, probabilities: Floats
    ) -> Floats:
        """Quantiles of each target's outcome, shape (targets, probabilities)."""
        known = self.difficulty
        local = np.full(len(targets), known.sizes.mean())
        if known.places is not None and targets.places is not None:
            placed = np.flatnonzero(~targets.locations.blank)
            if placed.size:
                places = targets.locations.take(placed)
                local[placed] = _local_size(known.places, known.sizes, places)
        scale = known.scale(known.features(predicted, distances, local))
        table = np.array([_quantiles(scores, probabilities) for scores in self.scores])
        band = np.searchsorted(self.edges, np.nan_to_num(distances))
        return predicted[:, None] + scale[:, None] * table[band]

    def for_refit(self, refit: Predictor, sample: Sample, hidden: Bools) -> "Calibration":
        """As it would be for a fit that saw no errors at the sample's ``hidden`` rows."""
        known, rows = self.difficulty, sample.order
        if known.places is None:
            return self
        seen = ~hidden[rows[nearest(sample.locations.take(rows), 1, known.places)[1][:, 0]]]
        blind = replace(known, places=known.places.take(seen), sizes=known.sizes[seen])
        return replace(self, difficulty=blind)


def _quantiles(scores: Floats, probabilities: Floats) -> Floats:
    """Conformal quantiles: a new score is as likely to fall in any of the count + 1 gaps.

    Beyond the extreme scores the tail is taken to fall away as a normal one does.
    """
    positions = np.arange(1, len(scores) + 1) / (len(scores) + 1)
    inside = np.clip(probabilities, positions[0], positions[-1])
    beyond = special.ndtri(probabilities) - special.ndtri(inside)
    return np.interp(inside, positions, scores) + beyond * scores.std()


@dataclass(frozen=True, eq=False)
class Holdout:
    """The rows held out in each round, end to end, with their distances from those kept."""

    sample: Sample
    rounds: list[_Round]
    distances: Floats

    @property
    def rows(self) -> Ints:
        return np.concatenate([r.fold.test for r in self.rounds])

    @property
    def single(self) -> Bools:
        """Which were held out on their own, not in a hole."""
        return np.concatenate([~r.in_hole[r.fold.test] for r in self.rounds])

    def calibration(self, predicted: Floats) -> Calibration:
        errors = self.sample.y[self.rows] - predicted
        difficulty, features = _learn_difficulty(self, predicted, errors)
        scores = errors / difficulty.scale(features)
        distances = np.nan_to_num(self.distances)
        edges = band_edges(distances, _FEWEST_IN_BAND, _MOST_BANDS)
        band = np.searchsorted(edges, distances)
        by_band = tuple(np.sort(scores[band == b]) for b in range(len(edges) + 1))
        return Calibration(difficulty, edges, by_band)


def hold_out(
    sample: Sample, attempt: Callable[[Sample, Targets], Output], wanted: float = _WANTED_ERRORS
) -> tuple[Holdout, list[Output]]:
    """Call ``attempt(training rows, held-out rows)`` until about ``wanted`` rows were held out."""
    rounds = _rounds(sample, wanted) if sample.n >= _FEWEST_ROWS else []
    if not rounds:
        raise DataError(
            f"{sample.n} rows are too few to calibrate intervals on. Use a linear model, which "
            "has its own."
        )

    def run(round_: _Round) -> tuple[Output, Floats]:
        training = sample.take(round_.fold.train)
        targets = Targets.held_out(sample, round_.fold.test)
        return attempt(training, targets), distance_to_data(training, targets)

    outputs, distances = [], []
    announce("Trying the model on held-out rows", 0, len(rounds))
    for output, gaps in each(run, rounds):
        outputs.append(output)
        distances.append(gaps)
        announce("Trying the model on held-out rows", len(outputs), len(rounds))
    return Holdout(sample, rounds, np.concatenate(distances)), outputs


def calibrate(model: Learner, fitted: Predictor) -> Calibration:
    """Refit the model without some rows, a few times, unless it did so while it was fitted."""
    if (own := fitted.own_calibration()) is not None:
        return own
    holdout, found = hold_out(fitted.sample, lambda rest, out: model.fit(rest).predict(out).mean)
    return holdout.calibration(np.concatenate(found))


def band_edges(distances: Floats, fewest: int, most: int) -> Floats:
    """Edges that give every band ``fewest`` errors, however many distances are equal."""
    bands = int(np.clip(len(distances) // (2 * fewest), 1, most))
    ordered, edges, start = np.sort(distances), [], 0
    for edge in np.quantile(ordered, np.arange(1, bands) / bands):
        stop = int(np.searchsorted(ordered, edge, side="right"))
        if min(stop - start, len(ordered) - stop) >= fewest:
            edges.append(edge)
            start = stop
    return np.array(edges)


def _learn_difficulty(
    holdout: Holdout, predicted: Floats, errors: Floats
) -> tuple[Difficulty, Floats]:
    sample, rounds, distances = holdout.sample, holdout.rounds, holdout.distances
    rows, single, units = holdout.rows, holdout.single, sample.units
    sizes = np.abs(errors) + 1e-12 * sample.y.std()
    scaled = len(np.unique(units[rows[single]])) >= _FEWEST_TO_SCALE
    places = sample.locations if scaled and sample.has_distances else None
    local = np.full(len(rows), sizes.mean())
    bounds = pairwise(np.cumsum([0, *(len(r.fold.test) for r in rounds)]))
    for round_, (start, stop) in zip(rounds, bounds, strict=True) if places else ():
        # A row in a hole sees no errors from inside it, as a row in a new area would see none.
        seen, here = single & ~round_.in_hole[rows], round_.fold.test
        local[start:stop] = _local_size(
            sample.locations.take(rows[seen]),
            sizes[seen],
            sample.locations.take(here),
            (units[rows[seen]], units[here]),
        )
    apart = distances[distances > 0]
    flat = np.zeros(5)
    difficulty = Difficulty(
        places=Locations(places.xy[rows[single]], places.metric, crs=places.crs)
        if places
        else None,
        sizes=sizes[single] if places else sizes.mean(keepdims=True),
        predictions=np.quantile(predicted, np.linspace(0, 1, 33)),
        unit_distance=float(np.median(apart)) if apart.size else 1.0,
        slopes=flat,
        low=flat,
        high=flat,
    )
    features = difficulty.features(predicted, distances, local)
    if scaled:
        slopes = _gamma_regression(features, sizes)
        difficulty = replace(
            difficulty, slopes=slopes, low=features.min(axis=0), high=features.max(axis=0)
        )
    return difficulty, features


def _gamma_regression(features: Floats, sizes: Floats) -> Floats:
    """Slopes for log E[size], by scoring; no outlier counts as more than five times its mean."""
    solver = np.linalg.pinv(features, rcond=1e-9)
    slopes = solver @ np.full(len(sizes), np.log(sizes.mean()))
    for _ in range(25):
        slopes += solver @ (np.minimum(sizes / np.exp(features @ slopes), 5) - 1)
    return slopes


def tails(level: float) -> Floats:
    """The probabilities at the ends of a central interval."""
    if not 0 < level < 1:
        raise DataError(f"`level=` must lie between 0 and 1, such as 0.9, not {level:g}.")
    return np.array([(1 - level) / 2, (1 + level) / 2])


def plain_interval(
    sample: Sample,
    targets: Targets,
    prediction: Prediction,
    level: float,
    calibration: Calibration | None,
) -> tuple[Floats, Floats]:
    """The model's own, or with a ``calibration`` the conformal one, before any widening."""
    if calibration is None:
        return prediction.interval(level)
    distances = distance_to_data(sample, targets)
    low, high = calibration.quantiles(prediction.mean, distances, targets, tails(level)).T
    return low, high


def placeless_calibration(sample: Sample, predicted: Floats) -> Calibration:
    """From a held-out prediction of every row; an interval then depends on its prediction alone."""
    everyone = _Round(Fold(np.arange(0), np.arange(sample.n)), np.zeros(sample.n, dtype=bool))
    holdout = Holdout(replace(sample, places=None), [everyone], np.zeros(sample.n))
    return holdout.calibration(predicted)
