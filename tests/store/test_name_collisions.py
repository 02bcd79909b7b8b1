"""Cluster names and result keys stay unambiguous after dropping, renaming, merging and repeated checks."""

import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import DBSCAN

import scloo
from scloo._workflows.cluster_check import _apply_merges, _make_part_names
from support.runs import make_gaussians, run_quick_validation

PICK = "loo_pca_ward_k4"


def run_check(adata, column, **options):
    scloo.tl.check_clusters(adata, column, n_folds=1, n_jobs=1, progress=False, **options)


@pytest.fixture(autouse=True)
def close_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def original():
    adata = make_gaussians([40, 35, 30, 25])
    adata.obs["donor"] = ["x", "y"] * 65
    run_quick_validation(adata, "pca_ward", sizes=[2, 4], batch_key="donor")
    scloo.tl.rank_methods(adata, pick=PICK, report=False)
    run_check(adata, "truth", batch_key="donor", report=False)
    return adata


@pytest.mark.parametrize(("column", "candidate"), [("loo_best", None), (PICK, PICK), ("truth", "truth")])
@pytest.mark.parametrize("names", [["0", "1", "2"], ["1", "0", "1 (dropped)"], ["a", "A", "1"]], ids=str)
def test_dropped_cluster_keeps_distinct_name(original, column, candidate, names):
    adata = original[original.obs[column] != "1"].copy()
    adata.obs[column] = adata.obs[column].cat.rename_categories(names)
    dropped_name = "1 (dropped)" + " (dropped)" * ("1 (dropped)" in names)
    expected_names = [names[0], dropped_name, *names[1:]]
    table = scloo.get.verdicts(adata, column) if column == "truth" else scloo.get.clusters(adata, candidate)
    assert table["size_now"].to_dict() == dict(zip(expected_names, [40, 0, 30, 25], strict=True))
    cell_counts = scloo.get.replication(adata, candidate, values="n_cells").sum(axis=1)
    assert cell_counts.to_dict() == dict(zip(expected_names, [40, 35, 30, 25], strict=True))
    expected_markers = dict(zip(expected_names, ["g0", "", "g2", "g3"], strict=True))
    for row in scloo.get.borders(adata, candidate, n_markers=1).itertuples():
        expected = ("", "") if dropped_name in (row.a, row.b) else (expected_markers[row.a], expected_markers[row.b])
        assert (row.markers_a, row.markers_b) == expected


@pytest.mark.parametrize("name", ["summary", "tree", "replication", "cluster_stability", "clustree"])
def test_plots_use_current_names(original, name):
    adata = original[original.obs["loo_best"] != "1"].copy()
    adata.obs["loo_best"] = adata.obs["loo_best"].cat.rename_categories(["T, naive", "1", "2"])
    figure = getattr(scloo.pl, name)(adata, show=False).figure
    assert {"T, naive", "1 (dropped)"} <= {text.get_text() for text in figure.findobj(plt.Text)}


@pytest.mark.parametrize("swapped_column", [PICK, "loo_best"])
def test_requested_column_decides_swapped_names(original, swapped_column):
    adata = original.copy()
    adata.obs[swapped_column] = adata.obs[swapped_column].cat.rename_categories(["1", "0", "3", "2"])
    for column in (PICK, "loo_best"):
        assert scloo.get.clusters(adata, column)["size"].to_dict() == adata.obs[column].value_counts().to_dict()


def test_merged_and_renumbered_column_is_rejected(original):
    adata = original.copy()
    adata.obs["loo_best"] = adata.obs["loo_best"].astype(str).map({"0": "0", "1": "0", "2": "1", "3": "2"})
    with pytest.raises(ValueError, match=r"'loo_best'\] has changed"):
        scloo.get.borders(adata, "loo_best")


