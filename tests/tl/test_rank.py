import numpy as np
import pytest

import scloo
from support.blobs import compute_ari, make_labeled_adata
from support.runs import assert_deep_equal, make_gaussians, run_quick_validation


@pytest.fixture(scope="module")
def validated():
    adata = make_gaussians([30, 30, 30, 15], gap=6)
    run_quick_validation(adata, sizes=range(2, 7), resolutions=[0.5, 0.6, 1, 3], reference="truth", compare="truth")
    return adata


@pytest.fixture
def adata(validated):
    return validated.copy()


def run_ranking(adata, **options):
    scloo.tl.rank_methods(adata, **options)
    return adata.uns["loo"]["ranking"]


@pytest.mark.parametrize("scheme", ["balanced", "importance", "winners"])
@pytest.mark.parametrize("distance", ["footrule", "kendall"])
def test_all_schemes_store_all_tables(adata, scheme, distance):
    ranking = run_ranking(adata, scheme=scheme, distance=distance)
    by_size = ranking["by_size"]
    candidates = ranking["candidates"]
    assert set(candidates.index) == set(adata.uns["loo"]["measures"].index)
    assert candidates["rank"].is_monotonic_increasing
    assert candidates.index[0] == adata.uns["loo"]["best"]
    assert not by_size.duplicated(["n_clusters", "method"]).any()
    assert by_size.groupby("n_clusters")["rank"].min().eq(1).all()
    for method, sizes in ranking["methods"]["first_at"].items():
        assert sizes == ", ".join(
            map(str, by_size["n_clusters"][(by_size["rank"] == 1) & (by_size["method"] == method)])
        )


def test_importance_selects_top_method_at_best_size(adata):
    ranking = run_ranking(adata, scheme="importance")
    top_ranked = ranking["by_size"].query("rank == 1")
    top_ranked = top_ranked[top_ranked["method"].isin(ranking["methods"].query("rank == 1").index)]
    size = ranking["sizes"].loc[top_ranked["n_clusters"], "rank"].idxmin()
    assert adata.uns["loo"]["best"] in set(top_ranked["candidate"][top_ranked["n_clusters"] == size])
    assert list(ranking["sizes"]["importance"]) == list(len(ranking["sizes"]) + 1 - ranking["sizes"]["rank"])


def test_importance_weights_methods_by_size_rank():
    adata = make_gaussians([20] * 3)
    table = run_quick_validation(adata, ["pca_ward", "pca_kmeans"])["measures"]
    table["SW"] = [0.9, 0.5, 0.1, 0.7, 0.6, 0.25]  # k-means at 2, 3, 4, then Ward
    ranking = run_ranking(adata, measures="SW")
    assert ranking["methods"].to_dict("list") == {"rank": [1, 2], "first_at": ["2", "3, 4"]}
    assert adata.uns["loo"]["best"] == "loo_pca_kmeans_k2"


@pytest.mark.parametrize(("measure", "direction"), [("AD", "idxmin"), ("ARI", "idxmax")])
def test_single_weighted_measure_selects_its_optimum(adata, measure, direction):
    values = adata.uns["loo"]["measures"].query("reclustered")[measure]
    for options in (
        {"measures": [measure, "APN"], "weights": {"APN": 0}},
        {"measures": [measure, "APN"], "weights": [1, 0]},
    ):
        run_ranking(adata, scheme="winners", **options)
        assert values[adata.uns["loo"]["best"]] == pytest.approx(values[getattr(values, direction)()])


def test_default_scheme_depends_on_arguments(adata):
    assert run_ranking(adata)["params"]["scheme"] == "balanced"
    assert run_ranking(adata, measures="adapted")["params"]["scheme"] == "importance"
    assert run_ranking(adata, weights={"igp": 2})["params"]["weights"].tolist() == [1, 1, 1, 1, 1, 2]


def test_identical_partitions_have_equal_rank():
    adata = make_gaussians([20] * 3)
    run_quick_validation(adata, {"b": "pca_ward", "a": "pca_ward"})
    ranking = run_ranking(adata, scheme="winners")
    assert ranking["by_size"]["rank"].eq(1).all()
    assert ranking["by_size"].groupby("n_clusters")["partition"].nunique().eq(1).all()
    assert ranking["methods"]["rank"].eq(1).all()


def test_user_labels_are_ranked_on_full_data_measures(adata):
    row = adata.uns["loo"]["measures"].loc["truth"]
    assert row["SW"] == pytest.approx(scloo.metrics.silhouette_width(adata.X, adata.obs["truth"]))
    assert np.isnan(row["APN"])
    assert "not reclustered" in run_ranking(adata)["candidates"].loc["truth", "note"]
    assert "truth" in set(run_ranking(adata, measures="conventional")["by_size"]["candidate"])
    scloo.tl.prune(adata)
    assert "truth" in adata.obs


