"""Seeds depend on a method's public name and parameters, not on its class or the process."""

import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

from scloo.methods import NMF, PCA, SOM, Dataset, Fold, KMeans, Leiden, Louvain, Tree, WeightedPCA

POINTS = np.random.default_rng(0).random((120, 6))

SEED_SCRIPT = """
import anndata, numpy as np
from sklearn.cluster import KMeans
from scloo.methods import Dataset, Estimator, Fold
from scloo.methods._adapters import Function

def draw_labels(adata, value, rng):
    return rng.integers(5, size=adata.n_obs)

points = np.random.default_rng(0).random((40, 3))
fold = Fold(Dataset(n_cells=40, embedding=points, adata=anndata.AnnData(points)))
print(Function(function=draw_labels).cluster(fold, [3, object(), draw_labels, set("abcdefgh")]))
print(Estimator(estimator=KMeans(n_init=1)).cluster(fold, [8]))
print(fold.rng(Estimator(estimator=KMeans(init=draw_labels))).random())
"""


def make_fold(seed=0):
    return Fold(Dataset(n_cells=120, embedding=POINTS, genes=POINTS, seed=seed), np.array([0]), "fold")


def rename_class(cls):
    return dataclass(frozen=True, kw_only=True)(type("Renamed", (cls,), {}))


@pytest.mark.parametrize(
    ("cls", "parameters", "setting"),
    [
        (KMeans, {"n_starts": 1}, 8),
        (SOM, {"n_epochs": 2}, 8),
        (NMF, {"n_runs": 2, "max_iterations": 10}, 4),
        (Leiden, {}, 3.0),
        (Louvain, {}, 3.0),
    ],
)
def test_labels_invariant_to_class_name(cls, parameters, setting):
    expected = cls(**parameters).cluster(make_fold(), [setting])
    np.testing.assert_array_equal(rename_class(cls)(**parameters).cluster(make_fold(), [setting]), expected)
    assert not np.array_equal(cls(**parameters).cluster(make_fold(seed=1), [setting]), expected)


def test_seed_depends_on_name_and_parameters_only():
    fold = make_fold()
    methods = [Tree(), KMeans(), KMeans(n_starts=3), KMeans(reduction=PCA(n_comps=3))]
    assert len({fold.rng(method).random() for method in methods}) == len(methods)
    assert fold.rng(rename_class(Tree)(reduction=rename_class(WeightedPCA)())).random() == fold.rng(Tree()).random()


def test_estimator_and_function_seeds_equal_across_processes():
    first, second = (
        subprocess.check_output([sys.executable, "-c", SEED_SCRIPT], env=os.environ | {"PYTHONHASHSEED": hash_seed})
        for hash_seed in ("1", "2")
    )
    assert first.count(b"array") == 5
    assert first == second
