"""Lasso, ridge and elastic net inside the lag and error models."""
