"""Models that learn their own form: trees, features, stacks and auto."""
