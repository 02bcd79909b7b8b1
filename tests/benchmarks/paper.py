"""Leave-one-out time of the paper's methods on one core, compared with a scikit-learn loop."""

import argparse
import time

import labelled
import numpy as np
from scipy.cluster import hierarchy
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

import scloo
from scloo._workflows.validation.protocols import PROTOCOLS

SAMPLED_FOLDS = 5
# The authors' R package, in CPU seconds on an AMD EPYC; that for deng is extrapolated from single folds.
R_SECONDS = {"yan": 123, "deng": 14_000}
PCA_METHODS = ["pca_kmeans", "pca_ward"]
PCA_AND_TSNE_METHODS = [*PCA_METHODS, "tsne_kmeans", "tsne_ward"]


def load_log_normalized(name):
    return scloo.pp.log_normalize(labelled.read_dataset(name), copy=True)


def time_scloo(adata, methods, sizes):
    """Return the seconds of validation and ranking, after a two-fold run that triggers JIT compilation."""
    options = {"protocol": "paper", "sizes": sizes, "reference": "cell_type", "n_jobs": 1, "progress": False}
    scloo.tl.loo_validate(adata, methods, n_folds=2, **options)
    start = time.perf_counter()
    scloo.tl.loo_validate(adata, methods, **options)
    scloo.tl.rank_methods(adata, report=False)
    return time.perf_counter() - start


def run_baseline_fold(values, sizes, with_tsne):
    spaces = [PCA(50, random_state=0).fit_transform(values)]
    if with_tsne:
        spaces.append(TSNE(3, perplexity=(len(values) - 1) / 3, init="random", random_state=0).fit_transform(spaces[0]))
    for points in spaces:
        tree = hierarchy.ward(points)
        for size in sizes:
            hierarchy.fcluster(tree, size, "maxclust")
            KMeans(size, n_init=10, random_state=0).fit(points)


def time_baseline(adata, sizes, with_tsne):
    """Return the seconds extrapolated from `SAMPLED_FOLDS` folds. No measure is computed, which favors the baseline."""
    values = adata.X.toarray()
    run_baseline_fold(values, sizes, with_tsne)
    start = time.perf_counter()
    for cell in np.linspace(0, len(values) - 1, SAMPLED_FOLDS).astype(int):
        run_baseline_fold(np.delete(values, cell, axis=0), sizes, with_tsne)
    return (time.perf_counter() - start) * (len(values) + 1) / SAMPLED_FOLDS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pca-only", action="store_true", help="time only PCA with k-means and Ward")
    options = parser.parse_args()
    jobs = [("pollen_300", PCA_METHODS, 14), ("yan", PCA_AND_TSNE_METHODS, 8), ("pollen_300", PCA_AND_TSNE_METHODS, 8)]
    for name, methods, max_size in jobs[:1] if options.pca_only else jobs:
        adata = load_log_normalized(name)
        sizes = range(2, max_size + 1)
        baseline_seconds = time_baseline(adata, sizes, methods is PCA_AND_TSNE_METHODS)
        scloo_seconds = time_scloo(adata, methods, sizes)
        r_speedup = f"; R {R_SECONDS[name] / scloo_seconds:.0f}x" if name in R_SECONDS else ""
        print(
            f"{name}, {len(methods)} methods, sizes 2..{max_size}: "
            f"loop {baseline_seconds:.1f} s, scloo {scloo_seconds:.2f} s, "
            f"{baseline_seconds / scloo_seconds:.1f}x{r_speedup}"
        )
    if options.pca_only:
        return
    adata = load_log_normalized("deng")
    sizes = range(2, 9)
    scloo_seconds = time_scloo(adata, None, sizes)
    print(f"deng, all eight, sizes 2..8: scloo {scloo_seconds:.1f} s; R {R_SECONDS['deng'] / scloo_seconds:.0f}x")
    for method in PROTOCOLS["paper"].methods:
        print(f"  {method} alone: {time_scloo(adata, method, sizes) / adata.n_obs:.4f} s per fold")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
