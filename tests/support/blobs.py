"""Small datasets with known groups."""

import anndata
import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score


def make_labeled_adata(values, truth):
    obs = pd.DataFrame({"truth": pd.Categorical(np.asarray(truth).astype(str))}, [f"c{i}" for i in range(len(truth))])
    return anndata.AnnData(values, obs, pd.DataFrame(index=[f"g{i}" for i in range(values.shape[1])]))


def make_cell_types(n_per_type=30, n_types=3, n_genes=60, seed=0):
    """Return log1p counts, with the raw counts in layer `counts`. Each type has ten markers, independent of `seed`."""
    truth = np.repeat(np.arange(n_types), n_per_type)
    counts = np.random.default_rng(seed).poisson(np.where(np.arange(n_genes) // 10 == truth[:, None], 30, 1))
    adata = make_labeled_adata(np.log1p(counts), truth)
    adata.layers["counts"] = counts
    return adata


def compute_ari(adata, column):
    return adjusted_rand_score(adata.obs["truth"], adata.obs[column])
