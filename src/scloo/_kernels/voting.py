"""Hard consensus of several partitions, by alternating label matching and majority voting."""

from __future__ import annotations

import numpy as np

from scloo._kernels import kernel
from scloo._utils.types import Ints

_INFINITE_DISTANCE = 1 << 60


@kernel
def solve_assignment(overlap: Ints, assignment: Ints, workspace: Ints) -> None:
    """Write to `assignment` the column of each row that maximizes the total `overlap` (n_clusters, n_clusters).

    `workspace` has shape (5, n_clusters). This is the Hungarian method with shortest augmenting paths; the call
    overhead of SciPy's `linear_sum_assignment` exceeds its run time.
    """
    n_clusters = len(assignment)
    assigned_rows, potentials, distances, parents, visited = range(5)
    for c in range(n_clusters):
        workspace[assigned_rows, c] = -1
        workspace[potentials, c] = 0
    for row in range(n_clusters):
        # Greedy initialization: the best column of most rows is unassigned.
        best_column = 0
        for c in range(1, n_clusters):
            best_column = c if overlap[row, c] > overlap[row, best_column] else best_column
        assignment[row] = -1
        if workspace[assigned_rows, best_column] < 0:
            workspace[assigned_rows, best_column] = row
            assignment[row] = best_column
    for row in range(n_clusters):
        if assignment[row] >= 0:
            continue
        for c in range(n_clusters):
            workspace[distances, c] = _INFINITE_DISTANCE
            workspace[visited, c] = 0
        current_row = row
        offset = 0
        column = 0
        while current_row >= 0:
            min_distance = _INFINITE_DISTANCE
            for c in range(n_clusters):
                if workspace[visited, c]:
                    continue
                distance = offset + workspace[potentials, c] - overlap[current_row, c]
                if distance < workspace[distances, c]:
                    workspace[distances, c] = distance
                    workspace[parents, c] = current_row
                if workspace[distances, c] < min_distance or (
                    workspace[distances, c] == min_distance and workspace[assigned_rows, c] < 0
                ):
                    min_distance = workspace[distances, c]
                    column = c
            workspace[visited, column] = 1
            current_row = workspace[assigned_rows, column]
            if current_row >= 0:
                offset = min_distance - workspace[potentials, column] + overlap[current_row, column]
        for c in range(n_clusters):
            if workspace[visited, c]:
                workspace[potentials, c] += workspace[distances, column] - workspace[distances, c]
        while column >= 0:
            current_row = workspace[parents, column]
            workspace[assigned_rows, column] = current_row
            assignment[current_row], column = column, assignment[current_row]


@kernel
def refine_consensus(partitions: Ints, repeats: Ints, weights: Ints, n_clusters: int, consensus: Ints) -> int:
    """Update `consensus` in place until each label has the most votes, and return its agreement with `partitions`.

    `partitions` has shape (n_partitions, n_cells). Its rows are weighted by `repeats`, and its columns by `weights`.
    """
    n_partitions, n_cells = partitions.shape
    overlaps = np.empty((n_partitions, n_clusters, n_clusters), np.int64)
    votes = np.empty((n_cells, n_clusters), np.int64)
    assignment = np.empty(n_clusters, np.int64)
    previous_assignments = np.empty((n_partitions, n_clusters), np.int64)
    workspace = np.empty((5, n_clusters), np.int64)
    for i in range(n_cells):
        for c in range(n_clusters):
            votes[i, c] = 0
    for r in range(n_partitions):
        for label in range(n_clusters):
            previous_assignments[r, label] = -1
            for c in range(n_clusters):
                overlaps[r, label, c] = 0
    for i in range(n_cells):
        for r in range(n_partitions):
            overlaps[r, partitions[r, i], consensus[i]] += weights[i]
    agreement = 0
    changed = True
    while changed:
        agreement = 0
        changed = False
        for r in range(n_partitions):
            solve_assignment(overlaps[r], assignment, workspace)
            rematched = False
            for label in range(n_clusters):
                agreement += repeats[r] * overlaps[r, label, assignment[label]]
                rematched |= assignment[label] != previous_assignments[r, label]
            if not rematched:
                continue
            for i in range(n_cells):
                label = partitions[r, i]
                if previous_assignments[r, 0] >= 0:
                    votes[i, previous_assignments[r, label]] -= repeats[r]
                votes[i, assignment[label]] += repeats[r]
            for label in range(n_clusters):
                previous_assignments[r, label] = assignment[label]
        for i in range(n_cells):
            majority_label = consensus[i]
            for c in range(n_clusters):
                majority_label = c if votes[i, c] > votes[i, majority_label] else majority_label
            if majority_label != consensus[i]:
                for r in range(n_partitions):
                    overlaps[r, partitions[r, i], consensus[i]] -= weights[i]
                    overlaps[r, partitions[r, i], majority_label] += weights[i]
                consensus[i] = majority_label
                changed = True
    return agreement
