"""The analysis of a formula with instruments, whose models have no likelihood to compare."""

from nearfit.models.regression.checks.instruments import WEAK
from nearfit.models.result import Result
from nearfit.workflows.analysis import evidence
from nearfit.workflows.analysis.evidence import DECISIVE, p_text
from nearfit.workflows.analysis.kind import Kind
from nearfit.workflows.findings import Recommendation

CANDIDATES = ("ols", "lag-iv", "error-gmm", "sac-gmm")
_MEANINGS = {"lag-iv": "lag", "error-gmm": "error", "sac-gmm": "sac"}


class Instrumented(Kind):
    def recommend(self) -> Recommendation:
        """Keep those of rho and lambda that the widest model finds."""
        usable = {name: fit for name, fit in self.results.items() if not evidence.at_bound(fit)}
        name, reasons = next(iter(self.results)), []
        if widest := next((each for each in ("sac-gmm", "lag-iv") if each in usable), None):
            # Calibrated errors allow for the very dependence that is being looked for.
            summary = usable[widest].summarised
            spatial = {key: summary.textbook.get(key, e) for key, e in summary.spatial.items()}
            found = {key for key, e in spatial.items() if e.p is not None and e.p < DECISIVE}
            figures = (f"{key} is {e.estimate:.3f} ({p_text(e)})" for key, e in spatial.items())
            test = "its textbook test" if summary.textbook else "its test"
            reasons.append(f"In {widest}, {' and '.join(figures)}; each must pass {test} at 1%.")
            name = next((n for n, f in usable.items() if {*f.summarised.spatial} == found), widest)
        else:
            reasons.append("No spatial lag can be fitted beside these effects and instruments.")
        best = self.results[name]
        left, correlated = _leftover(best)
        doubts = _doubts(best)
        if correlated and not evidence.allows_for_space(best):
            doubts.append("The standard errors ignore that. Try `errors=calibrated`.")
        finding = "Use two-stage least squares, with no spatial terms."
        if name in _MEANINGS:
            finding = evidence.use(best, _MEANINGS[name])
        return Recommendation(name, finding, (*reasons, *left, *doubts), not doubts)


def _leftover(fit: Result) -> tuple[list[str], bool]:
    """What is known of correlation that the model leaves in its errors, and whether it has any."""
    if "lambda" in fit.summarised.spatial:
        return [], False
    if reason := evidence.untestable(fit):
        return [reason], False
    if test := fit.diagnostics.tests.get("anselin_kelejian"):
        found = "are" if test.p < DECISIVE else "do not seem"
        return [f"Neighbours' errors {found} related ({p_text(test)})."], test.p < DECISIVE
    return [evidence.read_residuals(fit)], evidence.pattern_left(fit)


def _doubts(fit: Result) -> list[str]:
    doubts = []
    for key, test in fit.diagnostics.tests.items():
        kind, _, term = key.partition(".")
        if kind == "first_stage" and test.statistic < WEAK:
            doubts.append(f"The instruments for {term} are weak (F = {test.statistic:.3g}).")
        if kind == "overidentification" and test.p < DECISIVE:
            doubts.append(f"The instruments contradict each other ({p_text(test)}).")
    return doubts
