"""The settings of a conditional autoregression, which its estimators read."""

from dataclasses import dataclass, fields
from typing import ClassVar, Literal

from nearfit.errors import DataError
from nearfit.models.base import Model

_GAUSSIAN_FIELDS = ("case_weights", "weighting")
_FEWEST_DRAWS = 100


@dataclass(frozen=True, kw_only=True)
class CARSettings(Model):
    """The fields that :class:`nearfit.CAR` describes."""

    name: ClassVar[str] = "car"
    uses_weights: ClassVar[bool] = True

    family: Literal["gaussian", "poisson", "negbin", "binomial"] = "gaussian"
    case_weights: str | None = None
    weighting: Literal["symmetric", "spatialreg"] = "symmetric"
    prior: Literal["bym2", "leroux", "proper"] = "bym2"
    exposure: str | None = None
    trials: str | None = None
    coefficient_sd: float | None = None
    sigma_sd: float = 1.0
    precision_gamma: tuple[float, ...] | None = None
    mixing_beta: tuple[float, ...] = (1.0, 1.0)
    dispersion_sd: float = 1.0
    draws: int = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "coefficient_sd", "sigma_sd", "dispersion_sd":
            if (sd := getattr(self, name)) is not None and sd <= 0:
                raise DataError(f"{name} must be above 0, not {sd:g}.")
        for name in "precision_gamma", "mixing_beta":
            if (pair := getattr(self, name)) is not None and (len(pair) != 2 or min(pair) <= 0):
                raise DataError(f"{name} takes two numbers above 0, such as `{name}=2,2`.")
        if self.draws < _FEWEST_DRAWS:
            raise DataError(f"draws must be at least {_FEWEST_DRAWS}, not {self.draws}.")

    @property
    def title(self) -> str:
        if self.family == "gaussian":
            return "Conditional autoregressive model"
        family = {"negbin": "negative binomial"}.get(self.family, self.family).capitalize()
        prior = {"bym2": "BYM2", "leroux": "Leroux", "proper": "proper CAR"}[self.prior]
        return f"{family} model with a {prior} effect"

    def columns(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.case_weights, self.exposure, self.trials)))

    def _refuse_idle_settings(self) -> None:
        """This waits for the fit, since the family may be set after the other fields."""
        changed = [f.name for f in fields(self)[1:] if getattr(self, f.name) != f.default]
        for name in changed:
            if self.family == "gaussian" and name not in _GAUSSIAN_FIELDS:
                raise DataError(f"{name} needs `family=poisson`, negbin or binomial.")
            if self.family != "gaussian" and name in _GAUSSIAN_FIELDS:
                raise DataError(f"{name} is for the gaussian family; counts take exposure.")
        if {"sigma_sd", "precision_gamma"} <= set(changed):
            raise DataError("sigma_sd and precision_gamma are two priors for sigma. Set one.")
