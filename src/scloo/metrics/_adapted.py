"""Per-fold terms of the adapted measures (APN, AD, ADM), which compare a clustering with its reclustering.

Each function returns one value per clustering, shape (n_clusterings,).
"""

from __future__ import annotations

import numpy as np

from scloo._kernels.cluster_sums import compute_weighted_sums
from scloo._utils.types import Floats
from scloo.metrics._context import FoldContext
from scloo.metrics._sample import Estimate


def compute_non_overlap(fold: FoldContext) -> Floats:
    """Return APN: the mean fraction of a cell's original cluster that is outside its fold cluster."""
    return fold.average_over_cells(1 - fold.contingency.counts / fold.contingency.row_totals)


def compute_average_distance(fold: FoldContext) -> Estimate:
    """Return AD: the mean distance between the members of a cell's original cluster and of its fold cluster.

    The mean over contingency entries is rewritten as a mean over cells, so that a cell sample can estimate it.
    """
    contingency = fold.contingency
    offsets = fold.contingency.first.offsets
    sample, rows, removed_sums = fold.sampled_sums
    weights = np.zeros((contingency.second.offsets[-1], np.diff(offsets).max()))
    weights[contingency.column_clusters, contingency.row_clusters - offsets[contingency.clustering_index]] = (
        contingency.counts / (contingency.row_totals * contingency.column_totals)
    )
    distances = np.empty((len(contingency.first), len(rows)))
    compute_weighted_sums(
        fold.full_data.distance_stats.distance_sums,
        rows,
        removed_sums,
        offsets,
        contingency.second.cluster_ids.take(sample.cells, axis=1),
        weights,
        distances,
    )
    return sample.estimate_mean(np.maximum(distances, 0, out=distances))


def compute_distance_between_means(fold: FoldContext) -> Floats:
    """Return ADM: the mean Euclidean distance between the centroids of a cell's original and fold clusters."""
    full_data = fold.full_data
    contingency = fold.contingency
    original_sums = full_data.coordinate_sums - full_data.label_matrix.take(fold.removed).sum_rows(
        full_data.coordinates, fold.removed
    )
    # Unchanged clusters are set to exactly zero, so that rounding errors cannot affect the ranking.
    changed_entries = np.flatnonzero(2 * contingency.counts < contingency.row_totals + contingency.column_totals)
    fold_sums = contingency.second.sum_rows(
        full_data.coordinates, fold.kept, contingency.column_clusters[changed_entries]
    )
    centroid_shifts = (
        original_sums[contingency.row_clusters[changed_entries]] / contingency.row_totals[changed_entries, None]
    )
    centroid_shifts -= (
        fold_sums[contingency.column_clusters[changed_entries]] / contingency.column_totals[changed_entries, None]
    )
    distances = np.zeros(len(contingency.counts))
    distances[changed_entries] = np.sqrt(np.einsum("ij,ij->i", centroid_shifts, centroid_shifts))
    return fold.average_over_cells(distances)


def compute_fold_ari(fold: FoldContext) -> Floats:
    """Return the adjusted Rand index between the original and the fold labels of the kept cells."""
    return fold.contingency.compute_ari()


def count_fold_clusters(fold: FoldContext) -> Floats:
    """Return the number of clusters in the fold."""
    return fold.contingency.second.n_clusters.astype(np.float64)
