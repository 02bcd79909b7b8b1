import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import rel_entr
from scipy.stats import entropy
from sklearn import manifold, metrics

from scloo._kernels import tsne
from scloo._resampling.fold import Dataset, Fold
from scloo.methods import _tsne
from scloo.methods._hierarchical import Hierarchical
from scloo.methods._kmeans import KMeans
from scloo.methods._reductions import PCA
from scloo.methods._tsne import TSNE, compute_conditional_probabilities, compute_joint_affinities, optimize_embedding
from support.datasets import load_golden_input


def make_gene_fold(genes, **settings):
    return Fold(Dataset(n_cells=len(genes), genes=genes, **settings))


def make_embedding_fold(points):
    return Fold(Dataset(n_cells=len(points), embedding=points))


def compute_kl_divergence(affinities, positions):
    similarities = squareform(1 / (1 + pdist(positions, "sqeuclidean")))
    return rel_entr(affinities, similarities / similarities.sum()).sum()


@pytest.mark.parametrize("perplexity", [1.5, 10, 33])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_conditional_probabilities_are_gaussian_with_target_perplexity(perplexity, scale):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(140, 5)) * rng.lognormal(sigma=2, size=(140, 1))
    squared = cdist(points[:40], points[40:], "sqeuclidean")
    weights = compute_conditional_probabilities(squared * scale, perplexity)
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    np.testing.assert_allclose(np.exp(entropy(weights, axis=1)), perplexity, rtol=1e-4)
    for row, distances in zip(weights, squared, strict=True):
        assert np.corrcoef(np.log(row[row > 1e-100]), distances[row > 1e-100])[0, 1] == pytest.approx(-1)


def test_tied_nearest_neighbors_have_equal_weight():
    weights = compute_conditional_probabilities(np.array([[0.0, 0, 0, 0, 1, 2], [3, 3, 3, 3, 3, 3]]), 2)
    np.testing.assert_allclose(weights, [[0.25] * 4 + [0] * 2, [1 / 6] * 6], atol=1e-12)


def test_first_step_matches_numerical_gradient():
    rng = np.random.default_rng(0)
    affinities = compute_joint_affinities(rng.normal(size=(11, 4)), 3)
    start = rng.normal(size=(11, 3))
    start -= start.mean(axis=0)
    perturbations = 1e-6 * np.eye(start.size).reshape(-1, *start.shape)
    gradient = [
        (compute_kl_divergence(affinities, start + h) - compute_kl_divergence(affinities, start - h)) / 2e-6
        for h in perturbations
    ]
    positions = np.pad(start.T, [(0, 0), (0, 5)]).astype(np.float32, order="C")
    tsne.run_gradient_descent(np.pad(affinities, [(0, 0), (0, 5)]).astype(np.float32), positions, 1, 1.0, 0.5)
    # The first gain is 1.2, and Rtsne's learning rate applies to a quarter of the gradient.
    np.testing.assert_allclose((start - positions.T[:11]).ravel(), 200 * 1.2 / 4 * np.array(gradient), atol=1e-4)


@pytest.mark.parametrize("dataset", ["toy", "yan"])
def test_kl_divergence_matches_sklearn(dataset):
    # In three dimensions scikit-learn uses two degrees of freedom, and so another objective.
    genes = load_golden_input(dataset)[1]
    scores = PCA().embed(make_gene_fold(genes))
    perplexity = (len(genes) - 1) / 3
    affinities = compute_joint_affinities(scores, perplexity)
    sklearn_fits = [
        manifold.TSNE(perplexity=perplexity, method="exact", init="random", random_state=seed).fit(scores)
        for seed in range(3)
    ]
    assert compute_kl_divergence(affinities, sklearn_fits[0].embedding_) == pytest.approx(
        sklearn_fits[0].kl_divergence_, rel=0.01
    )
    divergences = [
        compute_kl_divergence(affinities, optimize_embedding(affinities, 2, np.random.default_rng(seed)))
        for seed in range(9)
    ]
    assert np.median(divergences) < 1.05 * np.median([fit.kl_divergence_ for fit in sklearn_fits])


def test_exaggeration_does_not_collapse_embedding():
    affinities = (1 - np.eye(1024, dtype=np.float32)) / (1024 * 1023)
    positions = 1e-4 * np.random.default_rng(0).standard_normal((3, 1024), np.float32)
    tsne.run_gradient_descent(affinities, positions, 250, 12.0, 0.5)
    assert 1e-9 < positions.std() < 1e-4


@pytest.mark.parametrize("n_dims", [1, 2, 3])
@pytest.mark.parametrize("points", [np.eye(4), np.ones((9, 2)), np.repeat(np.eye(3), 20, axis=0)], ids=len)
def test_few_or_identical_cells_give_finite_embedding(points, n_dims):
    positions = TSNE(n_dims=n_dims).embed(make_embedding_fold(points))
    assert positions.shape == (len(points), n_dims)
    assert np.isfinite(positions).all()


@pytest.mark.parametrize(
    ("n_cells", "n_removed", "perplexity", "expected"),
    [(91, 0, None, 30), (500, 1, None, 166), (501, 100, None, 30), (100, 0, 5, 5), (31, 0, 50, 10)],
)
def test_perplexity_default_and_cap(monkeypatch, n_cells, n_removed, perplexity, expected):
    monkeypatch.setattr(_tsne, "optimize_embedding", lambda affinities, *_: affinities)
    points = np.random.default_rng(0).normal(size=(n_cells, 3))
    affinities = TSNE(perplexity=perplexity).embed(Fold(make_embedding_fold(points).data, np.arange(n_removed)))
    np.testing.assert_allclose(affinities, compute_joint_affinities(points[n_removed:], expected))


def test_methods_share_embedding_and_recover_clusters(monkeypatch):
    calls = []
    monkeypatch.setattr(
        _tsne, "optimize_embedding", lambda *arguments: calls.append(1) or optimize_embedding(*arguments)
    )
    _, genes, truth = load_golden_input("toy")
    fold = make_gene_fold(genes)
    for method in (KMeans(reduction=TSNE()), Hierarchical(reduction=TSNE())):
        assert metrics.adjusted_rand_score(truth, method.cluster(fold, [4])[0]) > 0.9
    assert len(calls) == 1


@pytest.mark.parametrize("removed", [[7], [0, 5, 31, 59]])
def test_fold_matches_refit(monkeypatch, removed):
    # The descent is chaotic, so the last digits, in which two exact PCAs differ, are rounded away.
    monkeypatch.setattr(
        _tsne, "optimize_embedding", lambda affinities, *rest: optimize_embedding(affinities.round(8), *rest)
    )
    genes = load_golden_input("toy")[1]
    fold = Fold(make_gene_fold(genes).data, np.array(removed))
    np.testing.assert_array_equal(TSNE().embed(fold), TSNE().embed(make_gene_fold(genes[fold.kept])))
    assert not np.allclose(TSNE().embed(fold), TSNE().embed(make_gene_fold(genes[fold.kept], seed=1)))


@pytest.mark.parametrize("parameters", [{"n_dims": 0}, {"n_dims": 4}, {"perplexity": 0}, {"perplexity": np.nan}])
def test_invalid_parameter_raises(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        TSNE(**parameters)


def test_too_few_cells_raises():
    with pytest.raises(ValueError, match="needs 4 cells"):
        TSNE().embed(make_embedding_fold(np.eye(3)))
