"""What a stack adds to a report."""

from nearfit.models.result import Result
from nearfit.report.describe.maps import Atlas
from nearfit.report.document import Column, Figure, Row, Section, Table
from nearfit.report.figures import Drawing, Intervals
from nearfit.report.wording import number
from nearfit.stats.inference import Quantity

_MEANING = (
    "Scores are out-of-fold. A weak member can earn weight by erring differently from the rest; "
    "one with no weight is dropped."
)


def sections(result: Result, atlas: Atlas) -> list[Section]:
    members, fit = result.summarised.details["members"], result.summarised.fit
    rows = [
        Row([name, f"{own['weight']:.3f}", f"{own['r2']:.3f}", number(own["rmse"])])
        for name, own in members.items()
    ]
    rows.append(Row(["stack", "", f"{fit['r2']:.3f}", number(fit["rmse"])], ruled=True))
    columns = [Column("Member", numeric=False), Column("Weight"), Column("r2"), Column("RMSE")]
    bars = Intervals(
        {
            label: {name: Quantity(own[key]) for name, own in members.items()}
            for label, key in (("Weight", "weight"), ("r2", "r2"))
        }
    )
    figure = Figure("members", "The members' weights", lambda: Drawing([bars], _MEANING))
    return [Section("Members", [Table(columns, rows, note=_MEANING), figure])]
