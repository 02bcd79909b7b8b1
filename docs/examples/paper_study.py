"""Repeat the study of Visser and Datta (arXiv 2407.03467): five datasets, eight methods, nine measures.

The data directory contains biase.h5ad, yan.h5ad, goolam.h5ad, pollen_300.h5ad and deng.h5ad, each with unlogged values
in `X` and the known groups in `obs["cell_type"]`.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import NamedTuple

import anndata
import pandas as pd

import scloo


class Dataset(NamedTuple):
    """A dataset's file, the sizes tried on it, and the number of groups that the paper counts in it."""

    file: str
    sizes: range
    published_groups: int


DATASETS = {
    "Biase": Dataset("biase.h5ad", range(2, 8), 3),
    "Yan": Dataset("yan.h5ad", range(5, 13), 8),
    "Goolam": Dataset("goolam.h5ad", range(2, 9), 5),
    "Pollen": Dataset("pollen_300.h5ad", range(2, 15), 11),
    "Deng": Dataset("deng.h5ad", range(7, 14), 10),
}
REFERENCE = "cell_type"
MEASURE_GROUPS = ("adapted", "conventional", "internal", "all")
ABBREVIATIONS = {
    "pca_kmeans": "PKM",
    "pca_ward": "PHC",
    "tsne_kmeans": "TKM",
    "tsne_ward": "THC",
    "pcareduce_s": "PRS",
    "pcareduce_m": "PRM",
    "raceid": "RID",
    "cidr": "CIDR",
}

# Visser and Datta's Table 1: for each group of measures, the top method and the sizes at which it is first.
PUBLISHED_TABLE = {
    "Biase": [("PHC", [2, 4, 5, 6, 7]), ("THC", [4, 5]), ("CIDR", [2, 3]), ("THC", [4, 5, 6, 7])],
    "Yan": [
        ("PHC", [7, 8, 10, 11, 12]),
        ("PKM", [5, 6, 8, 10]),
        ("RID", [7, 8, 9, 10, 11, 12]),
        ("RID", [5, 7, 8, 9, 11, 12]),
    ],
    "Goolam": [("PHC", [5, 6, 7, 8]), ("PRS", [2, 3]), ("RID", [3, 5, 6, 7, 8]), ("RID", [3, 4, 5, 6, 7, 8])],
    "Pollen": [
        ("PHC", [3, 5, 6, 7, 8, 9]),
        ("PKM", [5, 9, 10, 14]),
        ("PRS", [8, 9, 11, 12]),
        ("PRS", [4, 5, 6, 9, 11, 12]),
    ],
    "Deng": [
        ("RID", [7, 10, 11, 12, 13]),
        ("RID", [7, 11, 12]),
        ("RID", [7, 9, 11, 12, 13]),
        ("RID", [7, 9, 10, 11, 12, 13]),
    ],
}
# Their order of the methods for Pollen at size 11, from section 4.
PUBLISHED_POLLEN_ORDER = ["PRS", "PRM", "PKM", "PHC", "TKM", "THC", "RID", "CIDR"]


def run_study(
    data_directory: str | Path, *, cache: str | Path | None = None, n_jobs: int | None = None, progress: bool = True
) -> dict[str, anndata.AnnData]:
    """Validate the five datasets. Results are read from the directory `cache` if present, else written to it."""
    paths = [Path(data_directory) / dataset.file for dataset in DATASETS.values()]
    if missing := [path.name for path in paths if not path.exists()]:
        raise FileNotFoundError(f"data_directory='{data_directory}' must contain {', '.join(missing)}.")
    results = {}
    for name, dataset in DATASETS.items():
        cache_path = None if cache is None else Path(cache) / f"validated_{dataset.file}"
        if cache_path is not None and cache_path.exists():
            results[name] = anndata.read_h5ad(cache_path)
            continue
        results[name] = validate_dataset(
            anndata.read_h5ad(Path(data_directory) / dataset.file), dataset.sizes, n_jobs, progress
        )
        if cache_path is not None:
            cache_path.parent.mkdir(parents=True, exist_ok=True)
            results[name].write_h5ad(cache_path)
    return results


def validate_dataset(adata: anndata.AnnData, sizes: range, n_jobs: int | None, progress: bool) -> anndata.AnnData:
    """Preprocess and validate as in the paper, and return the result without the expression values."""
    scloo.pp.log_normalize(adata)
    methods = {abbreviation: name for name, abbreviation in ABBREVIATIONS.items()}
    scloo.tl.loo_validate(
        adata, methods, protocol="paper", sizes=sizes, reference=REFERENCE, n_jobs=n_jobs, progress=progress
    )
    return anndata.AnnData(obs=adata.obs, obsm=dict(adata.obsm), uns=dict(adata.uns))


