"""Geographically weighted regression, at one scale or at one for each term."""
