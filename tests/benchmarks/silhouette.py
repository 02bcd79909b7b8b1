"""SW, DI, CN and IGP of 40 clusterings of 20,000 cells, against scikit-learn's silhouette alone, on one core."""

import time

import numpy as np
import scanpy as sc
import simulate
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from threadpoolctl import threadpool_limits

import scloo

N_CELLS = 20_000
N_TIMED = 3
MEASURES = ["SW", "DI", "CN", "IGP"]


def make_clusterings():
    adata = simulate.log_normalize(simulate.simulate_counts(simulate.make_uneven_sizes(N_CELLS, 15, 0.25, 0.005), 1000))
    sc.pp.pca(adata, svd_solver="covariance_eigh")
    points = adata.obsm["X_pca"]
    resolutions = np.geomspace(0.05, 3, 20).round(2)
    options = {"use_rep": "X_pca", "n_folds": 1, "n_reseeds": 0, "n_jobs": 1, "progress": False}
    scloo.tl.loo_validate(adata, "leiden", resolutions=resolutions, **options)
    leiden = [adata.obs[name].cat.codes.to_numpy() for name in adata.uns["loo"]["measures"].index]
    # scikit-learn computes distances faster in float64 than in float32.
    points = points.astype(np.float64)
    return points, leiden + [KMeans(size, n_init=1, random_state=0).fit_predict(points) for size in range(2, 22)]


def time_call(function, *arguments, **options):
    start = time.process_time()
    result = function(*arguments, **options)
    return time.process_time() - start, result


def main():
    points, labels = make_clusterings()
    scloo.metrics.evaluate(points[:2000], [row[:2000] for row in labels], measures=MEASURES)
    baseline_seconds = []
    scloo_seconds = []
    for index in np.linspace(5, len(labels) - 1, N_TIMED).astype(int):
        seconds, table = time_call(scloo.metrics.evaluate, points, labels, measures=MEASURES)
        scloo_seconds.append(seconds)
        seconds, expected = time_call(silhouette_score, points, labels[index])
        baseline_seconds.append(seconds * len(labels))
        np.testing.assert_allclose(table["SW"][index], expected, atol=1e-5)
    print(f"{len(labels)} clusterings of {len(points):,} x {points.shape[1]}, CPU time, median of {N_TIMED}")
    print(f"scikit-learn, SW (one timed, scaled)  {np.median(baseline_seconds):7.2f} s")
    print(f"scloo, {', '.join(MEASURES):30} {np.median(scloo_seconds):7.2f} s")
    ratio = np.median(baseline_seconds) / np.median(scloo_seconds)
    print(f"ratio                                 {ratio:7.1f} (target 80)")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
