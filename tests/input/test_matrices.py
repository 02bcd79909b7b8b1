import anndata
import dask.array
import numpy as np
import pytest
import scanpy as sc
from scipy import sparse

import scloo
from support.blobs import compute_ari, make_cell_types, make_labeled_adata
from support.datasets import read_dataset
from support.runs import make_gaussians, run_quick_validation

NUMERIC_COLUMNS = ["n_clusters", "CN", "SW", "DI", "AD", "APN", "stability", "separation"]


def compute_measures(values, truth=None, **options):
    adata = make_labeled_adata(values, np.zeros(values.shape[0]) if truth is None else truth)
    return run_quick_validation(adata, **options)["measures"][NUMERIC_COLUMNS].to_numpy()


def make_read_only(values):
    values = values.copy()
    (values.data if sparse.issparse(values) else values).flags.writeable = False
    return values


def make_csr_with_duplicates(values):
    half = sparse.csr_matrix(values / 2)
    return sparse.csr_matrix((np.repeat(half.data, 2), np.repeat(half.indices, 2), 2 * half.indptr), half.shape)


VALUES = np.round(4 * make_cell_types(n_per_type=15).X * (np.random.default_rng(0).random((45, 60)) < 0.8))
CONVERTERS = {
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_matrix,
    "csr array": sparse.csr_array,
    "csc array": sparse.csc_array,
    "duplicate entries": make_csr_with_duplicates,
    "fortran": np.asfortranarray,
    "read-only": make_read_only,
    "read-only sparse": lambda values: make_read_only(sparse.csr_matrix(values)),
    "float32": lambda values: values.astype(np.float32),
    "float16": lambda values: values.astype(np.float16),
    "uint8": lambda values: values.astype(np.uint8),
    "sparse int64": lambda values: sparse.csr_matrix(values.astype(np.int64)),
    "dask": lambda values: dask.array.from_array(values, chunks=20),
    "large offset": lambda values: values + 1e8,
    "all-zero genes": lambda values: np.hstack([values, np.zeros((45, 5))]),
}


@pytest.mark.parametrize("space", ["embedding", "expression"])
@pytest.mark.parametrize("matrix_format", CONVERTERS)
def test_matrix_format_does_not_affect_measures(matrix_format, space):
    options = {"allow_counts": True, "space": space, "n_pcs": 10}
    np.testing.assert_allclose(
        compute_measures(CONVERTERS[matrix_format](VALUES), **options),
        compute_measures(VALUES, **options),
        rtol=1e-6,
        atol=1e-9,
    )


def test_layer_and_mask_select_values():
    expected = compute_measures(VALUES[:, :30] / 3)
    adata = make_labeled_adata(np.full((45, 60), np.nan), np.zeros(45))
    adata.layers["logged"] = sparse.csr_matrix(VALUES / 3)
    adata.var["highly_variable"] = np.arange(60) < 30
    for options in ({}, {"mask_var": "highly_variable"}, {"mask_var": np.arange(60) < 30}):
        np.testing.assert_allclose(
            run_quick_validation(adata, layer="logged", **options)["measures"][NUMERIC_COLUMNS], expected, atol=1e-9
        )
    all_genes = run_quick_validation(adata, layer="logged", mask_var=None)["measures"][NUMERIC_COLUMNS]
    np.testing.assert_allclose(all_genes, compute_measures(VALUES / 3), atol=1e-9)


