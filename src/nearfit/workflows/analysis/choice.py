"""Which kind of analysis a formula and its data call for."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast, get_args

import pandas as pd

from nearfit.data.formula import text_of
from nearfit.data.parts import split
from nearfit.errors import DataError
from nearfit.models.regression.counts.response import FamilyName
from nearfit.models.regression.regressors import linked_graph
from nearfit.models.regression.settings import Regression
from nearfit.progress import announce
from nearfit.resampling.sample import Sample
from nearfit.workflows.analysis import counts, cross_section, instrumented, within
from nearfit.workflows.analysis.evidence import absorbs_places
from nearfit.workflows.analysis.kind import Kind
from nearfit.workflows.request import READ_OPTIONS, prepare

_WAY_TO_PANELS = (
    "If these are units followed over periods, give `id=UNIT` `time=PERIOD` for a panel analysis"
)


def choose_kind(formula: str, data: Any, given: Mapping[str, Any]) -> Kind:
    options = dict(given)
    family = options.pop("family", None) or counts.implied_family(options)
    if family not in ("gaussian", *get_args(FamilyName)):
        raise DataError(f"family must be gaussian, poisson, negbin or binomial, not {family!r}.")
    if options.get("by"):
        raise DataError("analyze gives each term one verdict. For regimes, use fit or table.")
    for key in ("penalty", "filter"):
        if options.get(key):
            raise DataError(f"analyze rests on tests, which a {key} rules out. Use fit or compare.")
    if str(options.get("dynamic")).casefold() in ("true", "yes", "1"):
        raise DataError("analyze does not choose among dynamic panels. Use fit, table or compare.")
    parts, panel = split(formula), _panel(formula, data, options)
    if family != "gaussian":
        first = "binomial" if family == "binomial" else "poisson"
        models, sample = _prepare(formula, data, [first], options)
        found = counts.Counts(models, sample, family=family)
        if models[0].effects or (panel and not parts.effects and first == "poisson"):
            found.absorb_panel_effects()
            sample = found.sample
        if panel and absorbs_places(sample) and not models[0].lagged:
            found.sample = sample.as_panel()  # Residuals then meet those of their own period.
        elif panel and not sample.design.groups:
            found.remarks.append(counts.NO_EFFECTS)
        _build_weights(found.sample)
        return found
    if panel and (as_panel := _panel_kind(panel, data, options)):
        as_panel.remarks += counts.family_notes(as_panel.sample)
        return as_panel
    kind: type[Kind] = cross_section.CrossSection
    names: Sequence[str] = cross_section.CANDIDATES
    if parts.endogenous:  # Moments cannot give lambda once effects are absorbed.
        kind, names = (
            instrumented.Instrumented,
            instrumented.CANDIDATES[: 2 if parts.effects else 4],
        )
    elif parts.effects:
        kind, names = within.Within, within.CANDIDATES
    models, sample = _prepare(formula, data, names, options)
    remarks = [*_repeated_units(sample, bool(panel)), *counts.family_notes(sample)]
    if (parts.effects or parts.endogenous) and (
        not sample.has_neighbours or absorbs_places(sample)
    ):
        return kind(models[:1], sample, remarks=remarks)
    _build_weights(sample)
    return kind(models, sample, remarks=remarks)


def _prepare(
    formula: str, data: Any, names: Sequence[str], options: Mapping[str, Any]
) -> tuple[list[Regression], Sample]:
    return cast(tuple[list[Regression], Sample], prepare(formula, data, names, options))


def _panel(formula: str, data: Any, options: Mapping[str, Any]) -> Sample | None:
    """The rows, if the units named by ``id`` are really followed over the periods of ``time``."""
    if not (options.get("id") and options.get("time")):
        return None
    reading = {key: options[key] for key in (*READ_OPTIONS, "id", "time") if key in options}
    sample = prepare(formula, data, ["ols"], reading)[1]
    return sample if sample.follows_units else None


def _panel_kind(rows: Sample, data: Any, options: dict[str, Any]) -> Kind | None:
    """Only panel models link rows within a period, so they take over the formula's effects of unit
    and period. A formula that absorbs effects, but neither of those, is left as it is."""
    encoder, reasons = rows.design.encoder, []
    roles = {(rows.setting.id,): "unit", (rows.setting.time,): "time"}
    parts = split(encoder.formula)
    if own := {each.name: roles[each.columns] for each in encoder.effects if each.columns in roles}:
        if "effects" in options:
            raise DataError(f"The formula absorbs {' and '.join(own)}. Leave out `effects=`.")
        effects = "both" if len(set(own.values())) > 1 else next(iter(own.values()))
        rest = (text_of(each.variables) for each in encoder.effects if each.name not in own)
        parts, options = replace(parts, effects=" + ".join(rest)), options | {"effects": effects}
        reasons = [f"The effects of {' and '.join(own)} are the panel's own: `effects={effects}`."]
    elif parts.effects and "effects" not in options:
        return None
    names = within.PANELS[:1] if parts.endogenous else within.PANELS
    models, sample = _prepare(parts.joined(), data, names, options)
    changes: dict[str, Any] = {}
    if "effects" not in options:
        changes["effects"], reason = within.choose_effects(sample, models[0].case_weights)
        reasons = [reason]
    if sample.has_neighbours:
        _build_weights(sample)
    models = [replace(model, **changes) for model in models]
    kind = instrumented.Instrumented if parts.endogenous else within.Within
    return kind(models if sample.has_neighbours else models[:1], sample, reasons)


def _repeated_units(sample: Sample, is_panel: bool) -> list[str]:
    """A note for an analysis whose weights pay no heed to periods, on rows that may be a panel."""
    setting = sample.setting
    if is_panel:
        return [
            f"The formula absorbs neither {setting.id} nor {setting.time}, so the weights link "
            "rows of all periods. Absorb either for a panel analysis."
        ]
    if setting.id and sample.id_codes.max() + 1 < sample.n:
        if setting.time:
            return [
                f"Too few values of {setting.id} recur over {setting.time} for a panel, so `id=` "
                "and `time=` gave an ordinary analysis."
            ]
        seen = f"Values of {setting.id} repeat"
    elif sample.places and pd.DataFrame(sample.locations.xy).duplicated(keep=False).all():
        seen = "Every location repeats"
    elif setting.time:
        return [f"{setting.time} plays no part in these models. {_WAY_TO_PANELS}."]
    else:
        return []
    return [f"{seen}. {_WAY_TO_PANELS}: this one takes every row as a new observation."]


def _build_weights(sample: Sample) -> None:
    """This fails on a panel's weights by unit, unless both its columns are named."""
    announce("Building the weights")
    try:
        linked_graph(sample)
    except DataError as error:
        setting = sample.setting
        repeats = sample.id_codes.max() + 1 < sample.n
        if (repeats and not setting.time) or (setting.time and not setting.id):
            raise DataError(f"{error} {_WAY_TO_PANELS}.") from None
        raise
