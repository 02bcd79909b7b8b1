"""Parameter sweeps, estimator and function adapters, and noise labels."""

from dataclasses import dataclass

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from sklearn.cluster import DBSCAN, HDBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score

import scloo
from scloo.methods import Details, Fold, Method, Sweep

QUICK_OPTIONS = {"n_folds": 3, "n_reseeds": 0, "progress": False}
pytestmark = pytest.mark.filterwarnings("ignore:The default value of `copy`")


@pytest.fixture
def adata():
    """Three blobs of 60 cells, and 8 cells scattered far from them."""
    rng = np.random.default_rng(0)
    cell_types = np.repeat(range(4), [60, 60, 60, 8])
    points = 12 * np.eye(4, 6)[cell_types] + rng.normal(size=(188, 6)) * np.where(cell_types == 3, 15, 1)[:, None]
    obs = pd.DataFrame({"type": pd.Categorical(cell_types.astype(str))}, index=np.arange(188).astype(str))
    return ad.AnnData(obs=obs, obsm={"X_latent": points})


def test_sweep_candidates_match_estimator_labels(adata):
    scloo.tl.loo_validate(adata, Sweep(DBSCAN(), "eps", np.array([1.8, 3])), **QUICK_OPTIONS)
    for eps in (1.8, 3):
        expected = DBSCAN(eps).fit_predict(adata.obsm["X_latent"])
        name = f"loo_dbscan_eps_{eps}"
        row = adata.uns["loo"]["measures"].loc[name]
        clusters = scloo.get.clusters(adata, name)
        np.testing.assert_array_equal(adata.obs[name].cat.codes, expected)
        assert (row["n_clusters"], row["noise"], row["n_folds"]) == (expected.max() + 1, np.mean(expected < 0), 3)
        assert clusters["size"].tolist() == np.bincount(expected[expected >= 0]).tolist()
        assert clusters["n_noise"].sum() == np.sum(expected < 0)
        np.testing.assert_array_equal(scloo.get.cell_stability(adata, name).isna(), expected < 0)


def test_selection_with_noise_is_reported_plotted_and_saved(adata, tmp_path):
    scloo.tl.loo_validate(adata, Sweep(HDBSCAN(), "min_cluster_size", [15, 30]), **QUICK_OPTIONS)
    scloo.tl.rank_methods(adata, report=False)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    adata = ad.read_h5ad(tmp_path / "cells.h5ad")
    n_noise = adata.obs["loo_best"].isna().sum()
    assert 0 < n_noise <= 8
    assert f"{n_noise} cells of noise" in scloo.get.report(adata)
    assert "The 188 cells" in scloo.get.methods_text(adata)
    assert "min_cluster_size=15 or 30" in scloo.get.methods_text(adata)
    assert set(scloo.get.borders(adata)["kind"]) == {"gap"}
    adata.obsm["X_umap"] = adata.obsm["X_latent"][:, :2]
    scatter = scloo.pl.summary(adata, show=False).axes[0].collections[0]
    is_gray = np.isclose(scatter.get_facecolors(), [0.8, 0.8, 0.8, 1]).all(axis=1)
    noise_points = adata.obsm["X_umap"][adata.obs["loo_best"].isna()]
    assert sorted(scatter.get_offsets()[is_gray].tolist()) == sorted(noise_points.tolist())
    # Both candidates are one partition of three clusters; noise is not a node.
    assert len(scloo.pl.clustree(adata, show=False).collections[-1].get_offsets()) == 3
    plt.close("all")


def test_noise_labels_do_not_improve_rank(adata):
    def add_noise(cells, fraction, rng):
        labels = cells.obs["type"].cat.codes.to_numpy().astype(int)
        return np.where((labels == 3) | (rng.random(len(labels)) < fraction), -1, labels)

    scloo.tl.loo_validate(adata, Sweep(add_noise, "fraction", [0.7, 0.3, 0.0]), **QUICK_OPTIONS)
    scloo.tl.rank_methods(adata, report=False)
    assert adata.uns["loo"]["best"] == "loo_add_noise_fraction_0"
    assert adata.uns["loo"]["ranking"]["candidates"].loc["loo_add_noise_fraction_0.7", "note"].endswith("noise")


def test_noise_band_in_unimodal_data_is_not_supported():
    points = np.random.default_rng(0).normal(size=(600, 5))

    def split_in_half(cells, width, rng):
        first = cells.obsm["X_latent"][:, 0]
        return np.where(abs(first) < width, -1, first > 0)

    adata = ad.AnnData(shape=(600, 0), obsm={"X_latent": points})
    scloo.tl.loo_validate(adata, Sweep(split_in_half, "width", [0.5]), **QUICK_OPTIONS)
    assert not adata.uns["loo"]["measures"]["supported"].any()


