import pickle
from functools import cache

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

from scloo._kernels import cidr
from scloo._resampling.fold import Dataset, Fold
from scloo.methods._cidr import CIDR, dropouts
from scloo.methods._cidr.coordinates import (
    compute_coordinates,
    compute_gram_matrix,
    compute_principal_coordinates,
    select_n_coordinates,
    select_n_coordinates_from_leading,
)
from scloo.methods._cidr.dissimilarity import Dissimilarities, Thresholds
from scloo.methods._cidr.method import _get_dissimilarities
from scloo.methods._cidr.tags import SortedLogTPM, compute_log_tpm
from support.datasets import load_golden_input, load_golden_output

SIZES = range(2, 13)
# R was also run on log values. `check` rejects them, but they test the same steps on other distributions.
CASES = [(name, "raw") for name in ["toy", "yan", "goolam", "deng", "pollen"]] + [("toy", "log"), ("goolam", "log")]
# Cells whose density is zero on an interval: R's minimum depends on rounding error, and scloo takes the first point.
N_ZERO_DENSITY_CELLS = {"deng": 5, "pollen": 7}


def make_dataset(counts, **fields):
    return Dataset(n_cells=counts.shape[0], counts=counts, **fields)


@cache
def load_golden_case(name, scale="raw"):
    golden = {key[4:]: value for key, value in load_golden_output("cidr", name).items() if key.startswith(scale)}
    return make_dataset(load_golden_input(name)[scale == "log"]), golden


def compute_naive_squared(counts, dropout, imputation):
    values = compute_log_tpm(counts, counts.sum(axis=1, keepdims=True))
    is_expressed = values >= dropout[:, None]
    is_high = values > imputation
    return np.array(
        [
            ((values - values[i]) ** 2 * (is_expressed & is_expressed[i] | is_high | is_high[i])).sum(axis=1)
            for i in range(len(values))
        ]
    )


def assert_matches_refit(data, removed):
    fold = Fold(data, np.array(removed))
    remaining = data.counts[fold.kept]
    refit_fold = Fold(make_dataset(remaining[:, remaining.sum(axis=0) > 0]))
    incremental = _get_dissimilarities(data)
    refit = _get_dissimilarities(refit_fold.data)
    np.testing.assert_array_equal(
        incremental.fit_thresholds(fold).dropout[fold.kept], refit.fit_thresholds(refit_fold).dropout
    )
    np.testing.assert_allclose(incremental.compute_squared(fold), refit.compute_squared(refit_fold), rtol=1e-9)
    np.testing.assert_array_equal(CIDR().cluster(fold, SIZES), CIDR().cluster(refit_fold, SIZES))


@pytest.mark.parametrize(("name", "scale"), CASES)
def test_dropout_thresholds_match_r(name, scale):
    data, golden = load_golden_case(name, scale)
    dissimilarities = _get_dissimilarities(data)
    cells = np.arange(data.n_cells)
    n_genes = int(golden["n_genes"])
    values = [dissimilarities._tags.values[dissimilarities._tags.get_cell_slice(cell)] for cell in cells]
    bandwidths = [dropouts.compute_bandwidth(cell_values, n_genes) for cell_values in values]
    np.testing.assert_allclose(bandwidths, golden["bandwidth"], rtol=1e-10)

    density = np.empty(cidr.N_GRID_POINTS)
    grid = golden["cell0_grid"]
    cidr.estimate_density(values[0], n_genes - len(values[0]), bandwidths[0], grid[0], grid[-1], density)
    np.testing.assert_allclose(density, golden["cell0_density"], rtol=0, atol=1e-11)

    errors = dissimilarities._dropouts.find_density_minima(cells, n_genes) - golden["raw_threshold"]
    assert errors.max() < 1e-9
    assert np.sum(errors < -1e-9) == N_ZERO_DENSITY_CELLS.get(name, 0)
    if name not in N_ZERO_DENSITY_CELLS:
        np.testing.assert_allclose(
            dissimilarities.fit_thresholds(Fold(data)).dropout, golden["dropout_threshold"], rtol=0, atol=1e-9
        )
    np.testing.assert_array_equal(CIDR().cluster(Fold(data), SIZES), golden["labels"] - 1)


