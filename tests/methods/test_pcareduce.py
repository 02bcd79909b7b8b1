import itertools

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from scloo._resampling.fold import Dataset, Fold
from scloo.methods._pcareduce import GaussianMerger, PcaReduce, choose_pairs, compute_principal_scores
from support.datasets import load_golden_input, load_golden_output

DATASETS = ["toy", "yan", "goolam", "pollen"]
MERGES = ["sample", "max"]


def make_gene_fold(genes, log_base=2, **settings):
    return Fold(Dataset(n_cells=len(genes), genes=genes, log_base=log_base, **settings))


def make_embedding_fold(points, seed=0):
    return Fold(Dataset(n_cells=len(points), embedding=points, log_base=2, seed=seed))


def make_noise(n_cells=70, n_genes=12):
    return np.random.default_rng(0).normal(size=(n_cells, n_genes)) * np.linspace(0.1, 0.5, n_genes)


def compute_naive_likelihood(first, second):
    identity = np.eye(first.shape[1])
    cells = np.concatenate([first, second])
    pooled = sum(len(part) * (np.cov(part.T) if len(part) > 1 else identity) for part in (first, second)) / len(cells)
    return stats.multivariate_normal(cells.mean(axis=0), pooled + 0.05 * identity).logpdf(cells).sum()


@pytest.mark.parametrize("dataset", DATASETS)
def test_scores_match_r(dataset):
    expected = load_golden_output("pcareduce", dataset)["scores"]
    scores = compute_principal_scores(make_gene_fold(load_golden_input(dataset)[1]), 11)
    np.testing.assert_allclose(scores * np.sign((scores * expected).sum(axis=0)), expected, atol=1e-8)


@pytest.mark.parametrize("dataset", DATASETS)
def test_merges_match_r(dataset):
    golden = load_golden_output("pcareduce", dataset)
    levels = np.stack([golden[f"merge{run}_labels"] - 1 for run in range(3)], axis=1)
    merger = GaussianMerger(golden["scores"], levels[0], 12)
    likelihoods = []
    for expected in levels[1:]:
        likelihoods.append(merger.get_log_likelihoods())
        merger.merge_pairs(choose_pairs(likelihoods[-1], "max", np.random.default_rng(0)))
        np.testing.assert_array_equal(merger.relabel(levels[0]), expected)
    np.testing.assert_allclose(np.hstack(likelihoods), [golden[f"merge{run}_pair_scores"] for run in range(3)], 1e-9)


@pytest.mark.parametrize("n_columns", [1, 3, 9])
def test_likelihoods_match_naive_after_random_merges(n_columns):
    rng = np.random.default_rng(0)
    scores = make_noise(30, n_columns)
    initial_labels = np.array([rng.permutation(np.repeat(range(7), [1, 1, 2, 3, 5, 8, 10])) for _ in range(4)])
    merger = GaussianMerger(scores, initial_labels, 7)
    for size in range(7, 2, -1):
        for labels, likelihoods in zip(merger.relabel(initial_labels), merger.get_log_likelihoods(), strict=True):
            clusters = [scores[labels == label, : size - 1] for label in range(size)]
            expected = [compute_naive_likelihood(*pair) for pair in itertools.combinations(clusters, 2)]
            np.testing.assert_allclose(likelihoods, expected, rtol=1e-9)
        merger.merge_pairs(rng.integers(len(expected), size=len(initial_labels)))


@pytest.mark.parametrize(("merge", "frequencies"), [("sample", [0, 0.4, 0.2, 0.4]), ("max", [0, 0.5, 0, 0.5])])
def test_pair_sampling_frequencies(merge, frequencies):
    likelihoods = np.tile(np.log([1e-300, 2, 1, 2]) - 5000, (5000, 1))
    chosen = choose_pairs(likelihoods, merge, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(chosen) / len(chosen), frequencies, atol=0.02)


