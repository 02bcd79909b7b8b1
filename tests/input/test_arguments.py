import re

import numpy as np
import pandas as pd
import pytest
from sklearn.cluster import KMeans

import scloo
from support.runs import assert_deep_equal, make_gaussians, run_quick_validation

EXTERNAL_MEASURES = ["ARI", "BHI", "BSI"]
CODES = np.repeat([0, 1], 20)


def compute_measures_with_reference(labels):
    adata = make_gaussians([20, 20], gap=3)
    adata.obs["known"] = labels
    return run_quick_validation(adata, "pca_ward", reference="known")["measures"]


@pytest.mark.parametrize(
    "labels",
    [
        CODES.astype(bool),
        CODES * 1.5,
        pd.array(CODES, "Int64"),
        np.array(["T", "B"])[CODES],
        pd.Categorical.from_codes(2 * CODES, ["a", "unused", "b"]),
        np.array([1, "x"], object)[CODES],
    ],
    ids=["bool", "float", "nullable", "text", "unused category", "mixed"],
)
def test_reference_dtype_does_not_affect_measures(labels):
    np.testing.assert_allclose(
        compute_measures_with_reference(labels)[EXTERNAL_MEASURES],
        compute_measures_with_reference(CODES)[EXTERNAL_MEASURES],
    )


@pytest.mark.parametrize("missing", [None, np.nan, "", "nan", "<NA>"])
def test_unlabeled_cells_excluded_only_from_external_measures(missing):
    adata = make_gaussians([20, 20], gap=3)
    labels = CODES.astype(str).astype(object)
    labels[::4] = missing
    labels[1] = "alone"
    adata.obs["known"] = labels
    table = run_quick_validation(adata, "pca_ward", reference="known")["measures"]
    is_labeled = np.arange(40) % 4 > 0
    expected = scloo.metrics.adjusted_rand_index(adata.obs["loo_pca_ward_k2"][is_labeled], labels[is_labeled])
    assert table.loc["loo_pca_ward_k2", "ARI"] == pytest.approx(expected)
    assert table[EXTERNAL_MEASURES].notna().all(axis=None)
    assert_deep_equal(table[["SW", "APN"]], compute_measures_with_reference(CODES)[["SW", "APN"]])


def test_ambiguous_reference_warns_and_constant_reference_raises():
    with pytest.warns(UserWarning, match="differ only in case or spaces"):
        compute_measures_with_reference(np.array(["T cell", "t cell "])[CODES])
    with pytest.raises(ValueError, match="`reference`.*1 group"):
        compute_measures_with_reference("all")


@pytest.mark.parametrize(
    "sizes", [[5, 2, 5], np.array([2, 5]), range(2, 6, 3), {2, 5}, (2.0, 5.0), pd.Series([5, 2]), iter([2, 5])]
)
def test_sizes_accepts_any_iterable(sizes):
    assert list(run_quick_validation(make_gaussians([20]), "Ward", sizes=sizes)["measures"].index) == [
        "loo_pca_ward_k2",
        "loo_pca_ward_k5",
    ]


def test_resolution_names_ignore_rounding_error():
    table = run_quick_validation(make_gaussians([20]), "leiden", resolutions=[0.1 * 3, np.float32(0.3), 1])["measures"]
    assert list(table.index) == ["loo_leiden_r0.3", "loo_leiden_r1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "liden"}, "Did you mean 'leiden'"),
        ({"methods": []}, "`methods` is empty"),
        ({"methods": [3]}, "`methods`"),
        ({"methods": [KMeans]}, "instance"),
        ({"methods": [lambda *_: 0, lambda *_: 1]}, "dictionary"),
        ({"methods": {"a/b": "ward", "a_b": "kmeans"}}, "differ only in slashes"),
        ({"methods": "ward", "resolutions": 1}, "`resolutions` is for graph methods"),
        ({"protocol": "Paper"}, "`protocol`"),
        ({"sizes": 1}, "`sizes`"),
        ({"sizes": 2.5}, "`sizes`"),
        ({"sizes": "3"}, "`sizes`"),
        ({"sizes": []}, "`sizes`"),
        ({"sizes": 33}, r"max\(`sizes`\)=33 must be <=.*fold \(32\)"),
        ({"resolutions": [0]}, "`resolutions`"),
        ({"resolutions": [np.nan]}, "`resolutions`"),
        ({"reference": "trut"}, "Did you mean 'truth'"),
        ({"reference": CODES}, "`reference` must name a column"),
        ({"compare": "gaps"}, "`compare`.*no value for 1 cell"),
        ({"groupby": "gaps"}, "`groupby`.*no value for 1 cell"),
        ({"groupby": "same"}, "`groupby`"),
        ({"groupby": "truth", "leave_out": 2}, "only one"),
        ({"layer": "logged"}, "`layer`"),
        ({"counts_layer": "raw"}, "`counts_layer`"),
        ({"mask_var": "variable"}, "`mask_var`"),
        ({"mask_var": [0, 1]}, "`mask_var`"),
        ({"mask_var": np.zeros(20, bool)}, "`mask_var` selects no gene"),
        ({"use_rep": "X_scvi"}, "`use_rep`"),
        ({"use_rep": "X", "n_pcs": 21}, "`n_pcs`"),
        ({"n_pcs": 0}, "`n_pcs`"),
        ({"neighbors_key": "harmony"}, "`neighbors_key`"),
        ({"space": "genes"}, "`space`"),
        ({"metric": "euclidian"}, "Did you mean 'euclidean'"),
        ({"leave_out": 0}, "`leave_out`"),
        ({"leave_out": 1.0}, "`leave_out`"),
        ({"leave_out": 39}, "`leave_out`"),
        ({"n_folds": 0}, "`n_folds`"),
        ({"n_jobs": 0}, "`n_jobs`"),
        ({"rng": "seed"}, "`rng`"),
        ({"key_added": "a/b"}, "`key_added`"),
    ],
    ids=lambda value: re.sub(r" at 0x\w+", "", str(value)),
)
def test_invalid_arguments_raise_without_mutation(options, message):
    adata = make_gaussians([20, 20])
    adata.obs["gaps"] = np.r_[np.nan, CODES[1:]]
    adata.obs["same"] = "one"
    original = adata.copy()
    with pytest.raises((ValueError, TypeError), match=message):
        scloo.tl.loo_validate(adata, **options, progress=False)
    assert_deep_equal(adata, original)


@pytest.mark.parametrize("method", ["pca_ward", "tsne_kmeans", "pcareduce_s", "raceid", "cidr"])
def test_cell_limit_error_suggests_alternative(method):
    with pytest.raises(ValueError, match=f"{method} takes at most .* 'leiden'"):
        run_quick_validation(make_gaussians([20_001], n_genes=2), method)


@pytest.mark.parametrize("argument", ["reference", "groupby", "compare"])
def test_continuous_column_raises(argument):
    adata = make_gaussians([100])
    adata.obs["depth"] = adata.X[:, 0]
    with pytest.raises(ValueError, match=f"`{argument}`.*column of groups"):
        run_quick_validation(adata, **{argument: "depth"})
