import os
import signal
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import igraph
import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import scloo
from scloo._parallel.workers import map_workers
from scloo._utils import size_thresholds
from scloo.metrics import _sample
from support.blobs import make_labeled_adata


def make_adata(n_cells):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 5, n_cells)
    return make_labeled_adata(rng.normal(size=(n_cells, 20)) + 3 * np.eye(20)[truth], truth)


def run_validation(n_cells, *extra_methods, **options):
    adata = make_adata(n_cells)
    options = {"sizes": [3, 7], "resolutions": [0.5, 2], "n_folds": 3, "n_reseeds": 1, "progress": False} | options
    scloo.tl.loo_validate(adata, ["leiden", "pca_kmeans", *extra_methods], **options)
    return adata


def assert_results_equal(first, second):
    for name in ("measures", "folds", "clusters", "similarity"):
        pd.testing.assert_frame_equal(first.uns["loo"][name], second.uns["loo"][name], check_exact=True)
    pd.testing.assert_frame_equal(first.obs, second.obs)
    pd.testing.assert_frame_equal(first.obsm["loo_stability"], second.obsm["loo_stability"], check_exact=True)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    "extra_methods",
    [["louvain"], [lambda fold, size, rng: rng.integers(size, size=fold.n_obs)]],
    ids=["threads", "processes"],
)
def test_results_are_identical_across_n_jobs(extra_methods, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(size_thresholds, "MAX_CELLS_EXACT_MEASURES", 1000)
        monkeypatch.setattr(_sample, "SAMPLE_SIZE", 500)
        monkeypatch.setattr(size_thresholds, "MAX_CELLS_EXACT_NEIGHBORS", 1000)
    options = {"use_rep": "X"} if is_large else {}
    expected = run_validation(5000, *extra_methods, n_jobs=1, **options)
    monkeypatch.setattr(size_thresholds, "MIN_CELLS_IGRAPH_WORKER_PROCESSES", 10_000)
    assert_results_equal(expected, run_validation(5000, *extra_methods, n_jobs=2, **options))


INTERRUPT_SCRIPT = """
import pathlib, signal, sys, threading, time
import anndata, numpy, psutil, scloo
from scloo._parallel.threads import map_threads
from scloo._parallel.workers import map_workers
from scloo.methods import KMeans, Leiden
from scloo._utils import size_thresholds

def block_worker(*_, flag=sys.argv[2]):
    pathlib.Path(flag).touch()
    time.sleep(600)

def block_in_fold(fold, size, rng):
    return numpy.arange(3000) % size if fold.n_obs == 3000 else block_worker()

class BlockingKMeans(KMeans):
    def cluster(self, fold, settings):
        if not fold.is_whole:
            pathlib.Path(sys.argv[2]).touch()
            list(map_threads(time.sleep, [0.05] * 12_000))
        return super().cluster(fold, settings)

class BlockingLeiden(Leiden):
    def _make_igraph_job(self, graph, seed):
        return block_worker

size_thresholds.MIN_CELLS_IGRAPH_WORKER_PROCESSES = 3000
methods, n_jobs = {
    "workers": ([block_in_fold], 2),
    "threads": ([BlockingKMeans()], 2),
    "igraph": ([BlockingLeiden()], 1),
    "after igraph": ([Leiden(), BlockingKMeans()], 2),
}[sys.argv[1]]
options = {"resolutions": [0.5, 1]} if "igraph" in sys.argv[1] else {}
options |= {} if sys.argv[1] == "igraph" else {"sizes": 2}
signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs start with it ignored
adata = anndata.AnnData(numpy.random.default_rng(0).normal(size=(3000, 5)))
try:
    scloo.tl.loo_validate(adata, methods, n_reseeds=0, n_jobs=n_jobs, progress=False, **options)
except KeyboardInterrupt:
    children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    n_workers = sum("LokyProcess" in " ".join(child.cmdline()) for child in children)
    n_threads = sum(thread.name.startswith("ThreadPoolExecutor") for thread in threading.enumerate())
    print(n_workers, "workers,", n_threads, "threads,", len(adata.uns), "results")
    assert list(map_workers(abs, [-1, -2], 2)) == [1, 2]
"""


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send Ctrl-C to one process.")
@pytest.mark.parametrize(("stage", "n_workers"), [("workers", 2), ("threads", 0), ("igraph", 1), ("after igraph", 0)])
def test_interrupt_stops_workers_and_threads(stage, n_workers, tmp_path):
    flag_file = tmp_path / "stalled"
    with psutil.Popen(
        [sys.executable, "-c", INTERRUPT_SCRIPT, stage, flag_file], stdout=subprocess.PIPE, text=True
    ) as process:
        while not flag_file.exists() and process.poll() is None:
            time.sleep(0.05)
        children = process.children()
        try:
            assert sum("LokyProcess" in " ".join(child.cmdline()) for child in children) == n_workers
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=120)[0].strip() == "0 workers, 0 threads, 0 results"
            assert process.returncode == 0
        finally:
            for running_process in [*children, process] if process.poll() is None else []:
                running_process.kill()


