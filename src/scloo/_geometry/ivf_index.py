"""Approximate nearest neighbors with an inverted file (IVF) index: queries scan the lists of the nearest centroids."""

from __future__ import annotations

import math

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage

from scloo._geometry.distance_statistics import find_query_neighbors
from scloo._geometry.distances import METRICS
from scloo._kernels import top_k
from scloo._parallel.threads import map_threads
from scloo._utils.arrays import (
    as_dense,
    augment_targets_with_norms,
    augment_with_norms,
    group_indices_by_label,
    make_indicator_matrix,
    normalize_scale,
    split_into_chunks,
)
from scloo._utils.types import Floats, Ints

# The metrics that are a power of the squared Euclidean distance between transformed cells, with the exponent.
METRIC_EXPONENTS = {"euclidean": 0.5, "correlation": 1.0, "spearman": 1.0, "cosine": 1.0}
# The number of probed lists is calibrated so that a sample of queries reaches this recall. On isotropic
# high-dimensional noise that would require most lists, so the number is capped.
_TARGET_RECALL = 0.985
_N_CALIBRATION_QUERIES = 400
_MIN_PROBED_LISTS = 4
_MAX_PROBED_LISTS = 96
_MAX_MEAN_LIST_LENGTH = 250  # bounds the search time per cell
_TRAINING_CELLS_PER_LIST = 40
_TRAINING_ITERATIONS = 6
_CELLS_PER_BATCH = 8192
_CELLS_PER_TILE = 512
# A squared distance below this fraction of the query's squared distance to a centroid is rounding error, as between
# duplicates.
_ROUNDING_TOLERANCE = 1e-5


def find_approximate_neighbors(points: Floats, n_neighbors: int, metric: str) -> tuple[Ints, Floats]:
    """Return the indices and distances (n_cells, n_neighbors) of approximate nearest neighbors, excluding self."""
    coordinates, scale = normalize_scale(
        points if metric == "euclidean" else METRICS[metric].transform(as_dense(points)).coordinates
    )
    neighbors = np.empty((len(points), n_neighbors), np.int32)
    distances = np.empty(neighbors.shape, np.float32)

    def search_batch(cells: Ints) -> None:
        candidates, squared_distances = index.find_neighbors(cells, n_neighbors + 1)
        # With duplicate rows, a cell may not be first in its neighbor list, or may be absent from it.
        is_other = candidates != cells[:, None]
        is_other[is_other.all(axis=1), -1] = False
        neighbors[cells] = candidates[is_other].reshape(len(cells), -1)
        distances[cells] = squared_distances[is_other].reshape(len(cells), -1) ** METRIC_EXPONENTS[metric]

    index = _IVFIndex(coordinates, n_neighbors + 1)
    # Cells of the same list probe mostly the same lists, so batching them produces large tiles.
    list(map_threads(search_batch, split_into_chunks(np.concatenate(index.members), _CELLS_PER_BATCH)))
    incomplete = np.flatnonzero(neighbors[:, -1] < 0)
    distances[incomplete] = 0
    distances *= scale ** (2 * METRIC_EXPONENTS[metric])
    if len(incomplete):
        neighbors[incomplete], distances[incomplete] = find_query_neighbors(points, metric, incomplete, n_neighbors)
    return neighbors, distances


