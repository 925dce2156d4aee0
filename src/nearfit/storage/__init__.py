"""Saved models: one zip of versioned JSON and arrays, described in docs/saved-models.md."""
