"""Agglomeration of clusters by squared centroid distance over graph connectivity."""

from __future__ import annotations

import numpy as np

from scloo._kernels import kernel
from scloo._utils.types import Floats, Ints


@kernel
def agglomerate(
    squared_distances: Floats,
    weights: Floats,
    sizes: Floats,
    volumes: Floats,
    offset: float,
    children: Ints,
    out: Floats,
) -> None:
    """Repeatedly merge the pair with the lowest `squared_distance / (weight / sqrt(volume * volume) + offset)`.

    `squared_distances` between centroids and edge `weights` have shape (n, n), and `sizes` and `volumes` (n,). All four
    are overwritten. Merge i writes its two nodes to `children[i]`, numbered as in SciPy's linkage matrices, and their
    cost, edge weight and product of volumes to `out[i]`.
    """
    n_clusters = len(sizes)
    nodes = np.arange(n_clusters)
    # Each row caches its cheapest partner. A partner of -1 marks the cost as a lower bound, to be searched when due.
    partners = np.full(n_clusters, -1)
    costs = np.zeros(n_clusters)
    n_merges = 0
    while n_merges < n_clusters - 1:
        a = 0
        for row in range(n_clusters):
            if costs[row] < costs[a]:
                a = row
        b = partners[a]
        if b >= 0:
            children[n_merges, 0] = nodes[a]
            children[n_merges, 1] = nodes[b]
            out[n_merges, 0] = costs[a]
            out[n_merges, 1] = weights[a, b]
            out[n_merges, 2] = volumes[a] * volumes[b]
            fraction = sizes[b] / (sizes[a] + sizes[b])
            shrinkage = fraction * (1 - fraction) * squared_distances[a, b]
            for other in range(n_clusters):
                # The Lance-Williams update for centroid linkage.
                squared = (1 - fraction) * squared_distances[a, other] + fraction * squared_distances[b, other]
                squared_distances[a, other] = squared_distances[other, a] = squared - shrinkage
                weights[a, other] = weights[other, a] = weights[a, other] + weights[b, other]
                if partners[other] == a or partners[other] == b:
                    partners[other] = -1
            sizes[a] += sizes[b]
            volumes[a] += volumes[b]
            nodes[a] = n_clusters + n_merges
            sizes[b] = 0
            costs[b] = np.inf
            n_merges += 1
        costs[a] = np.inf
        for other in range(n_clusters):
            if other != a and sizes[other] > 0:
                connectivity = weights[a, other] / np.sqrt(volumes[a] * volumes[other])
                cost = squared_distances[a, other] / (connectivity + offset)
                if cost < costs[a]:
                    costs[a] = cost
                    partners[a] = other
                if cost < costs[other]:
                    costs[other] = cost
                    partners[other] = a