@pytest.mark.parametrize(("name", "scale"), CASES)
def test_dissimilarities_and_coordinates_match_r(name, scale, monkeypatch):
    data, golden = load_golden_case(name, scale)
    dissimilarities = _get_dissimilarities(data)
    full_fold = Fold(data)
    if name in N_ZERO_DENSITY_CELLS:
        # A threshold can equal a value, which must stay a non-candidate whichever way R rounded the two.
        monkeypatch.setattr(
            dissimilarities._dropouts, "compute_thresholds", lambda fold: golden["dropout_threshold"] - 1e-12
        )
    thresholds = dissimilarities.fit_thresholds(full_fold)
    squared = dissimilarities.compute_squared(full_fold)
    n_expressed = dissimilarities._tags.starts[1:] - dissimilarities._tags.find_first_at_least(thresholds.dropout)
    np.testing.assert_array_equal(golden["n_genes"] - n_expressed, golden["n_candidates"])
    assert thresholds.imputation == pytest.approx(golden["w"], abs=1e-6)
    np.testing.assert_allclose(np.sqrt(squareform(squared)), golden["dissim"], rtol=1e-8)
    eigenvalues = compute_principal_coordinates(compute_gram_matrix(squared))[0]
    expected = golden["eigenvalues"]
    np.testing.assert_allclose(eigenvalues, expected[expected > 1e-6], rtol=1e-7)
    assert select_n_coordinates(eigenvalues) == golden["n_pc"]


@pytest.mark.parametrize("cell", [0, 1])
@pytest.mark.parametrize(("name", "scale"), [case for case in CASES if case[0] not in N_ZERO_DENSITY_CELLS])
def test_folds_match_r(name, scale, cell):
    data, golden = load_golden_case(name, scale)
    fold = Fold(data, np.array([cell]))
    dropout, imputation = _get_dissimilarities(data).fit_thresholds(fold)
    np.testing.assert_allclose(dropout[fold.kept], golden[f"drop{cell}_dropout_threshold"], rtol=0, atol=1e-9)
    assert imputation == pytest.approx(golden[f"drop{cell}_w"], abs=1e-6)
    np.testing.assert_array_equal(CIDR().cluster(fold, SIZES), golden[f"drop{cell}_labels"] - 1)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("removed", [[0], [31], [59], range(0, 60, 5), range(20, 50)], ids=str)
def test_fold_matches_refit(layout, removed):
    single_cell_and_zero_genes = np.tile(np.eye(60, 65) * 20, 3)
    data = make_dataset(layout(np.hstack([load_golden_input("toy")[0], single_cell_and_zero_genes]).astype(np.float32)))
    CIDR().prepare(data)
    assert_matches_refit(pickle.loads(pickle.dumps(data)), removed)


@pytest.mark.parametrize(
    ("name", "removed"), [("goolam", [50]), ("yan", range(18)), ("deng", range(0, 268, 5))], ids=str
)
def test_fold_matches_refit_on_real_data(name, removed):
    assert_matches_refit(load_golden_case(name)[0], removed)


@pytest.mark.parametrize("imputation", [-1.0, 3.0, 6.5, 9.0, 30.0])
def test_incremental_update_exact_for_any_thresholds(imputation, monkeypatch):
    data, _ = load_golden_case("toy")
    shifted_thresholds = Thresholds(np.random.default_rng(0).uniform(2, 11, 60), imputation)
    monkeypatch.setattr(_get_dissimilarities(data), "fit_thresholds", lambda fold: shifted_thresholds)
    expected = compute_naive_squared(data.counts, *shifted_thresholds)
    np.testing.assert_allclose(_get_dissimilarities(data).compute_squared(Fold(data)), expected, rtol=0, atol=1e-7)


def test_large_data_uses_median_threshold(monkeypatch):
    monkeypatch.setattr(dropouts, "MAX_PER_CELL_THRESHOLDS", 48)
    data = make_dataset(load_golden_input("toy")[0])
    golden = load_golden_case("toy")[1]
    deepest = data.counts.sum(axis=1).argsort()[-48:]
    thresholds = _get_dissimilarities(data).fit_thresholds(Fold(data)).dropout
    np.testing.assert_allclose(thresholds, np.median(golden["raw_threshold"][deepest]))
    assert_matches_refit(data, deepest[-1:])
    assert_matches_refit(data, range(0, 60, 5))


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ([1.0] * 60, 4),  # no elbow
        ([100, 100, 100, 1, 1, 100] + [1] * 120, 6),  # a short run of small gaps does not stop the search
        ([100, 100] + [1] * 7 + [100] + [1] * 120, 2),  # a run of eight stops it
        ([100] * 9 + [1] * 3 + [100] + [1] * 200, 9),  # after rank 10, a run of four stops it
        ([100] + [1] * 120, 4),  # an elbow at 1 falls back to the default
        ([100] * 3 + [15] * 3 + [1] * 120, 6),  # strong elbow: gaps >= max / 10 are large
        ([100] * 3 + [15] * 3 + [9] * 120, 3),  # weak elbow: gaps >= max / 5 are large
    ],
)
def test_elbow_rule(gaps, expected):
    assert select_n_coordinates(1e4 - np.cumsum([0, *gaps])) == expected


