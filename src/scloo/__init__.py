"""Select and validate clusterings of single-cell data."""

from __future__ import annotations

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from types import ModuleType

    from scloo import get, methods, metrics, pl, pp, tl

__all__ = ["get", "methods", "metrics", "pl", "pp", "tl"]
__version__ = version("scloo")


# Subpackages are imported lazily, so that a worker process imports only the modules that it runs.
def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module 'scloo' has no attribute {name!r}")
    return import_module(f"scloo.{name}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
