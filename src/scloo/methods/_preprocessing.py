"""Gene selection and scaling for one method. Both are fitted once on the full data, not per fold."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from scloo._resampling.fold import Dataset
from scloo._utils.types import Floats, Ints, Matrix

# A variance below this multiple of the squared mean is rounding error.
_CONSTANT_GENE_TOLERANCE = 1e-24
# Limits on the variances of scaled genes, which clipping and subsetting move slightly away from 1.
_SCALED_MEDIAN_TOLERANCE = 0.2
_MAX_CENTERED_SCALED_VARIANCE = 2.5
_MAX_UNCENTERED_SCALED_VARIANCE = 1.01


def compute_gene_moments(matrix: Matrix) -> tuple[Floats, Floats]:
    """Return the mean and sample variance of each column of a dense or CSR `(n_cells, n_genes)` matrix."""
    if not sparse.issparse(matrix):
        return matrix.mean(axis=0, dtype=np.float64), matrix.var(axis=0, ddof=1, dtype=np.float64)
    (n_cells, n_genes) = matrix.shape
    gene_indices = matrix.indices
    means = np.bincount(gene_indices, matrix.data, n_genes) / n_cells
    zero_sum_of_squares = (n_cells - np.bincount(gene_indices, minlength=n_genes)) * means**2
    return means, (
        np.bincount(gene_indices, (matrix.data - means[gene_indices]) ** 2, n_genes) + zero_sum_of_squares
    ) / (n_cells - 1)


def preprocess_genes(data: Dataset, n_genes: int | None, *, scale: bool) -> Matrix:
    """Return `data.genes`, optionally subset to the `n_genes` most variable and scaled. Sparse stays sparse."""
    return data.genes if n_genes is None and not scale else data.get_or_compute(_preprocess_genes, n_genes, scale)


def has_scaled_genes(data: Dataset) -> bool:
    """Return whether `data.genes` already have about unit variance."""
    return _is_scaled(data.genes, data.get_or_compute(_compute_dataset_moments)[1])


def _is_scaled(matrix: Matrix, variances: Floats) -> bool:
    max_variance = _MAX_CENTERED_SCALED_VARIANCE if matrix.min() < 0 else _MAX_UNCENTERED_SCALED_VARIANCE
    return bool(abs(np.median(variances) - 1) < _SCALED_MEDIAN_TOLERANCE and variances.max() < max_variance)


def _compute_dataset_moments(data: Dataset) -> tuple[Floats, Floats]:
    return compute_gene_moments(data.genes)


def _preprocess_genes(data: Dataset, n_genes: int | None, scale: bool) -> Matrix:
    matrix = data.genes
    means, variances = data.get_or_compute(_compute_dataset_moments)
    if n_genes not in (None, matrix.shape[1]):
        selected = _select_variable_genes(matrix, variances, n_genes or 0)
        matrix = matrix[:, selected]
        means = means[selected]
        variances = variances[selected]
    if scale:
        is_constant = variances <= _CONSTANT_GENE_TOLERANCE * means**2
        matrix = matrix * np.where(is_constant, 0, np.where(is_constant, 1, variances) ** -0.5)
    return sparse.csr_array(matrix) if sparse.issparse(matrix) else np.ascontiguousarray(matrix)


def _select_variable_genes(matrix: Matrix, variances: Floats, n_genes: int) -> Ints:
    """Return the sorted column indices of the `n_genes` highest variances. Scaled input raises `ValueError`."""
    if n_genes > len(variances):
        raise ValueError(
            f"`n_genes`={n_genes:,} is too large: only {len(variances):,} genes are in use. "
            "Decrease `n_genes`, or pass `mask_var=None` to select among all genes."
        )
    if _is_scaled(matrix, variances):
        raise ValueError(
            f"`n_genes`={n_genes:,} selects genes by variance, but the genes are already scaled to unit variance. "
            "Set `layer` to the values from before sc.pp.scale, and pass `scale=True` to the reduction."
        )
    return np.sort(np.argsort(-variances, kind="stable")[:n_genes])
