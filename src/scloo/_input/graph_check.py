"""Verification of a user's neighbor graph against the embedding, because its recorded parameters can be wrong."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from scloo._geometry.distance_statistics import find_query_neighbors
from scloo._geometry.graph import compute_connectivities
from scloo._input.matrices import read_rows, sample_probe_cells
from scloo._input.scanpy_metadata import UserGraph
from scloo._utils.arrays import safe_divide
from scloo._utils.types import Floats, Ints

_COMMON_METRICS = ("euclidean", "cosine", "correlation", "manhattan")
# Minimum mean kNN recall for a graph to be attributed to an embedding, and for it to be reused instead of rebuilt.
_MIN_RECALL_TO_MATCH = 0.7
_MIN_RECALL_TO_REUSE = 0.85
# An approximate search replaces missed neighbors with cells of rank up to this multiple of `n_neighbors`.
_SEARCH_DEPTH_FACTOR = 4
# Every probe cell must exceed this recall for the graph to be reused.
_MIN_CELL_RECALL = 0.2
_MAX_SAMPLED_EDGES = 1000
# Relative L1 tolerances on recomputed distances and connectivities.
_DISTANCE_TOLERANCE = 1e-3
_CONNECTIVITY_TOLERANCE = 0.01


class GraphParams(NamedTuple):
    """The inferred metric and number of leading dimensions of a neighbor graph."""

    metric: str
    n_dimensions: int
    has_high_recall: bool = False  # kNN recall is high on average, and not low for any probe cell


def infer_params_from_distances(graph: UserGraph, embedding: Any) -> GraphParams | None:
    """Return the parameters that reproduce a sample of `graph.distances` from `embedding`, or `None`."""
    if graph.distances is None:
        return None
    probes = sample_probe_cells(embedding.shape[0])
    edges = graph.distances[probes].tocoo()
    sampled_edges = np.flatnonzero(edges.data > 0)[:: 1 + edges.nnz // _MAX_SAMPLED_EDGES]
    stored_distances = edges.data[sampled_edges]
    endpoints = (read_rows(embedding, cells[sampled_edges]) for cells in (probes[edges.row], edges.col))
    for metric, distances in _compute_cumulative_distances(*endpoints):
        errors = np.abs(distances - stored_distances[:, None]).sum(axis=0)
        recorded_column = min(graph.n_pcs or len(errors), len(errors)) - 1
        for last_column in (recorded_column, int(errors.argmin())):
            if errors[last_column] < _DISTANCE_TOLERANCE * stored_distances.sum():
                return GraphParams(metric, last_column + 1)
    return None


def _compute_cumulative_distances(first: Floats, second: Floats) -> list[tuple[str, Floats]]:
    """Return (metric, distances) for the paired rows of `first` and `second`, both (n_pairs, n_dimensions).

    Column j of each distance array, also (n_pairs, n_dimensions), uses the first j + 1 dimensions.
    """
    n_dimensions = np.arange(1, first.shape[1] + 1)
    sum_x, sum_y, sum_xx, sum_yy, sum_xy = (
        np.cumsum(terms, axis=1) for terms in (first, second, first**2, second**2, first * second)
    )
    squared = np.cumsum((first - second) ** 2, axis=1)
    cosine = 1 - safe_divide(sum_xy, np.sqrt(sum_xx * sum_yy))
    centered_norms = np.sqrt(np.abs((sum_xx - sum_x * sum_x / n_dimensions) * (sum_yy - sum_y * sum_y / n_dimensions)))
    return [
        ("euclidean", np.sqrt(squared)),
        ("cosine", cosine),
        ("correlation", 1 - safe_divide(sum_xy - sum_x * sum_y / n_dimensions, centered_norms)),
        ("manhattan", np.cumsum(np.abs(first - second), axis=1)),
        # Squared Euclidean distance as reported by Faiss, and angular distance as reported by Annoy.
        ("euclidean", squared),
        ("cosine", np.sqrt(2 * np.abs(cosine))),
    ]


def infer_graph_params(graph: UserGraph, embedding: Floats, *, apply_n_pcs: bool) -> GraphParams | None:
    """Return the parameters under which `graph` is a kNN graph of `embedding`, or `None` if there are none.

    With `apply_n_pcs`, the recorded `n_pcs` limits the number of dimensions.
    """
    recorded_params = GraphParams(
        graph.metric, min((apply_n_pcs and graph.n_pcs) or embedding.shape[1], embedding.shape[1])
    )
    distance_params = infer_params_from_distances(graph, embedding)
    if graph.connectivities is None:
        return distance_params or recorded_params
    params = distance_params or recorded_params
    recalls, relaxed_recall = _compute_recalls(graph, embedding, params)
    if distance_params is None and recalls.mean() < _MIN_RECALL_TO_REUSE and embedding.shape[1] > 2:
        is_defined = np.ptp(embedding[:, : recorded_params.n_dimensions], axis=1).all()
        for candidate in (recorded_params._replace(metric=metric) for metric in _COMMON_METRICS if is_defined):
            if (candidate_recalls := _compute_recalls(graph, embedding, candidate)[0]).mean() > recalls.mean():
                params = candidate
                recalls = candidate_recalls
    if max(recalls.mean(), relaxed_recall if distance_params else 0) < _MIN_RECALL_TO_MATCH:
        return None
    # A graph built before batch correction can have high mean recall, but low recall for the cells of a small batch.
    return params._replace(
        has_high_recall=bool(recalls.mean() >= _MIN_RECALL_TO_REUSE and recalls.min() > _MIN_CELL_RECALL)
    )


def _compute_recalls(graph: UserGraph, embedding: Floats, params: GraphParams) -> tuple[Floats, float]:
    """Compare `graph` with the exact neighbors in `embedding`, (n_cells, n_dimensions), under `params`.

    Return the kNN recall of each probe cell, and the mean recall when any neighbor within `_SEARCH_DEPTH_FACTOR` times
    the neighbor count is accepted.
    """
    probes = sample_probe_cells(len(embedding))
    n_neighbors = min(graph.n_neighbors, len(embedding)) - 1
    points = embedding[:, : params.n_dimensions]
    nearest, _ = find_query_neighbors(
        points, params.metric, probes, min(_SEARCH_DEPTH_FACTOR * n_neighbors, len(embedding) - 1)
    )
    is_connected = (
        graph.connectivities[np.repeat(probes, nearest.shape[1]), nearest.ravel()].reshape(nearest.shape) != 0
    )
    # Subsetting removes edges, but the remaining ones still connect nearest neighbors.
    edges = graph.connectivities if graph.distances is None else graph.distances
    n_kept = np.minimum(np.diff(edges.indptr)[probes], n_neighbors)
    n_recalled = (is_connected & (np.arange(nearest.shape[1]) < n_kept[:, None])).sum(axis=1)
    return safe_divide(n_recalled, n_kept, 1.0), float(
        safe_divide(np.minimum(is_connected.sum(axis=1), n_kept), n_kept, 1.0).mean()
    )


def describe_graph_mismatch(graph: UserGraph, params: GraphParams) -> str | None:
    """Describe how `graph` differs from the graphs that folds build with `params`; `None` if it does not."""
    if graph.connectivities is None or graph.distances is None:
        return "is stored only in part"
    if np.ptp(np.diff(graph.distances.indptr)):
        return "has lost edges, as after subsetting"
    if not params.has_high_recall:
        return "misses many of the nearest cells"
    rebuilt = compute_connectivities(*_extract_neighbor_lists(graph))
    if (
        not abs(graph.connectivities - rebuilt).sum() < _CONNECTIVITY_TOLERANCE * rebuilt.sum()
        or graph.connectivities.data.min() < 0
    ):
        return "has other edges or weights than sc.pp.neighbors gives by default"
    return None


def _extract_neighbor_lists(graph: UserGraph) -> tuple[Ints, Floats]:
    """Return neighbor indices and distances, both (n_cells, k), sorted by distance and without self-edges."""
    n_cells = graph.distances.shape[0]
    neighbors = graph.distances.indices.reshape(n_cells, -1)
    distances = graph.distances.data.reshape(n_cells, -1)
    is_self = neighbors == np.arange(n_cells)[:, None]
    n_neighbors = min(graph.n_neighbors - 1, neighbors.shape[1] - is_self.any())
    order = np.argsort(np.where(is_self, np.inf, distances), axis=1, kind="stable")[:, :n_neighbors]
    return np.take_along_axis(neighbors, order, axis=1), np.take_along_axis(distances, order, axis=1)
