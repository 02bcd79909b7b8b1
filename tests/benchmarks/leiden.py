"""Leiden at 10 resolutions in 20 folds of `kang_pbmc`, against scstability and a plain Scanpy loop.

Each baseline fold has the same cost, so `N_TIMED_FOLDS` are timed and extrapolated. scloo runs all 20, with every
measure and one additional reseeded fold.
"""

import time
import warnings

import labelled
import numba
import scanpy as sc
import scstability
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

import scloo

RESOLUTIONS = [0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0, 1.3, 1.6, 2.0]
N_FOLDS = 20
N_TIMED_FOLDS = 2


def run_scloo(adata, n_folds, **options):
    scloo.tl.loo_validate(adata, "leiden", resolutions=RESOLUTIONS, n_folds=n_folds, progress=False, **options)


def run_scstability(adata, n_folds, resolutions=RESOLUTIONS):
    scstability.stability_sweep(adata, resolutions, n_boot=n_folds, frac=0.8, progress=False)


def run_scanpy(adata, n_folds):
    def cluster_cells(cells):
        sc.pp.pca(cells)
        sc.pp.neighbors(cells)
        for resolution in RESOLUTIONS:
            sc.tl.leiden(cells, resolution, key_added=str(resolution), flavor="igraph", n_iterations=2)
        return cells.obs

    full_data = cluster_cells(adata)
    for seed in range(n_folds):
        fold = cluster_cells(sc.pp.sample(adata, 0.8, rng=seed, copy=True))
        for column in map(str, RESOLUTIONS):
            adjusted_rand_score(full_data.loc[fold.index, column], fold[column])


def measure_seconds(run, adata, n_folds, **options):
    adata = adata.copy()
    started = time.perf_counter()
    run(adata, n_folds, **options)
    return time.perf_counter() - started


def extrapolate_seconds(run, adata):
    """Return the estimated time of `N_FOLDS` folds. A fold has 80% of the cells, so the full fit counts as 1.25."""
    return measure_seconds(run, adata, N_TIMED_FOLDS) * (N_FOLDS + 1.25) / (N_TIMED_FOLDS + 1.25)


def main():
    adata = labelled.preprocess_counts(labelled.read_dataset("kang_pbmc"))
    del adata.layers["counts"]
    sc.pp.pca(adata)
    run_scstability(adata.copy(), 2, [1.0])
    run_scloo(adata[:2000].copy(), 1, n_jobs=1)

    baselines = {
        "scstability": extrapolate_seconds(run_scstability, adata),
        "Scanpy loop": extrapolate_seconds(run_scanpy, adata),
    }
    scloo_seconds = {}
    print(f"{'':22}{'scloo':>8}{'baseline':>24}{'ratio':>7}{'target':>7}")
    for name, use_rep, n_jobs, baseline, target in [
        ("fixed PCA, one core", "X_pca", 1, "scstability", 6),
        ("fixed PCA, two cores", "X_pca", 2, "scstability", 10),
        ("PCA refitted, one core", None, 1, "Scanpy loop", 3),
    ]:
        seconds = scloo_seconds[name] = measure_seconds(run_scloo, adata, N_FOLDS, use_rep=use_rep, n_jobs=n_jobs)
        print(
            f"{name:22}{seconds:6.1f} s{baseline:>15}"
            f"{baselines[baseline]:7.1f} s{baselines[baseline] / seconds:7.1f}{target:7}"
        )
    one_core_seconds, two_core_seconds, _ = scloo_seconds.values()
    print(f"two cores over one: {one_core_seconds / two_core_seconds:.2f}")


if __name__ == "__main__":
    numba.set_num_threads(1)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main()
