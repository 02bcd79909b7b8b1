import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.decomposition import PCA

import scloo
from support.blobs import make_cell_types
from support.runs import assert_deep_equal, make_gaussians


def compute_cluster_table(adata, other, candidate="truth", **arguments):
    return scloo.tl.validate_independent(adata, other, candidate, copy=True, **arguments).uns["independent"]["clusters"]


@pytest.mark.parametrize("storage", [np.array, sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_matches_naive_implementation_with_permuted_genes(storage, metric):
    adata = make_cell_types()
    other = make_cell_types(40, seed=1)
    adata.obs["split"] = labels = np.arange(90) // 15
    pca = PCA(8, svd_solver="full").fit(adata.X[:, :55])
    scores = pca.transform(adata.X[:, :55])
    projected = pca.transform(other.X[:, :55])
    assigned = cdist(projected, [scores[labels == c].mean(axis=0) for c in range(6)], metric).argmin(axis=1)
    neighbors = (squareform(pdist(projected, metric)) + 1e9 * np.eye(120)).argmin(axis=1)

    other = other[:, np.random.default_rng(0).permutation(55)].copy()
    adata.X = storage(adata.X)
    other.X = storage(other.X)
    scloo.tl.validate_independent(adata, other, "split", n_pcs=8, metric=metric)
    actual = other.uns["independent"]["clusters"]["IGP"]
    assert other.obs["independent"].tolist() == assigned.astype(str).tolist()
    np.testing.assert_allclose(actual, [np.mean(assigned[neighbors[assigned == c]] == c) for c in range(6)])
    assert actual.sum() == pytest.approx(scloo.metrics.in_group_proportion(projected, assigned, metric=metric))
    assert "independent" not in adata.uns


def test_only_true_clusters_are_reproduced(tmp_path):
    adata = make_cell_types()
    other = make_cell_types(60, n_types=2, seed=1)
    scloo.tl.loo_validate(adata, "kmeans", sizes=[3, 9], n_folds=3, progress=False)
    scloo.tl.rank_methods(adata)
    best = compute_cluster_table(adata, other, None).sort_values("n_assigned")
    assert best["n_assigned"].tolist() == [0, 60, 60]
    np.testing.assert_array_equal(best["IGP"], [np.nan, 1, 1])
    np.testing.assert_allclose(best["chance"], [np.nan, 59 / 119, 59 / 119])
    assert best["recovered"].tolist() == [1, 1, 1]
    assert best["reproduced"].tolist() == [False, True, True]

    scloo.tl.validate_independent(adata, other, "pca_kmeans_k9")
    other.write_h5ad(tmp_path / "other.h5ad")
    split = anndata.read_h5ad(tmp_path / "other.h5ad").uns["independent"]["clusters"]
    assert_deep_equal(split, other.uns["independent"]["clusters"])
    assert not split["reproduced"].any()
    assert split["IGP"].mean() < 0.7


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("split_mode", ["at random", "by a cut"])
def test_halves_of_gaussian_are_not_reproduced(split_mode, seed):
    adata = make_gaussians([300, 100], stretch=2, seed=seed)
    other = make_gaussians([300, 100], stretch=2, seed=seed + 100)
    is_first = np.random.default_rng(seed).random(400) < 0.5 if split_mode == "at random" else adata.X[:, -1] > 0
    adata.obs["halves"] = np.where(adata.obs["truth"] == "1", "distinct", np.where(is_first, "first", "second"))
    table = compute_cluster_table(adata, other, "halves")
    assert table["reproduced"].to_dict() == {"distinct": True, "first": False, "second": False}
    assert table.loc[["first", "second"], "pvals_adj"].min() > 0.05
    assert (table["IGP"] > table["chance"]).all()


@pytest.mark.parametrize("seed", range(3))
def test_distinct_types_are_reproduced(seed):
    adata = make_gaussians([200, 80, 50], gap=7, seed=seed)
    other = make_gaussians([50, 200, 80], gap=7, seed=seed + 100)
    table = compute_cluster_table(adata, other)
    assert table["reproduced"].all()
    assert table["pvals_adj"].max() < 0.05
    assert table["clearness"].min() > 1
    np.testing.assert_allclose(table["n_assigned"], [50, 200, 80], atol=2)


def test_types_overlapping_in_query_are_not_reproduced():
    adata = make_gaussians([100, 100], gap=7)
    other = make_gaussians([100, 100], gap=0, seed=1)
    other.X[:, :2] += adata.X[:, :2].mean(axis=0)
    other.X[:, :2] += np.outer(np.random.default_rng(2).normal(size=200), [2, -2])
    table = compute_cluster_table(adata, other)
    assert table["n_assigned"].min() > 70
    assert not table["reproduced"].any()


@pytest.mark.parametrize("seed", range(3))
def test_withheld_type_is_unassigned(seed, capsys):
    adata = make_cell_types(60, n_types=3, seed=seed)
    other = make_cell_types(50, n_types=4, seed=seed + 100)
    scloo.tl.validate_independent(adata, other, "truth")
    is_new = other.obs["truth"] == "3"
    assert other.obs["independent"][is_new].isna().all()
    assert list(other.obs["independent"][~is_new]) == list(other.obs["truth"][~is_new])
    assert other.uns["independent"]["clusters"]["n_assigned"].tolist() == [50] * 3
    assert "50 new cells resemble no cluster" in capsys.readouterr().out


def test_report_is_printed_unless_disabled(capsys):
    adata = make_gaussians([200, 50, 50])
    other = make_gaussians([200, 50], seed=1)
    cut = np.where(adata.X[:, -1] > 0, "upper", "lower")
    adata.obs["manual"] = np.concatenate([cut[:200], ["distinct"] * 50, ["absent"] * 50])
    compute_cluster_table(adata, other, "manual", report=False)
    assert capsys.readouterr().out == ""
    compute_cluster_table(adata, other, "manual")
    lines = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines())
    assert lines["Found"].strip() == "1 of the 4 clusters of manual are reproduced: distinct"
    assert lines["Doubt"].endswith(": lower, upper")
    assert lines["Untested"].endswith(": absent")
    assert lines["Labels"].endswith("every new cell has one")


def test_uses_layer_and_genes_of_validation():
    adata = make_cell_types()
    other = make_cell_types(seed=1)
    adata.layers["logged"] = adata.X
    adata.X = adata.layers["counts"]
    arguments = {"layer": "logged", "mask_var": np.arange(60) < 25, "n_folds": 2, "progress": False}
    scloo.tl.loo_validate(adata, "ward", sizes=3, **arguments)
    scloo.tl.validate_independent(adata, other, "loo_pca_ward_k3")
    assert other.uns["independent"]["params"]["n_genes"] == 25


def test_sparse_input_peak_memory():
    def make_sparse_adata(n_cells):
        values = sparse.random_array((n_cells, 3000), density=0.005, format="csr", random_state=0)
        return anndata.AnnData(values, pd.DataFrame({"truth": np.arange(n_cells) % 2}, map(str, range(n_cells))))

    adata = make_sparse_adata(100)
    other = make_sparse_adata(8000)
    compute_cluster_table(adata, other[:10], n_pcs=10)
    tracemalloc.start()
    compute_cluster_table(adata, other, n_pcs=10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000 * 3000 * 8 / 4


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_unmatched_genes_warn_or_raise():
    adata = make_cell_types()
    other = make_cell_types(seed=1)
    with pytest.warns(UserWarning, match="25 of the 60 genes"):
        compute_cluster_table(adata, other[:, :25], min_genes=10)
    other.var_names = ["g1", *other.var_names[1:]]
    with pytest.raises(ValueError, match=r"other.X has several genes called \['g1'\]"):
        compute_cluster_table(adata, other)
    other.var_names = other.var_names.str.upper()
    with pytest.raises(ValueError, match="0 of the 60 genes.*letter case"):
        compute_cluster_table(adata, other)


def test_invalid_candidate_raises():
    adata = make_cell_types()
    other = make_cell_types(seed=1)
    adata.obs["same"] = "a"
    for candidate, message in (None, "Run scloo.tl.loo_validate"), ("trth", "Did you mean"), ("same", "one cluster"):
        with pytest.raises(ValueError, match=message):
            compute_cluster_table(adata, other, candidate)


def test_duplicate_cells_do_not_inflate_igp():
    adata = make_cell_types(100, n_types=1)
    other = make_cell_types(100, n_types=1, seed=1)
    adata.obs["arbitrary"] = np.arange(100) % 4
    once = compute_cluster_table(adata, other, "arbitrary")
    twice = compute_cluster_table(adata, anndata.concat([other, other], index_unique="-"), "arbitrary")
    assert once["IGP"].max() < 0.8
    pd.testing.assert_frame_equal(twice, once.assign(n_assigned=2 * once["n_assigned"]))
