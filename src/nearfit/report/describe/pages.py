"""The sections of each kind of result's report, in order."""

from collections.abc import Sequence
from functools import singledispatch

from nearfit.models.comparison import Comparison
from nearfit.models.result import Result
from nearfit.models.whatif.counterfactual import Counterfactual
from nearfit.report.describe import (
    check,
    counterfactual,
    ecological,
    forecast,
    geographies,
    hotspots,
    placebo,
    validation,
)
from nearfit.report.describe.areas import areas_not_people
from nearfit.report.describe.checks import check_blocks, tests_table
from nearfit.report.describe.did import document as did_document
from nearfit.report.describe.estimates import (
    coefficient_table,
    fit_facts,
    method_facts,
    ranking,
    side_by_side,
    title_of,
)
from nearfit.report.describe.families import family_sections
from nearfit.report.describe.impacts import impact_blocks, orders_table, totals_figure
from nearfit.report.describe.maps import Atlas, describe_spillover
from nearfit.report.describe.residuals import residual_charts
from nearfit.report.describe.spillover import document as spillover_document
from nearfit.report.describe.variogram import variogram_blocks
from nearfit.report.describe.verdicts import (
    model_caveat,
    sensitivity_blocks,
    verdict_blocks,
    verdict_figures,
    verdict_headline,
)
from nearfit.report.document import (
    Block,
    Bullets,
    Column,
    Document,
    Facts,
    Figure,
    Finding,
    Paragraph,
    Row,
    Section,
    Table,
)
from nearfit.report.view import ResultView
from nearfit.workflows.check import Check
from nearfit.workflows.common import CommonGeography
from nearfit.workflows.did import PolicyEffects
from nearfit.workflows.ecological import Ecological
from nearfit.workflows.findings import Analysis, ModelTable
from nearfit.workflows.forecast import Forecast
from nearfit.workflows.hotspots.job import Hotspots
from nearfit.workflows.placebo import Placebo
from nearfit.workflows.spillover import Spillover
from nearfit.workflows.transfer import Transfer


@singledispatch
def describe(subject: object) -> Document:
    # Valuations come last, so that other commands do not wait for their libraries.
    from nearfit.report.describe.valuation import describe_valuation

    return describe_valuation(subject)


describe.register(Check, check.document)
describe.register(Counterfactual, counterfactual.document)
describe.register(Forecast, forecast.document)
describe.register(Hotspots, hotspots.document)
describe.register(Placebo, placebo.document)
describe.register(Spillover, spillover_document)
describe.register(PolicyEffects, did_document)
describe.register(Transfer, geographies.transfer_document)
describe.register(CommonGeography, geographies.common_document)
describe.register(Ecological, ecological.document)


@describe.register
def _result(result: Result) -> Document:
    return _view(ResultView(result))


@describe.register
def _view(view: ResultView) -> Document:
    result = view.result
    atlas, models = Atlas(result), {result.model.name: result}
    impacts = impact_blocks(result)
    family = family_sections(result, atlas)
    if not result.summarised.impacts:
        impacts = _without_repeated_coefficients(impacts)
    if view.orders is not None:
        impacts.append(orders_table(result, view.orders))
    if view.spillover is not None:
        sentence, figure = describe_spillover(result, view.spillover)
        impacts += [sentence] if result.sample.places is None else [sentence, figure]
    facts = [*_data_facts(result), *method_facts(result), *fit_facts(result)]
    sections = [
        Section("", [Facts(facts), *atlas.outcome_figures()]),
        Section(
            "Coefficients", [coefficient_table(result)] if result.summarised.coefficients else []
        ),
        *family,
        Section("Impacts", impacts),
        Section("Tests", check_blocks(result)),
        Section("Residuals", [*atlas.residual_figures(models), *residual_charts(models, result)]),
        *_closing(result, result.notes),
    ]
    figures = [b.name for s in (*family, *sections[1:]) for b in s.blocks if isinstance(b, Figure)]
    main = "spillover" if view.spillover else next(iter(figures), "")
    return Document(title_of(result), result.formula, sections, main)


@describe.register
def _table(table: ModelTable) -> Document:
    results = list(table.models.values())
    # Beside a panel model, the others hold its weights once for every period.
    by_panel = sorted(results, key=lambda fit: not fit.model.is_panel)
    spatial = next((fit for fit in by_panel if fit.graph is not None), results[0])
    sections = [
        Section(
            "", [side_by_side(table.models, remarks=table.uneven), totals_figure(table.models)]
        ),
        Section("Data", [Facts(_data_facts(spatial))]),
        *_closing(spatial, table.notes),
    ]
    return Document("Models side by side", spatial.formula, sections, "totals")