class _IVFIndex:
    """Inverted lists of the cells, grouped by nearest k-means centroid and scanned with matrix products."""

    def __init__(self, coordinates: Floats, n_neighbors: int) -> None:
        self._coordinates = coordinates
        n_lists = max(math.isqrt(len(coordinates)), len(coordinates) // _MAX_MEAN_LIST_LENGTH)
        order = np.random.default_rng(0).permutation(len(coordinates))
        sample = coordinates[order[: _TRAINING_CELLS_PER_LIST * n_lists]]
        self._centroids = sample[:n_lists]
        for _ in range(_TRAINING_ITERATIONS):
            labels = np.unique(self._find_nearest_centroids(sample), return_inverse=True)[1]
            self._centroids = (make_indicator_matrix(labels) @ sample / np.bincount(labels)[:, None]).astype(np.float32)
        # Order the lists by similarity, so that the cells of a batch probe mostly the same lists.
        self._centroids = (
            self._centroids[leaves_list(linkage(self._centroids, "average"))] if labels.any() else self._centroids
        )
        list_indices = self._find_nearest_centroids(coordinates)
        self._augmented_centroids = augment_targets_with_norms(self._centroids).T
        self.members = group_indices_by_label(list_indices, len(self._centroids))
        self._n_probed_lists = self._calibrate_n_probed_lists(
            order[-_N_CALIBRATION_QUERIES:], list_indices, n_neighbors
        )

    def _calibrate_n_probed_lists(self, query_cells: Ints, list_indices: Ints, n_neighbors: int) -> int:
        """Return the number of lists to probe so that `query_cells` reach `_TARGET_RECALL`, within the limits.

        `list_indices` (n_cells,) holds the list of each cell.
        """
        queries = augment_with_norms(self._coordinates[query_cells])
        neighbors, squared_distances = _allocate_neighbor_lists(len(query_cells), n_neighbors)
        for chunk in split_into_chunks(np.arange(len(list_indices)), 2 * _CELLS_PER_TILE):
            top_k.insert_candidates(
                queries @ augment_targets_with_norms(self._coordinates[chunk]).T,
                np.arange(len(query_cells)),
                chunk,
                neighbors,
                squared_distances,
            )
        ranks = (queries @ self._augmented_centroids).argsort(axis=1).argsort(axis=1)
        n_required = np.quantile(np.take_along_axis(ranks, list_indices[neighbors[:, 1:]], axis=1), _TARGET_RECALL) + 1
        return int(min(max(n_required, _MIN_PROBED_LISTS), _MAX_PROBED_LISTS, len(self._centroids)))

    def _find_nearest_centroids(self, points: Floats) -> Ints:
        centroids = augment_targets_with_norms(self._centroids).T
        chunks = split_into_chunks(np.arange(len(points)), _CELLS_PER_TILE)
        return np.concatenate(
            list(map_threads(lambda chunk: (augment_with_norms(points[chunk]) @ centroids).argmin(axis=1), chunks))
        )

    def _find_nearest_lists(self, points: Floats) -> tuple[Ints, Floats]:
        """Return the lists to probe (n_points, n_probed_lists), and the squared distance to the nearest centroid."""
        squared_distances = augment_with_norms(points) @ self._augmented_centroids
        # Storing the list index in the low bits of each distance allows an in-place partition, which is several times
        # as fast as `argpartition`.
        keys = squared_distances.view(np.int32)
        index_mask = (1 << len(self._centroids).bit_length()) - 1
        keys &= ~index_mask
        keys |= np.arange(len(self._centroids), dtype=np.int32)
        keys.partition(self._n_probed_lists - 1, axis=1)
        keys[:, : self._n_probed_lists].sort(axis=1)
        return keys[:, : self._n_probed_lists] & index_mask, squared_distances[:, :1].copy()

    def find_neighbors(self, cells: Ints, n_neighbors: int) -> tuple[Ints, Floats]:
        """Return the nearest cells in the probed lists, including self, and squared distances. -1 is missing."""
        queries = self._coordinates[cells]
        centroids = self._centroids
        all_rows = np.arange(len(cells))
        n_probed = self._n_probed_lists
        chunk_results = [
            self._find_nearest_lists(queries[rows]) for rows in split_into_chunks(all_rows, _CELLS_PER_TILE // 2)
        ]
        probed_lists, centroid_distances = map(np.concatenate, zip(*chunk_results, strict=True))
        probes_by_list = group_indices_by_label(probed_lists.ravel(), len(centroids))
        neighbors, squared_distances = _allocate_neighbor_lists(len(cells), n_neighbors)
        query_buffer, target_buffer = np.empty((2, _CELLS_PER_TILE, queries.shape[1] + 2), np.float32)
        # Scan the nearest lists first: they contain most neighbors, so later lists rarely update the result.
        lists = np.flatnonzero(counts := np.bincount(probed_lists.ravel()))
        mean_ranks = np.bincount(probed_lists.ravel(), np.tile(np.arange(n_probed), len(cells)))[lists] / counts[lists]
        for index in lists[np.argsort(mean_ranks, kind="stable")].tolist():
            query_rows = probes_by_list[index] // n_probed
            for members in split_into_chunks(self.members[index], _CELLS_PER_TILE):
                top_k.augment_rows(self._coordinates, members, centroids[index], True, target_buffer)
                for rows in split_into_chunks(query_rows, _CELLS_PER_TILE):
                    top_k.augment_rows(queries, rows, centroids[index], False, query_buffer)
                    top_k.insert_candidates(
                        query_buffer[: len(rows)] @ target_buffer[: len(members)].T,
                        rows,
                        members,
                        neighbors,
                        squared_distances,
                    )
        return neighbors, np.where(
            _ROUNDING_TOLERANCE * np.abs(centroid_distances) < squared_distances, squared_distances, 0
        )


def _allocate_neighbor_lists(n_cells: int, n_neighbors: int) -> tuple[Ints, Floats]:
    return np.full((n_cells, n_neighbors), -1, np.int32), np.full((n_cells, n_neighbors), np.inf, np.float32)
