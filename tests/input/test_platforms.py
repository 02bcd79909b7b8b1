"""Behavior that depends on the operating system, the host process or the version of a dependency."""

import signal
import warnings

import anndata
import matplotlib.pyplot as plt
import numpy as np
import psutil
import pytest
import scanpy as sc

import scloo
from support.blobs import make_cell_types
from support.runs import assert_deep_equal, make_gaussians, run_quick_validation

pytestmark = pytest.mark.filterwarnings("ignore:There is no evidence")
requires_presets = pytest.mark.skipif(not hasattr(sc, "Preset"), reason="Requires scanpy>=1.13.")


def validate_uniform_data():
    """Return an AnnData without cluster structure, so its Leiden labels depend on the random stream."""
    adata = anndata.AnnData(obsm={"X_latent": np.random.default_rng(0).random((400, 8))})
    run_quick_validation(adata, "leiden", resolutions=2, n_folds=1, n_reseeds=0, rng=3)
    return adata


def assert_scanpy_calls_reproduce_labels(adata):
    with warnings.catch_warnings(action="error", category=FutureWarning):
        exec(scloo.get.scanpy_calls(adata, "leiden_r2", key_added="repeated"), {"adata": adata})
    assert list(adata.obs["repeated"]) == list(adata.obs["loo_leiden_r2"])


def test_scanpy_calls_reproduce_labels_for_each_c_long_size(monkeypatch):
    class RandomState64(np.random.RandomState):
        def tomaxint(self):
            return int(self.randint(2**64, dtype=np.uint64)) >> 1

    class RandomState32(np.random.RandomState):
        """NumPy's `tomaxint` on Windows."""

        def tomaxint(self):
            return int(self.randint(2**32, dtype=np.uint32)) >> 1

    labels = []
    for random_state_class in (RandomState64, RandomState32):
        monkeypatch.setattr(np.random, "RandomState", random_state_class)
        adata = validate_uniform_data()
        assert_scanpy_calls_reproduce_labels(adata)
        labels.append(list(adata.obs["repeated"]))
    assert labels[0] != labels[1]


@requires_presets
def test_scanpy_calls_reproduce_labels_under_v2_preset():
    with sc.settings.override(preset=sc.Preset.ScanpyV2Preview):
        assert_scanpy_calls_reproduce_labels(validate_uniform_data())
        assert sc.settings.preset is sc.Preset.ScanpyV2Preview


def run_tools():
    """Return an AnnData with the result of every tool, after a rerun over stored colors."""
    adata = make_cell_types()
    adata.X = adata.layers["counts"].copy()
    scloo.pp.log_normalize(adata)
    adata.obs["donor"] = np.tile(["x", "y"], 45)
    adata.obsm["X_umap"] = np.random.default_rng(0).normal(size=(adata.n_obs, 2))
    options = {"n_jobs": 1, "progress": False}
    for seed in (0, 1):
        run_quick_validation(
            adata, ["leiden", "pca_ward"], sizes=[3, 4], resolutions=1, batch_key="donor", n_folds=2, rng=seed
        )
        scloo.tl.rank_methods(adata, report=False)
        adata.uns["loo_best_colors"] = ["#1f77b4", "#ff7f0e", "#2ca02c"]
    scloo.tl.consensus_cluster(adata, "pca_ward", sizes=[2, 3], n_resamples=5, **options)
    scloo.tl.check_clusters(adata, "truth", n_folds=2, report=False, **options)
    scloo.tl.validate_independent(adata.copy(), adata, "truth", report=False)
    return adata


@requires_presets
def test_tool_results_unchanged_under_v2_preset():
    expected = run_tools()
    with sc.settings.override(preset=sc.Preset.ScanpyV2Preview):
        actual = run_tools()
    assert_deep_equal(actual.obs, expected.obs)
    assert_deep_equal(scloo.get.measures(actual), scloo.get.measures(expected))


@requires_presets
def test_summary_image_unchanged_under_v2_preset():
    adata = run_tools()
    images = []
    for preset in (sc.Preset.ScanpyV1, sc.Preset.ScanpyV2Preview):
        with sc.settings.override(preset=preset):
            figure = scloo.pl.summary(adata, show=False)
        figure.canvas.draw()
        images.append(np.array(figure.canvas.buffer_rgba()))
        plt.close(figure)
    np.testing.assert_array_equal(*images)


def test_validation_does_not_depend_on_swap_counters(monkeypatch):
    def raise_counter_error():
        raise RuntimeError("Performance counters may be disabled.")

    monkeypatch.setattr(psutil, "swap_memory", raise_counter_error)
    assert run_quick_validation(make_gaussians([30, 30]), "pca_ward", sizes=2)["measures"]["stability"].item() == 1


def test_native_sigint_handler_is_not_replaced(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(signal, "getsignal", lambda signal_number: None)
        patch.setattr(signal, "signal", lambda *arguments: pytest.fail("The native SIGINT handler was replaced."))
        entry = run_quick_validation(make_gaussians([30, 30]), "leiden", resolutions=0.3)
    assert entry["measures"]["n_clusters"].item() == 2


@pytest.mark.parametrize("base", [np.array([2.0]), [2]])
def test_log_base_stored_as_array_equals_scalar(base):
    results = []
    for stored_base in (2, base):
        adata = make_cell_types()
        adata.uns["log1p"] = {"base": stored_base}
        run_quick_validation(adata, "pca_ward", sizes=3)
        results.append((scloo.get.measures(adata), scloo.pp.filter_variation(adata, copy=True).var))
    for expected, actual in zip(*results, strict=True):
        assert_deep_equal(actual, expected)


@pytest.mark.skipif(not hasattr(anndata.experimental, "read_lazy"), reason="Requires anndata>=0.12.")
def test_lazy_anndata_is_rejected_and_to_memory_works(tmp_path):
    adata = make_cell_types()
    adata.write_h5ad(tmp_path / "cells.h5ad")
    lazy_adata = anndata.experimental.read_lazy(tmp_path / "cells.h5ad")
    for function, arguments in [
        (scloo.tl.loo_validate, []),
        (scloo.tl.check_clusters, ["truth"]),
        (scloo.pp.log_normalize, []),
        (scloo.get.measures, []),
    ]:
        with pytest.raises(ValueError, match=r"`adata` is a lazy AnnData.*adata\.to_memory\(\)"):
            function(lazy_adata, *arguments)
    with pytest.raises(ValueError, match=r"`other` is a lazy AnnData"):
        scloo.tl.validate_independent(adata, lazy_adata, "truth")
    assert_deep_equal(
        run_quick_validation(lazy_adata.to_memory(), "pca_ward")["measures"],
        run_quick_validation(adata, "pca_ward")["measures"],
    )
