"""Tests that distinguish an uncorrected PCA from a corrected, stale or concatenated one."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from scloo._input.matrices import get_layer, is_in_memory, read_rows, sample_probe_cells
from scloo._input.scanpy_metadata import get_pca_layer_and_mask
from scloo._utils.types import Floats

if TYPE_CHECKING:
    from anndata import AnnData

# Maximum fraction of variance that the loadings of an uncorrected PCA leave unexplained.
_PROJECTION_TOLERANCE = 1e-4
# Maximum absolute column mean, relative to the standard deviation of the first component.
_CENTERING_TOLERANCE = 1e-4
_MAX_CORRELATION = 0.01
# Added to each column norm, relative to the largest, so that rounding error in a null component is not correlation.
_NORM_OFFSET = 1e-3
# At a sample boundary, the cumulative sums of the leading components fall below a fraction of their median.
_BOUNDARY_TOLERANCE = 1e-3
_N_BOUNDARY_COMPONENTS = 10
_MIN_SAMPLE_CELLS = 10
# A signal component exceeds this multiple of the last component's variance, plus a fraction of the first's.
_NOISE_VARIANCE_FACTOR = 2
_VARIANCE_TOLERANCE = 1e-9
# Components with a variance ratio below this are not identifiable individually.
_MIN_VARIANCE_RATIO = 1.05
# Fraction of each signal component's variance that must lie in the span of the stored scores.
_MIN_SPANNED_FRACTION = 0.95


def compute_loadings_residual(adata: AnnData, key: str) -> float | None:
    """Return the fraction of the variance of `obsm[key]` that the best loadings in `varm` leave unexplained.

    Return `None` if there are no loadings of matching shape, or the expression matrix is not in memory.
    """
    stored = get_layer(adata, get_pca_layer_and_mask(adata, None)[0])
    n_dimensions = adata.obsm[key].shape[1]
    all_loadings = [np.asarray(entry) for entry in adata.varm.values() if np.shape(entry)[1:] == (n_dimensions,)]
    all_loadings = [np.nan_to_num(loadings) for loadings in all_loadings if loadings.dtype.kind == "f"]
    if not all_loadings or not is_in_memory(stored):
        return None
    probes = sample_probe_cells(adata.n_obs)
    scores = read_rows(adata.obsm[key], probes)
    genes = read_rows(stored, probes)
    residual_variance = min((genes @ loadings - scores).var(axis=0).sum() for loadings in all_loadings)
    return float(residual_variance / (scores.var(axis=0).sum() or 1))


def is_projection(adata: AnnData, key: str) -> bool:
    """Return whether stored loadings reproduce `obsm[key]` from the genes, which rules out a correction."""
    residual = compute_loadings_residual(adata, key)
    return residual is not None and residual < _PROJECTION_TOLERANCE


def is_centered(scores: Floats) -> bool:
    """Return whether all columns of `scores` have zero mean, which does not hold after subsetting cells."""
    return bool(np.abs(scores.mean(axis=0, dtype=np.float64)).max() <= _CENTERING_TOLERANCE * scores[:, 0].std())


def is_uncorrelated(scores: Floats) -> bool:
    """Return whether the columns of `scores` are uncorrelated, as principal components are."""
    centered = scores - scores.mean(axis=0, dtype=np.float64)
    scatter = centered.T @ centered
    norms = np.sqrt(np.diag(scatter)) + _NORM_OFFSET * np.sqrt(scatter.max())
    return bool((np.abs(scatter - np.diag(np.diag(scatter))) <= _MAX_CORRELATION * np.outer(norms, norms)).all())


def is_concatenated_pca(scores: Floats) -> bool:
    """Return whether a prefix of the rows is itself a PCA, as after concatenating samples with separate PCAs."""
    min_cells = max(_MIN_SAMPLE_CELLS, scores.shape[1])
    leading = scores[:, :_N_BOUNDARY_COMPONENTS]
    cumulative_sums = np.abs(np.cumsum(leading, axis=0, dtype=np.float64)).max(axis=1)[min_cells : -min_cells - 1]
    if len(cumulative_sums) == 0 or cumulative_sums.min() > _BOUNDARY_TOLERANCE * np.median(cumulative_sums):
        return False
    return is_uncorrelated(scores[: min_cells + cumulative_sums.argmin() + 1])


def spans_leading_components(scores: Floats, refit: Floats) -> bool:
    """Return whether `scores` span every component of `refit` above the noise level; both have a row per cell.

    Batch correction removes some of these components.
    """
    variances = refit.var(axis=0)
    # The second term excludes components whose variance is close to that of the first one omitted from `scores`.
    min_variance = max(
        _NOISE_VARIANCE_FACTOR * variances[-1] + _VARIANCE_TOLERANCE * variances[0],
        _MIN_VARIANCE_RATIO * variances[scores.shape[1] :].max(initial=0),
    )
    leading = refit[:, : max(1, np.count_nonzero(variances > min_variance))]
    basis = linalg.orth(scores - scores.mean(axis=0, dtype=np.float64))
    return bool((((basis.T @ leading) ** 2).sum(axis=0) >= _MIN_SPANNED_FRACTION * (leading**2).sum(axis=0)).all())
