"""Conditional autoregressions: Gaussian by maximum likelihood, and counts by MCMC."""
