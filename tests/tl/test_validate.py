import functools
import re

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.mixture import GaussianMixture

import scloo
from support.blobs import compute_ari, make_cell_types
from support.datasets import read_dataset
from support.runs import assert_deep_equal, make_gaussians, run_quick_validation


def compute_ward_labels(values, size, n_pcs):
    scores = PCA(n_pcs, svd_solver="full").fit_transform(values)
    return hierarchy.fcluster(hierarchy.ward(scores), size, "maxclust")


def bin_by_first_gene(adata, size, rng):
    return pd.qcut(adata.X[:, 0], size, labels=False)


def test_paper_protocol_matches_naive_loop():
    adata = make_gaussians([12, 10, 8], n_genes=40, gap=4)
    scloo.tl.loo_validate(adata, "PHC", protocol="paper", sizes=[2, 5], n_pcs=5, reference="truth", progress=False)
    folds = [([i], [compute_ward_labels(np.delete(adata.X, i, axis=0), size, 5) for size in (2, 5)]) for i in range(30)]
    labels = [compute_ward_labels(adata.X, size, 5) for size in (2, 5)]
    expected = scloo.metrics.evaluate(adata.X, labels, folds=folds, reference=adata.obs["truth"]).drop(
        columns=["separation", "gap"]
    )
    assert expected["APN"].min() > 0
    np.testing.assert_allclose(adata.uns["loo"]["measures"][expected.columns], expected, atol=1e-9)


def test_leave_one_out_only_when_requested():
    adata = make_gaussians([20, 20], gap=3)
    blocks, leave_one_out = (
        run_quick_validation(adata, "pca_ward", n_folds=None, leave_out=count) for count in (None, 1)
    )
    for entry, expected in ((blocks, {("main", 8): 20}), (leave_one_out, {("main", 1): 40})):
        counts = entry["folds"].groupby(["kind", "n_removed"], observed=True)["fold"].nunique()
        assert counts.to_dict() == expected | {("reseed", 0): 1}
    assert (blocks["measures"]["stability"] < leave_one_out["measures"]["stability"]).all()


@pytest.mark.parametrize(
    ("space", "metric"), [("embedding", "euclidean"), ("expression", "manhattan"), ("expression", "correlation")]
)
def test_distances_use_requested_space_and_metric(space, metric):
    adata = make_gaussians([30, 30])
    table = run_quick_validation(adata, "pca_ward", space=space, metric=metric, n_pcs=3)["measures"]
    points = adata.X if space == "expression" else PCA(3, svd_solver="full").fit_transform(adata.X)
    expected = silhouette_score(points, adata.obs["loo_pca_ward_k3"], metric=metric)
    assert table.loc["loo_pca_ward_k3", "SW"] == pytest.approx(expected)


def test_default_sizes_follow_tree_levels():
    entry = run_quick_validation(make_gaussians([40] * 6), None, sizes=None)
    table = entry["measures"]
    assert set(table["method"]) == {"tree", "leiden", "pca_kmeans", "pca_ward"}
    assert 1 in entry["params"]["resolutions"]
    assert table.loc["loo_tree_r1", "n_clusters"] == 6
    ward_sizes, kmeans_sizes, tree_sizes = (
        set(table.loc[table["method"] == method, "n_clusters"]) for method in ("pca_ward", "pca_kmeans", "tree")
    )
    assert entry["params"]["tree_n_clusters"] == 6
    assert 6 in ward_sizes
    assert len(ward_sizes) <= 3
    assert ward_sizes == kmeans_sizes <= tree_sizes


def test_results_independent_of_n_jobs_and_method_order():
    """Use 5,000 cells: a race between two Leiden threads appears at this size, but not on small inputs."""
    serial = make_gaussians([2500, 2500], n_genes=6, gap=3)
    parallel = make_gaussians([2500, 2500], n_genes=6, gap=3)
    options = {"sizes": [3, 5], "resolutions": [0.3, 1], "n_folds": 6}
    run_quick_validation(serial, ["leiden", "pca_kmeans"], **options)
    run_quick_validation(parallel, ["pca_kmeans", "leiden"], **options, n_jobs=2)
    assert serial.uns["loo"]["measures"]["stability"].min() < 0.9
    assert_deep_equal(serial, parallel)


def test_result_depends_on_seed_and_not_on_other_methods():
    def compute_apn(methods, **options):
        measures = run_quick_validation(make_gaussians([60], gap=0), methods, sizes=[5], **options)["measures"]
        return measures.loc["loo_pca_kmeans_k5", "APN"]

    assert compute_apn(["pca_kmeans"]) == compute_apn(["pca_ward", "pca_kmeans", bin_by_first_gene])
    assert compute_apn(["pca_kmeans"]) != compute_apn(["pca_kmeans"], rng=1)
    assert compute_apn(["pca_kmeans"], rng=np.random.default_rng(3)) == compute_apn(
        ["pca_kmeans"], rng=np.random.default_rng(3)
    )


def test_reseed_stability_isolates_method_randomness():
    def assign_random_labels(adata, size, rng):
        return rng.integers(size, size=adata.n_obs)

    table = run_quick_validation(make_gaussians([90], gap=0), ["pca_ward", assign_random_labels], sizes=3)["measures"]
    assert table.loc["loo_pca_ward_k3", "stability"] < table.loc["loo_pca_ward_k3", "reseed_stability"] == 1
    assert table.loc["loo_assign_random_labels_k3", "reseed_stability"] < 0.4


