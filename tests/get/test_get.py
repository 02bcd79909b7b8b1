import pytest
import scanpy as sc

import scloo
from scloo.methods import Leiden
from support.runs import assert_deep_equal, make_gaussians, run_quick_validation


def run_scanpy_calls(adata, *arguments, **options):
    exec(scloo.get.scanpy_calls(adata, *arguments, **options), {"adata": adata})
    return list(adata.obs[options.get("key_added", "leiden")])


@pytest.mark.parametrize("has_graph", [True, False])
def test_scanpy_calls_reproduce_leiden_candidates(has_graph):
    adata = sc.datasets.pbmc68k_reduced()
    if not has_graph:
        del adata.uns["neighbors"]
    run_quick_validation(
        adata, {"plain": "leiden", "other": Leiden(n_neighbors=25, n_iterations=3)}, resolutions=[0.4, 1.7], rng=5
    )
    scloo.tl.rank_methods(adata)
    for name in scloo.get.measures(adata).index:
        assert run_scanpy_calls(adata, name) == list(adata.obs[name])
    scloo.tl.prune(adata)
    assert run_scanpy_calls(adata) == list(adata.obs["loo_best"])


def test_scanpy_calls_escape_names():
    adata = make_gaussians([30, 30])
    name = "x'); raise SystemExit  # \""
    run_quick_validation(adata, {name: "leiden"}, sizes=4)
    assert run_scanpy_calls(adata, f"{name}_k4", key_added=name) == list(adata.obs[f"loo_{name}_k4"])


def test_scanpy_calls_suggest_closest_leiden():
    adata = make_gaussians([30, 30])
    run_quick_validation(adata, ["pca_ward", "leiden", "louvain"], sizes=2, resolutions=[0.5, 4])
    for name in ("pca_ward_k2", "louvain_r0.5"):
        with pytest.raises(ValueError, match="most like it is 'loo_leiden_r0.5'"):
            scloo.get.scanpy_calls(adata, name)


def test_accessors_return_copies():
    adata = make_gaussians([30, 30])
    entry = run_quick_validation(adata)
    with pytest.raises(ValueError, match="rank_methods"):
        scloo.get.clusters(adata)
    scloo.tl.rank_methods(adata)
    before = adata.copy()
    assert_deep_equal(scloo.get.measures(adata), entry["measures"])
    assert_deep_equal(scloo.get.folds(adata), entry["folds"])
    assert (
        scloo.get.clusters(adata, "pca_ward_k4")["size"].to_dict()
        == adata.obs["loo_pca_ward_k4"].value_counts().to_dict()
    )
    assert list(scloo.get.cell_stability(adata, "pca_ward_k4")) == list(adata.obsm["loo_stability"]["loo_pca_ward_k4"])
    for table in (scloo.get.measures(adata), scloo.get.ranking(adata, "by_size"), scloo.get.cell_stability(adata)):
        table.drop(table.index[0], inplace=True)
    assert_deep_equal(adata, before)
    with pytest.raises(ValueError, match="Did you mean 'loo_pca_ward_k4'"):
        scloo.get.clusters(adata, "loo_pca_wadr_k4")


def test_scanpy_calls_reject_changed_graph():
    adata = make_gaussians([30, 30])
    run_quick_validation(adata, "leiden", resolutions=1)
    reordered = adata[::-1].copy()
    adata.obsp["loo_leiden_connectivities"].data[0] /= 2
    for changed in (adata, reordered):
        with pytest.raises(ValueError, match="no longer the graph"):
            scloo.get.scanpy_calls(changed, "leiden_r1")
