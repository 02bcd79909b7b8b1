"""Time each distance metric against SciPy's `pdist`, on one core. The target is a ratio of at least 1."""

import time

import numpy as np
from scipy.spatial.distance import pdist
from scipy.stats import kendalltau, rankdata
from threadpoolctl import threadpool_limits

from scloo._geometry.metric_space import MetricSpace

SCIPY_BASELINES = {
    "euclidean": lambda points: pdist(points, "euclidean"),
    "manhattan": lambda points: pdist(points, "cityblock"),
    "correlation": lambda points: pdist(points, "correlation"),
    "abs_correlation": lambda points: 1 - np.abs(1 - pdist(points, "correlation")),
    "spearman": lambda points: pdist(rankdata(points, axis=1), "correlation"),
    "cosine": lambda points: pdist(points, "cosine"),
    "abs_cosine": lambda points: 1 - np.abs(1 - pdist(points, "cosine")),
    "kendall": lambda points: pdist(points, lambda a, b: 1 - kendalltau(a, b).statistic),
}
# SciPy makes one Python call per pair for Kendall's tau, so that metric is timed on fewer cells.
KENDALL_CELLS = 40


def generate_inputs(rng):
    yield "t-SNE map", rng.normal(size=(3000, 3))
    yield "few components", rng.normal(size=(3000, 10))
    yield "components", rng.normal(size=(2000, 50))
    yield "scaled genes", rng.normal(size=(700, 2000))
    yield "logged genes", np.log1p(rng.poisson(rng.gamma(0.3, 2, 20_000), (300, 20_000)))


def measure_min_time(function, *arguments):
    seconds = []
    for _ in range(3):
        start = time.process_time()
        result = function(*arguments)
        seconds.append(time.process_time() - start)
    return min(seconds), result


def compute_condensed_distances(points, metric):
    return MetricSpace(points, metric).compute_condensed_distances()


def main():
    print(f"{'input':16}{'shape':>15}  {'distance':16}{'SciPy ms':>10}{'scloo ms':>10}{'ratio':>8}")
    for name, all_points in generate_inputs(np.random.default_rng(0)):
        for metric, baseline in SCIPY_BASELINES.items():
            points = all_points[:KENDALL_CELLS] if metric == "kendall" else all_points
            baseline_seconds, expected = measure_min_time(baseline, points)
            scloo_seconds, actual = measure_min_time(compute_condensed_distances, points, metric)
            np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)
            print(
                f"{name:16}{points.shape!s:>15}  {metric:16}"
                f"{1e3 * baseline_seconds:10.1f}{1e3 * scloo_seconds:10.1f}{baseline_seconds / scloo_seconds:8.1f}"
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
