"""Determinants, solves and traces of I - a W."""
