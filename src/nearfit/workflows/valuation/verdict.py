"""The evidence in plain words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isfinite

from nearfit.stats.ratio_study import IAAO_RANGES, Ratios
from nearfit.workflows.valuation.studies import CARRIED, SOUND, Study
from nearfit.workflows.valuation.trials import ELSEWHERE, LATER, Score

_COVERAGE_SLACK = 0.05
_OPENINGS = {LATER: "On later sales than it had seen", ELSEWHERE: "In areas where it saw no sale"}


@dataclass(frozen=True)
class ValuationVerdict:
    sound: bool
    finding: str
    reasons: list[str]


def judge(
    scores: Sequence[Score],
    splits: Sequence[str],
    studies: Mapping[str, Study],
    level: float,
    assessed: str | None,
    published: bool,
) -> ValuationVerdict:
    """``splits`` are those in which the chosen model was scored; its score comes first in each."""
    reasons, faults = [], []
    fine = 0 if published else 1  # A published figure has a decimal less.
    for split in splits:
        own, *rivals = (score for score in scores if score.split == split)
        off = own.median_ratio - 1
        others = " and ".join(f"{rival.cod:.{fine}f} for {rival.model}" for rival in rivals)
        reasons.append(
            f"{_OPENINGS[split]}, the model's values ran {abs(off):.{fine}%} "
            f"{'high' if off > 0 else 'low'} and scattered by {own.cod:.{fine}f}% (the COD"
            f"{others and '; ' + others}). Its {level:.0%} intervals held {own.coverage:.0%} of "
            "the prices."
        )
        where = "for later sales" if split == LATER else "in new areas"
        chance = 2 * (level * (1 - level) / own.n) ** 0.5
        if own.coverage < level - max(_COVERAGE_SLACK, chance):
            faults.append(f"the intervals are too narrow {where}")
        if not IAAO_RANGES["median_ratio"][0] <= own.median_ratio <= IAAO_RANGES["median_ratio"][1]:
            faults.append(f"values run {'high' if off > 0 else 'low'} {where}")
        faults += [
            f"{rival.model} does better {where}"
            for rival in rivals
            if rival.rmse_gap is not None and (rival.rmse_gap.high or 0) < 0
        ]
    for name, study in studies.items():
        group = study.judged
        found = _shortfalls(group.ratios)
        who = "The held-out values" if name == "model" else f"The assessments in {assessed}"
        r = group.ratios
        figures = [("COD", r.cod, fine), ("PRD", r.prd, fine + 2), ("PRB", r.prb, fine + 2)]
        said = [f"{k} {e.estimate:.{digits}f}" for k, e, digits in figures if isfinite(e.estimate)]
        listed = " and ".join(filter(None, [", ".join(said[:-1]), said[-1]]))
        reasons.append(
            f"{who} have a median ratio of {r.median_ratio.estimate:.2f}, "
            f"{listed}{', suspect sales aside' * (group.name == SOUND)}: "
            f"{'; '.join(found) or 'none is clearly outside the IAAO range'}."
        )
        for carried in (group.ratios for group in study.overall if group.name == CARRIED):
            reasons[-1] += (
                " That is against prices as recorded. Against prices at the valuation date, the "
                f"median ratio is {carried.median_ratio.estimate:.2f}: "
                f"{'; '.join(_shortfalls(carried)) or 'none is clearly outside the range'}."
            )
        faults += found if name == "model" else []
    if not splits or "model" not in studies:
        faults.append("there are too few sales to test the values")
    if faults:
        text = "; ".join(faults)
        return ValuationVerdict(False, f"{text[0].upper()}{text[1:]}.", reasons)
    finding = "On held-out sales, no figure is clearly outside the IAAO's range for housing."
    return ValuationVerdict(True, finding, reasons)


def _shortfalls(ratios: Ratios) -> list[str]:
    outside = {name for name in IAAO_RANGES if ratios.standing(name) == "outside"}
    found = []
    if "median_ratio" in outside:
        found.append(
            f"values run {'above' if ratios.median_ratio.estimate > 1 else 'below'} prices"
        )
    if "cod" in outside:
        found.append(
            "values scatter more than the IAAO allows for housing"
            if ratios.cod.estimate > IAAO_RANGES["cod"][1]
            else "values follow prices so closely that they may have seen them"
        )
    leanings = {
        name.upper(): regressive
        for name, regressive in (("prb", ratios.prb.estimate < 0), ("prd", ratios.prd.estimate > 1))
        if name in outside
    }
    for regressive in dict.fromkeys(leanings.values()):
        way = "high" if regressive else "low"
        by = " and ".join(name for name, own in leanings.items() if own == regressive)
        found.append(f"cheap properties are valued {way} against dear ones, by the {by}")
    return found
