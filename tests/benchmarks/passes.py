"""Time of the default call in passes of Scanpy's `pca`, `neighbors` and `leiden`, after compilation, on one core."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import labelled
import numba
import scanpy as sc
import simulate
from threadpoolctl import threadpool_limits

import scloo


def measure_min_time(call, n_repeats):
    def measure_seconds():
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    return min(measure_seconds() for _ in range(n_repeats))


def load_or_simulate(name):
    if not name.isdigit():
        return labelled.load_preprocessed_dataset(name)[0]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "cells.h5ad"
        simulate.simulate_counts(simulate.make_uneven_sizes(int(name), 20, 0.25, 0.005)).write_h5ad(path)
        return labelled.scoring.prepare_dataset(path)[0]


def run_scanpy_pass(adata):
    sc.pp.pca(adata)
    sc.pp.neighbors(adata)
    sc.tl.leiden(adata, flavor="igraph", n_iterations=2)


def run_default_call(adata, n_jobs):
    scloo.tl.loo_validate(adata, n_jobs=n_jobs, progress=False)
    scloo.tl.rank_methods(adata, report=False)


def compare_times(name):
    adata = load_or_simulate(name)
    scanpy_adata = adata.copy()
    n_repeats = 3 if adata.n_obs < 50_000 else 1
    one_core_seconds, two_core_seconds = (
        measure_min_time(lambda n_jobs=n_jobs: run_default_call(adata, n_jobs), n_repeats) for n_jobs in (1, 2)
    )
    pass_seconds = measure_min_time(lambda: run_scanpy_pass(scanpy_adata), 3)
    adata.obs["leiden"] = scanpy_adata.obs["leiden"]
    check_seconds = measure_min_time(
        lambda: scloo.tl.check_clusters(adata, "leiden", n_jobs=1, progress=False, report=False), n_repeats
    )
    print(
        f"{name}, {adata.n_obs:,} cells: a pass {pass_seconds:.2f} s; "
        f"the call {one_core_seconds:.1f} s, {one_core_seconds / pass_seconds:.1f} passes; "
        f"on two cores {two_core_seconds:.1f} s, {one_core_seconds / two_core_seconds:.2f} times as fast; "
        f"check_clusters {check_seconds:.1f} s",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sets",
        nargs="*",
        default=["han_bladder", "pbmc3k", "kang_pbmc", "100000"],
        help="dataset names, or cell counts to simulate",
    )
    warnings.simplefilter("ignore")
    numba.set_num_threads(1)
    with threadpool_limits(1):
        for name in parser.parse_args().sets:
            compare_times(name)