@describe.register
def _analysis(analysis: Analysis) -> Document:
    best, name = analysis.best, analysis.recommended
    atlas = Atlas(best)
    compared = {key: analysis.models[key] for key in (next(iter(analysis.models)), name)}
    finding = _finding(analysis)
    tests = [
        *(tests_table(fit, f"Tests of {key}") for key, fit in compared.items() if key != name),
        *check_blocks(best, f"Tests of {name}"),
    ]
    reach = [] if analysis.reach is None else variogram_blocks(analysis.reach, best.sample)
    secondary = set(analysis.models) - {*compared, "lag", "error", "panel-lag", "panel-error"}
    estimates = side_by_side(analysis.models, name, secondary)
    spatial = [(key, f"{e.estimate:.3f}") for key, e in best.summarised.spatial.items()]
    verdicts, whole = analysis.verdicts, analysis.whole_verdicts
    facts = [*_data_facts(best), *method_facts(best), *spatial]
    impacts = impact_blocks(best)
    if len(analysis.models) == 1:
        impacts = _without_repeated_coefficients(impacts)
    ranked = [ranking(analysis.models)] if "aic" in best.summarised.fit else []
    sections = [
        Section("", [*verdict_headline(verdicts, whole), finding, Facts(facts)]),
        Section("Is each relationship real?", verdict_blocks(verdicts, whole, best)),
        Section("", [*atlas.outcome_figures(), *verdict_figures(verdicts, whole, name)]),
        Section("Models side by side", [*ranked, estimates] if len(analysis.models) > 1 else []),
        Section("Coefficients", [coefficient_table(best)] if len(analysis.models) == 1 else []),
        Section(f"Impacts in the {name} model", [*model_caveat(verdicts, impacts), *impacts]),
        *family_sections(best, atlas),
        Section("Do the weights matter?", sensitivity_blocks(analysis.sensitivity)),
        Section("Predicting held-out rows", _held_out(analysis.validation, best.n)),
        Section("Tests", tests),
        Section("How far the pattern reaches", reach),
        Section("Residuals", [*atlas.residual_figures(compared), *residual_charts(compared, best)]),
        *_closing(best, analysis.notes),
    ]
    main = "background" if "filter" in best.summarised.details else "impacts"
    return Document("Spatial regression report", best.formula, sections, main)


def _finding(analysis: Analysis) -> Finding:
    advice = analysis.recommendation
    label = "Recommended" if advice.adequate else "Use with caution"
    return Finding(f"{label}: {advice.model}", advice.finding, advice.reasons, not advice.adequate)


@describe.register
def _comparison(comparison: Comparison) -> Document:
    gaps = [*validation.difference_blocks(comparison), *validation.difference_figures(comparison)]
    places = [*validation.distance_figures(comparison), *validation.fold_figures(comparison)]
    notes = comparison.notes
    sections = [
        Section("", validation.score_blocks(comparison)),
        Section("Is the best model really better?", gaps),
        Section("Where the errors are", places),
        Section("Fold by fold", list(validation.fold_tables(comparison)), aside=True),
        Section("Notes", [Bullets(notes)] if notes else [], aside=True),
    ]
    formula = comparison.sample.design.encoder.formula
    return Document("Scores on held-out rows", formula, sections, "differences")


def _held_out(comparison: Comparison | None, rows: int) -> list[Block]:
    if comparison is None:
        return []
    used = comparison.sample.n
    part = [Paragraph(f"On {used:,} of the {rows:,} rows.")] if used < rows else []
    return [*part, *validation.score_blocks(comparison), *validation.distance_figures(comparison)]


def _without_repeated_coefficients(blocks: list[Block]) -> list[Block]:
    """Where nothing spills, the untitled table of impacts is the table of coefficients again."""
    return [block for block in blocks if not isinstance(block, Table) or block.title]


def _data_facts(result: Result) -> list[tuple[str, str]]:
    facts = [("Rows", f"{result.n:,}"), ("Dropped", f"{sum(result.dropped.values()):,}")]
    if (graph := result.graph) is not None:
        facts += [
            ("Weights", graph.label),
            ("Links", f"{graph.links:,}"),
            ("Islands", f"{len(graph.islands):,}"),
            ("Components", f"{graph.components:,}"),
        ]
    return facts


def _closing(result: Result, notes: Sequence[str]) -> list[Section]:
    rows = [Row([reason, f"{count:,}"]) for reason, count in result.dropped.items()]
    dropped = Table([Column("Reason", numeric=False), Column("Rows")], rows)
    return [
        areas_not_people(result.sample),
        Section("What was dropped", [dropped] if rows else [], aside=True),
        Section("Notes", [Bullets(notes)] if notes else [], aside=True),
    ]
