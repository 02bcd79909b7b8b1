"""User edits are never lost, and edited labels are never treated as the stored ones."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import scloo
from scloo._store.recovery import compute_fingerprint
from support.runs import make_gaussians, run_quick_validation

PICK = "loo_pca_ward_k3"
EDITS = {
    "merged": lambda labels: labels.astype(str).replace({"0": "myeloid", "1": "myeloid"}),
    "split": lambda labels: labels.astype(str).where(np.arange(len(labels)) % 7 > 0, "doublet"),
    "renamed": lambda labels: labels.cat.rename_categories(lambda name: f"type {name}"),
    "renumbered": lambda labels: labels.cat.rename_categories(labels.cat.categories[::-1]),
    "shuffled": lambda labels: pd.Series(np.random.default_rng(0).permutation(labels), labels.index),
    "partly unlabelled": lambda labels: labels.where(np.arange(len(labels)) > 2),
}
CALLS = {
    "rank": lambda adata: scloo.tl.rank_methods(adata, report=False),
    "rank otherwise": lambda adata: scloo.tl.rank_methods(adata, measures="AD", report=False),
    "validate": lambda adata: run_quick_validation(adata, "pca_kmeans"),
    "prune": scloo.tl.prune,
}
pytestmark = pytest.mark.filterwarnings("ignore:You ha", "ignore:.*has changed since")


@pytest.fixture(scope="module")
def original():
    adata = make_gaussians([20, 20, 20])
    run_quick_validation(adata, "pca_ward", sizes=[2, 3, 4, 5, 6, 7], compare="truth")
    scloo.tl.rank_methods(adata, report=False)
    return adata


@pytest.fixture
def ranked(original):
    return original.copy()


def find_matching_columns(adata, labels):
    return [name for name in adata.obs if list(map(str, adata.obs[name])) == list(map(str, labels))]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("column", ["loo_best", PICK, "loo_pca_ward_k7"])
def test_edited_labels_and_colors_survive(ranked, column, edit, call):
    ranked.obs[column] = edited_labels = EDITS[edit](ranked.obs[column])
    ranked.uns[f"{column}_colors"] = ["#123456"] * 8
    CALLS[call](ranked)
    assert ["#123456"] * 8 in [
        ranked.uns.get(f"{name}_colors") for name in find_matching_columns(ranked, edited_labels)
    ]


def test_warning_names_backup_column(ranked):
    for label, backup_column in [("first", "loo_best_edited"), ("second", "loo_best_edited_2")]:
        ranked.obs["loo_best"] = label
        with pytest.warns(UserWarning, match=f"now in adata.obs\\['{backup_column}'\\]"):
            scloo.tl.rank_methods(ranked, report=False)
    run_quick_validation(ranked, "pca_kmeans")
    assert ranked.obs.filter(like="edited").iloc[0].tolist() == ["first", "second"]


def test_custom_colors_survive(ranked):
    ranked.uns["loo_best_colors"] = ["red", "green", "blue"]
    scloo.tl.rank_methods(ranked, report=False)
    assert ranked.uns["loo_best_colors"] == ["red", "green", "blue"]
    run_quick_validation(ranked, "pca_kmeans")
    assert ranked.uns["loo_best_edited_colors"] == ["red", "green", "blue"]


def test_names_copied_by_ranking_count_as_edits(ranked):
    ranked.obs["loo_best"] = edited_labels = EDITS["renamed"](ranked.obs["loo_best"])
    scloo.tl.rank_methods(ranked, report=False)
    run_quick_validation(ranked, "pca_kmeans")
    assert find_matching_columns(ranked, edited_labels) == ["loo_best_edited"]


def test_subset_keeps_only_edited_columns(ranked):
    ranked.obs["loo_best"] = EDITS["merged"](ranked.obs["loo_best"])
    subset = ranked[:15:-1].copy()
    subset.obs_names = [f"new {name}" for name in subset.obs_names]
    run_quick_validation(subset, "pca_kmeans", sizes=2)
    assert list(subset.obs) == ["truth", "loo_best_edited", "loo_pca_kmeans_k2"]


@pytest.mark.parametrize("has_copy", [True, False])
@pytest.mark.parametrize("has_new_names", [True, False])
def test_shuffled_labels_are_rejected(ranked, has_new_names, has_copy):
    if has_new_names:
        ranked.obs_names = [f"new {name}" for name in ranked.obs_names]
    if not has_copy:
        del ranked.obsm["loo_labels"]
    if has_new_names and not has_copy:
        # Only format 1 can identify renamed cells without the label copy.
        entry = ranked.uns["loo"]
        entry["params"]["fingerprint"] = compute_fingerprint(ranked.obsm["loo_stability"])
        entry["clusters"] = entry["clusters"].drop(columns="checksum")
    for column in ("truth", "loo_pca_ward_k4"):
        ranked.obs[column] = EDITS["shuffled"](ranked.obs[column])
        with pytest.raises(ValueError, match="has changed"):
            scloo.get.clusters(ranked, column)
    assert "truth has changed" in scloo.get.report(ranked)
    assert scloo.get.clusters(ranked)["size"].tolist() == [20] * 3


def test_report_flags_edited_pick(ranked):
    ranked.obs["loo_best"] = EDITS["merged"](ranked.obs["loo_best"])
    assert "loo_best has changed" in scloo.get.report(ranked)


def test_prune_after_dropping_cells(ranked):
    subset = ranked[5:].copy()
    scloo.tl.prune(subset)
    scloo.tl.prune(ranked)
    assert list(subset.obs) == list(ranked.obs)
    assert "loo_pca_ward_k7" not in {*subset.obs, *subset.obsm["loo_stability"], *subset.obsm["loo_labels"]}


def test_consensus_and_independent_keep_edits():
    adata = make_gaussians([20, 20])
    other = make_gaussians([20, 20], seed=1)
    for _ in range(2):
        scloo.tl.consensus_cluster(adata, "pca_ward", sizes=2, n_resamples=10, progress=False)
        scloo.tl.validate_independent(adata, other, "truth")
        adata.obs["consensus_k2"] = other.obs["independent"] = "mine"
    assert set(adata.obs["consensus_k2_edited"]) == set(other.obs["independent_edited"]) == {"mine"}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("cells", [slice(None), slice(4, None)], ids=["all", "subset"])
def test_format_1_edits_survive(edit, cells):
    adata = anndata.read_h5ad(Path(__file__).parents[1] / "formats/format_1.h5ad")[cells].copy()
    adata.obs["loo_best"] = edited_labels = EDITS[edit](adata.obs["loo_best"])
    run_quick_validation(adata, "pca_ward")
    assert list(adata.obs.filter(like="edited")) == ["loo_best_edited"]
    assert "loo_best_edited" in find_matching_columns(adata, edited_labels)
