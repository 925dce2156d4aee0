"""The regression core: terms, absorbed effects, an estimator, and all that follows from it."""
