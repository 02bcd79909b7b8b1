"""The types that the tree finds when each constant is halved or doubled, and when other studies choose the values."""

import argparse
import warnings
from dataclasses import replace
from unittest import mock

import labelled
import numpy as np
import pandas as pd
from labelled import scoring
from scipy import sparse

from scloo._separation.cluster_tree import build_cluster_tree
from scloo._utils import constants
from scloo.methods import Dataset, Fold, Tree

EMBEDDING_CONSTANTS = ("VARIANCE_FLOOR", "NORM_OFFSET", "N_NEIGHBORS")
TREE_CONSTANTS = (
    "MICRO_CLUSTER_DIVISOR",
    "MAX_MICRO_CLUSTER_RESOLUTION",
    "CONNECTIVITY_OFFSET",
    "MODULARITY_RESOLUTION",
    "MODULARITY_TOLERANCE",
    "COVARIANCE_SHRINKAGE",
    "MIN_CLUSTER_SIZE",
    "MAX_FIT_CELLS",
    "MAX_PROJECTED_CELLS",
)


def iter_variants():
    """Yield a title, and the name and value of the constant that differs from the default."""
    yield "default", "N_NEIGHBORS", constants.N_NEIGHBORS
    for name in (*TREE_CONSTANTS, *EMBEDDING_CONSTANTS):
        default = getattr(constants, name)
        for value in (default / 2, default * 2):
            value = int(np.ceil(value)) if isinstance(default, int) else value
            yield f"{name}={value:g}", name, value


def iter_tree_labels(adata, n_seeds):
    """Yield each variant's title with its labels for each seed. Variants of the tree share the default graph."""
    genes = adata.X[:, adata.var["highly_variable"].to_numpy()] if "highly_variable" in adata.var else adata.X
    genes = sparse.csr_array(genes) if sparse.issparse(genes) else np.ascontiguousarray(genes)
    data = Dataset(n_cells=adata.n_obs, genes=genes, n_pcs=adata.obsm["X_pca"].shape[1])
    default_graph = Tree().get_graph(Fold(data))
    for title, name, value in iter_variants():
        with mock.patch.object(constants, name, value):
            graph = default_graph
            if title != "default" and name in EMBEDDING_CONSTANTS:
                with mock.patch.object(Dataset, "pca", data.pca):
                    graph = Tree().get_graph(Fold(replace(data)))
            trees = [build_cluster_tree(graph, np.random.default_rng(seed)) for seed in range(n_seeds)]
        yield title, [tree.compute_labels(tree.count_clusters(1)) for tree in trees]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recipe", choices=["logged", "scaled"], default="logged")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = []
    baseline = []
    for name in labelled.list_dataset_names(options.recipe):
        adata, annotations = labelled.load_preprocessed_dataset(name, options.recipe)
        row = {"study": scoring.get_study(name), "dataset": name}
        baseline.append(row | scoring.score_clusters(annotations["cell_type"], labelled.run_leiden(adata, 1)))
        for title, clusterings in iter_tree_labels(adata, options.seeds):
            scores = pd.DataFrame([scoring.score_clusters(annotations["cell_type"], labels) for labels in clusterings])
            rows.append(row | {"answer": title} | scores.mean().to_dict())
    scores = pd.DataFrame(rows)
    totals = scores.groupby("answer", sort=False).agg({"found": "sum", "f1": "mean", "ari": "mean"})
    print(totals.assign(change=totals["found"] / totals.loc["default", "found"] - 1).round(3).to_string())
    selected = labelled.select_by_other_studies(scores)
    print(selected.drop_duplicates("study")["answer"].value_counts().to_string())
    print("leave-study-out:", labelled.format_against_baseline(selected, pd.DataFrame(baseline)))


if __name__ == "__main__":
    main()
