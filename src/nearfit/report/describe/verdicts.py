"""Each regressor's verdict, and how the impacts depend on the weights."""

from collections.abc import Mapping

from nearfit.models.result import Result
from nearfit.report.document import Block, Column, Figure, Finding, Paragraph, Row, Table
from nearfit.report.figures import Drawing, Intervals
from nearfit.report.wording import interval, number, p_value, stars
from nearfit.stats.inference import Quantity
from nearfit.workflows.verdicts import GEOGRAPHY, HOLDS_UP, NO_EVIDENCE, Sensitivity, Verdict

_MOST_NAMED = 6
Verdicts = Mapping[str, Verdict]


def _labelled(whole: Verdicts) -> dict[str, Verdict]:
    return {f"{name} (whole effect)": found for name, found in whole.items()}


def _standing(terms: Verdicts, whole: Verdicts) -> dict[str, Verdict]:
    """A term in doubt says little by itself when its variable has other terms."""
    shared = {term for found in whole.values() for term in found.terms}
    alone = {t: v for t, v in terms.items() if t not in shared or v.verdict == HOLDS_UP}
    return _labelled(whole) | alone


def verdict_blocks(terms: Verdicts, whole: Verdicts, fit: Result) -> list[Block]:
    if not terms:
        return []
    standing, rows = _standing(terms, whole), []
    for term, found in {**_labelled(whole), **terms}.items():
        verdict = found.verdict if term in standing else "unclear alone"
        rows.append(Row([term, "own", *_cells(found.own), verdict], ruled=True))
        if found.neighbours is not None:
            spills = "spills over" if found.spills else "not shown"
            rows.append(Row(["", "neighbours", *_cells(found.neighbours), spills]))
            rows.append(Row(["", "total", *_cells(found.total), ""]))
    columns = [
        Column("Term", numeric=False),
        Column("Effect", numeric=False),
        Column("Estimate"),
        Column("95% interval"),
        Column("p", secondary=True),
        Column("Verdict", numeric=False, emphasised=True),
    ]
    outcome = fit.sample.design.encoder.outcome
    if fit.state.pearson is not None:
        link = "odds" if fit.summarised.details["likelihood"] == "binomial" else "rate"
        outcome = f"the log {link} of {outcome}"
    advice = (
        f"Quote these numbers, each with its interval. Own is the change in {outcome} when a term "
        "rises by one in that place alone. Total is the change when it rises by one there and all "
        "around. Neighbours is the difference."
    )
    note = (
        "One regression gives all three, from each term and its means over near and wider "
        "neighbourhoods, with calibrated errors. A spillover that is not shown may still be as "
        "large as its interval allows. An own effect that only the textbook test or the "
        "recommended model finds may be only geography. No verdict shows cause."
    )
    return [Paragraph(advice), Table(columns, rows, note=note)]


def _cells(effect: Quantity) -> list[str]:
    return [number(effect.estimate, 3), interval(effect.low, effect.high, 3), p_value(effect.p)]


def model_caveat(verdicts: Verdicts, impacts: list[Block]) -> list[Block]:
    text = "These hold if this model and its weights are right. The verdicts are safer to quote."
    return [Paragraph(text)] if verdicts and impacts else []


def verdict_headline(terms: Verdicts, whole: Verdicts) -> list[Block]:
    if not (verdicts := _standing(terms, whole)):
        return []
    holding = sum(found.verdict == HOLDS_UP for found in verdicts.values())
    noun = "regressor" if len(verdicts) == 1 else "regressors"
    verb = "holds" if holding == 1 else "hold"
    text = f"{holding} of {len(verdicts)} {noun} {verb} up once geography is allowed for."
    return [Finding("Verdicts", text, _tally(verdicts, {**_labelled(whole), **terms}))]


def _tally(standing: Verdicts, every: Verdicts) -> list[str]:
    wording = {
        HOLDS_UP: "Holds up",
        GEOGRAPHY: "Own effect may be only geography",
        NO_EVIDENCE: "No evidence of an own effect",
    }
    groups = {
        label: [term for term, found in standing.items() if found.verdict == verdict]
        for verdict, label in wording.items()
    }
    spilling = groups["Spills over to neighbours"] = [t for t, v in every.items() if v.spills]
    groups["Has a total effect, which may be its own or the neighbours'"] = [
        term for term, found in standing.items() if found.only_in_total
    ]
    lines = [f"{label}: {_listed(terms)}." for label, terms in groups.items() if terms]
    return lines if spilling else [*lines, "No spillover is shown, which does not rule one out."]


def _listed(terms: list[str]) -> str:
    more = f" and {len(terms) - _MOST_NAMED} more" if len(terms) > _MOST_NAMED else ""
    return ", ".join(terms[:_MOST_NAMED]) + more


def verdict_figures(terms: Verdicts, whole: Verdicts, recommended: str) -> list[Block]:
    verdicts = {**_labelled(whole), **terms}
    groups = {}
    for term, found in verdicts.items():
        judged = {"own": found.own, "neighbours": found.neighbours, "total": found.total}
        series = judged | {recommended: found.recommended, "textbook": found.ols}
        groups[term] = {name: effect for name, effect in series.items() if effect is not None}
    caption = (
        "Dots are effects and lines their 95% intervals. Each term has its own scale. Own, "
        f"neighbours and total are the verdict's. Below them are the direct effect in {recommended}"
        ", and the slope with no spatial terms and textbook errors."
    )
    figure = Figure(
        "verdicts",
        "Own, neighbours' and total effects",
        lambda: Drawing([Intervals(groups)], caption),
    )
    return [figure] if verdicts else []


def sensitivity_blocks(sensitivity: Sensitivity | None) -> list[Block]:
    if sensitivity is None:
        return []
    refits, unsteady = sensitivity.weights, sensitivity.unsteady
    groups = {
        term: {recipe: refit.totals[term] for recipe, refit in refits.items()}
        for term in next(iter(refits.values())).totals
    }
    if not groups:
        return []
    likeliest = min(refits, key=lambda recipe: refits[recipe].aic)
    steadiness = (
        f"Whether there is a total impact depends on the weights for {_listed(unsteady)}."
        if unsteady
        else "Every total impact keeps its sign and its significance."
    )
    sentence = (
        f"The {sensitivity.model} model was fitted again with other weights; {likeliest} has the "
        f"lowest AIC. {steadiness} Where the sizes differ, quote none of them: a verdict's total "
        "rests on no one choice of weights."
    )
    rows = [
        Row([term, *(number(e.estimate, 3) + stars(e.p) for e in totals.values())])
        for term, totals in groups.items()
    ]
    rows.append(Row(["AIC", *(f"{refit.aic:,.1f}" for refit in refits.values())], ruled=True))
    caption = "Dots are total impacts and lines their 95% intervals. Each term has its own scale."
    return [
        Paragraph(sentence),
        Table([Column("Total impact", numeric=False), *map(Column, refits)], rows),
        Figure(
            "weights",
            "Total impacts under other weights",
            lambda: Drawing([Intervals(groups)], caption),
        ),
    ]
