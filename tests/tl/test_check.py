import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import scloo
from support import datasets, scoring, simulate
from support.runs import assert_deep_equal, make_gaussians

QUICK_OPTIONS = {"n_folds": 3, "n_jobs": 1, "progress": False}


def run_check(adata, column="manual", **options):
    scloo.tl.check_clusters(adata, column, **QUICK_OPTIONS | {"report": False} | options)
    return scloo.get.verdicts(adata, column)


def make_mislabeled_adata():
    """Return labels with one type split at random, two types merged, one correct type and one singleton."""
    adata = simulate.simulate_cell_types([120, 70, 40, 60], n_genes=300)
    names = adata.obs["type"].map({"0": "A", "1": "lump", "2": "lump", "3": "right"}).to_numpy(object)
    names[np.flatnonzero(names == "A")[::2]] = "B"
    names[np.flatnonzero(names == "right")[0]] = "single"
    adata.obs["manual"] = pd.Categorical(names, ["right", "A", "unused", "B", "lump", "single"])
    return adata


@pytest.fixture(scope="module")
def _checked():
    adata = make_mislabeled_adata()
    run_check(adata)
    return adata


@pytest.fixture
def checked(_checked):
    return _checked.copy()


def test_verdicts_are_indexed_by_cluster_name(checked):
    table = scloo.get.verdicts(checked, "manual")
    flag_columns = ["flags", "parents", "not_assessed", "markers"]
    assert list(table.columns) == ["size", "stability", "verdict", "partner", *flag_columns, "reason"]
    assert list(table["size"].items()) == [("right", 59), ("A", 60), ("B", 60), ("lump", 110), ("single", 1)]
    assert table["verdict"].tolist() == ["keep", "merge", "merge", "split", "unsure"]
    assert table["partner"].dropna().to_dict() == {"A": "B", "B": "A"}
    assert table["reason"].str.fullmatch(r"[A-Z].*\.").all()
    assert " B" in table.loc["A", "reason"]
    assert "40 cells" in table.loc["lump", "reason"]
    assert "1 cell," in table.loc["single", "reason"]


def test_stability_is_high_for_type_and_low_for_random_half(checked):
    stability = scloo.get.verdicts(checked, "manual")["stability"]
    assert stability["right"] > 0.95
    assert stability[["A", "B"]].between(0.4, 0.6).all()


def test_checked_column_applies_verdicts(checked):
    expected = checked.obs["type"].map({"0": "A+B", "1": "lump,0", "2": "lump,1", "3": "right"}).astype(object)
    expected[checked.obs["manual"] == "single"] = "single"
    assert checked.obs["manual_checked"].tolist() == expected.tolist()
    assert list(checked.obs["manual_checked"].cat.categories) == ["right", "A+B", "lump,0", "lump,1", "single"]


def test_input_data_is_unchanged(checked):
    before = make_mislabeled_adata()
    pd.testing.assert_frame_equal(checked.obs.drop(columns="manual_checked"), before.obs)
    assert_deep_equal(checked.X, before.X)
    assert not checked.obsp


def test_verdicts_are_printed_unless_disabled(capsys):
    run_check(make_mislabeled_adata())
    assert capsys.readouterr().out == ""
    scloo.tl.check_clusters(make_mislabeled_adata(), "manual", **QUICK_OPTIONS)
    lines = dict(line.split(":", 1) for line in capsys.readouterr().out.splitlines())
    assert len(lines) <= 10
    for title, text in {"Keep": "right", "Merge": "A with B", "Split": "lump into 2", "Unsure": "single"}.items():
        assert text in lines[title]


def test_copy_does_not_mutate_input(checked):
    adata = make_mislabeled_adata()
    copied = scloo.tl.check_clusters(adata, "manual", copy=True, report=False, **QUICK_OPTIONS)
    assert_deep_equal(adata, make_mislabeled_adata())
    pd.testing.assert_frame_equal(scloo.get.verdicts(copied, "manual"), scloo.get.verdicts(checked, "manual"))


