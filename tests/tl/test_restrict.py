import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import scloo
from support.blobs import compute_ari
from support.datasets import read_dataset
from support.runs import add_graph, assert_deep_equal, make_gaussians

QUICK_OPTIONS = {"n_folds": 2, "n_reseeds": 0, "n_jobs": 1, "progress": False}
pytestmark = pytest.mark.filterwarnings("ignore:There is no evidence")


def run_subclustering(adata, restrict_to, key="sub", methods="tree", **options):
    scloo.tl.loo_validate(adata, methods, restrict_to=restrict_to, key_added=key, **QUICK_OPTIONS | options)
    scloo.tl.rank_methods(adata, key=key, report=False)
    return adata.obs[f"{key}_best"]


def make_parent_adata():
    """Return shuffled cells in which the label "T" covers two types and one cell is unlabeled."""
    adata = make_gaussians([70, 40, 50, 30])
    adata.obs["kind"] = pd.Categorical(np.repeat(["T", "T", "B", "mono"], [70, 40, 50, 30]), ["B", "T", "mono"])
    adata.obs.loc["c189", "kind"] = np.nan
    return adata[np.random.default_rng(0).permutation(190)].copy()


@pytest.fixture(scope="module")
def _subclustered():
    adata = make_parent_adata()
    run_subclustering(adata, ("kind", ["T"]))
    return adata


@pytest.fixture
def subclustered(_subclustered):
    return _subclustered.copy()


def test_subclusters_are_numbered_and_other_labels_preserved(subclustered):
    expected = (
        subclustered.obs["truth"]
        .map({"0": "T,0", "1": "T,1", "2": "B", "3": "mono"})
        .where(subclustered.obs["kind"].notna())
    )
    assert subclustered.obs["sub_best"].astype(object).equals(expected.astype(object))
    assert list(subclustered.obs["sub_best"].cat.categories) == ["B", "T,0", "T,1", "mono"]
    pd.testing.assert_series_equal(subclustered.obs["kind"], make_parent_adata().obs["kind"])
    is_outside = subclustered.obs["kind"] != "T"
    for name in scloo.get.measures(subclustered, key="sub").index:
        assert (
            subclustered.obs[name][is_outside]
            .astype(object)
            .equals(subclustered.obs["kind"][is_outside].astype(object))
        )


@pytest.mark.parametrize("categories", [["T"], ["B", "mono"], ["mono", "B"]])
def test_label_names_match_scanpy(categories):
    adata = make_parent_adata()
    adata = adata[adata.obs["kind"].notna()].copy()
    adata.obsm["X_latent"] = adata.X
    add_graph(adata, "X_latent")
    sc.tl.leiden(
        adata, resolution=0.1, restrict_to=("kind", categories), flavor="igraph", n_iterations=2, key_added="scanpy"
    )
    labels = run_subclustering(adata, ("kind", categories))
    assert set(labels) == set(adata.obs["scanpy"])
    assert (pd.crosstab(labels, adata.obs["scanpy"]) > 0).sum().sum() == labels.nunique()


def test_unsplit_population_keeps_its_name():
    adata = make_parent_adata()
    assert run_subclustering(adata, ("kind", ["B"])).astype(object).equals(adata.obs["kind"].astype(object))
    assert not adata.uns["sub"]["supported"]


def test_statistics_cover_only_restricted_cells(subclustered):
    is_inside = subclustered.obs["kind"] == "T"
    assert scloo.get.clusters(subclustered, key="sub")["size"].to_dict() == {"T,0": 70, "T,1": 40}
    assert scloo.get.borders(subclustered, key="sub", n_markers=1).filter(
        regex="^(a|b|kind|markers.*)$"
    ).to_numpy().tolist() == [["T,0", "T,1", "gap", "g0", "g1"]]
    assert (
        scloo.get.cut(subclustered, 2, key="sub").dropna().to_dict()
        == subclustered.obs["sub_best"][is_inside].to_dict()
    )
    assert subclustered.obs["sub_best_stability"][~is_inside].isna().all()
    assert subclustered.obs["sub_best_stability"][is_inside].mean() == 1
    assert "110 cells of T" in scloo.get.report(subclustered, key="sub")
    assert "110 cells labelled T in 'kind'" in scloo.get.methods_text(subclustered, key="sub")


def test_measures_match_run_on_subset(subclustered):
    subset = make_parent_adata()
    subset = subset[subset.obs["kind"] == "T"].copy()
    run_subclustering(subset, None)
    columns = ["n_clusters", "AD", "APN", "SW", "stability"]
    assert_deep_equal(*(scloo.get.measures(adata, key="sub")[columns] for adata in (subclustered, subset)))


@pytest.mark.parametrize("name", ["summary", "tree", "clustree", "cluster_stability", "cell_stability"])
def test_figures_state_restriction(subclustered, name):
    subclustered.obsm["X_umap"] = subclustered.X[:, :2]
    figure = getattr(scloo.pl, name)(subclustered, key="sub", show=False).figure
    plt.close(figure)
    assert any("110 cells of T" in text.get_text() for text in figure.findobj(plt.Text))


