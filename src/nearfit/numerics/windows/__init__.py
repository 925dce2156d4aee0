"""Regressions in moving windows and in cohorts."""
