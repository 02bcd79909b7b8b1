import numpy as np

from scloo._geometry.label_matrix import LabelMatrix
from scloo.metrics._stability import compute_best_jaccard


def test_best_jaccard_matches_set_definition():
    rng = np.random.default_rng(0)
    original = np.array([rng.integers(size, size=30) for size in (1, 3, 20)])
    reclusterings = np.array([rng.integers(size, size=30) for size in (2, 7, 25)])
    other_masks = [labels == label for labels in reclusterings for label in np.unique(labels)]
    masks = [labels == label for labels in original for label in range(labels.max() + 1)]
    expected = [
        max((mask & other).sum() / (mask | other).sum() for other in other_masks) if mask.sum() >= 2 else np.nan
        for mask in masks
    ]
    actual = compute_best_jaccard(LabelMatrix.from_labels(original), LabelMatrix.from_labels(reclusterings))
    assert np.isnan(expected).any()
    np.testing.assert_array_equal(actual, expected)
