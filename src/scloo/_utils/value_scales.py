"""Inference of the scale (linear, logarithmic or standardized) of a validated matrix from its values."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from scloo._utils.arrays import as_dense
from scloo._utils.types import Bools, Floats, Ints, Matrix

# log2 of a billion: no logarithm of an expression value reaches it.
_MAX_LOG_VALUE = 30
# Cells sampled for the tests. Enough to include several cells of a sample that is 1% of the data.
_SAMPLE_SIZE = 1000
# A scale detected in less than this fraction of cells, or in fewer than this count, is attributed to chance.
_MIN_CELL_FRACTION = 0.005
_MIN_LINEAR_CELLS = 3
# Distribution shape is estimated from this many genes with the highest means, and needs this many cells.
_SHAPE_GENE_COUNT = 10
_MIN_SHAPE_CELLS = 30
# Limit on skewness times variance-to-mean ratio. Logged reference datasets reach 1.2; linear ones mostly exceed 2.
_MAX_LOG_TAIL_WEIGHT = 1.6
# Limit on the matrix maximum minus the 90th percentile of cell maxima. Logged reference datasets reach 4.4.
_MAX_LOG_EXCESS = 6
_EXCESS_QUANTILE = 0.9
# The maximum of linear expression values is at least this multiple of the magnitude of this lowest fraction of them.
_MIN_DYNAMIC_RANGE = 30
_BASELINE_FRACTION = 0.1
# A logged sample's maximum is below that of every linear cell by this factor, at this ratio of detected genes or more.
_MIN_SCALE_GAP = 3
_MIN_DETECTED_RATIO = 0.5
# Absolute tolerance on a ratio of two float32 values that should be an integer.
_RATIO_TOLERANCE = 2e-3
# Values are recognized as rounded if they have at most this many decimals.
_MAX_ROUNDED_DECIMALS = 4
# Minimum fraction of nonzero values in a centered cell.
_MIN_CENTERED_DENSITY = 0.9
# Absolute tolerance on the unit variance of a scaled gene.
_VARIANCE_TOLERANCE = 0.3
_EPSILON = 1e-12
_CHUNK_SIZE = 1 << 20


def is_log_scale(matrix: Matrix) -> bool:
    """Test whether all values are small, some are fractional, and no cell is on a linear scale."""
    return bool(matrix.max() < _MAX_LOG_VALUE) and not _is_integer(matrix) and estimate_unlogged_fraction(matrix) == 0


def is_count_matrix(matrix: Matrix) -> bool:
    """Test whether the values are non-negative integers, and not binary."""
    return _is_integer(matrix) and bool(matrix.min() >= 0 and matrix.max() > 1)


def estimate_unlogged_fraction(matrix: Matrix) -> float:
    """Estimate the fraction of cells on a linear scale, from a sample that includes the cell with the largest value."""
    max_cell_index = as_dense(matrix.max(axis=1)).argmax()
    return float(find_unlogged_cells(matrix[np.union1d(_sample_cells(matrix), max_cell_index)]).mean())


def is_transposed_log_scale(matrix: Matrix) -> bool:
    """Test whether most columns have the pattern of a cell's logged counts, as when genes are the rows."""
    if matrix.min() < 0 or matrix.max() >= _MAX_LOG_VALUE:
        return False
    columns = sparse.csr_array(matrix[:, _sample_cells(matrix.T)].T, dtype=np.float64, copy=True)
    columns.eliminate_zeros()
    columns = columns[np.flatnonzero(np.diff(columns.indptr))]
    return bool(_match_count_patterns(columns)[1].mean() > 0.5)


def is_partly_centered(matrix: Matrix) -> bool:
    """Test whether some cells are centered (mostly negative, no zeros) and others mostly zero with no negatives."""
    rows = sparse.csr_array(matrix[_sample_cells(matrix)])
    negative, positive = ((mask.sum(axis=1) / matrix.shape[1]) for mask in (rows < 0, rows > 0))
    is_centered = (negative > 0.5) & (negative + positive > _MIN_CENTERED_DENSITY)
    is_sparse = (negative == 0) & (positive > 0) & (positive < 0.5)
    return bool(min(is_centered.mean(), is_sparse.mean()) > _MIN_CELL_FRACTION)


