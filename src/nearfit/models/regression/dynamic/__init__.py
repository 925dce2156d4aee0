"""Panels whose outcome depends on its own past, and on that of its neighbours."""
