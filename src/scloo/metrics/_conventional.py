"""Internal measures that need no reclustering. Each measure has one value per clustering."""

from __future__ import annotations

import numpy as np

from scloo._utils.arrays import safe_divide
from scloo._utils.types import Floats
from scloo.metrics._context import AGREEMENT_NEIGHBORS, FullDataContext
from scloo.metrics._sample import Estimate


def _sum_neighbor_mismatches(full_data: FullDataContext, weights: Floats) -> Floats:
    """Sum the `weights` of each sampled cell's neighbors that belong to a different cluster.

    `weights` has one entry per neighbor rank, nearest first. The result has shape (n_clusterings, n_sampled).
    """
    neighbors_by_rank = np.ascontiguousarray(full_data.distance_stats.neighbors[:, : len(weights)].T)
    label_pairs = zip(full_data.label_matrix.cluster_ids, full_data.sample.label_matrix.cluster_ids, strict=True)
    return np.array(
        [
            weights[: len(neighbors_by_rank)] @ (labels.take(neighbors_by_rank) != sample_labels)
            for labels, sample_labels in label_pairs
        ]
    )


def compute_connectivity(full_data: FullDataContext) -> Estimate:
    """Return CN: the sum of 1 / j over all j-th neighbors in a different cluster (Handl et al. 2005)."""
    mismatches = _sum_neighbor_mismatches(full_data, 1 / np.arange(1, full_data.cn_neighbors + 1))
    return full_data.sample.estimate_weighted_sum(mismatches, full_data.label_matrix.cluster_sizes)


def compute_agreement(full_data: FullDataContext) -> Estimate:
    """Return the mean fraction of a cell's `AGREEMENT_NEIGHBORS` nearest neighbors that are in its cluster."""
    n_neighbors = min(AGREEMENT_NEIGHBORS, full_data.distance_stats.neighbors.shape[1])
    return full_data.sample.estimate_mean(1 - _sum_neighbor_mismatches(full_data, np.ones(n_neighbors)) / n_neighbors)


def compute_chance_agreement(full_data: FullDataContext) -> Floats:
    """Return the expected agreement under random labels: the sum of squared cluster proportions."""
    return full_data.label_matrix.sum_per_clustering(
        (full_data.label_matrix.cluster_sizes / full_data.label_matrix.n_cells) ** 2
    )


def compute_in_group_proportion(full_data: FullDataContext) -> Estimate:
    """Return IGP (Kapp and Tibshirani 2007), summed over clusters."""
    matches_nearest = (
        full_data.sample.label_matrix.cluster_ids
        == full_data.label_matrix.cluster_ids[:, full_data.distance_stats.neighbors[:, 0]]
    )
    return full_data.sample.estimate_weighted_sum(matches_nearest, np.ones(len(full_data.label_matrix.cluster_sizes)))


def compute_mean_in_group_proportion(full_data: FullDataContext) -> Estimate:
    """Return IGP, averaged over clusters."""
    return Estimate(*(total / full_data.label_matrix.n_clusters for total in compute_in_group_proportion(full_data)))


def compute_dunn_index(full_data: FullDataContext) -> Floats:
    """Return the minimum inter-cluster distance divided by the maximum cluster diameter (Dunn 1974).

    The value is NaN for a single cluster, and if all clusters are singletons.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        dunn_index = full_data.distance_stats.separation / full_data.distance_stats.diameter
    n_clusters = full_data.label_matrix.n_clusters
    return np.where((n_clusters > 1) & (n_clusters < full_data.label_matrix.n_cells), dunn_index, np.nan)


def compute_silhouette_width(full_data: FullDataContext) -> Estimate:
    """Return the mean silhouette (Rousseeuw 1987): 0 for cells in singletons, NaN for a single cluster."""
    label_matrix = full_data.label_matrix
    sample_indices = np.arange(len(full_data.sample.cells))
    widths = np.full((len(label_matrix), len(sample_indices)), np.nan)
    for clustering in np.flatnonzero(label_matrix.n_clusters > 1):
        sample_labels = full_data.sample.label_matrix.cluster_ids[clustering]
        start, stop = label_matrix.offsets[clustering : clustering + 2]
        mean_distances = (
            np.ascontiguousarray(full_data.distance_stats.distance_sums[:, start:stop].T)
            / label_matrix.cluster_sizes[start:stop, None]
        )
        n_other_members = label_matrix.cluster_sizes[sample_labels] - 1
        intra_distances = safe_divide(
            mean_distances[sample_labels - start, sample_indices] * (n_other_members + 1), n_other_members
        )
        mean_distances[sample_labels - start, sample_indices] = np.inf
        nearest_distances = mean_distances.min(axis=0)
        widths[clustering] = safe_divide(
            nearest_distances - intra_distances, np.maximum(intra_distances, nearest_distances)
        ) * (n_other_members > 0)
    return full_data.sample.estimate_mean(widths)
