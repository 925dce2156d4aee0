"""Regressions whose coefficients and variance differ between the regimes of a column."""