def test_single_cluster_is_ranked_by_balanced_and_excluded_by_importance():
    adata = make_gaussians([30, 30], gap=6)
    run_quick_validation(adata, "leiden", resolutions=[1e-6, 0.5])
    assert adata.obs["loo_leiden_r1e-06"].nunique() == 1
    candidates = run_ranking(adata)["candidates"]
    assert list(candidates["note"].items()) == [("loo_leiden_r0.5", ""), ("loo_leiden_r1e-06", "")]
    assert list(candidates["rank"]) == [1, 2]
    assert run_ranking(adata, scheme="importance")["candidates"]["note"].to_dict() == {
        "loo_leiden_r0.5": "",
        "loo_leiden_r1e-06": "set aside: one cluster",
    }
    run_quick_validation(adata, "leiden", resolutions=1e-6)
    with pytest.warns(UserWarning, match="no evidence of discrete clusters"):
        run_ranking(adata)
    assert adata.obs["loo_best"].nunique() == 1


def test_undefined_measure_is_skipped_with_note(adata):
    adata.uns["loo"]["measures"].loc["loo_pca_ward_k4", "DI"] = np.nan
    ranking = run_ranking(adata, scheme="winners")
    assert ranking["candidates"].loc["loo_pca_ward_k4", "note"] == "ranked without DI"
    assert "loo_pca_ward_k4" in set(ranking["by_size"]["candidate"])


def test_nested_types_give_coarser_and_finer_alternatives():
    truth = np.repeat(np.arange(4), 50)
    values = np.random.default_rng(0).normal(size=(200, 10))
    values[:, 0] += 30 * (truth // 2)
    values[:, 1] += 9 * (truth % 2)
    adata = make_labeled_adata(values, truth)
    run_quick_validation(adata, "pca_ward", sizes=[2, 4, 8])
    ranking = run_ranking(adata)
    assert compute_ari(adata, "loo_best") == 1
    assert (ranking["coarser"], ranking["finer"], ranking["edge"]) == ("loo_pca_ward_k2", "loo_pca_ward_k8", "")


@pytest.mark.parametrize(("sizes", "edge"), [([2, 3], "finest"), ([5, 9], "coarsest"), ([5], "both")])
def test_selection_at_grid_boundary_is_reported(sizes, edge, capsys):
    adata = make_gaussians([20] * 4)
    run_quick_validation(adata, "pca_ward", sizes=sizes)
    assert run_ranking(adata)["edge"] == edge
    assert "edge of the range" in capsys.readouterr().out


def test_near_ties_report_ari():
    def mislabel_one_cell(adata, size, rng):
        return np.where(adata.obs_names == "c0", "1", adata.obs["truth"])

    adata = make_gaussians([250, 250])
    run_quick_validation(adata, ["pca_ward", mislabel_one_cell], sizes=[2, 3, 20])
    row = run_ranking(adata, scheme="balanced", measures="SW")["candidates"].loc["loo_mislabel_one_cell_k2"]
    assert adata.uns["loo"]["best"] == "loo_pca_ward_k2"
    assert row["near_tie"]
    assert row["ari_with_best"] == pytest.approx(compute_ari(adata, "loo_mislabel_one_cell_k2"))


def test_report_is_printed_unless_disabled(adata, capsys):
    run_ranking(adata, report=False)
    assert capsys.readouterr().out == ""
    run_ranking(adata)
    printed = capsys.readouterr().out
    assert printed.strip() == scloo.get.report(adata)
    assert f"the least stable is {scloo.get.clusters(adata)['stability'].idxmin()} " in printed
    lines = dict(line.split(":", 1) for line in printed.splitlines())
    assert len(printed.splitlines()) <= 10
    assert {"Pick", "Gaps", "Stability", "Doubt", "Choices", "Yours", "Next"} <= set(lines)
    assert f"{adata.uns['loo']['best']} ({adata.obs['loo_best'].nunique()} clusters)" in lines["Pick"]
    assert f"truth (4 clusters) agrees with the pick at {compute_ari(adata, 'loo_best'):.2f}" in lines["Yours"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "lo"}, "`key`.*'loo'"),
        ({"scheme": "balance"}, "`scheme`.*Did you mean 'balanced'"),
        ({"distance": "spearman"}, "`distance`"),
        ({"measures": ["SW", "APM"]}, "`measures`: 'APM'"),
        ({"measures": "chance"}, "`measures`"),
        ({"measures": []}, "`measures`"),
        ({"weights": {"ARI": 2}}, "`weights`"),
        ({"weights": {"SW": -1}}, "`weights`"),
        ({"weights": {"SW": "high"}}, "`weights`"),
        ({"weights": [1, 2]}, "`weights`"),
    ],
)
def test_invalid_arguments_raise_without_mutation(adata, validated, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run_ranking(adata, **options)
    assert_deep_equal(adata, validated)


def test_external_measures_require_reference():
    adata = make_gaussians([20, 20])
    run_quick_validation(adata, "pca_ward")
    with pytest.raises(ValueError, match="`reference`"):
        run_ranking(adata, measures="all")
