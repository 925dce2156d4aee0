"""The main job: fit the models that suit the data, test them, and recommend one."""

from nearfit.workflows.analysis.runner import analyze

__all__ = ["analyze"]
