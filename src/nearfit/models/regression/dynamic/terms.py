"""The two terms of a dynamic panel, and the periods that they count in."""

from collections.abc import Sequence

import numpy as np

from nearfit.data import parts
from nearfit.data.formula import parse_outcome, parse_variable
from nearfit.errors import DataError
from nearfit.models.base import Model
from nearfit.numerics.arrays import Floats, Ints
from nearfit.resampling.sample import Sample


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
