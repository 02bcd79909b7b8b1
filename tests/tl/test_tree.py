from itertools import pairwise

import anndata
import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from distributed import Client, LocalCluster

import scloo
from scloo._resampling.fold import Dataset, Fold
from scloo.methods._tree import Tree
from scloo.methods._tuning import TREE_RESOLUTIONS, TreeCut
from support import scoring, simulate
from support.blobs import compute_ari
from support.datasets import read_dataset
from support.runs import assert_deep_equal, make_gaussians

QUICK_OPTIONS = {"n_folds": 3, "n_reseeds": 0, "n_jobs": 1, "progress": False}
pytestmark = pytest.mark.filterwarnings("ignore:There is no evidence")


def validate_and_rank(adata, methods=None, **options):
    scloo.tl.loo_validate(adata, methods, **QUICK_OPTIONS | options)
    scloo.tl.rank_methods(adata, report=False)
    return adata


def is_nested(coarse, fine):
    return ((pd.crosstab(fine, coarse) > 0).sum(axis=1) == 1).all()


def compute_best_f1(is_of_type, labels):
    return max(
        2 * (is_of_type & (labels == label)).sum() / (is_of_type.sum() + (labels == label).sum())
        for label in set(labels)
    )


def make_families():
    """Return two distant families, of three and two cell types."""
    adata = make_gaussians([90, 60, 40, 70, 25], gap=9)
    adata.obs["family"] = np.where(adata.obs["truth"].isin(["3", "4"]), "second", "first")
    adata.X[adata.obs["family"] == "second", 10:] += 8
    return adata


@pytest.fixture(scope="module")
def ranked():
    return validate_and_rank(make_families(), reference="truth")


def test_default_selection_recovers_types_with_alternatives(ranked):
    entry = ranked.uns["loo"]
    assert compute_ari(ranked, "loo_best") == 1
    assert entry["supported"]
    assert ranked.obs[entry["ranking"]["coarser"]].nunique() < 5 < ranked.obs[entry["ranking"]["finer"]].nunique()


def test_cuts_appear_in_all_candidate_tables(ranked):
    measures = scloo.get.measures(ranked)
    folds = scloo.get.folds(ranked).query("kind == 'main'")
    cuts = measures[measures["method"] == "tree"]
    assert cuts["n_clusters"].nunique() > 1
    for name, row in cuts.iterrows():
        counts = ranked.obs[name].value_counts()
        assert row["n_clusters"] == len(counts)
        assert row["ARI"] == pytest.approx(compute_ari(ranked, name))
        assert scloo.get.clusters(ranked, name)["size"].to_dict() == counts.to_dict()
        assert (folds["candidate"] == name).sum() == 3
        assert scloo.get.cell_stability(ranked, name).dropna().between(0, 1).all()
        assert name in scloo.get.ranking(ranked).index
    assert cuts.query("n_clusters > 1")[["AD", "APN", "CN", "SW", "DI", "IGP", "stability"]].notna().all(axis=None)


def test_cuts_are_nested(ranked):
    names = scloo.get.measures(ranked).query("method == 'tree'").sort_values("resolution").index
    for coarse, fine in pairwise(names):
        assert is_nested(ranked.obs[coarse], ranked.obs[fine])


def test_default_methods_compete_at_tree_size(ranked):
    ranking = scloo.get.ranking(ranked)
    assert ranked.uns["loo"]["params"]["tree_n_clusters"] == 5
    assert set(ranking.query("n_clusters == 5")["method"]) == {"tree", "leiden", "pca_kmeans", "pca_ward"}
    assert np.abs(np.log(ranking["n_clusters"] / 5)).round(9).is_monotonic_increasing
    assert ranking.index[0] == "loo_tree_r1"


def test_get_cut_by_size_and_resolution(ranked):
    cuts = [scloo.get.cut(ranked, n_clusters) for n_clusters in range(1, 9)]
    assert [list(cut.cat.categories) for cut in cuts] == [
        list(map(str, range(n_clusters))) for n_clusters in range(1, 9)
    ]
    assert all(is_nested(*pair) for pair in pairwise(cuts))
    assert all(cut.value_counts(sort=False).is_monotonic_decreasing and cut.value_counts().min() > 2 for cut in cuts)
    assert is_nested(ranked.obs["family"], cuts[1])
    assert is_nested(ranked.obs["truth"], cuts[4])
    for name, resolution in scloo.get.measures(ranked).query("method == 'tree'")["resolution"].items():
        assert scloo.get.cut(ranked, resolution=resolution).to_dict() == ranked.obs[name].to_dict()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either"),
        ({"n_clusters": 2, "resolution": 1}, "either"),
        ({"n_clusters": 0}, "n_clusters"),
        ({"n_clusters": 280}, "leaves"),
        ({"resolution": 0}, "resolution"),
        ({"resolution": np.nan}, "resolution"),
    ],
)
def test_get_cut_rejects_invalid_arguments(ranked, arguments, message):
    with pytest.raises(ValueError, match=message):
        scloo.get.cut(ranked, **arguments)


