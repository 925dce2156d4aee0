"""Tests of a fitted regression."""
