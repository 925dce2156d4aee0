"""One regression for each target, on the rows near it."""
