"""Bringing the manifest of an older file up to today's format."""

from collections.abc import Callable
from typing import Any

from nearfit.errors import DataError

Manifest = dict[str, Any]

FORMAT = "nearfit-model"
# The first step turns version 1 into version 2, and so on; adding one raises the version.
STEPS: tuple[Callable[[Manifest], Manifest], ...] = ()
VERSION = len(STEPS) + 1


def migrate(manifest: Manifest) -> Manifest:
    version = manifest["version"]
    if type(version) is not int or version < 1:
        raise ValueError("its version is not a number from 1")
    if version > VERSION:
        raise DataError(
            f"It comes from a newer nearfit (format version {version}; this release reads up to "
            f"{VERSION}). Upgrade nearfit to open it."
        )
    for step in STEPS[version - 1 :]:
        manifest = step(manifest)
    return manifest
