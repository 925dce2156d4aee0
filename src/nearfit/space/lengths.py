"""Distances as users write them: a bare number in the map's unit, or a number with its own unit."""

import math
import re

from nearfit.errors import DataError
from nearfit.space.locations import Locations, metres_per_unit

METRES = {"m": 1.0, "km": 1000.0, "ft": 0.3048, "mi": 1609.344}
_WITH_UNIT = re.compile(rf"(.*?)\s*({'|'.join(METRES)})?", re.DOTALL)
# The US survey foot is two parts in a million longer than the foot, which no note needs to show.
_SAME_UNIT = 1e-5


def check_length(value: float | str, name: str) -> float | str:
    """A distance above zero in its one spelling: a float, or text such as ``0.5mi``."""
    number, unit = _parts(value)
    if not 0 < number < math.inf:
        raise DataError(
            f"{name} must be a distance above zero, not {value!r}. Write a number in the map's "
            "unit, or one with m, km, ft or mi, such as 2.5km."
        )
    return number if unit is None else repr(number).removesuffix(".0") + unit


def check_length_setting(model: object, name: str) -> None:
    """Normalise a frozen dataclass's optional distance, where the text ``none`` leaves it unset."""
    value = getattr(model, name)
    unset = str(value).strip().casefold() == "none"
    object.__setattr__(model, name, None if unset else check_length(value, f"`{name}`"))


def in_map_units(value: float | str, locations: Locations) -> float:
    """The distance in the unit of the CRS, or in metres for degrees."""
    number, unit = _parts(check_length(value, "A length") if isinstance(value, str) else value)
    if unit is None:
        return number
    metres = _metres_in_map_unit(locations)
    if metres is None:
        raise DataError(
            f"The unit of these coordinates is unknown, so {value} cannot be measured on them. "
            "Name their CRS with `crs=`, or give a bare number in their own unit."
        )
    return number * METRES[unit] / metres


def length_text(value: float, locations: Locations) -> str:
    """A distance in map units for a reader: ``100 km``, ``2,500 ft``, or else a bare number."""
    metres = _metres_in_map_unit(locations)
    if metres is None:
        return _figure(value)
    if math.isclose(metres, METRES["ft"], rel_tol=_SAME_UNIT):
        return f"{_figure(value)} ft"
    unit = "km" if value * metres >= METRES["km"] else "m"
    return f"{_figure(value * metres / METRES[unit])} {unit}"


def _parts(value: float | str) -> tuple[float, str | None]:
    """The number, NaN if there is none, and the unit."""
    number, unit = value, None
    if isinstance(value, str) and (found := _WITH_UNIT.fullmatch(value.strip().lower())):
        number, unit = found.groups()
    try:
        return math.nan if isinstance(number, bool) else float(number), unit
    except (TypeError, ValueError):
        return math.nan, unit


def _metres_in_map_unit(locations: Locations) -> float | None:
    return 1.0 if locations.metric == "great-circle" else metres_per_unit(locations.crs)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
