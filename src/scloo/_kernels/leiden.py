"""The three phases of the Leiden algorithm (Traag, Waltman and van Eck 2019), for modularity.

A graph is the (indptr, indices, data) of a symmetric CSR matrix with positive weights and no diagonal. Indices are
unsigned, which avoids numba's check for negative indices. The gain of moving a node to a community is its edge weight
to that community minus the product of their masses, where mass = strength * sqrt(resolution / total strength).
"""

from __future__ import annotations

import numpy as np

from scloo._kernels import ZERO, internal_kernel, kernel
from scloo._utils.types import Floats, Ints

CSRGraph = tuple[Ints, Ints, Floats]

# Equivalent to the paper's theta = 0.01 on Scanpy's graph, which lists every edge twice.
_RANDOMNESS = 0.005
# A move must improve the quality by more than the rounding error, or ties would cause cycles.
_MIN_GAIN = 1e-9
# Relative probabilities below exp(-_MAX_EXPONENT) are treated as 0, which saves evaluating the exponential.
_MAX_EXPONENT = 20


@internal_kernel
def _accumulate_edge_weights(
    graph: CSRGraph, node: np.uint32, labels: Ints, label_weights: Floats, adjacent_labels: Ints, n_adjacent: int
) -> int:
    """Add the edge weights of `node` to `label_weights`, indexed by the label of the neighbor.

    New labels are appended to `adjacent_labels[:n_adjacent]`. Returns the updated `n_adjacent`.
    """
    indptr, neighbors, weights = graph
    for edge in range(indptr[node], indptr[node + 1]):
        label = labels[neighbors[edge]]
        adjacent_labels[np.uint64(n_adjacent)] = label
        n_adjacent += label_weights[label] == 0
        label_weights[label] += weights[edge]
    return n_adjacent


@kernel
def move_nodes(graph: CSRGraph, masses: Floats, queue: Ints, labels: Ints) -> None:
    """Run the local moving phase, updating `labels` in place.

    `queue` is a ring buffer that initially holds all nodes. A move enqueues the neighbors outside the new community.
    """
    indptr, neighbors, weights = graph
    n_nodes = len(labels)
    label_weights = np.zeros(n_nodes)
    community_masses = np.zeros(n_nodes)
    sizes = np.zeros(n_nodes, np.uint32)
    # The edges from the current node to other communities, and the labels of those communities.
    external_edges = np.zeros(n_nodes, np.uint32)
    adjacent_labels = np.zeros(n_nodes, np.uint32)
    unused_labels = np.zeros(n_nodes, np.uint32)
    is_stable = np.zeros(n_nodes, np.uint8)
    for node in range(n_nodes):
        community_masses[labels[node]] += masses[node]
        sizes[labels[node]] += 1
    n_unused = 0
    for label in range(n_nodes):
        unused_labels[n_unused] = label
        n_unused += sizes[label] == 0
    head = 0
    tail = 0
    n_queued = n_nodes
    while n_queued:
        node = queue[head]
        head = head + 1 if head + 1 < n_nodes else 0
        n_queued -= 1
        community = labels[node]
        mass = masses[node]
        is_stable[node] = 1
        n_external = np.uint64(0)
        internal_weight = 0.0
        strength = 0.0
        for edge in range(indptr[node], indptr[node + 1]):
            label = labels[neighbors[edge]]
            weight = weights[edge]
            external_edges[n_external] = edge
            adjacent_labels[n_external] = label
            n_external += np.uint64(label != community)
            internal_weight += weight * (label == community)
            strength += weight
        best_label = community
        max_gain = internal_weight - mass * (community_masses[community] - mass) + _MIN_GAIN * strength
        if max_gain >= strength - internal_weight:
            continue
        community_masses[community] -= mass
        for index in range(n_external):
            label_weights[adjacent_labels[index]] += weights[external_edges[index]]
        for index in range(n_external):
            label = adjacent_labels[index]
            gain = label_weights[label] - mass * community_masses[label]
            best_label = label if gain > max_gain else best_label
            max_gain = max(gain, max_gain)
            label_weights[label] = 0
        if max_gain < 0 and sizes[community] > 1:
            n_unused -= 1
            best_label = unused_labels[n_unused]
        community_masses[best_label] += mass
        if best_label == community:
            continue
        labels[node] = best_label
        sizes[best_label] += 1
        sizes[community] -= 1
        if sizes[community] == 0:
            unused_labels[n_unused] = community
            community_masses[community] = 0
            n_unused += 1
        for edge in range(indptr[node], indptr[node + 1]):
            neighbor = neighbors[edge]
            # Branchless enqueue, to avoid mispredictions. Dequeuing the current node left a free slot to write to.
            needs_visit = is_stable[neighbor] & (labels[neighbor] != best_label)
            queue[np.uint64(tail)] = neighbor
            is_stable[neighbor] -= needs_visit
            tail = tail + needs_visit if tail + needs_visit < n_nodes else 0
            n_queued += needs_visit


