"""Regression on data that has a location.

The public names are listed in ``__init__.pyi``. They are imported when first used, so that the
command line starts at once.
"""

import ast
from importlib import import_module
from typing import Any

with open(__file__ + "i", encoding="utf-8") as _stub:
    _MODULE_OF = {
        alias.name: str(line.module)
        for line in ast.parse(_stub.read()).body
        if isinstance(line, ast.ImportFrom)
        for alias in line.names
    }
__all__ = [*_MODULE_OF]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("nearfit")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'nearfit' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)
