"""Fast validation runs, their input data, and comparison of stored results."""

import anndata
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

import scloo
from scloo._geometry.graph import compute_connectivities
from scloo._geometry.neighbors import NeighborSearch
from support.blobs import make_labeled_adata

QUICK_OPTIONS = {"n_folds": 4, "n_reseeds": 1, "n_jobs": 1, "progress": False}


def run_quick_validation(adata, methods=("leiden", "pca_kmeans", "pca_ward"), **options):
    """Validate in place with few folds and sizes, and return the `uns` entry."""
    if "resolutions" not in options:
        options.setdefault("sizes", [2, 3, 4])
        if isinstance(methods, tuple):
            options["resolutions"] = [0.5, 1]
    scloo.tl.loo_validate(adata, methods, **QUICK_OPTIONS | options)
    return adata.uns[options.get("key_added", "loo")]


def make_gaussians(sizes, n_genes=20, gap=10, stretch=1, seed=0):
    """Return Gaussian groups with centers `gap` apart, and the last gene multiplied by `stretch`."""
    truth = np.repeat(np.arange(len(sizes)), sizes)
    values = np.random.default_rng(seed).normal(size=(len(truth), n_genes))
    values[:, -1] *= stretch
    values[np.arange(len(truth)), truth] += gap / np.sqrt(2)
    return make_labeled_adata(values, truth)


def add_graph(adata, rep, key="neighbors", n_neighbors=15, **params):
    """Store a neighbor graph in the format of `sc.pp.neighbors`, avoiding UMAP's compilation time."""
    points = np.asarray(adata.obsm[rep])[:, : params.get("n_pcs")]
    prefix = "" if key == "neighbors" else f"{key}_"
    metric = params.setdefault("metric", "euclidean")
    adata.obsp[f"{prefix}distances"] = kneighbors_graph(points, n_neighbors - 1, mode="distance", metric=metric)
    adata.obsp[f"{prefix}connectivities"] = compute_connectivities(
        *NeighborSearch(len(points), metric)(points, n_neighbors - 1)
    )
    params |= {"n_neighbors": n_neighbors, "method": "umap"} | ({} if rep == "X_pca" else {"use_rep": rep})
    keys = {f"{kind}_key": f"{prefix}{kind}" for kind in ("connectivities", "distances")}
    adata.uns[key] = keys | {"params": params}


def assert_deep_equal(left, right):
    """Compare AnnData objects, or any of their parts, by value."""
    if isinstance(left, anndata.AnnData):
        for slot in ("X", "obs", "var", "layers", "obsm", "obsp", "varm", "uns"):
            assert_deep_equal(getattr(left, slot), getattr(right, slot))
    elif isinstance(left, pd.DataFrame):
        assert list(left.index) == list(right.index)
        assert_deep_equal(*({name: np.asarray(column) for name, column in table.items()} for table in (left, right)))
    elif hasattr(left, "keys") and not sparse.issparse(left):
        assert set(left.keys()) == set(right.keys())
        for key in left:
            assert_deep_equal(left[key], right[key])
    else:
        np.testing.assert_array_equal(*(side.toarray() if sparse.issparse(side) else side for side in (left, right)))