@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize("merge", MERGES)
def test_mean_ari_matches_r(dataset, merge):
    golden = load_golden_output("pcareduce", dataset)
    truth = load_golden_input(dataset)[2]
    sizes = [len(set(truth)), int(golden["seeds_k_max"])]
    for n_runs, n_seeds, key in [(100, 30, "seeds"), (1, 100, "single")]:
        method = PcaReduce(merge=merge, n_runs=n_runs)
        expected = golden[f"{merge[0].upper()}_{key}_ari"]
        fits = (method.cluster(make_embedding_fold(golden["scores"], seed), sizes)[0] for seed in range(n_seeds))
        actual = np.array([adjusted_rand_score(truth, labels) for labels in fits])
        assert (
            abs(actual.mean() - expected.mean())
            <= 3 * np.sqrt(actual.var() / n_seeds + expected.var() / len(expected)) + 1e-9
        )


@pytest.mark.parametrize("merge", MERGES)
@pytest.mark.parametrize("removed", [[7], [0, 5, 31, 59]])
def test_fold_matches_refit(merge, removed):
    genes = load_golden_input("toy")[1]
    method = PcaReduce(merge=merge)
    fold = Fold(make_gene_fold(genes).data, np.array(removed))
    refit_fold = make_gene_fold(genes[fold.kept])
    np.testing.assert_array_equal(method.cluster(fold, range(2, 9)), method.cluster(refit_fold, range(2, 9)))


@pytest.mark.parametrize("order", [MERGES, MERGES[::-1]])
def test_merge_modes_independent_of_shared_cache(order):
    fold = make_gene_fold(make_noise())
    sizes = range(2, 10)
    first, second = (PcaReduce(merge=merge).cluster(fold, sizes) for merge in order)
    np.testing.assert_array_equal(second, PcaReduce(merge=order[1]).cluster(make_gene_fold(make_noise()), sizes))
    np.testing.assert_array_equal(first[-1], second[-1])
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(("sizes", "largest"), [([3, 6, 9], 9), ([2, 3], 3), ([2], 3), ([1, 4], 4)])
def test_non_consecutive_sizes(sizes, largest):
    method = PcaReduce(n_runs=1)
    all_labels = method.cluster(make_gene_fold(make_noise()), range(1, largest + 1))
    subset_labels = method.cluster(make_gene_fold(make_noise()), sizes)
    np.testing.assert_array_equal(subset_labels, [all_labels[size - 1] for size in sizes])
    assert [len(set(labels)) for labels in subset_labels] == sizes


def test_labels_invariant_to_log_base():
    natural = make_noise() * np.log(2)
    sizes = range(2, 10)
    expected = PcaReduce().cluster(make_gene_fold(make_noise()), sizes)
    np.testing.assert_array_equal(PcaReduce().cluster(make_gene_fold(natural, np.e), sizes), expected)
    assert not np.array_equal(PcaReduce().cluster(make_gene_fold(natural), sizes), expected)


def test_labels_invariant_to_fixed_embedding_and_n_pcs():
    expected = PcaReduce().cluster(make_gene_fold(make_noise()), [3, 8])
    np.testing.assert_array_equal(PcaReduce().cluster(make_embedding_fold(make_noise()), [3, 8]), expected)
    np.testing.assert_array_equal(PcaReduce().cluster(make_gene_fold(make_noise(), n_pcs=2), [3, 8]), expected)


def test_size_above_n_dims_and_equal_to_n_cells():
    coarse, fine = PcaReduce(n_runs=1).cluster(make_embedding_fold(make_noise(9, 2)), [4, 9])
    assert (len(set(coarse)), len(set(fine))) == (4, 9)


@pytest.mark.parametrize(("n_cells", "sizes"), [(70, [2, 51]), (10, [12])])
def test_too_large_size_raises(n_cells, sizes):
    with pytest.raises(ValueError, match="`sizes`"):
        PcaReduce().cluster(make_gene_fold(make_noise(n_cells)), sizes)


@pytest.mark.parametrize("parameters", [{"merge": "M"}, {"n_runs": 0}])
def test_invalid_parameter_raises(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        PcaReduce(**parameters)
