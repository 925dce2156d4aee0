"""A weighted mean of models, with weights learned out of fold (Wolpert 1992, Breiman 1996)."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.optimize import nnls

from nearfit.errors import DataError
from nearfit.models.base import Fitted, Model
from nearfit.models.summary import Summary
from nearfit.numerics.arrays import Bools, Floats
from nearfit.numerics.threads import each
from nearfit.progress import announce, listening
from nearfit.resampling.protocol import Fold, Prediction, Targets
from nearfit.resampling.sample import Sample
from nearfit.resampling.splits import ColumnSplit, Split, parse_split
from nearfit.stats.scores import fit_figures

_DEFAULT_MEMBERS: Any = ("ols", "knn", "lightgbm")
_NEGLIGIBLE = 1e-6


def blend_weights(errors: Floats) -> Floats:
    """The w >= 0 with sum 1 that minimises |E w|, for errors E of shape (rows, models).

    Minimising |E v|^2 + (sum v - 1)^2 over v >= 0 gives the same direction, so one non-negative
    least squares solves it exactly. A sum of 1 frees the weights of the outcome's origin.
    """
    count = errors.shape[1]
    scaled = errors / (np.linalg.norm(errors, axis=0).min() or 1.0)
    system = np.vstack([np.linalg.qr(scaled, mode="r"), np.ones(count)])
    weights = nnls(system, np.eye(len(system))[-1], maxiter=100 * count)[0]
    weights[weights < _NEGLIGIBLE * weights.sum()] = 0
    return weights / weights.sum()


@dataclass(frozen=True)
class Stack(Model):
    """A weighted mean of several models' predictions.

    Parameters
    ----------
    members : models or their names.
    split : makes the folds whose held-out predictions weigh them.

    Examples
    --------
    >>> fit = nf.fit("PRICE ~ SQFT", "example:baltimore", nf.Stack(["ols", nf.KNN(k=8)]))
    """

    name: ClassVar[str] = "stack"
    title: ClassVar[str] = "Stack of models"

    members: tuple[Model, ...] = _DEFAULT_MEMBERS
    _: KW_ONLY
    split: str = "random:5"

    def __post_init__(self) -> None:
        if isinstance(self.split, Split):
            object.__setattr__(self, "split", str(self.split))
        super().__post_init__()
        if not self.members:
            raise DataError("A stack needs members, such as `members=ols,lightgbm`.")
        # A saved model is refitted when it is validated, and must never open a path.
        if self.split.strip().lower().startswith("knndm"):
            raise DataError("A stack cannot be weighed on knndm folds. Use split=blocks:5.")
        parse_split(self.split)

    @property
    def keeps_blank_predictors(self) -> bool:
        return all(member.keeps_blank_predictors for member in self.members)

    @property
    def labels(self) -> list[str]:
        """The members' names; one that recurs is numbered."""
        names = [member.name for member in self.members]
        return [
            f"{name} ({names[:at].count(name) + 1})" if name in names[:at] else name
            for at, name in enumerate(names)
        ]

    def columns(self) -> tuple[str, ...]:
        split = parse_split(self.split)
        own = (split.name,) if isinstance(split, ColumnSplit) else ()
        return (*own, *(column for member in self.members for column in member.columns()))

    def fit(self, sample: Sample) -> "StackFit":
        folds = parse_split(self.split).folds(sample)
        held_out = np.full((sample.n, len(self.members)), np.nan)
        found = each(lambda fold: self._predict_fold(sample, fold), folds)
        for done, (fold, predictions) in enumerate(zip(folds, found, strict=True)):
            held_out[fold.test] = predictions
            if not sample.is_fold:
                announce("Weighing the stack's members", done, len(folds))
        errors, scored = sample.y[:, None] - held_out, _scored(held_out)
        weights = blend_weights(errors[scored])
        # A fold's own errors have no say in the weights that it is scored with.
        blended = np.full(sample.n, np.nan)
        for fold in folds:
            others = scored.copy()
            others[fold.test] = False
            own = blend_weights(errors[others]) if others.any() else weights
            blended[fold.test] = held_out[fold.test] @ own
        parts = tuple(m.fit(sample) for m, w in zip(self.members, weights, strict=True) if w)
        return StackFit(sample, self, weights, parts, held_out, blended)

    def _predict_fold(self, sample: Sample, fold: Fold) -> Floats:
        training, targets = sample.take(fold.train), Targets.held_out(sample, fold.test)
        columns = []
        for label, member in zip(self.labels, self.members, strict=True):
            try:
                with listening(None):
                    columns.append(member.fit(training).predict(targets).mean)
                if not np.isfinite(columns[-1]).all():
                    raise DataError("It left some rows unpredicted.")
            except DataError as error:
                raise DataError(
                    f"The member {label} failed in a fold of the stack. {error} "
                    "Choose others with `members=A,B`."
                ) from None
        return np.column_stack(columns)


