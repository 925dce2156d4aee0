"""Engineered features, which are learned from the training rows alone."""