@pytest.mark.parametrize(
    ("values", "n_genes", "spread"),
    [([2.0, 6.0], 20, np.std([2, 6] + [0] * 18, ddof=1)), ([3.3] * 20, 20, 3.3)],
    ids=["mostly zeros", "constant"],
)
def test_bandwidth_with_zero_iqr(values, n_genes, spread):
    assert dropouts.compute_bandwidth(np.array(values), n_genes) == pytest.approx(0.9 * spread * n_genes**-0.2)


def test_leading_eigenvalues_select_as_full_spectrum():
    rng = np.random.default_rng(0)
    n_determined = 0
    for _ in range(60):
        signal = rng.choice([1, 30, 300]) * rng.exponential(size=rng.integers(1, 35)) ** rng.choice([1, 3])
        positive = np.sort([*signal + 1, *rng.random(rng.choice([0, 10, 100]))])[::-1]
        negative = -rng.choice([0, 1, 30]) * rng.random(160 - len(positive))
        if n_comps := select_n_coordinates_from_leading(np.diag([*positive, *negative])):
            assert n_comps == select_n_coordinates(positive)
            n_determined += 1
    assert 5 < n_determined < 55


@pytest.mark.parametrize("n_comps", [None, 3, 40])
@pytest.mark.parametrize("spread", [0, 1])
def test_large_data_coordinates_match_full_decomposition(n_comps, spread):
    rng = np.random.default_rng(0)
    points = spread * rng.normal(size=(6, 300))[rng.integers(6, size=520)] + rng.normal(size=(520, 300))
    squared = squareform(pdist(points, "cityblock") ** 2)
    gram = compute_gram_matrix(squared)
    assert (select_n_coordinates_from_leading(gram) is None) == (spread == 0)
    eigenvalues, coordinates = compute_principal_coordinates(gram)
    expected = coordinates[:, : n_comps or select_n_coordinates(eigenvalues)]
    np.testing.assert_allclose(pdist(compute_coordinates(squared, n_comps)), pdist(expected), rtol=1e-5)


def test_n_comps_overrides_elbow_rule():
    data, golden = load_golden_case("toy")
    full_fold = Fold(data)
    np.testing.assert_array_equal(CIDR(n_comps=int(golden["n_pc"])).cluster(full_fold, SIZES), golden["labels"] - 1)
    assert not np.array_equal(CIDR(n_comps=1).cluster(full_fold, SIZES), golden["labels"] - 1)
    with pytest.raises(ValueError, match="n_comps"):
        CIDR(n_comps=0)


def test_few_cells_require_n_comps():
    full_fold = Fold(make_dataset(load_golden_input("toy")[0][:5]))
    with pytest.raises(ValueError, match="at least 5.*n_comps"):
        CIDR().cluster(full_fold, [2])
    assert set(CIDR(n_comps=10).cluster(full_fold, [2])[0]) == {0, 1}


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_check_requires_linear_scale(layout):
    counts, logged, _ = load_golden_input("toy")
    for linear in (counts, counts / 7.3, np.minimum(counts, 20)):
        CIDR().check(make_dataset(layout(linear)), SIZES)
    for invalid, message in ((logged, "logged"), (np.log1p(counts), "logged"), (counts - 1, "negative")):
        with pytest.raises(ValueError, match=f"{message}.*counts_layer"):
            CIDR().check(make_dataset(layout(invalid)), SIZES)
    with pytest.warns(UserWarning, match="CIDR.*variable"):
        CIDR().check(make_dataset(layout(counts), cut_to_variable_genes=True), SIZES)


def test_empty_or_shallow_cell_raises():
    counts = load_golden_input("toy")[0].copy()
    counts[7] = 0
    with pytest.raises(ValueError, match="position 7.*filter_cells"):
        SortedLogTPM(counts)
    counts[7, :5] = 1
    with pytest.raises(ValueError, match="position 7.*shallow"):
        Dissimilarities(make_dataset(counts))


def test_too_few_expressed_genes_raises():
    with pytest.raises(ValueError, match="Fewer than 3 genes"):
        CIDR().prepare(make_dataset(np.tile([50.0, 80, 0, 0], (10, 1))))