def test_interrupt_waits_until_igraph_returns(monkeypatch):
    completed_results = []
    leiden = igraph.Graph.community_leiden

    def interrupt_leiden(*arguments, **options):
        signal.raise_signal(signal.SIGINT)
        completed_results.append(leiden(*arguments, **options))
        return completed_results[-1]

    monkeypatch.setattr(igraph.Graph, "community_leiden", interrupt_leiden)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            scloo.tl.loo_validate(make_adata(100), "leiden", n_jobs=1, progress=False)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert len(completed_results) == 1


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    scheduler = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_dask_matches_local_run(client):
    def count_executed_tasks():
        return client.run(lambda dask_worker: dask_worker.state.executed_count)

    before = count_executed_tasks()
    with joblib.parallel_config(backend="dask"):
        actual = run_validation(600, n_folds=8)
    assert sum(count_executed_tasks().values()) >= sum(before.values()) + 4
    assert_results_equal(actual, run_validation(600, n_folds=8, n_jobs=1))


def test_dask_sends_job_once_per_worker(client):
    class Job:
        def __init__(self):
            self.data = np.arange(100_000)

        def __setstate__(self, state):
            vars(self).update(state, copy=uuid.uuid4().hex)

        def __call__(self, task):
            time.sleep(0.1)
            return os.getpid(), vars(self).get("copy")

    with joblib.parallel_config(backend="dask"):
        copies = {result for result in map_workers(Job(), range(25), 2) if result[0] != os.getpid()}
    assert len(copies) == len(dict(copies)) == 2


def test_dask_survives_killed_worker(client, tmp_path):
    parent_pid = os.getpid()
    flag_file = tmp_path / "killed"

    def kill_worker_once(fold, size, rng):
        if os.getpid() != parent_pid and not flag_file.exists():
            flag_file.touch()
            psutil.Process().kill()
        return rng.integers(0, size, fold.n_obs)

    with joblib.parallel_config(backend="dask"):
        actual = run_validation(3000, kill_worker_once, n_jobs=2)
    assert flag_file.exists()
    assert_results_equal(actual, run_validation(3000, kill_worker_once, n_jobs=1))


def test_concurrent_calls_use_separate_pools():
    def assign_round_robin(fold, size, rng):
        return np.arange(fold.n_obs) % size

    def validate_with_jobs(n_jobs):
        adata = make_adata(100)
        scloo.tl.loo_validate(adata, [assign_round_robin], sizes=2, n_folds=6, n_jobs=n_jobs, progress=False)
        return adata

    with ThreadPoolExecutor(2) as pool:
        assert_results_equal(*pool.map(validate_with_jobs, [2, 3], timeout=300))


def test_interrupt_preserves_other_joblib_jobs():
    def raise_interrupt(fold, size, rng):
        raise KeyboardInterrupt

    user_results = joblib.Parallel(2, return_as="generator")(joblib.delayed(time.sleep)(0.5) for _ in range(4))
    with pytest.raises(KeyboardInterrupt):
        scloo.tl.loo_validate(make_adata(3000), [raise_interrupt], sizes=2, n_jobs=2, progress=False)
    assert list(user_results) == [None] * 4


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_n_jobs_defaults_to_joblib_config(n_jobs, tmp_path):
    def record_process_id(fold, size, rng):
        (tmp_path / str(os.getpid())).touch()
        return np.arange(fold.n_obs) % size

    with joblib.parallel_config(n_jobs=n_jobs):
        scloo.tl.loo_validate(make_adata(3000), [record_process_id], sizes=2, n_folds=8, progress=False)
    assert (len(list(tmp_path.iterdir())) == 1) == (n_jobs == 1)


def test_multiprocessing_backend_runs_closures_in_worker_processes():
    offset = 10
    with joblib.parallel_config(backend="multiprocessing"):
        process_ids, results = zip(*map_workers(lambda task: (os.getpid(), task + offset), range(4), 2), strict=True)
    assert results == (10, 11, 12, 13)
    assert os.getpid() not in process_ids


def test_backend_without_generator_support_runs_the_tasks():
    pool_requests = []

    class ListBackend(joblib.parallel.ThreadingBackend):
        supports_return_generator = False

        def _get_pool(self):
            pool_requests.append(None)
            return super()._get_pool()

    with joblib.parallel_config(backend=ListBackend()):
        assert list(map_workers(abs, [-1, -2, -3], 2)) == [1, 2, 3]
    assert pool_requests
