"""Every kind of standard errors, for every estimator."""
