"""Difference in differences, for a policy that may reach untreated neighbours."""
