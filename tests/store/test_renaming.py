"""Tables, reports and plots use the current cluster names."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import scloo
from support.runs import make_gaussians, run_quick_validation

PICK = "loo_pca_ward_k3"


@pytest.fixture
def ranked(request):
    adata = make_gaussians(getattr(request, "param", [15, 25, 40]))
    adata.obsm["X_umap"] = adata.X[:, :2].copy()
    run_quick_validation(adata, "pca_ward", sizes=[3, 5], compare="truth")
    scloo.tl.rank_methods(adata, report=False)
    return adata


@pytest.mark.parametrize("ranked", [[15, 25, 40], [15, 15, 15]], indirect=True, ids=["unequal", "equal"])
@pytest.mark.parametrize("column", [PICK, "loo_best"])
@pytest.mark.parametrize(
    "rename",
    [
        lambda labels: labels.cat.rename_categories(["T", "NK", "B"]),
        lambda labels: labels.cat.rename_categories(["2", "0", "1"]),
        lambda labels: labels.cat.reorder_categories(["2", "0", "1"]),
        lambda labels: labels.astype(str).map({"0": "T", "1": "NK", "2": "B"}),
    ],
    ids=["to types", "to other numbers", "reordered", "to text"],
)
def test_renamed_clusters_survive_reranking(ranked, column, rename):
    ranked.obs[column] = labels = rename(ranked.obs[column])
    scloo.tl.rank_methods(ranked, report=False)
    assert list(ranked.obs["loo_best"]) == list(labels)
    assert scloo.get.clusters(ranked)["size"].to_dict() == labels.value_counts().to_dict()
    names_by_size = sorted(labels.unique(), key=lambda name: -(labels == name).sum())
    assert " ".join(f"[{name}]" for name in names_by_size) in scloo.get.report(ranked)
    assert list(scloo.get.clusters(ranked).index) == list(labels.unique())
    plt.switch_backend("agg")
    embedding_ax, tree_ax, stability_ax, _ = scloo.pl.summary(ranked, show=False).axes
    assert sorted(tick.get_text() for tick in tree_ax.get_yticklabels()) == sorted(labels.unique())
    assert sorted(text.get_text() for text in embedding_ax.texts) == sorted(labels.unique())
    centers = pd.DataFrame(ranked.obsm["X_umap"]).groupby(np.asarray(labels)).median()
    for text in embedding_ax.texts:
        assert ((centers - text.get_position()) ** 2).sum(axis=1).idxmin() == text.get_text()
    assert len({bar.get_facecolor() for bar in stability_ax.patches}) == 3
    plt.close("all")


def test_merges_into_uses_current_names(ranked):
    before = scloo.get.clusters(ranked, "pca_ward_k5")["merges_into"]
    assert (before != "").any()
    ranked.obs["loo_pca_ward_k5"] = ranked.obs["loo_pca_ward_k5"].cat.rename_categories(lambda name: f"type {name}")
    after = scloo.get.clusters(ranked, "pca_ward_k5")["merges_into"]
    assert list(after) == [name and f"type {name}" for name in before]


def test_merge_rejected_in_candidate_but_ignored_in_best_column(ranked):
    merged = ranked.obs[PICK].astype(str).replace("1", "0")
    ranked.obs["loo_best"] = merged
    assert scloo.get.clusters(ranked)["size"].tolist() == [15, 25, 40]
    ranked.obs[PICK] = merged
    with pytest.raises(ValueError, match="has changed"):
        scloo.get.clusters(ranked)


def test_report_flags_overwritten_compare_column(ranked):
    assert "truth (3 clusters)" in scloo.get.report(ranked)
    ranked.obs["truth"] = np.arange(80) % 3
    assert "Yours:     truth has changed since it was measured" in scloo.get.report(ranked)


@pytest.mark.parametrize("first_column", [PICK, "loo_best"])
@pytest.mark.parametrize("second_column", [PICK, "loo_best"])
def test_latest_renaming_takes_precedence(ranked, first_column, second_column):
    for column, names in [(first_column, ["T", "NK", "B"]), (second_column, ["CD4", "NK", "B"])]:
        ranked.obs[column] = ranked.obs[column].cat.rename_categories(names)
        for _ in range(2):
            assert list(scloo.get.clusters(ranked).index) == names
            scloo.tl.rank_methods(ranked, report=False)
    other = make_gaussians([5, 5, 5], seed=1)
    scloo.tl.validate_independent(ranked, other)
    assert list(other.obs["independent"].unique()) == names


def test_renamed_clusters_match_after_renaming_cells(ranked):
    ranked.obs_names = [f"new {name}" for name in ranked.obs_names]
    ranked.obs[PICK] = ranked.obs[PICK].astype(str).map({"0": "T", "1": "NK", "2": "B"})
    assert scloo.get.clusters(ranked)["size"].to_dict() == {"T": 15, "NK": 25, "B": 40}
