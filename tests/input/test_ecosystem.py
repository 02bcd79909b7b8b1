"""Objects written by other tools: the correct embedding is clustered, or an error names the cause."""

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse
from sklearn.neighbors import KNeighborsTransformer, kneighbors_graph

import scloo
from support import simulate
from support.blobs import compute_ari
from support.runs import add_graph, run_quick_validation


@pytest.fixture(scope="module")
def simulated_adata():
    adata = simulate.simulate_cell_types([60] * 4, batch_effect=0.5, n_genes=300)
    adata.obs["truth"] = adata.obs["type"]
    sc.pp.pca(adata, n_comps=20)
    return adata


@pytest.fixture
def adata(simulated_adata):
    return simulated_adata.copy()


def center_pca_by_batch(adata):
    scores = pd.DataFrame(adata.obsm["X_pca"], adata.obs_names)
    return (scores - scores.groupby(adata.obs["batch"], observed=True).transform("mean")).to_numpy()


def run_leiden(adata, **options):
    return run_quick_validation(adata, "leiden", resolutions=0.3, n_folds=2, **options)["params"]


def add_seurat_graph(adata):
    adjacency = kneighbors_graph(center_pca_by_batch(adata), 20, include_self=True)
    adata.obsp["distances"] = adjacency @ adjacency.T / 20
    adata.uns["neighbors"] = {"params": {"method": np.array(["snn"]), "n_neighbors": np.array([20.0])}}


GRAPH_BUILDERS = {
    "missing": lambda adata: None,
    "stale": lambda adata: add_graph(adata, "X_pca"),
    "stale_keyed": lambda adata: add_graph(adata, "X_pca", key="plain"),
    "stale_default_and_keyed": lambda adata: [add_graph(adata, "X_pca"), add_graph(adata, "custom", key="other")],
    "seurat": add_seurat_graph,
}


@pytest.mark.parametrize("tool", [scloo.tl.loo_validate, scloo.tl.consensus_cluster])
@pytest.mark.parametrize("graph", GRAPH_BUILDERS)
def test_ambiguous_embeddings_raise(adata, graph, tool):
    adata.obsm["custom"] = center_pca_by_batch(adata)
    GRAPH_BUILDERS[graph](adata)
    with pytest.raises(ValueError, match="(?s)use_rep='custom'.*use_rep='X_pca'"):
        tool(adata, sizes=4, progress=False)
    run_leiden(adata, use_rep="custom")
    assert compute_ari(adata, "loo_leiden_r0.3") == 1


def test_neighbors_key_selects_uncorrected_graph(adata):
    adata.obsm["X_harmony"] = center_pca_by_batch(adata)
    add_graph(adata, "X_pca")
    assert run_leiden(adata, neighbors_key="neighbors")["refitted"] == "pca"


@pytest.mark.parametrize("as_frame", [False, True])
def test_single_embedding_is_selected(adata, as_frame):
    values = center_pca_by_batch(adata)
    adata.obsm = {"lsi": pd.DataFrame(values, adata.obs_names).add_prefix("LSI_") if as_frame else values}
    adata.X = (adata.X > 0).astype(np.float32)
    assert run_leiden(adata)["use_rep"] == "lsi"
    assert compute_ari(adata, "loo_leiden_r0.3") == 1


def test_graph_embedding_inferred_without_metadata(adata):
    adata.obsm["X_scVI"] = center_pca_by_batch(adata)
    add_graph(adata, "X_scVI")
    del adata.uns["neighbors"]
    assert run_leiden(adata)["use_rep"] == "X_scVI"


def test_pca_backup_is_not_ambiguous(adata):
    adata.obsm["X_before"] = adata.obsm["X_pca"]
    adata.obsm["X_pca"] = center_pca_by_batch(adata)
    assert run_leiden(adata)["use_rep"] == "X_pca"


def test_graph_not_reused_after_in_place_correction(adata):
    adata = adata[(adata.obs["batch"] == "0") | (np.arange(240) < 60)].copy()
    add_graph(adata, "X_pca", n_neighbors=5)
    adata.obsm["X_pca"] = center_pca_by_batch(adata)
    assert "graph" not in run_leiden(adata)


def test_uncorrected_pipeline_is_not_ambiguous(adata):
    rng = np.random.default_rng(0)
    sc.pp.pca(adata, n_comps=8, mask_var=np.arange(300) < 200, key_added="second")
    add_graph(adata, "X_pca", key="few", n_neighbors=8)
    add_graph(adata, "X_pca", key="many", n_neighbors=30)
    adata.obsm["first ten"] = adata.obsm["X_pca"][:, :10]
    for name, n_dimensions in {"X_umap": 2, "layout": 3, "spatial": 2, "X_umap_wide": 10, "X_diffmap": 15}.items():
        adata.obsm[name] = rng.normal(size=(240, n_dimensions))
    adata.obsm["protein"] = rng.poisson(5, (240, 12)).astype(float)
    adata.obsm["X_proportions"] = rng.dirichlet(np.ones(6), 240)
    adata.obsm["scores"] = pd.DataFrame(rng.normal(size=(240, 4)), adata.obs_names, ["WNT", "p53", "EGFR", "JAK"])
    scloo.tl.consensus_cluster(adata, sizes=5, n_resamples=10, progress=False)
    assert run_leiden(adata)["refitted"] == run_leiden(adata)["refitted"] == "pca"


