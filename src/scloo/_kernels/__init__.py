"""Numba kernels that operate on plain arrays.

All kernels are serial and release the GIL, so they do not use numba's threading layer. Numba does not invalidate its
cache when a callee in another file changes, so a kernel calls only kernels in the same file.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
import numpy as np

from scloo._utils.types import Floats

F = TypeVar("F", bound=Callable[..., Any])

# Passed instead of a literal 0, for which numba would compile a second specialization of the callee.
ZERO = cast("int", np.int64(0))


def _create_dispatcher(function: F, **options: Any) -> F:
    """Wrap `function` with `numba.njit(**options)`, cached on disk if any of numba's cache directories is writable."""
    jit = partial(numba.njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    try:
        return cast("F", jit(function, cache=True))
    except RuntimeError:
        return cast("F", jit(function))


def kernel(function: F) -> F:
    """Compile `function` on first use, with IEEE arithmetic."""
    return _create_dispatcher(function)


def internal_kernel(function: F) -> F:
    """Like `kernel`, but callable only from kernels. Omitting the Python wrapper halves the compilation time."""
    return _create_dispatcher(function, no_cpython_wrapper=True)


def simd_kernel(function: F) -> F:
    """Like `kernel`, but sums may be reordered for vectorization. NaN and infinity keep their IEEE semantics."""
    flags = {"reassoc", "contract", "nsz"}
    return _create_dispatcher(function, fastmath=flags)


def allocate_aligned_rows(n_rows: int, n_columns: int, dtype: type[np.floating[Any]]) -> Floats:
    """Return a zero matrix whose rows are aligned to 64-byte cache lines.

    `n_columns` is rounded up to a multiple of 32, so that vectorized loops have no scalar remainder.
    """
    n_columns += -n_columns % 32
    buffer = np.zeros(n_rows * n_columns + 16, dtype)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[start : start + n_rows * n_columns].reshape(n_rows, n_columns)
