import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform

from scloo._solvers.pam import fit_pam
from support.datasets import load_golden_output


def fit_reference_pam(distances, n_clusters):
    def compute_cost(medoids):
        return distances[:, medoids].min(axis=1).sum()

    cells = range(len(distances))
    medoids = []
    while len(medoids) < n_clusters:
        medoids.append(min((h for h in reversed(cells) if h not in medoids), key=lambda h: compute_cost([*medoids, h])))
    while True:
        medoids.sort()
        swaps = [[h if m == old else m for m in medoids] for h in cells if h not in medoids for old in medoids]
        best = min(swaps, key=compute_cost)
        if compute_cost(best) >= compute_cost(medoids):
            return pd.factorize(distances[:, medoids].argmin(axis=1))[0]
        medoids = best


@pytest.mark.parametrize("dataset", ["toy", "yan", "goolam", "deng", "pollen"])
def test_pam_matches_r(dataset):
    golden = load_golden_output("raceid", dataset)
    np.testing.assert_array_equal(fit_pam(squareform(golden["dist"]), range(2, 13)), golden["pam_labels"] - 1)


@pytest.mark.parametrize("seed", range(8))
def test_pam_tie_breaking_independent_of_rounding(seed):
    points = np.random.default_rng(seed).permutation(np.indices((6, 6)).reshape(2, -1).T)[:22]
    distances = squareform(pdist(points, "cityblock"))
    sizes = [1, 2, 3, 5, 9]
    expected = [fit_reference_pam(distances, n_clusters) for n_clusters in sizes]
    np.testing.assert_array_equal(fit_pam(distances, sizes), expected)
    np.testing.assert_array_equal(fit_pam(distances * 0.1, sizes), expected)


def test_pam_duplicate_cells_fill_all_clusters():
    distances = squareform(pdist(np.repeat([[0.0], [1.0]], 3, axis=0)))
    assert [len(set(labels)) for labels in fit_pam(distances, [2, 4, 6])] == [2, 4, 6]


def test_pam_rejects_more_clusters_than_cells():
    with pytest.raises(ValueError, match=r"max\(sizes\)=4 must be <= the number of cells \(3\)\. Lower `sizes`"):
        fit_pam(1 - np.eye(3), [2, 4])
