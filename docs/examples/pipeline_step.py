"""Cluster a log-normalized h5ad file, and write the labels as CSV and the report as HTML."""

import argparse

import anndata

import scloo

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("input_path")
parser.add_argument("labels_path")
parser.add_argument("page_path")
parser.add_argument("--batch-key", help="a column of obs with donors or batches")
parser.add_argument("--n-jobs", type=int, help="the number of cores")
arguments = parser.parse_args()

adata = anndata.read_h5ad(arguments.input_path)
scloo.tl.loo_validate(adata, batch_key=arguments.batch_key, n_jobs=arguments.n_jobs, progress=False)
scloo.tl.rank_methods(adata)
adata.obs[["loo_best", "loo_best_stability"]].to_csv(arguments.labels_path, index_label="cell")
scloo.get.html_report(adata, path=arguments.page_path)
