import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist

import scloo
from scloo._resampling.fold import Dataset, Fold
from scloo.methods import PCA, Genes, Hierarchical
from scloo.methods._names import PAPER_METHODS
from scloo.methods._registry import as_method
from support.blobs import compute_ari, make_cell_types, make_labeled_adata

QUICK_OPTIONS = {"n_folds": 3, "n_reseeds": 0, "progress": False}
VALUES = make_cell_types(10).X * np.linspace(0.5, 2, 60)
REMOVED = np.array([1, 2, 20])


def make_fold(values, **fields):
    return Fold(Dataset(n_cells=values.shape[0], genes=values, **fields), REMOVED)


def select_and_scale_genes(n_genes):
    selected = VALUES[:, np.sort(np.argsort(-VALUES.var(axis=0))[:n_genes])]
    return np.delete((selected - selected.mean(axis=0)) / selected.std(axis=0, ddof=1), REMOVED, axis=0)


@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_gene_selection_and_scaling_use_full_data(storage):
    fold = make_fold(storage(VALUES))
    expected = select_and_scale_genes(12)
    np.testing.assert_allclose(Genes(n_genes=12, center=True, scale=True).embed(fold), expected, atol=1e-12)
    np.testing.assert_allclose(Genes(center=True).embed(fold), (VALUES - VALUES.mean(axis=0))[fold.kept], atol=1e-12)
    np.testing.assert_array_equal(Genes().embed(fold), VALUES[fold.kept])

    centered = expected - expected.mean(axis=0)
    scores = centered @ np.linalg.svd(centered)[2][:3].T
    np.testing.assert_allclose(pdist(PCA(n_comps=3, n_genes=12, scale=True).embed(fold)), pdist(scores))


@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_constant_genes_scale_to_zero(storage):
    values = np.column_stack([VALUES, np.zeros(30), np.full(30, 0.1)])
    assert not Genes(scale=True).embed(make_fold(storage(values)))[:, -2:].any()


def test_invalid_gene_selection_raises():
    with pytest.raises(ValueError, match="only 60 genes.*mask_var=None"):
        Genes(n_genes=61).embed(make_fold(VALUES))
    with pytest.raises(ValueError, match="already scaled"):
        PCA(n_genes=10).embed(make_fold((VALUES - VALUES.mean(axis=0)) / VALUES.std(axis=0)))


def test_preprocessing_variants_are_ranked():
    """Three high-variance genes separate the groups. Scaling hides them among noise genes, unless those are removed."""
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1], 30)
    values = rng.normal(scale=0.3, size=(60, 1500))
    values[:, :3] += 8 * truth[:, None]
    adata = make_labeled_adata(values, truth)
    variants = [PCA(), PCA(scale=True), PCA(scale=True, n_genes=3), PCA(n_comps=2)]
    scloo.tl.loo_validate(adata, [Hierarchical(reduction=variant) for variant in variants], sizes=2, **QUICK_OPTIONS)
    scloo.tl.rank_methods(adata)
    ari_by_candidate = {name: compute_ari(adata, name) for name in adata.uns["loo"]["ranking"]["candidates"].index}
    assert list(ari_by_candidate)[-1] == "loo_pca_ward_scale_True_k2"
    assert ari_by_candidate.pop("loo_pca_ward_scale_True_k2") < 0.5
    assert list(ari_by_candidate.values()) == [1, 1, 1]


def test_fixed_embedding_requires_ignore_embedding():
    adata = make_cell_types(10)
    batch = np.arange(30) % 3
    adata.obsm["corrected"] = np.eye(3)[batch] + np.random.default_rng(0).normal(scale=0.01, size=(30, 3))
    arguments = {"sizes": 3, "use_rep": "corrected", **QUICK_OPTIONS}
    with pytest.raises(ValueError, match="holds an embedding fixed.*ignore_embedding=True"):
        scloo.tl.loo_validate(adata, Hierarchical(reduction=PCA(n_genes=30)), **arguments)
    assert "loo" not in adata.uns

    methods = {"refit": Hierarchical(reduction=PCA(n_genes=30, ignore_embedding=True)), "fixed": Hierarchical()}
    scloo.tl.loo_validate(adata, methods, **arguments)
    assert compute_ari(adata, "loo_refit_k3") == 1
    assert adata.obs["loo_fixed_k3"].cat.codes.tolist() == batch.tolist()


def test_all_reduction_clusterer_combinations():
    clusterers = "kmeans", "kmedoids", "single", "complete", "average", "centroid", "ward", "ward_d", "som", "leiden"
    adata = make_cell_types(20)
    adata.X = sparse.csr_matrix(adata.X.astype(np.float32))
    names = [f"{reduction}_{clusterer}" for reduction in ("pca", "genes") for clusterer in clusterers]
    scloo.tl.loo_validate(adata, names, sizes=3, **QUICK_OPTIONS)
    assert len(adata.uns["loo"]["measures"]) == len(names)
    for name in adata.uns["loo"]["measures"].index:
        # A SOM has a single initialization, which can assign two groups to one unit.
        assert compute_ari(adata, name) >= (0.4 if "som" in name else 1), name


def test_paper_abbreviations():
    assert len(PAPER_METHODS) == 8
    assert {alias: as_method(alias.upper()).name for alias in PAPER_METHODS} == PAPER_METHODS
