"""Conversion of non-negative expression matrices to a common total per cell and logarithm base."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from scloo._input.matrices import read_rows, sample_probe_cells
from scloo._utils.arrays import safe_divide
from scloo._utils.types import Floats, Matrix

_LOG_BASES = (math.e, 2.0, 10.0)
# Relative error allowed for rounding and for genes filtered after normalization. A wrong base exceeds it by far.
_BASE_TOLERANCE = 0.01
# Another base replaces the default only if it reduces the error by this factor.
_MIN_ERROR_REDUCTION = 2
# Log values within this absolute tolerance are considered equal.
_VALUE_TOLERANCE = 1e-5


def infer_log_base(matrix: Matrix, default: float) -> float:
    """Return the base of the logged `matrix`, or `default` if the values do not determine it.

    In the correct base, either all cells have equal totals, or a cell's two lowest values are those of 1 and 2 counts.
    """
    rows = read_rows(matrix, sample_probe_cells(matrix.shape[0]))
    lowest = np.where(rows > 0, rows, np.inf).min(axis=1)
    second_lowest = np.where(rows > lowest[:, None] + _VALUE_TOLERANCE, rows, np.inf).min(axis=1)
    is_usable = np.isfinite(second_lowest)
    if not is_usable.any():
        return default
    errors = {}
    for base in (default, *_LOG_BASES):
        totals = (base ** rows[is_usable] - 1).sum(axis=1)
        count_ratios = (base ** second_lowest[is_usable] - 1) / (base ** lowest[is_usable] - 1)
        errors[base] = min(np.median(np.abs(totals / np.median(totals) - 1)), np.median(np.abs(count_ratios / 2 - 1)))
    best_base = min(errors, key=errors.__getitem__)
    return best_base if errors[best_base] < min(_BASE_TOLERANCE, errors[default] / _MIN_ERROR_REDUCTION) else default


def match_log_base(logged: Matrix, linear: Matrix) -> float:
    """Return the base of the cells in `logged`; if their values leave it open, the one that gives `linear`'s totals."""
    target_sum = np.mean(linear.sum(axis=1))
    errors = {base: abs(np.log(np.mean(invert_log1p(logged, base).sum(axis=1)) / target_sum)) for base in _LOG_BASES}
    return infer_log_base(logged, min(errors, key=errors.__getitem__))


def invert_log1p(matrix: Matrix, base: float | None) -> Matrix:
    """Invert `log1p` in `base`. `None` means that `matrix` is not logged."""
    return matrix if base is None else _map_values(matrix, lambda values: np.expm1(values * math.log(base)))


def log_normalize_to_total(linear: Matrix, totals: Floats, target_sum: float, base: float) -> Matrix:
    """Scale each row of `linear` from its entry in `totals` to `target_sum`, and apply `log1p` in `base`."""
    factors = safe_divide(np.array(target_sum), totals).astype(linear.dtype)
    return _map_values(sparse.diags_array(factors) @ linear, lambda values: np.log1p(values) / math.log(base))


def _map_values(matrix: Matrix, function: Callable[[Floats], Floats]) -> Matrix:
    """Apply an elementwise `function` that maps 0 to 0 to a dense or CSR matrix."""
    if sparse.issparse(matrix):
        return sparse.csr_array((function(matrix.data), matrix.indices.copy(), matrix.indptr), matrix.shape)
    return function(matrix)
