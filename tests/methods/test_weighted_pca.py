"""`WeightedPCA`, compared with a dense NumPy implementation, and on data without structure."""

import anndata
import numpy as np
import pytest
import scanpy as sc
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.neighbors import kneighbors_graph

import scloo
from scloo._geometry.autocorrelation import compute_morans_i
from scloo._utils import constants
from scloo.methods import Dataset, Fold, WeightedPCA
from support import simulate

QUICK = {"n_folds": 4, "n_reseeds": 0, "n_jobs": 1, "progress": False}


def compute_naive_embedding(values, n_comps):
    smoother = kneighbors_graph(PCA(n_comps, svd_solver="full").fit_transform(values), 14) / 14

    def compute_autocorrelations(centered):
        return np.maximum((centered * (smoother @ centered)).sum(axis=0) / (centered**2).sum(axis=0), 1 / len(values))

    values = values[:, values.std(axis=0) > 0]
    centered = values - values.mean(axis=0)
    variances = centered.var(axis=0)
    weights = compute_autocorrelations(centered) / (variances + constants.VARIANCE_FLOOR * np.median(variances))
    scores = PCA(n_comps, svd_solver="full").fit_transform(centered * np.sqrt(weights))
    scores *= np.sqrt(compute_autocorrelations(scores) / scores.std(axis=0))
    squared_norms = (scores**2).sum(axis=1, keepdims=True)
    return scores / np.sqrt(squared_norms + constants.NORM_OFFSET / n_comps * squared_norms.mean())


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_morans_i_matches_scanpy(convert):
    values = simulate.simulate_cell_types([50, 40], n_genes=30).X.toarray().astype(float)
    rows = np.arange(10, 90)
    graph = kneighbors_graph(values[rows], 5)
    expected = sc.metrics.morans_i(graph, values[rows].T)
    autocorrelations, variances = compute_morans_i(convert(values), rows, graph.indices.reshape(-1, 5))
    np.testing.assert_allclose(autocorrelations, expected, atol=1e-9)
    np.testing.assert_allclose(variances, values[rows].var(axis=0))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_genes", [60, 400])
@pytest.mark.parametrize("n_removed", [0, 30])
def test_fold_embedding_matches_naive_fit_on_its_cells(convert, n_genes, n_removed):
    values = simulate.simulate_cell_types([80, 50, 20], n_genes=n_genes).X.toarray().astype(float)
    fold = Fold(Dataset(n_cells=150, genes=convert(values), n_pcs=8), np.arange(n_removed), "fold")
    expected = compute_naive_embedding(values[n_removed:], 8)
    np.testing.assert_allclose(pdist(WeightedPCA().embed(fold)), pdist(expected), atol=1e-5)


def test_fixed_embedding_is_unchanged():
    embedding = np.random.default_rng(0).normal(size=(40, 6))
    fold = Fold(Dataset(n_cells=40, embedding=embedding), np.arange(5), "fold")
    np.testing.assert_array_equal(WeightedPCA().embed(fold), embedding[5:])


@pytest.mark.filterwarnings("ignore:There is no evidence")
def test_masked_genes_are_not_used():
    adata = anndata.AnnData(np.random.default_rng(0).normal(size=(200, 60)))
    adata.X[:100, :20] += 4
    for mask, expected in [(None, 2), (np.arange(60) >= 20, 1)]:
        scloo.tl.loo_validate(adata, "tree", mask_var=mask, **QUICK)
        assert adata.obs["loo_tree_r1"].nunique() == expected


@pytest.mark.parametrize("seed", range(3))
def test_weights_neither_create_clusters_nor_raise_stability_on_noise(seed):
    adata = simulate.simulate_cell_types([400], n_genes=500, seed=seed)
    scloo.tl.loo_validate(adata, ["weighted_pca_kmeans", "pca_kmeans"], sizes=4, **QUICK)
    stability = scloo.get.measures(adata).set_index("method")["stability"]
    assert adata.uns["loo"]["params"]["tree_n_clusters"] == 1
    assert stability["weighted_pca_kmeans"] < min(0.5, stability["pca_kmeans"] + 0.05)
