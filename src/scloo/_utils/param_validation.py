"""Validation of scalar parameters."""

from __future__ import annotations

from collections.abc import Collection
from numbers import Integral

import numpy as np

from scloo._utils.messages import format_choice_error

# Upper limits: far above practical values, and below those that would exhaust memory during setup.
PARAMETER_LIMITS = {
    **dict.fromkeys(("n_neighbors", "cn_neighbors", "n_reseeds", "n_starts", "n_runs", "n_iterations"), 1000),
    **dict.fromkeys(("n_folds", "n_resamples", "n_bootstraps", "n_epochs", "n_jobs", "sizes"), 10_000),
    "n_matrix_cells": 20_000,
    "max_iterations": 1_000_000,
}
# Exclusive upper bound of NumPy's legacy seeds, which Scanpy uses.
_SEED_LIMIT = 2**32


def check_count(argument: str, value: object, *, min_value: int = 1, optional: bool = False) -> None:
    """Raise unless `value` is an integer from `min_value` to `PARAMETER_LIMITS[argument]`, if that is defined."""
    if value is None and optional:
        return
    from sklearn.utils import check_scalar  # slow to import, and not needed in worker processes

    # `check_scalar` accepts a bool as an integer, and its type error omits the value.
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"`{argument}` must be an integer, not {value!r}.")
    check_scalar(value, f"`{argument}`", Integral, min_val=min_value, max_val=PARAMETER_LIMITS.get(argument))


def check_choice(argument: str, value: object, choices: Collection[str]) -> None:
    """Raise unless `value` is in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(format_choice_error(argument, value, choices))


def check_flag(argument: str, value: object) -> None:
    """Raise unless `value` is a boolean."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"`{argument}` must be True or False, not {value!r}.")


def resolve_seed(rng: object) -> int:
    """Convert `rng` to an integer seed that can be stored and passed to Scanpy as `random_state`."""
    if rng is None or isinstance(rng, np.random.Generator | np.random.SeedSequence | np.random.BitGenerator):
        return int(np.random.default_rng(rng).integers(_SEED_LIMIT))
    if isinstance(rng, bool) or not isinstance(rng, Integral) or int(rng) < 0:
        raise TypeError(f"`rng` must be a non-negative integer, a NumPy Generator or None, not {rng!r}.")
    return int(rng) if int(rng) < _SEED_LIMIT else resolve_seed(np.random.default_rng(int(rng)))
