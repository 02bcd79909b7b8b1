import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse

import scloo
from scloo._input.markers import MarkerStatistics
from scloo._input.matrices import check_not_counts
from scloo._utils.mixed_normalization import find_mixed_normalization
from scloo._utils.value_scales import find_unlogged_cells
from support.datasets import read_dataset

CELL_COUNT = 300


def simulate_counts(seed, gene_count=200, depths=(100, 400)):
    """Return counts of two types with mean `depths`. Genes 0 to 9 mark the first type, and 10 to 19 the second."""
    rng = np.random.default_rng(seed)
    types = np.arange(CELL_COUNT) % 2
    means = rng.lognormal(0, 1, gene_count) * np.where(np.arange(gene_count) // 10 == types[:, None], 6, 1)
    totals = np.array(depths)[types] * rng.lognormal(0, 0.3, CELL_COUNT)
    return rng.poisson(means * (totals / means.sum(axis=1))[:, None] * rng.gamma(5, 0.2, means.shape)).astype(float)


def normalize(counts, target_sum=None):
    totals = counts.sum(axis=1, keepdims=True)
    return counts / totals * (target_sum or np.median(totals))


def log_normalize(counts):
    return np.log1p(normalize(counts))


def subtract_ambient(counts):
    return np.maximum(counts - np.random.default_rng(0).uniform(0, 0.3, counts.shape), 0)


def replace_first_sample(values, sample_values):
    return np.vstack([sample_values[:60], values[60:]])


def standardize(values):
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)


def compute_residuals(counts):
    expected = np.outer(counts.sum(axis=1), counts.mean(axis=0)) / counts.sum(axis=1).mean() + 1e-9
    return (counts - expected) / np.sqrt(expected)


UNLOGGED = {
    "normalized": normalize,
    "proportions": lambda counts: normalize(counts, 1),
    "corrected": subtract_ambient,
    "corrected_normalized": lambda counts: normalize(subtract_ambient(counts)),
    "raw_sample": lambda counts: replace_first_sample(log_normalize(counts), counts),
    "normalized_sample": lambda counts: replace_first_sample(log_normalize(counts), normalize(counts)),
    "corrected_sample": lambda counts: replace_first_sample(log_normalize(counts), subtract_ambient(counts)),
}
LOGGED = {
    "log1p": log_normalize,
    "log2_cpm": lambda counts: np.log2(1 + normalize(counts, 1e6)),
    "log2_raw": lambda counts: np.log2(1 + counts),
    "corrected": lambda counts: log_normalize(subtract_ambient(counts)),
    "rounded": lambda counts: log_normalize(counts).round(2),
    "arcsinh": lambda counts: np.arcsinh(counts / 5),
    "scaled": lambda counts: standardize(log_normalize(counts)),
    "scaled_uncentered": lambda counts: log_normalize(counts) / (log_normalize(counts).std(axis=0) + 1e-9),
    "residuals": compute_residuals,
}


@pytest.mark.parametrize("gene_count", [40, 200])
@pytest.mark.parametrize("name", UNLOGGED)
def test_unlogged_values_raise(name, gene_count):
    for seed, container in enumerate([np.asarray, sparse.csr_array]):
        values = container(UNLOGGED[name](simulate_counts(seed, gene_count)).astype(np.float32))
        with pytest.raises(ValueError, match="different scales" if "sample" in name else "does not look logged"):
            check_not_counts(values, "adata.X")


@pytest.mark.parametrize("gene_count", [40, 200])
@pytest.mark.parametrize("name", LOGGED)
def test_logged_values_have_no_unlogged_cells(name, gene_count):
    for seed in range(3):
        assert not find_unlogged_cells(LOGGED[name](simulate_counts(seed, gene_count)).astype(np.float32)).any()


@pytest.mark.parametrize("feature_count", [2, 3, 6, 20])
@pytest.mark.parametrize("offset", [-5, 0, 1, 2, 3, 4, 10, 25, 1000])
def test_gaussian_groups_have_no_unlogged_cells(offset, feature_count):
    rng = np.random.default_rng(feature_count)
    for centers in ([0, 1.2, 9], [0, 5, 20]):
        means = rng.choice(centers, (1000, 1), p=[0.69, 0.3, 0.01])
        assert not find_unlogged_cells(rng.normal(offset + means, size=(1000, feature_count))).any()


@pytest.mark.parametrize("gene_count", [3, 6])
@pytest.mark.parametrize("name", ["scaled", "residuals"])
def test_signed_panels_have_no_unlogged_cells(name, gene_count):
    for seed in range(3):
        assert not find_unlogged_cells(LOGGED[name](simulate_counts(seed))[:, :gene_count]).any()


def test_linear_intensities_without_zeros_are_unlogged():
    intensities = np.random.default_rng(0).lognormal(4, 1, (CELL_COUNT, 20))
    assert find_unlogged_cells(intensities).all()
    assert find_unlogged_cells(intensities - 10).all()


def test_centered_sample_among_logged_cells_raises():
    values = log_normalize(simulate_counts(0))
    with pytest.raises(ValueError, match="only some cells are centred"):
        check_not_counts(replace_first_sample(values, standardize(values)), "adata.X")


