"""The JSON forms of a valuation's evidence and of a parcel's explanation."""

from functools import singledispatch
from typing import Any

import pandas as pd

from nearfit.data.cells import label_of
from nearfit.stats.ratio_study import IAAO_RANGES
from nearfit.workflows.valuation.disclosure import Disclosure
from nearfit.workflows.valuation.evidence import Evidence
from nearfit.workflows.valuation.explain import Explanation
from nearfit.workflows.valuation.job import Valuation
from nearfit.workflows.valuation.studies import Group, Study


@singledispatch
def valuation_record(subject: object) -> dict[str, Any]:
    raise TypeError(f"A {type(subject).__name__} has no JSON form.")


@valuation_record.register
def _valuation(found: Valuation) -> dict[str, Any]:
    explained = [_explanation(found.explain(parcel)) for parcel in found.explained]
    return _evidence(found.evidence) | {"explanations": explained or None}


@valuation_record.register
def _disclosure(found: Disclosure) -> dict[str, Any]:
    return vars(found) | {"table": _rows(found.table)}


@valuation_record.register
def _evidence(found: Evidence) -> dict[str, Any]:
    suspects = {"n": found.suspect_sales, "reasons": found.suspect_counts}
    return {
        "model": found.model,
        "formula": found.formula,
        "n": found.sales,
        "parcels": found.parcels,
        "valued": found.valued,
        "level": found.level,
        "publish": found.floor and {"floor": found.floor, "smallest_leaf": found.smallest_leaf},
        "verdict": found.verdict,
        "scores": found.scores,
        "ratio_study": {name: _study(study) for name, study in found.studies.items()},
        "iaao_ranges": IAAO_RANGES,
        "index": _rows(found.index),
        "regional_indices": {k: v.tolist() for k, v in found.regional_indices.items()} or None,
        "baseline_effects": found.effects.to_dict("index") or None,
        "importance": found.importance or None,
        "suspect_sales": suspects | {"sales": _rows(found.suspects)},
        "notes": found.notes,
    }


@valuation_record.register
def _explanation(found: Explanation) -> dict[str, Any]:
    comparables = [
        sale | {"traits": {name: label_of(cell) for name, cell in sale["traits"].items()}}
        for sale in found.comparables.to_dict("records")
    ]
    contributions = found.contributions.to_dict("index")
    return vars(found) | {"contributions": contributions, "comparables": comparables}


def _rows(table: pd.DataFrame | None) -> list[dict[Any, Any]] | None:
    return None if table is None else table.to_dict("records")


def _study(study: Study) -> dict[str, Any]:
    return {
        key: [_group(group) for group in part] if isinstance(part, list) else part
        for key, part in vars(study).items()
    }


def _group(group: Group) -> dict[str, Any]:
    found: dict[str, Any] = {
        "group": group.name,
        "n": group.ratios.n,
        "mean_price": group.mean_price,
    }
    for name in IAAO_RANGES:
        ends = {
            k: round(v, 4) for k, v in vars(getattr(group.ratios, name)).items() if v is not None
        }
        found[name] = ends | {"iaao": group.ratios.standing(name)}
    return found
