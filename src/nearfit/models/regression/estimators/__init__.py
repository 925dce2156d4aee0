"""One module an estimator. Each fits a problem, and gives an Quantity."""
