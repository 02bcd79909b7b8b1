import anndata
import numpy as np
import pytest
import scanpy as sc
from scipy import sparse

from scloo._utils.arrays import as_dense
from scloo.pp import log_normalize
from support.datasets import load_golden_input, read_dataset

LAYOUTS = [np.array, sparse.csr_matrix, sparse.csc_matrix, sparse.csr_array]


def make_adata_with_zero_genes(layout=np.array, dtype=np.float32):
    return anndata.AnnData(layout(np.insert(load_golden_input("toy")[0], [0, 500], 0, axis=1).astype(dtype)))


def capture_state(adata):
    layers = {name: as_dense(layer).tobytes() for name, layer in adata.layers.items()}
    return as_dense(adata.X).tobytes(), layers, list(adata.var), list(adata.obs), repr(dict(adata.uns)), adata.is_view


@pytest.mark.parametrize("dtype", [np.int64, np.uint16, np.float32, np.float64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_matches_paper_formula(layout, dtype):
    counts, logged, _ = load_golden_input("toy")
    adata = make_adata_with_zero_genes(layout, dtype)
    matrix_type = type(adata.X)
    assert log_normalize(adata) is None
    np.testing.assert_allclose(as_dense(adata.X), logged, rtol=1e-12 if dtype == np.float64 else 1e-6)
    np.testing.assert_array_equal(as_dense(adata.layers["counts"]), counts)
    assert (type(adata.X), adata.X.dtype) == (matrix_type, np.float64 if dtype == np.float64 else np.float32)
    assert adata.layers["counts"].dtype == dtype
    assert adata.uns["log1p"] == {"base": 2}
    assert not {"0", "501"} & set(adata.var_names)


def test_accepts_rpkm():
    adata = log_normalize(read_dataset("yan"), copy=True)
    np.testing.assert_allclose(as_dense(adata.X), load_golden_input("yan")[1], rtol=1e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("genes", [slice(None), slice(1, 400)], ids=["zero_genes", "no_zero_genes"])
def test_copy_and_view_do_not_mutate_original(layout, genes):
    adata = make_adata_with_zero_genes(layout)[:, genes].copy()
    adata.uns["log1p"] = {"base": None}
    original_state = capture_state(adata)
    view = adata[:30]
    expected = log_normalize(view, copy=True)
    assert view.is_view
    log_normalize(view)
    log_normalize(adata, copy=True)
    log_normalize(anndata.AnnData(adata.X))
    assert capture_state(view) == capture_state(expected)
    assert capture_state(adata) == original_state


@pytest.mark.parametrize("layout", [np.array, sparse.csr_matrix])
def test_empty_cell_stays_zero_and_is_excluded_from_mean(layout):
    counts, logged, _ = load_golden_input("toy")
    adata = anndata.AnnData(layout(np.insert(counts, 3, 0, axis=0)))
    with pytest.warns(UserWarning, match="zero counts"):
        log_normalize(adata)
    np.testing.assert_allclose(as_dense(adata.X), np.insert(logged, 3, 0, axis=0))


@pytest.mark.parametrize("layout", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("layer_layout", [np.array, sparse.csr_matrix])
def test_existing_counts_layer_must_equal_x(layout, layer_layout):
    adata = make_adata_with_zero_genes(layout)
    counts_copy = make_adata_with_zero_genes().X
    adata.layers["same"] = layer_layout(counts_copy)
    counts_copy[3, 3] += 1
    adata.layers["counts"] = layer_layout(counts_copy)
    original_state = capture_state(adata)
    with pytest.raises(ValueError, match="not overwritten.*counts_layer"):
        log_normalize(adata)
    assert capture_state(adata) == original_state
    log_normalize(adata, counts_layer="same")
    np.testing.assert_array_equal(as_dense(adata.layers["counts"]), np.delete(counts_copy, [0, 501], axis=1))


def test_rerun_requires_restored_counts():
    adata = log_normalize(make_adata_with_zero_genes(), copy=True)
    expected_state = capture_state(adata)
    with pytest.raises(ValueError, match="logged already"):
        log_normalize(adata)
    adata.X = adata.layers["counts"].copy()
    log_normalize(adata)
    assert capture_state(adata) == expected_state


@pytest.mark.parametrize("layout", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("transform", "message"),
    [(np.log1p, "logged"), (np.negative, "negative"), (np.zeros_like, "only zeros"), (lambda x: x * np.nan, "NaN")],
)
def test_invalid_values_raise_without_mutation(layout, transform, message):
    adata = anndata.AnnData(layout(transform(make_adata_with_zero_genes().X)))
    original_state = capture_state(adata)
    with pytest.raises(ValueError, match=message):
        log_normalize(adata)
    assert capture_state(adata) == original_state


def test_log1p_failure_does_not_mutate(monkeypatch):
    def raise_memory_error(*args, **kwargs):
        raise MemoryError

    monkeypatch.setattr(sc.pp, "log1p", raise_memory_error)
    adata = make_adata_with_zero_genes()
    original_state = capture_state(adata)
    with pytest.raises(MemoryError):
        log_normalize(adata)
    assert capture_state(adata) == original_state


def test_backed_empty_and_non_anndata_inputs_raise(tmp_path):
    make_adata_with_zero_genes().write_h5ad(tmp_path / "counts.h5ad")
    with pytest.raises(ValueError, match="to_memory"):
        log_normalize(anndata.read_h5ad(tmp_path / "counts.h5ad", backed="r"))
    with pytest.raises(ValueError, match="empty"):
        log_normalize(anndata.AnnData(shape=(3, 3)))
    with pytest.raises(TypeError, match="AnnData"):
        log_normalize(np.ones((3, 3)))
