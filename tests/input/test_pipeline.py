"""Default options use the user's PCA and neighbor graph."""

import numpy as np
import pytest
import scanpy as sc

import scloo
from support.blobs import compute_ari, make_labeled_adata
from support.datasets import read_dataset
from support.runs import add_graph, make_gaussians, run_quick_validation


def make_preprocessed_adata(**params):
    adata = make_gaussians([40, 40, 40], n_genes=80)
    sc.pp.pca(adata, n_comps=20)
    add_graph(adata, "X_pca", **params)
    return adata


def resolve_pipeline(adata, **options):
    """Run a validation and return its `refitted`, `n_pcs` and `graph` parameters."""
    params = run_quick_validation(adata, "leiden", resolutions=1, n_folds=1, **options)["params"]
    return params["refitted"], params["n_pcs"], params.get("graph")


def make_batch_corrected_adata(key, correction_space):
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], 60)
    batch = np.tile([0, 1], 90)
    values = rng.normal(size=(180, 80)) + 1.3 * rng.normal(size=(3, 80))[truth] + 2.5 * rng.normal(size=(2, 80))[batch]
    adata = make_labeled_adata(values, truth)
    sc.pp.pca(adata, n_comps=20)
    scores = adata.obsm["X_pca"] if correction_space == "scores" else values
    centered = scores - np.array([scores[batch == batch_code].mean(axis=0) for batch_code in (0, 1)])[batch]
    adata.obsm[key] = centered if correction_space == "scores" else sc.pp.pca(centered, n_comps=20)
    add_graph(adata, key)
    return adata


@pytest.mark.parametrize("key", ["X_pca", "X_harmony"])
@pytest.mark.parametrize("correction_space", ["scores", "genes"])
def test_corrected_embedding_recovers_cell_types(key, correction_space):
    adata = make_batch_corrected_adata(key, correction_space)
    entry = run_quick_validation(adata, None, sizes=None)
    scloo.tl.rank_methods(adata)
    assert compute_ari(adata, "loo_best") == 1
    assert f"{key!r} is held fixed" in entry["params"]["log"][0]


@pytest.mark.parametrize("key", ["X_pca", "X_harmony"])
@pytest.mark.parametrize("correction_space", ["scores", "genes"])
def test_mask_var_does_not_discard_correction(key, correction_space):
    adata = make_batch_corrected_adata(key, correction_space)
    with pytest.raises(ValueError, match=f"`mask_var` choose genes.*{key}"):
        resolve_pipeline(adata, mask_var=None)
    assert resolve_pipeline(adata, mask_var=None, space="expression")[0] == "nothing"


def test_uncorrected_pca_refitted_with_graph_params():
    adata = make_preprocessed_adata(n_neighbors=8, n_pcs=12, metric="cosine")
    assert resolve_pipeline(adata) == ("pca", 12, "connectivities")
    assert [adata.uns["loo"]["params"][name] for name in ("n_neighbors", "metric")] == [8, "cosine"]


def test_pbmc68k_refitted_with_inferred_n_pcs():
    assert resolve_pipeline(sc.datasets.pbmc68k_reduced()) == ("pca", 30, "connectivities")


def test_arguments_override_pipeline():
    adata = make_preprocessed_adata()
    adata.layers["other"] = make_gaussians([60, 60], n_genes=80, seed=1).X
    assert resolve_pipeline(adata, use_rep="X_pca") == ("nothing", 20, "connectivities")
    assert resolve_pipeline(adata, n_pcs=5) == ("pca", 5, None)
    assert resolve_pipeline(adata, layer="other") == ("pca", 20, None)
    assert resolve_pipeline(adata, protocol="paper") == ("pca", 50, None)


def test_pca_layer_is_used():
    adata = make_gaussians([40, 40], n_genes=80)
    adata.layers["scaled"] = adata.X
    adata.X = np.zeros((80, 80))
    sc.pp.pca(adata, n_comps=10, layer="scaled")
    assert resolve_pipeline(adata)[0] == "pca"
    assert adata.uns["loo"]["params"]["layer"] == "scaled"


def test_neighbors_key_selects_graph():
    adata = make_preprocessed_adata()
    adata.obsm["X_scvi"] = adata.X[:, :6].copy()
    add_graph(adata, "X_scvi", key="scvi")
    assert resolve_pipeline(adata, neighbors_key="scvi") == ("nothing", 6, "scvi_connectivities")


@pytest.mark.parametrize("cells", [np.r_[:60], np.r_[1:120]], ids=["half", "all but one"])
def test_graph_rebuilt_after_cell_subset(cells):
    adata = make_preprocessed_adata()[cells].copy()
    assert resolve_pipeline(adata)[2] is None
    assert "lost edges" in " ".join(adata.uns["loo"]["params"]["log"])


def test_irreproducible_graph_requires_use_rep():
    bbknn = make_preprocessed_adata(bbknn={"trim": 30})
    changed = make_preprocessed_adata()
    changed.obsm["X_pca"] = changed.obsm["X_pca"][::-1].copy()
    for adata in (bbknn, changed):
        with pytest.raises(ValueError, match="cannot be rebuilt.*use_rep"):
            resolve_pipeline(adata)
        assert resolve_pipeline(adata, use_rep="X_pca") == ("nothing", 20, None)


