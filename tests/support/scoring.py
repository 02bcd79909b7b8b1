"""Preprocessing recipes, and scores of clusterings against published cell types."""

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

from support import SHARED_DIRECTORY

DATA_DIRECTORY = SHARED_DIRECTORY / "data"
# Not scored: depth is confounded with the labels in `pollen`, `hao_pbmc_protein` has nine features, and the `null_`
# datasets are negative controls.
EXCLUDED = {"pollen", "hao_pbmc_protein", "null_svensson_ercc", "null_293t"}
RECIPES = ("logged", "scaled", "harmony")
MIN_RECOVERED_F1 = 2 / 3
MAX_RARE_FRACTION = 0.02
MAX_F1_DEFICIT = 0.15


def get_study(name):
    """Return the group that a dataset shares with others of its study, for leave-study-out validation."""
    first_word = name.split("_")[0]
    return "zheng" if first_word in {"pbmc3k", "pbmc4k", "jurkat"} else first_word


def prepare_dataset(path, recipe="logged"):
    """Return the cells after a usual Scanpy recipe, and separately their annotations, which a run must not see.

    "logged" is 50 PCs of 2,000 variable genes. "scaled" subsets to those genes, scales them and takes 30 PCs.
    "harmony" is "logged" with the graph on a corrected embedding; it needs `obs["batch"]` and harmonypy.
    """
    adata = ad.read_h5ad(path)
    annotations = adata.obs
    adata.obs = adata.obs[[]]
    adata.obsm.clear()
    sc.pp.filter_genes(adata, min_cells=1)
    if adata.uns["units"] != "log":
        if "total_counts" in annotations:
            totals = annotations["total_counts"].to_numpy()
            adata.X = sparse.csr_matrix(sparse.diags(np.median(totals) / totals) @ adata.X, dtype=np.float32)
        else:
            sc.pp.normalize_total(adata)
        sc.pp.log1p(adata)
    if adata.n_vars > 2000:
        sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    if recipe == "scaled":
        adata.raw = adata
        adata = adata[:, adata.var["highly_variable"]].copy() if "highly_variable" in adata.var else adata
        sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, n_comps=min(30 if recipe == "scaled" else 50, adata.n_obs - 1, adata.n_vars - 1))
    if recipe == "harmony":
        import harmonypy

        corrected = np.asarray(harmonypy.run_harmony(adata.obsm["X_pca"], annotations, "batch", verbose=False).Z_corr)
        adata.obsm["X_harmony"] = corrected if len(corrected) == adata.n_obs else corrected.T
    sc.pp.neighbors(adata, transformer="sklearn", use_rep="X_harmony" if recipe == "harmony" else None)
    return adata, annotations


def score_clusters(types, clusters):
    """Match types to clusters one to one by F1. A type is found at F1 >= 2/3, and rare under 2% of the cells."""
    types = np.asarray(types, object)
    clusters = np.asarray(clusters, object)
    is_labeled = pd.notna(types)
    types = pd.factorize(types[is_labeled])[0]
    clusters = pd.factorize(clusters[is_labeled])[0]
    table = pd.crosstab(types, clusters).to_numpy()
    sizes = table.sum(axis=1)
    is_counted = sizes >= np.clip(MAX_RARE_FRACTION * len(types), 3, 10)
    pairwise_f1 = (2 * table / (sizes[:, None] + table.sum(axis=0)))[is_counted]
    rows, columns = linear_sum_assignment(pairwise_f1, maximize=True)
    f1 = np.zeros(len(pairwise_f1))
    f1[rows] = pairwise_f1[rows, columns]
    is_found = f1 >= MIN_RECOVERED_F1
    is_rare = sizes[is_counted] < MAX_RARE_FRACTION * len(types)
    return {
        "types": len(f1),
        "found": int(is_found.sum()),
        "rare": int(is_rare.sum()),
        "rare_found": int((is_found & is_rare).sum()),
        "f1": f1.mean(),
        "ari": adjusted_rand_score(types, clusters),
        "clusters_per_type": table.shape[1] / len(f1),
    }


def summarize_scores(scores, baseline="leiden_1"):
    """Return totals per answer. `failures` counts datasets whose mean F1 is over 0.15 below that of `baseline`."""
    baseline_f1 = scores[scores["answer"] == baseline].set_index("dataset")["f1"]
    scores = scores.assign(failures=scores["f1"] < scores["dataset"].map(baseline_f1) - MAX_F1_DEFICIT)
    sums = dict.fromkeys(["types", "found", "rare", "rare_found", "failures"], "sum")
    return scores.groupby("answer").agg(sums | {"f1": "mean", "ari": "mean", "clusters_per_type": "median"})


def list_datasets(recipe="logged"):
    """Return the paths of the scored datasets to which `recipe` applies."""
    paths = sorted(path for path in DATA_DIRECTORY.glob("*.h5ad") if path.stem not in EXCLUDED)
    return [path for path in paths if recipe != "harmony" or "batch" in ad.read_h5ad(path, backed="r").obs]