def find_unlogged_cells(matrix: Matrix) -> Bools:
    """Return, for each row of `matrix` (cells by genes), whether its values are on a linear scale.

    Counts leave an exact pattern in each cell, before and after normalization and logarithm, which distinguishes
    samples on different scales. Cells with neither pattern, such as corrected counts, are classified jointly by
    distribution, provided that the matrix is non-negative with a baseline of zero, as expression values are.
    """
    if is_count_matrix(matrix):
        return np.ones(matrix.shape[0], bool)
    rows = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    rows.eliminate_zeros()
    is_unlogged = np.zeros(rows.shape[0], bool)
    is_signed = as_dense(rows.min(axis=1)).ravel() < 0
    has_zero_baseline = _has_zero_baseline(rows)
    # Background subtraction leaves small negative values in linear intensities, but does not center them.
    if is_signed.any() and has_zero_baseline and rows.mean(axis=0).max() > _MAX_LOG_VALUE:
        return np.ones_like(is_unlogged)
    cells = np.flatnonzero(~is_signed & (np.diff(rows.indptr) > 0))
    if len(cells) == 0 or _has_unit_variance(rows):
        return is_unlogged
    rows = rows[cells]
    is_linear, is_log, is_informative = _match_count_patterns(rows)
    if is_linear.sum() < max(_MIN_LINEAR_CELLS, _MIN_CELL_FRACTION * len(is_unlogged)):
        is_linear[:] = False
    is_large = as_dense(rows.max(axis=1)).ravel() > _MAX_LOG_VALUE
    is_unmatched = is_informative & ~is_linear & ~is_log
    # Cells with too few distinct values to match a pattern belong to the largest of the three groups.
    largest_group = max((is_unmatched, is_log, is_linear), key=np.count_nonzero)
    largest_group |= ~is_informative
    # The non-negative cells of signed data are a truncated sample, whose right tail says nothing about the scale.
    if has_zero_baseline and not is_signed.any():
        if _is_logged_sample(rows[is_unmatched & ~is_large], rows[is_large]):
            is_log |= is_unmatched & ~is_large
            is_unmatched &= is_large
        if (is_large & is_unmatched).any() or _has_linear_tail(rows[is_unmatched]):
            is_linear |= is_unmatched
        is_linear |= is_large
    # A linear majority extends to all cells, unless more than chance match the logarithmic pattern.
    if is_linear.mean() > 0.5 and is_log.mean() <= _MIN_CELL_FRACTION:
        is_linear[:] = True
    is_unlogged[cells] = is_linear
    return is_unlogged if is_signed.any() or not is_linear.all() else np.ones_like(is_unlogged)


def _match_count_patterns(rows: sparse.csr_array) -> tuple[Bools, Bools, Bools]:
    """Classify each row of positive stored values, none of them empty.

    Returns three masks over rows: the values are integers or multiples of their minimum; the two lowest values
    are log1p of x and 2x; and there are at least three distinct values, which either match requires.
    """
    values = rows.data
    starts = rows.indptr[:-1]
    lengths = np.diff(rows.indptr)
    lowest = np.minimum.reduceat(values, starts)
    ratios = values / np.repeat(lowest, lengths)
    is_lowest = ratios < 1 + _RATIO_TOLERANCE
    second_lowest = np.minimum.reduceat(np.where(is_lowest, np.inf, values), starts)
    is_informative = np.maximum.reduceat(values, starts) > second_lowest
    # Beyond the precision of float32, any ratio is an integer.
    is_integer_ratio = (np.abs(ratios - np.rint(ratios)) < _RATIO_TOLERANCE) & (ratios < 1 / np.finfo(np.float32).eps)
    is_multiple = np.logical_and.reduceat(is_integer_ratio, starts)
    # Rounded logarithms can be multiples of their minimum too, as they all are if that is one unit of rounding.
    is_multiple &= not np.allclose(values, values.round(_MAX_ROUNDED_DECIMALS), rtol=np.finfo(np.float32).eps, atol=0)
    is_linear = is_multiple | np.logical_and.reduceat(values == np.rint(values), starts)
    exponents = np.log([math.e, 2, 10])[:, None, None] * np.minimum([lowest, second_lowest], _MAX_LOG_VALUE)
    is_log = (np.abs(np.expm1(exponents[:, 1]) / np.expm1(exponents[:, 0]) - 2) < _RATIO_TOLERANCE).any(axis=0)
    return is_linear & is_informative, is_log & is_informative & ~is_linear, is_informative


