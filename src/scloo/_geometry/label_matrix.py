"""Label matrices of many clusterings of the same cells, and their contingency tables."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from scloo._kernels import cluster_sums
from scloo._utils.arrays import safe_divide
from scloo._utils.types import Array, Floats, Ints


class LabelMatrix:
    """Cluster IDs of shape (n_clusterings, n_cells), unique across clusterings so that they can index one array.

    Clustering c uses the IDs `offsets[c]:offsets[c + 1]`. A cluster may be empty, for example after `take`.
    """

    def __init__(self, clusters: Ints, offsets: Ints) -> None:
        self.cluster_ids = np.ascontiguousarray(clusters, np.int32)
        self.offsets = offsets
        self.clustering_index = np.repeat(np.arange(len(clusters)), np.diff(offsets))
        self.n_cells = clusters.shape[1]

    @classmethod
    def from_labels(cls, labels: Ints) -> LabelMatrix:
        """Build from small non-negative labels, one row per clustering."""
        offsets = np.concatenate([[0], np.cumsum(labels.max(axis=1, initial=0).astype(np.int64) + 1)])
        return cls(labels + offsets[:-1, None].astype(np.int32), offsets)

    def __len__(self) -> int:
        return len(self.cluster_ids)

    def take(self, cells: Ints) -> LabelMatrix:
        """Return the subset `cells`, with unchanged cluster IDs."""
        return LabelMatrix(self.cluster_ids.take(cells, axis=1), self.offsets)

    @cached_property
    def cluster_sizes(self) -> Ints:
        return np.bincount(self.cluster_ids.ravel(), minlength=self.offsets[-1])

    @cached_property
    def n_clusters(self) -> Ints:
        return self.sum_per_clustering(self.cluster_sizes > 0).astype(np.int64)

    def sum_per_clustering(self, per_cluster: Array) -> Floats:
        """Sum a value over each clustering's clusters."""
        return np.asarray(np.bincount(self.clustering_index, per_cluster, len(self)), np.float64)

    def sum_rows(self, values: Floats, rows: Ints, selected_clusters: Ints | None = None) -> Floats:
        """Sum `values[rows]` by cluster. If `selected_clusters` is passed, the sums of all other clusters are zero."""
        clusters = self.cluster_ids
        if selected_clusters is not None:
            targets = np.full(self.offsets[-1], -1, np.int32)
            targets[selected_clusters] = selected_clusters
            clusters = targets.take(clusters)
        out = np.zeros((self.offsets[-1], values.shape[1]))
        cluster_sums.sum_rows(values, rows, clusters, out)
        return out


class SparseContingency:
    """The contingency tables of paired clusterings, stored as a list of their non-zero entries."""

    def __init__(self, first: LabelMatrix, second: LabelMatrix) -> None:
        self.first = first
        self.second = second
        max_entries = np.minimum(np.diff(first.offsets) * np.diff(second.offsets), first.n_cells).sum()
        entries = np.empty((max_entries, 4), np.int64)
        self.cell_entries = np.empty_like(first.cluster_ids)
        n_entries = cluster_sums.build_sparse_contingency(
            first.cluster_ids, second.cluster_ids, first.offsets[-1], self.cell_entries, entries
        )
        self.row_clusters, self.column_clusters, self.counts = np.ascontiguousarray(entries[:n_entries, :3].T)
        self.row_totals = first.cluster_sizes[self.row_clusters]
        self.column_totals = second.cluster_sizes[self.column_clusters]
        self.clustering_index = first.clustering_index[self.row_clusters]

    def sum_per_clustering(self, per_entry: Array) -> Floats:
        """Sum a value over the contingency entries of each clustering."""
        return np.asarray(np.bincount(self.clustering_index, per_entry, len(self.first)), np.float64)

    def compute_ari(self) -> Floats:
        """Return the adjusted Rand index (Hubert and Arabie 1985). 0 / 0 occurs only for equal partitions, and is 1."""
        pairs_in_both = self.sum_per_clustering(self.counts * (self.counts - 1))
        pairs_in_first, pairs_in_second = (
            labels.sum_per_clustering(labels.cluster_sizes * (labels.cluster_sizes - 1))
            for labels in (self.first, self.second)
        )
        expected = pairs_in_first * (pairs_in_second / max(1, self.first.n_cells * (self.first.n_cells - 1)))
        return safe_divide(pairs_in_both - expected, (pairs_in_first + pairs_in_second) / 2 - expected, 1.0)


def compute_pairwise_ari(partitions: LabelMatrix) -> Floats:
    """Return the adjusted Rand index of every pair of clusterings. It is exactly 1 for equal partitions."""
    labels = partitions.cluster_ids - partitions.offsets[:-1, None].astype(np.int32)
    ari_matrix = np.eye(len(partitions))
    for c in range(1, len(partitions)):
        earlier = LabelMatrix(partitions.cluster_ids[:c], partitions.offsets[: c + 1])
        contingency = SparseContingency(
            earlier, LabelMatrix.from_labels(np.broadcast_to(labels[c], (c, partitions.n_cells)))
        )
        ari_matrix[c, :c] = ari_matrix[:c, c] = contingency.compute_ari()
    return ari_matrix


def compute_contingency_table(first: Ints, second: Ints, shape: tuple[int, int] | None = None) -> Ints:
    """Count the cells with each pair of labels."""
    n_rows, n_columns = shape or (int(first.max()) + 1, int(second.max()) + 1)
    return np.bincount((first.astype(np.int64) * n_columns + second).ravel(), minlength=n_rows * n_columns).reshape(
        -1, n_columns
    )