def test_key_added_names_column(checked):
    adata = make_mislabeled_adata()
    run_check(adata, key_added="fixed")
    assert "manual_checked" not in adata.obs
    assert adata.obs["fixed"].tolist() == checked.obs["manual_checked"].tolist()
    pd.testing.assert_frame_equal(scloo.get.verdicts(adata, "fixed"), scloo.get.verdicts(checked, "manual"))


@pytest.mark.parametrize("key", ["manual", "type"])
def test_user_column_is_not_overwritten(key):
    adata = make_mislabeled_adata()
    with pytest.raises(ValueError, match=key):
        run_check(adata, key_added=key)
    assert_deep_equal(adata, make_mislabeled_adata())


def test_existing_results_are_unchanged(checked):
    scloo.tl.loo_validate(checked, "tree", n_reseeds=0, **QUICK_OPTIONS)
    scloo.tl.rank_methods(checked, report=False)
    before = checked.copy()
    run_check(checked, "type")
    with pytest.raises(ValueError, match="another result"):
        run_check(checked, "type", key_added="loo")
    pd.testing.assert_frame_equal(checked.obs[before.obs.columns], before.obs)
    for key in ("loo", "manual_checked"):
        assert_deep_equal(checked.uns[key], before.uns[key])
    assert scloo.get.report(checked) == scloo.get.report(before)


def test_edited_checked_column_is_preserved_on_rerun(checked):
    checked.obs["manual_checked"] = checked.obs["manual_checked"].cat.rename_categories({"lump,1": "NK"})
    edited = checked.obs["manual_checked"].copy()
    with pytest.warns(UserWarning, match="manual_checked"):
        run_check(checked)
    assert any(column.tolist() == edited.tolist() for _, column in checked.obs.items())


def test_verdicts_accept_renamed_and_reject_changed_labels(checked):
    checked.obs["manual"] = checked.obs["manual"].cat.rename_categories({"B": "naive"})
    assert scloo.get.verdicts(checked, "manual")["partner"].dropna().to_dict() == {"A": "naive", "naive": "A"}
    checked.obs["manual"] = checked.obs["type"]
    with pytest.raises(ValueError, match="has changed"):
        scloo.get.verdicts(checked, "manual")
    assert set(run_check(checked)["verdict"]) == {"keep"}


def test_unchecked_column_error_names_check_clusters(checked):
    with pytest.raises(ValueError, match="check_clusters"):
        scloo.get.verdicts(checked, "type")


def test_check_round_trip(checked, tmp_path):
    checked.write_h5ad(tmp_path / "cells.h5ad")
    loaded = anndata.read_h5ad(tmp_path / "cells.h5ad")
    for get_table in (scloo.get.verdicts, scloo.get.borders):
        pd.testing.assert_frame_equal(get_table(loaded, "manual"), get_table(checked, "manual"))
    assert scloo.get.methods_text(loaded, "manual") == scloo.get.methods_text(checked, "manual")


def test_unlabeled_cells_are_ignored():
    adata = make_gaussians([60, 60, 40])
    adata.obs["manual"] = adata.obs["truth"].where((adata.obs["truth"] != "2") & (np.arange(160) % 3 > 0))
    table = run_check(adata)
    assert table["size"].to_dict() == {"0": 40, "1": 40}
    assert set(table["verdict"]) == {"keep"}
    assert table["stability"].min() > 0.95
    assert adata.obs["manual_checked"].isna().equals(adata.obs["manual"].isna())


@pytest.mark.parametrize("values", [[10, 2], [True, False], ["a/b", "β $1"]])
def test_label_dtypes(values):
    adata = make_gaussians([30, 20])
    adata.obs["manual"] = np.repeat(values, [30, 20])
    assert run_check(adata)["size"].to_dict() == {str(values[0]): 30, str(values[1]): 20}
    assert adata.obs["manual_checked"].tolist() == adata.obs["manual"].map(str).tolist()


