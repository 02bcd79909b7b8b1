import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from scloo._resampling.fold import Dataset, Fold
from scloo.methods import SOM, Genes
from support.datasets import load_golden_input, load_golden_output

GAUSSIAN = SOM(grid="rectangle", neighborhood="gaussian")


@pytest.mark.parametrize(
    ("name", "replay", "method"), [("toy", "line", SOM()), ("toy", "grid", GAUSSIAN), ("yan", "grid", GAUSSIAN)]
)
def test_codebook_matches_r(name, replay, method):
    golden = load_golden_output("som", name)
    scores = np.ascontiguousarray(golden["scores"])
    codes = method._train_codebook(
        scores, golden[f"{replay}_start"], golden[f"{replay}_order"], np.random.default_rng(0)
    )
    np.testing.assert_allclose(codes, golden[f"{replay}_codes"], rtol=0, atol=1e-10)
    np.testing.assert_array_equal(cdist(scores, codes).argmin(axis=1), golden[f"{replay}_labels"] - 1)


@pytest.mark.parametrize("name", ["toy", "yan"])
def test_mean_ari_matches_r(name):
    golden = load_golden_output("som", name)
    truth = load_golden_input(name)[2]
    folds = [Fold(Dataset(n_cells=len(truth), embedding=golden["scores"], seed=seed)) for seed in range(50)]
    actual = [adjusted_rand_score(truth, SOM().cluster(fold, [len(set(truth))])[0]) for fold in folds]
    assert np.mean(actual) == pytest.approx(golden["seeds_ari"].mean(), abs=3 * golden["seeds_ari"].std() / 5)


def test_row_space_projection_preserves_labels(monkeypatch):
    def compute_labels():
        data = Dataset(n_cells=60, genes=load_golden_input("toy")[1])
        return SOM(reduction=Genes(), neighborhood="gaussian").cluster(Fold(data, np.array([5, 6])), [3, 7])

    projected_labels = compute_labels()
    monkeypatch.setattr("scloo.methods._som._project_if_wide", lambda points: points)
    np.testing.assert_array_equal(projected_labels, compute_labels())


def test_more_units_than_cells_raises():
    with pytest.raises(ValueError, match="Decrease `sizes`"):
        SOM().cluster(Fold(Dataset(n_cells=3, embedding=np.eye(3))), [4])
