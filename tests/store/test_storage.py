import re

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc

import scloo
from support.runs import add_graph, assert_deep_equal, make_gaussians, run_quick_validation


@pytest.fixture
def ranked():
    adata = make_gaussians([20] * 3)
    run_quick_validation(adata, reference="truth")
    scloo.tl.rank_methods(adata)
    return adata


def write_and_read(adata, directory, file_format):
    getattr(adata.copy(), f"write_{file_format}")(directory / f"cells.{file_format}")
    return getattr(anndata, f"read_{file_format}")(directory / f"cells.{file_format}")


def test_stored_format_matches_contract(ranked):
    entry = ranked.uns["loo"]
    assert entry["format"] == 3
    for name in entry["measures"].index:
        assert list(ranked.obs[name].cat.categories) == [
            str(i) for i in range(entry["measures"].loc[name, "n_clusters"])
        ]
    assert list(ranked.obsm["loo_stability"].columns) == list(entry["measures"].index)
    assert set(ranked.obsm["loo_stability"].dtypes) == {np.dtype(np.float32)}
    assert list(ranked.obs["loo_best"]) == list(ranked.obs[entry["best"]])
    assert entry["clusters"].groupby("candidate", observed=True)["size"].sum().eq(60).all()


@pytest.mark.parametrize("file_format", ["h5ad", "zarr"])
@pytest.mark.parametrize("scheme", ["balanced", "importance", "winners"])
def test_round_trip_preserves_result_and_ranking(file_format, scheme, tmp_path):
    adata = make_gaussians([20] * 3)
    adata.obs["donor"] = ["a/1", "β"] * 30
    methods = {"leiden": "leiden", "a/b": "pca_ward", "细胞 $1": "pca_kmeans"}
    run_quick_validation(
        adata, methods, sizes=[2, 3], resolutions=1, groupby="donor", compare="truth", mask_var=np.arange(20) < 9
    )
    scloo.tl.rank_methods(adata, scheme=scheme)
    other = write_and_read(adata, tmp_path, file_format)
    assert_deep_equal(adata.uns, other.uns)
    scloo.tl.rank_methods(other, scheme=scheme)
    assert_deep_equal(adata, write_and_read(other, tmp_path, file_format))


def test_input_data_is_unmodified():
    adata = make_gaussians([30, 30], n_genes=60)
    adata.layers["other"] = adata.X * 2
    sc.pp.pca(adata, n_comps=10)
    add_graph(adata, "X_pca")
    before = adata.copy()
    run_quick_validation(adata)
    scloo.tl.rank_methods(adata)
    adata.obs = adata.obs[["truth"]]
    for column in adata.uns["loo"]["palettes"]:
        del adata.uns[f"{column}_colors"]
    del adata.uns["loo"], adata.obsm["loo_stability"], adata.obsm["loo_labels"]
    assert_deep_equal(adata, before)


def test_second_run_replaces_first(ranked):
    ranked.uns["loo_best_colors"] = ranked.uns["loo_leiden_r1_colors"] = sc.pl.palettes.default_20[:3]
    fresh = make_gaussians([20] * 3)
    for adata in (ranked, fresh):
        run_quick_validation(adata, "pca_ward", sizes=2)
    assert_deep_equal(ranked, fresh)


def test_results_under_different_keys_are_independent(ranked):
    run_quick_validation(ranked, key_added="loo_2")
    scloo.tl.rank_methods(ranked, key="loo_2")
    expected_columns = ranked.obs.filter(like="loo_2").copy()
    scloo.tl.prune(ranked)
    run_quick_validation(ranked, "pca_ward")
    assert_deep_equal(ranked.obs.filter(like="loo_2"), expected_columns)
    assert "loo_2_leiden_connectivities" in ranked.obsp


@pytest.mark.parametrize(
    ("slot", "name"), [("obs", "loo_pca_ward_k2"), ("obs", "loo_best"), ("obsm", "loo_stability"), ("uns", "loo")]
)
def test_user_keys_are_not_overwritten(slot, name):
    adata = make_gaussians([20, 20])
    getattr(adata, slot)[name] = np.ones((40, 2)) if slot == "obsm" else "mine"
    before = adata.copy()
    with pytest.raises(ValueError, match=f"{name}.*key_added"):
        run_quick_validation(adata)
    assert_deep_equal(adata, before)


def test_ranking_does_not_overwrite_user_column():
    adata = make_gaussians([20, 20])
    run_quick_validation(adata)
    adata.obs["loo_best"] = "mine"
    with pytest.raises(ValueError, match="loo_best"):
        scloo.tl.rank_methods(adata)
    assert "ranking" not in adata.uns["loo"]


