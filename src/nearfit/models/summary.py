"""What a fit found, as plain records that every kind of display reads."""

from dataclasses import dataclass, field
from typing import Any

from nearfit.stats.inference import Quantity, Test


@dataclass(frozen=True)
class Impact:
    """The average effect of a unit change: on the place itself, on all others, and their sum."""

    direct: Quantity
    indirect: Quantity
    total: Quantity


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The estimates. ``fit`` holds figures such as ``loglik``, ``aic``, ``sigma2`` and ``r2``.

    ``textbook`` repeats, with classical errors, those whose errors are calibrated. ``details``
    holds what is particular to a family, under the keys it has in the JSON.
    """

    coefficients: dict[str, Quantity] = field(default_factory=dict)
    spatial: dict[str, Quantity] = field(default_factory=dict)
    textbook: dict[str, Quantity] = field(default_factory=dict)
    fit: dict[str, float] = field(default_factory=dict)
    impacts: dict[str, Impact] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def scored(self) -> str:
        """Whether ``r2`` and ``rmse`` saw the outcomes that they score, and if not, how not."""
        return self.details.get("scored", "in-sample")

    @property
    def likelihood(self) -> str:
        """What ``loglik`` and ``aic`` are of. They compare only between fits that agree in this."""
        return self.details.get("likelihood", "Gaussian")


@dataclass(frozen=True)
class DecisiveRow:
    """A row that alone changes what some coefficients say, and their estimates without it."""

    row: str
    without: dict[str, Quantity]


@dataclass(frozen=True, kw_only=True)
class Diagnostics:
    """The checks on a fit, which cost more than the fit and so are made when first asked for.

    ``effects`` holds the whole effect of each variable that enters through several terms.
    """

    tests: dict[str, Test] = field(default_factory=dict)
    vif: dict[str, float] = field(default_factory=dict)
    effects: dict[str, Impact] = field(default_factory=dict)
    decisive: tuple[DecisiveRow, ...] = ()
    notes: tuple[str, ...] = ()
