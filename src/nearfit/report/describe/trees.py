"""What tree models add to a report."""

from nearfit.models.result import Result
from nearfit.report.describe.maps import Atlas
from nearfit.report.document import Block, Column, Facts, Figure, Row, Section, Table
from nearfit.report.figures import Drawing, Intervals
from nearfit.stats.inference import Quantity

_MOST_TERMS = 15
_MEANING = (
    "Each term's share of the fall in squared error over all splits. It says what the trees used, "
    "not what causes the outcome, and it favours terms with many distinct values."
)


def sections(result: Result, atlas: Atlas) -> list[Section]:
    details = result.summarised.details
    shares = list(details["importance"].items())
    if len(rest := shares[_MOST_TERMS:]) > 1:
        shares[_MOST_TERMS:] = [(f"({len(rest)} others)", sum(share for _, share in rest))]
    rows = [Row([term, f"{share:.1%}"]) for term, share in shares]
    bars = Intervals({"Share": {term: Quantity(share) for term, share in shares}})
    sizes = [(key.title(), f"{details[key]:,}") for key in ("trees", "leaves") if key in details]
    blocks: list[Block] = [
        *([Facts(sizes)] if sizes else []),
        Table(
            [Column("Term", numeric=False), Column("Importance")], rows, note=_MEANING, drawn=True
        ),
        Figure("importance", "Importance of each term", lambda: Drawing([bars], _MEANING)),
    ]
    return [Section("What the trees use", blocks)]
