"""Detection of query cells whose type is absent from the reference."""

from __future__ import annotations

import statistics

import numpy as np

from scloo._geometry.metric_space import MetricSpace
from scloo._geometry.neighbors import NeighborSearch
from scloo._separation.cluster_tree import build_cluster_tree
from scloo._separation.neighbor_graph import NeighborGraph
from scloo._utils import constants
from scloo._utils.arrays import compute_cluster_means, safe_divide, split_into_chunks
from scloo._utils.messages import emit_warning
from scloo._utils.types import Bools, Floats, Ints

_NEIGHBOR_COUNT = 10
_SAMPLE_SIZE = 60  # cells per micro-cluster
_BATCH_SIZE = 16  # rows of distances in memory at a time
# The next three were compared on nine pairs of datasets with withheld types, leaving out one pair at a time.
_MIN_EXCESS = 0.2
# The batch effect differs between cell types by up to about this factor, at the displacement below.
_BATCH_FACTOR = 2.5
# An anchor lies less than this fraction of the distance from its centroid to any other.
_MAX_ANCHOR_DISPLACEMENT = 0.3
# Bounds the threshold of a cluster without displacement, which can still be novel.
_MIN_DISPLACEMENT = 0.1
# The anchors of a single reference cluster can all be of a novel type that resembles it.
_MIN_ANCHORED_CLUSTERS = 2


def find_novel_cells(reference: Floats, query: Floats, projected: Floats, centroids: Floats) -> Bools:
    """Return a mask of the query cells in clusters further from the reference than a batch effect explains.

    `reference` and `query` are the scores of distinct cells in a joint PCA. `projected` holds the same query cells,
    and `centroids` the reference clusters, in the PCA of the reference. Whole clusters of the query's tree are tested,
    because single cells and micro-clusters are too noisy. Warns if a batch effect may be what made most cells novel.
    """
    search = NeighborSearch(len(query), "euclidean")
    neighbors, distances = search(query, constants.N_NEIGHBORS)
    graph = NeighborGraph.from_embedding(query, search, (neighbors, distances))
    tree = build_cluster_tree(graph, np.random.default_rng(0))
    clusters = tree.compute_labels(tree.count_clusters(1))
    leaf_excess = _measure_excess(reference, query, neighbors, distances, tree.leaves)
    excess = np.bincount(clusters, leaf_excess[tree.leaves]) / np.bincount(clusters)

    batch_excess = _estimate_batch_excess(leaf_excess, *_measure_displacement(projected, tree.leaves, centroids))
    displacement = np.maximum(_measure_displacement(projected, clusters, centroids)[1], _MIN_DISPLACEMENT)
    thresholds = _MIN_EXCESS + _BATCH_FACTOR * (batch_excess or 0) * _MAX_ANCHOR_DISPLACEMENT / displacement
    is_novel = np.asarray(excess > thresholds)[clusters]
    if batch_excess is None and is_novel.mean() > 0.5:
        emit_warning(
            f"{is_novel.mean():.0%} of the cells of `other` got no label. Fewer than {_MIN_ANCHORED_CLUSTERS} clusters "
            "of `adata` have a clear match in `other`, so a new cell type cannot be told from a batch effect. "
            "If `other` is a subset, pass it with all its cell types."
        )
    return is_novel


def _measure_excess(
    reference: Floats, query: Floats, query_neighbors: Ints, query_distances: Floats, groups: Ints
) -> Floats:
    """Return, per group, the excess of squared distances to the reference over what noise explains, relative to noise.

    `query_neighbors` and `query_distances` hold each query cell's sorted neighbours in `query`. A squared distance is
    the sum of two cells' noise, so the expected one exchanges the noise of the query neighbours for that of the
    reference neighbours. A difference in sequencing depth then gives no excess.
    """
    n_neighbors = min(_NEIGHBOR_COUNT, len(reference))
    query_spread = (query_distances[:, :_NEIGHBOR_COUNT] ** 2).mean(axis=1)
    query_noise = query_spread[query_neighbors[:, :_NEIGHBOR_COUNT]].mean(axis=1) / 2
    reference_spread = (NeighborSearch(len(reference), "euclidean")(reference, _NEIGHBOR_COUNT)[1] ** 2).mean(axis=1)
    space = MetricSpace(np.concatenate([query, reference]))
    targets = space.take(slice(len(query), None))
    excess = np.empty(groups.max() + 1)
    for group in range(len(excess)):
        cells = np.flatnonzero(groups == group)
        ratios = []
        for batch in split_into_chunks(cells[:: 1 + len(cells) // _SAMPLE_SIZE], _BATCH_SIZE):
            distances = space.take(batch).compute_distances(targets)
            nearest = np.argpartition(distances, n_neighbors - 1)[:, :n_neighbors]
            observed = (np.take_along_axis(distances, nearest, axis=1) ** 2).mean(axis=1)
            reference_noise = reference_spread[nearest].mean(axis=1) / 2
            expected = query_spread[batch] - query_noise[batch] + reference_noise
            ratios.append((observed - expected) / (query_noise[batch] + reference_noise))
        excess[group] = np.concatenate(ratios).mean()
    return excess


def _measure_displacement(projected: Floats, groups: Ints, centroids: Floats) -> tuple[Ints, Floats]:
    """Return each group's nearest centroid, and the largest fraction of the distance to another that its mean covers.

    A batch effect is mostly orthogonal to the axes between centroids, whereas a novel type lacks the markers of its
    nearest cluster and is displaced towards the others.
    """
    means = compute_cluster_means(projected, groups)[0]
    nearest = np.array([((centroids - mean) ** 2).sum(axis=1).argmin() for mean in means])
    displacement = np.empty(len(means))
    for group, centroid in enumerate(centroids[nearest]):
        axes = centroids - centroid
        displacement[group] = safe_divide(axes @ (means[group] - centroid), (axes**2).sum(axis=1)).max()
    return nearest, displacement


def _estimate_batch_excess(excess: Floats, nearest: Ints, displacement: Floats) -> float | None:
    """Return the excess of known types, or `None` if too few are found. Each argument has one entry per group.

    Groups with little `displacement` are anchors. Each reference cluster contributes its best anchor once, so the
    estimate does not depend on the abundance of a type. The low median of two ignores an anchor that is novel.
    """
    is_anchor = displacement < _MAX_ANCHOR_DISPLACEMENT
    minima = [float(excess[is_anchor & (nearest == cluster)].min()) for cluster in np.unique(nearest[is_anchor])]
    return max(statistics.median_low(minima), 0) if len(minima) >= _MIN_ANCHORED_CLUSTERS else None
