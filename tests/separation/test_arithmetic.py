"""Optimized separation statistics, compared with naive implementations."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from scloo._geometry.neighbors import NeighborSearch
from scloo._separation.cluster_summary import ClusterSummary
from scloo._separation.density_gap import MAX_GAP_DENSITY_RATIO, DensityMinimum
from scloo._separation.discriminant import project_on_discriminant
from scloo._separation.neighbor_graph import NeighborGraph
from scloo._separation.pairwise_separation import adjust_pvalues
from scloo._utils.constants import CONNECTIVITY_OFFSET


def make_two_groups(sizes, n_features, distance):
    points = np.random.default_rng(0).normal(size=(sum(sizes), n_features)) * np.linspace(1, 3, n_features)
    points[sizes[0] :, 0] += distance
    return points, np.arange(sizes[0]), np.arange(sizes[0], sum(sizes))


def compute_within_scatter(points, groups):
    residuals = np.concatenate([points[cells] - points[cells].mean(axis=0) for cells in groups])
    return residuals.T @ residuals


@pytest.mark.parametrize(("sizes", "n_features"), [((30, 30), 5), ((4, 60), 10), ((12, 3), 40), ((20, 25), 1)])
def test_projections_match_leave_one_out_lda(sizes, n_features):
    points, *groups = make_two_groups(sizes, n_features, 3)
    ridge = (
        (0.1 + n_features / len(points))
        * compute_within_scatter(points, groups).trace()
        / n_features
        * np.eye(n_features)
    )
    expected = []
    for cell, point in enumerate(points):
        remaining = [cells[cells != cell] for cells in groups]
        start, stop = (points[cells].mean(axis=0) for cells in remaining)
        direction = np.linalg.solve(compute_within_scatter(points, remaining) + ridge, stop - start)
        expected.append((point - start) @ direction / ((stop - start) @ direction))
    projection = project_on_discriminant(points, *groups)
    np.testing.assert_allclose(
        np.concatenate([projection.first.projections, projection.second.projections]), expected, atol=1e-7
    )


@pytest.mark.parametrize("sizes", [(300, 300), (5000, 300)])
@pytest.mark.parametrize("distance", [2, 8])
def test_standardized_distance_estimates_true_distance(sizes, distance):
    points, first, second = make_two_groups(sizes, 3, distance)
    assert project_on_discriminant(points, first, second).standardized_distance == pytest.approx(distance, rel=0.1)


def test_high_dimensional_noise_is_not_separated():
    assert project_on_discriminant(*make_two_groups((25, 25), 60, 0)).standardized_distance < 1


def test_subsample_is_representative_of_sorted_group():
    points, first, second = make_two_groups((9000, 50), 3, 8)
    points[first] = points[first[np.argsort(points[first, 0])]]
    projection = project_on_discriminant(points, first, second)
    assert len(set(projection.first.indices)) == len(projection.first.projections) < projection.first.n_cells == 9000
    assert points[projection.first.indices, 0].std() == pytest.approx(1, rel=0.05)
    assert projection.first.projections.mean() == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(("peak_count", "minimum_count", "expected_ratio"), [(10, 0, 1), (40, 3, 1), (200, 50, 2.5)])
def test_density_minimum_pvalue_is_binomial_tail(peak_count, minimum_count, expected_ratio):
    null_probability = MAX_GAP_DENSITY_RATIO * expected_ratio / (1 + MAX_GAP_DENSITY_RATIO * expected_ratio)
    expected_pvalue = stats.binomtest(
        minimum_count, peak_count + minimum_count, null_probability, alternative="less"
    ).pvalue
    assert DensityMinimum(peak_count, minimum_count, 0.9, expected_ratio, 1).compute_pvalue() == pytest.approx(
        expected_pvalue
    )


@pytest.mark.parametrize(
    ("p_values", "expected"), [([], []), ([0.3], [0.3]), ([0.01, 0.01, 0.04, 0.03], [0.02, 0.02, 0.04, 0.04])]
)
def test_adjusted_p_values_match_manual_calculation(p_values, expected):
    np.testing.assert_allclose(adjust_pvalues(np.array(p_values)), np.array(expected), strict=True)


@pytest.mark.parametrize("n_unlabeled", [0, 30])
def test_merge_costs_match_naive_implementation(n_unlabeled, monkeypatch):
    monkeypatch.setattr("scloo._separation.cluster_summary._N_SMOOTHING_ITERATIONS", 0)
    rng = np.random.default_rng(0)
    labels = np.where(np.arange(300) < n_unlabeled, -1, np.arange(300) % 30)
    graph = NeighborGraph.from_embedding(rng.normal(size=(300, 5)), NeighborSearch(300, "euclidean"))
    costs = ClusterSummary(graph, labels, 30).compute_merge_costs()
    adjacency = graph.adjacency.toarray().astype(float)
    for a, b in combinations(range(9), 2):
        first = labels == a
        second = labels == b
        squared_distance = ((graph.points[first].mean(axis=0) - graph.points[second].mean(axis=0)) ** 2).sum()
        connectivity = adjacency[first][:, second].sum() / np.sqrt(adjacency[first].sum() * adjacency[second].sum())
        assert costs[a, b] == pytest.approx(squared_distance / (connectivity + CONNECTIVITY_OFFSET), rel=1e-4)
