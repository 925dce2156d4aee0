"""Drift and diffusion: what a row's own traits explain, and what its surroundings add."""
