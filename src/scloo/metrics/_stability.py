"""Jaccard stability of cells, clusters and clusterings, accumulated over folds (after Hennig 2007)."""

from __future__ import annotations

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from scloo._geometry.label_matrix import LabelMatrix, SparseContingency
from scloo._kernels import cluster_sums
from scloo._utils.arrays import safe_divide
from scloo._utils.types import Bools, Floats, Ints
from scloo.metrics._context import FoldContext, FullDataContext

# A cluster with fewer cells in a fold has no pair that could stay together, so its Jaccard index is undefined.
_MIN_KEPT_CELLS = 2


class FoldOverlaps(NamedTuple):
    """Overlaps between the original clusters and those of one fold."""

    removed: Ints
    is_valid: Bools  # per clustering: whether its method succeeded in this fold
    cluster_jaccard: Floats  # maximum Jaccard index per cluster; NaN with fewer than 2 kept cells
    cell_jaccard: Floats  # (n_clusterings, n_kept): Jaccard index of a cell's original and fold clusters
    # Per contingency entry: the fraction of the original cluster, the original cluster's ID and the fold cluster's ID.
    transition_fractions: tuple[Floats, Ints, Ints]


def _compute_jaccard(contingency: SparseContingency) -> tuple[Floats, Floats]:
    """Return the Jaccard index per contingency entry, and its maximum per original cluster."""
    jaccard = contingency.counts / (contingency.row_totals + contingency.column_totals - contingency.counts)
    best_jaccard = np.zeros(len(contingency.first.cluster_sizes))
    np.maximum.at(best_jaccard, contingency.row_clusters, jaccard)
    best_jaccard[contingency.first.cluster_sizes < _MIN_KEPT_CELLS] = np.nan
    return jaccard, best_jaccard


def compute_overlaps(fold: FoldContext, is_valid: Bools) -> FoldOverlaps:
    """Compute the overlaps of `fold`, ignoring the clusterings for which `is_valid` (n_clusterings,) is false."""
    contingency = fold.contingency
    jaccard, best_jaccard = _compute_jaccard(contingency)
    best_jaccard[~is_valid[contingency.first.clustering_index]] = np.nan
    fractions = is_valid[contingency.clustering_index] * contingency.counts / contingency.row_totals
    cell_jaccard = (is_valid[contingency.clustering_index] * jaccard).astype(np.float32)[contingency.cell_entries]
    return FoldOverlaps(
        fold.removed,
        is_valid,
        best_jaccard,
        cell_jaccard,
        (fractions, contingency.row_clusters, contingency.column_clusters),
    )


def compute_best_jaccard(original: LabelMatrix, reclusterings: LabelMatrix) -> Floats:
    """Return the maximum Jaccard index of each `original` cluster with any cluster of any of `reclusterings`.

    Both label the same cells. The value is NaN for a cluster with fewer than `_MIN_KEPT_CELLS` cells.
    """
    ids_by_cell = np.ascontiguousarray(reclusterings.cluster_ids.T)
    best_jaccard = np.empty(len(original.cluster_sizes))
    for clusters, (start, stop) in zip(original.cluster_ids, pairwise(original.offsets), strict=True):
        counts = np.zeros((stop - start, len(reclusterings.cluster_sizes)), np.int32)
        cluster_sums.find_best_jaccard(
            clusters, start, original.cluster_sizes, ids_by_cell, reclusterings.cluster_sizes, counts, best_jaccard
        )
    best_jaccard[original.cluster_sizes < _MIN_KEPT_CELLS] = np.nan
    return best_jaccard


def compute_fold_stability(fold: FoldContext) -> Floats:
    """Return the mean best Jaccard index per clustering in one fold, over the clusters for which it is defined."""
    return average_jaccard(fold.full_data, _compute_jaccard(fold.contingency)[1])


def average_jaccard(full_data: FullDataContext, best_jaccard: Floats) -> Floats:
    """Return the mean per clustering of `best_jaccard`, which has one value per cluster, ignoring NaN."""
    label_matrix = full_data.label_matrix
    return safe_divide(
        label_matrix.sum_per_clustering(np.nan_to_num(best_jaccard)),
        label_matrix.sum_per_clustering(~np.isnan(best_jaccard)),
        np.nan,
    )


