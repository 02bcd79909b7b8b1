"""Process-independent representations of parameter values, for deriving seeds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np


def make_seed_key(value: Any) -> object:
    """Convert `value` to nested built-in values whose `repr` is the same in every process.

    Functions, estimators and other objects contribute only their name, as their `repr` may contain a memory address.
    """
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, list | tuple):
        return tuple(map(make_seed_key, value))
    if isinstance(value, Mapping):
        return sorted(map(make_seed_key, value.items()), key=repr)
    if isinstance(value, set | frozenset):
        return sorted(map(make_seed_key, value), key=repr)
    return getattr(value, "seed_key", None) or getattr(value, "__name__", type(value).__name__)
