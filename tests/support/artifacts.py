"""Injection of technical artifacts into count matrices."""

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

INJECTED = "injected"
MITOCHONDRIAL_GENES = [f"MT-{name}" for name in ("CO1", "CO2", "CO3", "ATP6", "ATP8", "CYB", "ND4L")]
MITOCHONDRIAL_GENES += [f"MT-ND{number}" for number in range(1, 7)]
ARTIFACTS = ("doublet", "library_size", "mitochondrial", "few_genes")


def log_normalize(counts, genes, labels):
    """Return an AnnData of `counts`, normalized to the median total and logged, with `labels` in `obs["label"]`."""
    counts = sparse.csr_array(counts, dtype=np.float32)
    totals = np.maximum(counts.sum(axis=1), 1)
    values = sparse.csr_matrix(sparse.diags_array(np.median(totals) / totals) @ counts, dtype=np.float32).log1p()
    obs = pd.DataFrame({"label": pd.Categorical(labels)}, np.arange(len(labels)).astype(str))
    return ad.AnnData(values, obs, pd.DataFrame(index=list(genes)))


def add_mitochondrial_genes(counts, genes, rng):
    """Replace any mitochondrial genes by 13 that hold about 4% of each cell's counts."""
    is_kept = ~pd.Index(genes).str.upper().str.startswith("MT-")
    counts = sparse.csr_array(counts)[:, is_kept]
    added = _draw_mitochondrial_counts(counts.sum(axis=1) * rng.lognormal(np.log(0.04), 0.4, counts.shape[0]), rng)
    return sparse.hstack([counts, sparse.csr_array(added)], format="csr"), [
        *np.array(genes)[is_kept],
        *MITOCHONDRIAL_GENES,
    ]


def _draw_mitochondrial_counts(totals, rng):
    fractions = 0.8 ** np.arange(len(MITOCHONDRIAL_GENES))
    return rng.poisson(np.outer(totals, fractions / fractions.sum()))


def inject_artifact(counts, labels, artifact, parents, n_cells, rng):
    """Turn `n_cells` cells into a group labeled `INJECTED`, and return the new counts and labels.

    The cells are drawn from the types in `parents`. A doublet consumes one cell of each of the first two. The last 13
    columns of `counts` must be those of `add_mitochondrial_genes`.
    """
    labels = np.asarray(labels, object)
    pools = [[parent] for parent in parents[:2]] if artifact == "doublet" else [parents]
    used = [rng.choice(np.flatnonzero(np.isin(labels, pool)), n_cells, replace=False) for pool in pools]
    group = sum(np.rint(counts[cells].toarray()).astype(np.int64) for cells in used)
    totals = group.sum(axis=1)
    if artifact == "library_size":
        group = rng.binomial(group, 0.1)
    elif artifact == "mitochondrial":
        group = rng.binomial(group, 0.5)
        group[:, -len(MITOCHONDRIAL_GENES) :] = _draw_mitochondrial_counts(totals / 2, rng)
    elif artifact == "few_genes":
        silent_genes = np.flatnonzero(group.mean(axis=0) <= np.quantile(group.mean(axis=0), 0.25))
        group[:, rng.choice(silent_genes)] = rng.poisson(0.02 * totals)
    kept = np.setdiff1d(np.arange(len(labels)), np.concatenate(used))
    return sparse.vstack([counts[kept], sparse.csr_array(group)], format="csr"), [*labels[kept], *[INJECTED] * n_cells]
