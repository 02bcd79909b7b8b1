"""Labelled benchmark datasets, and confidence intervals for rates."""

import os
import pickle
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import stats

sys.path.append(str(Path(__file__).parents[1]))

from support import scoring, simulate

__all__ = ["scoring", "simulate"]


def list_dataset_names(recipe="logged"):
    return [path.stem for path in scoring.list_datasets(recipe)]


def read_dataset(name):
    return anndata.read_h5ad(scoring.DATA_DIRECTORY / f"{name}.h5ad")


def load_preprocessed_dataset(name, recipe="logged"):
    """Return the dataset preprocessed by `recipe`, and separately its annotations.

    If `SCLOO_BENCHMARK_CACHE` names a directory, they are kept there for later runs.
    """
    directory = os.environ.get("SCLOO_BENCHMARK_CACHE")
    path = Path(directory or "", recipe, f"{name}.pkl")
    if directory and path.exists():
        return pickle.loads(path.read_bytes())
    prepared = scoring.prepare_dataset(scoring.DATA_DIRECTORY / f"{name}.h5ad", recipe)
    if directory:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(prepared))
    return prepared


def select_by_other_studies(scores):
    """Return, for each study, its rows of the `answer` with the highest mean F1 on the other studies' datasets."""
    selected = []
    for study, rows in scores.groupby("study"):
        answer = scores[scores["study"] != study].groupby("answer", sort=False)["f1"].mean().idxmax()
        selected.append(rows[rows["answer"] == answer])
    return pd.concat(selected)


def format_against_baseline(scores, baseline):
    """Return the totals of `scores` and their gain over `baseline`, with 95% intervals from resampling studies."""
    columns = ["found", "rare_found", "f1", "ari"]
    sums, baseline_sums = (rows.groupby("study")[columns].sum().to_numpy() for rows in (scores, baseline))
    n_datasets = scores.groupby("study").size().to_numpy()
    draws = np.random.default_rng(0).multinomial(len(sums), np.full(len(sums), 1 / len(sums)), 2000)
    weights = np.vstack([np.ones(len(sums)), draws])
    ratios = weights @ sums[:, :2] / np.maximum(weights @ baseline_sums[:, :2], 1)
    differences = weights @ (sums - baseline_sums)[:, 2:] / (weights @ n_datasets)[:, None]
    totals = [
        *(f"{scores[name].sum():.0f}" for name in columns[:2]),
        *(f"{scores[name].mean():.3f}" for name in columns[2:]),
    ]
    texts = []
    for name, total, gains, spec in zip(
        columns, totals, [*ratios.T, *differences.T], [".2f", ".2f", "+.3f", "+.3f"], strict=True
    ):
        low, high = np.quantile(gains[1:], [0.025, 0.975])
        texts.append(f"{name} {total} ({gains[0]:{spec}}, {low:{spec}} to {high:{spec}})")
    deficits = baseline.set_index("dataset")["f1"] - scores.set_index("dataset")["f1"]
    return f"{'; '.join(texts)}; failures {(deficits > scoring.MAX_F1_DEFICIT).sum()}"


def preprocess_counts(adata):
    sc.pp.filter_genes(adata, min_cells=1)
    if adata.uns["units"] != "log":
        adata.layers["counts"] = adata.X.copy()
        sc.pp.normalize_total(adata)
        sc.pp.log1p(adata)
    if adata.n_vars > 2000:
        sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    return adata


def print_rate(title, outcomes):
    """Print the fraction of true `outcomes`, with its 95% Wilson interval."""
    count = int(sum(outcomes))
    total = len(outcomes)
    low, high = stats.binomtest(count, total).proportion_ci(method="wilson")
    print(f"{title}: {count} of {total}, {count / total:.1%} ({low:.1%} to {high:.1%})", flush=True)


def run_leiden(adata, resolution):
    return sc.tl.leiden(adata, resolution, flavor="igraph", n_iterations=2, copy=True).obs["leiden"]
