import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import scloo
from scloo._resampling.fold import Dataset, Fold
from scloo._solvers.consensus import ConsensusMatrix
from scloo.methods import NMF
from scloo.methods._nmf import factorize_matrix
from support.blobs import compute_ari, make_cell_types
from support.datasets import load_golden_input, load_golden_output


@pytest.mark.parametrize("name", ["toy", "yan"])
def test_factorization_matches_r(name):
    golden = load_golden_output("nmf", name)
    logged = load_golden_input(name)[1]
    data = Dataset(n_cells=len(logged), genes=sparse.csr_array(logged))
    values = NMF()._make_gene_reduction(data).embed(Fold(data))
    np.testing.assert_array_equal(values, logged[:, golden["genes"]])

    weights = golden["H0"].T.copy()
    programs = golden["W0"].T.copy()
    factorize_matrix(values, weights, programs, 50)
    np.testing.assert_allclose(weights.T, golden["H50"], rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(programs.T, golden["W50"], rtol=1e-10, atol=1e-10)

    weights = golden["H0"].T.copy()
    programs = golden["W0"].T.copy()
    assert factorize_matrix(values, weights, programs, 2000) == golden["n_iter"]
    np.testing.assert_array_equal(weights.argmax(axis=1), golden["run_labels"] - 1)


@pytest.mark.parametrize("name", ["toy", "yan"])
def test_consensus_matches_r(name):
    golden = load_golden_output("nmf", name)
    runs = golden["ensemble_labels"] - 1
    matrix = ConsensusMatrix(runs, len(golden["H0"]), np.arange(runs.shape[1]), len(runs))
    assert adjusted_rand_score(matrix.labels, golden["seeds_labels"][0]) == 1
    assert matrix.compute_cophenetic_correlation() == pytest.approx(golden["seeds_cophenetic"][0], abs=1e-12)


def test_constant_consensus_has_nan_cophenetic_correlation():
    assert np.isnan(ConsensusMatrix(np.zeros((3, 5), int), 2, np.arange(5), 3).compute_cophenetic_correlation())


def test_nmf_reports_cophenetic_correlation():
    adata = make_cell_types(15)
    scloo.tl.loo_validate(adata, [NMF(n_runs=8), "ward"], sizes=[3, 5], n_folds=2, n_reseeds=0, progress=False)
    cophenetic = adata.uns["loo"]["measures"]["cophenetic"]
    assert compute_ari(adata, "loo_nmf_k3") == 1
    assert cophenetic["loo_nmf_k3"] == pytest.approx(1)
    assert cophenetic["loo_nmf_k5"] < cophenetic["loo_nmf_k3"] - 1e-6
    assert np.isnan(cophenetic["loo_pca_ward_k3"])


def test_scaled_values_raise():
    adata = make_cell_types(5)
    adata.X = adata.X - adata.X.mean(axis=0)
    with pytest.raises(ValueError, match="negative.*`layer`"):
        scloo.tl.loo_validate(adata, "nmf", sizes=2, progress=False)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rank", [1, 3, 4, 5, 12])
def test_update_matches_naive_with_empty_cell_and_gene(dtype, rank):
    rng = np.random.default_rng(0)
    values = np.pad(make_cell_types().X, ((0, 1), (0, 1)))
    weights = rng.random((91, rank))
    programs = rng.random((rank, 61))
    actual = [matrix.astype(dtype) for matrix in (values, weights, programs)]
    factorize_matrix(*actual, 30)
    for _ in range(30):
        weights = weights * ((values / (weights @ programs)) @ programs.T) / programs.sum(axis=1) + 1e-30
        programs = programs * (weights.T @ (values / (weights @ programs))) / weights.sum(axis=0)[:, None] + 1e-30
    np.testing.assert_allclose(actual[1] @ actual[2], weights @ programs, atol=1e-3)