def test_standard_scanpy_pipeline_on_real_data():
    adata = read_dataset("kang_pbmc")[::4].copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=600)
    sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata)
    sc.pp.neighbors(adata, n_pcs=30)
    assert resolve_pipeline(adata) == ("pca", 30, "connectivities")


def test_mask_var_preserves_pca_layer():
    adata = make_gaussians([40, 40], n_genes=80)
    adata.layers["corrected"] = adata.X
    adata.X = make_gaussians([20] * 4, n_genes=80, seed=1).X
    sc.pp.pca(adata, n_comps=10, layer="corrected")
    assert run_quick_validation(adata, "ward", mask_var=np.arange(80) < 60)["params"]["layer"] == "corrected"


@pytest.mark.parametrize("mask", [None, np.arange(80) % 2 == 0], ids=["all genes", "array"])
def test_pca_mask_is_used(mask):
    adata = make_gaussians([40, 40], n_genes=80)
    adata.var["highly_variable"] = np.arange(80) > 20
    sc.pp.pca(adata, n_comps=10, mask_var=mask)
    assert resolve_pipeline(adata)[0] == "pca"


def test_low_dimensional_corrected_pca_is_fixed():
    adata = make_batch_corrected_adata("X_pca", "genes")
    adata.obsm["X_pca"] = adata.obsm["X_pca"][:, :3].copy()
    add_graph(adata, "X_pca")
    assert resolve_pipeline(adata)[0] == "nothing"


def test_single_keyed_graph_is_selected():
    adata = make_batch_corrected_adata("X_harmony", "scores")
    del adata.uns["neighbors"], adata.obsp["connectivities"], adata.obsp["distances"]
    with pytest.raises(ValueError, match="use_rep='X_harmony'"):
        resolve_pipeline(adata)
    add_graph(adata, "X_harmony", key="harmony")
    assert resolve_pipeline(adata) == ("nothing", 20, "harmony_connectivities")
    add_graph(adata, "X_pca", key="plain")
    with pytest.raises(ValueError, match="(?s)several.*neighbors_key"):
        resolve_pipeline(adata)
    assert resolve_pipeline(adata, use_rep="X_harmony")[2] == "harmony_connectivities"


@pytest.mark.parametrize(("slot", "key"), [("uns", "neighbors"), ("obsm", "X_pca"), ("obsp", "distances")])
def test_incomplete_graph_is_verified(slot, key):
    uncorrected = make_preprocessed_adata()
    corrected = make_batch_corrected_adata("X_pca", "scores")
    del getattr(uncorrected, slot)[key], corrected.obsm["X_pca"]
    assert resolve_pipeline(uncorrected) == ("pca", 20, None if key == "distances" else "connectivities")
    with pytest.raises(ValueError, match="cannot be rebuilt"):
        resolve_pipeline(corrected)


def test_unsupported_metric_requires_use_rep():
    adata = make_preprocessed_adata()
    adata.uns["neighbors"]["params"]["metric"] = "chebyshev"
    with pytest.raises(ValueError, match="chebyshev.*use_rep"):
        resolve_pipeline(adata)
    assert resolve_pipeline(adata, use_rep="X_pca") == ("nothing", 20, None)


def test_graph_reused_after_gene_subset():
    assert resolve_pipeline(make_preprocessed_adata()[:, 40:].copy()) == ("nothing", 20, "connectivities")


def test_fixed_embedding_preserves_borders_and_markers():
    adata = make_preprocessed_adata()
    tables = []
    for use_rep, expected in (("X_pca", "nothing"), (None, "pca")):
        assert run_quick_validation(adata, "pca_ward", use_rep=use_rep)["params"]["refitted"] == expected
        tables.append(scloo.get.borders(adata, "pca_ward_k3"))
    fixed, refitted = tables
    assert set(fixed["kind"]) == {"gap"}
    # Effect sizes differ, because only a refitted PCA is weighted.
    columns = ["a", "b", "kind", "markers_a", "markers_b"]
    assert sorted(fixed[columns].to_numpy().tolist()) == sorted(refitted[columns].to_numpy().tolist())
    marker = adata.obs.groupby("loo_pca_ward_k3", observed=True)["truth"].first().map("g{}".format)
    assert [genes.split(", ")[0] for genes in fixed["markers_a"]] == list(marker[fixed["a"]])


@pytest.mark.parametrize("has_graph", [False, True])
def test_concatenated_pcas_are_refitted(has_graph):
    adata = make_gaussians([60, 60, 60], n_genes=80)
    samples = [adata[:100].copy(), adata[100:].copy()]
    for sample in samples:
        sc.pp.pca(sample, n_comps=20)
    concatenated = sc.concat(samples)
    if has_graph:
        add_graph(concatenated, "X_pca")
    with pytest.warns(UserWarning, match="stacks the PCAs"):
        assert resolve_pipeline(concatenated)[::2] == ("pca", None)
    assert compute_ari(concatenated, "loo_leiden_r1") == 1


@pytest.mark.parametrize("weight", [np.inf, np.nan, -1])
def test_graph_with_invalid_weights_is_rebuilt(weight):
    adata = make_preprocessed_adata()
    adata.obsp["connectivities"].data[0] = weight
    assert resolve_pipeline(adata) == ("pca", 20, None)
