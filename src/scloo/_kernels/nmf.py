"""The multiplicative update of non-negative matrix factorization, without storing the fitted matrix."""

from __future__ import annotations

import numpy as np

from scloo._kernels import simd_kernel
from scloo._utils.types import Floats

# The loops are unrolled over 2 rows and this many factors, which fills the vector registers.
FACTORS_PER_BLOCK = 4


@simd_kernel
def update_factor_matrix(
    values: Floats, left: Floats, right: Floats, n_columns: int, rank: int, epsilon: float
) -> None:
    """Apply one update for the Kullback-Leibler loss (Lee and Seung 2001) to `left`, in place.

    `values` (n_rows, n_columns) is approximated by `left.T @ right`. The first `rank` rows of `left` and `right` hold
    the factors, and zero rows pad both to a multiple of `FACTORS_PER_BLOCK`. All three may have padding columns.
    """
    n_rows = len(values)
    zero = values.dtype.type(0)
    # The row length must equal the loop length `n_columns`: with padded rows, the kernel is 3 times slower.
    ratios = np.empty((2, n_columns), values.dtype)
    numerators = np.empty_like(left)
    for i in range(0, n_rows, 2):
        j = min(i + 1, n_rows - 1)
        for f in range(0, len(left), FACTORS_PER_BLOCK):
            i0, i1, i2, i3 = left[f, i], left[f + 1, i], left[f + 2, i], left[f + 3, i]
            j0, j1, j2, j3 = left[f, j], left[f + 1, j], left[f + 2, j], left[f + 3, j]
            is_last_block = f + FACTORS_PER_BLOCK == len(left)
            # `ratios` holds partial sums of the fitted values until the last block.
            for c in range(n_columns):
                r0, r1, r2, r3 = right[f, c], right[f + 1, c], right[f + 2, c], right[f + 3, c]
                fitted_i = (ratios[0, c] if f else zero) + i0 * r0 + i1 * r1 + i2 * r2 + i3 * r3
                fitted_j = (ratios[1, c] if f else zero) + j0 * r0 + j1 * r1 + j2 * r2 + j3 * r3
                ratios[0, c] = values[i, c] / fitted_i if is_last_block else fitted_i
                ratios[1, c] = values[j, c] / fitted_j if is_last_block else fitted_j
        for f in range(0, len(left), FACTORS_PER_BLOCK):
            i0 = i1 = i2 = i3 = j0 = j1 = j2 = j3 = zero
            for c in range(n_columns):
                r0, r1, r2, r3 = right[f, c], right[f + 1, c], right[f + 2, c], right[f + 3, c]
                ratio_i, ratio_j = ratios[0, c], ratios[1, c]
                i0, i1, i2, i3 = i0 + ratio_i * r0, i1 + ratio_i * r1, i2 + ratio_i * r2, i3 + ratio_i * r3
                j0, j1, j2, j3 = j0 + ratio_j * r0, j1 + ratio_j * r1, j2 + ratio_j * r2, j3 + ratio_j * r3
            numerators[f, i], numerators[f + 1, i], numerators[f + 2, i], numerators[f + 3, i] = i0, i1, i2, i3
            numerators[f, j], numerators[f + 1, j], numerators[f + 2, j], numerators[f + 3, j] = j0, j1, j2, j3
    for f in range(rank):
        total = zero
        for c in range(n_columns):
            total += right[f, c]
        for i in range(n_rows):
            left[f, i] = (left[f, i] * numerators[f, i] + values.dtype.type(epsilon)) / total
