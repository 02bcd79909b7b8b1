"""Validation and defaults of the `sizes` and `resolutions` arguments."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from scloo._utils.param_validation import check_count
from scloo.methods._base import Method
from scloo.methods._tuning import get_tuning

# A geometric grid with ratio 1.6; coarser at the low end, where the clustering changes little.
DEFAULT_RESOLUTIONS = (0.002, 0.01, 0.025, 0.06, 0.1, 0.16, 0.25, 0.4, 0.6, 1.0, 1.6, 2.5)
EXTENDED_RESOLUTIONS = (4.0, 6.0, 10.0, 16.0, 25.0, 40.0)
MAX_GRID_LENGTH = 500
_MAX_RESOLUTION = 10_000
# The step of the default size grid is the current size divided by this.
_SIZE_STEP_DIVISOR = 5


@dataclass(frozen=True)
class ParameterGrid:
    """The validated `sizes` and `resolutions` of a run, in ascending order."""

    sizes: tuple[int, ...]  # empty: selected from the data
    resolutions: tuple[float, ...] | None  # None: one is searched for each size
    is_default: bool  # neither the arguments nor the protocol set sizes or resolutions


def resolve_grid(
    sizes: Any, resolutions: Any, methods: Iterable[Method], default_sizes: Iterable[int], max_size: int
) -> ParameterGrid:
    """Validate the `sizes` and `resolutions` arguments against `methods`, and apply the defaults that need no data.

    `default_sizes` are the protocol's. `max_size` is the number of cells in the smallest fold.
    """
    grid_sizes = tuple([size for size in default_sizes if size <= max_size] if sizes is None else parse_sizes(sizes))
    if grid_sizes and grid_sizes[-1] > max_size:
        raise ValueError(
            f"max(`sizes`)={grid_sizes[-1]} must be <= the number of cells in the smallest fold ({max_size}). "
            "Decrease `sizes` or `leave_out`."
        )
    tunings = [get_tuning(method) for method in methods]
    if sizes is not None and not any(tuning.accepts_sizes for tuning in tunings):
        raise ValueError("`sizes` is for methods that take a number of clusters, but `methods` has none. Omit `sizes`.")
    if resolutions is None:
        return ParameterGrid(grid_sizes, None if grid_sizes else DEFAULT_RESOLUTIONS, is_default=not grid_sizes)
    grid_resolutions = tuple(parse_resolutions(resolutions))
    if not any(tuning.accepts_resolutions for tuning in tunings):
        raise ValueError("`resolutions` is for graph methods, but `methods` has none. Add 'leiden', or pass `sizes`.")
    if sizes is not None and all(tuning.accepts_resolutions for tuning in tunings):
        raise ValueError("`sizes` and `resolutions` conflict, as `methods` has only graph methods. Pass one of them.")
    return ParameterGrid(grid_sizes, grid_resolutions, is_default=False)


def _parse_numbers(argument: str, raw_values: Any) -> list[float]:
    """Return a scalar or an iterable as sorted, distinct, finite floats. `argument` is the name used in errors."""
    values = (
        [raw_values]
        if isinstance(raw_values, str) or not np.iterable(raw_values)
        else list(islice(raw_values, MAX_GRID_LENGTH + 1))
    )
    if len(values) > MAX_GRID_LENGTH:
        raise ValueError(f"`{argument}` has more values than the limit of {MAX_GRID_LENGTH}. Pass fewer values.")
    if not values:
        raise ValueError(f"`{argument}` is empty. Pass at least one value, or None for the default.")
    for value in values:
        if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
            raise TypeError(f"`{argument}` must hold finite numbers, not {value!r}.")
    # Round to 7 significant digits, so that 0.1 * 3 and float32(0.3) both equal 0.3.
    return sorted({float(f"{value:.7g}") for value in values})


def parse_sizes(sizes: Any) -> list[int]:
    """Validate `sizes`, and return its distinct values in ascending order."""
    values = _parse_numbers("sizes", sizes)
    if values[0] < 2 or not all(value.is_integer() for value in values):
        raise ValueError(f"`sizes` are numbers of clusters and must be integers >= 2, but include {values[:8]}.")
    check_count("sizes", int(values[-1]))
    return [int(value) for value in values]


def parse_resolutions(resolutions: Any) -> list[float]:
    """Validate `resolutions`, and return its distinct values in ascending order."""
    values = _parse_numbers("resolutions", resolutions)
    if values[0] <= 0 or values[-1] > _MAX_RESOLUTION:
        raise ValueError(
            f"`resolutions` must be above 0 and at most {_MAX_RESOLUTION:,}, "
            f"but range from {values[0]:g} to {values[-1]:g}."
        )
    return values


def make_size_grid(max_size: int) -> list[int]:
    """Return the sizes from 2 to `max_size`: every size up to 10, then steps of about 20%."""
    sizes = [2]
    while sizes[-1] < max_size:
        sizes.append(min(max_size, sizes[-1] + max(1, sizes[-1] // _SIZE_STEP_DIVISOR)))
    return sizes
