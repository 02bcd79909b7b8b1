"""Multi-start Hartigan k-means on one set of points."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from scloo._geometry.metric_space import compute_squared_distances
from scloo._kernels import allocate_aligned_rows, hartigan
from scloo._parallel.threads import map_threads, raise_if_cancelled
from scloo._utils import size_thresholds
from scloo._utils.arrays import augment_targets_with_norms, augment_with_norms, compute_cluster_means, normalize_scale
from scloo._utils.types import Floats, Ints

RngFactory = Callable[..., np.random.Generator]  # returns the generator of a step, given the parts of its key

# Number of k-means++ candidates per center, when the centers are shared across sizes.
_SHARED_TRIALS = 4
# Starts are compared on the smallest of these sketches that has the minimum number of points per cluster.
_SKETCH_SIZES = (600, 2400)
_MIN_SKETCH_POINTS_PER_CLUSTER = 16
# Starts are compared once the relative loss decrease per sweep is at most this. Only the best runs to convergence.
_COARSE_TOLERANCE = 2e-3
# Between sweeps, this fraction of the cells, those nearest a cluster boundary, receives additional passes.
_BOUNDARY_FRACTION = 0.1
_BOUNDARY_PASSES = 8
_CELLS_PER_CHUNK = 2048
# A sketch of n points summarizes a sample of 8 n cells by n / 3 micro-clusters.
_CELLS_PER_SKETCH_POINT = 8
_SKETCH_POINTS_PER_MICRO_CLUSTER = 3


class _TooFewDistinctCellsError(ValueError):
    def __init__(self, n_clusters: int) -> None:
        super().__init__(f"max(sizes)={n_clusters} must be <= the number of distinct cells for k-means. Lower `sizes`.")


class HartiganSolver(ABC):
    """Hartigan's k-means. Initial centers are distinct cells, sampled uniformly or by k-means++."""

    @staticmethod
    def from_points(points: Floats, get_squared_distances: Callable[[], Floats] | None = None) -> HartiganSolver:
        """Return the faster solver for `points`. `get_squared_distances` can supply a cached distance matrix."""
        if len(points) > size_thresholds.MAX_CELLS_DISTANCE_MATRIX:
            return _CoordinateSolver(points)
        return _DistanceMatrixSolver(
            get_squared_distances() if get_squared_distances else compute_squared_distances(points)
        )

    @abstractmethod
    def fit_starts(
        self, n_clusters: int, n_starts: int, rng: np.random.Generator, *, kmeans_plusplus: bool = False
    ) -> tuple[Ints, Floats]:
        """Return the labels (n_starts, n_cells) and the losses (n_starts,), the latter up to a common factor."""

    @abstractmethod
    def fit_best(
        self, sizes: Sequence[int], n_starts: int, make_rng: RngFactory, *, kmeans_plusplus: bool = False
    ) -> list[Ints]:
        """Return the labels of the best start for each of the ascending `sizes`, independently of the other sizes."""


def _initialize_labels(
    data: Floats, is_squared: bool, sizes: Sequence[int], uniforms: Floats, kmeans_plusplus: bool
) -> Ints:
    """Return initial labels (n_starts, n_sizes, n_cells). See `hartigan.initialize_labels` for the arguments."""
    n_cells = data.shape[0 if is_squared else 1]
    _, n_starts, n_trials = uniforms.shape
    labels = np.zeros((n_starts, len(sizes), n_cells), np.int32)
    buffers = np.empty((n_trials + 1, n_cells), np.float32)
    if not hartigan.initialize_labels(
        data, is_squared, uniforms, kmeans_plusplus, np.array(sizes, np.int64), labels, buffers
    ):
        raise _TooFewDistinctCellsError(sizes[-1])
    return labels


