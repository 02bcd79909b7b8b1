"""Verdicts by the rule of the default pick: clusters are split along its borders, and merged as it would merge them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from scloo._geometry.label_matrix import compute_contingency_table
from scloo._separation.batches import BatchContingency
from scloo._separation.cluster_summary import ClusterSummary
from scloo._separation.cluster_tree import merge_by_cost, prune_splits
from scloo._separation.neighbor_graph import NeighborGraph
from scloo._utils import constants
from scloo._utils.arrays import compute_cluster_means, safe_divide
from scloo._utils.types import Bools, Floats, Ints

# A label is scattered if most of its edge weight leads to other labels, its own exceeds chance by less than this,
_MAX_SCATTERED_COHESION = 0.2
# and no other label accompanies this fraction of them, with at least half as many cells in each cluster of the pick.
_MIN_ACCOMPANIED_FRACTION = 0.9


class ClusterParts(NamedTuple):
    """The parts of a user's clusters, by cluster and then by decreasing size. An unsplit cluster is one part."""

    labels: Ints  # per cell; -1 for unlabeled
    clusters: Ints  # per part, the user's cluster
    pick_clusters: Ints  # per part, the cluster of the pick; -1 if it must not merge


def find_scattered_clusters(graph: NeighborGraph, labels: Ints, pick_labels: Ints) -> Bools:
    """Return a mask of the labels, such as "Unassigned", whose cells are spread among those of several other labels.

    `labels` (-1 if missing) and `pick_labels` have shape (n_cells,).
    """
    counts = count_overlaps(graph, labels, pick_labels)
    sizes = counts.sum(axis=1)
    edge_weights = graph.sum_edge_weights(labels[graph.unique_indices] + 1, len(sizes) + 1)[1:, 1:]
    observed = safe_divide(edge_weights.diagonal(), edge_weights.sum(axis=1), 1.0)
    expected = safe_divide(safe_divide(counts**2, counts.sum(axis=0)).sum(axis=1), sizes)
    is_scattered = observed < np.minimum(expected + _MAX_SCATTERED_COHESION, 0.5)
    is_scattered &= counts.max(axis=1) < _MIN_ACCOMPANIED_FRACTION * sizes
    for cluster in np.flatnonzero(is_scattered):
        accompanied = np.delete(np.minimum(counts[cluster], 2 * counts).sum(axis=1), cluster)
        is_scattered[cluster] = 0 < accompanied.max(initial=0) < _MIN_ACCOMPANIED_FRACTION * sizes[cluster]
    return np.asarray(is_scattered & ~is_scattered.all())


def count_overlaps(graph: NeighborGraph, labels: Ints, pick_labels: Ints) -> Ints:
    """Return the number of distinct cells per cluster (rows) and cluster of the pick. Both inputs are per cell."""
    shape = (int(labels.max()) + 2, int(pick_labels.max()) + 1)
    return compute_contingency_table(labels[graph.unique_indices] + 1, pick_labels[graph.unique_indices], shape)[1:]


def split_clusters(graph: NeighborGraph, labels: Ints, pick_labels: Ints, is_judged: Bools) -> ClusterParts:
    """Split the clusters in `is_judged` along the borders of the pick.

    `labels` (-1 if missing) and `pick_labels` have shape (n_cells,). An overlap that is minor for both clusters is
    taken as mislabeled cells, and joins the nearest part of its cluster.
    """
    counts = count_overlaps(graph, labels, pick_labels)
    smaller_sizes = np.minimum(counts.sum(axis=1, keepdims=True), counts.sum(axis=0))
    is_part = counts >= np.maximum(constants.MIN_PART_FRACTION * smaller_sizes, constants.MIN_CLUSTER_SIZE)
    is_part &= is_judged[:, None]
    is_part[np.arange(len(counts)), counts.argmax(axis=1)] = True
    centroids = compute_cluster_means(graph.points, pick_labels[graph.unique_indices])[0]
    distances = cdist(centroids, centroids)

    part_table = np.full((len(counts) + 1, len(centroids)), -1)
    pick_clusters: list[int] = []
    for cluster, row in enumerate(is_part):
        candidates = np.flatnonzero(row)
        nearest = distances[:, candidates].argmin(axis=1)
        order = np.argsort(-np.bincount(nearest, counts[cluster], len(candidates)), kind="stable")
        part_table[cluster] = len(pick_clusters) + order.argsort()[nearest]
        pick_clusters.extend(candidates[order] if is_judged[cluster] else [-1])
    return ClusterParts(part_table[labels, pick_labels], np.nonzero(is_part)[0], np.array(pick_clusters))


def merge_parts(
    graph: NeighborGraph, parts: ClusterParts, threshold: float, batches: BatchContingency | None
) -> tuple[Ints, Ints]:
    """Return, per part, the index of its merged group and the part of that group that is cheapest to merge with, or -1.

    The parts within each cluster of the pick are the leaves of a tree, which is built and pruned as the pick's own: a
    split is kept if its cost exceeds `threshold` and it has evidence. `batches` has one row per part.
    """
    summary = ClusterSummary(graph, parts.labels[graph.unique_indices], len(parts.clusters))
    groups = np.arange(len(parts.clusters))
    for pick_cluster in np.unique(parts.pick_clusters[parts.pick_clusters >= 0]):
        leaves = np.flatnonzero(parts.pick_clusters == pick_cluster)
        children, costs = merge_by_cost(
            summary.centroids[leaves],
            summary.sizes[leaves],
            summary.edge_weights[np.ix_(leaves, leaves)],
            summary.volumes[leaves],
        )[:2]
        is_candidate = np.maximum.accumulate(costs) > threshold
        is_split = prune_splits(graph.points, [summary.members[leaf] for leaf in leaves], children, is_candidate)
        _apply_merges(groups, leaves, children, is_split, summary.sizes, batches)
    is_partner = (groups[:, None] == groups) & ~np.eye(len(groups), dtype=bool)
    partner_costs: Floats = np.where(is_partner, summary.compute_merge_costs(), np.inf)
    return groups, np.where(is_partner.any(axis=1), partner_costs.argmin(axis=1), -1)


def _apply_merges(
    groups: Ints, leaves: Ints, children: Ints, is_split: Bools, sizes: Ints, batches: BatchContingency | None
) -> None:
    """Update `groups` in place with the merges `children` of the parts `leaves`, except those in `is_split`.

    `groups` and `sizes` have one entry per part. Two groups that are confounded with batches stay apart, and the larger
    represents them in later merges.
    """
    node_parts = [[leaf] for leaf in leaves]
    for nodes, is_kept in zip(children, is_split, strict=True):
        smaller, larger = sorted((node_parts[node] for node in nodes), key=lambda indices: sizes[indices].sum())
        if is_kept or (batches is not None and batches.are_groups_confounded(smaller, larger)):
            node_parts.append(larger)
        else:
            groups[smaller] = groups[larger[0]]
            node_parts.append(larger + smaller)
