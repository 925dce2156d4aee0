"""Giving a learner columns that the user's table does not have."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from nearfit.data import cells
from nearfit.data.parts import with_terms
from nearfit.numerics.arrays import Floats, Ints
from nearfit.resampling.protocol import Targets
from nearfit.resampling.sample import Sample


def free_names(wanted: Iterable[str], source: pd.DataFrame) -> tuple[str, ...]:
    """Plain words that a formula can hold, and that no column has yet."""
    taken, names = {cells.folded(column) for column in source.columns}, []
    for text in wanted:
        name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
        while cells.folded(name) in taken:
            name += "_"
        taken.add(cells.folded(name))
        names.append(name)
    return tuple(names)


def widened_sample(sample: Sample, columns: Mapping[str, Floats], terms: Iterable[str]) -> Sample:
    """The sample with more columns, and with ``terms`` added to its formula."""
    source, encoder = _widened(sample.source, sample.design.rows, columns), sample.design.encoder
    encoder = replace(encoder, formula=with_terms(encoder.formula, terms))
    wide = replace(sample, source=source, design=replace(sample.design, encoder=encoder))
    # As in a fold, added terms that are constant or collinear are left out and are no error.
    return wide.take(np.arange(sample.n))


def widened_targets(targets: Targets, columns: Mapping[str, Floats]) -> Targets:
    return replace(targets, source=_widened(targets.source, targets.rows, columns))


def _widened(source: pd.DataFrame, rows: Ints, columns: Mapping[str, Floats]) -> pd.DataFrame:
    values = np.full((len(source), len(columns)), np.nan)
    values[rows] = np.column_stack(list(columns.values()))
    added = pd.DataFrame(values, source.index, list(columns))
    wide = pd.concat([source.drop(columns=list(columns), errors="ignore"), added], axis=1)
    wide.attrs = source.attrs
    return wide
