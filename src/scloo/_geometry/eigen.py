"""Leading eigenpairs of a symmetric positive semidefinite matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from scloo._kernels.sparse_products import BLOCK_SIZE
from scloo._parallel.threads import raise_if_cancelled
from scloo._utils.types import Floats

# An eigenvector has converged once its residual norm is below this fraction of its eigenvalue.
_TOLERANCE = {np.dtype(np.float32): 3e-4, np.dtype(np.float64): 1e-9}
# Convergence is first tested at a basis size of about 5 * n_pairs + 30. Each later round grows the basis by a sixth.
_BASIS_SIZE_PER_PAIR = 5
_BASIS_SIZE_OFFSET = 30
_BASIS_GROWTH_DIVISOR = 6
# The rounding error of a matrix product, in machine epsilons.
_ROUNDING_EPSILONS = 10
# Lower bound on the scale of the perturbation, relative to the largest coefficient so far.
_MIN_RELATIVE_NOISE_SCALE = 1e-3
# Lower bound on the eigenvalues of a block's Gram matrix, relative to the largest, which prevents division by zero.
_MIN_RELATIVE_EIGENVALUE = 1e-15


def compute_eigenpairs_dense(symmetric: Floats, n_pairs: int) -> tuple[Floats, Floats]:
    """Return the `n_pairs` largest eigenvalues, descending, and their eigenvectors (columns), by full decomposition."""
    values, vectors = np.linalg.eigh(symmetric)
    return np.maximum(values[::-1][:n_pairs], 0), vectors[:, ::-1][:, :n_pairs]


def compute_eigenpairs_lanczos(
    multiply: Callable[[Floats], Floats], order: int, n_pairs: int, dtype: Any
) -> tuple[Floats, Floats]:
    """Like `compute_eigenpairs_dense`, by block Lanczos iteration with full reorthogonalization.

    `multiply` right-multiplies an array of shape (BLOCK_SIZE, order) by the matrix. Unlike ARPACK, this spends its time
    in matrix products, which are fast and release the GIL.
    """
    rng = np.random.default_rng(0)
    tolerance = _TOLERANCE[np.dtype(dtype)]
    rounding_error = _ROUNDING_EPSILONS * np.finfo(dtype).eps
    max_basis_size = order - order % BLOCK_SIZE
    max_coefficient = 0.0
    basis_size = 0
    target_size = min(
        max_basis_size, BLOCK_SIZE * ((_BASIS_SIZE_PER_PAIR * n_pairs + _BASIS_SIZE_OFFSET) // BLOCK_SIZE)
    )
    basis = np.empty((0, order), dtype)
    projected = np.zeros((0, 0))
    block = _orthonormalize_rows(rng.standard_normal((BLOCK_SIZE, order)).astype(dtype))
    while True:
        basis = np.concatenate([basis, np.empty((target_size - basis_size, order), dtype)])
        projected = np.pad(projected, (0, target_size - basis_size))
        while basis_size < target_size:
            raise_if_cancelled()
            basis[basis_size : basis_size + BLOCK_SIZE] = block
            basis_size += BLOCK_SIZE
            residual = multiply(block)
            current_basis = basis[:basis_size]
            recent = slice(max(0, basis_size - 2 * BLOCK_SIZE), basis_size)
            projected[basis_size - BLOCK_SIZE : basis_size, recent] = coefficients = residual @ basis[recent].T
            max_coefficient = max(max_coefficient, float(np.abs(coefficients).max()))
            # A small perturbation continues the iteration when the Krylov subspace is exhausted.
            noise_scale = max(np.abs(coefficients).max(), _MIN_RELATIVE_NOISE_SCALE * max_coefficient) or 1
            noise = rounding_error * noise_scale / order
            residual = residual - coefficients @ basis[recent]
            block = _orthonormalize_rows(residual + noise * (rng.random(residual.shape, dtype) - 0.5))
            for _ in range(2):
                block = _orthonormalize_rows(block - (block @ current_basis.T) @ current_basis)
        values, vectors = compute_eigenpairs_dense(projected.astype(dtype), n_pairs)
        residual_norms = np.linalg.norm((residual @ block.T).T @ vectors[-BLOCK_SIZE:], axis=0)
        has_converged = (residual_norms <= tolerance * values + rounding_error * values[0]).all()
        if has_converged or basis_size == max_basis_size:
            return values, basis.T @ vectors
        target_size = min(
            max_basis_size, basis_size + BLOCK_SIZE * (1 + basis_size // (_BASIS_GROWTH_DIVISOR * BLOCK_SIZE))
        )


def _orthonormalize_rows(rows: Floats) -> Floats:
    """Return an orthonormal basis of the row space, with the shape and dtype of `rows`."""
    rows_float64 = rows.astype(np.float64)
    values, vectors = np.linalg.eigh(rows_float64 @ rows_float64.T)
    return np.asarray(
        (vectors / np.sqrt(np.maximum(values, _MIN_RELATIVE_EIGENVALUE * values[-1]))).T @ rows_float64, rows.dtype
    )
