"""Inputs of the measures: the full-data clusterings, and their comparison with one fold."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from scloo._geometry.distance_statistics import (
    compute_distance_statistics,
    compute_partial_distance_sums,
    compute_sampled_distance_statistics,
)
from scloo._geometry.label_matrix import LabelMatrix, SparseContingency
from scloo._geometry.metric_space import MetricSpace
from scloo._utils import size_thresholds
from scloo._utils.arrays import as_dense, project_to_row_space
from scloo._utils.types import Floats, Ints, Matrix
from scloo.metrics._sample import CellSample

AGREEMENT_NEIGHBORS = 10


class FullDataContext:
    """Labels of every candidate on all cells, with distance statistics and reference labels.

    `labels` has shape (n_clusterings, n_cells) and `points` (n_cells, n_features). `reference` (n_cells,) holds class
    codes from 0, and -1 for unlabeled cells. `cn_neighbors` is the number of neighbors for connectivity. If
    `is_estimated`, distances are computed only between a stratified sample and all cells.
    """

    def __init__(
        self,
        labels: Ints,
        points: Matrix = None,
        *,
        metric: str = "euclidean",
        reference: Ints | None = None,
        cn_neighbors: int = 10,
        is_estimated: bool = False,
    ) -> None:
        self.label_matrix = LabelMatrix.from_labels(labels)
        self.cn_neighbors = cn_neighbors
        self.available_inputs = set() if reference is None else {"reference"}
        self.reference = np.full(labels.shape[1], -1) if reference is None else reference
        self.is_estimated = is_estimated
        self._metric = metric
        self.sample = (
            CellSample.draw_stratified(self.label_matrix)
            if is_estimated
            else CellSample.from_all_cells(self.label_matrix)
        )
        if points is None:
            return
        self.available_inputs.add("points")
        n_neighbors = min(max(cn_neighbors, AGREEMENT_NEIGHBORS), self.label_matrix.n_cells - 1)
        if is_estimated:
            # Dense input is not copied, to limit memory use on large datasets.
            self._points = as_dense(points) if sparse.issparse(points) else points
            all_cells = np.arange(len(self._points))
            self.distance_stats = compute_sampled_distance_statistics(
                self._points, metric, self.label_matrix, all_cells, self.sample.cells, n_neighbors
            )
        else:
            self._points = as_dense(points)
            self._space = MetricSpace(self._points, metric).precompute_if_small()
            self.distance_stats = compute_distance_statistics(self._space, self.label_matrix, n_neighbors)
            if self.label_matrix.n_cells > size_thresholds.MAX_CELLS_CACHED_DISTANCES:
                self._space = self._space.to_float32()

    def compute_partial_distance_sums(self, sources: Ints, rows: Ints) -> Floats:
        """Return the contribution of the cells `sources` to `distance_stats.distance_sums[rows]`."""
        if self.is_estimated and len(sources) and len(rows):
            return compute_sampled_distance_statistics(
                self._points, self._metric, self.label_matrix, sources, self.sample.cells[rows]
            ).distance_sums
        if self.is_estimated:
            return np.zeros_like(self.distance_stats.distance_sums[rows])
        return compute_partial_distance_sums(self._space, self.label_matrix, sources, rows)

    @cached_property
    def coordinates(self) -> Floats:
        """Coordinates that preserve Euclidean distances; unless estimated, centered and of at most n_cells columns."""
        if self.is_estimated:
            return self._points
        coordinates = project_to_row_space(self._points)
        del self._points
        return coordinates

    @cached_property
    def coordinate_sums(self) -> Floats:
        """Sum of `coordinates` per cluster, shape (total number of clusters, n_dimensions)."""
        return self.label_matrix.sum_rows(self.coordinates, np.arange(self.label_matrix.n_cells))

    @cached_property
    def reference_contingency(self) -> SparseContingency:
        """Contingency tables of clusters against reference classes, over the labeled cells."""
        labeled_cells = np.flatnonzero(self.reference >= 0)
        reference_labels = np.tile(self.reference[labeled_cells], (len(self.label_matrix), 1))
        return SparseContingency(self.label_matrix.take(labeled_cells), LabelMatrix.from_labels(reference_labels))

    def prepare_folds(self) -> None:
        """Precompute the cached values that all folds read, so that workers do not recompute them."""
        if "points" in self.available_inputs:
            _ = self.coordinate_sums


class FoldContext:
    """Comparison of the full-data clusterings with their reclusterings in one fold.

    `removed` holds the indices of the held-out cells. `labels` has shape (n_clusterings, n_kept), with rows in the
    order of `full_data.label_matrix`.
    """

    def __init__(self, full_data: FullDataContext, removed: Ints, labels: Ints) -> None:
        self.full_data = full_data
        self.removed = removed
        self.kept = np.delete(np.arange(full_data.label_matrix.n_cells), removed)
        self.contingency = SparseContingency(full_data.label_matrix.take(self.kept), LabelMatrix.from_labels(labels))

    @cached_property
    def sampled_sums(self) -> tuple[CellSample, Ints, Floats]:
        """The fold's cell sample, its rows in `distance_stats`, and its distance sums to the held-out cells."""
        sample, rows = self.full_data.sample.restrict_to_fold(self.kept, self.contingency.first)
        return sample, rows, self.full_data.compute_partial_distance_sums(self.removed, rows)

    def average_over_cells(self, entry_values: Floats) -> Floats:
        """Average `entry_values` (one per contingency entry) over the kept cells, for each clustering."""
        return self.contingency.sum_per_clustering(self.contingency.counts * entry_values) / len(self.kept)
