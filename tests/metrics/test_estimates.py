import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import scloo
from scloo._geometry import distance_statistics
from scloo._geometry.label_matrix import LabelMatrix
from scloo._utils import size_thresholds
from scloo.metrics import MEASURES, _sample
from scloo.metrics._context import FullDataContext
from support.blobs import make_labeled_adata

SAMPLED_MEASURES = ["CN", "SW", "IGP", "IGP_mean", "AD", "agreement"]


def make_uneven_groups(n_cells=2500, seed=0):
    """Return the points and labels of two large overlapping groups and a distant group of 12 cells."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.r_[np.full(12, 2), rng.random(n_cells - 12) < 0.3]).astype(int)
    return rng.normal(size=(n_cells, 6)) + np.array([0, 1.2, 9])[truth, None], truth


def run_validation(methods=("pca_kmeans", "leiden"), convert=np.asarray, **options):
    points, truth = make_uneven_groups()
    adata = make_labeled_adata(convert(points), truth)
    adata.obs["donor"] = np.where(truth == 2, "c", np.where(np.arange(len(truth)) % 2, "a", "b"))
    options = {"sizes": [3, 6], "n_folds": 3, "n_reseeds": 1, "n_jobs": 1, "progress": False} | options
    scloo.tl.loo_validate(adata, list(methods), resolutions=0.5 if "leiden" in methods else None, **options)
    return adata


def compute_measures(**options):
    return run_validation(**options).uns["loo"]["measures"]


def enable_sampling(monkeypatch, n_sampled):
    monkeypatch.setattr(size_thresholds, "MAX_CELLS_EXACT_MEASURES", 1000)
    monkeypatch.setattr(_sample, "SAMPLE_SIZE", n_sampled)
    monkeypatch.setattr(distance_statistics, "_VALUES_PER_CHUNK", 4000)


@pytest.mark.parametrize("options", [{}, {"groupby": "donor"}, {"space": "expression", "convert": sparse.csr_array}])
def test_estimates_flagged_and_near_exact(options, monkeypatch):
    exact = compute_measures(**options)
    enable_sampling(monkeypatch, 600)
    estimated = compute_measures(**options)
    assert not exact["estimated"].any()
    assert not exact.columns.str.endswith("_se").any()
    assert estimated["estimated"].all()
    assert estimated["DI"].isna().all()
    for name in SAMPLED_MEASURES:
        assert (estimated[f"{name}_se"] > 0).all()
        assert (estimated[f"{name}_se"] < 0.25 * exact[name]).all()
        assert ((estimated[name] - exact[name]).abs() < 4 * estimated[f"{name}_se"]).all()
    unsampled = ["ADM", "APN", "stability", "separation", "chance"]
    assert_allclose(estimated[unsampled], exact[unsampled], atol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_full_sample_equals_exact(metric, monkeypatch):
    exact = compute_measures(metric=metric)
    enable_sampling(monkeypatch, 2500)
    estimated = compute_measures(metric=metric)
    assert_allclose(estimated[SAMPLED_MEASURES], exact[SAMPLED_MEASURES], rtol=1e-7)
    assert (estimated.filter(regex="_se$") == 0).all(axis=None)


def test_standard_errors_calibrated(monkeypatch):
    enable_sampling(monkeypatch, 250)
    points, truth = make_uneven_groups(1200)
    exact = FullDataContext(truth[None], points)
    z_scores = []
    for seed in range(60):
        order = np.random.default_rng(seed).permutation(len(truth))
        sampled = FullDataContext(truth[None, order], points[order], is_estimated=True)
        records = [MEASURES["SW"], MEASURES["agreement"]]
        z_scores.append(
            [(record.of_whole(sampled) - record.of_whole(exact))[0] / record.error(sampled)[0] for record in records]
        )
    assert_allclose(np.mean(z_scores, axis=0), 0, atol=0.45)
    assert_allclose(np.std(z_scores, axis=0), 1, atol=0.3)


def test_small_clusters_fully_sampled(monkeypatch):
    enable_sampling(monkeypatch, 100)
    truth = make_uneven_groups()[1]
    counts = np.bincount(truth[_sample.CellSample.draw_stratified(LabelMatrix.from_labels(truth[None])).cells])
    assert_array_equal(counts[1:], [_sample.MIN_SAMPLES_PER_CLUSTER, 12])


def test_estimate_independent_of_other_methods(monkeypatch):
    enable_sampling(monkeypatch, 200)
    single_method = compute_measures(methods=["pca_kmeans"])
    assert_allclose(
        compute_measures().loc[single_method.index, SAMPLED_MEASURES], single_method[SAMPLED_MEASURES], rtol=1e-7
    )


@pytest.mark.filterwarnings("ignore:There is no evidence")
def test_estimated_run_logged_and_ranked_after_reload(monkeypatch, tmp_path):
    enable_sampling(monkeypatch, 300)
    adata = run_validation()
    assert any("DI is left out" in line for line in adata.uns["loo"]["params"]["log"])
    adata.write_h5ad(tmp_path / "cells.h5ad")
    reloaded = anndata.read_h5ad(tmp_path / "cells.h5ad")
    for result in (adata, reloaded):
        scloo.tl.rank_methods(result)
    assert reloaded.uns["loo"]["best"] == adata.uns["loo"]["best"]
    assert reloaded.uns["loo"]["measures"]["estimated"].dtype == bool


@pytest.mark.parametrize("is_large", [False, True])
def test_memory_independent_of_pair_and_fold_counts(is_large, monkeypatch):
    if is_large:
        enable_sampling(monkeypatch, 300)
    adata = anndata.AnnData(
        obs=pd.DataFrame(index=np.arange(6000).astype(str)), obsm={"embedding": make_uneven_groups(6000)[0]}
    )

    def measure_peak_memory(n_folds):
        tracemalloc.start()
        options = {"use_rep": "embedding", "n_folds": n_folds, "n_reseeds": 0, "n_jobs": 1, "progress": False}
        scloo.tl.loo_validate(adata.copy(), "pca_kmeans", sizes=[2, 3, 4], **options)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    run_validation(["pca_kmeans"], n_folds=1)  # loads the kernels
    peak_2_folds = measure_peak_memory(2)
    peak_8_folds = measure_peak_memory(8)
    assert peak_8_folds < 6000**2
    assert peak_8_folds - peak_2_folds < 0.5 * 6 * 4800 * 3 * 4
