"""Predicting from any regression."""
