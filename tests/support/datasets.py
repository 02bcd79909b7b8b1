"""Golden files, and real datasets that are not part of the repository."""

from functools import cache
from pathlib import Path

import anndata
import numpy as np
import pytest

from support import SHARED_DIRECTORY

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden"


def _get_shared_path(relative_path):
    if not (SHARED_DIRECTORY / relative_path).exists():
        pytest.skip(f"{relative_path} is absent; set SCLOO_SHARED to the directory that contains it")
    return SHARED_DIRECTORY / relative_path


def get_dataset_path(name):
    return _get_shared_path(f"data/{name}.h5ad")


def read_dataset(name):
    return anndata.read_h5ad(get_dataset_path(name))


def load_golden_output(method, dataset):
    name = f"{method}_{dataset}.npz"
    return np.load(
        GOLDEN_DIRECTORY / "methods" / name
        if dataset == "toy"
        else _get_shared_path(f"reference/golden/methods/{name}")
    )


@cache
def load_golden_input(dataset):
    """Return the counts, log2-normalized values and true labels from which the golden outputs were computed."""
    if dataset == "toy":
        toy = np.load(GOLDEN_DIRECTORY / "methods" / "toy.npz")
        counts = toy["counts"].astype(float)
        truth = toy["labels"]
    else:
        adata = read_dataset(dataset)
        counts = adata.X.toarray().astype(float)
        truth = adata.obs["cell_type"].cat.codes.to_numpy()
    counts = np.ascontiguousarray(counts[:, counts.any(axis=0)])
    totals = counts.sum(axis=1, keepdims=True)
    return counts, np.log2(counts / (totals / totals.mean()) + 1), truth
