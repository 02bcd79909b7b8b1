import pickle

import numpy as np
import pytest
from scipy import sparse, stats
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score

from scloo._resampling.fold import Dataset, Fold
from scloo.methods._raceid import FilteredCorrelations, RaceID
from support.datasets import load_golden_input, load_golden_output

DATASETS = ["toy", "yan", "goolam", "deng", "pollen"]
SIZES = range(2, 13)


def make_dataset(logged, log_base=2, **fields):
    return Dataset(n_cells=logged.shape[0], all_genes=logged, log_base=log_base, **fields)


def make_data_with_rare_genes():
    """Return the toy data plus genes that pass the filter in only one or two cells."""
    rng = np.random.default_rng(0)
    logged = load_golden_input("toy")[1]
    rare_genes = rng.uniform(0, 0.9, (60, 200))
    rare_genes[rng.integers(60, size=(2, 200)), np.arange(200)] = 9
    rare_genes[np.arange(60), np.arange(60)] = 12
    rare_genes[:, :60][rare_genes[:, :60] == 9] = 0
    return np.hstack([logged, rare_genes])


@pytest.mark.parametrize("name", DATASETS)
def test_distances_and_labels_match_r(name):
    golden = load_golden_output("raceid", name)
    data = make_dataset(load_golden_input(name)[1])
    full_fold = Fold(data)
    fold = Fold(data, np.array([0]))
    method = RaceID()
    np.testing.assert_allclose(squareform(method._get_distances(full_fold)), golden["dist"], rtol=0, atol=1e-12)
    np.testing.assert_allclose(method._get_distances(fold)[0], golden["drop0_dist_row0"], rtol=0, atol=1e-12)
    np.testing.assert_array_equal(method.cluster(full_fold, SIZES), golden["pam_labels"] - 1)
    np.testing.assert_array_equal(method.cluster(fold, SIZES), golden["drop0_pam_labels"] - 1)


@pytest.mark.parametrize("name", DATASETS)
def test_kmeans_ari_distribution_matches_r(name):
    _, logged, truth = load_golden_input(name)
    data = make_dataset(logged)
    method = RaceID(partition="kmeans")
    size = len(set(truth))
    actual = [adjusted_rand_score(truth, method.cluster(Fold(data, name=str(seed)), [size])[0]) for seed in range(100)]
    expected = load_golden_output("raceid", name)["kmeans_seeds_ari"]
    assert stats.ks_2samp(np.round(actual, 6), expected.round(6), method="asymp").pvalue > 0.005


@pytest.mark.parametrize("name", DATASETS)
def test_reproducibility_matches_r(name):
    _, logged, truth = load_golden_input(name)
    full_fold = Fold(make_dataset(logged))
    method = RaceID(n_bootstraps=200)
    size = len(set(truth))
    actual = method.details(full_fold, size, method.cluster(full_fold, [size])[0]).per_cluster["reproducibility"]
    errors = np.abs(actual - load_golden_output("raceid", name)["pam_jaccard"])
    # R's mean of 50 values between 0 and 1 has a standard error of up to 0.07.
    assert errors.max() < 0.17
    assert errors.mean() < 0.05


@pytest.mark.parametrize("partition", ["kmedoids", "kmeans"])
def test_reproducibility_with_fewer_distinct_cells_than_clusters(partition):
    full_fold = Fold(make_dataset(np.repeat(load_golden_input("toy")[1][:5], 2, axis=0)))
    method = RaceID(partition=partition)
    (labels,) = method.cluster(full_fold, [5])
    # Each pair of duplicates is recovered whenever either is drawn.
    assert method.details(full_fold, 5, labels).per_cluster["reproducibility"] == pytest.approx(
        [1 - 0.8**10] * 5, abs=0.15
    )
    assert not RaceID(n_bootstraps=0).details(full_fold, 5, labels).per_cluster


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("removed", [[0], [31], [59], range(0, 60, 5), range(20, 50)], ids=str)
def test_fold_matches_refit(layout, removed):
    logged = make_data_with_rare_genes()
    data = make_dataset(layout(logged))
    RaceID().prepare(data)
    fold = Fold(pickle.loads(pickle.dumps(data)), np.array(removed))
    remaining = logged[fold.kept]
    passing = remaining.max(axis=0) >= 1
    assert passing.sum() < (logged.max(axis=0) >= 1).sum()
    expected = squareform(pdist(remaining[:, passing], "correlation"))
    np.testing.assert_allclose(RaceID()._get_distances(fold), expected, rtol=0, atol=1e-12)
    for method in (RaceID(), RaceID(partition="kmeans")):
        np.testing.assert_array_equal(method.cluster(fold, SIZES), method.cluster(Fold(make_dataset(remaining)), SIZES))


@pytest.mark.parametrize("removed", [[100], range(0, 268, 5)], ids=["one", "block"])
def test_fold_matches_refit_on_real_data(removed):
    logged = load_golden_input("deng")[1]
    fold = Fold(make_dataset(logged), np.array(removed))
    refit_fold = Fold(make_dataset(logged[fold.kept]))
    np.testing.assert_array_equal(RaceID().cluster(fold, SIZES), RaceID().cluster(refit_fold, SIZES))


@pytest.mark.parametrize("base", [2, np.e, 10])
def test_filter_invariant_to_log_base(base):
    counts = np.random.default_rng(0).choice([0, 0.5, 0.99, 1, 4], (12, 300), p=[0.6, 0.2, 0.1, 0.05, 0.05])
    logged = np.log1p(counts, dtype=np.float32) / np.float32(np.log(base))
    expected = squareform(pdist(np.log1p(counts[:, counts.max(axis=0) >= 1]), "correlation"))
    np.testing.assert_allclose(RaceID()._get_distances(Fold(make_dataset(logged, base))), expected, atol=1e-6)


def test_distance_cache_keyed_by_min_expression():
    logged = load_golden_input("toy")[1]
    full_fold = Fold(make_dataset(logged))
    for min_expression in (1, 8):
        expected = pdist(logged[:, logged.max(axis=0) >= min_expression], "correlation")
        np.testing.assert_allclose(
            squareform(RaceID(min_expression=min_expression)._get_distances(full_fold)), expected
        )


@pytest.mark.parametrize("value", [0, 1.7])
def test_constant_cell_raises(value):
    logged = load_golden_input("toy")[1].copy()
    logged[7] = value
    data = make_dataset(logged)
    with pytest.raises(ValueError, match="1 cell.*position 7.*constant"):
        FilteredCorrelations(logged, 1).compute_distances(Fold(data, np.array([2])))


def test_empty_gene_filter_raises():
    with pytest.raises(ValueError, match="0 gene.*min_expression"):
        RaceID(min_expression=50).cluster(Fold(make_dataset(load_golden_input("toy")[1])), [2])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_check_rejects_scaled_values_and_warns_on_gene_subset(layout):
    logged = load_golden_input("toy")[1]
    with pytest.raises(ValueError, match="negative.*`layer`"):
        RaceID().check(make_dataset(layout(logged - logged.mean(axis=0))), SIZES)
    with pytest.warns(UserWarning, match="RaceID.*variable"):
        RaceID().check(make_dataset(layout(logged), cut_to_variable_genes=True), SIZES)


@pytest.mark.parametrize(
    ("argument", "value"), [("partition", "pam"), ("min_expression", 0), ("min_expression", "1"), ("n_bootstraps", -1)]
)
def test_invalid_parameter_raises(argument, value):
    with pytest.raises(ValueError, match=argument):
        RaceID(**{argument: value})