def test_selection_is_limited_to_requested_methods():
    adata = validate_and_rank(make_families(), "pca_ward", sizes=[2, 3])
    assert adata.uns["loo"]["best"].startswith("loo_pca_ward")
    with pytest.raises(ValueError, match="no tree"):
        scloo.get.cut(adata, 2)


def test_sizes_cut_same_tree(ranked):
    adata = validate_and_rank(make_families(), "tree", sizes=[2, 4, 7])
    for n_clusters in (2, 4, 7):
        assert adata.obs[f"loo_tree_k{n_clusters}"].to_dict() == scloo.get.cut(ranked, n_clusters).to_dict()


def test_tree_round_trip_after_pruning(ranked, tmp_path):
    scloo.tl.prune(ranked, copy=True).write_h5ad(tmp_path / "cells.h5ad")
    loaded = anndata.read_h5ad(tmp_path / "cells.h5ad")
    assert scloo.get.cut(loaded, 7).to_dict() == scloo.get.cut(ranked, 7).to_dict()
    assert_deep_equal(scloo.get.borders(loaded), scloo.get.borders(ranked))
    for get_text in (scloo.get.report, scloo.get.methods_text):
        assert get_text(loaded) == get_text(ranked)


@pytest.mark.parametrize("source", ["genes", "embedding"])
def test_fold_labels_independent_of_held_out_cells(source):
    def compute_cuts(values):
        data = Dataset(n_cells=len(values), n_pcs=5, **{source: values})
        Tree().prepare(data)
        return [
            Tree().cluster(fold, [*map(TreeCut, TREE_RESOLUTIONS), 8])
            for fold in (Fold(data), Fold(data, removed, "fold"))
        ]

    values = make_families().X
    removed = np.arange(0, 285, 5)
    altered = values.copy()
    altered[removed] = np.random.default_rng(0).normal(0, 8, (len(removed), values.shape[1]))
    (full_data, fold) = compute_cuts(values)
    (altered_full_data, altered_fold) = compute_cuts(altered)
    assert not np.array_equal(full_data, altered_full_data)
    np.testing.assert_array_equal(fold, altered_fold)


@pytest.mark.parametrize("n_cells", [12, 60, 500])
def test_single_type_gives_one_cluster(n_cells):
    adata = validate_and_rank(simulate.simulate_cell_types([n_cells], n_genes=300))
    assert adata.obs["loo_best"].nunique() == 1
    assert not adata.uns["loo"]["supported"]


@pytest.mark.parametrize(("n_dimensions", "n_clusters"), [(8, 10), (20, 16), (50, 30)])
def test_gaussian_partitions_have_no_borders(n_dimensions, n_clusters):
    points = np.random.default_rng(0).normal(size=(3000, n_dimensions))
    adata = sc.AnnData(shape=(3000, 0), obsm={"X_latent": points})
    scloo.tl.loo_validate(adata, ["tree", "pca_kmeans"], sizes=n_clusters, n_folds=2, n_reseeds=0, progress=False)
    candidate = f"loo_pca_kmeans_k{n_clusters}"
    assert adata.uns["loo"]["params"]["tree_n_clusters"] == 1
    assert (scloo.get.borders(adata, candidate)["kind"] == "none").mean() > 0.9


def test_uniform_cube_is_one_cluster():
    adata = sc.AnnData(shape=(4000, 0), obsm={"X_latent": np.random.default_rng(0).random((4000, 5))})
    validate_and_rank(adata)
    assert adata.obs["loo_best"].nunique() == 1


def test_downstream_functions_accept_one_cluster(tmp_path):
    adata = simulate.simulate_cell_types([200], n_genes=200)
    adata.obsm["X_umap"] = np.random.default_rng(0).normal(size=(200, 2))
    scloo.tl.loo_validate(adata, batch_key="batch", **QUICK_OPTIONS)
    with pytest.warns(UserWarning, match="no evidence of discrete clusters"):
        scloo.tl.rank_methods(adata, report=False)
    assert scloo.get.clusters(adata)[["size", "n_batches"]].to_numpy().tolist() == [[200, 2]]
    assert scloo.get.borders(adata).empty
    assert scloo.get.replication(adata, values="share").to_numpy().tolist() == [[1, 1]]
    assert "one population" in scloo.get.report(adata)
    assert "1 cluster)" in scloo.get.methods_text(adata)
    for name in [
        "summary",
        "tree",
        "clustree",
        "replication",
        "cluster_stability",
        "cell_stability",
        "scores",
        "ranking",
    ]:
        plt.close(getattr(scloo.pl, name)(adata, show=False).figure)
    scloo.tl.check_clusters(adata, "loo_best", n_folds=2, progress=False)
    assert scloo.get.verdicts(adata, "loo_best")["verdict"].tolist() == ["keep"]
    scloo.tl.prune(adata)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    assert scloo.get.report(anndata.read_h5ad(tmp_path / "cells.h5ad")) == scloo.get.report(adata)


