"""Leiden and Louvain clustering with igraph's quality, several times as fast, with less memory and without the GIL."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import reverse_cuthill_mckee

from scloo._kernels import leiden
from scloo._kernels.leiden import CSRGraph
from scloo._parallel.threads import raise_if_cancelled
from scloo._utils import size_thresholds
from scloo._utils.types import Floats, Ints, Matrix

_NEGLIGIBLE_RESOLUTION_PER_NODE = 1.5e-4
_NODES_PER_BLOCK = 4096


class GraphLevel(NamedTuple):
    """One aggregation level: a graph whose nodes represent sets of nodes of the original graph."""

    graph: CSRGraph
    strengths: Floats
    labels: Ints
    node_mapping: Ints  # maps each node of the original graph to a node of this level
    is_last: bool = False


class ModularityOptimizer:
    """Community detection at any resolution, on a symmetric graph with positive weights and no diagonal."""

    def __init__(self, graph: Matrix) -> None:
        self._inverse_permutation: Ints | slice = slice(None)
        if graph.shape[0] > size_thresholds.MAX_CELLS_FULL_SHUFFLE:
            # Large graphs are memory-bound. Reordering stores adjacent nodes close together, for cache locality.
            order = reverse_cuthill_mckee(graph, symmetric_mode=True)
            graph = graph[order]
            self._inverse_permutation = np.argsort(order).astype(np.int32)
            graph.indices = self._inverse_permutation[graph.indices]
        neighbors = graph.indices.astype(np.int32, copy=False).view(np.uint32)
        self._graph = graph.indptr.astype(np.uint64), neighbors, graph.data.astype(np.float32, copy=False)
        self._strengths = np.asarray(graph.sum(axis=1), np.float64).ravel()
        self._total_strength = self._strengths.sum() or 1

    def find_communities(
        self,
        resolution: float,
        n_iterations: int,
        rng: np.random.Generator,
        *,
        refine: bool = True,
        start: GraphLevel | None = None,
    ) -> Ints:
        """Return the node labels. `n_iterations=-1` iterates until convergence; `refine=False` selects Louvain."""
        labels = _make_node_indices(len(self._strengths))
        for iteration in itertools.count() if n_iterations < 0 else range(n_iterations):
            level = (
                start
                if start and iteration == 0
                else GraphLevel(self._graph, self._strengths, labels, _make_node_indices(len(labels)))
            )
            while not level.is_last:
                level = self._compute_next_level(level, resolution, rng, refine)
            previous = labels
            labels = level.labels.take(level.node_mapping)
            if n_iterations < 0 and np.array_equal(previous, labels):
                break
        return labels.view(np.int32)[self._inverse_permutation]

    @property
    def negligible_resolution(self) -> float:
        """The largest resolution with a negligible effect on the first level, whose communities are very small."""
        return len(self._strengths) * _NEGLIGIBLE_RESOLUTION_PER_NODE

    def compute_first_level(self, rng: np.random.Generator, *, refine: bool = True) -> GraphLevel:
        """Return a `start` for all resolutions <= `negligible_resolution`. The first level is half of the run time."""
        nodes = _make_node_indices(len(self._strengths))
        start = GraphLevel(self._graph, self._strengths, nodes, nodes)
        return self._compute_next_level(start, self.negligible_resolution, rng, refine)._replace(is_last=False)

    def _compute_next_level(
        self, level: GraphLevel, resolution: float, rng: np.random.Generator, refine: bool
    ) -> GraphLevel:
        """Run local moving, refinement (if `refine`) and aggregation on `level`, and return the next level."""
        raise_if_cancelled()
        graph = level.graph
        labels = level.labels.copy()
        n_nodes = len(level.labels)
        masses = level.strengths * np.sqrt(resolution / self._total_strength)
        leiden.move_nodes(graph, masses, _shuffle_nodes(n_nodes, rng), labels)
        n_communities = leiden.renumber_labels(labels, n_nodes)
        if n_communities == n_nodes:
            return level._replace(labels=labels, is_last=True)
        subcommunities = labels
        n_subcommunities = n_communities
        if refine:
            refined = np.empty_like(labels)
            order = _shuffle_nodes(n_nodes, rng)
            leiden.refine_partition(graph, masses, labels, order, rng.random(n_nodes), refined)
            # If refinement merged no nodes, aggregate the unrefined communities so that the graph still shrinks.
            if (n_refined := leiden.renumber_labels(refined, n_nodes)) < n_nodes:
                subcommunities = refined
                n_subcommunities = n_refined
        n_edges = min(int(graph[0][-1]), n_subcommunities**2)
        aggregated = (
            np.empty(n_subcommunities + 1, np.uint64),
            np.empty(n_edges, np.uint32),
            np.empty(n_edges, np.float32),
        )
        leiden.aggregate_graph(graph, subcommunities, aggregated)
        aggregated_labels = np.empty(n_subcommunities, np.uint32)
        aggregated_labels[subcommunities] = labels
        return GraphLevel(
            aggregated,
            np.bincount(subcommunities, level.strengths),
            aggregated_labels,
            subcommunities.take(level.node_mapping),
        )


def _shuffle_nodes(n_nodes: int, rng: np.random.Generator) -> Ints:
    """Return a random node order. Large graphs are shuffled in blocks, for cache locality."""
    if n_nodes <= size_thresholds.MAX_CELLS_FULL_SHUFFLE:
        return rng.permutation(n_nodes).astype(np.uint32)
    starts = rng.permutation(np.arange(0, n_nodes, _NODES_PER_BLOCK))
    order = np.add.outer(starts, rng.permutation(_NODES_PER_BLOCK)).ravel()
    return np.asarray(order[order < n_nodes], np.uint32)


def _make_node_indices(n_nodes: int) -> Ints:
    return np.arange(n_nodes, dtype=np.uint32)
