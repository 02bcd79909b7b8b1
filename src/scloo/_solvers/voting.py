"""The partition with maximum agreement with several others: the hard Euclidean consensus of R's clue package."""

from __future__ import annotations

import numpy as np

from scloo._kernels import voting
from scloo._utils.types import Ints

# Up to half of the local searches start from the most frequent partitions, and the rest from random labels.
_N_STARTS = 50


def find_unique_rows(table: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the unique rows in order of first appearance, the inverse indices and the counts."""
    row_ids: dict[bytes, int] = {}
    inverse = np.array([row_ids.setdefault(row.tobytes(), len(row_ids)) for row in table])
    _, first_indices, counts = np.unique(inverse, return_index=True, return_counts=True)
    return table[first_indices], inverse, counts


def renumber_by_appearance(partitions: Ints, n_clusters: int) -> Ints:
    """Renumber the labels of each row by first appearance, so that equal partitions become equal rows."""
    n_partitions = len(partitions)
    label_ids = partitions + n_clusters * np.arange(n_partitions)[:, None]
    first_indices = np.full(n_partitions * n_clusters, label_ids.size)
    np.minimum.at(first_indices, label_ids.ravel(), np.arange(label_ids.size))
    ranks = first_indices.reshape(-1, n_clusters).argsort(axis=1).argsort(axis=1)
    return np.asarray(ranks.astype(np.int32).ravel()[label_ids])


def compute_consensus_partition(partitions: Ints, weights: Ints, n_clusters: int, rng: np.random.Generator) -> Ints:
    """Return the best consensus of a multi-start local search. It can have fewer than `n_clusters` clusters.

    `partitions` has shape (n_partitions, n_columns), and column j represents `weights[j]` cells.
    """
    unique_partitions, _, repeats = find_unique_rows(renumber_by_appearance(partitions, n_clusters))
    if 2 * repeats.max() >= len(partitions):
        # Partition disagreement is a metric, so a partition that makes up at least half of the input is optimal.
        return np.asarray(unique_partitions[repeats.argmax()])
    frequent_starts = unique_partitions[np.argsort(-repeats, kind="stable")[: _N_STARTS // 2]]
    random_starts = rng.integers(n_clusters, size=(_N_STARTS - len(frequent_starts), len(weights)), dtype=np.int32)
    starts = np.concatenate([frequent_starts, random_starts])
    agreements = [voting.refine_consensus(unique_partitions, repeats, weights, n_clusters, start) for start in starts]
    return np.asarray(renumber_by_appearance(starts[None, np.argmax(agreements)], n_clusters)[0])
