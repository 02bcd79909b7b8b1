import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse, stats
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import silhouette_score

from scloo import metrics
from scloo._geometry.distances import METRICS
from scloo._geometry.metric_space import MetricSpace, resolve_metric_name

SCIPY_REFERENCES = {
    "euclidean": lambda points: pdist(points),
    "manhattan": lambda points: pdist(points, "cityblock"),
    "correlation": lambda points: pdist(points, "correlation"),
    "abs_correlation": lambda points: 1 - np.abs(1 - pdist(points, "correlation")),
    "spearman": lambda points: pdist(stats.rankdata(points, axis=1), "correlation"),
    "cosine": lambda points: pdist(points, "cosine"),
    "abs_cosine": lambda points: 1 - np.abs(1 - pdist(points, "cosine")),
    "kendall": lambda points: pdist(points, lambda a, b: 1 - stats.kendalltau(a, b).statistic),
}


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["continuous", "tied", "two genes"])
def test_distances_match_scipy(metric, kind):
    rng = np.random.default_rng(0)
    n_cells = 15 if metric == "kendall" else 210
    points = rng.normal(size=(n_cells, 2 if kind == "two genes" else 71))
    if kind == "tied":
        points = np.round(points) * (rng.random(points.shape) < 0.6)
    space = MetricSpace(sparse.csr_array(points), metric)
    expected = SCIPY_REFERENCES[metric](points)
    np.testing.assert_allclose(space.compute_condensed_distances(), expected, rtol=1e-11, atol=1e-14)
    rows = rng.permutation(n_cells)[:9]
    columns = rng.permutation(n_cells)
    tile = space.take(rows).compute_distances(space.take(columns))
    np.testing.assert_allclose(tile, squareform(expected)[np.ix_(rows, columns)], rtol=1e-11, atol=1e-14)


@given(arrays(np.float64, st.tuples(st.just(3), st.integers(2, 20)), elements=st.integers(-3, 3), fill=st.nothing()))
def test_rank_correlations_handle_ties(points):
    assume(np.ptp(points, axis=1).all())
    for metric in "kendall", "spearman":
        np.testing.assert_allclose(
            MetricSpace(points, metric).compute_condensed_distances(), SCIPY_REFERENCES[metric](points), atol=1e-14
        )


@pytest.mark.parametrize("metric", METRICS)
def test_distances_nonnegative_and_zero_for_duplicates(metric):
    points = np.random.default_rng(1).normal(size=(20, 30))
    space = MetricSpace(np.vstack([points, points, -points]), metric)
    distances = space.compute_distances(space)
    assert not np.signbit(distances).any()
    assert not distances.diagonal().any()
    assert not distances.diagonal(20)[:20].any()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "correlation", "spearman"])
def test_distances_accurate_with_large_offset(metric):
    points = np.random.default_rng(2).normal(size=(20, 30)) + 1e9
    np.testing.assert_allclose(
        MetricSpace(points, metric).compute_condensed_distances(), SCIPY_REFERENCES[metric](points - 1e9), rtol=1e-9
    )


@pytest.mark.parametrize("metric", sorted(set(METRICS) - {"euclidean", "manhattan"}))
def test_constant_cell_error_reports_index(metric):
    points = np.random.default_rng(3).normal(size=(6, 7))
    points[4] = 0 if "cosine" in metric else 0.1
    with pytest.raises(ValueError, match=r"1 cell\(s\), the first at position 4.*Remove them"):
        MetricSpace(points, metric)


@pytest.mark.parametrize("metric", METRICS)
def test_evaluate_supports_all_metrics(metric):
    points = np.random.default_rng(4).normal(size=(15, 12))
    labels = np.arange(15) % 3
    expected = silhouette_score(squareform(SCIPY_REFERENCES[metric](points)), labels, metric="precomputed")
    assert metrics.evaluate(points, labels, measures="SW", metric=metric).iloc[0, 0] == pytest.approx(expected)


def test_resolve_metric_name_aliases_and_typos():
    assert [resolve_metric_name(name) for name in ("Pearson", "uncentred")] == ["correlation", "cosine"]
    with pytest.raises(ValueError, match="Did you mean 'kendall'"):
        resolve_metric_name("kendal")