@pytest.mark.filterwarnings("ignore::anndata.ImplicitModificationWarning")
def test_parent_of_view_is_unmodified(ranked):
    before = ranked.copy()
    subset_view = ranked[:40]
    reversed_view = ranked[::-1]
    full_view = ranked[:]
    run_quick_validation(subset_view, "pca_ward")
    scloo.tl.rank_methods(reversed_view, scheme="winners")
    scloo.tl.prune(full_view)
    assert_deep_equal(ranked, before)
    assert subset_view.uns["loo"]["params"]["n_cells"] == 40
    assert reversed_view.uns["loo"]["ranking"]["params"]["scheme"] == "winners"
    assert full_view.obs.shape[1] < ranked.obs.shape[1]


def test_copy_does_not_modify_original(ranked):
    before = ranked.copy()
    validated = scloo.tl.loo_validate(ranked, "pca_ward", sizes=3, n_folds=2, progress=False, copy=True)
    assert list(validated.uns["loo"]["measures"].index) == ["loo_pca_ward_k3"]
    assert (
        scloo.tl.rank_methods(ranked, scheme="winners", copy=True).uns["loo"]["ranking"]["params"]["scheme"]
        == "winners"
    )
    assert scloo.tl.prune(ranked, copy=True).obs.shape[1] < ranked.obs.shape[1]
    assert_deep_equal(ranked, before)


def test_interrupt_preserves_previous_result(ranked):
    def interrupt_in_fold(adata, size, rng):
        if adata.n_obs < 60:
            raise KeyboardInterrupt
        return adata.obs["truth"]

    before = ranked.copy()
    with pytest.raises(KeyboardInterrupt):
        run_quick_validation(ranked, [interrupt_in_fold])
    assert_deep_equal(ranked, before)


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_stale_result_is_rejected(ranked):
    doubled = anndata.concat([ranked, ranked], uns_merge="first")
    for changed in (doubled, doubled[np.r_[:30, 60:90]].copy(), doubled[np.r_[:10, 60:70]].copy()):
        with pytest.raises(ValueError, match="stale"):
            scloo.tl.rank_methods(changed)


def test_ranking_is_unchanged_by_dropping_cells(ranked):
    subset = ranked[:30].copy()
    scloo.tl.rank_methods(subset)
    assert_deep_equal(scloo.get.ranking(subset), scloo.get.ranking(ranked))
    assert list(subset.obs["loo_best"]) == list(ranked.obs["loo_best"][:30])


def test_ranking_follows_reordered_and_renamed_cells(ranked):
    order = np.random.default_rng(0).permutation(60)
    changed = ranked[order].copy()
    changed.obs_names = [f"new{i}" for i in range(60)]
    scloo.tl.rank_methods(changed)
    assert list(changed.obs["loo_best"]) == list(ranked.obs["loo_best"].iloc[order])
    assert list(scloo.get.cell_stability(changed).index) == list(changed.obs_names)


def test_prune_keeps_reported_candidates_and_tables(ranked):
    entry = ranked.uns["loo"]
    scloo.tl.prune(ranked, "pca_ward_k2")
    levels = {entry["ranking"][level] for level in ("coarser", "finer")}
    reported_columns = set(re.findall(r"loo_[\w.]+", scloo.get.report(ranked)))
    kept = {entry["best"], "loo_pca_ward_k2", *levels}
    assert set(ranked.obs) == {"truth", "loo_best", "loo_best_stability", *kept}
    assert reported_columns <= set(ranked.obs)
    assert set(ranked.obsm["loo_stability"]) == kept
    assert_deep_equal(ranked.uns["loo"]["measures"], entry["measures"])
    scloo.tl.rank_methods(ranked)
    assert ranked.uns["loo"]["best"] == entry["best"]


def test_pruned_pick_raises_without_changes():
    adata = make_gaussians([20] * 3)
    run_quick_validation(adata, "pca_ward", sizes=[3, 4, 12])
    scloo.tl.rank_methods(adata)
    scloo.tl.prune(adata)
    adata.obs["loo_pca_ward_k12"] = pd.Categorical(["mine"] * 60)
    before = adata.copy()
    with pytest.raises(ValueError, match="prune"):
        scloo.tl.rank_methods(adata, measures="AD")
    assert_deep_equal(adata, before)


def test_newer_format_is_rejected(ranked):
    ranked.uns["loo"]["format"] = 4
    with pytest.raises(ValueError, match="format 4.*Upgrade"):
        scloo.tl.rank_methods(ranked)


def test_ranking_uses_stored_labels_of_changed_column():
    adata = make_gaussians([20] * 3)
    adata.obs.attrs["source"] = "simulated"
    run_quick_validation(adata, "pca_ward", sizes=2, compare="truth")
    assert adata.obs.attrs == {"source": "simulated"}
    adata.obs["truth"] = ["a", "b"] * 30
    with pytest.warns(UserWarning, match="'truth'.* has changed"):
        scloo.tl.rank_methods(adata, measures="SW")
    assert list(adata.obs["loo_best"]) == list("0" * 20 + "1" * 20 + "2" * 20)