@pytest.mark.parametrize(
    ("names", "n_parts", "groups", "expected"),
    [
        (["A+B", "C", "A", "B+C"], [1, 1, 1, 1], [0, 0, 1, 1], ["A+B+C", "A+B+C", "A+B+C'", "A+B+C'"]),
        (["A", "A,0", "A,0'"], [2, 1, 1], [0, 1, 2, 3], ["A,0''", "A,1", "A,0", "A,0'"]),
        (["A", "B,0", "A+B"], [1, 1, 2], [0, 0, 1, 2], ["A+B,0'", "A+B,0'", "A+B,0", "A+B,1"]),
    ],
    ids=["two merges", "split", "merge and split"],
)
def test_generated_names_are_unique(names, n_parts, groups, expected):
    part_names = _make_part_names(names, n_parts)
    assert list(_apply_merges(np.arange(len(groups)), part_names, np.array(groups), names)) == expected


def test_report_lists_groups_of_checked_column(capsys):
    adata = make_gaussians([240])
    adata.obs["random"] = np.arange(240) % 8
    run_check(adata, "random")
    assert list(adata.obs["random_checked"].cat.categories) == ["0+1+2+3+4+5+6+7"]
    assert "Merge:     0 with 1, 2, 3, 4, 5, 6 and 7\n" in capsys.readouterr().out


def test_default_key_does_not_replace_check_of_other_column():
    adata = make_gaussians([20, 20])
    adata.obs["T/B"] = adata.obs["truth"]
    adata.obs["T_B"] = ["x", "y"] * 20
    run_check(adata, "T/B")
    with pytest.raises(ValueError, match="has checked"):
        scloo.get.verdicts(adata, "T_B")
    with pytest.raises(ValueError, match="holds the check of 'T/B'"):
        run_check(adata, "T_B")
    run_check(adata, "T_B", key_added="other")
    assert list(scloo.get.verdicts(adata, "T/B").index) == ["0", "1"]
    assert list(scloo.get.verdicts(adata, "T_B").index) == ["x", "y"]


@pytest.mark.parametrize("is_key_checked", [False, True])
def test_printed_calls_return_reported_check(capsys, is_key_checked):
    adata = make_gaussians([20, 20])
    run_check(adata, "truth", report=False)
    if is_key_checked:
        run_check(adata, "truth", key_added="second", report=False)
        run_check(adata, "second", report=False)
    adata.obsm["X_noise"] = np.random.default_rng(0).normal(size=(40, 5))
    run_check(adata, "truth", use_rep="X_noise", key_added="second")
    report = capsys.readouterr().out
    assert "Merge:     0 with 1" in report
    verdicts, borders = (eval(call, {"scloo": scloo, "adata": adata}) for call in re.findall(r"scloo.*?\)", report))
    assert list(verdicts["verdict"]) == ["merge", "merge"]
    assert list(borders["kind"]) == ["none"]
    assert list(scloo.get.verdicts(adata, "truth")["verdict"]) == ["keep", "keep"]


def test_column_with_several_custom_keys_is_ambiguous():
    adata = make_gaussians([20, 20])
    run_check(adata, "truth", key_added="first")
    run_check(adata, "truth", key_added="second", rng=7)
    with pytest.raises(ValueError, match=r"\['first', 'second'\]"):
        scloo.get.verdicts(adata, "truth")
    assert "random seed 7" in scloo.get.methods_text(adata, "truth", key="second")


def test_renaming_missing_label_adds_no_partner():
    adata = make_gaussians([20, 20])
    adata.obs["mine"] = pd.Categorical([""] * 2 + ["A"] * 18 + ["B"] * 20)
    run_check(adata, "mine")
    adata.obs["mine"] = adata.obs["mine"].cat.rename_categories({"": "unknown"})
    assert scloo.get.verdicts(adata, "mine")["partner"].isna().all()


@pytest.mark.parametrize("name", ["best", "ward_k2"])
def test_colliding_candidate_columns_are_rejected(name):
    with pytest.raises(ValueError, match="would both be stored"):
        run_quick_validation(make_gaussians([20, 20]), {"ward": "pca_ward", name: DBSCAN(eps=100)}, sizes=[2])
