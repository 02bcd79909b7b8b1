"""Simulated droplet counts: overdispersed, of varying depth, with cell types in families of similar ones."""

import anndata
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse

_CHUNK_CELLS = 5000


def make_uneven_sizes(n_cells, n_types, largest, smallest):
    """Return `n_types` sizes whose fractions of `n_cells` decrease from `largest` to `smallest`."""
    steps = np.linspace(0, 1, n_types)
    fractions = min(
        (largest * (smallest / largest) ** steps**exponent for exponent in np.geomspace(0.05, 5, 2000)),
        key=lambda p: abs(p.sum() - 1),
    )
    sizes = np.round(fractions / fractions.sum() * n_cells).astype(int)
    sizes[0] += n_cells - sizes.sum()
    return sizes


def simulate_counts(sizes, n_genes=2000, seed=0, *, depth=1000, depth_spread=0.35):
    """Return sparse counts of shuffled cells, with their types in `obs["cell_type"]`."""
    rng = np.random.default_rng(seed)

    def draw_log_fold_changes(count, fraction):
        return (rng.random((count, n_genes)) < fraction) * rng.normal(0, 1.2, (count, n_genes))

    families = draw_log_fold_changes(1 + len(sizes) // 5, 0.15)
    profiles = np.exp(
        rng.normal(0, 1.3, n_genes)
        + families[np.arange(len(sizes)) % len(families)]
        + draw_log_fold_changes(len(sizes), 0.08)
    )
    profiles = (profiles / profiles.sum(axis=1, keepdims=True)).astype(np.float32)
    types = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    chunks = []
    for chunk_types in np.split(types, range(_CHUNK_CELLS, len(types), _CHUNK_CELLS)):
        means = profiles[chunk_types] * (depth * rng.lognormal(0, depth_spread, (len(chunk_types), 1)))
        chunks.append(
            sparse.csr_matrix(rng.poisson(means * rng.standard_gamma(4, means.shape, np.float32) / 4), dtype=np.float32)
        )
    obs = pd.DataFrame({"cell_type": pd.Categorical(types.astype(str))}, np.arange(len(types)).astype(str))
    return anndata.AnnData(sparse.vstack(chunks, format="csr"), obs=obs, uns={"units": "counts"})


def log_normalize(adata):
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    return adata