@pytest.mark.parametrize("name", UNLOGGED)
def test_markers_recovered_from_unlogged_values(name):
    adata = anndata.AnnData(UNLOGGED[name](simulate_counts(0, depths=(300, 1800))))
    markers = MarkerStatistics.read(adata, pd.Categorical(["a", "b"] * (CELL_COUNT // 2)), None, None)
    assert [int(gene) // 10 for gene in markers.find_upregulated_genes(["a"], ["b"], 3)] == [0] * 3
    assert [int(gene) // 10 for gene in markers.find_upregulated_genes(["b"], ["a"], 3)] == [1] * 3


@pytest.mark.parametrize("logged_count", [20, 150, 280])
@pytest.mark.parametrize("base", [np.e, 2])
def test_partly_logged_fpkm_preserves_markers(base, logged_count):
    fpkm = normalize(simulate_counts(0), 1e6) / np.random.default_rng(0).uniform(0.5, 5, 200)
    is_logged = np.arange(CELL_COUNT) < logged_count
    mixed = np.where(is_logged[:, None], np.log1p(fpkm) / np.log(base), fpkm)
    np.testing.assert_array_equal(find_unlogged_cells(mixed), ~is_logged)
    labels = pd.Categorical(["a", "b"] * (CELL_COUNT // 2))
    markers = [
        MarkerStatistics.read(anndata.AnnData(values), labels, None, None).find_upregulated_genes(["b"], ["a"], 10)
        for values in (mixed, fpkm)
    ]
    assert markers[0] == markers[1]


def test_shallow_sample_of_corrected_counts_is_unlogged():
    assert find_unlogged_cells(subtract_ambient(simulate_counts(0, depths=(40, 10_000)))).all()


@pytest.mark.parametrize(("target_sum", "base"), [(1e6, np.e), (1000, np.e), (1e4, 2)])
def test_mixed_normalization_raises_and_preserves_markers(target_sum, base):
    counts = simulate_counts(0)
    expected = anndata.AnnData(np.log1p(normalize(counts, 1e4)).astype(np.float32))
    adata = expected.copy()
    adata.X[:120:2] = np.log1p(normalize(counts[:120:2], target_sum)) / np.log(base)
    adata.var["highly_variable"] = np.arange(adata.n_vars) < 100
    with pytest.raises(ValueError, match="mixes different scales.*totals.*10,000"):
        scloo.tl.loo_validate(adata, "kmeans", sizes=[2], n_folds=2, n_jobs=1, progress=False)
    labels = pd.Categorical(["a", "b"] * (CELL_COUNT // 2))
    markers = [
        MarkerStatistics.read(dataset, labels, None, None).find_upregulated_genes(["a"], ["b"], 30)
        for dataset in (adata, expected)
    ]
    assert markers[0] == markers[1]


def test_similar_totals_and_unnormalized_logarithms_are_not_mixed():
    counts = simulate_counts(0)
    assert not find_mixed_normalization(np.log1p(replace_first_sample(normalize(counts, 900), normalize(counts, 1200))))
    assert not find_mixed_normalization(np.log1p(counts))


def test_log_normalize_accepts_small_fractional_counts():
    counts = subtract_ambient(simulate_counts(0, depths=(40, 100)))
    assert counts.max() < 30
    adata = scloo.pp.log_normalize(anndata.AnnData(counts), copy=True)
    np.testing.assert_allclose((2**adata.X - 1).sum(axis=1), counts.sum(axis=1).mean())


def test_log_normalize_raises_on_mixed_scales():
    with pytest.raises(ValueError, match="mixes different scales"):
        scloo.pp.log_normalize(anndata.AnnData(UNLOGGED["raw_sample"](simulate_counts(0))))


@pytest.mark.parametrize("name", ["codeluppi_cortex", "moffitt_hypothalamus", "samusik_marrow", "haber_intestine"])
def test_real_panels_are_classified_by_units(name):
    adata = read_dataset(name)
    values = sparse.csr_array(adata.X[:1000]).toarray()
    linear = np.expm1(values) if adata.uns["units"] == "log" else normalize(values)
    assert find_unlogged_cells(linear).all()
    assert not find_unlogged_cells(np.log1p(linear)).any()


def test_validate_independent_raises_on_partly_logged_dataset():
    adata = anndata.AnnData(log_normalize(simulate_counts(0)))
    adata.obs["type"] = ["a", "b"] * (CELL_COUNT // 2)
    other = anndata.AnnData(UNLOGGED["raw_sample"](simulate_counts(0)))
    with pytest.raises(ValueError, match="other.X mixes different scales"):
        scloo.tl.validate_independent(adata, other, "type")


def test_transposed_matrix_is_accepted_only_if_logged():
    values = sc.datasets.pbmc68k_reduced().raw.X.T.tocsr()
    check_not_counts(values / np.log(2), "X")
    with pytest.raises(ValueError, match="does not look logged"):
        check_not_counts(values.expm1() / 50, "X")
