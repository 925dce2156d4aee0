"""Ways to hold rows out, each answering its own question. All are scikit-learn splitters too."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from nearfit.errors import DataError
from nearfit.numerics.arrays import Floats, Ints
from nearfit.resampling import splits_groups as grouping
from nearfit.resampling.protocol import Fold
from nearfit.resampling.sample import Sample
from nearfit.resampling.splits_rows import SplitRows, located, sorted_codes
from nearfit.space.lengths import METRES, check_length_setting, in_map_units
from nearfit.space.neighbours import nearest
from nearfit.space.recipes import check_choice

MAX_POSITIONS = 200_000_000  # folds times rows: 1.6 GB of positions
_MOST_COLUMN_FOLDS = 10
_FORMS = {
    "random": "random:K",
    "blocks": "blocks:K or blocks:K:SIZE",
    "regions": "regions:K",
    "buffered": "buffered:K or buffered:K:RADIUS",
    "knndm": "knndm:K or knndm:K:FILE",
    "column": "column:NAME or column:NAME:K",
    "forward": "forward:K",
}


@dataclass(frozen=True, kw_only=True)
class Split(ABC):
    """A rule that cuts rows into folds. ``coords`` and ``crs`` locate the X of :meth:`split`."""

    seed: int | None = None
    coords: Any = None
    crs: Any = None

    kind: ClassVar[str]
    purpose: ClassVar[str]

    def folds(self, sample: Sample) -> list[Fold]:
        return self._folds(SplitRows.of_sample(sample, self.seed))

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Ints, Ints]]:
        """Training and test positions. Rows that share a value of ``groups`` are one unit."""
        frame, time = located(X, self.coords, self.crs), getattr(self, "time", None)
        folds = self._folds(SplitRows.of_table(frame, y, groups, time, self.seed or 0))
        return ((fold.train, fold.test) for fold in folds)

    @abstractmethod
    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int: ...

    @abstractmethod
    def _folds(self, rows: SplitRows) -> list[Fold]: ...

    def _text(self, *parts: Any) -> str:
        words = (str(p).removesuffix(".0") if isinstance(p, float) else p for p in parts)
        return ":".join(str(word) for word in (self.kind, *words) if word is not None)


@dataclass(frozen=True)
class _KFolds(Split):
    k: int = 5

    def __post_init__(self) -> None:
        _check_count(self.k, 2)

    def __str__(self) -> str:
        return self._text(self.k)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.k


@dataclass(frozen=True)
class RandomSplit(_KFolds):
    """Rows, or whole units, dealt at random.

    Parameters
    ----------
    k : the number of folds.
    seed, coords, crs : what fixes the folds, and what locates the X of :meth:`split`.

    Examples
    --------
    >>> scores = nf.compare("PRICE ~ SQFT", "example:baltimore", "ols", nf.RandomSplit(3)).scores
    """

    kind = "random"
    purpose = "near the data"

    def _folds(self, rows: SplitRows) -> list[Fold]:
        grouping.require_groups(rows.units.max() + 1, self.k, "rows or units")
        return _partition(grouping.deal(rows.units, self.k, rows.random()))


@dataclass(frozen=True)
class BlockSplit(_KFolds):
    """Squares dealt into balanced folds.

    Parameters
    ----------
    k : the number of folds.
    size : the side of a square; it follows the residuals' range unless given.
    seed, coords, crs : what fixes the folds, and what locates the X of :meth:`split`.

    Examples
    --------
    >>> folds = list(nf.BlockSplit(3, size=20).split(nf.read("example:baltimore")))
    """

    size: float | str | None = None

    kind = "blocks"
    purpose = "new area"

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.size, str):
            check_length_setting(self, "size")
        elif self.size is not None and not 0 < self.size < np.inf:
            raise DataError(f"The size of the blocks must be above zero, not {self.size}.")

    def __str__(self) -> str:
        return self._text(self.k, self.size)

    def block_size(self, sample: Sample) -> float:
        """The side of the squares, in the unit of the CRS or in metres for degrees."""
        return self._size(SplitRows.of_sample(sample, self.seed))

    def _size(self, rows: SplitRows) -> float:
        if self.size is None:
            return grouping.fitting_block_size(rows, self.k)
        return in_map_units(self.size, rows.locations)

    def _folds(self, rows: SplitRows) -> list[Fold]:
        blocks = _blocks(rows, self._size(rows))
        remedy = "Use smaller blocks or fewer folds."
        grouping.require_groups(blocks.max() + 1, self.k, "blocks with data", remedy)
        return _partition(grouping.deal(blocks, self.k, rows.random()))


@dataclass(frozen=True)
class RegionSplit(_KFolds):
    """One compact region a fold, by k-means on the locations.

    Parameters
    ----------
    k : the number of regions.
    seed, coords, crs : what fixes the folds, and what locates the X of :meth:`split`.

    Examples
    --------
    >>> folds = list(nf.RegionSplit(4).split(nf.read("example:baltimore")))
    """

    kind = "regions"
    purpose = "new area"

    def _folds(self, rows: SplitRows) -> list[Fold]:
        return _partition(grouping.regions(rows, self.k))


@dataclass(frozen=True)
class BufferedSplit(_KFolds):
    """Regions, each trained without the rows near it.

    Parameters
    ----------
    k : the number of regions.
    radius : of the buffer. It defaults to the residuals' range, or less if a fold would lose over
        half its training rows.
    seed, coords, crs : what fixes the folds, and what locates the X of :meth:`split`.

    Examples
    --------
    >>> folds = list(nf.BufferedSplit(4, radius=5).split(nf.read("example:baltimore")))
    """

    radius: float | str | None = None

    kind = "buffered"
    purpose = "new area"

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.radius, str):
            check_length_setting(self, "radius")
        elif self.radius is not None and not 0 <= self.radius < np.inf:
            raise DataError(f"The radius of the buffer must be zero or more, not {self.radius}.")

    def __str__(self) -> str:
        return self._text(self.k, self.radius)

    def _folds(self, rows: SplitRows) -> list[Fold]:
        folds = _partition(grouping.regions(rows, self.k))
        gaps = [_gaps(rows, fold) for fold in folds]
        radius = None if self.radius is None else in_map_units(self.radius, rows.locations)
        if radius is None:
            radius = min(rows.residual_range(), 0.999 * min(np.median(gap) for gap in gaps))
        if radius >= (widest := min(gap.max() for gap in gaps)):
            raise DataError(
                f"`split={self}` leaves a fold nothing to train on. Use a radius well below "
                f"{widest:,.6g}, or more folds."
            )
        return [Fold(f.train[gap > radius], f.test) for f, gap in zip(folds, gaps, strict=True)]


@dataclass(frozen=True, eq=False)
class KNNDMSplit(_KFolds):
    """Folds as far from their training rows as ``targets`` are from the data.

    Parameters
    ----------
    k : the number of folds.
    targets : a file, a frame, an (n, 2) array or ``Locations``; by default, a regular grid over the
        data's convex hull.
    seed, coords, crs : what fixes the folds, and what locates the X of :meth:`split`.

    Examples
    --------
    >>> folds = list(nf.KNNDMSplit(3).split(nf.read("example:baltimore")))
    """

    targets: Any = field(default=None, repr=False)

    kind = "knndm"
    purpose = "like the targets"

    def __str__(self) -> str:
        return self._text(self.k, self._file)

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, KNNDMSplit) and super().__eq__(other)):
            return False
        return self._file == other._file if self._file else self.targets is other.targets

    def __hash__(self) -> int:
        return hash(str(self))

    @property
    def _file(self) -> str | None:
        return os.fspath(self.targets) if isinstance(self.targets, str | os.PathLike) else None

    def _folds(self, rows: SplitRows) -> list[Fold]:
        from nearfit.resampling.splits_knndm import matched_folds

        return _partition(matched_folds(rows, self.k, self.targets))


@dataclass(frozen=True)
class ColumnSplit(Split):
    """One fold for each level of a column, or the levels dealt into ``k`` folds (at most 10).

    A unit with rows in the held-out levels is left out of that fold's training rows altogether.

    Parameters
    ----------
    name : the column.
    k : the number of folds to deal its levels into.
    seed, coords, crs : what fixes the folds, and what locates the X of :meth:`split`.

    Examples
    --------
    >>> folds = list(nf.ColumnSplit("CITCOU").split(nf.read("example:baltimore")))
    """

    name: str
    k: int | None = None

    kind = "column"
    purpose = "new group"

    def __post_init__(self) -> None:
        if self.k is not None:
            _check_count(self.k, 2)

    def __str__(self) -> str:
        # A closing colon keeps a name such as 'zone:2' from being read as a number of folds.
        return self._text(self.name, "" if self.k is None and ":" in self.name else self.k)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        if self.k is None and X is None:
            raise DataError(f"The number of folds depends on the levels of {self.name}. Give X.")
        return self.k or len(list(self.split(X)))

    def _folds(self, rows: SplitRows) -> list[Fold]:
        levels = sorted_codes(rows.column(self.name), f"The column {self.name}")
        count = int(levels.max()) + 1
        k = self.k or max(2, min(count, _MOST_COLUMN_FOLDS))
        remedy = "Choose another column, or fewer folds."
        grouping.require_groups(count, k, f"levels of {self.name}", remedy)
        folds = _partition(levels if count == k else grouping.deal(levels, k, rows.random()))
        return [self._without_tested(f, rows.units) for f in folds] if rows.has_units else folds

    def _without_tested(self, fold: Fold, units: Ints) -> Fold:
        train = fold.train[~np.isin(units[fold.train], units[fold.test])]
        if not len(train):
            raise DataError(
                f"`split={self}` leaves a fold nothing to train on, since every `id=` has a row in "
                "it. Choose a column that is constant within a unit, or use forward:K for time."
            )
        return Fold(train, fold.test)


@dataclass(frozen=True)
class ForwardSplit(_KFolds):
    """``k`` + 1 stretches of time; each but the first is predicted from all before it.

    A unit's earlier rows do train, as in a forecast.

    Parameters
    ----------
    k : the number of folds.
    time : the dates in the X of :meth:`split`; a sample has its own.
    seed, coords, crs : what fixes the folds, and what locates the X of :meth:`split`.

    Examples
    --------
    >>> folds = list(nf.ForwardSplit(3, time="sdate").split(nf.read("example:lucas")))
    """

    time: str | None = None

    kind = "forward"
    purpose = "the future"

    def __post_init__(self) -> None:
        _check_count(self.k, 1)

    def _folds(self, rows: SplitRows) -> list[Fold]:
        dates = sorted_codes(rows.times(), "The time")
        earlier = np.r_[0, np.bincount(dates).cumsum()]
        count = len(earlier) - 1
        if count <= self.k:
            raise DataError(
                f"`split={self}` needs at least {self.k + 1} dates or periods, and there are "
                f"{count:,}. Ask for fewer folds, or use a finer `time=`."
            )
        _check_size(self.k, len(rows))
        cuts = [0]
        for left in range(self.k, 0, -1):
            ideal = earlier[cuts[-1]] + (len(rows) - earlier[cuts[-1]]) / (left + 1)
            cuts.append(int(np.clip(np.abs(earlier - ideal).argmin(), cuts[-1] + 1, count - left)))
        return [
            Fold(np.flatnonzero(dates < start), np.flatnonzero((start <= dates) & (dates < stop)))
            for start, stop in zip(cuts[1:], [*cuts[2:], count], strict=True)
        ]


def parse_split(split: "str | Split") -> Split:
    """Read text such as ``blocks:5``; a Split is returned as it is."""
    if isinstance(split, Split):
        return split
    head, _, rest = str(split).strip().partition(":")
    kind = head.lower()
    check_choice("`split=`", kind, tuple(_FORMS))
    try:
        return _column_split(rest) if kind == "column" else _counted_split(kind, rest)
    except DataError:
        raise
    except ValueError:
        raise DataError(f"Cannot use `split={split!r}`. Write {_FORMS[kind]}.") from None


def _blocks(rows: SplitRows, size: float) -> Ints:
    return grouping.squares(rows.by_unit(rows.locations.flat), size)


def _column_split(text: str) -> ColumnSplit:
    name, _, count = text.rpartition(":")
    if name and (count.isdecimal() or not count):
        return ColumnSplit(name, int(count) if count else None)
    if not text:
        raise ValueError(text)
    return ColumnSplit(text)


def _counted_split(kind: str, text: str) -> Split:
    count, _, option = text.partition(":")
    k = int(count) if count else _KFolds.k
    if kind == "knndm":
        return KNNDMSplit(k, option or None)
    if kind in ("blocks", "buffered"):
        has_unit = option.lower().endswith(tuple(METRES))
        distance = option if has_unit else float(option) if option else None
        return BlockSplit(k, distance) if kind == "blocks" else BufferedSplit(k, distance)
    if option:
        raise ValueError(option)
    return {"random": RandomSplit, "regions": RegionSplit, "forward": ForwardSplit}[kind](k)


def _check_count(k: Any, fewest: int) -> None:
    if not isinstance(k, Integral) or int(k) < fewest:
        raise DataError(f"The number of folds must be a whole number from {fewest} up, not {k!r}.")


def _check_size(k: int, n: int) -> None:
    if k * n > MAX_POSITIONS:
        raise DataError(f"{n:,} rows allow at most {MAX_POSITIONS // n:,} folds. Ask for fewer.")


def _partition(labels: Ints) -> list[Fold]:
    k = int(labels.max()) + 1
    _check_size(k, len(labels))
    return [Fold(np.flatnonzero(labels != j), np.flatnonzero(labels == j)) for j in range(k)]


def _gaps(rows: SplitRows, fold: Fold) -> Floats:
    """For each training row, how close its unit comes to a test row."""
    places = rows.locations
    gaps = nearest(places.take(fold.test), 1, places.take(fold.train))[0][:, 0]
    if not rows.has_units:
        return gaps
    closest = np.full(len(rows), np.inf)
    np.minimum.at(closest, rows.units[fold.train], gaps)
    return closest[rows.units[fold.train]]
