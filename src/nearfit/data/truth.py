"""The ways in which tables spell yes and no."""

import numpy as np
import pandas as pd

from nearfit.data import cells
from nearfit.data.cells import Labels
from nearfit.numerics.arrays import Floats

# A spreadsheet writes TRUE and FALSE in its user's language.
_YES = "1 true t yes y wahr vrai verdadero verdadeiro vero waar tosi ja oui sí kyllä"
_NO = "0 false f no n falsch faux falso onwaar epätosi nein nee nej non ei"
_TRUTH = dict.fromkeys(_YES.split(), 1.0) | dict.fromkeys(_NO.split(), 0.0)
_MOST_SPELLINGS = 20


def truth_of(text: str) -> float | None:
    """1 for a word for yes, 0 for a word for no, and otherwise None."""
    return _TRUTH.get(cells.folded(text))


def as_truths(series: pd.Series) -> Floats | None:
    """A text column as 1, 0 and NaN, if it has filled cells and each says yes or no."""
    if cells.is_numeric(series):
        return None
    codes, distinct = pd.factorize(cells.as_text(series))
    if len(distinct) > _MOST_SPELLINGS:
        return None
    truths = [np.nan if t.lower() in cells.BLANK_NUMBERS else truth_of(t) for t in distinct]
    if None in truths or not {0.0, 1.0} & set(truths):
        return None
    return np.array(truths, np.float64)[codes]


def spelt_like(labels: Labels, levels: tuple[str, ...]) -> Labels:
    """The labels with yes and no in the words of ``levels``, if those are one yes and one no."""
    words = {truth_of(level): level for level in levels} if len(levels) == 2 else {}
    if words.keys() != {0.0, 1.0}:
        return labels
    return Labels(labels.codes, tuple(words.get(truth_of(text), text) for text in labels.levels))
