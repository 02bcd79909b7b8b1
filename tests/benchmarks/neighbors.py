"""Recall of the approximate neighbor search on high-dimensional Gaussians, compared with Scanpy's search."""

import argparse
import time

import anndata
import numpy as np
import scanpy as sc
from sklearn.neighbors import NearestNeighbors

from scloo._geometry.neighbors import NeighborSearch
from scloo._parallel.cores import use_cores

N_QUERIES = 1000
N_NEIGHBORS = 14


def generate_datasets(n_cells):
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((n_cells, 50), np.float32)
    yield "one population of falling variances", noise / np.sqrt(np.arange(1, 51, dtype=np.float32))
    yield "three round populations", noise + 10 * np.eye(3, 50, dtype=np.float32)[rng.integers(3, size=n_cells)]


def search_with_scloo(points):
    with use_cores(None):
        return NeighborSearch(len(points), "euclidean")(points, N_NEIGHBORS)[0][:N_QUERIES]


def search_with_scanpy(points):
    adata = anndata.AnnData(points)
    sc.pp.neighbors(adata, N_NEIGHBORS + 1, use_rep="X")
    return adata.obsp["distances"][:N_QUERIES].tolil().rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=200_000)
    for name, points in generate_datasets(parser.parse_args().cells):
        expected = NearestNeighbors().fit(points).kneighbors(points[:N_QUERIES], N_NEIGHBORS + 1)[1][:, 1:]
        for search in (search_with_scloo, search_with_scanpy):
            started = time.perf_counter()
            actual = search(points)
            recall = np.mean([np.isin(*rows).mean() for rows in zip(expected, actual, strict=True)])
            print(
                f"{name}, {search.__name__}: recall {recall:.3f} in {time.perf_counter() - started:.0f} s", flush=True
            )
