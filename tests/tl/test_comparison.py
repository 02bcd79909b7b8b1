"""Comparison of embeddings, components and neighbors at matched numbers of clusters."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from sklearn.metrics import adjusted_rand_score

import scloo
from scloo._geometry.neighbors import NeighborSearch
from scloo._geometry.pca import FoldPCA
from scloo.methods import Leiden, Sweep
from support.simulate import OVERCORRECTIONS, simulate_cell_types, simulate_integrations

QUICK_OPTIONS = {"n_folds": 2, "n_reseeds": 0, "n_jobs": 1, "progress": False}
EMBEDDINGS = ["X_uncorrected", "X_corrected", "X_overcorrected"]


def rank_combinations(adata, *arguments, **options):
    scloo.tl.loo_validate(adata, *arguments, **QUICK_OPTIONS, **options)
    scloo.tl.rank_methods(adata, report=False)
    return scloo.get.ranking(adata, "methods")


@pytest.fixture
def adata():
    return simulate_cell_types([50] * 6, n_genes=200)


@pytest.fixture
def integrated():
    return simulate_integrations("merged", n_cells=500, n_genes=300, seed=1000)


@pytest.mark.parametrize("overcorrection", OVERCORRECTIONS)
def test_corrected_embedding_wins(overcorrection):
    adata = simulate_integrations(overcorrection, n_cells=600, n_genes=400, seed=1001)
    table = rank_combinations(adata, use_rep=EMBEDDINGS, batch_key="batch")
    assert table.index[0] == "leiden_X_corrected"
    assert not table.loc["leiden_X_uncorrected", "as_good"]
    assert adjusted_rand_score(adata.obs["type"], adata.obs["loo_best"]) > 0.95


def test_combinations_are_named_and_matched_in_size(adata):
    table = rank_combinations(adata, n_pcs=[1, 10], n_neighbors=np.array([8, 20]))
    assert set(table.index) == {f"leiden_n_pcs_{p}_n_neighbors_{k}" for p in (1, 10) for k in (8, 20)}
    assert table.loc["leiden_n_pcs_1_n_neighbors_20", ["n_pcs", "n_neighbors"]].tolist() == [1, 20]
    assert table["n_pcs"].tolist() == [10, 10, 1, 1]
    assert table["as_good"].tolist() == [True, True, False, False]
    assert scloo.get.ranking(adata, "by_size").query("n_clusters == 6")["method"].nunique() == 4
    assert adjusted_rand_score(adata.obs["type"], adata.obs["loo_best"]) == 1


def test_combination_equals_separate_run(integrated):
    rank_combinations(integrated, use_rep=EMBEDDINGS[:2], n_pcs=[4, 10], n_neighbors=[8, 25])
    rows = scloo.get.measures(integrated).query("method == 'leiden_X_uncorrected_n_pcs_4_n_neighbors_8'")
    options = {"use_rep": "X_uncorrected", "n_pcs": 4, "n_neighbors": 8, "resolutions": rows["resolution"].iloc[-1]}
    scloo.tl.loo_validate(integrated, "leiden", key_added="single", **options, **QUICK_OPTIONS)
    expected = scloo.get.measures(integrated, key="single").index[0]
    assert integrated.obs[rows.index[-1]].tolist() == integrated.obs[expected].tolist()


def test_borders_are_tested_in_own_embedding(integrated):
    rank_combinations(integrated, use_rep=EMBEDDINGS, batch_key="batch")
    borders = scloo.get.borders(integrated)
    resolution = scloo.get.measures(integrated).loc[integrated.uns["loo"]["best"], "resolution"]
    rank_combinations(integrated, "leiden", use_rep="X_corrected", resolutions=resolution, batch_key="batch")
    pd.testing.assert_frame_equal(borders, scloo.get.borders(integrated), check_categorical=False)


def test_list_order_does_not_affect_result(integrated):
    table = rank_combinations(integrated, use_rep=EMBEDDINGS)
    assert "without `batch_key`" in scloo.get.report(integrated)
    pd.testing.assert_frame_equal(table, rank_combinations(integrated, use_rep=EMBEDDINGS[::-1]))


def test_list_of_one_value_equals_scalar(adata):
    scloo.tl.loo_validate(adata, "leiden", n_pcs=[8], n_neighbors=[10], resolutions=1, **QUICK_OPTIONS)
    labels = adata.obs["loo_leiden_r1"].tolist()
    assert "combinations" not in adata.uns["loo"]
    scloo.tl.loo_validate(adata, Leiden(n_neighbors=10), n_pcs=8, resolutions=1, **QUICK_OPTIONS)
    assert adata.obs["loo_leiden_r1"].tolist() == labels


def test_pca_and_neighbor_search_are_shared(adata, monkeypatch):
    pca_calls = []
    search_calls = []
    fit_transform_excluding = FoldPCA.fit_transform_excluding
    search = NeighborSearch.__call__

    def record_pca(solver, removed, n_comps):
        pca_calls.append((len(removed), n_comps))
        return fit_transform_excluding(solver, removed, n_comps)

    def record_search(searcher, points, n_neighbors):
        search_calls.append((*points.shape, n_neighbors))
        return search(searcher, points, n_neighbors)

    monkeypatch.setattr(FoldPCA, "fit_transform_excluding", record_pca)
    monkeypatch.setattr(NeighborSearch, "__call__", record_search)
    rank_combinations(adata, n_pcs=[3, 6, 12], n_neighbors=[5, 20, 30], leave_out=60)
    assert [call for call in pca_calls if call[0]] == [(60, 12)] * 2
    assert sorted(call for call in search_calls if call[0] == 240) == sorted([(240, n, 29) for n in (3, 6, 12)] * 2)


def test_sweep_equals_list(adata):
    swept = rank_combinations(adata, Sweep("leiden", "n_comps", [1, 50]))
    listed = rank_combinations(adata, n_pcs=[1, 50])
    assert list(swept.index) == ["leiden_n_comps_50", "leiden_n_comps_1"]
    pd.testing.assert_frame_equal(swept.reset_index(drop=True), listed.reset_index(drop=True))


def test_methods_are_crossed_with_lists(adata):
    table = rank_combinations(adata, ["tree", "pca_kmeans", "leiden"], n_pcs=[2, 10], n_neighbors=[8, 20], sizes=6)
    assert len(table) == 8
    assert {"tree_n_pcs_2", "pca_kmeans_n_pcs_10"} < set(table.index)
    assert table["n_pcs"].iloc[0] == 10


def test_counts_are_judged_like_logged_values(integrated):
    counts = np.rint(np.expm1(integrated.X.toarray()))
    integrated.X = counts
    from_counts = rank_combinations(integrated, use_rep=EMBEDDINGS)
    sc.pp.normalize_total(integrated)
    sc.pp.log1p(integrated)
    pd.testing.assert_frame_equal(from_counts, rank_combinations(integrated, use_rep=EMBEDDINGS), rtol=1e-4)


def test_report_states_missing_genes(integrated):
    adata = ad.AnnData(obs=integrated.obs, obsm=dict(integrated.obsm))
    assert rank_combinations(adata, use_rep=EMBEDDINGS, batch_key="batch").index[0] == "leiden_X_corrected"
    assert "without genes" in scloo.get.report(adata)


def test_unstructured_data_give_one_cluster():
    adata = ad.AnnData(shape=(300, 0), obsm={"X_latent": np.random.default_rng(0).normal(size=(300, 10))})
    with pytest.warns(UserWarning, match="no evidence"):
        rank_combinations(adata, n_neighbors=[10, 20])
    assert adata.obs["loo_best"].nunique() == 1


def test_reloaded_result_is_reported_and_plotted(integrated, tmp_path):
    expected = rank_combinations(integrated, use_rep=EMBEDDINGS, n_neighbors=10, batch_key="batch")
    integrated.write_h5ad(tmp_path / "cells.h5ad")
    adata = ad.read_h5ad(tmp_path / "cells.h5ad")
    scloo.tl.rank_methods(adata, report=False)
    pd.testing.assert_frame_equal(scloo.get.ranking(adata, "methods"), expected)
    neighbors_call = "sc.pp.neighbors(adata, n_neighbors=10, n_pcs=20, use_rep='X_corrected')"
    lines = dict(line.split(":", 1) for line in scloo.get.report(adata).splitlines())
    assert lines["Winner"].split()[0] == "leiden_X_corrected,"
    assert neighbors_call in lines["Scanpy"]
    assert "20 dimensions of X_corrected or X_overcorrected or X_uncorrected" in scloo.get.methods_text(adata)
    code = scloo.get.scanpy_calls(adata)
    assert neighbors_call in code
    exec(code, {"adata": adata})
    assert adjusted_rand_score(adata.obs["leiden"], adata.obs["loo_best"]) == 1
    labels = scloo.pl.ranking(adata, show=False).get_yticklabels()
    assert [label.get_text() for label in labels[:3]] == list(expected.index)
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_pcs": range(2, 9), "n_neighbors": range(5, 11)}, ValueError, "42 combinations, but the limit is 36"),
        ({"n_neighbors": range(2, 10**9)}, ValueError, "`n_neighbors` must contain 1 to 36 values"),
        ({"methods": Sweep("leiden", "n_neighbors", range(2, 50))}, ValueError, "limit is 36"),
        ({"n_pcs": []}, ValueError, "`n_pcs` must contain"),
        ({"n_pcs": [5, 2.5]}, TypeError, "`n_pcs` must be an integer"),
        ({"use_rep": ["X_corrected", None]}, TypeError, "`use_rep` must be a key"),
        ({"use_rep": ["X_corrected", "X_missing"]}, ValueError, "X_missing"),
        ({"use_rep": EMBEDDINGS, "n_pcs": [5, 30]}, ValueError, "`n_pcs`=30 must be <="),
        ({"use_rep": EMBEDDINGS, "resolutions": 1}, ValueError, "`resolutions` must be None"),
        ({"use_rep": EMBEDDINGS, "methods": "tsne_kmeans"}, ValueError, "cannot take a list in `use_rep`"),
        ({"n_neighbors": [5, 10], "methods": "pca_kmeans"}, ValueError, "`n_neighbors` is for graph methods"),
        ({"n_neighbors": [5, 10], "methods": Leiden(n_neighbors=8)}, ValueError, "conflicts with n_neighbors=8"),
        ({"use_rep": ["X_corrected", "X_copy"]}, ValueError, "changes nothing"),
        ({"use_rep": "X_corrected", "n_neighbors": [600, 700]}, ValueError, "changes nothing"),
    ],
)
def test_invalid_comparison_raises_and_stores_nothing(integrated, options, error, message):
    integrated.obsm["X_copy"] = integrated.obsm["X_corrected"].copy()
    with pytest.raises(error, match=message):
        scloo.tl.loo_validate(integrated, **options, **QUICK_OPTIONS)
    assert "loo" not in integrated.uns


@pytest.mark.parametrize("at", [None, 1])
def test_scale_sweep_raises_only_on_scaled_genes(adata, at):
    sweep = Sweep("leiden", "scale", [False, True], at=at)
    scloo.tl.loo_validate(adata, sweep, **QUICK_OPTIONS)
    adata.X = adata.X.toarray()
    sc.pp.scale(adata, max_value=10)
    with pytest.raises(ValueError, match="changes nothing"):
        scloo.tl.loo_validate(adata, sweep, **QUICK_OPTIONS)
