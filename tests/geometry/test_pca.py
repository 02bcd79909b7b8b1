import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import pdist

from scloo._geometry import eigen, pca
from scloo._utils import size_thresholds


def assert_matches_refit(matrix, removed, n_comps):
    """Compare inner products of the scores, which are invariant to signs and to rotations within an eigenspace."""
    scores = pca.select_pca_solver(matrix).fit_transform_excluding(np.array(removed, np.int64), n_comps)
    kept = np.delete(matrix.toarray() if sparse.issparse(matrix) else matrix, removed, axis=0).astype(np.float64)
    left_vectors, singular_values, _ = np.linalg.svd(kept - kept.mean(axis=0), full_matrices=False)
    n_compared = scores.shape[1]
    assert n_compared == min(n_comps, len(kept) - 1, kept.shape[1])
    np.testing.assert_allclose(
        np.linalg.norm(scores, axis=0), singular_values[:n_compared], atol=1e-8 * singular_values[0]
    )
    # If the truncation splits a repeated eigenvalue, any basis of its eigenspace is valid.
    while (
        0 < n_compared < len(singular_values)
        and singular_values[n_compared - 1] - singular_values[n_compared] < 1e-6 * singular_values[0]
    ):
        n_compared -= 1
    expected = left_vectors[:, :n_compared] * singular_values[:n_compared]
    products = expected @ expected.T
    np.testing.assert_allclose(
        scores[:, :n_compared] @ scores[:, :n_compared].T, products, atol=1e-8 * singular_values[0] ** 2 / len(kept)
    )


def make_matrices(scale=1):
    rng = np.random.default_rng(0)
    n = 20 * scale
    wide = rng.normal(size=(2 * n, 10 * n))
    tall = rng.normal(size=(130 + n, n))
    return {
        "more genes": wide,
        "more cells": tall,
        "duplicate cells": np.vstack([wide[:n], wide[:n]]),
        "repeated eigenvalues": np.vstack([np.eye(n), -np.eye(n)]) * np.repeat([3, 1], [10, n - 10]),
        "low rank": rng.normal(size=(2 * n, 3)) @ rng.normal(size=(3, 3 * n)),
        "cell at the mean": np.vstack([wide.mean(axis=0), wide]),
        "float32": wide.astype(np.float32),
        "far from zero": 1e6 + tall,
        "sparse, more genes": sparse.csr_array(wide * (wide > 1)),
        "sparse, more cells": sparse.csr_array((wide * (wide > 1.6)).T),
    }


@pytest.mark.parametrize("name", make_matrices())
@pytest.mark.parametrize("removed", [[], [0], [7], [1, 5, 6, 30]], ids=str)
@pytest.mark.parametrize("n_comps", [10, 50])
def test_fold_pca_matches_float64_refit(name, removed, n_comps):
    assert_matches_refit(make_matrices()[name], removed, n_comps)


@pytest.fixture
def lanczos_dtypes(monkeypatch):
    """Record the dtype of each Lanczos call."""
    dtypes = []

    def record_lanczos(multiply, order, n_pairs, dtype):
        dtypes.append(dtype)
        return eigen.compute_eigenpairs_lanczos(multiply, order, n_pairs, dtype)

    monkeypatch.setattr(pca, "compute_eigenpairs_lanczos", record_lanczos)
    return dtypes


@pytest.mark.parametrize("limit", ["MAX_ORDER_CACHED_SCATTER", "MAX_ORDER_DENSE_EIGENSOLVER"])
@pytest.mark.parametrize("name", [name for name in make_matrices() if name != "float32"])
def test_iterative_solver_matches_refit(name, limit, lanczos_dtypes, monkeypatch):
    monkeypatch.setattr(size_thresholds, limit, 5)
    assert_matches_refit(make_matrices(scale=6)[name], [1, 5, 6, 30], 8)
    assert lanczos_dtypes == [np.float64]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["dense", "far from zero", "sparse"])
@pytest.mark.parametrize("shape", [(600, 800), (800, 600)], ids=["more genes", "more cells"])
def test_large_matrix_uses_lanczos_in_input_dtype(shape, kind, dtype, lanczos_dtypes):
    rng = np.random.default_rng(0)
    removed = np.arange(0, shape[0], 7)
    values = rng.normal(size=shape) + 0.3 * rng.normal(size=(shape[0], 8)) @ rng.normal(size=(8, shape[1]))
    values = {"dense": values, "far from zero": values + 1000, "sparse": values * (values > 1.5)}[kind].astype(dtype)
    scores = pca.select_pca_solver(sparse.csr_array(values) if kind == "sparse" else values).fit_transform_excluding(
        removed, 30
    )
    assert lanczos_dtypes == [dtype]

    kept = np.delete(values, removed, axis=0).astype(np.float64)
    left_vectors, singular_values, _ = np.linalg.svd(kept - kept.mean(axis=0), full_matrices=False)
    tolerance = 1e-3 if dtype is np.float32 else 1e-7
    np.testing.assert_allclose(np.linalg.norm(scores, axis=0), singular_values[:30], rtol=tolerance)
    np.testing.assert_allclose(pdist(scores), pdist(left_vectors[:, :30] * singular_values[:30]), rtol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lanczos_handles_exhausted_krylov_subspace(dtype, lanczos_dtypes):
    scales = np.repeat([3, 1], [20, 580])
    scores = pca.select_pca_solver((np.vstack([np.eye(600), -np.eye(600)]) * scales).astype(dtype)).fit_transform(50)
    assert lanczos_dtypes == [dtype]
    np.testing.assert_allclose(scores.T @ scores, np.diag(2 * scales[:50] ** 2), atol=1e-3)


@given(st.integers(0, 2**32 - 1), st.integers(4, 30), st.integers(1, 30), st.integers(1, 12))
def test_fold_pca_matches_refit_for_any_shape(seed, n_cells, n_genes, n_comps):
    rng = np.random.default_rng(seed)
    assert_matches_refit(rng.normal(size=(n_cells, n_genes)), [rng.integers(n_cells)], n_comps)


@pytest.mark.parametrize("n_cells", range(50, 70))
def test_pca_handles_tied_leading_eigenvalues(n_cells):
    assert_matches_refit(1.5 * np.eye(n_cells), [], 2)
