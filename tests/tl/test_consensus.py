import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import squareform
from sklearn.mixture import GaussianMixture

import scloo
from scloo._store.consensus import StoredConsensus
from support.blobs import compute_ari, make_cell_types


def run_consensus(adata, method="pca_kmeans", **arguments):
    defaults = {"sizes": [2, 3, 4], "n_resamples": 20, "progress": False}
    return scloo.tl.consensus_cluster(adata, method, **defaults | arguments)


def get_named_matrix(adata, size):
    stored = StoredConsensus.read(adata, "consensus").get_matrix(size)
    names = adata.obs_names[stored.cells]
    return pd.DataFrame(stored.matrix, names, names).assign(label=list(stored.labels)).iloc[stored.leaf_order]


@pytest.mark.parametrize("perturbation", ["subsample", "bootstrap", "noise"])
@pytest.mark.parametrize("method", ["pca_kmeans", "genes_ward"])
def test_recovers_groups_and_their_number(method, perturbation):
    adata = make_cell_types()
    adata.X = sparse.csr_matrix(adata.X.astype(np.float32))
    before = adata.X.toarray()
    run_consensus(adata, method, perturbation=perturbation)
    result = adata.uns["consensus"]
    assert compute_ari(adata, "consensus_k3") == 1
    assert result["suggested_size"] == 3
    assert 0 == result["sizes"].loc[3, "pac"] < result["sizes"].loc[4, "pac"]
    np.testing.assert_array_equal(adata.obsm["consensus_k3_items"], np.eye(3)[np.arange(90) // 30])
    np.testing.assert_array_equal(adata.X.toarray(), before)


@pytest.mark.parametrize("method", ["leiden", "som", "kmedoids", GaussianMixture(covariance_type="spherical")])
def test_accepts_any_method(method):
    adata = run_consensus(make_cell_types(), method, sizes=3, n_resamples=12, perturbation="bootstrap", copy=True)
    assert compute_ari(adata, "consensus_k3") == 1


def test_unreachable_leiden_size_is_skipped():
    adata = make_cell_types()
    with pytest.warns(UserWarning, match=r"exactly \[2\] clusters"):
        run_consensus(adata, "leiden", sizes=[2, 3])
    assert adata.uns["consensus"]["sizes"].index.tolist() == [3]
    with pytest.raises(ValueError, match="No resolution"):
        run_consensus(adata, "leiden", sizes=2)


def test_bootstrap_duplicates_count_once():
    adata = make_cell_types(4)
    calls = []
    adata.obs["position"] = np.arange(12)

    def assign_random_labels(cells, size, rng):
        labels = rng.integers(size, size=12)
        calls.append((np.isin(np.arange(12), cells.obs["position"]), labels))
        return labels[cells.obs["position"]]

    run_consensus(adata, assign_random_labels, sizes=2, perturbation="bootstrap", n_resamples=30, n_jobs=1)
    co_sampled = sum(np.outer(is_sampled, is_sampled) * 1 for is_sampled, _ in calls)
    co_clustered = sum(
        np.outer(is_sampled, is_sampled) * (labels[:, None] == labels) * 1 for is_sampled, labels in calls
    )
    expected = squareform(co_clustered / co_sampled, checks=False)
    np.testing.assert_allclose(adata.uns["consensus"]["matrices"]["k2"], expected, rtol=1e-6)


def test_pac_increases_with_noise():
    pacs = []
    for noise in (0.1, 5):
        adata = run_consensus(make_cell_types(), "ward", sizes=3, perturbation="noise", noise=noise, copy=True)
        pacs.append(adata.uns["consensus"]["sizes"]["pac"])
    assert pacs[0][3] == 0
    assert pacs[1][3] > 0.5


def test_pac_tie_prefers_larger_size_and_delta_area_needs_previous_size():
    adata = make_cell_types()
    adata.X[60:] *= 5
    run_consensus(adata, "ward", sizes=[5, 3, 2])
    sizes = adata.uns["consensus"]["sizes"]
    assert sizes["pac"].tolist()[:2] == [0, 0]
    assert adata.uns["consensus"]["suggested_size"] == 3
    assert sizes["delta_area"].isna().tolist() == [False, False, True]


def test_subsampled_matrix_labels_all_cells():
    adata = make_cell_types(100)
    run_consensus(adata, n_matrix_cells=40)
    assert get_named_matrix(adata, 3).shape == (40, 41)
    assert compute_ari(adata, "consensus_k3") == 1
    assert adata.uns["consensus"]["clusters"].query("n_clusters == 3")["size"].tolist() == [100] * 3
    assert "sample of 40 cells" in " ".join(adata.uns["consensus"]["params"]["log"])


def test_result_depends_on_seed_and_not_on_n_jobs():
    serial, parallel, reseeded = (
        run_consensus(make_cell_types(10), n_jobs=n_jobs, rng=rng, copy=True)
        for n_jobs, rng in [(1, 0), (2, 0), (1, 1)]
    )
    pd.testing.assert_frame_equal(get_named_matrix(serial, 4), get_named_matrix(parallel, 4))
    assert not get_named_matrix(serial, 4).equals(get_named_matrix(reseeded, 4))


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("file_format", ["h5ad", "zarr"])
def test_round_trip_after_reordering(file_format, tmp_path):
    adata = run_consensus(make_cell_types(10), n_matrix_cells=25, copy=True)
    getattr(adata[np.random.default_rng(0).permutation(30)].copy(), f"write_{file_format}")(
        tmp_path / f"cells.{file_format}"
    )
    loaded = getattr(anndata, f"read_{file_format}")(tmp_path / f"cells.{file_format}")
    pd.testing.assert_frame_equal(get_named_matrix(loaded, 4), get_named_matrix(adata, 4), check_index_type=False)
    pd.testing.assert_frame_equal(loaded.uns["consensus"]["sizes"], adata.uns["consensus"]["sizes"])
    labels = get_named_matrix(loaded, None)["label"]
    assert (labels != labels.shift()).sum() == 3


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
@pytest.mark.parametrize("cells", [np.r_[:30, 0], np.arange(30) // 2])
def test_changed_cells_raise(cells):
    with pytest.raises(ValueError, match="stale"):
        StoredConsensus.read(run_consensus(make_cell_types(10), copy=True)[cells], "consensus")


def test_matrix_is_subset_after_dropping_cells():
    adata = run_consensus(make_cell_types(10), copy=True)
    subset = adata[3:].copy()
    full_matrix, subset_matrix = (StoredConsensus.read(cells, "consensus").get_matrix(4) for cells in (adata, subset))
    assert list(subset.obs_names[subset_matrix.cells]) == list(adata.obs_names[full_matrix.cells][3:])
    np.testing.assert_array_equal(subset_matrix.matrix, full_matrix.matrix[3:, 3:])
    assert sorted(subset_matrix.leaf_order) == list(range(27))


def test_rerun_replaces_only_keys_of_same_result():
    adata = make_cell_types(10)
    run_consensus(adata, key_added="consensus_b")
    run_consensus(adata)
    run_consensus(adata, sizes=5)
    assert [name for name in adata.obs if "_b_" not in name] == ["truth", "consensus_k5", "consensus_row"]
    assert len(adata.obsm) == 6
    with pytest.raises(ValueError, match=r"has sizes \[5\], not 3"):
        get_named_matrix(adata, 3)


def return_one_label(adata, size, rng):
    return [0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": 25}, "a resample has only 24 cells"),
        ({"n_matrix_cells": 3}, "n_matrix_cells"),
        ({"fraction": 80}, "`fraction`"),
        ({"noise": 0}, "`noise`"),
        ({"fraction": 0.2, "n_resamples": 2}, "in no resample"),
        ({"perturbation": "boostrap"}, "Did you mean 'bootstrap'"),
        ({"method": "pca_kmean"}, "`method`.*Did you mean 'pca_kmeans'"),
        ({"method": "cidr", "perturbation": "noise"}, "reads counts"),
        ({"method": "genes_ward", "use_rep": "X"}, "`use_rep` is for methods that read an embedding"),
        ({"method": return_one_label}, "one label per cell"),
        ({"layer": "counts"}, "raw counts"),
        ({"key_added": "manual"}, "will not overwrite"),
    ],
)
def test_invalid_input_raises_without_mutation(arguments, message):
    adata = make_cell_types(10)
    adata.obs["manual_k3"] = 0
    with pytest.raises(ValueError, match=message):
        run_consensus(adata, **arguments)
    assert (list(adata.obs), list(adata.obsm), list(adata.uns)) == (["truth", "manual_k3"], [], [])


def return_true_labels(adata, size, rng):
    return adata.obs["truth"]


def test_unreached_sizes_are_not_suggested():
    adata = make_cell_types()
    with pytest.warns(UserWarning, match=r"At sizes \[4, 5\]"):
        run_consensus(adata, return_true_labels, sizes=[3, 4, 5])
    assert adata.uns["consensus"]["suggested_size"] == 3
    with pytest.raises(ValueError, match="Lower `sizes`"):
        run_consensus(adata, return_true_labels, sizes=[4, 5])


def test_identical_resamples_warn():
    with pytest.warns(UserWarning, match="PAC is 0 at every size"):
        run_consensus(make_cell_types(), "pca_ward", fraction=1)


def test_error_names_method_and_resample():
    def raise_key_error(adata, size, rng):
        raise KeyError("c0")

    with pytest.raises(KeyError, match="raise_key_error raised this in resample 0"):
        run_consensus(make_cell_types(), raise_key_error)