@pytest.mark.parametrize("matrix_format", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nonfinite_values_raise(matrix_format, value):
    values = VALUES / 3
    values[3, 4] = value
    with pytest.raises(ValueError, match="adata.X holds 1 NaN or infinite"):
        compute_measures(matrix_format(values))


@pytest.mark.parametrize("matrix_format", ["csr", "float32", "uint8"])
def test_raw_counts_raise(matrix_format):
    with pytest.raises(ValueError, match="raw counts.*log1p.*allow_counts"):
        compute_measures(CONVERTERS[matrix_format](VALUES))


@pytest.mark.filterwarnings("ignore:Observation names are not unique", "ignore:Variable names are not unique")
def test_duplicates_and_empty_cell():
    adata = make_cell_types(n_per_type=10)[np.r_[:30, :30]].copy()
    adata.var_names = ["gene"] * adata.n_vars
    adata.X[0] = 0
    run_quick_validation(adata)
    scloo.tl.rank_methods(adata)
    assert compute_ari(adata, "loo_best") > 0.9
    with pytest.raises(ValueError, match="position 0, are constant"):
        run_quick_validation(adata, space="expression", metric="correlation")


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:There is no evidence")
@pytest.mark.parametrize(
    "values",
    [[[0.5, 0], [0.6, 0], [9, 1]], [[0.5], [0.7], [0.6], [0.8], [9.5], [9.1], [9.3], [9.2]]],
    ids=["3 cells", "1 gene"],
)
def test_minimal_inputs_run_with_defaults(values):
    adata = make_labeled_adata(np.array(values), np.array(values)[:, 0] > 5)
    scloo.tl.loo_validate(adata, n_pcs=100, progress=False)
    scloo.tl.rank_methods(adata)
    assert compute_ari(adata, "loo_pca_ward_k2") == 1
    # A single outlier does not form a cluster.
    assert list(adata.obs["loo_best"].value_counts()) == {3: [3], 8: [4, 4]}[len(values)]
    assert adata.obs.groupby("truth", observed=True)["loo_best"].nunique().eq(1).all()


def test_insufficient_data_raises():
    with pytest.raises(ValueError, match="at least 3"):
        compute_measures(VALUES[:2] / 3)
    with pytest.raises(ValueError, match="all the same"):
        compute_measures(np.full((20, 5), 0.5))
    with pytest.raises(ValueError, match="use_rep"):
        run_quick_validation(anndata.AnnData(obs=make_cell_types().obs))


@pytest.mark.parametrize("options", [{}, {"use_rep": "X_pca"}])
def test_embedding_does_not_require_x(options):
    source_adata = make_gaussians([20, 20, 20])
    adata = anndata.AnnData(obs=source_adata.obs, obsm={"X_pca": source_adata.X})
    run_quick_validation(adata, **options)
    assert compute_ari(adata, "loo_pca_ward_k3") == 1


@pytest.mark.parametrize("matrix_format", [np.asarray, sparse.csr_matrix])
def test_backed_matrix_is_read_lazily(matrix_format, tmp_path):
    adata = make_labeled_adata(matrix_format(VALUES / 3), np.zeros(45))
    adata.write_h5ad(tmp_path / "plain.h5ad")
    backed = anndata.read_h5ad(tmp_path / "plain.h5ad", backed="r")
    np.testing.assert_allclose(
        run_quick_validation(backed)["measures"][NUMERIC_COLUMNS], compute_measures(VALUES / 3), atol=1e-9
    )

    # Reading this X would raise, because it is all NaN.
    adata.X = matrix_format(np.full((45, 60), np.nan))
    adata.obsm["X_pca"] = VALUES / 3
    adata.write_h5ad(tmp_path / "embedded.h5ad")
    backed = anndata.read_h5ad(tmp_path / "embedded.h5ad", backed="r")
    assert run_quick_validation(backed)["params"]["use_rep"] == "X_pca"
    scloo.tl.rank_methods(backed)
    assert backed.isbacked
    with pytest.raises(ValueError, match="to_memory"):
        run_quick_validation(backed, copy=True)


def test_unlogged_values_raise():
    with pytest.raises(ValueError, match="does not look logged"):
        compute_measures(np.random.default_rng(0).lognormal(0, 2.5, (40, 60)))


def test_backed_view_raises(tmp_path):
    make_gaussians([20]).write_h5ad(tmp_path / "cells.h5ad")
    with pytest.raises(ValueError, match="to_memory"):
        run_quick_validation(anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")[:10])


@pytest.mark.parametrize("storage", [np.array, sparse.csr_matrix])
def test_empty_cells_warn_and_do_not_support_clusters(storage):
    adata = make_cell_types(200, n_types=1)
    adata.X[5:8] = 0
    adata.X = storage(adata.X)
    with pytest.warns(UserWarning, match="3 cell.* position 5, are zero"):
        run_quick_validation(adata, "pca_ward")
    with pytest.warns(UserWarning, match="no evidence"):
        scloo.tl.rank_methods(adata, report=False)
    assert not adata.uns["loo"]["supported"]


def test_variable_genes_of_logged_real_data_are_accepted():
    adata = read_dataset("fincher_planarian")
    sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    scloo.tl.loo_validate(adata, "pca_ward", sizes=2, n_folds=1, n_reseeds=0, progress=False)
    assert adata.uns["loo"]["params"]["n_genes"] == 2000


@pytest.mark.parametrize("n_decimals", [1, 2, 3, 4])
def test_rounded_logarithms_are_accepted(n_decimals):
    values = (
        np.log1p(np.random.default_rng(0).lognormal(np.linspace(-8, 5, 2000), 1, (60, 2000)))
        .round(n_decimals)
        .astype(np.float32)
    )
    adata = sc.AnnData(values)
    scloo.tl.loo_validate(adata, "pca_ward", sizes=2, n_folds=1, n_reseeds=0, progress=False)
    assert adata.obs["loo_pca_ward_k2"].nunique() == 2


def test_logged_values_with_a_tiny_minimum_are_accepted():
    values = np.log1p(np.random.default_rng(0).lognormal(np.linspace(-2, 5, 200), 1, (60, 200))).astype(np.float32)
    values[:30, 0] = 1e-30
    adata = sc.AnnData(values)
    scloo.tl.loo_validate(adata, "pca_ward", sizes=2, n_folds=1, n_reseeds=0, progress=False)
    assert adata.obs["loo_pca_ward_k2"].nunique() == 2
