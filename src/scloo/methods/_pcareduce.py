"""pcaReduce: k-means, followed by likelihood-based merges that each drop one principal component."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from scloo._geometry.pca import select_pca_solver
from scloo._kernels import gaussians
from scloo._resampling.fold import Dataset, Fold
from scloo._solvers.hartigan import HartiganSolver
from scloo._solvers.voting import compute_consensus_partition, find_unique_rows
from scloo._utils.arrays import compute_cluster_means
from scloo._utils.param_validation import check_choice, check_count
from scloo._utils.types import Floats, Ints, Need
from scloo.methods._base import Method
from scloo.methods._reductions import PCA

# Memory grows with the third power of the largest size, and time with the fifth.
_MAX_SIZE = 50
_MAX_CELLS = 20_000
# The minimum cluster count of the initial k-means, so that it has two components.
_MIN_INITIAL_SIZE = 3
# Log-likelihood ratios are clipped here to avoid underflow in `exp`.
_MIN_LOG_RATIO = -100


class GaussianMerger:
    """Agglomerative merging of Gaussian clusters, vectorized over k-means runs.

    `scores` has shape `(n_cells, n_comps)`, and `labels` `(n_runs, n_cells)` with values below `size`. With K clusters
    left, the first K - 1 components are used. Clusters are indexed by `run * size + label`; a merge keeps the lower
    index.
    """

    def __init__(self, scores: Floats, labels: Ints, size: int) -> None:
        n_runs = len(labels)
        self._n_dims = min(scores.shape[1], size - 1)
        scores = np.ascontiguousarray(scores[:, : self._n_dims])
        self._active_clusters = np.arange(n_runs * size).reshape(n_runs, size)
        self._label_mapping = np.tile(np.arange(size, dtype=np.int32), (n_runs, 1))
        clusters = labels + self._active_clusters[:, :1]
        self._means, self._counts = compute_cluster_means(scores, clusters, n_runs * size)
        self._scatters = np.zeros((n_runs * size, self._n_dims * (self._n_dims + 1) // 2))
        gaussians.accumulate_scatters(scores, clusters, self._means, self._scatters)
        # Axes: number of dimensions - 1, index of the lower cluster, label of the higher cluster within its run.
        self._likelihoods = np.empty((self._n_dims, n_runs * size, size))
        self._score_pairs(*self._get_active_pairs())

    @property
    def n_clusters(self) -> int:
        """The number of clusters left in each run."""
        return int(self._active_clusters.shape[1])

    def relabel(self, labels: Ints) -> Ints:
        """Map initial labels of shape `(n_runs, n)` to the current labels."""
        return np.take_along_axis(self._label_mapping, labels, axis=1)

    def get_log_likelihoods(self) -> Floats:
        """Return log-likelihoods of shape `(n_runs, n_pairs)`, with pairs in `numpy.triu_indices` order."""
        lower, higher = self._get_active_pairs()
        return np.asarray(self._likelihoods[self._n_dims - 1][lower, higher % self._label_mapping.shape[1]])

    def merge_pairs(self, pairs: Ints) -> None:
        """Merge one pair per run. `pairs` holds column indices into `get_log_likelihoods()`."""
        runs = np.arange(len(pairs))[:, None]
        positions = np.arange(self.n_clusters - 1)
        targets, sources = (indices[pairs, None] for indices in _get_pair_indices(self.n_clusters))
        self._pool_moments(self._active_clusters[runs, targets][:, 0], self._active_clusters[runs, sources][:, 0])
        self._label_mapping = np.where(
            self._label_mapping == sources, targets, self._label_mapping - (self._label_mapping > sources)
        ).astype(np.int32)
        self._active_clusters = self._active_clusters[runs, positions + (positions >= sources)]
        self._n_dims = min(self._n_dims, self.n_clusters - 1)
        merged = self._active_clusters[runs, targets]
        others = self._active_clusters[runs, positions[:-1] + (positions[:-1] >= targets)]
        self._score_pairs(np.minimum(merged, others), np.maximum(merged, others))

    def _get_active_pairs(self) -> tuple[Ints, Ints]:
        lower, higher = _get_pair_indices(self.n_clusters)
        return self._active_clusters[:, lower], self._active_clusters[:, higher]

    def _pool_moments(self, targets: Ints, sources: Ints) -> None:
        """Pool the count, mean and packed scatter matrix of each cluster in `sources` into that in `targets`."""
        source_fraction = (self._counts[sources] / (self._counts[targets] + self._counts[sources]))[:, None]
        mean_difference = self._means[sources] - self._means[targets]
        (rows, columns) = np.tril_indices(self._n_dims)
        between_scatter = (
            self._counts[targets, None] * source_fraction * mean_difference[:, rows] * mean_difference[:, columns]
        )
        self._scatters[targets, : len(rows)] += self._scatters[sources, : len(rows)] + between_scatter
        self._means[targets] += source_fraction * mean_difference
        self._counts[targets] += self._counts[sources]

    def _score_pairs(self, lower: Ints, higher: Ints) -> None:
        lower = lower.ravel()
        higher = higher.ravel()
        scores = np.empty((self._n_dims, lower.size))
        gaussians.score_pairs(self._counts, self._means, self._scatters, lower, higher, scores)
        self._likelihoods[: self._n_dims, lower, higher % self._label_mapping.shape[1]] = scores


def _get_pair_indices(size: int) -> tuple[Ints, ...]:
    return np.nonzero(np.arange(size)[:, None] < np.arange(size))


def choose_pairs(likelihoods: Floats, merge: str, rng: np.random.Generator) -> Ints:
    """Draw one pair index per run: proportional to likelihood for `"sample"`, uniform over maxima for `"max"`."""
    log_ratios = likelihoods - likelihoods.max(axis=1, keepdims=True)
    cumulative = np.cumsum(
        np.exp(np.maximum(log_ratios, _MIN_LOG_RATIO)) if merge == "sample" else log_ratios == 0, axis=1
    )
    return np.asarray((cumulative > rng.random((len(cumulative), 1)) * cumulative[:, -1:]).argmax(axis=1))


class _InitialState(NamedTuple):
    """The initial k-means runs. A block is a set of cells with equal labels in every run."""

    merger: GaussianMerger
    labels: Ints  # shape (n_runs, n_blocks)
    blocks: Ints  # the block index of each cell
    block_sizes: Ints
    consensus_cache: dict[tuple[int, bytes], Ints]  # keyed by size and the labels of the runs


@dataclass(frozen=True, kw_only=True)
class PcaReduce(Method):
    """pcaReduce (Žurauskienė and Yau 2016): k-means at the largest size, then one merge per dropped component.

    Merges favor cluster pairs with a high likelihood under a single Gaussian. At each size the runs are combined into a
    consensus partition, which can have fewer clusters than requested. Every result depends on the largest size.

    The input is the fold's PCA of log expression, converted to the log2 scale that the method's constants assume. A
    fixed embedding is rotated to its principal axes instead. The limits are 20,000 cells and 50 clusters.

    Unlike in R, sizes need not be consecutive, the consensus takes up to 100 sweeps instead of 10, and half of its 50
    initializations are the most frequent runs.

    Parameters
    ----------
    merge
        `"sample"` draws the pair to merge in proportion to its likelihood (`pcareduce_s`). `"max"` merges the most
        likely pair (`pcareduce_m`). Both start from the same k-means runs, and usually give similar results.
    n_runs
        The number of runs in the consensus.
    """

    merge: Literal["sample", "max"] = "sample"
    n_runs: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("merge", self.merge, ("sample", "max"))
        check_count("n_runs", self.n_runs)

    @property
    def citation(self) -> str:
        return "Žurauskienė and Yau 2016"

    @property
    def name(self) -> str:
        return f"pcareduce_{self.merge[0]}"

    @property
    def needs(self) -> frozenset[Need]:
        return PCA().needs

    @property
    def max_cells(self) -> int:
        return _MAX_CELLS

    def check(self, data: Dataset, sizes: Sequence[int]) -> None:
        if max(sizes, default=0) > _MAX_SIZE:
            raise ValueError(
                f"max(sizes)={max(sizes)} must be <= {_MAX_SIZE} for {self.name}. Decrease `sizes`, or use pca_kmeans."
            )

    def prepare(self, data: Dataset) -> None:
        PCA().prepare(data)

    def cluster(self, fold: Fold, settings: Sequence[int]) -> list[Ints]:
        self.check(fold.data, settings)
        seed_key = ("pcareduce", int(self.n_runs), max(_MIN_INITIAL_SIZE, int(max(settings))))
        initial_state = fold.get_or_compute(_run_kmeans, seed_key)
        merger = copy.deepcopy(initial_state.merger)
        rng = fold.rng(*seed_key, self.merge)
        labels_by_size = {}
        for size in sorted(settings, reverse=True):
            while merger.n_clusters > max(size, 2):
                merger.merge_pairs(choose_pairs(merger.get_log_likelihoods(), self.merge, rng))
            labels_by_size[size] = _compute_consensus(
                fold, seed_key, initial_state, merger.relabel(initial_state.labels) * (size > 1), int(size)
            )
        return [labels_by_size[size] for size in settings]


def _run_kmeans(fold: Fold, seed_key: tuple[str, int, int]) -> _InitialState:
    """Run the initial k-means. `seed_key` holds a label, `n_runs` and the cluster count."""
    n_runs, size = seed_key[1:]
    scores = compute_principal_scores(fold, size - 1)
    labels, _ = HartiganSolver.from_points(scores).fit_starts(size, n_runs, fold.rng(*seed_key))
    block_labels, blocks, block_sizes = find_unique_rows(labels.T)
    return _InitialState(
        GaussianMerger(scores, labels, size), np.ascontiguousarray(block_labels.T), blocks, block_sizes, {}
    )


def compute_principal_scores(fold: Fold, n_comps: int) -> Floats:
    """Return the fold's scores on at most `n_comps` principal components, in log2 expression units."""
    # Reuse the run's PCA where possible, as it is probably cached.
    pca = PCA() if n_comps <= fold.data.n_pcs or PCA().is_fixed(fold.data) else PCA(n_comps=n_comps)
    scores = pca.embed(fold)
    if pca.is_fixed(fold.data):
        scores = select_pca_solver(scores).fit_transform(n_comps)
    return scores[:, :n_comps] * math.log2(fold.data.log_base)


def _compute_consensus(
    fold: Fold, seed_key: tuple[object, ...], initial_state: _InitialState, runs: Ints, size: int
) -> Ints:
    """Return per-cell consensus labels of `runs` `(n_runs, n_blocks)`, cached across both `merge` modes."""
    if (key := (size, runs.tobytes())) not in initial_state.consensus_cache:
        block_labels = compute_consensus_partition(runs, initial_state.block_sizes, size, fold.rng(*seed_key, size))
        initial_state.consensus_cache[key] = block_labels[initial_state.blocks]
    return initial_state.consensus_cache[key]