def _scored(held_out: Floats) -> Bools:
    """The rows that were held out; a split forward in time never holds out the earliest."""
    return ~np.isnan(held_out[:, 0])


@dataclass(frozen=True, eq=False)
class StackFit(Fitted):
    """``parts`` are the members with a weight above zero, fitted to all the rows.

    ``held_out`` (n, members) has the out-of-fold predictions, and ``blended`` (n,) the stack's.
    """

    model: Stack
    weights: Floats
    parts: tuple[Fitted, ...]
    held_out: Floats
    blended: Floats

    @property
    def residuals(self) -> Floats:
        residuals, scored = self.sample.y - self.blended, _scored(self.held_out)
        if scored.all():
            return residuals
        return np.where(scored, residuals, self._blend([part.residuals for part in self.parts]))

    @property
    def uses_graph(self) -> bool:
        return any(part.uses_graph for part in self.parts)

    @property
    def needs_locations(self) -> bool:
        return any(part.needs_locations for part in self.parts)

    def parameters(self) -> dict[str, float]:
        labels = (f"weight of {label}" for label in self.model.labels)
        return dict(zip(labels, self.weights.tolist(), strict=True))

    def local_terms(self) -> dict[str, Floats]:
        labels = (f"fitted.{label}" for label in self.model.labels)
        return dict(zip(labels, self.held_out.T, strict=True))

    def predict(self, targets: Targets) -> Prediction:
        predictions = [part.predict(targets) for part in self.parts]
        flags: dict[str, Bools] = {}
        for prediction in predictions:
            flags |= {why: rows | flags.get(why, False) for why, rows in prediction.flags.items()}
        return Prediction(self._blend([p.mean for p in predictions]), flags=flags)

    def summarise(self) -> Summary:
        scored = _scored(self.held_out)
        y, columns = self.sample.y[scored], self.held_out[scored].T
        net = self.sample.net[scored]
        members = {
            label: {"weight": float(weight), **fit_figures(net, y - column)}
            for label, weight, column in zip(self.model.labels, self.weights, columns, strict=True)
        }
        notes = [f"Fitted values are out-of-fold, on the split {self.model.split}."]
        if not scored.all():
            notes.append(
                f"{np.sum(~scored):,} rows were never held out. They are left out of the scores, "
                "and their fitted values are the members' own."
            )
        return Summary(
            fit=fit_figures(net, y - self.blended[scored]),
            details={"scored": "out-of-fold", "members": members},
            notes=tuple(notes),
        )

    def check(self) -> None:
        n, count = self.sample.n, len(self.model.members)
        shapes = self.weights.shape, self.held_out.shape, self.blended.shape
        kept = np.count_nonzero(self.weights)
        if shapes != ((count,), (n, count), (n,)) or not 0 < len(self.parts) == kept:
            raise ValueError("its stack's weights do not match its members")

    def _blend(self, values: list[Floats]) -> Floats:
        return np.average(values, axis=0, weights=self.weights[self.weights != 0])
