"""Count and binary outcomes: their distributions, solver and predictions."""
