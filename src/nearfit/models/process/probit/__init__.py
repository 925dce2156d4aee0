"""The spatial lag probit."""
