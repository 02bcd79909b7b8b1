"""The fraction of the genes' variance that a clustering explains, within and across batches."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from scloo._utils.arrays import as_dense, make_indicator_matrix, split_into_chunks
from scloo._utils.types import Floats, Ints, Matrix

# The largest discount for clusters that depend on the batches. Without it, a cell type that is partly split by batch
# would lose almost nothing. Values from 0.1 to 0.5 rank the benchmark's embeddings about equally well.
_BATCH_DEPENDENCE_PENALTY = 0.25
# Bounds the dense arrays of a chunk of genes.
_VALUES_PER_CHUNK = 1 << 23
# A sum of squares below this fraction of the uncentered one is rounding error.
_CONSTANT_GENE_TOLERANCE = 1e-20


def compute_explained_variance(values: Matrix, labels: Ints, batches: Ints | None = None) -> Floats:
    """Return, per clustering, the mean over the genes of the fraction of variance that its clusters predict.

    `values` is (n_cells, n_genes), `labels` is (n_clusterings, n_cells), and `batches` is (n_cells,). Without batches,
    the prediction for a cell is its cluster's mean. With them, genes are centered per batch, and the prediction comes
    from the cluster's cells in the other batches. A cluster of one batch then predicts nothing, and one that holds
    different cell types in different batches predicts wrongly. The result is discounted by the clusters' dependence on
    the batches.
    """
    n_cells, n_genes = values.shape
    batches = np.zeros(n_cells, np.int64) if batches is None else np.unique(batches, return_inverse=True)[1]
    batch_sizes = np.bincount(batches)
    batch_indicator = make_indicator_matrix(batches)
    values = sparse.csc_array(values) if sparse.issparse(values) else values
    totals = np.zeros(len(labels))
    n_variable_genes = 0
    for genes in split_into_chunks(np.arange(n_genes), max(1, _VALUES_PER_CHUNK // n_cells)):
        chunk = as_dense(values[:, genes])
        centered = chunk - (batch_indicator @ chunk / batch_sizes[:, None])[batches]
        sums_of_squares = np.einsum("ij,ij->j", centered, centered)
        is_variable = sums_of_squares > _CONSTANT_GENE_TOLERANCE * np.einsum("ij,ij->j", chunk, chunk)
        standardized = np.ascontiguousarray(centered[:, is_variable] / np.sqrt(sums_of_squares[is_variable]))
        totals += [_sum_explained_squares(standardized, row.astype(np.int64), batches) for row in labels]
        n_variable_genes += int(is_variable.sum())
    return totals / max(n_variable_genes, 1)


def _sum_explained_squares(centered: Floats, labels: Ints, batches: Ints) -> float:
    """Return the decrease in the sum of squares of `centered`, (n_cells, n_genes), when predictions are subtracted."""
    batch_fractions = np.bincount(batches) / len(batches)
    n_batches = len(batch_fractions)
    # A group holds the cells of one cluster in one batch.
    group_ids, groups, group_sizes = np.unique(labels * n_batches + batches, return_inverse=True, return_counts=True)
    group_clusters, group_batches = np.divmod(group_ids, n_batches)
    group_sums = make_indicator_matrix(groups) @ centered
    if n_batches == 1:
        return float((group_sums**2 / group_sizes[:, None]).sum())
    other_sums = (make_indicator_matrix(group_clusters) @ group_sums)[group_clusters] - group_sums
    cluster_sizes = np.bincount(labels)[group_clusters]
    # Dividing by at least the count that even mixing would give shrinks a prediction from a few outlier cells to zero.
    divisors = np.maximum(cluster_sizes - group_sizes, cluster_sizes * (1 - batch_fractions[group_batches]))
    predictions = other_sums / divisors[:, None]
    decrease = (predictions * (2 * group_sums - group_sizes[:, None] * predictions)).sum()
    # Goodman and Kruskal's tau: 0 if the clusters are independent of the batches, 1 if each lies in one batch.
    chance = batch_fractions @ batch_fractions
    tau = ((group_sizes**2 / cluster_sizes).sum() / len(labels) - chance) / (1 - chance)
    return float(decrease * (1 - _BATCH_DEPENDENCE_PENALTY * tau))