def test_groupby_holds_out_groups_and_flags_group_specific_clusters():
    adata = make_gaussians([40, 40, 20])
    adata.obs["donor"] = ["a", "b"] * 40 + ["b"] * 20
    entry = run_quick_validation(adata, "pca_ward", sizes=3, groupby="donor", n_folds=None)
    assert entry["folds"].query("kind == 'main'")["n_removed"].tolist() == [40, 60]
    scloo.tl.rank_methods(adata)
    assert scloo.get.clusters(adata).query("from_one_group")[["size", "top_group"]].to_numpy().tolist() == [[20, "b"]]
    assert re.findall(r"cluster (\d)\D* in 1 of 2 donors", scloo.get.report(adata)) == [adata.obs["loo_best"].iloc[-1]]


def test_sklearn_estimators_are_accepted():
    adata = make_gaussians([30] * 3, n_genes=4)
    estimator = KMeans(n_init=2)
    run_quick_validation(
        adata, [estimator, GaussianMixture(), AgglomerativeClustering(), AgglomerativeClustering(linkage="average")]
    )
    names = ["kmeans", "gaussianmixture", *(f"agglomerativeclustering_linkage_{name}" for name in ("ward", "average"))]
    assert [compute_ari(adata, f"loo_{name}_k3") for name in names] == [1] * 4
    assert not hasattr(estimator, "labels_")


def test_function_receives_ordered_copy_of_fold():
    adata = make_gaussians([10, 10])
    received_names = []
    before = adata.X.copy()

    def overwrite_input(cells, size, rng):
        received_names.append(list(cells.obs_names))
        assert cells.X.any()
        cells.X[:] = 0
        return cells.obs["truth"].iloc[::-1]

    run_quick_validation(
        adata, {"custom": functools.partial(overwrite_input)}, sizes=[2, 3], leave_out=1, n_folds=None, n_reseeds=0
    )
    assert received_names[::2] == [list(adata.obs_names), *(list(adata.obs_names.delete(i)) for i in range(20))]
    np.testing.assert_array_equal(adata.X, before)
    assert list(adata.obs["loo_custom_k2"]) == list(adata.obs["truth"])


@pytest.mark.parametrize(
    ("make_labels", "message"),
    [
        (lambda n: np.zeros(n - 1), "one label per cell"),
        (lambda n: np.r_[np.nan, np.zeros(n - 1)], "no label for 1 cell"),
        (lambda n: None, "one label per cell"),
        (lambda n: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_invalid_function_error_names_method(make_labels, message):
    with pytest.raises((ValueError, RuntimeError), match=f"custom.*{message}"):
        run_quick_validation(make_gaussians([20]), {"custom": lambda adata, size, rng: make_labels(adata.n_obs)})


def test_fold_failure_does_not_affect_other_results():
    def require_first_cell(adata, size, rng):
        if "c0" not in adata.obs_names:
            raise RuntimeError("no first cell")
        return bin_by_first_gene(adata, size, rng)

    adata = make_gaussians([15, 15], gap=3)
    options = {"sizes": 2, "n_folds": 5}
    with pytest.warns(UserWarning, match="failing failed in 1 of 6 folds.*no first cell"):
        table = run_quick_validation(adata, {"pca_ward": "pca_ward", "failing": require_first_cell}, **options)[
            "measures"
        ]
    assert table["n_folds"].to_dict() == {"loo_failing_k2": 4, "loo_pca_ward_k2": 5}
    assert table["APN"].notna().all()
    expected = run_quick_validation(make_gaussians([15, 15], gap=3), "pca_ward", **options)["measures"]
    np.testing.assert_allclose(table[["AD", "APN", "stability"]].iloc[1:], expected[["AD", "APN", "stability"]])


def test_paper_protocol_skips_cidr_without_counts():
    adata = make_cell_types(n_per_type=10)
    del adata.layers["counts"]
    with pytest.warns(UserWarning, match="cidr is left out.*counts"):
        assert run_quick_validation(adata, None, protocol="paper", n_folds=2)["measures"]["method"].nunique() == 7
    with pytest.raises(ValueError, match="counts_layer"):
        run_quick_validation(adata, "cidr")


def test_run_summary_is_printed_once_with_progress(capsys):
    run_quick_validation(make_gaussians([20, 20]), "pca_ward")
    assert capsys.readouterr().err == ""
    run_quick_validation(make_gaussians([20, 20]), "pca_ward", progress=True)
    assert capsys.readouterr().err.count("Clustering 40 cells by pca_ward; then 4 folds with 8 cells out") == 1


@pytest.mark.parametrize("name", ["biase", "deng", "goolam", "pollen_300", "yan"])
def test_all_methods_run_on_paper_datasets(name):
    adata = read_dataset(name)
    scloo.pp.log_normalize(adata)
    options = {"protocol": "paper", "sizes": range(2, 8), "reference": "cell_type", "n_folds": 2}
    table = run_quick_validation(adata, None, **options)["measures"]
    scloo.tl.rank_methods(adata, measures="all")
    assert table["method"].nunique() == 8
    assert table[["AD", "APN", "SW", "BSI"]].notna().all(axis=None)
    assert table["ARI"].max() > 0.45
    assert adata.uns["loo"]["supported"]