class _DistanceMatrixSolver(HartiganSolver):
    """Solver for small inputs. Each size extends the initial centers of the smaller sizes, and reuses their sums."""

    def __init__(self, squared_distances: Floats) -> None:
        self._squared_distances = allocate_aligned_rows(len(squared_distances), len(squared_distances), np.float32)
        # Scaling to a maximum of 1 prevents overflow and underflow in float32.
        np.multiply(
            squared_distances,
            1 / (squared_distances.max() or 1),
            out=self._squared_distances[:, : len(squared_distances)],
        )

    def fit_starts(
        self, n_clusters: int, n_starts: int, rng: np.random.Generator, *, kmeans_plusplus: bool = False
    ) -> tuple[Ints, Floats]:
        labels, losses = self._fit_nested_starts([n_clusters], n_starts, rng, kmeans_plusplus)
        return labels[:, 0], losses[:, 0]

    def fit_best(
        self, sizes: Sequence[int], n_starts: int, make_rng: RngFactory, *, kmeans_plusplus: bool = False
    ) -> list[Ints]:
        labels, losses = self._fit_nested_starts(sizes, n_starts, make_rng(), kmeans_plusplus)
        return list(labels[losses.argmin(axis=0), np.arange(len(sizes))])

    def _fit_nested_starts(
        self, sizes: Sequence[int], n_starts: int, rng: np.random.Generator, kmeans_plusplus: bool
    ) -> tuple[Ints, Floats]:
        uniforms = rng.random((sizes[-1], n_starts, _SHARED_TRIALS if kmeans_plusplus else 1))
        labels = _initialize_labels(self._squared_distances, True, sizes, uniforms, kmeans_plusplus)
        losses = np.empty((n_starts, len(sizes)))
        scratch = allocate_aligned_rows(2 * sizes[-1], len(self._squared_distances), np.float64)
        hartigan.optimize_from_distances(self._squared_distances, np.array(sizes, np.int64), labels, losses, scratch)
        return labels, losses


