"""Measures that summarize the pairwise separation statistics (borders) of a clustering."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from scloo._geometry.neighbors import NeighborSearch
from scloo._parallel.threads import map_threads
from scloo._separation.neighbor_graph import NeighborGraph
from scloo._separation.pairwise_separation import ClusterPairStatistics, ClusterPairTester
from scloo._utils.types import Floats, Ints


def compute_mean_separation(borders: ClusterPairStatistics) -> float:
    """Return the mean over clusters of the minimum density-gap depth among each cluster's borders."""
    return float(borders.compute_min_per_cluster(borders.depth).mean())


def compute_min_gap(borders: ClusterPairStatistics) -> float:
    """Return the minimum gap over all borders, in standard deviations; NaN for a single cluster."""
    return float(np.nan_to_num(borders.deviations).min()) if len(borders.a) else np.nan


BORDER_MEASURES = {"separation": compute_mean_separation, "gap": compute_min_gap}


def compute_border_measures(borders: Sequence[ClusterPairStatistics]) -> dict[str, Floats]:
    """Compute each of `BORDER_MEASURES`, with one value per clustering."""
    return {name: np.array(list(map(compute_measure, borders))) for name, compute_measure in BORDER_MEASURES.items()}


def evaluate_border_measures(points: Floats, labels: Ints) -> dict[str, Floats]:
    """Compute `BORDER_MEASURES` for `labels` (n_clusterings, n_cells) in Euclidean `points` (n_cells, n_features)."""
    pair_tester = ClusterPairTester(NeighborGraph.from_embedding(points, NeighborSearch(len(points), "euclidean")))
    return compute_border_measures(list(map_threads(pair_tester, list(labels))))
