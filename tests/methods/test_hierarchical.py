import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform

from scloo._resampling.fold import Dataset, Fold
from scloo._solvers.linkage import LINKAGES, build_linkage, cut_linkage
from scloo._solvers.pam import fit_pam
from scloo.methods import Genes, Hierarchical, KMedoids

SIZES = range(2, 9)
POINTS = np.random.default_rng(0).normal(size=(130, 8))


def compute_scipy_linkage(distances, linkage):
    if linkage != "ward.D":
        return hierarchy.linkage(distances, linkage)
    tree = hierarchy.linkage(np.sqrt(distances), "ward")
    tree[:, 2] **= 2
    return tree


def compute_naive_linkage(distances, linkage):
    """Merge the closest pair, the lowest if tied, into its lower index."""
    matrix = squareform(distances)
    n = len(matrix)
    groups = {i: (i, 1) for i in range(n)}
    tree = []
    while len(groups) > 1:
        height, i, j = min((matrix[i, j], i, j) for i in groups for j in groups if i < j)
        (node_i, n_i) = groups[i]
        (node_j, n_j) = groups.pop(j)
        merged_distances = (
            (n_i * matrix[i] + n_j * matrix[j]) / (n_i + n_j) if linkage == "average" else matrix[[i, j]].max(axis=0)
        )
        matrix[i] = matrix[:, i] = merged_distances
        groups[i] = n + len(tree), n_i + n_j
        tree.append([*sorted([node_i, node_j]), height, n_i + n_j])
    return tree


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("n_cells", [2, 3, 130])
def test_linkage_matches_scipy(linkage, n_cells):
    distances = pdist(POINTS[:n_cells])
    np.testing.assert_allclose(
        build_linkage(distances.copy(), linkage), compute_scipy_linkage(distances, linkage), rtol=1e-12
    )


@pytest.mark.parametrize("linkage", ["average", "complete"])
@given(distances=arrays(np.float64, 91, elements=st.integers(0, 3), fill=st.nothing()))
def test_ties_merge_lowest_index_first(linkage, distances):
    np.testing.assert_array_equal(build_linkage(distances.copy(), linkage), compute_naive_linkage(distances, linkage))


def test_overflow_raises():
    with pytest.raises(ValueError, match="overflow"):
        build_linkage(np.array([1, 1e200, np.inf]), "ward")


@pytest.mark.parametrize("linkage", LINKAGES)
def test_fold_with_cached_distances_matches_refit(linkage):
    data = Dataset(n_cells=len(POINTS), genes=POINTS)
    method = Hierarchical(reduction=Genes(), linkage=linkage, metric="pearson")
    method.prepare(data)
    for fold in Fold(data), Fold(data, np.array([0, 7, 8, 129])):
        expected = cut_linkage(compute_scipy_linkage(pdist(POINTS[fold.kept], "correlation"), linkage), SIZES)
        np.testing.assert_array_equal(method.cluster(fold, SIZES), expected)


def test_refitted_pca_does_not_use_cached_distances():
    fold = Fold(Dataset(n_cells=len(POINTS), genes=POINTS, n_pcs=2), np.arange(40))
    centered = POINTS[40:] - POINTS[40:].mean(axis=0)
    scores = centered @ np.linalg.svd(centered)[2][:2].T
    expected = cut_linkage(hierarchy.linkage(scores, "average", "cityblock"), SIZES)
    np.testing.assert_array_equal(Hierarchical(linkage="average", metric="manhattan").cluster(fold, SIZES), expected)


def test_kmedoids_uses_metric():
    fold = Fold(Dataset(n_cells=len(POINTS), embedding=POINTS), np.array([3, 4]))
    expected = fit_pam(squareform(pdist(POINTS[fold.kept], "cityblock")), SIZES)
    np.testing.assert_array_equal(KMedoids(metric="manhattan").cluster(fold, SIZES), expected)
    assert not np.array_equal(KMedoids().cluster(fold, SIZES), expected)


@pytest.mark.parametrize(
    ("parameters", "hint"), [({"linkage": "avrage"}, "average"), ({"metric": "spearmn"}, "spearman")]
)
def test_misspelled_argument_suggests_match(parameters, hint):
    with pytest.raises(ValueError, match=f"Did you mean '{hint}'"):
        Hierarchical(**parameters)
