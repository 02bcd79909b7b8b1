"""Partitioning around medoids (PAM; Kaufman and Rousseeuw 1990) on a symmetric distance matrix.

Inner loops run along a row, over all candidate medoids, so that they vectorize.
"""

from __future__ import annotations

import numpy as np

from scloo._kernels import kernel
from scloo._utils.types import Floats, Ints

# Relative tolerance for tied costs. Either cell of a two-cell cluster can be its medoid, and rounding must not decide.
_TIE_TOLERANCE = 1e-12


@kernel
def build_medoids(distances: Floats, medoids: Ints) -> None:
    """Run the BUILD phase, so that `medoids[:k]` initializes k clusters. Ties resolve to the highest index."""
    n_cells = len(distances)
    nearest = np.empty(n_cells)
    costs = np.empty(n_cells)
    nearest[:] = np.inf
    for m in range(len(medoids)):
        costs[:] = 0.0
        for i in range(n_cells):
            row = distances[i]
            current = nearest[i]
            for h in range(n_cells):
                costs[h] += min(row[h], current)
        for earlier in range(m):
            costs[medoids[earlier]] = np.inf
        min_cost = np.inf
        for h in range(n_cells):
            if costs[h] <= min_cost * (1 + _TIE_TOLERANCE):
                medoids[m] = h
                min_cost = min(min_cost, costs[h])
        for i in range(n_cells):
            nearest[i] = min(nearest[i], distances[medoids[m], i])


@kernel
def swap_medoids(distances: Floats, medoids: Ints, labels: Ints) -> None:
    """Run the SWAP phase to convergence, and label each cell by the index of its medoid in `medoids`.

    Ties resolve to the lowest new medoid, then to the lowest old medoid.
    """
    n_cells = len(distances)
    n_clusters = len(medoids)
    nearest = np.empty(n_cells)
    second_nearest = np.empty(n_cells)
    # The cost after swapping medoid m for cell h is addition_costs[h] + removal_costs[m, h].
    addition_costs = np.empty(n_cells)
    removal_costs = np.empty((n_clusters, n_cells))
    while True:
        nearest[:] = np.inf
        second_nearest[:] = np.inf
        addition_costs[:] = 0.0
        removal_costs[:] = 0.0
        cost = 0.0
        for i in range(n_cells):
            row = distances[i]
            for m in range(n_clusters):
                distance = row[medoids[m]]
                second_nearest[i] = min(second_nearest[i], max(distance, nearest[i]))
                is_tied = distance == nearest[i] and medoids[m] < medoids[labels[i]]
                if distance < nearest[i] or is_tied:
                    labels[i] = m
                    nearest[i] = distance
            nearest_distance = nearest[i]
            second_distance = second_nearest[i]
            removal_row = removal_costs[labels[i]]
            for h in range(n_cells):
                addition_costs[h] += min(row[h], nearest_distance)
                removal_row[h] += min(row[h], second_distance) - min(row[h], nearest_distance)
            cost += nearest_distance
        for m in range(n_clusters):
            # A medoid stays in its cluster even if it coincides with another medoid.
            labels[medoids[m]] = m
            addition_costs[medoids[m]] = np.inf
        old_index = -1
        new_medoid = -1
        for h in range(n_cells):
            for m in range(n_clusters):
                swap_cost = addition_costs[h] + removal_costs[m, h]
                is_tied = (
                    h == new_medoid and swap_cost <= cost * (1 + _TIE_TOLERANCE) and medoids[m] < medoids[old_index]
                )
                if swap_cost < cost * (1 - _TIE_TOLERANCE) or is_tied:
                    old_index = m
                    new_medoid = h
                    cost = swap_cost
        if new_medoid < 0:
            return
        medoids[old_index] = new_medoid
