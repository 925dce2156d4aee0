"""What engineered features add to their learner's report."""

from typing import cast

from nearfit.models.learners.features.featured import FeaturedFit
from nearfit.models.result import Result
from nearfit.report.describe.families import family_sections
from nearfit.report.describe.maps import Atlas
from nearfit.report.document import Paragraph, Section


def sections(result: Result, atlas: Atlas) -> list[Section]:
    state = cast(FeaturedFit, result.state)
    learner = Result(state.model.learner, state.part)
    listed = Paragraph(f"Added to the formula: {', '.join(state.names)}.")
    return [*family_sections(learner, atlas), Section("Engineered features", [listed])]
