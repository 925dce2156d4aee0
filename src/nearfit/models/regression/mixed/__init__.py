"""Random effects: intercepts of groups, or of a panel's units, that share a normal law."""
