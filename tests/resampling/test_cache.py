import pickle

import numpy as np

from scloo._resampling.fold import Dataset, Fold


def count_cells(owner, offset):
    return [owner.n_cells + offset]


def negate_offset(owner, offset):
    return [-offset]


def test_cache_is_keyed_by_function_and_arguments():
    data = Dataset(n_cells=5)
    first = data.get_or_compute(count_cells, 1)
    assert first == [6]
    assert data.get_or_compute(count_cells, 1) is first
    assert data.get_or_compute(count_cells, 2) == [7]
    assert data.get_or_compute(negate_offset, 1) == [-1]


def test_evict_removes_only_matching_entry():
    data = Dataset(n_cells=5)
    evicted = data.get_or_compute(count_cells, 1)
    retained = data.get_or_compute(count_cells, 2)
    data.evict(count_cells, 1)
    assert data.get_or_compute(count_cells, 1) is not evicted
    assert data.get_or_compute(count_cells, 2) is retained


def test_cached_result_survives_pickling():
    data = Dataset(n_cells=5)
    data.get_or_compute(count_cells, 1).append("cached")
    assert pickle.loads(pickle.dumps(data)).get_or_compute(count_cells, 1) == [6, "cached"]


def test_only_full_data_folds_share_results():
    data = Dataset(n_cells=5)
    first = Fold(data).get_or_compute_across_reseeds(count_cells, 0)
    assert Fold(data, name="seed 0").get_or_compute_across_reseeds(count_cells, 0) is first
    assert Fold(data, np.array([0]), "cell 0").get_or_compute_across_reseeds(count_cells, 0) == [4]


def test_shared_computes_once_per_key():
    fold = Fold(Dataset(n_cells=5))
    assert [fold.shared("a", lambda: 1), fold.shared("a", lambda: 2), fold.shared("b", lambda: 3)] == [1, 1, 3]
