import tracemalloc

import anndata
import numpy as np
import pytest
import scanpy as sc
from scipy import sparse

from scloo.pp import filter_variation

# Genes: constant; ratio too low; difference too low; at both thresholds; clipped to `floor`; all zero; above both.
VALUES = np.array([[9, 100, 1, 3, 0, 0, 0], [9, 299, 6, 9, 6.5, 0, 80], [9, 150, 2, 4, 0, 0, 0]], np.float32)
THRESHOLDS = {"min_fold_change": 3, "min_difference": 6}
EXPECTED_MASK = [False, False, False, True, False, False, True]


@pytest.mark.parametrize("layout", [np.array, sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize("base", ["linear", None, 2, 10])
def test_thresholds_apply_on_linear_scale(layout, base):
    adata = anndata.AnnData(VALUES.copy())
    if base != "linear":
        sc.pp.log1p(adata, base=base)
    adata.X = layout(adata.X)
    assert filter_variation(adata, **THRESHOLDS) is None
    assert adata.var["varies"].tolist() == EXPECTED_MASK
    filter_variation(adata, **THRESHOLDS, floor=0, key_added="no_floor")
    assert adata.var["no_floor"].tolist() == [False, False, False, True, True, False, True]


def test_layer_scale_is_inferred_or_explicit():
    adata = anndata.AnnData(VALUES.copy(), layers={"linear": VALUES, "small": VALUES / 20})
    sc.pp.log1p(adata)
    filter_variation(adata, **THRESHOLDS, layer="linear")
    filter_variation(adata, min_difference=0.3, floor=0.05, layer="small", logged=False, key_added="small")
    assert adata.var["varies"].tolist() == adata.var["small"].tolist() == EXPECTED_MASK


def test_subset_copy_and_views():
    adata = anndata.AnnData(VALUES)
    assert list(filter_variation(adata, **THRESHOLDS, subset=True, copy=True).var_names) == ["3", "6"]
    view = adata[:2]
    filter_variation(view, **THRESHOLDS)
    assert view.var["varies"].tolist() == EXPECTED_MASK
    assert (adata.n_vars, list(adata.var)) == (7, [])
    filter_variation(adata, **THRESHOLDS, subset=True)
    np.testing.assert_array_equal(adata.X, VALUES[:, EXPECTED_MASK])


def test_result_column_is_valid_mask_var():
    adata = anndata.AnnData(VALUES)
    filter_variation(adata, **THRESHOLDS)
    sc.pp.pca(adata, n_comps=1, mask_var="varies")
    assert (adata.varm["PCs"][:, 0] != 0).tolist() == EXPECTED_MASK


def test_sparse_input_is_not_densified():
    adata = anndata.AnnData(sparse.csr_matrix(sparse.eye(5000) * 50))
    tracemalloc.start()
    filter_variation(adata)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert adata.var["varies"].all()
    assert peak_bytes < 5000**2 / 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"min_fold_change": 0.5}, "min_fold_change"),
        ({"min_difference": np.nan}, "min_difference"),
        ({"floor": -1}, "floor"),
        ({"layer": "scale"}, "Did you mean 'scaled'"),
        ({"layer": "scaled"}, "negative"),
        ({"layer": "deep", "logged": True}, "logged=False"),
        ({"min_difference": 1000}, "No gene passes.*199"),
    ],
)
def test_invalid_input_raises_without_mutation(arguments, message):
    adata = anndata.AnnData(VALUES, layers={"scaled": VALUES - 1, "deep": VALUES * 100})
    with pytest.raises(ValueError, match=message):
        filter_variation(adata, subset=True, **arguments)
    assert (adata.n_vars, list(adata.var)) == (7, [])
