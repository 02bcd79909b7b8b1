"""The consensus matrix of repeated clusterings and its summary statistics (Monti et al. 2003)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import cophenet
from scipy.spatial.distance import squareform

from scloo._solvers.linkage import build_linkage, cut_linkage
from scloo._utils.arrays import safe_divide
from scloo._utils.types import Floats, Ints

CDF_THRESHOLDS = np.arange(101) / 100
# A pair is ambiguous if its consensus, in percent, is in the interval (lower, upper].
PAC_BOUNDS_PERCENT = 10, 90


def _count_cooccurrences(runs: Ints) -> Floats:
    """Return condensed counts of the `runs` (n_runs, n_cells) in which two cells share a label. -1 is unlabeled."""
    offsets = np.concatenate([[0], np.cumsum(runs.max(axis=1).astype(np.int64) + 1)])
    indicator = np.zeros((offsets[-1] + 1, runs.shape[1]), np.float32)
    indicator[np.where(runs < 0, -1, runs + offsets[:-1, None]), np.arange(runs.shape[1])] = 1
    return np.asarray(squareform(indicator[:-1].T @ indicator[:-1], checks=False))


class ConsensusMatrix:
    """The consensus matrix of `cells` at one number of clusters.

    `runs` has shape (n_runs, n_cells), with -1 for unsampled cells. `cosampling_counts` is the number of runs that
    sampled each pair, in condensed form or as a scalar.
    """

    def __init__(self, runs: Ints, n_clusters: int, cells: Ints, cosampling_counts: Floats | int) -> None:
        self.n_clusters = n_clusters
        self._runs = runs
        self._cells = cells
        self.condensed: Floats = np.divide(_count_cooccurrences(runs[:, cells]), cosampling_counts, dtype=np.float64)
        self.tree = build_linkage(1 - self.condensed, "average")
        self._matrix_labels = cut_linkage(self.tree, [n_clusters])[0]
        self._indicator = np.eye(n_clusters)[self._matrix_labels]
        self._unsampled_cells = np.delete(np.arange(runs.shape[1]), cells)

    @cached_property
    def labels(self) -> Ints:
        """Labels from cutting the tree. A cell outside the matrix joins the cluster with its highest item consensus."""
        labels = np.empty(self._runs.shape[1], np.int32)
        labels[self._cells] = self._matrix_labels
        labels[self._unsampled_cells] = np.nan_to_num(self._unsampled_item_consensus).argmax(axis=1)
        return labels

    @cached_property
    def cdf(self) -> Floats:
        """The fraction of pairs with a consensus <= each of `CDF_THRESHOLDS`."""
        bins = (self.condensed * 100 + (1 - 1e-7)).astype(np.intp)
        return np.asarray(np.bincount(bins, minlength=len(CDF_THRESHOLDS)).cumsum() / len(bins))

    @property
    def pac(self) -> float:
        """The proportion of ambiguous clustering (PAC), rounded so that equal pair counts compare equal."""
        return round(float(self.cdf[PAC_BOUNDS_PERCENT[1]] - self.cdf[PAC_BOUNDS_PERCENT[0]]), 14)

    def compute_item_consensus(self) -> Floats:
        """Return each cell's mean consensus with the other cells of each cluster, with shape (n_cells, n_clusters)."""
        item_consensus = np.empty((self._runs.shape[1], self.n_clusters))
        item_consensus[self._cells] = safe_divide(
            self._consensus_sums, self._indicator.sum(axis=0) - self._indicator, np.nan
        )
        item_consensus[self._unsampled_cells] = self._unsampled_item_consensus
        return item_consensus

    def compute_cluster_consensus(self) -> Floats:
        """Return the mean consensus of the pairs within each cluster."""
        sizes = self._indicator.sum(axis=0)
        return safe_divide((self._consensus_sums * self._indicator).sum(axis=0), sizes * (sizes - 1), np.nan)

    def compute_cophenetic_correlation(self) -> float:
        """Return the cophenetic correlation of the tree, or NaN if the consensus matrix is constant."""
        return float(cophenet(self.tree, 1 - self.condensed)[0]) if np.ptp(self.condensed) else np.nan

    @cached_property
    def _consensus_sums(self) -> Floats:
        return np.asarray(squareform(self.condensed) @ self._indicator)

    @cached_property
    def _unsampled_item_consensus(self) -> Floats:
        """Item consensus of the cells outside the matrix. Pooling counts per cluster avoids pairwise values."""
        if not len(self._unsampled_cells):
            return np.empty((0, self.n_clusters))
        n_runs = len(self._runs)
        n_labels = int(self._runs.max()) + 1

        def make_membership_matrix(cells: Ints) -> sparse.csr_array:
            labels = self._runs[:, cells].T
            rows, runs = np.nonzero(labels >= 0)
            entries = np.ones(len(rows)), (rows, runs * n_labels + labels[rows, runs])
            return sparse.csr_array(entries, shape=(len(cells), n_runs * n_labels))

        overlaps = make_membership_matrix(self._cells).T @ self._indicator
        n_cosampled = (self._runs[:, self._unsampled_cells] >= 0).T @ overlaps.reshape(n_runs, n_labels, -1).sum(axis=1)
        return safe_divide(make_membership_matrix(self._unsampled_cells) @ overlaps, n_cosampled, np.nan)


def iter_consensus_matrices(runs: Ints, sizes: Sequence[int], cells: Ints) -> Iterator[ConsensusMatrix]:
    """Yield the consensus matrix for each of `sizes`. `runs` (n_sizes, n_runs, n_cells) share their subsamples."""
    # A pair that was never sampled together has a consensus of 0.
    cosampling_counts = np.maximum(_count_cooccurrences(np.minimum(runs[0][:, cells], 0)), 1)
    for n_clusters, labels in zip(sizes, runs, strict=True):
        yield ConsensusMatrix(labels, n_clusters, cells, cosampling_counts)
