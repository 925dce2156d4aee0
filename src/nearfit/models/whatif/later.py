"""Carrying a change on to later periods, where a formula reads earlier outcomes, as L(y) does."""

from dataclasses import replace

import numpy as np

from nearfit.data import syntax
from nearfit.models.base import Fitted
from nearfit.models.whatif.edits import inputs_of_terms
from nearfit.models.whatif.scenario import Reaction, Scenario
from nearfit.numerics.arrays import Floats

_NUDGE, _FADED = 1e-5, 1e-9
_HELD = (
    "Earlier outcomes stay as they were observed, so this is the change in the same period alone. "
    "Only a linear model of a column, or of its log, carries it on."
)


def reaction_to(state: Fitted, scenario: Scenario) -> Reaction:
    """The model's reaction, with all that it brings about in the later periods of the data."""
    sample, found = state.sample, state.react(scenario)
    encoder = sample.design.encoder
    if not {*encoder.outcome_columns} & {*inputs_of_terms(sample)} - {*encoder.columns}:
        return found
    name = encoder.spellings.get(
        encoder.log_outcome or syntax.column_of(encoder.left.expression) or ""
    )
    if name is None or found.in_events:
        return replace(found, notes=(*found.notes, _HELD))
    observed, periods = sample.numbers(name), range(len(np.unique(sample.times.values)))

    def after(change: Floats) -> Reaction:
        outcomes = observed * np.exp(change) if encoder.log_outcome else observed + change
        return state.react(scenario.with_values(name, outcomes))

    # Each pass settles one more period.
    for _ in periods:
        values, found = found.values, after(found.values)
        if np.array_equal(values, found.values):
            break
    if found.gradients is None:
        return found
    gradients = found.gradients.copy()
    for total in gradients.T:
        echo = total.copy()
        for _ in periods:
            if abs(echo).max() <= _FADED * abs(total).max():
                break
            nudge = _NUDGE * sample.y.std() / abs(echo).max()
            echo = (after(found.values + nudge * echo).values - found.values) / nudge
            total += echo
    return replace(found, gradients=gradients, curved=())