def test_spatial_graph_is_ignored(adata):
    adata.obsm["spatial"] = np.array([divmod(cell, 20) for cell in range(240)], float)
    add_graph(adata, "spatial", key="spatial_neighbors", n_neighbors=6, coord_type="grid")
    del adata.uns["spatial_neighbors"]["params"]["use_rep"]
    assert (run_leiden(adata)["refitted"], run_leiden(adata)["n_neighbors"]) == ("pca", 15)


@pytest.mark.parametrize("metric", ["cosine", "correlation", "manhattan"])
@pytest.mark.parametrize("has_distances", [True, False])
def test_graph_metric_is_inferred(metric, has_distances):
    adata = sc.datasets.pbmc68k_reduced()
    add_graph(adata, "X_pca", metric=metric)
    adata.uns["neighbors"]["params"]["metric"] = "euclidean"
    if not has_distances:
        del adata.obsp["distances"]
    assert run_leiden(adata)["graph_metric"] == metric


def test_graph_with_self_edges_is_reused(adata):
    add_graph(adata, "X_pca")
    adata.obsp["distances"] = KNeighborsTransformer(n_neighbors=14).fit_transform(adata.obsm["X_pca"])
    adata.uns["neighbors"]["params"]["method"] = "rapids"
    assert run_leiden(adata)["graph"] == "connectivities"


@pytest.mark.parametrize("weight", [0.05, 1])
def test_summed_graph_is_rebuilt(adata, weight):
    add_graph(adata, "X_pca")
    adata.obsp["connectivities"] += weight * sparse.diags([1.0] * 4, [-20, -1, 1, 20], (240, 240))
    assert "graph" not in run_leiden(adata)
    assert scloo.get.measures(adata)["stability"].item() > 0.95


@pytest.mark.parametrize("recorded", ['["obsm", "custom"]', ['["obsm", "custom"]'], np.array(["custom"])])
def test_use_rep_metadata_formats(adata, recorded):
    adata.obsm["custom"] = center_pca_by_batch(adata)
    add_graph(adata, "custom")
    adata.uns["neighbors"]["params"]["use_rep"] = recorded
    assert run_leiden(adata)["use_rep"] == "custom"


def test_graph_layer_is_used(adata):
    adata = adata[:, :60].copy()
    adata.layers["custom"] = adata.obsm["temporary"] = np.tile(center_pca_by_batch(adata), 3)
    add_graph(adata, "temporary", layer="custom")
    del adata.uns["neighbors"]["params"]["use_rep"], adata.obsm["temporary"]
    assert [run_leiden(adata)[name] for name in ("use_rep", "layer", "graph")] == ["X", "custom", "connectivities"]


def test_multimodal_graph_requires_use_rep(adata):
    add_graph(adata, "X_pca")
    adata.uns["neighbors"]["params"] |= {"use_rep": {"rna": -1, "prot": -1}, "n_pcs": {"rna": -1, "prot": -1}}
    with pytest.raises(ValueError, match="several modalities.*use_rep"):
        run_leiden(adata)
    assert run_leiden(adata, use_rep="X_pca")["use_rep"] == "X_pca"


def test_scanpy_2_pca_key_and_mask(adata):
    adata.var["selected"] = np.arange(300) < 200
    sc.pp.pca(adata, n_comps=9, mask_var="selected", key_added="pca")
    del adata.obsm["X_pca"]
    adata.uns["pca"]["params"] = {"zero_center": True, "mask_var": "var.selected"}
    assert [run_leiden(adata)[name] for name in ("refitted", "mask_var", "n_pcs")] == ["pca", "selected", 9]


@pytest.mark.parametrize("flags", [(1, 0), (1.0, np.nan), ("True", "False"), ("TRUE", "FALSE")])
def test_highly_variable_accepts_any_dtype(adata, flags):
    adata.var["highly_variable"] = pd.Series([flags[0]] * 120 + [flags[1]] * 180, adata.var_names)
    del adata.uns["pca"], adata.obsm["X_pca"]
    assert "of 120 genes" in run_leiden(adata)["log"][0]


@pytest.mark.parametrize("argument", ["mask_var", "layer"])
@pytest.mark.parametrize("has_graph", [True, False])
def test_explicit_genes_used_on_cell_subset(adata, argument, has_graph):
    adata.obs["truth"] = np.arange(240) % 2
    adata.X = adata.X.toarray()
    adata.X[:, :20] = np.random.default_rng(0).normal(1 + 2 * adata.obs[["truth"]], 0.5, (240, 20))
    adata.var["custom"] = np.arange(300) < 20
    adata.layers["custom"] = adata.X * adata.var["custom"].to_numpy()
    if has_graph:
        add_graph(adata, "X_pca")
    subset = adata[:180].copy()
    run_leiden(subset, **{argument: "custom"})
    assert compute_ari(subset, "loo_leiden_r0.3") == 1


@pytest.mark.parametrize(
    "options",
    [
        {"use_rep": "X_pca", "mask_var": np.arange(300) < 20},
        {"counts_layer": "counts"},
        {"sizes": 3},
    ],
    ids=lambda options: list(options)[-1],
)
def test_unused_argument_raises(adata, options):
    with pytest.raises(ValueError, match=f"`{list(options)[-1]}`"):
        run_leiden(adata, **options)


def test_zero_vector_error_reports_cell_index(adata):
    add_graph(adata, "X_pca", metric="cosine")
    adata.obsm["X_pca"][205] = 0
    with pytest.raises(ValueError, match=r"1 cell\(s\), the first at position 205,"):
        run_leiden(adata)
