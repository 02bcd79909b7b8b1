import numpy as np
import pytest
from scipy.spatial.distance import squareform

import scloo
from scloo._resampling.fold import Dataset, Fold
from scloo._solvers.consensus import iter_consensus_matrices
from scloo._workflows.consensus import summarize_resamples
from scloo.methods import Consensus
from scloo.methods._perturbation import Resampling, cluster_resamples
from support.blobs import compute_ari, make_cell_types
from support.datasets import load_golden_input, load_golden_output


@pytest.mark.parametrize("name", ["toy", "yan", "goolam"])
def test_consensus_matches_r_given_its_subsamples(name, monkeypatch):
    golden = load_golden_output("consensus", name)
    logged = load_golden_input(name)[1]
    sizes = range(2, 9)
    monkeypatch.setattr(Resampling, "draw_resamples", lambda *_: list(golden["subsamples"]))
    full_fold = Fold(Dataset(n_cells=len(logged), genes=logged))
    cells = np.arange(len(logged))
    np.testing.assert_array_equal(Consensus().cluster(full_fold, sizes), golden["labels"] - 1)

    runs = cluster_resamples(Consensus().method, full_fold, {size: size for size in sizes}, Resampling())
    for matrix, expected in zip(iter_consensus_matrices(runs, sizes, cells), golden["consensus"], strict=True):
        np.testing.assert_allclose(matrix.condensed, expected, rtol=0, atol=1e-12)
        np.testing.assert_allclose(
            matrix.compute_item_consensus(), golden[f"item_consensus_k{matrix.n_clusters}"], atol=1e-12
        )
        np.testing.assert_allclose(
            matrix.compute_cluster_consensus(), golden[f"cluster_consensus_k{matrix.n_clusters}"], atol=1e-12
        )
    for column, values in summarize_resamples(runs, sizes, cells).sizes.items():
        np.testing.assert_allclose(values, golden[column], rtol=0, atol=1e-12)


def test_pair_never_cosampled_has_zero_consensus():
    runs = np.array([[[0, 0, -1], [-1, 0, 0], [0, 1, -1]]])
    (matrix,) = iter_consensus_matrices(runs, [2], np.arange(3))
    assert matrix.condensed.tolist() == [0.5, 0, 1]


def test_item_consensus_of_cells_outside_matrix():
    """With every cell in every run, pooling the counts is exact."""
    runs = np.random.default_rng(0).integers(3, size=(1, 12, 30))
    inside = np.arange(0, 30, 2)
    (full,) = iter_consensus_matrices(runs, [3], np.arange(30))
    (subset,) = iter_consensus_matrices(runs, [3], inside)
    outside = squareform(full.condensed)[1::2, ::2]
    expected = np.column_stack([outside[:, subset.labels[inside] == cluster].mean(axis=1) for cluster in range(3)])
    np.testing.assert_allclose(subset.compute_item_consensus()[1::2], expected)
    np.testing.assert_allclose(expected[np.arange(15), subset.labels[1::2]], expected.max(axis=1))


def test_consensus_method_is_ranked():
    adata = make_cell_types(15)
    methods = ["consensus", Consensus(method="pca_kmeans", n_resamples=15), "ward"]
    scloo.tl.loo_validate(adata, methods, sizes=[2, 3, 4], n_folds=3, progress=False)
    scloo.tl.rank_methods(adata)
    measures = adata.uns["loo"]["measures"]
    clusters = adata.uns["loo"]["clusters"].set_index("candidate")
    for name in "loo_consensus", "loo_consensus_pca_kmeans":
        assert compute_ari(adata, f"{name}_k3") == 1
        assert 0 == measures.loc[f"{name}_k3", "pac"] < measures.loc[f"{name}_k4", "pac"]
        assert clusters.loc[f"{name}_k3", "consensus"].tolist() == [1, 1, 1]
        assert f"{name}_k3" in adata.uns["loo"]["ranking"]["candidates"].index

    scloo.tl.consensus_cluster(adata, sizes=[2, 3, 4], n_resamples=15, progress=False)
    assert adata.obs["consensus_k4"].tolist() == adata.obs["loo_consensus_pca_kmeans_k4"].tolist()


@pytest.mark.parametrize("perturbation", ["subsample", "bootstrap"])
def test_resamples_exclude_held_out_cells(perturbation):
    adata = make_cell_types(10)
    recorded_indices = []
    adata.obs["position"] = np.arange(30)

    def record_cells(cells, size, rng):
        recorded_indices.append(cells.obs["position"].tolist())
        return cells.obs["truth"]

    fold = Fold(Dataset(n_cells=30, adata=adata), np.array([0, 11, 12]))
    (labels,) = Consensus(method=record_cells, perturbation=perturbation, n_resamples=20).cluster(fold, [3])
    assert labels.tolist() == (fold.kept // 10).tolist()
    assert np.unique(recorded_indices).tolist() == fold.kept.tolist()
    assert np.shape(recorded_indices) == (20, 21 if perturbation == "subsample" else 27)
