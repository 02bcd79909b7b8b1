"""`tl.validate_independent` on datasets that differ in preprocessing, genes and cell types."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse

import scloo
from scloo._geometry.neighbors import NeighborSearch
from scloo._input.normalization import infer_log_base
from scloo._input.shared_genes import read_aligned_matrices
from support.blobs import make_cell_types, make_labeled_adata
from support.datasets import read_dataset


def simulate_counts(sizes, depth=2000, seed=0):
    """Return counts of 300 genes, with `sizes[i]` cells of type i. The gene programs do not depend on `seed`."""
    program_rng = np.random.default_rng(7)
    programs = np.exp(program_rng.normal(0, 1.2, 300) + 1.8 * (program_rng.random((len(sizes), 300)) < 0.12))
    truth = np.repeat(np.arange(len(sizes)), sizes)
    rng = np.random.default_rng(seed)
    means = (programs / programs.sum(axis=1, keepdims=True))[truth] * depth * rng.lognormal(0, 0.3, (len(truth), 1))
    return make_labeled_adata(rng.poisson(means).astype(np.float32), truth)


def log_normalize(adata, target_sum=None, base=None):
    sc.pp.normalize_total(adata, target_sum=target_sum)
    sc.pp.log1p(adata, base=base)
    return adata


def transfer_labels(reference, query, column="truth", **options):
    scloo.tl.validate_independent(reference, query, column, n_jobs=1, report=False, **options)
    return query.obs["independent"].astype(object).fillna("missing")


def assert_labels_correct(reference, query):
    expected = query.obs["truth"].astype(object).where(query.obs["truth"].isin(reference.obs["truth"]), "missing")
    assert transfer_labels(reference, query).tolist() == expected.tolist()


def read_default_pair(reference, query):
    options = {"mask_var": None, "min_genes": 50, "allow_counts": False, "check_scale": True}
    return read_aligned_matrices(reference, query, layer=None, other_layer=None, **options)


@pytest.mark.parametrize("storage", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize(("target_sum", "base"), [(None, None), (1e6, None), (1e4, 2), (100, 10), ("counts", None)])
def test_query_is_converted_to_reference_total_and_base(target_sum, base, storage):
    reference = log_normalize(simulate_counts([40] * 3), 1e4)
    query = simulate_counts([60, 20, 0], seed=1)
    expected = np.log1p(query.X / query.X.sum(axis=1, keepdims=True) * 1e4)
    query.X = storage(query.X)
    if target_sum != "counts":
        log_normalize(query, target_sum, base).uns.clear()
    stored = query.X.copy()
    paired = read_default_pair(reference, query)
    np.testing.assert_allclose(sparse.csr_array(paired.query).toarray(), expected, atol=1e-3)
    np.testing.assert_allclose(paired.reference, reference.X, atol=1e-3)
    assert (stored != query.X).sum() == 0


@pytest.mark.parametrize("base", [np.e, 2, 10])
def test_log_base_is_inferred_from_a_gene_subset(base):
    values = log_normalize(simulate_counts([40] * 3), 1e4, base).X
    assert infer_log_base(values[:, :80], np.e) == base


@pytest.mark.parametrize("depth", [400, 10_000])
def test_sequencing_depth_affects_neither_labels_nor_novelty(depth):
    reference = log_normalize(simulate_counts([60, 60, 60, 0]))
    assert_labels_correct(reference, log_normalize(simulate_counts([50] * 4, depth, seed=1)))


@pytest.mark.parametrize("source", ["raw", "counts", "var", "var without centering"])
def test_separately_scaled_values_are_recovered(source):
    pair = simulate_counts([50] * 3), simulate_counts([100, 0, 0], seed=1)
    for adata in pair:
        if source == "counts":
            adata.layers["counts"] = adata.X.copy()
        log_normalize(adata)
        if source == "raw":
            adata.raw = adata.copy()
        sc.pp.scale(adata, **({"zero_center": False} if source == "var without centering" else {"max_value": 10}))
        if source in ("raw", "counts"):
            adata.var = adata.var[[]]
    assert_labels_correct(*pair)
    assert "other.X is scaled per gene" in pair[1].uns["independent"]["params"]["adjustments"]


@pytest.mark.parametrize("method", ["scale", "residuals then scale", "pearson", "query only", "clipped"])
def test_unrecoverable_centering_raises(method):
    pair = simulate_counts([50] * 3), simulate_counts([90, 10, 0], seed=1)
    for adata in pair:
        if method == "pearson":
            adata.X += adata.X.sum(axis=0) == 0
            sc.experimental.pp.normalize_pearson_residuals(adata)
            continue
        log_normalize(adata)
        if method == "clipped":
            sc.pp.scale(adata, zero_center=False, max_value=5)
        elif method != "query only" or adata is pair[1]:
            adata.X -= adata.X.mean(axis=0)
            sc.pp.scale(adata, max_value=10)
        if method == "scale":
            adata.var = adata.var[[]]
    with pytest.raises(ValueError, match=r"centred or scaled per gene.*different scales.*\.raw"):
        transfer_labels(*pair)
    assert "independent" not in pair[1].obs
    assert len(transfer_labels(*pair, check_scale=False)) == 100


@pytest.mark.parametrize("has_record", [True, False])
def test_jointly_scaled_values_are_used_unchanged(has_record):
    cells = log_normalize(simulate_counts([80] * 3))
    sc.pp.scale(cells, max_value=10)
    if not has_record:
        cells.var = cells.var[[]]
    reference = cells[::2].copy()
    query = cells[1::2].copy()
    np.testing.assert_array_equal(read_default_pair(reference, query).query, query.X)
    assert_labels_correct(reference, query)


def test_different_units_raise():
    reference = make_cell_types()
    query = make_cell_types(seed=1)
    reference.X -= 0.1
    query.X = 10 * (query.X - 0.1)
    with pytest.raises(ValueError, match="root mean squares"):
        transfer_labels(reference, query)


@pytest.mark.parametrize("padded_index", [0, 1])
def test_zero_padded_genes_equal_absent_genes(padded_index):
    pair = [log_normalize(simulate_counts([50] * 3, seed=seed)) for seed in range(2)]
    is_measured = np.arange(300) % 3 > 0
    subsets = [adata[:, is_measured].copy() for adata in pair]
    pair[padded_index].X[:, ~is_measured] = 0
    assert_labels_correct(*pair)
    assert_labels_correct(*subsets)
    pd.testing.assert_frame_equal(pair[1].uns["independent"]["clusters"], subsets[1].uns["independent"]["clusters"])


def test_exclusive_markers_of_absent_types_are_not_padding():
    reference = make_cell_types(40, n_types=3)
    query = make_cell_types(40, n_types=4, seed=1)
    query = query[query.obs["truth"] != "2"].copy()
    reference.X[:, 30:40] = 0
    reference.X[:80, 20:30] = 0
    query.X[:, 20:30] = 0
    query.X[:80, 30:40] = 0
    assert_labels_correct(reference, query)
    assert query.uns["independent"]["params"]["n_genes"] == 60


def test_sampling_zeros_of_a_small_query_are_not_padding():
    query = log_normalize(simulate_counts([2] * 3, depth=300, seed=1))
    assert (~query.X.any(axis=0)).sum() > 30
    assert read_default_pair(log_normalize(simulate_counts([50] * 3)), query).query.shape == (6, 300)


def test_unlabeled_reference_cells_are_excluded():
    reference = make_cell_types(40)
    query = make_cell_types(40, seed=1)
    reference.obs["truth"] = reference.obs["truth"].where((reference.obs["truth"] != "2") & (np.arange(120) % 10 > 0))
    assert_labels_correct(reference, query)
    assert query.uns["independent"]["clusters"]["size"].to_dict() == {"0": 36, "1": 36}


@pytest.mark.filterwarnings("ignore:.*cannot be told from a batch effect")
@pytest.mark.parametrize("known_count", [0, 15, 100])
@pytest.mark.parametrize("seed", range(2))
def test_novel_types_are_unlabeled_at_any_abundance(known_count, seed):
    reference = log_normalize(simulate_counts([60, 60, 60, 0, 0], seed=seed))
    assert_labels_correct(reference, log_normalize(simulate_counts([known_count] * 3 + [200, 80], seed=seed + 10)))


def simulate_other_platform(sizes):
    """Return logged cells whose genes each have another capture efficiency than in `simulate_counts`."""
    query = simulate_counts(sizes, seed=1)
    query.X *= np.random.default_rng(2).lognormal(0, 0.5, query.n_vars).astype(np.float32)
    return log_normalize(query)


@pytest.mark.filterwarnings("error::UserWarning")
def test_batch_effect_is_distinguished_from_novel_type():
    assert_labels_correct(log_normalize(simulate_counts([60, 60, 60, 0])), simulate_other_platform([50] * 4))


@pytest.mark.parametrize("sizes", [[100, 0, 0, 0], [0, 0, 0, 100]], ids=["known", "novel"])
def test_single_type_from_other_platform_is_unlabeled_with_warning(sizes):
    with pytest.warns(UserWarning, match="100% .* cannot be told from a batch effect"):
        labels = transfer_labels(log_normalize(simulate_counts([60, 60, 60, 0])), simulate_other_platform(sizes))
    assert (labels == "missing").all()


def test_query_neighbors_are_searched_once_per_embedding(monkeypatch):
    searched_sizes = []
    search = NeighborSearch.__call__

    def record_search(self, points, n_neighbors):
        searched_sizes.append(len(points))
        return search(self, points, n_neighbors)

    monkeypatch.setattr(NeighborSearch, "__call__", record_search)
    query = make_cell_types(25, seed=1)
    transfer_labels(make_cell_types(), anndata.concat([query, query[:5]], index_unique="-"))
    assert [size for size in searched_sizes if size != 90] == [75, 75]


def test_beta_cells_are_unlabeled_when_they_dominate_the_query():
    cells = log_normalize(read_dataset("baron_human"))
    sc.pp.highly_variable_genes(cells, n_top_genes=1000)
    is_beta = (cells.obs["cell_type"] == "beta").to_numpy()
    indices = np.arange(cells.n_obs)
    reference = cells[~is_beta & (indices % 2 == 0)].copy()
    query = cells[is_beta | (indices % 12 == 1)].copy()
    labels = transfer_labels(reference, query, "cell_type")
    truth = query.obs["cell_type"].astype(object)
    assert (labels[truth == "beta"] == "missing").mean() > 0.95
    assert (labels == truth)[truth != "beta"].mean() > 0.8
    assert ((labels != truth) & (labels != "missing")).mean() < 0.05


def test_withheld_type_of_other_donors_is_unlabeled():
    cells = log_normalize(read_dataset("kang_pbmc"))
    is_reference = cells.obs["donor"].cat.codes % 2 == 0
    reference = cells[is_reference & (cells.obs["cell_type"] != "CD14+ Monocytes")].copy()
    query = cells[~is_reference].copy()
    is_missing = transfer_labels(reference, query, "cell_type") == "missing"
    is_withheld = query.obs["cell_type"] == "CD14+ Monocytes"
    assert is_missing[is_withheld].mean() > 0.9
    assert is_missing[~is_withheld].mean() < 0.05