def test_unsized_estimator_kept_and_all_noise_candidate_dropped(adata):
    with pytest.warns(UserWarning, match="loo_dbscan_eps_0.01 calls every cell noise"):
        scloo.tl.loo_validate(adata, [HDBSCAN(15), Sweep(DBSCAN(), "eps", [0.01, 3])], **QUICK_OPTIONS)
    assert list(adata.uns["loo"]["measures"].index) == ["loo_dbscan_eps_3", "loo_hdbscan"]


def test_noise_stays_unlabeled_with_restrict_to(adata):
    scloo.tl.loo_validate(adata, DBSCAN(3), restrict_to=("type", ["1", "2", "3"]), **QUICK_OPTIONS)
    labels = adata.obs["loo_dbscan"]
    assert (labels[:60] == "0").all()
    assert labels[180:].isna().all()


def test_n_neighbors_sweep_matches_separate_runs(adata):
    scloo.tl.loo_validate(adata, Sweep("leiden", "n_neighbors", [5, 20], at=2), key_added="swept", **QUICK_OPTIONS)
    swept = adata.uns["swept"]["measures"]
    for n_neighbors in (5, 20):
        scloo.tl.loo_validate(adata, scloo.methods.Leiden(n_neighbors=n_neighbors), resolutions=2, **QUICK_OPTIONS)
        name = f"swept_leiden_n_neighbors_{n_neighbors}"
        expected = adata.uns["loo"]["measures"].iloc[0]
        assert adata.obs[name].tolist() == adata.obs["loo_leiden_r2"].tolist()
        assert swept.loc[name, "stability"] == pytest.approx(expected["stability"])
        assert (adata.obsp[swept.loc[name, "graph"]] != adata.obsp[expected["graph"]]).nnz == 0


def test_sweep_over_reduction_parameter(adata):
    scloo.tl.loo_validate(adata, Sweep(KMeans(3, n_init=5), "n_comps", [1, 6]), **QUICK_OPTIONS)
    sadd_noise = [
        adjusted_rand_score(adata.obs["type"][:180], adata.obs[f"loo_kmeans_n_comps_{n}"][:180]) for n in (1, 6)
    ]
    assert sadd_noise[0] < 0.7 < sadd_noise[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((HDBSCAN(), "min_cluster_sise", [5]), "Did you mean 'min_cluster_size'"),
        (("leiden", "n_neighbors", []), "`values`"),
        (("leiden", "n_neighbors", range(10**9)), "`values`"),
        (("leiden", "n_neighbors", [1]), "n_neighbors"),
        (("pca_kmeans", "n_comps", [5], 1), "`at`"),
        ((HDBSCAN(), "alpha", [1.0], 3), "`at`"),
    ],
)
def test_invalid_sweep_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        Sweep(*arguments)


def test_consensus_rejects_unsized_estimator(adata):
    with pytest.raises(ValueError, match="number of clusters"):
        scloo.tl.consensus_cluster(adata, HDBSCAN(), sizes=[2, 3], progress=False)


def test_custom_method_from_public_api(adata):
    @dataclass(frozen=True, kw_only=True)
    class Largest(Method):
        name = "largest"
        needs = frozenset({"embedding"})

        def cluster(self, fold: Fold, settings):
            return [scloo.methods.PCA().embed(fold)[:, :size].argmax(axis=1) for size in settings]

        def details(self, whole, setting, labels):
            return Details(measures={"twice": 2.0 * setting})

    scloo.tl.loo_validate(adata, Largest(), sizes=3, **QUICK_OPTIONS)
    assert adata.obs["loo_largest_k3"][:180].tolist() == adata.obs["type"][:180].tolist()
    assert adata.uns["loo"]["measures"]["twice"].item() == 6


@pytest.mark.parametrize(("verbosity", "has_output"), [(0, False), (1, True)])
def test_output_follows_scanpy_verbosity(adata, capsys, verbosity, has_output):
    previous_verbosity = sc.settings.verbosity
    sc.settings.verbosity = verbosity
    try:
        scloo.tl.loo_validate(adata, "tree", n_folds=2)
        scloo.tl.rank_methods(adata)
    finally:
        sc.settings.verbosity = previous_verbosity
    out, err = capsys.readouterr()
    assert (bool(out), bool(err)) == (has_output, has_output)


def test_range_note_names_sweep_values(adata):
    scloo.tl.loo_validate(adata, Sweep(KMeans(n_init=1), "n_clusters", [12, 14]), **QUICK_OPTIONS)
    scloo.tl.rank_methods(adata, report=False)
    assert "the coarsest size tried, so widen the `values` of the Sweep" in scloo.get.report(adata)
