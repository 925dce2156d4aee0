"""Features from the way they are written."""

from nearfit.errors import DataError, suggestion
from nearfit.models.learners.features.base import Feature
from nearfit.models.learners.features.geometry import Centres, Distance, Rotated
from nearfit.models.learners.features.neighbours import Density, Neighbours
from nearfit.models.learners.features.target import Target

_FORMS = {
    "rotated": "rotated[:COUNT]",
    "centres": "centres[:COUNT]",
    "neighbours": "neighbours[:K:K...]",
    "density": "density[:K:K...]",
    "target": "target:COLUMN",
    "distance": "distance:FILE",
}


def as_feature(value: object) -> Feature:
    """The feature for text such as ``target:zipcode``; shapes stand for the distance to them."""
    if isinstance(value, Feature):
        return value
    if hasattr(value, "geom_type"):
        return Distance.to(value)
    head, _, rest = (part.strip() for part in str(value).partition(":"))
    kind = head.casefold().replace("neighbors", "neighbours").replace("centers", "centres")
    numbers = tuple(map(int, rest.split(":"))) if all(map(str.isdecimal, rest.split(":"))) else ()
    match kind:
        case "target" if rest:
            return Target(rest)
        case "distance" if rest:
            return Distance.to(rest)
        case "rotated" | "centres" if not rest or len(numbers) == 1:
            return (Rotated if kind == "rotated" else Centres)(*numbers)
        case "neighbours" | "density" if not rest or numbers:
            scaled = Neighbours if kind == "neighbours" else Density
            return scaled(numbers) if numbers else scaled()
    hint = "" if kind in _FORMS else suggestion(kind, _FORMS)
    raise DataError(
        f"There is no feature {value!r}.{hint} The features are {', '.join(_FORMS.values())}."
    )
