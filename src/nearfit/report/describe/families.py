"""The sections that are particular to a family of models."""

from importlib import import_module

from nearfit.models.result import Result
from nearfit.report.describe.maps import Atlas
from nearfit.report.document import Section

# By the name of the fitted state's class: the module here whose ``sections`` describes it.
# Names keep the report from importing every family's libraries.
_DESCRIBED_IN: dict[str, str] = {
    "PenalisedFit": "penalised",
    "CountCARFit": "car",
    "GeneralisedFit": "counts",
    "LeastSquaresFit": "counts",
    "KNNFit": "knn",
    "LocalFit": "local",
    "AutoFit": "auto",
    "GWRFit": "gwr",
    "MGWRFit": "gwr",
    "FieldFit": "gp",
    "TreesFit": "trees",
    "FeaturedFit": "trees",
    "StackFit": "stack",
    "DriftDiffusionFit": "diffusion",
    "OverFit": "over",
}


def family_sections(result: Result, atlas: Atlas) -> list[Section]:
    module = _DESCRIBED_IN.get(type(result.state).__name__)
    if module is None:
        return []
    return import_module(f"nearfit.report.describe.{module}").sections(result, atlas)
