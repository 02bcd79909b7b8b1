"""Consensus clustering beside a plain SciPy and NumPy loop, on one core. The target is a ratio of at least 5.

Both take 100 subsamples, average linkage on one minus Pearson's correlation, and sizes 2 to 12. The loop computes the
distances once, with a matrix product, and builds one tree per subsample. scloo's time is that of the full public call,
which also checks its input and stores item and cluster consensus.
"""

import time

import anndata
import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

import scloo
from scloo.methods import Genes, Hierarchical

SIZES = range(2, 13)
N_RESAMPLES = 100
N_GENES = 2000
N_TYPES = 8


def simulate_expression(n_cells, rng):
    means = rng.gamma(0.5, 2, N_GENES) * rng.lognormal(0, 0.4, (N_TYPES, N_GENES))
    return np.log1p(rng.poisson(means[rng.integers(N_TYPES, size=n_cells)]))


def run_baseline(values):
    rng = np.random.default_rng(0)
    n_cells = len(values)
    distances = 1 - np.corrcoef(values)
    co_sampled = np.zeros((n_cells, n_cells), np.int32)
    co_clustered = {size: np.zeros_like(co_sampled) for size in SIZES}
    for _ in range(N_RESAMPLES):
        cells = np.sort(rng.choice(n_cells, int(0.8 * n_cells), replace=False))
        pairs = np.ix_(cells, cells)
        tree = linkage(squareform(distances[pairs], checks=False), "average")
        co_sampled[pairs] += 1
        for size in SIZES:
            labels = fcluster(tree, size, "maxclust")
            co_clustered[size][pairs] += labels[:, None] == labels
    results = {}
    for size in SIZES:
        consensus = squareform(co_clustered[size] / np.maximum(co_sampled, 1), checks=False)
        labels = fcluster(linkage(1 - consensus, "average"), size, "maxclust")
        results[size] = labels, np.mean((consensus > 0.1) & (consensus <= 0.9))
    return results


def run_scloo(values):
    adata = anndata.AnnData(values)
    method = Hierarchical(reduction=Genes(), linkage="average", metric="correlation")
    scloo.tl.consensus_cluster(adata, method, sizes=SIZES, n_resamples=N_RESAMPLES, n_jobs=1, progress=False)
    return adata


def measure_min_time(function, values, n_repeats):
    seconds = []
    for _ in range(n_repeats):
        start = time.process_time()
        result = function(values)
        seconds.append(time.process_time() - start)
    return min(seconds), result


def main():
    rng = np.random.default_rng(0)
    run_scloo(simulate_expression(50, rng))  # Trigger JIT compilation.
    print(f"{'cells':>6}{'loop s':>9}{'scloo s':>9}{'ratio':>7}{'ARI between them':>18}")
    for n_cells, n_repeats in (300, 3), (2000, 1):
        values = simulate_expression(n_cells, rng)
        baseline_seconds, expected = measure_min_time(run_baseline, values, n_repeats)
        scloo_seconds, adata = measure_min_time(run_scloo, values, n_repeats)
        ari = adjusted_rand_score(expected[N_TYPES][0], adata.obs[f"consensus_k{N_TYPES}"])
        print(
            f"{n_cells:6}{baseline_seconds:9.2f}{scloo_seconds:9.2f}{baseline_seconds / scloo_seconds:7.1f}{ari:18.2f}"
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
