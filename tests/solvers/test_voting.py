import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from scloo._kernels import voting
from scloo._solvers.voting import compute_consensus_partition, find_unique_rows, renumber_by_appearance
from support.datasets import load_golden_output


def compute_objective(partitions, consensus, n_clusters):
    """Return twice the mean number of cells that disagree under the optimal label matching."""
    overlaps = np.eye(n_clusters)[partitions].transpose(0, 2, 1) @ np.eye(n_clusters)[consensus]
    return 2 * (
        len(consensus) - np.mean([table[linear_sum_assignment(table, maximize=True)].sum() for table in overlaps])
    )


def compute_consensus(partitions, n_clusters, seed=0):
    unique_columns, inverse, weights = find_unique_rows(partitions.T)
    return compute_consensus_partition(unique_columns.T, weights, n_clusters, np.random.default_rng(seed))[inverse]


@given(st.integers(1, 15), st.sampled_from([1, 2, 5, 1000]), st.integers(0, 1000))
def test_assignment_matches_scipy_optimum(n_clusters, max_overlap, seed):
    assignment = np.empty(n_clusters, np.int64)
    workspace = np.empty((5, n_clusters), np.int64)
    for overlap in np.random.default_rng(seed).integers(max_overlap, size=(20, n_clusters, n_clusters)):
        voting.solve_assignment(overlap, assignment, workspace)
        assert sorted(assignment) == list(range(n_clusters))
        assert (
            overlap[np.arange(n_clusters), assignment].sum()
            == overlap[linear_sum_assignment(overlap, maximize=True)].sum()
        )


@pytest.mark.parametrize("dataset", ["toy", "yan", "goolam", "pollen"])
def test_consensus_reaches_golden_objective(dataset):
    golden = load_golden_output("pcareduce", dataset)
    partitions = golden["ensemble_labels"] - 1
    n_clusters = int(golden["ensemble_labels"].max())
    expected = golden["ensemble_objective"]
    assert compute_objective(partitions, golden["ensemble_consensus_labels"] - 1, n_clusters) == pytest.approx(expected)
    for seed in range(10):
        assert (
            compute_objective(partitions, compute_consensus(partitions, n_clusters, seed), n_clusters)
            <= expected + 1e-9
        )


@pytest.mark.parametrize("repeats", [[1, 1, 1, 1, 1], [4, 1, 1, 1, 1], [3, 3, 1, 1, 1]])
@pytest.mark.parametrize("seed", range(3))
def test_consensus_matches_brute_force_optimum(repeats, seed):
    partitions = np.random.default_rng(seed).integers(3, size=(5, 5))[:, [0, 1, 2, 3, 4, 4]].repeat(repeats, axis=0)
    optimum = min(compute_objective(partitions, [0, *rest], 3) for rest in itertools.product(range(3), repeat=5))
    assert compute_objective(partitions, compute_consensus(partitions, 3), 3) == pytest.approx(optimum)


def test_consensus_drops_unsupported_cluster():
    partitions = np.tile([0] * 6 + [2] * 6, (5, 1))
    np.fill_diagonal(partitions, 1)
    np.testing.assert_array_equal(compute_consensus(partitions, 3), [0] * 6 + [1] * 6)


def test_renumber_by_appearance_orders_labels():
    renumbered = renumber_by_appearance(np.array([[2, 0, 2, 1], [3, 3, 1, 3]]), 4)
    np.testing.assert_array_equal(renumbered, [[0, 1, 0, 2], [0, 0, 1, 0]])
