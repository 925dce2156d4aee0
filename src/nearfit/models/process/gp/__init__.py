"""Gaussian processes and kriging: a linear trend, a correlated field and a nugget."""