class _CoordinateSolver(HartiganSolver):
    """Solver for large inputs. Starts are compared on a sketch, and the best is optimized on all cells."""

    def __init__(self, points: Floats) -> None:
        self._n_cells = len(points)
        self._augmented_points = augment_with_norms(normalize_scale(points)[0])
        self._points = self._augmented_points[:, :-2]

    def fit_starts(
        self, n_clusters: int, n_starts: int, rng: np.random.Generator, *, kmeans_plusplus: bool = False
    ) -> tuple[Ints, Floats]:
        labels = self._initialize_starts(n_clusters, n_starts, rng, kmeans_plusplus)
        return labels, np.array([self._optimize_labels(start, n_clusters) for start in labels])

    def fit_best(
        self, sizes: Sequence[int], n_starts: int, make_rng: RngFactory, *, kmeans_plusplus: bool = False
    ) -> list[Ints]:
        initial_centroids: dict[int, Floats] = {}
        for sketch_size in _SKETCH_SIZES:
            if pending_sizes := [
                n_clusters
                for n_clusters in sizes
                if n_clusters not in initial_centroids and n_clusters * _MIN_SKETCH_POINTS_PER_CLUSTER <= sketch_size
            ]:
                # The full data may have enough distinct cells even if the sketch does not.
                with suppress(_TooFewDistinctCellsError):
                    sketch = self._make_sketch(sketch_size, make_rng("sketch", sketch_size))
                    sketch_labels = _DistanceMatrixSolver(compute_squared_distances(sketch)).fit_best(
                        pending_sizes, n_starts, make_rng, kmeans_plusplus=kmeans_plusplus
                    )
                    initial_centroids |= {
                        n_clusters: compute_cluster_means(sketch, labels)[0]
                        for n_clusters, labels in zip(pending_sizes, sketch_labels, strict=True)
                    }

        def fit_all_cells(n_clusters: int) -> Ints:
            if n_clusters in initial_centroids:
                labels = self._assign_to_centroids(initial_centroids[n_clusters])
                if np.bincount(labels, minlength=n_clusters).all():
                    self._optimize_labels(labels, n_clusters)
                    return labels
            return self._fit_best_start(n_clusters, n_starts, make_rng(n_clusters), kmeans_plusplus)

        return list(map_threads(fit_all_cells, sizes))

    def _make_sketch(self, sketch_size: int, rng: np.random.Generator) -> Floats:
        """Return `sketch_size` micro-cluster means, each repeated in proportion to its number of cells.

        Averaging reduces noise. Micro-clusters are seeded by k-means++, so that a small, distant group is represented.
        """
        points = self._points[rng.permutation(self._n_cells)[: _CELLS_PER_SKETCH_POINT * sketch_size]]
        n_micro_clusters = sketch_size // _SKETCH_POINTS_PER_MICRO_CLUSTER
        uniforms = rng.random((n_micro_clusters, 1, 1))
        micro_clusters = _initialize_labels(
            np.ascontiguousarray(points.T), False, [n_micro_clusters], uniforms, kmeans_plusplus=True
        )[0, 0]
        selected = np.sort(micro_clusters)[np.linspace(0, len(points) - 1, sketch_size).astype(np.int64)]
        return np.asarray(compute_cluster_means(points, micro_clusters)[0][selected])

    def _fit_best_start(self, n_clusters: int, n_starts: int, rng: np.random.Generator, kmeans_plusplus: bool) -> Ints:
        best_labels = min(
            self._initialize_starts(n_clusters, n_starts, rng, kmeans_plusplus),
            key=lambda start: self._optimize_labels(start, n_clusters, _COARSE_TOLERANCE),
        )
        self._optimize_labels(best_labels, n_clusters)
        return np.array(best_labels)

    def _initialize_starts(
        self, n_clusters: int, n_starts: int, rng: np.random.Generator, kmeans_plusplus: bool
    ) -> Ints:
        # The number of greedy k-means++ trials is scikit-learn's default.
        n_trials = 2 + int(math.log(n_clusters)) if kmeans_plusplus else 1
        uniforms = rng.random((n_clusters, n_starts, n_trials))
        return _initialize_labels(self._transposed_points, False, [n_clusters], uniforms, kmeans_plusplus)[:, 0]

    @cached_property
    def _transposed_points(self) -> Floats:
        return np.ascontiguousarray(self._points.T, np.float32)

    def _iter_centroid_distances(self, centroids: Floats, weights: Floats) -> Iterator[tuple[slice, Floats]]:
        """Yield cache-sized cell slices and their squared distances (n_clusters, n_chunk_cells), times `weights`."""
        targets = (augment_targets_with_norms(centroids) * weights[:, None]).astype(np.float32)
        for start in range(0, self._n_cells, _CELLS_PER_CHUNK):
            chunk = slice(start, start + _CELLS_PER_CHUNK)
            yield chunk, targets @ self._augmented_points[chunk].T

    def _assign_to_centroids(self, centroids: Floats) -> Ints:
        chunk_labels = [
            squared_distances.argmin(axis=0)
            for _, squared_distances in self._iter_centroid_distances(centroids, np.ones(len(centroids)))
        ]
        return np.concatenate(chunk_labels, dtype=np.int32)

    def _optimize_labels(self, labels: Ints, n_clusters: int, tolerance: float = 0) -> float:
        """Optimize `labels` in place and return the loss. Stop at a relative decrease per sweep <= `tolerance`."""
        means, cluster_sizes = compute_cluster_means(self._augmented_points, labels, n_clusters)
        centroids = np.ascontiguousarray(means[:, :-2])
        sum_of_squares = cluster_sizes @ means[:, -2]
        alternatives = np.empty_like(labels)
        margins = np.empty(len(labels))
        zero_scatter = np.zeros(n_clusters)
        n_boundary = int(_BOUNDARY_FRACTION * len(labels))
        loss = math.inf
        for _ in range(hartigan.MAX_SWEEPS):
            raise_if_cancelled()
            for chunk, totals in self._iter_centroid_distances(centroids, cluster_sizes):
                hartigan.find_best_transfers(
                    totals, zero_scatter, cluster_sizes, labels[chunk], alternatives[chunk], margins[chunk]
                )
            boundary_cells = np.flatnonzero(margins <= max(0, np.partition(margins, n_boundary)[n_boundary]))
            moved = hartigan.transfer_cells(
                self._augmented_points, boundary_cells, labels, alternatives, centroids, cluster_sizes, _BOUNDARY_PASSES
            )
            previous_loss = loss
            loss = float(sum_of_squares - cluster_sizes @ np.einsum("ij,ij->i", centroids, centroids))
            if not moved or (tolerance and previous_loss - loss <= tolerance * loss):
                break
        return loss
