"""What the sampled models share: a covariance and effects, worked out from posterior draws."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nearfit.data import cells
from nearfit.data.slopes import encode_at, plain_factors, variable_slopes
from nearfit.numerics.arrays import Floats
from nearfit.resampling.sample import Sample
from nearfit.stats.covariance.laws import Uncertainty, with_standard_errors
from nearfit.stats.inference import Quantity


def posterior_uncertainty(estimates: Mapping[str, Quantity], draws: Floats) -> Uncertainty:
    """The normal law with the means and sds of ``estimates``, and the correlations of ``draws``.

    ``draws`` has a column for each estimate, and may be fewer than those that they came from.
    """
    values, errors = np.array([(e.estimate, e.se or 0.0) for e in estimates.values()]).T
    names = {name: at for at, name in enumerate(estimates)}
    return Uncertainty(names, values, with_standard_errors(np.cov(draws.T), errors))


@dataclass(frozen=True, eq=False)
class Change:
    """A variable takes the model matrix from ``start`` by ``size``: a ``jump``, or else a slope."""

    name: str
    start: Floats
    size: Floats
    jump: bool


def variable_changes(
    sample: Sample, frame: pd.DataFrame, at_risk: Iterable[str | None] = ()
) -> Iterator[Change]:
    """A factor's level and a variable of 0 and 1 jump. Offsets and ``at_risk`` are held fixed."""
    encoder = sample.design.encoder
    fixed = {cells.find_column(frame, column) for column in at_risk if column}
    fixed |= {encoder.spellings[column] for term in encoder.offsets for column in term.columns}
    firsts = {
        f"{column}[{level}]": (column, levels[0])
        for column, levels in plain_factors(encoder).items()
        for level in levels[1:]
    }
    here = sample.X if frame is sample.frame else encoder.encode(frame).X
    for name, columns, slopes in variable_slopes(encoder, frame):
        if name in fixed:
            continue
        size, start = np.zeros_like(sample.X), here
        size[:, columns] = slopes
        if name in firsts:
            start = encode_at(encoder, frame, *firsts[name])
        elif set(np.unique(sample.numbers(name))) == {0, 1}:
            start, end = (encode_at(encoder, frame, name, np.full(sample.n, v)) for v in (0, 1))
            size = end - start
        yield Change(name, start, size, start is not here)