@kernel
def refine_partition(
    graph: CSRGraph, masses: Floats, labels: Ints, order: Ints, uniform_draws: Floats, subcommunities: Ints
) -> None:
    """Run the refinement phase: split each community into well-connected `subcommunities`, starting from singletons.

    Nodes are visited in `order`, and each consumes one of the `uniform_draws` in [0, 1).
    """
    indptr, neighbors, weights = graph
    n_nodes = len(labels)
    label_weights = np.zeros(n_nodes)
    adjacent_labels = np.zeros(n_nodes + 1, np.uint32)
    odds = np.zeros(n_nodes)
    # Per subcommunity: its mass, and its edge weight to the rest of its community.
    subcommunity_masses = np.zeros(n_nodes)
    external_weights = np.zeros(n_nodes)
    community_masses = np.zeros(n_nodes)
    has_grown = np.zeros(n_nodes, np.uint8)
    for node in range(n_nodes):
        community = labels[node]
        internal_weight = 0.0
        for edge in range(indptr[node], indptr[node + 1]):
            internal_weight += weights[edge] * (labels[neighbors[edge]] == community)
        subcommunities[node] = node
        subcommunity_masses[node] = masses[node]
        external_weights[node] = internal_weight
        community_masses[community] += masses[node]
    for step in range(n_nodes):
        node = order[step]
        community = labels[node]
        mass = masses[node]
        if has_grown[node] or external_weights[node] < mass * (community_masses[community] - mass):
            continue
        n_adjacent = _accumulate_edge_weights(graph, node, subcommunities, label_weights, adjacent_labels, ZERO)
        max_gain = 0.0
        for index in range(n_adjacent):
            subcommunity = adjacent_labels[index]
            other_mass = subcommunity_masses[subcommunity]
            is_eligible = (labels[subcommunity] == community) & (
                external_weights[subcommunity] >= other_mass * (community_masses[community] - other_mass)
            )
            odds[index] = label_weights[subcommunity] - mass * other_mass if is_eligible else -1.0
            max_gain = max(max_gain, odds[index])
        # Remaining a singleton has a gain of 0.
        min_gain = max(0.0, max_gain - _MAX_EXPONENT * _RANDOMNESS)
        total = np.exp(-max_gain / _RANDOMNESS) if min_gain == 0 else 0.0
        for index in range(n_adjacent):
            odds[index] = np.exp((odds[index] - max_gain) / _RANDOMNESS) if odds[index] >= min_gain else 0.0
            total += odds[index]
        remainder = uniform_draws[step] * total
        for index in range(n_adjacent):
            subcommunity = adjacent_labels[index]
            if (remainder >= 0) & (remainder < odds[index]):
                subcommunities[node] = subcommunity
                has_grown[subcommunity] = 1
                subcommunity_masses[subcommunity] += mass
                external_weights[subcommunity] += external_weights[node] - 2 * label_weights[subcommunity]
            remainder -= odds[index]
            label_weights[subcommunity] = 0


@kernel
def aggregate_graph(graph: CSRGraph, subcommunities: Ints, out: CSRGraph) -> None:
    """Run the aggregation phase: write to `out` the graph whose nodes are the zero-based `subcommunities`."""
    indptr, neighbors, weights = out
    n_subcommunities = len(indptr) - 1
    label_weights = np.zeros(n_subcommunities)
    adjacent_labels = np.zeros(n_subcommunities + 1, np.uint32)
    # A linked list of the nodes of each subcommunity, with one-based indices; 0 ends the list.
    list_heads = np.zeros(n_subcommunities, np.uint32)
    next_nodes = np.zeros(len(subcommunities), np.uint32)
    for node in range(len(subcommunities)):
        next_nodes[node] = list_heads[subcommunities[node]]
        list_heads[subcommunities[node]] = node + 1
    n_edges = indptr[0] = 0
    for subcommunity in range(n_subcommunities):
        n_adjacent = ZERO
        pointer = list_heads[subcommunity]
        while pointer:
            n_adjacent = _accumulate_edge_weights(
                graph, np.uint32(pointer - 1), subcommunities, label_weights, adjacent_labels, n_adjacent
            )
            pointer = next_nodes[pointer - 1]
        for index in range(n_adjacent):
            neighbor = adjacent_labels[index]
            if neighbor != subcommunity:
                neighbors[n_edges] = neighbor
                weights[n_edges] = label_weights[neighbor]
                n_edges += 1
            label_weights[neighbor] = 0
        indptr[subcommunity + 1] = n_edges


@kernel
def renumber_labels(labels: Ints, n_labels: int) -> int:
    """Renumber `labels` (all < `n_labels`) in place by first appearance, and return the number of distinct labels."""
    new_labels = np.zeros(n_labels, np.uint32)
    n_distinct = 0
    for node in range(len(labels)):
        label = labels[node]
        n_distinct += new_labels[label] == 0
        new_labels[label] = new_labels[label] or n_distinct
        labels[node] = new_labels[label] - 1
    return n_distinct