def _has_zero_baseline(rows: sparse.csr_array) -> bool:
    """Test whether the lowest values are negligible beside the maximum, unlike values spread around an offset."""
    limit = rows.max() / _MIN_DYNAMIC_RANGE
    return bool(rows.min() > -limit and (rows.data > limit).sum() < (1 - _BASELINE_FRACTION) * math.prod(rows.shape))


def _has_linear_tail(rows: sparse.csr_array) -> bool:
    """Test whether non-negative `rows` have at least Poisson variance and a heavy right tail, unlike logarithms."""
    if rows.shape[0] < _MIN_SHAPE_CELLS:
        return False
    genes = _select_top_genes(rows)
    dispersion = np.median(genes.var(axis=0) / genes.mean(axis=0))
    residuals = [gene[gene > 0] - gene[gene > 0].mean() for gene in genes.T]
    skewness = np.median([(gene**3).mean() / (gene.std() ** 3 + _EPSILON) for gene in residuals])
    maxima = as_dense(rows.max(axis=1))
    is_skewed = skewness > 1 and skewness * dispersion > _MAX_LOG_TAIL_WEIGHT
    return bool(
        is_skewed or (dispersion > 1 and maxima.max() - np.quantile(maxima, _EXCESS_QUANTILE) > _MAX_LOG_EXCESS)
    )


def _is_logged_sample(rows: sparse.csr_array, linear_rows: sparse.csr_array) -> bool:
    """Test whether `rows` are far below `linear_rows` through a logarithm. Low depth would also lose detected genes."""
    if rows.shape[0] == 0 or linear_rows.shape[0] == 0:
        return False
    has_gap = as_dense(linear_rows.max(axis=1)).min() > _MIN_SCALE_GAP * rows.max()
    detected_ratio = np.median(np.diff(rows.indptr)) / np.median(np.diff(linear_rows.indptr))
    return bool(has_gap and detected_ratio > _MIN_DETECTED_RATIO and not _has_linear_tail(rows))


def _has_unit_variance(rows: sparse.csr_array) -> bool:
    """Test for `sc.pp.scale(zero_center=False)`, allowing for sampling error and clipping."""
    variances = _select_top_genes(rows).var(axis=0)
    return bool(len(variances) and (np.abs(variances - 1) < _VARIANCE_TOLERANCE).all())


def _select_top_genes(rows: sparse.csr_array) -> Floats:
    """Return the columns with the highest positive means, as a dense array."""
    means = rows.mean(axis=0)
    top_indices = np.argsort(-means)[:_SHAPE_GENE_COUNT]
    return as_dense(rows[:, top_indices[means[top_indices] > 0]])


def _sample_cells(matrix: Matrix) -> Ints:
    cell_count = matrix.shape[0]
    return np.sort(np.random.default_rng(0).choice(cell_count, min(cell_count, _SAMPLE_SIZE), replace=False))


def _is_integer(matrix: Matrix) -> bool:
    return all((chunk == np.rint(chunk)).all() for chunk in iter_value_chunks(matrix))


def iter_value_chunks(matrix: Matrix) -> Iterator[Floats]:
    """Yield the stored values in chunks, so that a test of them needs little memory and can stop early."""
    values = matrix.data if sparse.issparse(matrix) else matrix.ravel()
    return (values[start : start + _CHUNK_SIZE] for start in range(0, len(values), _CHUNK_SIZE))