@pytest.mark.parametrize("n_outliers", [1, 2])
@pytest.mark.parametrize("sizes", [[150], [80, 70]])
def test_outliers_form_no_cluster(sizes, n_outliers):
    adata = make_gaussians(sizes)
    adata.X[:n_outliers, -1] += 40
    assert validate_and_rank(adata).obs["loo_best"].nunique() == len(sizes)
    assert compute_ari(adata[n_outliers:], "loo_best") == 1


def test_atlas_types_are_recovered():
    adata = validate_and_rank(simulate.simulate_atlas(40, 4), "tree", n_folds=2)
    score = scoring.score_clusters(adata.obs["type"], adata.obs["loo_best"])
    assert score["found"] >= 38
    assert score["clusters_per_type"] <= 1.05


def test_rare_type_is_recovered():
    adata = validate_and_rank(
        simulate.simulate_cell_types([2500, 1500, 20], n_genes=300), ["tree", "leiden"], n_folds=2
    )
    assert adata.obs["loo_best"].nunique() == 3
    assert compute_best_f1(adata.obs["type"] == "2", adata.obs["loo_best"]) >= 0.95


def test_leiden_resolution_grid_extends_to_tree_size():
    adata = validate_and_rank(simulate.simulate_atlas(80, 4), "leiden", n_folds=2)
    measures = scloo.get.measures(adata)
    assert measures["resolution"].max() > 2.5
    sizes = measures.sort_values("resolution")["n_clusters"]
    assert sizes.iloc[-2] < adata.uns["loo"]["params"]["tree_n_clusters"] <= sizes.iloc[-1]


def test_tree_uses_requested_embedding():
    adata = make_gaussians([60, 60])
    other = make_gaussians([40] * 3, seed=1)
    order = np.random.default_rng(0).permutation(120)
    adata.obsm["X_corrected"] = other.X[order]
    assert compute_ari(validate_and_rank(adata, "tree", use_rep="X"), "loo_best") == 1
    adata.obs["truth"] = other.obs["truth"].to_numpy()[order]
    assert compute_ari(validate_and_rank(adata, "tree", use_rep="X_corrected"), "loo_best") == 1


def compute_all_tables(**options):
    adata = validate_and_rank(make_families(), "tree", batch_key="family", n_reseeds=1, **options)
    scloo.tl.check_clusters(adata, "truth", n_folds=3, progress=False, report=False, n_jobs=options["n_jobs"])
    tables = {name: adata.uns["loo"][name] for name in ("measures", "folds", "clusters", "borders", "tree")}
    return tables | {"obs": adata.obs, "verdicts": scloo.get.verdicts(adata, "truth").fillna({"partner": ""})}


def test_results_independent_of_n_jobs_and_backend():
    expected = compute_all_tables(n_jobs=1)
    assert_deep_equal(compute_all_tables(n_jobs=2), expected)
    options = {"host": "127.0.0.1", "protocol": "tcp", "processes": False, "dashboard_address": None}
    scheduler = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **options) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        assert_deep_equal(compute_all_tables(n_jobs=None), expected)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 6


def preprocess_counts(adata):
    sc.pp.filter_genes(adata, min_cells=1)
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    sc.pp.pca(adata, n_comps=50)
    return adata


def test_pbmc3k_small_types_are_recovered():
    adata = validate_and_rank(preprocess_counts(read_dataset("pbmc3k")), ["tree", "leiden"], n_folds=2)
    for name in ["NK", "DC", "Platelet", "CD14+ Mono", "FCGR3A+ Mono", "B"]:
        assert compute_best_f1(adata.obs["cell_type"] == name, adata.obs["loo_best"]) >= 2 / 3, name
    assert adata.obs["loo_best"].nunique() <= 11
    assert adata.uns["loo"]["supported"]


@pytest.mark.parametrize("seed", range(2))
def test_rare_b_cells_are_recovered_without_splitting_t_cells(seed):
    adata = read_dataset("pbmc3k")
    rng = np.random.default_rng(seed)
    types = adata.obs["cell_type"]
    cells = [
        rng.choice(np.flatnonzero(types == name), count, False) for name, count in [("Naive CD4 T", 232), ("B", 15)]
    ]
    adata = validate_and_rank(preprocess_counts(adata[np.concatenate(cells)].copy()))
    assert adata.obs["loo_best"].nunique() == 2
    assert compute_best_f1(adata.obs["cell_type"] == "B", adata.obs["loo_best"]) >= 0.9


def test_without_the_tree_the_size_is_that_of_the_most_similar_candidate():
    adata = make_gaussians([200, 200, 8, 8], gap=14)

    def merge_rare_types(cells, size, rng):
        """Join both rare types to a large one, which it cuts at random to reach `size`."""
        is_first = cells.obs["truth"] == "0"
        return np.where(is_first, 0, rng.integers(1, size, cells.n_obs))

    params = validate_and_rank(adata, merge_rare_types, sizes=[2, 4]).uns["loo"]["params"]
    assert (params["tree_n_clusters"], params["target_n_clusters"]) == (4, 2)
    assert adata.uns["loo"]["best"] == "loo_merge_rare_types_k2"
