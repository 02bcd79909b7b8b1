"""Execution of independent tasks in a private process pool, or in another joblib backend such as Dask."""

from __future__ import annotations

import pickle
import warnings
from collections.abc import Callable, Generator, Sequence
from functools import cache
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import cloudpickle
import joblib
from joblib.externals.loky import ProcessPoolExecutor
from joblib.parallel import LokyBackend, MultiprocessingBackend, get_active_backend

from scloo._parallel.threads import use_threads
from scloo._utils.param_validation import check_count

T = TypeVar("T")
R = TypeVar("R")

# Few enough batches to amortize the communication cost of short tasks, and enough to balance the load of long ones.
_BATCHES_PER_WORKER = 20


def resolve_n_jobs(n_jobs: int | None) -> int | None:
    """Validate and return `n_jobs`, which defaults to the value in `joblib.parallel_config`."""
    n_jobs = get_active_backend()[1] if n_jobs is None else n_jobs
    if n_jobs is not None and (isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"`n_jobs` must be a number of workers, -1 for all cores or None, not {n_jobs!r}.")
    check_count("n_jobs", abs(n_jobs or 1))
    return n_jobs


def count_workers(n_jobs: int | None) -> int:
    """Return the maximum number of workers that `n_jobs` allows."""
    return int(joblib.effective_n_jobs(int(resolve_n_jobs(n_jobs) or -1)))


def get_dask_client() -> Any:
    """Return the client of joblib's Dask backend, or `None` under any other backend."""
    return getattr(get_active_backend()[0], "client", None)


def map_workers(job: Callable[[T], R], tasks: Sequence[T], n_workers: int) -> Generator[R]:
    """Yield `job(task)` in order, from `n_workers` other processes. Ctrl-C terminates local workers immediately."""
    batch_size = max(1, len(tasks) // (_BATCHES_PER_WORKER * n_workers))
    batches = [tasks[start : start + batch_size] for start in range(0, len(tasks), batch_size)]
    # Compare exact types: remote backends, such as Ray's, subclass the local ones.
    is_local = type(get_active_backend()[0]) in (LokyBackend, MultiprocessingBackend) and joblib.effective_n_jobs(2) > 1
    for results in (_run_in_process_pool if is_local else _run_in_joblib_backend)(job, batches, n_workers):
        yield from results


def _run_in_process_pool(job: Callable[[T], R], batches: Sequence[Sequence[T]], n_workers: int) -> Generator[list[R]]:
    """Yield the results of each batch from a private pool, in which each worker loads `job` once.

    joblib's shared pool is avoided: resizing it blocks other callers, and terminating it aborts their jobs.
    """
    with TemporaryDirectory() as directory:
        with (path := Path(directory, "job")).open("wb") as file:
            cloudpickle.dump(job, file)
        pool = ProcessPoolExecutor(min(n_workers, len(batches)))
        try:
            futures = [pool.submit(_run_pickled_job, path, batch) for batch in batches]
            while futures:
                yield futures.pop(0).result()
        finally:
            pool.shutdown(kill_workers=True)


@cache
def _load_job(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def _run_pickled_job(path: Path, tasks: Sequence[Any]) -> list[Any]:
    return _run_batch(_load_job(path), tasks)


def _run_in_joblib_backend(job: Callable[[T], R], batches: Sequence[Sequence[T]], n_workers: int) -> Generator[list[R]]:
    return_as = "generator" if get_active_backend()[0].supports_return_generator else "list"
    # With `n_jobs=1`, joblib would run the tasks in this process.
    parallel = joblib.Parallel(max(2, n_workers), return_as=return_as, batch_size=1)
    job_handle = _broadcast_job(job)
    yield from parallel(joblib.delayed(_run_batch)(job_handle, batch) for batch in batches)


def _run_batch(job: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
    with use_threads(1):
        return [job(task) for task in tasks]


def _broadcast_job(job: Callable[[T], R]) -> Any:
    """Return a future of `job` under Dask, so that each worker fetches it once, and otherwise `job` itself."""
    if (client := get_dask_client()) is None:
        return job
    # Scattered data is lost with the workers that hold it, but the scheduler can repeat a task.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(pickle.loads, cloudpickle.dumps(job), pure=False)
