"""The tests of a fit, each with a reading in plain words."""

from dataclasses import dataclass

from nearfit.models.result import Result
from nearfit.report.describe.estimates import estimate_cells, estimate_table
from nearfit.report.document import Block, Column, Row, Table
from nearfit.report.wording import number, p_value
from nearfit.stats.inference import Test

SIGNIFICANT = 0.05
_HIGH_INFLATION = 10
_FAINT = 0.1


@dataclass(frozen=True)
class Reading:
    """A test's label, and what it is evidence of when it rejects."""

    label: str
    evidence_of: str


_ERROR, _LAG, _WX = "correlated errors", "an outcome lag", "effects of neighbours' traits"
_UNEVEN = "unequal error variance"
READINGS = {
    "moran": Reading("Moran's I", "spatial pattern in the residuals"),
    "lm_error": Reading("LM error", _ERROR),
    "lm_lag": Reading("LM lag", _LAG),
    "robust_lm_error": Reading("Robust LM error", f"{_ERROR}, given a lag"),
    "robust_lm_lag": Reading("Robust LM lag", f"{_LAG}, given {_ERROR}"),
    "sarma": Reading("LM lag and error", f"{_LAG} or {_ERROR}"),
    "lm_wx": Reading("LM WX", _WX),
    "robust_lm_wx": Reading("Robust LM WX", f"{_WX}, given a lag"),
    "robust_lm_lag_durbin": Reading("Robust LM lag (WX)", f"{_LAG}, given neighbours' traits"),
    "lm_durbin": Reading("LM Durbin", f"{_LAG} or {_WX}"),
    "lm_durbin_error": Reading("LM Durbin error", f"{_ERROR} or {_WX}"),
    "lm_lag_origin_free": Reading("LM lag, origin-free", f"{_LAG}, whatever the outcome's zero"),
    "robust_lm_lag_origin_free": Reading(
        "Robust LM lag, origin-free", f"{_LAG}, given {_ERROR}, whatever the outcome's zero"
    ),
    "robust_lm_error_origin_free": Reading(
        "Robust LM error, origin-free", f"{_ERROR}, given a lag, whatever the outcome's zero"
    ),
    "breusch_pagan": Reading("Breusch-Pagan", _UNEVEN),
    "koenker": Reading("Koenker", f"{_UNEVEN}, even if errors are not normal"),
    "jarque_bera": Reading("Jarque-Bera", "errors that are not normal"),
    "overdispersion": Reading("Overdispersion (z)", "more variance than Poisson or binomial"),
    "lr": Reading("Likelihood ratio", "a better fit with the spatial parameter"),
    "wald": Reading("Wald", "a spatial parameter other than zero"),
    "hausman": Reading("Spatial Hausman", "a misspecified error model"),
    "random": Reading("Random effects (LR)", "groups that differ"),
    "mundlak": Reading("Mundlak", "random effects that are related to the terms"),
    "anselin_kelejian": Reading("Anselin-Kelejian", f"{_ERROR} left after the lag"),
    "first_stage": Reading("First-stage F", "relevant instruments"),
    "weak_instruments": Reading("Effective F", "instruments that are not weak"),
    "anderson_rubin": Reading("Anderson-Rubin", "an effect, however weak the instruments"),
    "overidentification": Reading("Overidentification", "invalid instruments or a missing term"),
    "chow": Reading("Chow", "a difference between regimes"),
    "chow_slopes": Reading("Chow, all slopes", "a difference between regimes"),
    "serial": Reading("Serial correlation", "errors that persist within a unit"),
    "lm_residual": Reading("LM residual", f"{_ERROR} left after the lag"),
}
_LM_TESTS = ("lm_error", "lm_lag", "robust_lm_error", "robust_lm_lag")
_VARIANTS = {
    "sandwich": "The sandwich LM tests allow unequal variance and correlation within a unit.",
    "splm": "Those marked splm allow neither, and are what slmtest in R's splm reports.",
}


def variant_of(result: Result, key: str) -> str | None:
    """Which form an LM test has, where absorbed effects give it more than one."""
    if "absorbed" not in result.summarised.details or key.removesuffix("_splm") not in _LM_TESTS:
        return None
    return "splm" if key.endswith("_splm") else "sandwich"


def check_blocks(result: Result, title: str = "") -> list[Block]:
    """The tests, the collinear terms and the rows that decide a result alone."""
    tables = (tests_table(result, title), _inflation_table(result), _decisive_table(result))
    return [table for table in tables if table.rows]


def tests_table(result: Result, title: str) -> Table:
    columns = [
        Column("Test", numeric=False),
        *map(Column, ("Statistic", "df", "p")),
        Column(f"Reading at {SIGNIFICANT:.0%}", numeric=False),
    ]
    tests = result.diagnostics.tests
    variants, moran = {key: variant_of(result, key) for key in tests}, tests.get("moran")
    note = [words for variant, words in _VARIANTS.items() if variant in variants.values()]
    if moran and moran.p < SIGNIFICANT and abs(moran.statistic) < _FAINT:
        note += ["With many rows a faint pattern is significant: judge Moran's I by its size too."]
    rows = [_row(key, test, variants[key]) for key, test in tests.items()]
    return Table(columns, rows, title, " ".join(note))


def _row(key: str, test: Test, variant: str | None) -> Row:
    reading = READINGS.get(key, Reading(key, f"a departure from: {test.null}"))
    if variant:
        usual = READINGS[key.removesuffix("_splm")]
        reading = Reading(f"{usual.label} ({variant})", usual.evidence_of)
    kind, _, subject = key.partition(".")
    if subject and kind in READINGS:
        reading = Reading(f"{READINGS[kind].label}, {subject}", READINGS[kind].evidence_of)
    if key.startswith("varies."):
        reading = Reading(f"Variation of {key.partition('.')[2]}", "a coefficient that varies")
    verdict = "Evidence" if test.p < SIGNIFICANT else "No evidence"
    words = f"{verdict} of {reading.evidence_of}" if p_value(test.p) else "Could not be computed"
    df = "" if test.df is None else f"{test.df:g}"
    return Row([reading.label, number(test.statistic), df, p_value(test.p), words])


def _inflation_table(result: Result) -> Table:
    inflation = result.diagnostics.vif
    return Table(
        [Column("Term", numeric=False), Column("Variance inflation")],
        [Row([term, number(vif, 3)]) for term, vif in inflation.items() if vif > _HIGH_INFLATION],
        "Terms that move together",
        f"Above {_HIGH_INFLATION}, a term is hard to tell apart from the others. "
        "That is expected of a variable and its own square or interactions.",
    )


def _decisive_table(result: Result) -> Table:
    rows = [
        Row([decisive.row, term, *estimate_cells(estimate)])
        for decisive in result.diagnostics.decisive
        for term, estimate in decisive.without.items()
    ]
    return estimate_table(["Without", "Term"], rows, "Rows that decide a result alone")