@pytest.mark.parametrize(("sizes", "expected"), [([120], ["all"]), ([60, 40, 20], ["all,0", "all,1", "all,2"])])
def test_single_label_is_kept_or_split(sizes, expected):
    adata = make_gaussians(sizes)
    adata.obs["manual"] = "all"
    assert run_check(adata)["verdict"].item() == ("keep" if len(sizes) == 1 else "split")
    assert adata.obs["manual_checked"].tolist() == np.repeat(expected, sizes).tolist()


def test_split_names_avoid_existing_labels():
    adata = make_gaussians([50, 40, 30])
    adata.obs["manual"] = np.where(adata.obs["truth"] == "2", "T,0", "T")
    run_check(adata)
    assert adjusted_rand_score(adata.obs["truth"], adata.obs["manual_checked"]) == 1
    assert set(adata.obs["manual_checked"][adata.obs["truth"] == "2"]) == {"T,0"}


@pytest.mark.parametrize("shape", ["line", "branch", "atlas"])
def test_pick_is_kept_with_its_stability(shape):
    adata = (
        simulate.simulate_atlas(12, 3) if shape == "atlas" else simulate.simulate_trajectory(shape, 300, n_genes=200)
    )
    with warnings.catch_warnings(action="ignore"):
        scloo.tl.loo_validate(adata, n_jobs=1, progress=False)
        scloo.tl.rank_methods(adata, pick="tree_r1", report=False)
    adata.obs["manual"] = adata.obs["loo_best"]
    table = run_check(adata, n_folds=None)
    assert set(table["verdict"]) == {"keep"}
    np.testing.assert_allclose(table["stability"], scloo.get.clusters(adata)["stability"])
    assert scloo.get.ranking(adata)["stability"].iloc[0] == pytest.approx(table["stability"].mean())


def test_part_merges_with_other_cluster_and_is_reported(capsys):
    adata = make_gaussians([100, 100])
    adata.obs["manual"] = np.where(np.arange(200) < 140, "A", "B")
    assert run_check(adata, report=True)["verdict"].tolist() == ["split", "merge"]
    assert adata.obs["manual_checked"].tolist() == ["A,0"] * 100 + ["A,1+B"] * 100
    assert "Merge:     part of A with B\n" in capsys.readouterr().out


def make_scattered_adata():
    adata = make_gaussians([120, 100, 80])
    adata.obs["manual"] = adata.obs["truth"].astype(str).mask(np.arange(300) % 11 == 0, "-1")
    adata.obs["donor"] = ["a", "b"] * 150
    return adata


def test_scattered_label_is_no_population():
    adata = make_scattered_adata()
    table = run_check(adata, batch_key="donor")
    assert table["verdict"].to_dict() == {"-1": "unsure", "0": "keep", "1": "keep", "2": "keep"}
    assert "scattered" in table.loc["-1", "reason"]
    assert set(scloo.get.borders(adata, "manual")["kind"]) == {"gap"}
    assert adata.obs["manual_checked"].tolist() == adata.obs["manual"].tolist()
    assert len(scloo.pl.tree(adata, "manual", show=False).get_yticks()) == 3
    assert "scattered" in scloo.get.html_report(adata, column="manual")


@pytest.mark.parametrize("unassigned", [-1, "-1", ["-1", "Unknown"]])
def test_unassigned_labels_count_as_missing_and_are_preserved(unassigned):
    adata = make_scattered_adata()
    adata.obs["missing"] = adata.obs["manual"].mask(adata.obs["manual"] == "-1")
    pd.testing.assert_frame_equal(run_check(adata, unassigned=unassigned, report=True), run_check(adata, "missing"))
    assert adata.obs["manual_checked"].tolist() == adata.obs["manual"].tolist()


@pytest.mark.parametrize("unassigned", ["Unknown", ["-1", "0", "1", "2"]])
def test_invalid_unassigned_raises(unassigned):
    with pytest.raises(ValueError, match="unassigned"):
        run_check(make_scattered_adata(), unassigned=unassigned)


