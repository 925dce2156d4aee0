"""Spatial filters: functions of place that soak up a smooth background."""
