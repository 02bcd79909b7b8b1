import igraph
import numpy as np
import pytest
import scanpy as sc
from sklearn.neighbors import NearestNeighbors

import scloo
from scloo._geometry.graph import compute_connectivities
from scloo._geometry.neighbors import NeighborSearch, PrecomputedNeighbors
from scloo._resampling.fold import Dataset, Fold
from scloo.methods import Leiden, Louvain
from support.blobs import compute_ari
from support.runs import make_gaussians, run_quick_validation

POINTS = np.random.default_rng(0).normal(size=(300, 8))


def test_connectivities_match_scanpy():
    adata = make_gaussians([60, 60], gap=4)
    sc.pp.neighbors(adata, use_rep="X")
    distances = adata.obsp["distances"]
    actual = compute_connectivities(distances.indices.reshape(120, -1), distances.data.reshape(120, -1))
    np.testing.assert_allclose(actual.toarray(), adata.obsp["connectivities"].toarray(), atol=2e-3)


def test_duplicate_cells_have_unit_weight():
    points = np.vstack([np.zeros((12, 8)), POINTS])
    graph = compute_connectivities(*NeighborSearch(312, "euclidean")(points, 9))
    assert np.isfinite(graph.data).all()
    assert graph[0, 1] == 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_kept", [299, 240, 190, 40, 5])
def test_filtered_neighbors_match_fold_search(metric, n_kept):
    kept = np.sort(np.random.default_rng(1).permutation(300)[:n_kept])
    distances, neighbors = (
        NearestNeighbors(n_neighbors=min(9, n_kept - 1), metric=metric).fit(POINTS[kept]).kneighbors()
    )
    search = NeighborSearch(300, metric)
    for result in (
        PrecomputedNeighbors(POINTS, 9, search).find_subset_neighbors(kept, lambda: POINTS[kept]),
        search(POINTS[kept], 9),
    ):
        np.testing.assert_array_equal(result[0], neighbors)
        np.testing.assert_allclose(result[1], distances, rtol=1e-5)


@pytest.mark.parametrize("method", [Leiden(), Louvain()])
def test_fold_modularity_matches_igraph(method):
    fold = Fold(Dataset(n_cells=300, embedding=POINTS), np.arange(0, 300, 5), "fold")
    graph = igraph.Graph.Weighted_Adjacency(
        compute_connectivities(*NeighborSearch(300, "euclidean")(POINTS[fold.kept], 14)).toarray(), "max"
    )
    expected = graph.community_multilevel("weight").modularity
    assert graph.modularity(method.cluster(fold, [1.0])[0], "weight") == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("seed", [0, 7])
def test_labels_on_user_graph_match_scanpy(seed):
    adata = sc.datasets.pbmc68k_reduced()
    run_quick_validation(adata, "leiden", resolutions=[0.3, 2], rng=seed, n_folds=1)
    for resolution in (0.3, 2):
        sc.tl.leiden(adata, resolution=resolution, flavor="igraph", n_iterations=2, random_state=seed)
        assert list(adata.obs[f"loo_leiden_r{resolution}"]) == list(adata.obs["leiden"])


@pytest.mark.parametrize("name", ["leiden", "louvain"])
def test_resolution_search_per_size(name):
    adata = make_gaussians([60] * 3)
    with pytest.warns(UserWarning, match=r"No resolution gave .* \[2\]"):
        table = run_quick_validation(adata, name, sizes=[2, 3, 6])["measures"]
    assert table["n_clusters"].to_dict() == {f"loo_{name}_k3": 3, f"loo_{name}_k6": 6}
    assert table["resolution"].is_monotonic_increasing
    assert compute_ari(adata, f"loo_{name}_k3") == 1


def test_parameter_variants_have_distinct_names():
    adata = make_gaussians([60] * 3, gap=3)
    run_quick_validation(adata, [Leiden(n_neighbors=5), Leiden(n_neighbors=30)], resolutions=1)
    sizes = scloo.get.measures(adata)["n_clusters"]
    assert sizes["loo_leiden_n_neighbors_5_r1"] > sizes["loo_leiden_n_neighbors_30_r1"]


def test_large_data_skips_igraph_by_default(monkeypatch):
    monkeypatch.setattr("scloo._utils.size_thresholds.MAX_CELLS_IGRAPH", 100)
    adata = make_gaussians([60] * 3)
    entry = run_quick_validation(adata, {"default": Leiden(), "exact": Leiden(igraph=True)}, resolutions=[0.5, 1])
    assert sum("without igraph" in line for line in entry["params"]["log"]) == 1
    assert compute_ari(adata, "loo_default_r0.5") == 1
    with pytest.raises(ValueError, match="igraph=True"):
        scloo.get.scanpy_calls(adata, "default_r1")
    exec(scloo.get.scanpy_calls(adata, "exact_r1"), {"adata": adata})
    assert list(adata.obs["leiden"]) == list(adata.obs["loo_exact_r1"])
