"""Ensembles of regression trees, kept as plain arrays."""