def ranked(adata: anndata.AnnData, measures: str) -> anndata.AnnData:
    """Return a copy ranked by the paper's scheme on one group of measures."""
    copy = adata.copy()
    scloo.tl.rank_methods(copy, measures=measures, scheme="importance", report=False)
    return copy


def sizes_by_external_measures(adata: anndata.AnnData) -> list[int]:
    """Return the sizes, best first, by the mean of the scaled ARI, BHI and BSI over all methods."""
    by_size = scloo.get.ranking(ranked(adata, "external"), "by_size")
    return list(by_size.groupby("n_clusters")["score"].mean().sort_values(ascending=False, kind="stable").index)


def order_at_size(adata: anndata.AnnData, measures: str, size: int) -> pd.Series:
    """Return the rank of each method at `size` clusters, best first."""
    by_size = scloo.get.ranking(ranked(adata, measures), "by_size")
    return by_size[by_size["n_clusters"] == size].astype({"method": str}).set_index("method")["rank"]


def table_1(results: dict[str, anndata.AnnData]) -> pd.DataFrame:
    """Return Table 1 as computed by scloo and as published. scloo's top sizes are ordered by the external measures."""
    scloo_rows = {}
    paper_rows = {}
    for name, adata in results.items():
        dataset = DATASETS[name]
        size_order = sizes_by_external_measures(adata)
        for measures, (method, sizes) in zip(MEASURE_GROUPS, PUBLISHED_TABLE[name], strict=True):
            paper_rows[name, measures] = _make_row(method, sizes, dataset.published_groups, dataset.sizes)
            top_method, first_at = _get_top_method(ranked(adata, measures))
            top_sizes = [size for size in size_order if size in first_at]
            scloo_rows[name, measures] = _make_row(top_method, top_sizes, adata.obs[REFERENCE].nunique(), dataset.sizes)
    tables = {
        source: pd.DataFrame.from_dict(rows, orient="index")
        for source, rows in (("scloo", scloo_rows), ("paper", paper_rows))
    }
    return pd.concat(tables, axis=1).rename_axis(["dataset", "measures"])


def count_ticks(table: pd.DataFrame) -> pd.DataFrame:
    """Return the tick count of `table_1` per group of measures, and the count expected by chance."""
    counts = table.loc[:, (slice(None), ["tick", "chance"])].groupby("measures", sort=False).sum()
    return counts[[(source, column) for source in ("scloo", "paper") for column in ("tick", "chance")]]


def _get_top_method(adata: anndata.AnnData) -> tuple[str, set[int]]:
    method = scloo.get.ranking(adata, "methods").index[0]
    by_size = scloo.get.ranking(adata, "by_size")
    return method, set(by_size.loc[(by_size["method"] == method) & (by_size["rank"] == 1), "n_clusters"])


def _make_row(method: str, top_sizes: list[int], n_groups: int, sizes_tried: range) -> dict[str, object]:
    """Return a table row. `tick` marks a method ranked first at the true size; `chance` is its null probability."""
    return {
        "method": method,
        "first at": ", ".join(map(str, top_sizes)),
        "groups": n_groups,
        "tick": n_groups in top_sizes,
        "chance": len(top_sizes) / len(sizes_tried),
    }


def main() -> None:
    """Run the study and print its tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, help="directory of the h5ad files")
    parser.add_argument("--cache", type=Path, help="directory in which results are cached")
    parser.add_argument("--n-jobs", type=int, help="worker processes; by default one per core")
    arguments = parser.parse_args()
    try:
        results = run_study(arguments.data_directory, cache=arguments.cache, n_jobs=arguments.n_jobs)
    except FileNotFoundError as error:
        parser.error(str(error))

    table = table_1(results)
    print(table.round(2).to_string(), count_ticks(table).round(1).to_string(), sep="\n\n")
    print("\nSizes by the external measures, best first")
    for name, adata in results.items():
        print(f"{name:<8}", *sizes_by_external_measures(adata))
    print("\nMethods for Pollen at size 11, best first")
    print(f"{'paper':<10}", *PUBLISHED_POLLEN_ORDER)
    for measures in ("internal", "all"):
        print(f"{measures:<10}", *order_at_size(results["Pollen"], measures, 11).index)


if __name__ == "__main__":
    main()
