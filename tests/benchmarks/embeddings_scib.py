"""Rank PCA against Harmony with scloo, which sees no labels, and with scib-metrics, which needs them.

`python -m benchmarks.embeddings_scib [NAME ...]`, from `tests`, in an environment with scib-metrics and harmonypy.
"""

import argparse
import warnings
from pathlib import Path

import pandas as pd
from benchmarks.embeddings import load_dataset
from scib_metrics.benchmark import Benchmarker
from scib_metrics.nearest_neighbors import NeighborsResults
from sklearn.neighbors import NearestNeighbors

import scloo

DATASETS = ("baron_human", "packer_worm_embryo", "segerstolpe_pancreas")
EMBEDDINGS = ["X_pca", "X_harmony"]


def find_exact_neighbors(points, n_neighbors):
    distances, indices = NearestNeighbors(n_neighbors=n_neighbors).fit(points).kneighbors(points)
    return NeighborsResults(indices=indices, distances=distances)


def compare_rankings(adata, annotations):
    """Return scloo's rank and explained variance, and scib-metrics' aggregate scores, per embedding."""
    adata.obs["batch"] = annotations["batch"]
    scloo.tl.loo_validate(adata, use_rep=EMBEDDINGS, batch_key="batch", n_jobs=1, progress=False)
    scloo.tl.rank_methods(adata, report=False)
    ranking = scloo.get.ranking(adata, "methods").set_index("use_rep")[["rank", "explained_variance", "as_good"]]
    adata.obs["cell_type"] = annotations["cell_type"]
    labeled = adata[adata.obs["cell_type"].notna()].copy()
    benchmarker = Benchmarker(
        labeled, "batch", "cell_type", EMBEDDINGS, pre_integrated_embedding_obsm_key="X_pca", progress_bar=False
    )
    benchmarker.prepare(neighbor_computer=find_exact_neighbors)
    benchmarker.benchmark()
    scores = benchmarker.get_results(min_max_scale=False).loc[EMBEDDINGS]
    return scores[["Bio conservation", "Batch correction", "Total"]].astype(float).join(ranking)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=DATASETS)
    parser.add_argument("--prepared", type=Path)
    arguments = parser.parse_args()
    tables = {name: compare_rankings(*load_dataset(name, "harmony", arguments.prepared)) for name in arguments.names}
    print(pd.concat(tables).round(3).to_string())
