"""Marker genes, estimated from a sample of the cells of each cluster."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from scloo._input.gene_sample import read_unscaled_rows, sample_cluster_cells
from scloo._input.matrices import describe_layer, get_layer, get_log_base, read_matrix, sample_probe_cells
from scloo._input.normalization import match_log_base
from scloo._input.scaling import GeneMatrix
from scloo._utils.arrays import as_dense, make_indicator_matrix
from scloo._utils.messages import format_choice_error
from scloo._utils.mixed_normalization import find_mixed_normalization
from scloo._utils.types import Floats, Matrix
from scloo._utils.value_scales import find_unlogged_cells

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

# The sample size per cluster falls from the first number to the second as the total approaches the third.
_MAX_CELLS_PER_CLUSTER = 300
_MIN_CELLS_PER_CLUSTER = 40
_MAX_SAMPLE_SIZE = 10_000
# Standard errors subtracted from a mean difference, so that a few cells cannot produce a top marker.
_N_STANDARD_ERRORS = 2
# This quantile of all gene variances is added to each variance, so that a barely expressed gene cannot rank first.
_VARIANCE_OFFSET_QUANTILE = 0.9
_EPSILON = 1e-12
# Gene means and variances, both (n_genes,), and the sample size.
_GroupStatistics = tuple[Floats, Floats, float]


@dataclass(frozen=True, eq=False)
class MarkerStatistics:
    """Statistics of each gene in a sample of each cluster."""

    clusters: pd.Index
    genes: pd.Index
    sizes: Floats  # (n_clusters,) sampled cells
    means: Floats  # (n_clusters, n_genes), as are the next two
    variances: Floats
    fractions: Floats  # of the sampled cells with a positive value

    @classmethod
    def read_for_clustering(
        cls, adata: AnnData, labels: pd.Categorical | None, params: Mapping[str, Any], gene_symbols: str | None
    ) -> MarkerStatistics | None:
        """Call `read` on the layer in the stored `params`, or on `X` if it is gone. Return `None` without `labels`."""
        layer = params.get("layer")
        return (
            None if labels is None else cls.read(adata, labels, layer if layer in adata.layers else None, gene_symbols)
        )

    @classmethod
    def read(
        cls, adata: AnnData, labels: pd.Categorical, layer: str | None, gene_symbols: str | None
    ) -> MarkerStatistics | None:
        """Compute the statistics on log-normalized values. Return `None` if `adata` has no expression matrix.

        If `layer` is scaled per gene, `raw` or the counts are used where they exist.
        """
        stored = get_layer(adata, layer)
        n_clusters = len(labels.categories)
        max_cells = int(np.clip(_MAX_SAMPLE_SIZE // n_clusters, _MIN_CELLS_PER_CLUSTER, _MAX_CELLS_PER_CLUSTER))
        cells = sample_cluster_cells(labels.codes, n_clusters, max_cells)
        if (matrix := read_unscaled_rows(adata, cells, layer)) is None:
            if stored is None or adata.n_vars == 0:
                return None
            name = describe_layer(layer)
            matrix = GeneMatrix(read_matrix(stored[cells], name), adata.var, name)
        if gene_symbols is not None and gene_symbols not in adata.var:
            raise ValueError(format_choice_error("gene_symbols", gene_symbols, adata.var, "a column of adata.var"))
        genes = matrix.var.index
        if gene_symbols is not None:
            # `raw` lacks the column if it was added later.
            fallback = adata.var[gene_symbols][~adata.var_names.duplicated()].reindex(genes)
            symbols = matrix.var.get(gene_symbols, fallback).astype(object)
            genes = genes.where(symbols.isna().to_numpy(), symbols.to_numpy())
        values = _log_normalize_if_needed(matrix.values.astype(np.float64), get_log_base(adata) or math.e)
        indicator = make_indicator_matrix(labels.codes[cells], n_clusters).tocsr()
        sizes = indicator.sum(axis=1)
        means, mean_squares, fractions = (
            as_dense(indicator @ moment) / np.maximum(sizes, 1)[:, None]
            for moment in (values, values * values, values > 0)
        )
        return cls(labels.categories.map(str), genes, sizes, means, np.maximum(mean_squares - means**2, 0), fractions)

    def find_upregulated_genes(self, first: Iterable[str], second: Iterable[str], n_genes: int) -> list[str]:
        """Return up to `n_genes` genes upregulated in clusters `first` versus `second`, by decreasing effect size."""
        group_statistics = []
        for names in (first, second):
            rows = np.flatnonzero(self.clusters.isin(list(names)) & (self.sizes > 0))
            if len(rows) == 0:
                return []
            mean = self.means[rows].mean(axis=0)
            variance = (self.variances[rows] + (self.means[rows] - mean) ** 2).mean(axis=0)
            group_statistics.append((mean, variance, float(self.sizes[rows].sum())))
        return self.get_gene_names(self._rank_genes(group_statistics[0], group_statistics[1], n_genes))

    def find_cluster_marker_indices(self, n_genes: int) -> dict[str, list[int]]:
        """Map each cluster that has cells to up to `n_genes` genes upregulated versus the average other cluster."""
        rows = np.flatnonzero(self.sizes > 0)
        if len(rows) < 2:
            return {}
        second_moments = self.variances + self.means**2
        mean_sum = self.means.sum(axis=0)
        second_moment_sum = second_moments.sum(axis=0)
        markers = {}
        for row in rows:
            other_mean = (mean_sum - self.means[row]) / (len(rows) - 1)
            other_variance = np.maximum((second_moment_sum - second_moments[row]) / (len(rows) - 1) - other_mean**2, 0)
            markers[self.clusters[row]] = self._rank_genes(
                (self.means[row], self.variances[row], self.sizes[row]),
                (other_mean, other_variance, self.sizes.sum() - self.sizes[row]),
                n_genes,
            )
        return markers

    def get_gene_names(self, indices: list[int]) -> list[str]:
        return [str(self.genes[index]) for index in indices]

    def _rank_genes(self, first: _GroupStatistics, second: _GroupStatistics, n_genes: int) -> list[int]:
        mean, variance, size = first
        other_mean, other_variance, other_size = second
        difference = mean - other_mean - _N_STANDARD_ERRORS * np.sqrt(variance / size + other_variance / other_size)
        pooled_variance = (variance + other_variance) / 2
        effects = difference / np.sqrt(
            pooled_variance + np.quantile(pooled_variance, _VARIANCE_OFFSET_QUANTILE) + _EPSILON
        )
        top_indices = np.argsort(-effects, kind="stable")[:n_genes]
        return list(top_indices[effects[top_indices] > 0])


def _log_normalize_if_needed(values: Matrix, base: float) -> Matrix:
    """Return `values`, (n_cells, n_genes), on one log-normalized scale; `base` is the default logarithm base."""
    is_unlogged = find_unlogged_cells(values)
    bases = np.full(values.shape[0], base)
    if not is_unlogged.any():
        # The test is slow, so all rows are tested only if the probe is mixed.
        probe = values[sample_probe_cells(values.shape[0])]
        if find_mixed_normalization(probe) is None or (mixed := find_mixed_normalization(values)) is None:
            return values
        bases = np.nan_to_num(mixed.bases, nan=base)
    elif not is_unlogged.all() and values.min() >= 0:
        bases[:] = match_log_base(values[~is_unlogged], values[is_unlogged])
    linear = sparse.csr_array(values).maximum(0)
    is_logged = np.repeat(~is_unlogged, np.diff(linear.indptr))
    exponents = linear.data * np.repeat(np.log(bases), np.diff(linear.indptr))
    linear.data[is_logged] = np.expm1(exponents[is_logged])
    totals = linear.sum(axis=1)
    factors = np.median(totals[totals > 0]) / np.where(totals > 0, totals, 1)
    return sparse.csr_array(sparse.diags_array(factors) @ linear).log1p()
