"""Cluster the blood cells that come with Scanpy, and check the clusters that they already have."""

import scanpy as sc

import scloo

adata = sc.datasets.pbmc68k_reduced()
scloo.tl.loo_validate(adata)
scloo.tl.rank_methods(adata)
scloo.tl.check_clusters(adata, "louvain")
