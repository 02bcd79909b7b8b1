"""`compute_explained_variance` against per-cell reference implementations."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import r2_score

from scloo.metrics import _explained_variance
from scloo.metrics._explained_variance import compute_explained_variance


def make_cells(seed):
    rng = np.random.default_rng(seed)
    types = rng.integers(4, size=120)
    batches = rng.choice([0, 2, 5], size=120, p=[0.6, 0.3, 0.1])
    values = rng.poisson(np.exp(rng.normal(size=(4, 15))[types] + rng.normal(0, 0.2, (6, 15))[batches])).astype(float)
    return values, types, batches


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_score_without_batches_is_mean_r2(seed, convert, monkeypatch):
    monkeypatch.setattr(_explained_variance, "_VALUES_PER_CHUNK", 500)
    values, types, _ = make_cells(seed)
    expected = r2_score(values, pd.DataFrame(values).groupby(types).transform("mean"))
    with_constant_genes = np.c_[values, np.full(120, 0.1), np.zeros(120)]
    assert compute_explained_variance(convert(with_constant_genes), types[None]) == pytest.approx([expected])


@pytest.mark.parametrize("seed", range(3))
def test_score_with_batches_matches_per_cell_prediction(seed):
    values, types, batches = make_cells(seed)
    centered = values - pd.DataFrame(values).groupby(batches).transform("mean").to_numpy()
    predictions = []
    for cluster, batch in zip(types, batches, strict=True):
        others = centered[(types == cluster) & (batches != batch)]
        predictions.append(others.sum(axis=0) / max(len(others), np.sum(types == cluster) * np.mean(batches != batch)))
    membership = pd.get_dummies(batches, dtype=float)
    tau = r2_score(membership, membership.groupby(types).transform("mean"), multioutput="variance_weighted")
    expected = r2_score(centered, predictions) * (1 - 0.25 * tau)
    assert compute_explained_variance(values, types[None], batches) == pytest.approx([expected])


def test_batch_clusters_and_mixed_types_lower_score():
    values, types, batches = make_cells(0)
    labels = np.array([types, np.where(batches == 0, (types + 1) % 4, types), types * 6 + batches])
    correct, mixed, by_batch = compute_explained_variance(values, labels, batches)
    assert correct > 0.2
    assert mixed < 0
    assert by_batch == 0