def compute_mean_stability(full_data: FullDataContext, cluster_stability: Floats) -> Floats:
    """Return the unweighted mean of `cluster_stability` (one value per cluster) for each clustering."""
    return full_data.label_matrix.sum_per_clustering(cluster_stability) / full_data.label_matrix.n_clusters


class StabilityAccumulator:
    """Running sums of fold overlaps. No per-cell array is retained per fold."""

    def __init__(self, label_matrix: LabelMatrix) -> None:
        self._label_matrix = label_matrix
        self._n_folds = np.zeros(len(label_matrix), np.int32)
        self._cluster_sums, self._cluster_counts = np.zeros((2, len(label_matrix.cluster_sizes)))
        self._cell_sums = np.zeros(label_matrix.cluster_ids.shape, np.float32)
        # Keyed by the `is_valid` mask: all clusterings share the per-cell counts, unless a method failed in a fold.
        self._held_out_counts: dict[bytes, Ints] = defaultdict(lambda: np.zeros(label_matrix.n_cells, np.int32))
        self._transition_fractions: list[tuple[Floats, Ints, Ints]] = []
        self._n_fold_clusters = 0

    def add_fold(self, fold: FoldOverlaps) -> None:
        """Add the overlaps of one fold to the sums."""
        self._n_folds += fold.is_valid
        self._cluster_sums += np.nan_to_num(fold.cluster_jaccard)
        self._cluster_counts += ~np.isnan(fold.cluster_jaccard)
        kept = np.delete(np.arange(self._label_matrix.n_cells), fold.removed)
        self._cell_sums[:, kept] += fold.cell_jaccard
        self._held_out_counts[fold.is_valid.tobytes()][fold.removed] += 1
        fractions, clusters, fold_clusters = fold.transition_fractions
        self._transition_fractions.append((fractions, clusters, fold_clusters + self._n_fold_clusters))
        self._n_fold_clusters += int(fold_clusters.max()) + 1

    def compute_cluster_stability(self) -> Floats:
        """Return the mean best Jaccard index per cluster.

        The value is 0 if no fold kept two cells of the cluster, and NaN if its method failed in every fold.
        """
        means = safe_divide(self._cluster_sums, self._cluster_counts)
        return np.where(self._n_folds[self._label_matrix.clustering_index] > 0, means, np.nan)

    def compute_cell_stability(self) -> Floats:
        """Return the mean Jaccard index, shape (n_cells, n_clusterings); NaN for a cell that no fold kept."""
        means = np.empty(self._cell_sums.shape[::-1], np.float32)
        for clustering, sums in enumerate(self._cell_sums):
            counts = self._n_folds[clustering] - sum(
                held_out_counts for is_valid, held_out_counts in self._held_out_counts.items() if is_valid[clustering]
            )
            with np.errstate(invalid="ignore"):
                means[:, clustering] = np.divide(sums, counts, dtype=np.float32)
        return means

    def compute_merge_rates(self) -> tuple[Ints, Floats]:
        """Return each cluster's most frequent merge partner (a label, or -1 for none) and the merge rate.

        The rate is the fraction of cell pairs, one cell from each cluster, that share a fold cluster, averaged over the
        folds.
        """
        fractions, clusters, fold_clusters = (
            np.concatenate(parts) for parts in zip(*self._transition_fractions, strict=True)
        )
        transitions = sparse.csr_array(
            (fractions, (clusters, fold_clusters)), (len(self._cluster_sums), self._n_fold_clusters)
        )
        coassignment = transitions @ transitions.T
        coassignment.setdiag(0)
        clustering_index = self._label_matrix.clustering_index
        rates = safe_divide(coassignment.max(axis=1).toarray().ravel(), self._n_folds[clustering_index], np.nan)
        return np.where(
            rates > 0, coassignment.argmax(axis=1).ravel() - self._label_matrix.offsets[clustering_index], -1
        ), rates