def test_nested_restriction_preserves_parent_results():
    adata = make_gaussians([50, 30, 40, 60])
    adata.X[:80, -1] += 30
    adata.X[120:, -2] += 90
    run_subclustering(adata, None, "loo", "pca_ward", sizes=2)
    run_subclustering(adata, ("loo_best", ["0"]), "sub", "pca_ward", sizes=2)
    before = adata.copy()
    larger = adata.obs["sub_best"].iloc[0]
    deepest = run_subclustering(adata, ("sub_best", [larger]), "subsub")
    assert deepest.iloc[[0, 50]].tolist() == [f"{larger},0", f"{larger},1"]
    assert deepest[80:].tolist() == adata.obs["sub_best"][80:].tolist()
    assert compute_ari(adata, "subsub_best") == 1
    for key in ("loo", "sub"):
        assert_deep_equal(adata.uns[key], before.uns[key])
        assert scloo.get.report(adata, key=key) == scloo.get.report(before, key=key)


def test_pca_is_refitted_on_restricted_cells():
    adata = make_gaussians([60, 60, 60], gap=40)
    adata.X[:25, -1] += 10
    adata.obs["parent"] = adata.obs["truth"]
    sc.pp.pca(adata, n_comps=2)
    add_graph(adata, "X_pca")
    assert run_subclustering(adata, ("parent", ["0"]))[:60].tolist() == ["0,1"] * 25 + ["0,0"] * 35


def test_corrected_embedding_is_used():
    adata = make_parent_adata()
    adata.obsm["X_harmony"] = adata.X.copy()
    adata.X[::2, -1] += 20
    add_graph(adata, "X_harmony")
    run_subclustering(adata, ("kind", ["T"]))
    assert compute_ari(adata[adata.obs["kind"] == "T"], "sub_best") == 1
    assert "X_harmony" in scloo.get.methods_text(adata, key="sub")


@pytest.mark.parametrize(
    ("restrict_to", "error"),
    [("kind", TypeError), (("absent", ["T"]), ValueError), (("kind", ["NK"]), ValueError), (("kind", []), ValueError)],
)
def test_invalid_restriction_raises_without_mutation(restrict_to, error):
    adata = make_parent_adata()
    with pytest.raises(error, match="restrict_to"):
        run_subclustering(adata, restrict_to)
    assert not adata.uns


def test_result_cannot_overwrite_parent_column(subclustered):
    before = subclustered.copy()
    with pytest.raises(ValueError, match="sub_best"):
        run_subclustering(subclustered, ("sub_best", ["T,0"]))
    pd.testing.assert_frame_equal(subclustered.obs, before.obs)


def test_restricted_result_round_trip(subclustered, tmp_path):
    subclustered.write_h5ad(tmp_path / "cells.h5ad")
    loaded = anndata.read_h5ad(tmp_path / "cells.h5ad")
    scloo.tl.rank_methods(loaded, key="sub", report=False)
    assert loaded.obs["sub_best"].astype(object).tolist() == subclustered.obs["sub_best"].astype(object).tolist()
    assert_deep_equal(scloo.get.borders(loaded, key="sub"), scloo.get.borders(subclustered, key="sub"))
    assert scloo.get.report(loaded, key="sub") == scloo.get.report(subclustered, key="sub")


@pytest.fixture(scope="module")
def pbmc():
    adata = read_dataset("pbmc3k")
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    sc.pp.pca(adata, n_comps=50)
    return adata


@pytest.mark.parametrize("options", [{}, {"use_rep": "X_pca"}], ids=["refitted PCA", "parent PCA"])
def test_pbmc3k_splits_cd8_from_nk_but_not_b_cells(pbmc, options):
    adata = pbmc.copy()
    types = pbmc.obs["cell_type"]
    labels = run_subclustering(adata, ("cell_type", ["CD8 T", "NK"]), methods=["tree", "leiden"], **options)
    is_in_nk_cluster = labels == labels[types == "NK"].mode()[0]
    assert is_in_nk_cluster[types == "NK"].mean() > 0.85
    assert is_in_nk_cluster[types == "CD8 T"].mean() < 0.15
    assert (
        run_subclustering(adata, ("cell_type", ["B"]), methods=["tree", "leiden"], **options).tolist() == types.tolist()
    )


@pytest.mark.parametrize("options", [{}, {"use_rep": "X_pca"}], ids=["refitted PCA", "parent PCA"])
def test_pbmc3k_cd8_nk_split_is_supported(pbmc, options):
    adata = scloo.tl.loo_validate(
        pbmc, restrict_to=("cell_type", ["CD8 T", "NK"]), progress=False, copy=True, **options
    )
    scloo.tl.rank_methods(adata, report=False)
    assert adata.uns["loo"]["supported"]
