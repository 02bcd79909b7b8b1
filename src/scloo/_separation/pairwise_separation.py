"""Separation tests between the adjacent clusters of a clustering."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import squareform
from scipy.special import ndtri

from scloo._parallel.threads import raise_if_cancelled
from scloo._separation.batches import BatchContingency, find_contradicting_batches
from scloo._separation.cluster_summary import ClusterSummary
from scloo._separation.cluster_tree import ClusterTree
from scloo._separation.density_gap import (
    SIGNIFICANCE_LEVEL,
    DensityMinimum,
    compute_separation_ratio,
    find_density_minimum,
)
from scloo._separation.discriminant import project_on_discriminant
from scloo._separation.neighbor_graph import NeighborGraph
from scloo._utils.constants import MIN_CLUSTER_SIZE
from scloo._utils.types import Array, Bools, Floats, Ints

BORDER_KINDS = ("gap", "gradient", "batch", "none")
# Cap on a cluster's fraction of the cells in the null distance. Real data are anisotropic, which affects halves most.
_MAX_TAIL_FRACTION = 0.2
# Adjacent clusters are not opposite tails, so the null distance is reduced by this factor.
_NULL_DISTANCE_FACTOR = 0.9
# Smaller clusters rarely have enough cells for a significant gap.
_MIN_GAP_CLUSTER_SIZE = 20
# A neighbor with less than this fraction of a cluster's cells is peripheral to it.
_MIN_SIZE_RATIO = 0.1
# Two clusters are adjacent if their edge weight exceeds this fraction of the largest edge weight of either,
_MIN_ADJACENT_WEIGHT_RATIO = 0.2
# and is among this many largest of either, which keeps the number of tests linear in the number of clusters.
_MAX_NEIGHBORS = 4
# Across a gap, the graph has at most this fraction of the edge weight that halving either cluster would cut.
_MAX_GAP_WIDTH_RATIO = 0.2
# The weakest border of the pick has at least this strength.
_MIN_PICK_STRENGTH = 1.001


class _PairStatistics(NamedTuple):
    """The statistics of a border that depend only on the members of its two clusters, and can be cached."""

    separation_ratio: float
    deviations: float
    density_minimum: DensityMinimum
    is_contradicted: Bools | None  # per batch


@dataclass(frozen=True)
class ClusterPairStatistics:
    """The statistics of the borders of a clustering. Arrays have one entry per border, between clusters `a` and `b`."""

    n_clusters: int
    a: Ints
    b: Ints
    kind: Array  # one of `BORDER_KINDS`
    strength: Floats  # the tree's merge cost over `ClusterPairTester.threshold`
    separation_ratio: Floats  # see `DiscriminantProjection`
    deviations: Floats  # `DiscriminantProjection.standardized_distance`
    depth: Floats  # of the density minimum, in [0, 1]
    pvals_adj: Floats  # of the gap test
    is_gap: Bools  # also true for a gap whose `kind` is "batch"
    batch_contingency: BatchContingency | None
    is_contradicted: Bools | None  # shape (n_borders, n_batches)

    def iter_endpoints(self, sizes: Ints) -> Iterator[tuple[Ints, Bools]]:
        """Yield, for `a` and then `b`, the cluster at each border and a mask of the borders relevant to it.

        A border is irrelevant to a cluster if the neighbor has less than `_MIN_SIZE_RATIO` of its size in `sizes`.
        """
        for clusters, neighbors in ((self.a, self.b), (self.b, self.a)):
            yield clusters, sizes[neighbors] >= _MIN_SIZE_RATIO * sizes[clusters]

    def compute_min_per_cluster(self, values: Floats) -> Floats:
        """Return the minimum of the per-border `values` for each cluster; NaN for a cluster without borders."""
        minima = np.full(self.n_clusters, np.nan)
        for clusters in (self.a, self.b):
            np.fmin.at(minima, clusters, values)
        return minima


class ClusterPairTester:
    """Tests the borders of clusterings on one graph, caching the pairs of clusters that they have in common.

    `tree` is that of `graph`; without it, every border counts as strong. `batch_codes` has shape (n_cells,).
    """

    def __init__(self, graph: NeighborGraph, tree: ClusterTree | None = None, batch_codes: Ints | None = None) -> None:
        self.graph = graph
        self.batch_codes = batch_codes
        self.threshold = float(np.finfo(np.float32).tiny) if tree is None else _compute_threshold(graph, tree)
        self._pair_cache: dict[tuple[int, int], _PairStatistics] = {}

    def __call__(self, labels: Ints) -> ClusterPairStatistics:
        """Test the borders of `labels`, which has shape (n_cells,) and counts from 0, with -1 for missing."""
        n_clusters = int(labels.max()) + 1
        summary = ClusterSummary(self.graph, labels[self.graph.unique_indices], n_clusters)
        batches = None if self.batch_codes is None else BatchContingency.from_labels(labels, self.batch_codes)
        is_disjoint = np.zeros((n_clusters, n_clusters), bool) if batches is None else batches.find_disjoint_pairs()
        costs = summary.compute_merge_costs()
        is_tested = _find_adjacent_pairs(summary, costs)
        if batches is not None:
            is_tested |= _find_batch_counterparts(summary, batches, is_disjoint)
        a, b = np.nonzero(np.triu(is_tested | is_tested.T, 1))
        pairs = list(zip(a.tolist(), b.tolist(), strict=True))

        member_hashes = [hash(members.tobytes()) for members in summary.members]
        statistics = [self._compute_pair_statistics(summary, member_hashes, *pair) for pair in pairs]
        is_testable = np.minimum(summary.sizes[a], summary.sizes[b]) >= MIN_CLUSTER_SIZE
        strength = costs[a, b] / self.threshold * is_testable
        depth, p_values = _compute_bottleneck_depths(summary, [item.density_minimum for item in statistics], a, b)
        adjusted = adjust_pvalues(p_values)
        is_gap = (strength > 1) & (adjusted < SIGNIFICANCE_LEVEL)
        # Small sectors of an isotropic distribution separate well on their axis, but their centroids are close.
        distance_ratio = np.sqrt(summary.squared_distances[a, b]) / np.maximum(
            _compute_null_distance(summary, a, b), 1e-9
        )
        separation_ratio = np.array([item.separation_ratio for item in statistics])
        separation_ratio = np.where(is_gap, separation_ratio, np.minimum(separation_ratio, distance_ratio))
        kind = np.select([is_gap, is_testable & (distance_ratio > 1)], ["gap", "gradient"], "none").astype(object)
        is_contradicted = None
        if batches is not None:
            kind[[is_disjoint[pair] and batches.is_associated(*pair) for pair in pairs]] = "batch"
            is_contradicted = np.array([item.is_contradicted for item in statistics], bool).reshape(
                len(a), batches.counts.shape[1]
            )
        deviations = np.array([item.deviations for item in statistics])
        return ClusterPairStatistics(
            n_clusters,
            a,
            b,
            kind,
            strength,
            separation_ratio,
            deviations,
            depth,
            adjusted,
            is_gap,
            batches,
            is_contradicted,
        )

    def _compute_pair_statistics(
        self, summary: ClusterSummary, member_hashes: list[int], a: int, b: int
    ) -> _PairStatistics:
        """Return the statistics of clusters `a` and `b`. `member_hashes` holds the cache key of each cluster."""
        n_batches = 0 if self.batch_codes is None else int(self.batch_codes.max()) + 1
        if min(summary.sizes[a], summary.sizes[b]) < MIN_CLUSTER_SIZE:
            return _PairStatistics(0, np.nan, DensityMinimum(1, 1, 0, 1, 0), np.zeros(n_batches, bool))
        # Order by first member, so that the result does not depend on the numbering of the clusters.
        a, b = sorted((a, b), key=lambda cluster: summary.members[cluster][0])
        if (key := (member_hashes[a], member_hashes[b])) not in self._pair_cache:
            raise_if_cancelled()
            projection = project_on_discriminant(self.graph.points, summary.members[a], summary.members[b])
            is_contradicted = (
                None
                if self.batch_codes is None
                else find_contradicting_batches(projection, self.batch_codes[self.graph.unique_indices], n_batches)
            )
            self._pair_cache[key] = _PairStatistics(
                compute_separation_ratio(projection),
                projection.standardized_distance,
                find_density_minimum(projection),
                is_contradicted,
            )
        return self._pair_cache[key]


def _compute_threshold(graph: NeighborGraph, tree: ClusterTree) -> float:
    """Return the merge cost above which the pick keeps a split.

    It is the cost at the tree's level, unless reassigning cells has left a border of the pick cheaper than that.
    """
    n_clusters = tree.count_clusters(1)
    costs = ClusterSummary(
        graph, tree.compute_labels(n_clusters)[graph.unique_indices], n_clusters
    ).compute_merge_costs()
    return min(tree.level_cost, float(costs[np.triu_indices(n_clusters, 1)].min(initial=np.inf)) / _MIN_PICK_STRENGTH)


def _find_adjacent_pairs(summary: ClusterSummary, costs: Floats) -> Bools:
    """Return an asymmetric mask of the adjacent pairs, and of the edges of a minimum spanning tree of `costs`."""
    weights = summary.edge_weights
    largest_weights = np.sort(weights, axis=1)[:, -_MAX_NEIGHBORS:]
    is_adjacent = (weights > _MIN_ADJACENT_WEIGHT_RATIO * largest_weights[:, -1:]) & (weights >= largest_weights[:, :1])
    # Penalize edges to clusters below `min_size`, so that the spanning tree joins larger clusters directly. Otherwise
    # outliers, or a cluster too small to show a gap, would hide the border between the clusters around them.
    costs = 1 + costs / (costs.max() or 1)
    for min_size in (MIN_CLUSTER_SIZE, _MIN_GAP_CLUSTER_SIZE):
        is_small = summary.sizes < min_size
        is_adjacent |= minimum_spanning_tree(np.triu(costs + 2 * (is_small[:, None] | is_small), 1)).toarray() > 0
    # Two clusters that a much smaller one connects, such as their doublets, are tested directly.
    is_bridge = (is_adjacent | is_adjacent.T) & (summary.sizes < _MIN_SIZE_RATIO * summary.sizes[:, None])
    is_bridge = sparse.csr_array(is_bridge & (summary.sizes >= MIN_CLUSTER_SIZE))
    return np.asarray(is_adjacent | (is_bridge @ is_bridge.T).toarray())


def _find_batch_counterparts(summary: ClusterSummary, batches: BatchContingency, is_disjoint: Bools) -> Bools:
    """Return a square mask that pairs each cluster with its nearest one from other batches, if that is mutual.

    A strong batch effect leaves a cell type nearer to other types of its batch than to its counterpart.
    """
    nearest = np.where(is_disjoint, summary.squared_distances, np.inf).argmin(axis=1)
    is_counterpart = np.zeros_like(is_disjoint)
    for a, b in enumerate(nearest):
        is_counterpart[a, b] = a < b and nearest[b] == a and is_disjoint[a, b] and batches.is_associated(a, b)
    return is_counterpart


def _compute_bottleneck_depths(
    summary: ClusterSummary, density_minima: list[DensityMinimum], a: Ints, b: Ints
) -> tuple[Floats, Floats]:
    """Return each border's gap depth and p-value along the densest path between its clusters.

    Other clusters can fill the space between two, as in a partition of a unimodal distribution. The last three
    arguments have one entry per border.
    """
    if not density_minima:
        return np.zeros(0), np.zeros(0)
    depths = np.array([item.depth for item in density_minima])
    peaks = np.array([item.peak_density for item in density_minima]) / np.sqrt(
        np.maximum(summary.squared_distances[a, b], 1e-18)
    )
    saddles = np.zeros_like(summary.squared_distances)
    saddles[a, b] = saddles[b, a] = (1 - depths) * peaks
    bottlenecks = _compute_widest_paths(saddles)[a, b]
    is_direct = bottlenecks <= saddles[a, b] + 1e-9 * saddles.max()
    depths = np.where(is_direct, depths, np.maximum(1 - bottlenecks / np.maximum(peaks, 1e-300), 0))
    p_values = np.array([item.compute_pvalue(depth) for item, depth in zip(density_minima, depths, strict=True)])

    # On a bent continuum few cells project between two clusters, but the graph is as wide between them as within them.
    widths = _compute_widest_paths(summary.edge_weights)[a, b]
    compute_cross_section = cache(summary.compute_cross_section)
    for border in np.flatnonzero((p_values < 1) & (widths > 0)):
        cross_section = max(compute_cross_section(a[border]), compute_cross_section(b[border]), widths[border])
        if (width_ratio := widths[border] / cross_section) > _MAX_GAP_WIDTH_RATIO:
            depths[border] = min(depths[border], 1 - width_ratio)
            p_values[border] = 1
    return depths, p_values


def _compute_widest_paths(weights: Floats) -> Floats:
    """Return, for each pair of nodes, the maximum over paths of the minimum of the symmetric edge `weights`."""
    linkage = hierarchy.linkage(squareform(weights.max() - weights, checks=False), "single")
    return np.asarray(weights.max() - squareform(hierarchy.cophenet(linkage)))


def _compute_null_distance(summary: ClusterSummary, a: Ints, b: Ints) -> Floats:
    """Return the centroid distance that clusters of the sizes of `a` and `b` can have within one isotropic Gaussian.

    Each centroid is displaced by at most the mean of the Gaussian tail of its fraction of the cells (the inverse Mills
    ratio) plus a standard error. The unit is that of `summary.centroids`.
    """
    sizes = np.maximum(summary.sizes, 1)
    n_features = summary.centroids.shape[1]
    fractions = np.minimum(sizes / max(summary.sizes.sum(), 1), _MAX_TAIL_FRACTION)
    shifts = np.exp(-(ndtri(fractions) ** 2) / 2) / math.sqrt(2 * math.pi) / fractions + 1 / np.sqrt(sizes)
    variances = (summary.scatter[a] + summary.scatter[b]) / np.maximum(sizes[a] + sizes[b] - 2, 1) / n_features
    return np.asarray(_NULL_DISTANCE_FACTOR * np.sqrt(variances) * (shifts[a] + shifts[b]))


def adjust_pvalues(p_values: Floats) -> Floats:
    """Adjust p-values by the Benjamini-Hochberg procedure."""
    from scipy.stats import false_discovery_control  # slow to import, and not needed in worker processes

    return np.array(false_discovery_control(p_values), ndmin=1)
