"""Kriging and likelihoods of Gaussian fields."""
