"""CIDR's dissimilarities per fold, updated from the full-data ones for the entries that cross a threshold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from scloo._geometry.pca import iter_dense_chunks
from scloo._kernels import cidr
from scloo._resampling.fold import Dataset, Fold
from scloo._utils.types import Floats, Ints
from scloo.methods._cidr.dropouts import DropoutThresholds, fit_imputation_threshold
from scloo.methods._cidr.tags import SortedLogTPM


class Thresholds(NamedTuple):
    """Thresholds in log2(TPM + 1): dropout candidates are below `dropout`, high values above `imputation`."""

    dropout: Floats  # shape (data.n_cells,); infinite for held-out cells
    imputation: float


class Dissimilarities:
    """Squared Euclidean distances over the genes where either cell is high or neither is a dropout candidate."""

    def __init__(self, data: Dataset) -> None:
        self._tags = tags = SortedLogTPM(data.counts)
        self._dropouts = DropoutThresholds(tags)
        # Start with no expressed entries, so that the full-data fit uses the same incremental update as a fold.
        self._expressed_starts: Ints = tags.starts[1:]
        self._n_expressed: Ints = np.zeros(tags.n_genes, np.int64)
        self._sums: Floats = np.zeros(tags.n_genes)
        self._expressed_starts, self._n_expressed, self._sums = self._count_expressed(
            self._dropouts.compute_thresholds(Fold(data))
        )
        self._full_thresholds = self.fit_thresholds(Fold(data))
        self._bounds = self._find_level_bounds(self._full_thresholds)
        self._squared = self._compute_from_products(self._full_thresholds)

    def fit_thresholds(self, fold: Fold) -> Thresholds:
        """Fit both thresholds to the fold's cells."""
        dropout = np.full(self._tags.n_cells, np.inf)
        dropout[fold.kept] = self._dropouts.compute_thresholds(fold)
        _, n_expressed, sums = self._count_expressed(dropout)
        return Thresholds(dropout, fit_imputation_threshold(n_expressed, sums, fold.n_cells))

    def compute_squared(self, fold: Fold) -> Floats:
        """Return the square matrix of squared dissimilarities between the fold's cells."""
        tags = self._tags
        kept = fold.kept
        thresholds = self.fit_thresholds(fold)
        by_gene = tags.by_gene.indptr, tags.by_gene.indices, tags.by_gene.data
        bounds = self._find_level_bounds(thresholds)
        starts = np.minimum(self._bounds, bounds)
        stops = np.maximum(self._bounds, bounds)
        has_changed = np.zeros(tags.n_genes, bool)
        for bound, row in np.argwhere((starts < stops)[:, kept]):
            has_changed[tags.genes[starts[bound, kept[row]] : stops[bound, kept[row]]]] = True
        changes = np.zeros(self._squared.shape)
        cidr.add_dissimilarity_changes(
            kept, np.flatnonzero(has_changed), by_gene, self._full_thresholds[:], thresholds[:], changes
        )
        squared = np.zeros((len(kept), len(kept)))
        cidr.add_symmetric_changes(self._squared, changes, kept, squared)
        return squared

    def _count_expressed(self, dropout: Floats) -> tuple[Ints, Ints, Floats]:
        """Count the entries at or above the per-cell `dropout` thresholds.

        Returns the index in `tags.values` of each cell's first such entry, and their count and sum per gene.
        """
        tags = self._tags
        old_starts = self._expressed_starts
        new_starts = self._tags.find_first_at_least(dropout)
        n_expressed = self._n_expressed.copy()
        sums = self._sums.copy()
        for cell in np.flatnonzero(old_starts != new_starts):
            crossed = slice(*sorted((old_starts[cell], new_starts[cell])))
            sign = 1 if new_starts[cell] < old_starts[cell] else -1
            n_expressed[tags.genes[crossed]] += sign
            sums[tags.genes[crossed]] += sign * tags.values[crossed]
        return new_starts, n_expressed, sums

    def _find_level_bounds(self, thresholds: Thresholds) -> Ints:
        """Return `(2, n_cells)` indices into `tags.values`: each cell's first intermediate and first high entry.

        An intermediate entry is neither a dropout candidate nor high.
        """
        high = np.full(self._tags.n_cells, np.nextafter(thresholds.imputation, np.inf))
        return np.array(
            [self._tags.find_first_at_least(lower) for lower in (np.minimum(thresholds.dropout, high), high)]
        )

    def _compute_from_products(self, thresholds: Thresholds) -> Floats:
        """Compute the lower triangle of the full-data squared dissimilarities by matrix products.

        Sums over all genes, subtracts those where neither cell is high, and adds those where both are intermediate.
        """
        by_gene = self._tags.by_gene
        # BLAS updates the upper triangle of a Fortran-ordered matrix in place.
        upper = np.zeros((self._tags.n_cells, self._tags.n_cells), order="F")
        squared_norms = np.zeros(self._tags.n_cells)
        for values in iter_dense_chunks(by_gene, np.flatnonzero(np.diff(by_gene.indptr))):
            squared_norms += np.einsum("gi,gi->i", values, values)
            blas.dsyrk(-2, values.T, 1, upper, overwrite_c=True)
            not_high = values <= thresholds.imputation
            for sign, mask in ((-1, not_high), (1, not_high & (values >= thresholds.dropout))):
                masked = values * mask
                blas.dsyrk(-2 * sign, masked.T, 1, upper, overwrite_c=True)
                blas.dsyr2k(sign, np.square(masked, out=masked).T, mask.T, 1, upper, overwrite_c=True)
        upper += squared_norms
        upper += squared_norms[:, None]
        return upper.T
