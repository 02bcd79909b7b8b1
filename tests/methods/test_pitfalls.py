"""Known failure modes of clustering methods, and clustering of genes instead of cells."""

import numpy as np
import pytest
import scanpy as sc
from sklearn.metrics import adjusted_rand_score

import scloo
from scloo.methods import Genes, Hierarchical
from support.blobs import compute_ari, make_cell_types, make_labeled_adata


def test_single_linkage_separates_elongated_clusters():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1], 80)
    points = np.column_stack([np.tile(np.linspace(0, 20, 80), 2), 3 * truth]) + rng.normal(scale=0.1, size=(160, 2))
    adata = make_labeled_adata(points, truth)
    scloo.tl.loo_validate(adata, ["single", "average"], sizes=2, progress=False)
    scloo.tl.rank_methods(adata)
    assert compute_ari(adata, "loo_pca_single_k2") == 1
    assert compute_ari(adata, "loo_pca_average_k2") < 0.1
    assert adata.uns["loo"]["best"] == "loo_pca_single_k2"


def test_single_linkage_unstable_on_bridge():
    """The bridge's spacing is smaller than the distance to an outlier, unless one bridge point is held out."""
    rng = np.random.default_rng(0)
    blobs = rng.uniform(-1, 1, (60, 2)) + np.repeat([[0, 0], [11, 0]], 30, axis=0)
    bridge = np.column_stack([np.arange(1.0, 11), np.zeros(10)])
    outlier = blobs[blobs[:30, 1].argmax()] + [0, 1.5]
    adata = make_labeled_adata(np.vstack([blobs, bridge, outlier]), [0] * 30 + [1] * 30 + [0] * 5 + [1] * 5 + [0])
    scloo.tl.loo_validate(adata, ["single", "ward"], sizes=2, leave_out=1, progress=False)
    assert sorted(adata.obs["loo_pca_single_k2"].value_counts()) == [1, 70]

    broken_bridge = adata[np.arange(71) != 65].copy()
    scloo.tl.loo_validate(broken_bridge, "single", sizes=2, n_folds=1, progress=False)
    assert compute_ari(broken_bridge, "loo_pca_single_k2") == 1

    max_apn = adata.uns["loo"]["folds"].groupby("candidate", observed=True)["APN"].max()
    assert max_apn["loo_pca_single_k2"] == pytest.approx(0.5, abs=0.02)
    assert max_apn["loo_pca_ward_k2"] < 0.25
    assert adata.uns["loo"]["measures"].loc["loo_pca_single_k2", "APN"] > 0.05

    no_bridge = adata[np.r_[:60, 70]].copy()
    scloo.tl.loo_validate(no_bridge, "single", sizes=2, leave_out=1, progress=False)
    assert no_bridge.uns["loo"]["measures"].loc["loo_pca_single_k2", "APN"] == 0


def test_kmeans_not_selected_for_unequal_cluster_sizes():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, 380)
    radii = 4 * np.sqrt(rng.random(380))
    large = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    adata = make_labeled_adata(np.vstack([large, rng.normal([7, 0], 0.2, (20, 2))]), [0] * 380 + [1] * 20)
    scloo.tl.loo_validate(adata, ["kmeans", "single"], sizes=[2, 3, 4], leave_out=0.2, progress=False)
    scloo.tl.rank_methods(adata)
    assert compute_ari(adata, "loo_pca_kmeans_k2") < 0.2
    assert compute_ari(adata, "loo_pca_single_k2") == 1
    assert compute_ari(adata, "loo_best") > 0.9


@pytest.mark.parametrize("is_analyzed", [False, True])
def test_transposed_adata_clusters_genes(is_analyzed):
    """Transposing keeps the `uns` entries of the cells' PCA, graph and validation, which must be ignored."""
    adata = make_cell_types(n_per_type=20, n_types=6)
    if is_analyzed:
        sc.pp.pca(adata, n_comps=10)
        adata.uns["neighbors"] = {"connectivities_key": "connectivities", "params": {"n_neighbors": 15, "n_pcs": 10}}
        scloo.tl.loo_validate(adata, "ward", sizes=6, n_folds=2, progress=False)
    genes = adata.T
    modules = np.arange(60) // 10
    method = Hierarchical(reduction=Genes(), linkage="average", metric="abs_correlation")
    scloo.tl.loo_validate(genes, [method, "kmeans"], sizes=[4, 6, 8], n_folds=5, progress=False)
    scloo.tl.rank_methods(genes)
    scloo.tl.consensus_cluster(genes, method, sizes=[4, 6, 8], n_resamples=20, progress=False)
    for column in "loo_best", "loo_pca_kmeans_k6", "loo_genes_average_k6", "consensus_k6":
        assert adjusted_rand_score(modules, genes.obs[column]) == 1
    assert genes.uns["consensus"]["suggested_size"] == 6
    assert "consensus" not in adata.uns
