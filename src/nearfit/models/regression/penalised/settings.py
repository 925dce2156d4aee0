"""The settings of a penalty on a lag or error model's slopes."""

from dataclasses import dataclass
from typing import Literal

from nearfit.errors import DataError
from nearfit.models.regression.settings import ERROR_SETTINGS, Regression
from nearfit.resampling.splits import ColumnSplit, Split, parse_split


@dataclass(frozen=True, kw_only=True)
class Penalisable(Regression):
    """A model with one spatial parameter, whose slopes may take a ``penalty``.

    Parameters
    ----------
    strength, split : on glmnet's scale; unless given, it is validated on the folds of ``split``.
    mix : the lasso's share of an elastic net.
    hold : fixes rho or lambda.
    relax : what is estimated again, without shrinkage, on the terms that the penalty keeps.
    """

    penalty: Literal["lasso", "ridge", "elastic-net"] | None = None
    strength: float | None = None
    mix: float | None = None
    hold: float | None = None
    relax: Literal["spatial", "all", "none"] = "spatial"
    split: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.split, Split):
            object.__setattr__(self, "split", str(self.split))
        super().__post_init__()
        if self.penalty is None:
            if {self.strength, self.mix, self.hold} != {None} or self.relax != "spatial":
                raise DataError(
                    "strength, mix, hold and relax need a penalty, such as `penalty=lasso`."
                )
            return
        if self.strength is not None and self.strength < 0:
            raise DataError(f"strength must be 0 or more, not {self.strength:g}.")
        if self.mix is not None and (self.penalty != "elastic-net" or not 0 <= self.mix <= 1):
            raise DataError("mix must be from 0 to 1, and needs `penalty=elastic-net`.")
        if self.relax == "all" and not self.lasso_share:
            raise DataError("Ridge keeps every term, so relax=all would undo it. Use the lasso.")
        # A saved model is refitted when it is validated, and must never open a path.
        if self.split and self.split.strip().lower().startswith("knndm"):
            raise DataError("A strength cannot be validated on knndm folds. Use split=blocks:5.")
        if self.split:
            parse_split(self.split)

    def idle_settings(self) -> dict[str, str]:
        validated = self.penalty and self.strength is None
        idle = {} if validated else {"split": "no penalty's strength is to be chosen"}
        if self.penalty:
            idle |= dict.fromkeys(ERROR_SETTINGS, "a penalised fit has no standard errors")
        return super().idle_settings() | idle

    @property
    def lasso_share(self) -> float:
        usual = {"lasso": 1.0, "elastic-net": 0.5}.get(self.penalty or "", 0.0)
        return usual if self.mix is None else self.mix

    @property
    def takes_more_terms_than_rows(self) -> bool:
        return self.penalty is not None and self.strength != 0

    def columns(self) -> tuple[str, ...]:
        split = parse_split(self.split) if self.penalty and self.split else None
        return (*super().columns(), *([split.name] if isinstance(split, ColumnSplit) else []))