@pytest.mark.parametrize("n_clusters", [2, 5])
def test_kmeans_partition_of_noise_is_merged_and_unstable(n_clusters):
    adata = make_gaussians([400], n_genes=30)
    adata.obs["manual"] = KMeans(n_clusters, n_init=1, random_state=0).fit_predict(adata.X)
    table = run_check(adata)
    assert set(table["verdict"]) == {"merge"}
    assert adata.obs["manual_checked"].nunique() == 1
    assert table["stability"].max() < 0.6


def test_merge_partners_with_200_clusters():
    rng = np.random.default_rng(0)
    types = np.repeat(np.arange(100), 20)
    adata = anndata.AnnData(obsm={"X_latent": rng.normal(0, 2.5, (100, 20))[types] + rng.normal(size=(2000, 20))})
    adata.obs["manual"] = [f"{cell_type}{'ab'[cell % 2]}" for cell, cell_type in enumerate(types)]
    table = run_check(adata, n_folds=2)
    assert len(table) == 200
    assert (table["partner"].str[:-1] == table.index.str[:-1]).mean() >= 0.9
    assert (pd.crosstab(adata.obs["manual_checked"], types) > 0).sum(axis=1).max() == 1


def test_check_statistics_match_validation():
    adata = make_gaussians([90, 70, 50], gap=5)
    scloo.tl.loo_validate(adata, ["tree", "leiden"], n_reseeds=0, **QUICK_OPTIONS)
    for candidate in ("loo_tree_r1", "loo_leiden_r2.5"):
        n_clusters = adata.obs[candidate].nunique()
        adata.obs["manual"] = [f"type {n_clusters - int(label):02}" for label in adata.obs[candidate]]
        expected = scloo.get.clusters(adata, candidate)
        actual = run_check(adata)[::-1]
        assert expected["stability"].min() < 1
        np.testing.assert_allclose(actual[["size", "stability"]], expected[["size", "stability"]], rtol=1e-6)
        expected, actual = (scloo.get.borders(adata, name) for name in (candidate, "manual"))
        columns = ["kind", "strength", "deviations", "depth", "pvals_adj"]
        pd.testing.assert_frame_equal(actual[columns], expected[columns])


def test_cluster_stability_is_equal_across_candidates():
    adata = make_gaussians([200, 100, 25], gap=7)
    scloo.tl.loo_validate(adata, sizes=[3, 4, 8], resolutions=[0.1, 1, 2.5], n_reseeds=0, **QUICK_OPTIONS)
    stabilities_by_members = {}
    for candidate in scloo.get.measures(adata).index:
        for name, stability in scloo.get.clusters(adata, candidate)["stability"].items():
            stabilities_by_members.setdefault((adata.obs[candidate] == name).to_numpy().tobytes(), []).append(stability)
    assert max(map(len, stabilities_by_members.values())) > 3
    assert max(map(np.ptp, stabilities_by_members.values())) < 1e-6


def test_split_clusters_are_not_merged_on_recheck():
    adata = scoring.prepare_dataset(datasets.get_dataset_path("baron_mouse"))[0]
    sc.tl.leiden(adata, flavor="igraph", n_iterations=2)
    for column in ("leiden", "leiden_checked"):
        scloo.tl.check_clusters(adata, column, n_folds=1, progress=False, report=False)
    assert "split" in set(scloo.get.verdicts(adata, "leiden")["verdict"])
    assert "merge" not in set(scloo.get.verdicts(adata, "leiden_checked")["verdict"])


def test_random_halves_of_bimodal_type_are_merged():
    adata = make_gaussians([100, 100, 100])
    is_first_half = np.random.default_rng(0).random(300) < 0.5
    adata.obs["manual"] = np.where(adata.obs["truth"].astype(int) == 2, "C", np.where(is_first_half, "A", "B"))
    scloo.tl.check_clusters(adata, "manual", n_folds=1, progress=False, report=False)
    verdicts = scloo.get.verdicts(adata, "manual")
    assert verdicts["verdict"].tolist() == ["merge", "merge", "keep"]
    assert "2 distinct groups" in verdicts.loc["A", "reason"]
    assert adjusted_rand_score(adata.obs["truth"], adata.obs["manual_checked"]) == 1
