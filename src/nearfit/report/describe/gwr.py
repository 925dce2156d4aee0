"""The spread of each local coefficient, and its map."""

from functools import partial

import numpy as np

from nearfit.models.local.gwr.fitted import VARIES, WindowedFit
from nearfit.models.result import Result
from nearfit.numerics.arrays import Floats
from nearfit.report import colours
from nearfit.report.describe.maps import Atlas
from nearfit.report.document import Block, Column, Figure, Paragraph, Row, Section, Table
from nearfit.report.figures import Drawing, Map
from nearfit.report.wording import number, p_value

_CHOSEN = {"aicc": "chosen by AICc", "cv": "chosen by cross-validation", None: "as given"}
_ERRORS = {
    "calibrated": "allows for spatially correlated errors",
    "classical": "takes the errors as independent",
}
_SCALES = {
    "poisson": " Each window has a Poisson regression, so slopes are logs of rate ratios.",
    "binomial": " Each window has a logistic regression, so slopes are logs of odds ratios.",
}
_SPREAD = {
    "global": "Global",
    "min": "Min",
    "q1": "Q1",
    "median": "Median",
    "q3": "Q3",
    "max": "Max",
}


def sections(result: Result, atlas: Atlas) -> list[Section]:
    fit = result.state
    assert isinstance(fit, WindowedFit)
    unit = "numbers of nearest rows" if fit.adaptive else "distances"
    window = f"The kernel is {fit.kernel}. Bandwidths are {unit}, {_CHOSEN[fit.criterion]}."
    window += _SCALES.get(result.summarised.details.get("family", ""), "")
    blocks: list[Block] = [Paragraph(window), _spread_table(result), _evidence_table(result, fit)]
    terms = list(enumerate(fit.sample.names))
    blocks += [
        Figure(f"coef.{name}", f"Local coefficient of {name}", partial(_coefficient, fit, atlas, j))
        for j, name in terms[1:] + terms[:1]
    ]
    spread = "variance" if fit.pearson is None else "deviance"
    r2 = f"The share of the outcome's {spread} in each window that the fit explains."
    vif = "The largest variance inflation factor in each window. Above 10 is high."
    blocks += [
        Figure("local_r2", "Local r2", lambda: _plain(atlas, fit.local_r2, r2)),
        Figure("local_vif", "Local collinearity", lambda: _plain(atlas, fit.local_vif, vif)),
    ]
    return [Section("Local coefficients", blocks)]


def _spread_table(result: Result) -> Table:
    rows = [
        Row([name, *(number(spread[key], 3) for key in _SPREAD)])
        for name, spread in result.summarised.details["local_coefficients"].items()
    ]
    columns = [Column(title, secondary=key in ("q1", "q3")) for key, title in _SPREAD.items()]
    note = "How the estimates spread over the sites. This is not a confidence interval."
    return Table([Column("Term", numeric=False), *columns], rows, note=note)


def _evidence_table(result: Result, fit: WindowedFit) -> Table:
    spreads, rows = result.summarised.details["local_coefficients"], []
    for (name, spread), bandwidth in zip(spreads.items(), fit.bandwidths, strict=True):
        test = result.diagnostics.tests.get(VARIES + name)
        cells = [
            number(bandwidth, 1 if fit.adaptive else 4),
            f"{spread['critical_t']:.2f}",
            f"{spread['significant']:.0%}",
            p_value(test.p if test else None),
        ]
        rows.append(Row([name, *cells]))
    titles = ("Bandwidth", "Critical t", "Sites significant", "Varies: p")
    note = (
        f"Significance is at 5%, corrected for testing many sites, and {_ERRORS[fit.errors]}. A "
        "small p says that the coefficient differs from place to place; without it, the map may "
        "show only noise."
    )
    return Table([Column("Term", numeric=False), *map(Column, titles)], rows, note=note)


def _coefficient(fit: WindowedFit, atlas: Atlas, j: int) -> Drawing:
    shown = atlas.shapes.positions
    values, clear = fit.coefficients[shown, j], fit.significant[shown, j]
    caption = "Grey sites cannot be told from zero, after correcting for testing many sites."
    return _drawing(atlas, values, _muted(values, clear, "not significant"), caption)


def _plain(atlas: Atlas, values: Floats, caption: str) -> Drawing:
    shown = values[atlas.shapes.positions]
    return _drawing(atlas, shown, _muted(shown, np.isfinite(shown), "undefined"), caption)


def _muted(values: Floats, clear: np.ndarray, label: str) -> colours.Classes:
    """Classes of the ``clear`` values, and one faint class for the rest."""
    if clear.all():
        return colours.sequential(values)
    codes, legend = np.zeros(len(values), dtype=np.intp), [(label, colours.FAINT)]
    if clear.any():
        classes = colours.sequential(values[clear])
        codes[clear], legend = classes.codes + 1, legend + classes.legend
    return colours.Classes(codes, legend)


def _drawing(atlas: Atlas, values: Floats, classes: colours.Classes, caption: str) -> Drawing:
    text = f"Darker is higher. {caption} {atlas.shapes.remark}".strip()
    return Drawing([Map(atlas.shapes, values, classes)], text)
